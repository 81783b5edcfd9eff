//! Asks etcd members about themselves over gRPC. A call that writes takes a fence.

mod admin;
mod connection;
mod endpoints;
mod report;
mod snapshot;
pub mod wire;

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use futures::FutureExt;
use futures::future::join_all;
use jiff::Timestamp;
use secrecy::ExposeSecret;
use tokio::time::sleep;
use tonic::transport::{Certificate, ClientTlsConfig, Identity};

pub use self::admin::{Admin, EtcdError};
use self::connection::{CallError, Connection};
use self::endpoints::Memory;
pub use self::endpoints::{Endpoints, TlsFiles};
use super::access::Fence;
use super::pki::{Keys, PkiError, served};
use super::route::Route;
use crate::hostconf::kubeconfig::https;
use crate::model::etcd::EtcdReport;
use crate::model::etcd::founding::{EtcdIdentity, FoundingMember};
use crate::model::host::machine::{ETCD_CLIENT_PORT, ETCD_PEER_PORT};
use crate::model::ids::HostId;

/// How much longer than the others a member that was down is waited for.
const EXTRA_WAIT: Duration = Duration::from_millis(100);
const SUSPICIOUSLY_LONG: Duration = Duration::from_secs(1);

/// A member that starts with expired certificates finds no peer, and so never answers a client. Its peer port still
/// serves the certificate.
async fn expiry(member: &FoundingMember, route: &Route) -> Option<String> {
    sleep(SUSPICIOUSLY_LONG).await;
    let end = served::at(route, (member.address, ETCD_PEER_PORT).into()).await.ok()?.not_after;
    (end < Timestamp::now()).then(|| format!("its certificate expired at {end:.0}"))
}

/// Probes a cluster's members, at the addresses that were pinned when they were installed.
pub struct Prober {
    members: Vec<(FoundingMember, Connection)>,
    memory: Mutex<Memory>,
}

impl Prober {
    pub fn new(keys: &Keys, members: &[(FoundingMember, Route)]) -> Result<Self, PkiError> {
        let client = keys.etcd_client("quorate")?;
        let tls = ClientTlsConfig::new()
            .ca_certificate(Certificate::from_pem(keys.etcd.certificate()))
            .identity(Identity::from_pem(&client.certificate, client.key.expose_secret()));
        let connect = |(member, route): &(FoundingMember, Route)| {
            let url = https(member.address, ETCD_CLIENT_PORT);
            (member.clone(), Connection::new(url, tls.clone(), route.clone()))
        };
        Ok(Self { members: members.iter().map(connect).collect(), memory: Mutex::default() })
    }

    /// `identity` names the members that do not answer, and exposes one that belongs to another cluster.
    pub async fn probe(&self, identity: Option<&EtcdIdentity>) -> EtcdReport {
        self.probe_doubting(identity, &[]).await
    }

    /// The revision that made a key, if it exists, from the first member that answers.
    pub async fn created_at(&self, key: &str) -> Result<Option<i64>, String> {
        let mut answer = Err("it has no members".to_owned());
        for (_, connection) in &self.members {
            answer = connection.created_at(key).await;
            if answer.is_ok() {
                break;
            }
        }
        answer
    }

    pub fn admin<'a>(&'a self, host: &HostId, fence: &'a Fence) -> Option<Admin<'a>> {
        let (_, connection) = self.members.iter().find(|(member, _)| member.host == *host)?;
        Some(Admin { connection, fence })
    }

    /// The `doubted` members were down before. They are asked too, but not waited for until their deadline.
    pub async fn probe_doubting(&self, identity: Option<&EtcdIdentity>, doubted: &[HostId]) -> EtcdReport {
        let (answered, waiting) = tokio::sync::mpsc::channel::<()>(1);
        let trusts_any = self.members.iter().any(|(member, _)| !doubted.contains(&member.host));
        let cut_off = async move {
            { waiting }.recv().await;
            sleep(EXTRA_WAIT).await;
        };
        let cut_off = cut_off.shared();
        let each = self.members.iter().map(|(member, connection)| {
            // The channel closes once every trusted member has dropped its end.
            let trusted = (!doubted.contains(&member.host)).then(|| answered.clone());
            let cut_off = cut_off.clone();
            async move {
                let answer = tokio::select! {
                    biased;
                    answer = connection.ask() => answer,
                    Some(why) = expiry(member, &connection.route) => Err(CallError::CertificateExpired(why)),
                    () = cut_off, if trusts_any && trusted.is_none() => Err(CallError::Other("it is still silent".to_owned())),
                };
                drop(trusted);
                (member, answer)
            }
        });
        let each: Vec<_> = each.collect();
        drop(answered);
        let answers = join_all(each).await;
        let mut memory = self.memory.lock().unwrap_or_else(PoisonError::into_inner);
        report::of_founded(&answers, identity, &mut memory, Timestamp::now())
    }
}
