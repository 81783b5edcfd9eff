//! Any etcd, named as it would be for etcdctl.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures::future::join_all;
use jiff::Timestamp;
use tonic::transport::{Certificate, ClientTlsConfig, Identity};

use super::connection::{Answer, CallError, Connection};
use super::{report, wire};
use crate::drivers::machine::MachineError;
use crate::drivers::machine::remote::etcd_access;
use crate::drivers::route::Route;
use crate::drivers::ssh::Link;
use crate::model::etcd::EtcdReport;
use crate::model::host::machine::ETCD_CLIENT_PORT;
use crate::model::ids::EtcdClusterId;
use crate::model::text::root_cause;

/// More than any real cluster has. A longer list is not followed.
const MOST_MEMBERS: usize = 32;

pub struct TlsFiles {
    pub ca: Option<PathBuf>,
    /// A certificate and its key.
    pub client: Option<(PathBuf, PathBuf)>,
}

pub struct Endpoints {
    given: Vec<Connection>,
    /// Members at the addresses that etcd gave for them. `None` unless the operator asked for that.
    followed: Option<Vec<Connection>>,
    tls: ClientTlsConfig,
    route: Route,
    memory: Memory,
}

/// What earlier probes found, so that members keep their names while they are down.
#[derive(Default)]
pub(super) struct Memory {
    pub cluster_id: Option<EtcdClusterId>,
    pub members: Vec<wire::ListedMember>,
    pub ids: BTreeMap<String, u64>,
}

impl Endpoints {
    /// Contacts nothing. An error is the caller's mistake.
    pub fn new(endpoints: &[String], files: &TlsFiles, all_members: bool) -> Result<Self, String> {
        let ca = files.ca.as_deref().map(|path| pem(path, "--cacert", "CERTIFICATE")).transpose()?;
        let mut tls = match ca {
            Some(ca) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(ca)),
            None => ClientTlsConfig::new().with_native_roots(),
        };
        if let Some((certificate, key)) = &files.client {
            let certificate = pem(certificate, "--cert", "CERTIFICATE")?;
            tls = tls.identity(Identity::from_pem(certificate, pem(key, "--key", "PRIVATE KEY")?));
        }
        let secure = files.ca.is_some() || files.client.is_some();
        let mut given: Vec<Connection> = Vec::new();
        for endpoint in endpoints {
            let connection = Connection::new(url(endpoint, secure)?, tls.clone(), Route::Direct);
            let unusable =
                |why| format!("the certificates cannot be used: {why}. Check --cacert, --cert and --key");
            connection.channel().map_err(|error| unusable(root_cause(&error)))?;
            if given.iter().all(|earlier| earlier.url != connection.url) {
                given.push(connection);
            }
        }
        let followed = all_members.then(Vec::new);
        Ok(Self { given, followed, tls, route: Route::Direct, memory: Memory::default() })
    }

    /// The etcd on a host in kubeadm's layout, and its peers, all through that host. Its key stays in memory.
    pub async fn over_ssh(host: &str, link: Arc<Link>) -> Result<Self, MachineError> {
        let (at, [ca, certificate, key]) = etcd_access(host, &link).await?;
        let tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(ca));
        let tls = tls.identity(Identity::from_pem(certificate, key));
        let route = Route::Tunnel(link);
        let given = vec![Connection::new(format!("https://{at}"), tls.clone(), route.clone())];
        Ok(Self { given, followed: Some(Vec::new()), tls, route, memory: Memory::default() })
    }

    pub fn urls(&self) -> impl Iterator<Item = &str> {
        self.given.iter().map(|connection| connection.url.as_str())
    }

    pub async fn probe(&mut self) -> EtcdReport {
        let mut answers = ask(self.given.iter().chain(self.followed.iter().flatten())).await;
        let mut report = report::of_endpoints(&answers, &mut self.memory, Timestamp::now());
        let Some(followed) = &mut self.followed else { return report };
        followed.retain(|old| self.memory.members.iter().any(|member| member.client_urls.contains(&old.url)));
        let known = followed.len();
        let unasked = report.members.iter().filter(|member| member.reachable.is_none());
        let urls = unasked.filter_map(|member| url(member.endpoint.as_ref()?, true).ok());
        for url in urls.take(MOST_MEMBERS.saturating_sub(known)) {
            followed.push(Connection::new(url, self.tls.clone(), self.route.clone()));
        }
        if followed.len() > known {
            answers.extend(ask(&followed[known..]).await);
            report = report::of_endpoints(&answers, &mut self.memory, Timestamp::now());
        }
        report
    }
}

async fn ask<'a>(all: impl IntoIterator<Item = &'a Connection>) -> Vec<(String, Result<Answer, CallError>)> {
    let each = all.into_iter().map(|member| async { (member.url.clone(), member.ask().await) });
    join_all(Vec::from_iter(each)).await
}

fn pem(path: &Path, flag: &str, holding: &str) -> Result<Vec<u8>, String> {
    let shown = path.display();
    let bytes =
        std::fs::read(path).map_err(|error| format!("{shown} cannot be read: {error}. Check {flag}"))?;
    if !String::from_utf8_lossy(&bytes).contains(&format!("{holding}-----")) {
        return Err(format!("{shown} holds no PEM {}. Check {flag}", holding.to_lowercase()));
    }
    Ok(bytes)
}

/// Without a scheme, an endpoint is https if any certificate was given.
fn url(endpoint: &str, secure: bool) -> Result<String, String> {
    if endpoint.contains('@') {
        return Err("an endpoint cannot carry a login. Give HOST:PORT, and use --cert and --key".into());
    }
    let endpoint = endpoint.trim().trim_end_matches('/');
    let (scheme, rest) =
        endpoint.split_once("://").unwrap_or((if secure { "https" } else { "http" }, endpoint));
    let wrong = || {
        format!("{endpoint:?} is not an endpoint. Give HOST:PORT or https://HOST:PORT, with IPv6 in brackets")
    };
    let authority: http::uri::Authority = rest.parse().map_err(|_| wrong())?;
    match (authority.host(), authority.port_u16()) {
        ("", _) => Err(wrong()),
        _ if !["http", "https"].contains(&scheme) => Err(wrong()),
        (host, Some(port)) => Ok(format!("{scheme}://{host}:{port}")),
        (host, None) if host == rest => Ok(format!("{scheme}://{host}:{ETCD_CLIENT_PORT}")),
        _ => Err(wrong()),
    }
}

#[cfg(test)]
mod tests {
    use super::url;

    #[test]
    fn endpoints_are_read_as_etcdctl_reads_them() {
        assert_eq!(url("127.0.0.1:2379", false).unwrap(), "http://127.0.0.1:2379");
        assert_eq!(url(" etcd.example ", true).unwrap(), "https://etcd.example:2379");
        assert_eq!(url("http://[::1]:4001/", true).unwrap(), "http://[::1]:4001");
        let invalid =
            ["", "unix:///run/etcd", "::1:2379", "a:port", "a:99999", "https://a/b", "root:secret@a:2379"];
        for bad in invalid {
            assert!(!url(bad, false).unwrap_err().contains("secret"), "{bad}");
        }
    }
}
