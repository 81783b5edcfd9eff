//! Stands in on the rack for Karmada's programs, and for any aggregated API or webhook.
//!
//! It listens, and so passes its probes, only once it has loaded the certificate that its flags name and the API
//! server has told it who it is. Search also has the start hooks of Karmada 1.18's. It does none of Karmada's work.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode, Uri};
use hyper_util::rt::TokioIo;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio_rustls::TlsAcceptor;

type Flags = BTreeMap<String, String>;

/// Search's health checks that fail until it has listed [`INFORMED_OF`] through the API server.
const START_HOOKS: [&str; 2] =
    ["poststarthook/start-karmada-informers", "poststarthook/start-karmada-search-controller"];
/// The second comes back to search itself, by way of its APIService and its Service.
const INFORMED_OF: [&str; 2] =
    ["/apis/cluster.karmada.io/v1alpha1/clusters", "/apis/search.karmada.io/v1alpha1/resourceregistries"];
const WITHOUT_GATES: [&str; 2] = ["/bin/karmada-descheduler", "/bin/karmada-metrics-adapter"];
const DEADLINE: Duration = Duration::from_secs(3);

static IS_STARTING: AtomicBool = AtomicBool::new(false);

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    // PID 1 ignores a signal that it has no handler for.
    let mut terminated = signal(SignalKind::terminate())?;
    tokio::select! {
        result = run() => result,
        _ = terminated.recv() => Ok(()),
    }
}

async fn run() -> Result<()> {
    let mut arguments = std::env::args();
    let program = arguments.next().unwrap_or_default();
    let flags: Flags = arguments
        .filter_map(|word| {
            word.strip_prefix("--")?.split_once('=').map(|(flag, value)| (flag.into(), value.into()))
        })
        .collect();
    for (flag, path) in
        flags.iter().filter(|(flag, _)| flag.ends_with("file") || flag.ends_with("kubeconfig"))
    {
        std::fs::read(path).with_context(|| format!("--{flag}={path}"))?;
    }
    let refuses_gates = flags.contains_key("feature-gates") && WITHOUT_GATES.contains(&program.as_str());
    ensure!(!refuses_gates, "unknown flag: --feature-gates");
    let tls = tls(&flags)?;
    let client = connect(&flags).await?;
    let user = persist("not authenticated", || authenticate(&client)).await;
    if program == "/bin/karmada-search" {
        IS_STARTING.store(true, Ordering::Relaxed);
        tokio::spawn(run_start_hooks(client));
    }
    let identity: &str = format!("{program} as {user}").leak();
    println!("{identity}");

    let mut servers = tokio::task::JoinSet::new();
    if tls.is_some() {
        let address = flags.get("bind-address").map_or("0.0.0.0", String::as_str);
        let port = flags.get("secure-port").map_or(Ok(443), |port| port.parse())?;
        servers.spawn(serve(TcpListener::bind((address, port)).await?, tls, identity));
    }
    if let Some(port) = flags.get("health-probe-bind-address") {
        servers.spawn(serve(TcpListener::bind(format!("0.0.0.0{port}")).await?, None, identity));
    }
    servers.join_next().await.context("the flags name nothing to serve")??
}

/// Karmada's controller manager is the one program that is given no certificate.
fn tls(flags: &Flags) -> Result<Option<TlsAcceptor>> {
    let named = |certificate, key| flags.get(certificate).cloned().zip(flags.get(key).cloned());
    let pair = named("tls-cert-file", "tls-private-key-file")
        .or_else(|| named("scheduler-estimator-cert-file", "scheduler-estimator-key-file"))
        .or_else(|| flags.get("cert-dir").map(|dir| (format!("{dir}/tls.crt"), format!("{dir}/tls.key"))));
    let Some((certificate, key)) = pair else { return Ok(None) };
    let chain = CertificateDer::pem_file_iter(certificate)?.collect::<Result<_, _>>()?;
    let config = ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, PrivateKeyDer::from_pem_file(key)?)?;
    Ok(Some(Arc::new(config).into()))
}

async fn persist<T, F: Future<Output = Result<T>>>(failure: &str, attempt: impl Fn() -> F) -> T {
    loop {
        match attempt().await {
            Ok(value) => return value,
            Err(error) => eprintln!("{failure}: {error:#}"),
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}

/// With the kubeconfig, or else as the pod's service account.
async fn connect(flags: &Flags) -> Result<Client> {
    let config = match flags.get("kubeconfig") {
        Some(path) => {
            Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &KubeConfigOptions::default())
                .await?
        }
        None => Config::incluster()?,
    };
    Ok(Client::try_from(config)?)
}

async fn ask(client: &Client, request: Request<Vec<u8>>) -> Result<Value> {
    Ok(tokio::time::timeout(DEADLINE, client.request(request)).await??)
}

async fn run_start_hooks(client: Client) {
    for path in INFORMED_OF {
        persist(path, || async { ask(&client, Request::get(path).body(Vec::new())?).await }).await;
    }
    IS_STARTING.store(false, Ordering::Relaxed);
}

async fn authenticate(client: &Client) -> Result<String> {
    let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
    let request = Request::post("/apis/authentication.k8s.io/v1/selfsubjectreviews")
        .header("content-type", "application/json")
        .body(review.to_string().into_bytes())?;
    let review = ask(client, request).await?;
    let user = review["status"]["userInfo"]["username"].as_str().context("the review names no one")?;
    ensure!(user != "system:anonymous", "the API server takes it for {user}");
    Ok(user.into())
}

async fn serve(listener: TcpListener, tls: Option<TlsAcceptor>, identity: &'static str) -> Result<()> {
    loop {
        let ((stream, _), tls) = (listener.accept().await?, tls.clone());
        tokio::spawn(async move {
            match tls {
                Some(tls) => converse(tls.accept(stream).await?, identity).await,
                None => converse(stream, identity).await,
            }
        });
    }
}

async fn converse(stream: impl AsyncRead + AsyncWrite + Unpin, identity: &'static str) -> Result<()> {
    let service = service_fn(|request| respond(request, identity));
    Ok(http1::Builder::new().serve_connection(TokioIo::new(stream), service).await?)
}

async fn respond(request: Request<Incoming>, identity: &str) -> Result<Response<String>> {
    let path = request.uri().path().to_owned();
    if let Some(hook) = awaited_hook(request.uri()) {
        let failed = Response::builder().status(StatusCode::INTERNAL_SERVER_ERROR);
        return Ok(failed.body(format!("[-]{hook} failed: reason withheld"))?);
    }
    let body = serde_json::from_slice(&request.into_body().collect().await?.to_bytes()).unwrap_or_default();
    let answer = answer(&path, body, identity);
    let status = if answer.is_some() { StatusCode::OK } else { StatusCode::NOT_FOUND };
    let response = Response::builder().status(status).header("content-type", "application/json");
    Ok(response.body(answer.unwrap_or_default().to_string())?)
}

/// A hook that still runs, if this is a health check that does not exclude it.
fn awaited_hook(uri: &Uri) -> Option<&'static str> {
    let is_check = matches!(uri.path(), "/healthz" | "/livez" | "/readyz");
    let excluded =
        || uri.query().unwrap_or_default().split('&').filter_map(|pair| pair.strip_prefix("exclude="));
    let awaited = START_HOOKS.into_iter().find(|hook| excluded().all(|name| name != *hook));
    awaited.filter(|_| is_check && IS_STARTING.load(Ordering::Relaxed))
}

/// It serves any API group, with one resource that says who answered, and refuses objects labelled `refuse`.
fn answer(path: &str, mut review: Value, identity: &str) -> Option<Value> {
    let mut request = review.get_mut("request").map(Value::take).unwrap_or_default();
    let response = match path.split('/').skip(1).collect::<Vec<_>>()[..] {
        ["healthz" | "livez" | "readyz"] => return Some("ok".into()),
        ["apis", group, version] => {
            let resource = json!({"name": "standins", "singularName": "standin", "kind": "StandIn", "namespaced": false, "verbs": ["list"]});
            return Some(json!({
                "apiVersion": "v1", "kind": "APIResourceList", "groupVersion": format!("{group}/{version}"),
                "resources": [resource],
            }));
        }
        ["apis", group, version, "standins" | "clusters" | "resourceregistries"] => {
            let version = format!("{group}/{version}");
            return Some(
                json!({"apiVersion": version, "kind": "StandInList", "items": [], "servedBy": identity}),
            );
        }
        _ if review["kind"] == "AdmissionReview" => json!({
            "uid": request["uid"],
            "allowed": request["object"]["metadata"]["labels"]["refuse"].is_null(),
            "status": {"message": format!("refused at {path}")},
        }),
        ["convert"] => {
            let mut objects = request.get_mut("objects")?.take();
            for object in objects.as_array_mut()? {
                object["apiVersion"] = request["desiredAPIVersion"].clone();
                object["convertedBy"] = identity.into();
            }
            json!({"uid": request["uid"], "result": {"status": "Success"}, "convertedObjects": objects})
        }
        _ => return None,
    };
    Some(json!({"apiVersion": review["apiVersion"], "kind": review["kind"], "response": response}))
}
