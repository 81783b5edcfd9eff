//! Asks a port which certificate it serves. The handshake is broken off there, so nothing is trusted or sent.

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, Error, SignatureScheme};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::drivers::deadline;
use crate::drivers::route::Route;
use crate::model::certificates::Certificate;
use crate::parse::certificate;

const DEADLINE: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
struct CertCapture(OnceLock<Option<Certificate>>);

fn enough<T>() -> Result<T, Error> {
    Err(Error::General("the certificate has been seen".into()))
}

impl ServerCertVerifier for CertCapture {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.0.get_or_init(|| certificate::from_der(shown));
        enough()
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        enough()
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        enough()
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        default_provider().signature_verification_algorithms.supported_schemes()
    }
}

pub async fn at(route: &Route, address: SocketAddr) -> Result<Certificate, String> {
    #[cfg(test)]
    if let Some(ports) = route.simulated() {
        return ports.served(address.port()).ok_or_else(|| "it serves no certificate".into());
    }
    let capture = Arc::new(CertCapture::default());
    let config = ClientConfig::builder_with_provider(default_provider().into());
    let config = config.with_safe_default_protocol_versions().map_err(|error| error.to_string())?;
    let config = config.dangerous().with_custom_certificate_verifier(capture.clone()).with_no_client_auth();
    let connector = TlsConnector::from(Arc::new(config));
    let greet = async {
        let stream = TcpStream::connect(route.to(address).await?).await.map_err(|error| error.to_string())?;
        connector.connect(address.ip().into(), stream).await.map(drop).map_err(|error| error.to_string())
    };
    let ended = tokio::time::timeout(deadline::of(DEADLINE), greet).await;
    match (capture.0.get(), ended) {
        (Some(seen), _) => {
            seen.clone().ok_or_else(|| "the certificate that it serves cannot be parsed".into())
        }
        (_, Ok(Err(why))) => Err(why),
        _ => Err(format!("no answer within {}s", deadline::of(DEADLINE).as_secs())),
    }
}
