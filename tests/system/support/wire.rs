//! Small servers and relays on loopback.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;

use rustls::crypto::aws_lc_rs::{default_provider, sign};
use rustls::pki_types::PrivateKeyDer;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ServerConfig, ServerConnection, StreamOwned, SupportedProtocolVersion};
use serde_json::Value;

/// Serves each connection on a thread of its own, for as long as the tests run.
pub fn listen(serve: impl Fn(TcpStream) + Send + Sync + 'static) -> SocketAddr {
    let (listener, serve) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(serve));
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let serve = serve.clone();
            std::thread::spawn(move || serve(stream));
        }
    });
    address
}

/// An HTTP request's line and headers, and not a byte more. Empty if the client has gone.
pub fn head(mut stream: impl Read) -> String {
    let (mut head, mut byte) = (Vec::new(), [0]);
    while !head.ends_with(b"\r\n\r\n") {
        if stream.read_exact(&mut byte).is_err() {
            return String::new();
        }
        head.extend(byte);
    }
    String::from_utf8(head).unwrap()
}

/// Returns when the client has gone.
pub fn hold(mut stream: &TcpStream) {
    let _ = stream.read(&mut [0]);
}

/// A certificate for 127.0.0.1 that nobody has signed, with its key.
pub fn self_signed() -> (rcgen::Certificate, rcgen::KeyPair) {
    let key = rcgen::KeyPair::generate().unwrap();
    (rcgen::CertificateParams::new(["127.0.0.1".to_owned()]).unwrap().self_signed(&key).unwrap(), key)
}

/// The key need not be the certificate's.
pub fn tls(
    certificate: &rcgen::Certificate,
    key: &rcgen::KeyPair,
    version: &'static SupportedProtocolVersion,
) -> Arc<ServerConfig> {
    let key = sign::any_supported_type(&PrivateKeyDer::Pkcs8(key.serialize_der().into())).unwrap();
    let shown = SingleCertAndKey::from(CertifiedKey::new(vec![certificate.der().clone()], key));
    let config = ServerConfig::builder_with_provider(default_provider().into());
    let config = config.with_protocol_versions(&[version]).unwrap().with_no_client_auth();
    config.with_cert_resolver(Arc::new(shown)).into()
}

/// Serves one HTTPS request. `answer` gets its head and its JSON, and gives the status, with any headers, and the JSON.
pub fn serve_https(
    stream: TcpStream,
    tls: Arc<ServerConfig>,
    answer: impl FnOnce(&str, Value) -> (String, Value),
) {
    let mut stream = StreamOwned::new(ServerConnection::new(tls).unwrap(), stream);
    let head = head(&mut stream);
    let length =
        head.to_lowercase().lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    if head.is_empty() || stream.read_exact(&mut body).is_err() {
        return;
    }
    let (status, reply) = answer(&head, serde_json::from_slice(&body).unwrap_or_default());
    let reply = reply.to_string();
    let headers =
        format!("content-type: application/json\r\ncontent-length: {}\r\nconnection: close", reply.len());
    let _ = stream.write_all(format!("HTTP/1.1 {status}\r\n{headers}\r\n\r\n{reply}").as_bytes());
    let _ = stream.flush();
}
