//! Quorate's CRDs, RBAC roles and admission policy.

use std::sync::LazyLock;
use std::time::Duration;

use serde_json::Value;

use super::api::Verb;
use super::{Api, ApiError, Kind, Result, Scope, crds};
use crate::drivers::wait::{self, NotYet};
use crate::parse::object::name_of;
use crate::parse::yaml;

/// Reads as the YAML of all that `quorate init` installs.
pub const MANIFESTS: Manifests = Manifests;
const RBAC_AND_POLICIES: [&str; 3] = [
    include_str!("../../../assets/manifests/roles.yaml"),
    include_str!("../../../assets/manifests/policy.yaml"),
    include_str!("../../../assets/manifests/deletion.yaml"),
];
const WITHOUT_CONTROLLERS: &str = include_str!("../../../assets/manifests/namespaces.yaml");
/// A stand-in for Metal3's own CRD, for an API that has none.
const HOST_CRD: &str = include_str!("../../../assets/manifests/baremetalhost.yaml");
const TIMEOUT: Duration = Duration::from_secs(60);

pub struct Manifests;

impl AsRef<str> for Manifests {
    fn as_ref(&self) -> &str {
        static TEXT: LazyLock<String> = LazyLock::new(|| {
            let crds = crds::all().map(|crd| serde_saphyr::to_string(&crd).expect("any JSON is valid YAML"));
            [crds.join("---\n"), RBAC_AND_POLICIES.join("---\n")].join("---\n")
        });
        &TEXT
    }
}

pub fn built_in(manifests: impl AsRef<str>) -> Vec<Value> {
    let documents =
        yaml::documents(manifests.as_ref().as_bytes()).expect("built-in manifests are parsed by the tests");
    documents.into_iter().map(|document| document.value).collect()
}

fn with_kind(object: Value) -> (Kind, Value) {
    let mut others = [Kind::CLUSTER_ROLE, Kind::POLICY, Kind::POLICY_BINDING].into_iter();
    (others.find(|kind| object["kind"] == kind.kind).unwrap_or(Kind::CRD), object)
}

impl Api {
    /// The objects that [`Self::install`] would apply. Metal3's CRD is never among them if one exists.
    pub async fn installation(&self) -> Result<Vec<(Kind, Value)>> {
        let mut objects = built_in(MANIFESTS);
        // This fails on a newer Quorate's CRD. Replacing it with an older one would prune fields from stored objects.
        for kind in [Kind::CLUSTER, Kind::SET, Kind::PLAN, Kind::CHUNK] {
            self.get(Kind::CRD, "", &kind.to_string()).await?;
        }
        if self.get(Kind::CRD, "", &Kind::HOST.to_string()).await?.is_none() {
            objects.extend(built_in(HOST_CRD));
        }
        Ok(objects.into_iter().map(with_kind).collect())
    }

    /// For Quorate's own APIs, which run no controllers.
    pub async fn install_as_own(&self) -> Result<()> {
        let mut objects = self.installation().await?;
        objects.extend(built_in(WITHOUT_CONTROLLERS).into_iter().map(with_kind));
        self.install(&objects).await
    }

    /// The API server takes a second or so to enforce a new policy. Until then a namespace could be deleted.
    pub async fn await_own_policy(&self) -> Result<()> {
        let (path, dry_run) = ("/api/v1/namespaces/kube-node-lease", serde_json::json!({"dryRun": ["All"]}));
        let refuses = || async {
            match self.call(Some(Kind::NAMESPACE), path, Verb::Delete(&dry_run)).await {
                Err(error) if error.to_string().contains("quorate-namespaces") => Ok(()),
                Err(error) => Err(NotYet::Because(error.to_string())),
                Ok(_) => Err(NotYet::Because("it is not in force yet".into())),
            }
        };
        let what = "the policy against deleting namespaces";
        wait::until(what, TIMEOUT, |_| {}, refuses).await.map_err(|error| self.unreachable(error))
    }

    /// Tries everything first, so that a missing right leaves nothing half installed.
    pub async fn install(&self, objects: &[(Kind, Value)]) -> Result<()> {
        for (kind, object) in objects {
            self.apply(*kind, object, true).await?;
        }
        for (kind, object) in objects {
            if name_of(object) == Kind::HOST.to_string() {
                // Metal3 may have been installed since the check.
                self.create_if_absent(*kind, "", object.clone()).await?;
            } else {
                self.apply(*kind, object, false).await?;
            }
        }
        for kind in [Kind::HOST, Kind::CLUSTER, Kind::SET, Kind::PLAN, Kind::CHUNK] {
            let served = || async {
                match self.list(kind, &Scope::Namespace("default".into()), "", |_| ()).await {
                    Ok(_) | Err(ApiError::Forbidden(_)) => Ok(()),
                    Err(error) => Err(NotYet::Because(error.to_string())),
                }
            };
            let what = format!("{kind} to be served");
            wait::until(&what, TIMEOUT, |_| {}, served).await.map_err(|error| self.unreachable(error))?;
        }
        Ok(())
    }
}
