//! Decisions about the certificates that kubelets serve.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use crate::hostconf::extra_flags::Extra;
use crate::hostconf::node::{NODES_GROUP, has_own_serving_certificate, user_of};
use crate::hostconf::services::KUBELET_CA;
use crate::interop::signing_request::SigningRequest;
use crate::model::etcd::founding::Founding;
use crate::model::plan::{Blocker, BlockerKind};
use crate::model::program::Program;
use crate::model::spec::setup::Setup;

const SIGNER: &str = "kubernetes.io/kubelet-serving";
const SERVER_AUTH: &str = "server auth";
const USAGES: [&str; 3] = [SERVER_AUTH, "digital signature", "key encipherment"];

/// The name of the node that asks, if it asks only to serve under its own name and address.
fn requesting_node<'a>(request: &'a SigningRequest, nodes: &BTreeMap<String, IpAddr>) -> Option<&'a str> {
    let name = request.user.strip_prefix(&user_of(""))?;
    let is_allowed = request.signer == SIGNER
        && request.groups.contains(NODES_GROUP)
        && request.common_name == request.user
        && request.organization == NODES_GROUP
        && request.names.iter().all(|asked| asked == name)
        && request.addresses == BTreeSet::from([*nodes.get(name)?])
        && request.usages.contains(SERVER_AUTH)
        && request.usages.iter().all(|usage| USAGES.contains(&usage.as_str()));
    is_allowed.then_some(name)
}

/// The requests to approve, given the address of each claimed host that is a node. A kubelet that gets no
/// answer asks again with a new key, so only its latest request is of any use.
pub fn to_approve<'a, T>(
    requests: &'a [(SigningRequest, T)],
    nodes: &BTreeMap<String, IpAddr>,
) -> Vec<&'a T> {
    let mut in_order = Vec::from_iter(requests);
    in_order.sort_by_key(|(request, _)| (&request.made_at, request.is_pending));
    let latest: BTreeMap<_, _> =
        in_order.into_iter().filter_map(|entry| Some((requesting_node(&entry.0, nodes)?, entry))).collect();
    latest.into_values().filter(|(request, _)| request.is_pending).map(|(_, object)| object).collect()
}

/// Whether a rollout is to have the API servers verify kubelets from now on, or why they will not.
pub fn starts_verifying(founding: &Founding, setup: &Setup, reaches_all: bool) -> Result<bool, &'static str> {
    if founding.layout.is_none() || Extra::of(setup, Program::KubeApiserver).has(KUBELET_CA) {
        Ok(false)
    } else if has_own_serving_certificate(setup) {
        Err("an extra flag gives kubelets certificates of their own, and the API servers lack the \
             flag --kubelet-certificate-authority to verify those")
    } else if !founding.verifies_kubelets && !reaches_all {
        Err("the API servers do not verify kubelets until an apply has reached every node")
    } else {
        Ok(!founding.verifies_kubelets)
    }
}

/// API servers that verify kubelets would refuse certificates that the cluster did not sign.
pub fn would_be_refused(founding: &Founding, setup: &Setup) -> Option<Blocker> {
    let has_ca = Extra::of(setup, Program::KubeApiserver).has(KUBELET_CA);
    (founding.verifies_kubelets && has_own_serving_certificate(setup) && !has_ca).then(|| {
        BlockerKind::UnsupportedHost.blocks(
            "an extra flag gives kubelets certificates of their own, which the API servers would refuse for logs and exec",
            format!("Set {KUBELET_CA} in extraFlags.kube-apiserver to the file of their CA, or to \"\" to turn verification off"),
        )
    })
}

#[cfg(test)]
mod tests {
    use base64::Engine as _;
    use base64::prelude::BASE64_STANDARD;
    use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair, SanType};
    use serde_json::{Value, json};

    use super::*;
    use crate::interop::signing_request;
    use crate::planner::fixtures::founding;

    fn pem(user: &str, group: &str, names: &[&str], edit: fn(&mut CertificateParams)) -> String {
        let mut params =
            CertificateParams::new(Vec::from_iter(names.iter().map(ToString::to_string))).unwrap();
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::OrganizationName, group);
        params.distinguished_name.push(DnType::CommonName, user);
        edit(&mut params);
        params.serialize_request(&KeyPair::generate().unwrap()).unwrap().pem().unwrap()
    }

    #[test]
    fn kubelets_keep_the_clusters_certificates_until_the_api_servers_are_told_of_others() {
        let is_blocked = |verifies_kubelets, server: Value| {
            let flags = json!({"kubelet": {"rotate-server-certificates": "false"}, "kube-apiserver": server});
            let setup = serde_json::from_value(json!({"extraFlags": flags})).unwrap();
            would_be_refused(&Founding { verifies_kubelets, ..founding(&["a"]) }, &setup).is_some()
        };
        assert!(is_blocked(true, json!({})));
        assert!(!is_blocked(true, json!({KUBELET_CA: ""})) && !is_blocked(false, json!({})));
    }

    fn own() -> String {
        pem("system:node:a", NODES_GROUP, &["a", "192.0.2.1"], |_| {})
    }

    fn object(pem: &str) -> Value {
        json!({"metadata": {"creationTimestamp": "2026-01-01T00:00:00Z"}, "spec": {
            "request": BASE64_STANDARD.encode(pem),
            "signerName": SIGNER,
            "username": "system:node:a",
            "groups": [NODES_GROUP, "system:authenticated"],
            "usages": ["digital signature", "server auth"],
        }})
    }

    fn approved(objects: &[Value]) -> Vec<usize> {
        let nodes =
            [("a", 1), ("b", 2)].map(|(name, last)| (name.to_owned(), [192, 0, 2, last].into())).into();
        let read =
            objects.iter().zip(0..).filter_map(|(object, at)| Some((signing_request::read(object)?, at)));
        to_approve(&Vec::from_iter(read), &nodes).into_iter().copied().collect()
    }

    #[test]
    fn a_node_gets_only_its_own_name_and_address() {
        assert_eq!(approved(&[object(&own())]), [0]);
        let named = |names: &[&str]| pem("system:node:a", NODES_GROUP, names, |_| {});
        let edited = |edit| pem("system:node:a", NODES_GROUP, &["a", "192.0.2.1"], edit);
        for wrong in [
            named(&["a", "192.0.2.2"]),
            named(&["a", "192.0.2.1", "10.96.0.1"]),
            named(&["a", "kubernetes.default", "192.0.2.1"]),
            named(&["192.0.2.1", "b"]),
            named(&["a"]),
            named(&[]),
            pem("system:node:b", NODES_GROUP, &["b", "192.0.2.2"], |_| {}),
            pem("system:node:b", NODES_GROUP, &["a", "192.0.2.1"], |_| {}),
            pem("system:node:a", "system:masters", &["a", "192.0.2.1"], |_| {}),
            edited(|params| params.distinguished_name.push(DnType::OrganizationalUnitName, "x")),
            edited(|params| params.subject_alt_names.push(SanType::URI("spiffe://x".try_into().unwrap()))),
            edited(|params| params.key_usages.push(rcgen::KeyUsagePurpose::KeyCertSign)),
            own() + &named(&["b"]),
            "nonsense".to_owned(),
        ] {
            assert_eq!(approved(&[object(&wrong)]), [0; 0], "{wrong}");
        }
    }

    #[test]
    fn only_a_claimed_node_that_asks_for_itself_to_serve_is_approved() {
        for (field, value) in [
            ("username", json!("system:node:b")),
            ("username", json!("system:bootstrap:abcdef")),
            ("groups", json!(["system:authenticated"])),
            ("signerName", json!("kubernetes.io/kube-apiserver-client")),
            ("usages", json!(["digital signature", "server auth", "client auth"])),
            ("usages", json!(["digital signature"])),
        ] {
            let mut request = object(&own());
            request["spec"][field] = value;
            assert_eq!(approved(&[request]), [0; 0], "{field}");
        }
        let mut other = object(&pem("system:node:c", NODES_GROUP, &["c", "192.0.2.3"], |_| {}));
        other["spec"]["username"] = "system:node:c".into();
        assert_eq!(approved(&[other]), [0; 0]);
    }

    #[test]
    fn the_latest_request_counts_and_a_decision_stands() {
        let (old, mut new) = (object(&own()), object(&own()));
        new["metadata"]["creationTimestamp"] = "2026-01-01T00:15:00Z".into();
        assert_eq!(approved(&[new.clone(), old.clone()]), [0]);
        new["status"]["conditions"] = json!([{"type": "Denied", "status": "True"}]);
        assert_eq!(approved(&[new, old]), [0; 0]);
    }
}
