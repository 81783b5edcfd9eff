//! Writes kubeconfig files, with everything embedded.

use std::net::{IpAddr, SocketAddr};

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};

/// A certificate with its private key, both PEM.
#[derive(Clone, Debug)]
pub struct Credential {
    pub certificate: String,
    pub key: SecretString,
}

pub struct Kubeconfig<'a> {
    /// A context name and a server's URL for each. The first is the current one.
    pub contexts: Vec<(String, String)>,
    pub namespace: &'a str,
    pub ca: &'a str,
    pub user: &'a str,
    pub credential: &'a Credential,
}

pub fn https(address: IpAddr, port: u16) -> String {
    format!("https://{}", SocketAddr::new(address, port))
}

impl Kubeconfig<'_> {
    pub fn render(&self) -> SecretString {
        let encode = |pem: &str| BASE64_STANDARD.encode(pem);
        let each = |entry: &dyn Fn(&str, &str) -> Value| -> Vec<Value> {
            self.contexts.iter().map(|(name, server)| entry(name, server)).collect()
        };
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": self.contexts.first().map(|(name, _)| name),
            "clusters": each(&|name, server| json!({"name": name, "cluster": {
                "server": server,
                "certificate-authority-data": encode(self.ca),
            }})),
            "contexts": each(&|name, _| json!({"name": name, "context": {
                "cluster": name, "user": self.user, "namespace": self.namespace,
            }})),
            "users": [{"name": self.user, "user": {
                "client-certificate-data": encode(&self.credential.certificate),
                "client-key-data": encode(self.credential.key.expose_secret()),
            }}],
        });
        // JSON is YAML too, so it serves should the YAML writer ever refuse.
        serde_saphyr::to_string(&config).unwrap_or_else(|_| config.to_string()).into()
    }
}

/// The same kubeconfig, expecting its servers' certificates to be for `name` whatever their addresses.
pub fn expecting(config: &SecretString, name: &str) -> SecretString {
    let mut config: Value = serde_saphyr::from_str(config.expose_secret()).unwrap_or_default();
    for named in config["clusters"].as_array_mut().into_iter().flatten() {
        named["cluster"]["tls-server-name"] = name.into();
    }
    serde_saphyr::to_string(&config).unwrap_or_else(|_| config.to_string()).into()
}
