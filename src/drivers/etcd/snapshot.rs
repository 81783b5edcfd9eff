//! Streams a snapshot from one member.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::stream::{self, BoxStream, FuturesUnordered};
use futures::{StreamExt, TryFutureExt};
use prost::bytes::Bytes;
use tokio::time::timeout;
use tonic::Streaming;

use super::Prober;
use super::connection::{CallError, Connection};
use super::wire::{Piece, SNAPSHOT};
use crate::drivers::deadline;
use crate::model::ids::{EtcdClusterId, HostId};
use crate::model::program::Version;
use crate::model::text::root_cause;

const STALL_LIMIT: Duration = Duration::from_secs(30);

/// A member that can give a snapshot, with its state when it was asked.
pub struct SnapshotSource<'a> {
    connection: &'a Connection,
    pub host: &'a HostId,
    pub cluster_id: EtcdClusterId,
    pub version: Version,
    pub revision: i64,
    pub db_size: u64,
    pub had_quorum: bool,
}

impl Prober {
    /// The first member to serve a linearizable read, or else why each did not. `from` need only answer.
    pub async fn donor(
        &self,
        cluster_id: Option<EtcdClusterId>,
        from: Option<&HostId>,
        avoid: &BTreeSet<HostId>,
    ) -> Result<SnapshotSource<'_>, Vec<String>> {
        let mut asked = FuturesUnordered::new();
        for (member, connection) in &self.members {
            let host = &member.host;
            if from.map_or_else(|| !avoid.contains(host), |from| from == host) {
                let source = SnapshotSource::ask(host, connection, cluster_id, from.is_none());
                asked.push(source.map_err(|why| format!("{}: {why}", host.name)));
            }
        }
        let mut refusals = Vec::new();
        while let Some(answer) = asked.next().await {
            match answer {
                Ok(source) => return Ok(source),
                Err(why) => refusals.push(why),
            }
        }
        refusals.sort();
        Err(refusals)
    }
}

impl<'a> SnapshotSource<'a> {
    async fn ask(
        host: &'a HostId,
        connection: &'a Connection,
        expected: Option<EtcdClusterId>,
        needs_quorum: bool,
    ) -> Result<Self, String> {
        let answer = connection.ask().await?;
        let status = answer.status;
        let cluster_id = EtcdClusterId(status.header.cluster_id);
        if expected.is_some_and(|expected| expected != cluster_id) {
            return Err(format!("answers for another cluster, {cluster_id}"));
        }
        let doubt = answer.read_error.or_else(|| status.is_learner.then(|| "is a learner".to_owned()));
        let had_quorum = doubt.is_none();
        if needs_quorum && !had_quorum {
            return Err(doubt.unwrap_or_default());
        }
        Ok(Self {
            connection,
            host,
            cluster_id,
            version: status.version.split(['-', '+']).next().unwrap_or_default().parse()?,
            revision: status.header.revision,
            db_size: status.db_size.try_into().unwrap_or_default(),
            had_quorum,
        })
    }

    /// The database, and then its SHA-256.
    pub fn snapshot(&self) -> BoxStream<'static, Result<Bytes, String>> {
        #[cfg(test)]
        if let Some(ports) = self.connection.route.simulated() {
            return stream::once(in_time(ports.etcd(SNAPSHOT, Vec::new()).map_ok(Bytes::from))).boxed();
        }
        let (channel, trace) = (self.connection.channel(), self.connection.trace(SNAPSHOT));
        let open = async move {
            let mut grpc = tonic::client::Grpc::new(channel.map_err(|error| root_cause(&error))?);
            grpc.ready().await.map_err(|error| root_cause(&error))?;
            let path = http::uri::PathAndQuery::from_static(SNAPSHOT);
            let reply =
                grpc.server_streaming(tonic::Request::new(()), path, tonic_prost::ProstCodec::default());
            Ok(stream::try_unfold(reply.await.map_err(CallError::of_status)?.into_inner(), next_piece))
        };
        async { trace.end(in_time(open).await) }.try_flatten_stream().boxed()
    }
}

async fn next_piece(mut pieces: Streaming<Piece>) -> Result<Option<(Bytes, Streaming<Piece>)>, String> {
    let piece = in_time(pieces.message().map_err(CallError::of_status).err_into()).await?;
    Ok(piece.map(|piece| (piece.blob, pieces)))
}

async fn in_time<T>(work: impl Future<Output = Result<T, String>>) -> Result<T, String> {
    let limit = deadline::of(STALL_LIMIT);
    timeout(limit, work).await.unwrap_or_else(|_| Err(format!("it sent nothing for {}s", limit.as_secs())))
}
