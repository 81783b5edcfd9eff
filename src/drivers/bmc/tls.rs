//! Knows a BMC by its certificate alone, as SSH knows a host by its key.

use std::sync::{Arc, Mutex, PoisonError};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::WebPkiSupportedAlgorithms;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, SignatureScheme};

use crate::model::ids::Digest;

/// Names, dates and issuers do not count, because those of a factory's certificate are rarely right.
#[derive(Debug)]
pub struct Pinning {
    /// With none, any certificate is accepted whose key the server has.
    pub pinned: Option<Digest>,
    shown: Mutex<Option<Digest>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Pinning {
    pub fn to(pinned: Option<Digest>) -> Arc<Self> {
        let algorithms = default_provider().signature_verification_algorithms;
        Arc::new(Self { pinned, shown: Mutex::default(), algorithms })
    }

    pub fn config(self: &Arc<Self>) -> Result<ClientConfig, Error> {
        let config = ClientConfig::builder_with_provider(default_provider().into());
        let config = config.with_safe_default_protocol_versions()?.dangerous();
        Ok(config.with_custom_certificate_verifier(self.clone()).with_no_client_auth())
    }

    /// The certificate of the latest handshake.
    pub fn shown(&self) -> Option<Digest> {
        *self.shown.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// rustls's own check parses only X.509 version 3, and many BMCs leave the factory with version 1.
    fn verify(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let (_, parsed) =
            x509_parser::parse_x509_certificate(certificate).or(Err(CertificateError::BadEncoding))?;
        let key = &parsed.public_key().subject_public_key.data;
        let of_scheme = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        let mut algorithms = of_scheme.flat_map(|(_, algorithms)| *algorithms);
        let is_signed = algorithms.any(|it| it.verify_signature(key, message, signed.signature()).is_ok());
        is_signed.then(HandshakeSignatureValid::assertion).ok_or(CertificateError::BadSignature.into())
    }
}

impl ServerCertVerifier for Pinning {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let shown = Digest::of(shown);
        *self.shown.lock().unwrap_or_else(PoisonError::into_inner) = Some(shown);
        let is_accepted = self.pinned.is_none_or(|pinned| pinned == shown);
        is_accepted
            .then(ServerCertVerified::assertion)
            .ok_or(CertificateError::ApplicationVerificationFailure.into())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.verify(message, certificate, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.verify(message, certificate, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
