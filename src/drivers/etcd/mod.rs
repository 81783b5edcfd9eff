//! Asks etcd members about themselves over gRPC. It has no call that writes.

mod connection;
mod endpoints;
mod report;
mod snapshot;
mod wire;

use std::sync::{Mutex, PoisonError};

use futures::future::join_all;
use jiff::Timestamp;
use secrecy::ExposeSecret;
use tonic::transport::{Certificate, ClientTlsConfig, Identity};

use self::connection::Connection;
use self::endpoints::Memory;
pub use self::endpoints::{Endpoints, TlsFiles};
use super::pki::{Keys, PkiError};
use super::ssh::Route;
use crate::formats::kubeconfig::https;
use crate::model::etcd::EtcdReport;
use crate::model::founding::{EtcdIdentity, FoundingMember};
use crate::model::machine::ETCD_CLIENT_PORT;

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
            (
                member.clone(),
                Connection::new(https(member.address, ETCD_CLIENT_PORT), tls.clone(), route.clone()),
            )
        };
        Ok(Self { members: members.iter().map(connect).collect(), memory: Mutex::default() })
    }

    /// `identity` names the members that do not answer, and exposes one that belongs to another cluster.
    pub async fn probe(&self, identity: Option<&EtcdIdentity>) -> EtcdReport {
        let answers = join_all(
            self.members.iter().map(|(member, connection)| async move { (member, connection.ask().await) }),
        );
        let answers = answers.await;
        report::of_founded(
            &answers,
            identity,
            &mut self.memory.lock().unwrap_or_else(PoisonError::into_inner),
            Timestamp::now(),
        )
    }
}
