//! The bindings behind `quorate access`.
//!
//! A certificate cannot be revoked. So rights are bound to a group that is drawn at random for one person,
//! and once its bindings are gone, no later grant to the same name revives the old certificates.

use k8s_openapi::api::rbac::v1::{RoleBinding, RoleRef, Subject};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Api, Kind, Result, Scope};
use crate::parse::object::{metadata, namespace_and_name};

const LABEL: &str = "quorate.dev/access";
const NAME_PREFIX: &str = "quorate-user:";
const ROLE_PREFIX: &str = "quorate-";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Grant {
    pub user: String,
    /// `viewer`, `approver` or `operator`.
    pub role: String,
    pub scope: Scope,
    pub group: String,
}

impl Grant {
    fn kind(&self) -> Kind {
        if self.scope == Scope::All { Kind::CLUSTER_ROLE_BINDING } else { Kind::ROLE_BINDING }
    }

    fn name(&self) -> String {
        format!("{NAME_PREFIX}{}", self.user)
    }

    /// A binding that cannot be read is still listed, so that it can be removed. Its role is `unknown`.
    fn parse(binding: &Value) -> Option<Self> {
        let (namespace, name) = namespace_and_name(binding);
        let role = RoleRef::deserialize(&binding["roleRef"]).map_or("unknown".into(), |role| role.name);
        Some(Self {
            user: name.strip_prefix(NAME_PREFIX)?.to_owned(),
            role: role.trim_start_matches(ROLE_PREFIX).to_owned(),
            scope: if namespace.is_empty() { Scope::All } else { Scope::Namespace(namespace) },
            group: Subject::deserialize(&binding["subjects"][0]).unwrap_or_default().name,
        })
    }
}

/// Binds a ClusterRole to a group. Both kinds of binding have these fields, and [`Api::create`] sets the kind.
pub fn binding(metadata: ObjectMeta, role: &str, group: &str) -> Value {
    let rbac = Kind::ROLE_BINDING.group;
    let role_ref =
        RoleRef { api_group: rbac.into(), kind: Kind::CLUSTER_ROLE.kind.into(), name: role.into() };
    let group =
        Subject { api_group: Some(rbac.into()), kind: "Group".into(), name: group.into(), namespace: None };
    json!(RoleBinding { metadata, role_ref, subjects: Some(vec![group]) })
}

impl Api {
    pub async fn grants(&self) -> Result<Vec<Grant>> {
        let list = |kind| self.list(kind, &Scope::All, LABEL, Grant::parse);
        let (everywhere, local) =
            tokio::try_join!(list(Kind::CLUSTER_ROLE_BINDING), list(Kind::ROLE_BINDING))?;
        let mut grants: Vec<Grant> = everywhere.into_iter().chain(local).flatten().collect();
        grants.sort_by(|a, b| a.user.cmp(&b.user));
        Ok(grants)
    }

    pub async fn add_grant(&self, grant: &Grant) -> Result<()> {
        let metadata = metadata(&grant.name(), Some((LABEL, "true")));
        let binding = binding(metadata, &format!("{ROLE_PREFIX}{}", grant.role), &grant.group);
        self.create(grant.kind(), grant.scope.namespace(), binding).await.map(drop)
    }

    pub async fn remove_grant(&self, grant: &Grant) -> Result<()> {
        match self.get(grant.kind(), grant.scope.namespace(), &grant.name()).await? {
            Some(binding) => self.delete(grant.kind(), &binding).await,
            None => Ok(()),
        }
    }
}
