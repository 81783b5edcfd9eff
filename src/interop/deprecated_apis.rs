//! Finds, in an API server's metrics, the APIs in use that a later release drops.

use std::collections::BTreeMap;

/// An API that a server has been asked for since it started, and that a later release drops.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct DeprecatedApi {
    /// `flowschemas.v1beta3.flowcontrol.apiserver.k8s.io`.
    pub name: String,
    pub removed_in: (u32, u32),
}

/// From what an API server has at `/metrics`.
pub fn read(text: &str) -> impl Iterator<Item = DeprecatedApi> {
    text.lines().filter_map(|line| {
        let (labels, _) = line.strip_prefix("apiserver_requested_deprecated_apis{")?.split_once('}')?;
        let labels: BTreeMap<&str, &str> =
            labels.split(',').filter_map(|label| label.split_once('=')).collect();
        let label = |name| labels.get(name).map_or("", |value| value.trim_matches('"'));
        let (major, minor) = label("removed_release").split_once('.')?;
        let name = ["resource", "version", "group"].map(label).join(".").trim_end_matches('.').to_owned();
        Some(DeprecatedApi { name, removed_in: (major.parse().ok()?, minor.parse().ok()?) })
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_an_api_that_a_release_drops_is_reported() {
        let text = r#"# HELP apiserver_requested_deprecated_apis [STABLE] Gauge
apiserver_requested_deprecated_apis{group="",removed_release="",resource="endpoints",subresource="",version="v1"} 1
apiserver_requested_deprecated_apis{group="a.io",removed_release="1.34",resource="bs",subresource="",version="v1beta1"} 1
apiserver_requested_deprecated_apis{"#;
        let dropped = super::DeprecatedApi { name: "bs.v1beta1.a.io".into(), removed_in: (1, 34) };
        assert_eq!(Vec::from_iter(super::read(text)), [dropped]);
    }
}
