//! What a built cluster's CoreDNS has already, which its component must fit.

use serde_json::Value;

use crate::drivers::kube::{ApiError, Kind, Objects, Scope};
use crate::model::components::work::OldDnsPort;
use crate::model::spec::selector::{Labels, Selector};
use crate::parse::object::text;

/// Kubernetes evicts no pod that two budgets select.
pub(super) async fn has_other_budget(Objects { api, .. }: &Objects) -> Result<bool, ApiError> {
    let labels = Labels::from([("k8s-app".to_owned(), "kube-dns".to_owned())]);
    let is_other = |budget: &Value| {
        let selector = serde_json::from_value::<Selector>(budget["spec"]["selector"].clone());
        budget["metadata"]["name"] != "coredns" && selector.is_ok_and(|selector| selector.matches(&labels))
    };
    let scope = Scope::Namespace("kube-system".into());
    Ok(api.list(Kind::DISRUPTION_BUDGET, &scope, "", is_other).await?.contains(&true))
}

pub(super) async fn old_port(Objects { api, .. }: &Objects) -> Result<Option<OldDnsPort>, ApiError> {
    let get = async |kind, name| api.get(kind, "kube-system", name).await.map(Option::unwrap_or_default);
    if !text(&get(Kind::CONFIG_MAP, "coredns").await?["data"]["Corefile"]).contains(".:1053") {
        return Ok(None);
    }
    let (service, pods) = tokio::try_join!(get(Kind::SERVICE, "kube-dns"), get(Kind::DEPLOYMENT, "coredns"))?;
    let is_in_use = service["spec"]["ports"][0]["targetPort"] == 1053
        && pods["status"]["readyReplicas"].as_u64() > Some(0);
    Ok(Some(if is_in_use { OldDnsPort::InUse } else { OldDnsPort::Kept }))
}
