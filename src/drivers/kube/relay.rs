//! Lets another program use an API through this client. The program holds no credential, stays under the read-only
//! guard and the fence, and loses the API when this process ends.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use http::{Method, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use kube::client::Body;
use percent_encoding::percent_decode_str;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use super::api::{APPLY, safe_as_yaml};
use super::{Api, ApiError, guard};
use crate::drivers::access::Access;
use crate::drivers::deadline;
use crate::drivers::pki::random;

/// Until the head of an answer. The body may be a watch, which the program's own deadline ends.
const DEADLINE: Duration = Duration::from_secs(60);
/// An API server takes 3 MiB, and says so itself.
const LARGEST_REQUEST: usize = 16 << 20;

/// The path of an object in an API, whatever its version.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ObjectPath(Vec<String>);

impl ObjectPath {
    pub fn new(path: &str) -> Self {
        let version = if path.starts_with("/apis/") { 3 } else { 2 };
        let segments = path.split('/').enumerate().filter(|(at, _)| *at != version);
        Self(segments.map(|(_, segment)| percent_decode_str(segment).decode_utf8_lossy().into()).collect())
    }
}

/// It closes when this is dropped.
pub struct Relay {
    /// Its path is a password, as other users of this machine can reach the port.
    pub url: String,
    /// Each object that the program has applied.
    pub applied: mpsc::UnboundedReceiver<ObjectPath>,
    _task: AbortOnDropHandle<()>,
}

struct Rules {
    api: Api,
    prefix: String,
    access: Access,
    spared: BTreeSet<ObjectPath>,
    applied: mpsc::UnboundedSender<ObjectPath>,
}

impl Api {
    /// The program cannot delete what is `spared`. It is told that the object is gone.
    pub async fn relay(&self, access: Access, spared: BTreeSet<ObjectPath>) -> io::Result<Relay> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let (prefix, (sender, applied)) =
            (format!("/{}", hex::encode(random::<24>())), mpsc::unbounded_channel());
        let url = format!("http://{}{prefix}", listener.local_addr()?);
        let rules = Arc::new(Rules { api: self.clone(), prefix, access, spared, applied: sender });
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                let _ = client.set_nodelay(true);
                let rules = rules.clone();
                let answer = service_fn(move |request| {
                    let rules = rules.clone();
                    async move { Ok::<_, Infallible>(rules.pass(request).await.unwrap_or_else(refusal)) }
                });
                connections.spawn(http1::Builder::new().serve_connection(TokioIo::new(client), answer));
            }
        });
        Ok(Relay { url, applied, _task: AbortOnDropHandle::new(task) })
    }
}

impl Rules {
    async fn pass(&self, request: Request<Incoming>) -> Result<Response<Body>, (StatusCode, String)> {
        let (head, body) = request.into_parts();
        let uri = head.uri.to_string();
        let (given, uri) = uri.split_at_checked(self.prefix.len()).unwrap_or_default();
        aws_lc_rs::constant_time::verify_slices_are_equal(given.as_bytes(), self.prefix.as_bytes())
            .map_err(|_| (StatusCode::UNAUTHORIZED, "this port is not for you".to_owned()))?;
        let bad = |error: &dyn std::fmt::Display| (StatusCode::BAD_REQUEST, error.to_string());
        let body = Limited::new(body, LARGEST_REQUEST).collect().await.map_err(|error| bad(&error))?;
        let mut request = Request::builder().method(&head.method).uri(uri);
        for name in [header::ACCEPT, header::CONTENT_TYPE] {
            request = head.headers.get_all(&name).iter().fold(request, |all, value| all.header(&name, value));
        }
        let mut body = body.to_bytes().to_vec();
        if head.headers.get(header::CONTENT_TYPE).is_some_and(|media| media == APPLY) {
            body = safe_as_yaml(str::from_utf8(&body).map_err(|error| bad(&error))?);
        }
        let request = request.body(body).map_err(|error| bad(&error))?;
        let request =
            guard::admit(self.access, request).map_err(|error| (StatusCode::FORBIDDEN, error.to_string()))?;
        let object = ObjectPath::new(request.uri().path());
        if head.method == Method::DELETE && self.spared.contains(&object) {
            return Err((StatusCode::NOT_FOUND, "the plan does not delete it".into()));
        }
        let client = |request: Request<Vec<u8>>| self.api.client.send(request.map(Body::from));
        let answer = self.api.send(None, request, deadline::of(DEADLINE), client).await;
        let answer = answer.map_err(|error: ApiError| (StatusCode::BAD_GATEWAY, error.to_string()))?;
        if head.method == Method::PATCH && answer.status().is_success() {
            let _ = self.applied.send(object);
        }
        Ok(answer)
    }
}

fn refusal((code, message): (StatusCode, String)) -> Response<Body> {
    let status = json!({"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": code.as_u16(), "message": message});
    let mut response = Response::new(Body::from(status.to_string().into_bytes()));
    *response.status_mut() = code;
    response.headers_mut().insert(header::CONTENT_TYPE, header::HeaderValue::from_static("application/json"));
    response
}
