//! Connects to the cluster that components go to, and to an API that runs inside it.

use secrecy::{ExposeSecret, SecretString};

use super::Components;
use crate::drivers::kube::{Api, Forward, Kind, Objects, Scope, plainly};
use crate::drivers::pki::issue::credential;
use crate::engine::{Error, Result};
use crate::hostconf::kubeconfig::{self, Kubeconfig};
use crate::manifests::kinds::items;
use crate::manifests::stored;
use crate::model::components::part::InnerApi;
use crate::model::components::set::Site;
use crate::model::ids::{ClusterId, Uid};
use crate::parse::object::{entry, text, uid};

/// Karmada's name for it, Cluster API's, and kubectl's.
const KUBECONFIG_KEYS: [&str; 3] = ["kubeconfig", "value", "config"];

impl Components<'_> {
    pub(in crate::engine) async fn reach(self, site: &Site, namespace: &str) -> Result<Objects> {
        let access = self.api.access();
        Ok(Objects::new(match site {
            Site::Management {} => self.api.clone(),
            Site::Cluster(name) => {
                let founded = self.engine.require_founded(&self.engine.cluster(&ClusterId::new(namespace, name)).await?).await?;
                let none = |why| Error::Failed(format!("no API server of {name} is ready: {why}"));
                founded.api_server(access).await.map_err(none)?.api
            }
            Site::KubeconfigSecret(name) => {
                let wrong = |why: &str| Error::BadInput(format!("the target's Secret {namespace}/{name} {why}"));
                let secret = self.api.get(Kind::SECRET, namespace, name).await?;
                let secret = secret.ok_or_else(|| wrong("does not exist. Create it with a kubeconfig under the key kubeconfig"))?;
                let config = KUBECONFIG_KEYS.iter().find_map(|key| entry(&secret, key));
                let config = config.ok_or_else(|| wrong("has no key kubeconfig, value or config"))?;
                Api::stored(&config, access).await.map_err(|why| wrong(&why))?
            }
            Site::Context(name) => self.engine.local_sources.context.get().cloned().ok_or_else(|| {
                Error::Refused(format!("the target is someone's context {name}. Name yours for that cluster with --target-context"))
            })?,
        }))
    }

    /// The UID of the target's kube-system, if its site could be pointed at another cluster.
    pub async fn identify(self, site: &Site, target: &Objects) -> Result<Option<Uid>> {
        if matches!(site, Site::Cluster(_) | Site::Management {}) {
            return Ok(None);
        }
        let namespace = target.api.get(Kind::NAMESPACE, "", "kube-system").await.map_err(plainly)?;
        Ok(namespace.as_ref().map(uid))
    }
}

/// A connection to an inner API, as its admin.
pub struct Inner {
    pub objects: Objects,
    _forward: Forward,
}

async fn admin_config(
    target: &Objects,
    api: &InnerApi,
    name: &str,
    url: String,
) -> Result<SecretString, String> {
    let store = target.api.get(Kind::SECRET, &api.namespace, &api.store).await;
    let store = store.map_err(|error| plainly(error).to_string())?;
    let store = store.ok_or_else(|| format!("Secret {}/{} does not exist", api.namespace, api.store))?;
    let read = |name: &str| credential(&stored::entries(&store), name).map_err(|error| error.to_string());
    let (ca, credential) = (&read(&api.authority)?.certificate, &read(&api.admin)?);
    let (contexts, user) = (vec![(name.to_owned(), url)], &format!("admin@{name}"));
    Ok(Kubeconfig { contexts, namespace: "default", ca, user, credential }.render())
}

impl Inner {
    pub async fn reach(target: &Objects, api: &InnerApi) -> Result<Self, String> {
        let config = admin_config(target, api, "inner", format!("https://localhost:{}", api.port)).await?;
        let forward = target.api.forward(&api.namespace, &api.pods, api.port).await?;
        let server = format!("https://{}", forward.address);
        let client = Api::direct(config.expose_secret(), &server, target.api.access()).await;
        let client = client.map_err(|error| error.to_string())?;
        Ok(Self { objects: Objects::new(client.standing_for(&api.title, &target.api)), _forward: forward })
    }

    /// An admin's kubeconfig, and what to do first if the Service cannot be reached from outside.
    pub async fn kubeconfig(
        target: &Objects,
        api: &InnerApi,
        name: &str,
    ) -> Result<(SecretString, Option<String>)> {
        let (namespace, port) = (&api.namespace, api.port);
        let service = target.api.get(Kind::SERVICE, namespace, &api.service).await.map_err(plainly)?;
        let service = service.ok_or_else(|| {
            Error::Refused(format!("{} is not installed yet. Run `quorate apply karmada/{name}`", api.title))
        })?;
        let balancer = items(&service["status"]["loadBalancer"]["ingress"])
            .find_map(|way| way["ip"].as_str().or(way["hostname"].as_str()));
        let outside = match (balancer, service["spec"]["ports"][0]["nodePort"].as_u64()) {
            (Some(host), _) => Some((host.to_owned(), port.into())),
            (_, Some(port)) => {
                let address = |node: &serde_json::Value| {
                    let is_ready = items(&node["status"]["conditions"])
                        .any(|found| found["type"] == "Ready" && found["status"] == "True");
                    items(&node["status"]["addresses"])
                        .find(|found| is_ready && found["type"] == "InternalIP")
                        .map(|found| text(&found["address"]))
                };
                let nodes = target.api.list(Kind::NODE, &Scope::All, "", address).await.map_err(plainly)?;
                nodes.into_iter().flatten().next().map(|host| (host, port))
            }
            _ => None,
        };
        let advice = outside.is_none().then(|| {
            format!("Its Service is reachable only inside the target. Run there: kubectl -n {namespace} port-forward service/{} {port}", api.service)
        });
        let (host, port) = outside.unwrap_or(("127.0.0.1".into(), port.into()));
        let host = if host.contains(':') { format!("[{host}]") } else { host };
        let server = format!("https://{host}:{port}");
        let config = admin_config(target, api, name, server).await.map_err(Error::Failed)?;
        // Nodes come and go, so no certificate names them.
        Ok((kubeconfig::expecting(&config, "localhost"), advice))
    }
}
