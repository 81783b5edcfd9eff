//! Logging in with a token from an OpenID provider.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::Arc;

use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair as _};
use base64::Engine as _;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde_json::{Value, json};

use crate::bed::{ENDPOINT, on};

/// Stands in for an OpenID provider, on the rack's own bridge.
pub struct Provider {
    pub url: String,
    pub authority: String,
    key: EcdsaKeyPair,
}

impl Provider {
    pub fn start() -> Self {
        let listener = TcpListener::bind("192.0.2.1:0").unwrap();
        let url = format!("https://{}", listener.local_addr().unwrap());
        let key = EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING).unwrap();
        let [x, y] =
            [1..33, 33..65].map(|part| BASE64_URL_SAFE_NO_PAD.encode(&key.public_key().as_ref()[part]));
        // One document serves as both the discovery and the key set.
        let body =
            json!({"issuer": url, "jwks_uri": url, "keys": [{"kty": "EC", "crv": "P-256", "x": x, "y": y}]})
                .to_string();
        let own = rcgen::generate_simple_self_signed(["192.0.2.1".to_owned()]).unwrap();
        let config =
            rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
                .with_safe_default_protocol_versions()
                .unwrap()
                .with_no_client_auth()
                .with_single_cert(
                    vec![own.cert.der().clone()],
                    own.signing_key.serialize_der().try_into().unwrap(),
                );
        let config = Arc::new(config.unwrap());
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let mut stream =
                    rustls::StreamOwned::new(rustls::ServerConnection::new(config.clone()).unwrap(), socket);
                if BufReader::new(&mut stream).lines().map_while(Result::ok).any(|line| line.is_empty()) {
                    let head = "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-type: application/json";
                    let _ = write!(stream, "{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len());
                }
            }
        });
        Self { url, authority: own.cert.pem(), key }
    }

    pub fn token(&self, team: &str) -> String {
        let expires = jiff::Timestamp::now().as_second() + 3600;
        let claims =
            json!({"iss": self.url, "aud": "k", "exp": expires, "sub": "ann", "teams": [team], "team": team});
        let signed = [json!({"alg": "ES256"}), claims]
            .map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()))
            .join(".");
        let signature = self.key.sign(&aws_lc_rs::rand::SystemRandom::new(), signed.as_bytes()).unwrap();
        format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature))
    }
}

pub fn who_is(token: &str) -> Result<Value, String> {
    let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
    let url = format!("{ENDPOINT}/apis/authentication.k8s.io/v1/selfsubjectreviews");
    let said = on(
        "node-1",
        &format!(
            "curl -sk -H 'authorization: Bearer {token}' -H 'content-type: application/json' -d '{review}' {url} || true"
        ),
    );
    let user = serde_json::from_str::<Value>(&said).ok().map(|review| review["status"]["userInfo"].clone());
    user.filter(Value::is_object).ok_or(said)
}

#[track_caller]
pub fn assert_only_health_is_open() {
    let anonymous =
        |path| on("node-1", &format!("curl -sk -o /dev/null -w '%{{http_code}}' {ENDPOINT}{path}"));
    assert_eq!(["/readyz", "/version"].map(anonymous), ["200", "401"]);
}
