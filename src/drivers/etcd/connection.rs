//! Calls to one member. Each has a deadline, and is traced.

use std::error::Error;
use std::io;
use std::iter::successors;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use hyper_util::rt::TokioIo;
use rustls::CertificateError::{Expired, ExpiredContext};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout_at};
use tonic::transport::{Channel, ClientTlsConfig, Endpoint};
use tonic_prost::ProstCodec;

use super::wire;
use crate::drivers::deadline;
use crate::drivers::route::Route;
use crate::drivers::trace::Call;
use crate::model::text::root_cause;

/// Long enough for an election, and short enough that a dead member shows within five seconds.
const DEADLINE: Duration = Duration::from_secs(2);
/// etcd checks rights only after a read has been through consensus, so these refusals still prove a quorum.
const NOT_ALLOWED: [&str; 2] = ["etcdserver: permission denied", "etcdserver: user name is empty"];
/// How much of a snapshot may be on its way, so that a distant member does not wait for acknowledgements.
const WINDOW: u32 = 8 << 20;

pub struct Connection {
    pub url: String,
    tls: ClientTlsConfig,
    pub(super) route: Route,
    channel: Mutex<Option<Channel>>,
}

/// What one member said.
pub struct Answer {
    pub status: wire::Status,
    pub members: Option<Vec<wire::ListedMember>>,
    /// Why it could not serve a linearizable read.
    pub read_error: Option<String>,
    pub latency: Option<Duration>,
}

/// Why a call failed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum CallError {
    #[error("{0}")]
    CertificateExpired(String),
    #[error("{0}")]
    Other(String),
}

impl CallError {
    fn of(error: &(dyn Error + 'static)) -> Self {
        let mut causes = successors(Some(error), |&cause| cause.source());
        let is_expired = causes.any(|cause| {
            let tls = cause.downcast_ref::<io::Error>().and_then(|error| error.get_ref()?.downcast_ref());
            matches!(tls, Some(rustls::Error::InvalidCertificate(Expired | ExpiredContext { .. })))
        });
        if is_expired { Self::CertificateExpired(root_cause(error)) } else { Self::Other(root_cause(error)) }
    }

    pub(super) fn of_status(status: tonic::Status) -> Self {
        status.source().map_or_else(|| Self::Other(status.message().to_owned()), Self::of)
    }
}

impl From<CallError> for String {
    fn from(error: CallError) -> Self {
        error.to_string()
    }
}

impl Connection {
    /// `tls` is used if the URL is an https one.
    pub fn new(url: String, tls: ClientTlsConfig, route: Route) -> Self {
        Self { url, tls, route, channel: Mutex::default() }
    }

    pub async fn ask(&self) -> Result<Answer, CallError> {
        let deadline = Instant::now() + deadline::of(DEADLINE);
        let status: wire::Status = self.call(wire::STATUS, (), deadline).await?;
        if status.is_learner {
            return Ok(Answer { status, members: None, read_error: None, latency: None });
        }
        let listed: Result<wire::MemberList, _> = self.call(wire::MEMBER_LIST, (), deadline).await;
        let members = listed.ok().map(|list| list.members);
        let began = Instant::now();
        let mut outcome = self.read(deadline).await;
        // A read that an election interrupts fails, and then succeeds at once.
        if outcome.is_err() && Instant::now() < deadline {
            sleep(Duration::from_millis(50)).await;
            outcome = self.read(deadline).await;
        }
        let latency = outcome.is_ok().then(|| began.elapsed());
        // The read may have waited out an election, so who leads is asked again.
        let status = self.call(wire::STATUS, (), deadline).await.unwrap_or(status);
        let read_error = outcome.err().map(|why| format!("cannot serve reads: {why}"));
        Ok(Answer { status, members, read_error, latency })
    }

    /// The revision that made a key, if it exists.
    pub async fn created_at(&self, key: &str) -> Result<Option<i64>, String> {
        let (range, deadline) = (wire::Range { key: key.into() }, Instant::now() + deadline::of(DEADLINE));
        let found: wire::Found = self.call(wire::RANGE, range, deadline).await?;
        Ok(found.entries.first().map(|entry| entry.create_revision))
    }

    async fn read(&self, deadline: Instant) -> Result<(), CallError> {
        match self.call(wire::RANGE, wire::Range { key: b"health".to_vec() }, deadline).await {
            Err(CallError::Other(why)) if NOT_ALLOWED.contains(&why.as_str()) => Ok(()),
            other => other,
        }
    }

    /// Starts the trace of a call, such as `etcd Cluster/MemberList`.
    pub(super) fn trace(&self, method: &str) -> Call {
        Call::start(method.replace("/etcdserverpb.", "etcd "), &self.url)
    }

    pub(super) async fn call<R: prost::Message + Default + 'static>(
        &self,
        method: &'static str,
        request: impl prost::Message + 'static,
        deadline: Instant,
    ) -> Result<R, CallError> {
        let limit = deadline.duration_since(Instant::now()).max(deadline::of(DEADLINE));
        let call = async {
            #[cfg(test)]
            if let Some(ports) = self.route.simulated() {
                let reply = ports.etcd(method, request.encode_to_vec()).await.map_err(CallError::Other)?;
                return R::decode(&*reply).map_err(|error| CallError::of(&error));
            }
            let mut grpc = tonic::client::Grpc::new(self.channel().map_err(|error| CallError::of(&error))?);
            grpc.ready().await.map_err(|error| CallError::of(&error))?;
            let path = http::uri::PathAndQuery::from_static(method);
            let reply = grpc.unary(tonic::Request::new(request), path, ProstCodec::default()).await;
            reply.map(tonic::Response::into_inner).map_err(CallError::of_status)
        };
        let trace = self.trace(method);
        trace.end(timeout_at(deadline, call).await.unwrap_or_else(|_| {
            // A connection to a host that lost power stays open and never answers.
            *self.channel.lock().unwrap_or_else(PoisonError::into_inner) = None;
            Err(CallError::Other(format!("no answer within {:.0}s", limit.as_secs_f32())))
        }))
    }

    /// Connects on first use. An error here is in the URL or the certificates.
    pub fn channel(&self) -> Result<Channel, tonic::transport::Error> {
        let mut channel = self.channel.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(open) = channel.as_ref() {
            return Ok(open.clone());
        }
        let mut endpoint = Endpoint::from_shared(self.url.clone())?.connect_timeout(deadline::of(DEADLINE));
        endpoint = endpoint.initial_stream_window_size(WINDOW).initial_connection_window_size(WINDOW);
        if self.url.starts_with("https://") {
            let name = endpoint.uri().host().unwrap_or_default().trim_matches(['[', ']']).to_owned();
            endpoint = endpoint.tls_config(self.tls.clone().domain_name(name))?;
        }
        let opened = match self.route.clone() {
            Route::Direct => endpoint.connect_lazy(),
            route => {
                endpoint.connect_with_connector_lazy(tower::service_fn(move |url| dial(route.clone(), url)))
            }
        };
        Ok(channel.insert(opened).clone())
    }
}

async fn dial(route: Route, url: http::Uri) -> io::Result<TokioIo<TcpStream>> {
    let to = url.authority().and_then(|authority| authority.as_str().parse().ok());
    let to = to.ok_or_else(|| io::Error::other("only an address can be reached through SSH, not a name"))?;
    let stream = TcpStream::connect(route.to(to).await.map_err(io::Error::other)?).await?;
    stream.set_nodelay(true)?;
    Ok(TokioIo::new(stream))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use rcgen::{CertificateParams, KeyPair, date_time_ymd};
    use rustls::ServerConfig;
    use rustls::pki_types::PrivatePkcs8KeyDer;
    use tokio::net::TcpListener;
    use tokio_rustls::TlsAcceptor;
    use tonic::transport::Certificate;

    use super::*;

    /// Asks a server that ends each connection after the handshake.
    async fn ask_server_certified_until(year: i32) -> CallError {
        let key = KeyPair::generate().unwrap();
        let mut params = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
        params.not_after = date_time_ymd(year, 1, 1);
        let certificate = params.self_signed(&key).unwrap();
        let private = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
        let chain = vec![certificate.der().clone()];
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let builder = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let config = builder.unwrap().with_no_client_auth().with_single_cert(chain, private);
        let acceptor = TlsAcceptor::from(Arc::new(config.unwrap()));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("https://{}", listener.local_addr().unwrap());
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let _ = acceptor.accept(stream).await;
            }
        });
        let tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(certificate.pem()));
        Connection::new(url, tls, Route::Direct).ask().await.err().unwrap()
    }

    #[tokio::test]
    async fn an_expired_certificate_is_told_from_any_other_failure() {
        let expired = ask_server_certified_until(2020).await;
        let valid = ask_server_certified_until(2999).await;
        assert!(matches!(expired, CallError::CertificateExpired(_)), "{expired:?}");
        assert!(matches!(valid, CallError::Other(_)), "{valid:?}");
    }
}
