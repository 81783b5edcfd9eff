//! Metal3's BareMetalHost. Every field is optional to the reader, so one odd host never hides the rest.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::secret::touch_command;
use crate::interop::sip;
use crate::model::host::hardware::{Hardware, architecture};
use crate::model::host::ssh::PIN_ANNOTATION;
use crate::model::host::{
    ADDRESS_ANNOTATION, Bmc, CAPI_CLUSTER_LABEL, CLUSTER_KIND, CLUSTER_LABEL, Consumer, Hold, Host,
    Inspection, Machine, NamedAddress, POOL_LABEL, REMOVED_ANNOTATION, ROLE_LABEL, SSH_ANNOTATION,
    STANDBY_LABEL, SecretRef, VERSIONS_ANNOTATION, user_data_name,
};
use crate::model::ids::{HostId, Uid};
use crate::model::plan::{ClusterSubject, Placement};
use crate::model::program::{Program, Version};
use crate::model::spec::selector::Labels;
use crate::model::spec::{Group, Role};
use crate::parse::object::{API_VERSION, fields_of, is_deleting, items, non_empty, remove_field, text, uid};

/// Carries an imported host's hardware, because a status cannot be created with its object.
pub const INSPECTION_ANNOTATION: &str = "quorate.dev/hardware";
/// The hardware that a host reported over SSH. It is apart from the above, so that Metal3's word always wins.
pub const REPORTED_ANNOTATION: &str = "quorate.dev/reported-hardware";
const NODE_REUSE_LABEL: &str = "infrastructure.cluster.x-k8s.io/node-reuse";
const CAPI_CONTROL_PLANE_LABEL: &str = "cluster.x-k8s.io/control-plane";
const METAL3_FINALIZER: &str = "baremetalhost.metal3.io";
pub const DETACHED_ANNOTATION: &str = "baremetalhost.metal3.io/detached";
const HOLDS: [(&str, Hold); 4] = [
    ("baremetalhost.metal3.io/paused", Hold::Paused),
    (DETACHED_ANNOTATION, Hold::Detached),
    ("capm3.metal3.io/unhealthy", Hold::Unhealthy),
    ("capi.metal3.io/unhealthy", Hold::Unhealthy),
];

pub fn parse(object: &Value) -> Host {
    let (metadata, spec, status) = (&object["metadata"], &object["spec"], &object["status"]);
    let namespace = text(&metadata["namespace"]);
    let annotations = &metadata["annotations"];
    let or_own_namespace = |value: &Value| non_empty(value).unwrap_or_else(|| namespace.clone());

    let labels: Labels =
        fields_of(&metadata["labels"]).map(|(key, value)| (key.clone(), text(value))).collect();
    let hold = is_deleting(object)
        .then_some(Hold::Deleting)
        .or_else(|| HOLDS.iter().find(|(key, _)| annotations.get(key).is_some()).map(|(_, hold)| *hold))
        .or_else(|| (status["operationalStatus"] == "detached").then_some(Hold::Detached))
        .or_else(|| labels.contains_key(NODE_REUSE_LABEL).then_some(Hold::Reserved));
    let secret = |name: &Value, at: &Value| {
        non_empty(name).map(|name| SecretRef { namespace: or_own_namespace(at), name })
    };
    let network_data = secret(&spec["networkData"]["name"], &spec["networkData"]["namespace"])
        .or_else(|| secret(&spec["preprovisioningNetworkDataName"], &Value::Null));
    let Inspection { mut hardware, nic_addresses } =
        match (&status["hardware"], annotations[INSPECTION_ANNOTATION].as_str()) {
            (Value::Null, Some(carried)) => inspection(&serde_json::from_str(carried).unwrap_or_default()),
            (found, _) => inspection(found),
        };
    if !hardware.has_sizes()
        && let Some(reported) = annotations[REPORTED_ANNOTATION].as_str()
        && let Ok(reported) = serde_json::from_str::<Hardware>(reported)
    {
        let architecture = hardware.architecture.or(reported.architecture);
        hardware = Hardware { architecture, is_self_reported: true, ..reported };
    }
    hardware.architecture =
        hardware.architecture.or_else(|| Some(architecture(&non_empty(&spec["architecture"])?).to_owned()));
    let (consumer, state) = (&spec["consumerRef"], text(&status["provisioning"]["state"]));
    let versions = annotations[VERSIONS_ANNOTATION].as_str();
    let (id, user_data) =
        (HostId::new(&namespace, text(&metadata["name"])), non_empty(&spec["userData"]["name"]));
    let is_ours = user_data.as_ref().is_some_and(|name| *name == user_data_name(&id));

    Host {
        uid: uid(object),
        externally_provisioned: spec["externallyProvisioned"] == true,
        error: error(object),
        consumer: consumer.is_object().then(|| {
            Box::new(Consumer {
                kind: text(&consumer["kind"]),
                namespace: or_own_namespace(&consumer["namespace"]),
                name: text(&consumer["name"]),
                uid: Uid(text(&consumer["uid"])),
            })
        }),
        hold,
        address_annotation: non_empty(&annotations[ADDRESS_ANNOTATION]),
        ssh: non_empty(&annotations[SSH_ANNOTATION]).map(|login| without_password(&login)),
        ssh_pin: non_empty(&annotations[PIN_ANNOTATION]),
        removed_from: non_empty(&annotations[REMOVED_ANNOTATION]).map(Uid),
        versions: versions.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default(),
        network_data,
        bmc: non_empty(&spec["bmc"]["address"]).map(|address| Bmc {
            address: without_login(&address),
            credentials: text(&spec["bmc"]["credentialsName"]),
            is_self_signed: spec["bmc"]["disableCertificateVerification"].as_bool(),
        }),
        nic_addresses,
        hardware,
        sip: sip::claim(&labels).map(Box::new),
        has_image: non_empty(&spec["image"]["url"]).is_some()
            || non_empty(&spec["customDeploy"]["method"]).is_some(),
        image: is_ours.then(|| serde_json::from_value(spec["image"].clone()).ok()).flatten(),
        skips_cleaning: spec["automatedCleaningMode"] == "disabled",
        user_data,
        powered: match state.as_str() {
            // Metal3 has not reached a BMC in these states, so its "off" is only a default.
            "" | "unmanaged" | "registering" => None,
            _ if super::power::is_out_of_touch(status) => None,
            // A host that could not be switched off may well be running.
            _ if status["errorType"] == "power management error" && status["poweredOn"] == true => None,
            _ => status["poweredOn"].as_bool(),
        },
        managed: !state.is_empty() || has_finalizer(object),
        state,
        labels: labels.into(),
        id,
    }
}

/// Whether Metal3's operator has taken the host on, and would act on its deletion.
pub fn has_finalizer(object: &Value) -> bool {
    items(&object["metadata"]["finalizers"]).any(|name| name == METAL3_FINALIZER)
}

fn untrusted_bmc(object: &Value) -> String {
    let remedy = if object["spec"]["bmc"]["disableCertificateVerification"] == true {
        let touch = touch_command(object);
        format!(
            "It applies disableCertificateVerification only once the BMC's Secret changes, so run `{touch}`"
        )
    } else {
        "If that is self-signed, import the host with yes in the column bmc-self-signed, or set its spec.bmc.disableCertificateVerification".to_owned()
    };
    format!("Metal3 does not trust its BMC's certificate. {remedy}")
}

fn error(object: &Value) -> Option<String> {
    let status = &object["status"];
    let message = non_empty(&status["errorMessage"]);
    let is_registering = text(&status["errorType"]).contains("registration");
    // Ironic's own words run to several lines, and say neither whose certificate it is nor what to do.
    if is_registering && message.as_ref().is_some_and(|said| said.contains("CERTIFICATE_VERIFY_FAILED")) {
        return Some(untrusted_bmc(object));
    }
    message
        .or_else(|| non_empty(&status["errorType"]))
        .or_else(|| (status["operationalStatus"] == "error").then(|| "no details given".to_owned()))
        .or_else(|| super::power::has_lost_bmc(status).then(|| "Metal3 cannot reach its BMC".to_owned()))
}

pub fn machine(object: &Value) -> Machine {
    let labels = &object["metadata"]["labels"];
    // Only the key counts: its value is usually empty.
    let role = if labels.get(CAPI_CONTROL_PLANE_LABEL).is_some() { Role::ControlPlane } else { Role::Worker };
    Machine { cluster: non_empty(&labels[CAPI_CLUSTER_LABEL]), role }
}

/// The object as YAML lines that are fit for a screen.
pub fn for_display(mut object: Value) -> Vec<String> {
    if let Some(metadata) = object.get_mut("metadata") {
        remove_field(metadata, "managedFields");
    }
    redact("", &mut object);
    serde_saphyr::to_string(&object).unwrap_or_default().lines().map(str::to_owned).collect()
}

/// URLs may carry a login or a signature, and some annotations carry a copy of the whole object.
fn redact(key: &str, value: &mut Value) {
    let is_copy = key.ends_with("last-applied-configuration") || key == "baremetalhost.metal3.io/status";
    match value {
        Value::Object(fields) => fields.iter_mut().for_each(|(key, value)| redact(key, value)),
        Value::Array(items) => items.iter_mut().for_each(|item| redact(key, item)),
        Value::String(text) if is_copy => *text = "(left out)".into(),
        Value::String(text) if key == SSH_ANNOTATION => *text = without_password(text),
        Value::String(text) if key == "address" || text.contains("://") => {
            *text = without_login(text);
            if let Some((url, _)) = text.split_once('?') {
                *text = format!("{url}?(left out)");
            }
        }
        _ => {}
    }
}

pub fn hardware_data(object: &Value) -> Inspection {
    inspection(&object["spec"]["hardware"])
}

fn inspection(found: &Value) -> Inspection {
    let each = |list: &str| items(&found[list]);
    let amount = |value: &Value| value.as_u64().filter(|amount| *amount > 0);
    let nic = |nic: &Value| {
        Some(NamedAddress { name: text(&nic["name"]), address: nic["ip"].as_str()?.parse().ok()? })
    };
    let hardware = Hardware {
        cpus: amount(&found["cpu"]["count"]),
        memory: amount(&found["ramMebibytes"]).map(|mebibytes| mebibytes.saturating_mul(1 << 20)),
        disk: each("storage").filter_map(|disk| amount(&disk["sizeBytes"])).max(),
        architecture: non_empty(&found["cpu"]["arch"]).map(|name| architecture(&name).to_owned()),
        is_self_reported: false,
    };
    let mut nic_addresses = Vec::from_iter(each("nics").filter_map(nic));
    // Most hosts have one address, and the list starts with room for four.
    nic_addresses.shrink_to_fit();
    Inspection { hardware, nic_addresses }
}

/// What [`inspection`] would read back as this host's. `None` if Metal3 has found nothing.
pub fn inspection_json(host: &Host) -> Option<Value> {
    let found = if host.hardware.is_self_reported { &Hardware::default() } else { &host.hardware };
    let Hardware { cpus, memory, disk, architecture, .. } = found;
    let nics: Vec<Value> =
        host.nic_addresses.iter().map(|nic| json!({"name": nic.name, "ip": nic.address})).collect();
    (*found != Hardware::default() || !nics.is_empty()).then(|| {
        json!({"cpu": {"count": cpus, "arch": architecture}, "ramMebibytes": memory.map(|bytes| bytes >> 20), "storage": [{"sizeBytes": disk}], "nics": nics})
    })
}

/// The merge patch that keeps what a host has reported. `None` if that is nothing new, or Metal3 knows better.
pub fn hardware_patch(host: &Host, reported: &Hardware) -> Option<Value> {
    let is_news = reported.has_sizes() && !host.hardware.is_from_metal3() && host.hardware != *reported;
    is_news.then(|| json!({"metadata": {"annotations": {REPORTED_ANNOTATION: json!(reported).to_string()}}}))
}

/// The merge patch that claims a host, or changes its role. It names only the claim: a host written whole
/// from a partial model would lose its `image`, and Metal3 would wipe it.
pub fn claim_patch(subject: &ClusterSubject, placement: &Placement) -> Value {
    role_patch(subject, &placement.group(), placement.standby)
}

pub fn role_patch(subject: &ClusterSubject, group: &Group, standby: bool) -> Value {
    let (cluster, role) = (&subject.cluster, group.role);
    if subject.sip.is_some() {
        return json!({"metadata": {"labels": sip::labels(Some((cluster, role)))}});
    }
    json!({
        "metadata": {"labels": {
            CLUSTER_LABEL: cluster.name,
            ROLE_LABEL: role.label(), POOL_LABEL: group.pool,
            STANDBY_LABEL: standby.then_some("true"),
        }},
        "spec": {"consumerRef": {
            "apiVersion": API_VERSION,
            "kind": CLUSTER_KIND,
            "namespace": cluster.namespace,
            "name": cluster.name,
            "uid": subject.uid,
        }},
    })
}

/// A host that was not reset keeps its pinned key, so that it can be reset once it is back.
pub fn release_patch(subject: &ClusterSubject, host: &Host) -> Value {
    if subject.sip.is_some() {
        return json!({"metadata": {"labels": sip::labels(None)}});
    }
    json!({
        "metadata": {
            "labels": {CLUSTER_LABEL: null, ROLE_LABEL: null, POOL_LABEL: null, STANDBY_LABEL: null},
            "annotations": {
                PIN_ANNOTATION: if host.removed_from.is_some() { host.ssh_pin.as_ref() } else { None },
                VERSIONS_ANNOTATION: null,
            },
        },
        "spec": {"consumerRef": null},
    })
}

/// With none, it takes the annotation away.
pub fn versions_patch(versions: &BTreeMap<Program, Version>) -> Value {
    let text = (!versions.is_empty()).then(|| json!(versions).to_string());
    json!({"metadata": {"annotations": {VERSIONS_ANNOTATION: text}}})
}

pub fn removed_patch(cluster: &Uid) -> Value {
    json!({"metadata": {"annotations": {REMOVED_ANNOTATION: cluster}}})
}

pub fn freed_patch() -> Value {
    json!({"metadata": {"annotations": {REMOVED_ANNOTATION: null, PIN_ANNOTATION: null}}})
}

/// The result is still not a valid login, so that it is refused later.
fn without_password(login: &str) -> String {
    let parts = login.trim_start_matches("ssh://").rsplit_once('@');
    match parts.and_then(|(user, place)| Some((user.split_once(':')?.0, place))) {
        Some((user, place)) => format!("{user}:(left out)@{place}"),
        None => login.to_owned(),
    }
}

pub fn without_login(address: &str) -> String {
    match (address.rsplit_once('@'), address.split_once("://")) {
        (Some((_, host)), Some((scheme, _))) if !scheme.contains('@') => format!("{scheme}://{host}"),
        (Some((_, host)), _) => host.to_owned(),
        (None, _) => address.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_in_an_ssh_destination_is_never_kept() {
        let ssh = |login| parse(&json!({"metadata": {"annotations": {SSH_ANNOTATION: login}}})).ssh.unwrap();
        assert_eq!(ssh("ssh://root:p@ss@a:22"), "root:(left out)@a:22");
        assert_eq!(ssh("ssh://root@a:22"), "ssh://root@a:22");
    }

    #[test]
    fn wrong_types_anywhere_still_give_a_host() {
        let odd = json!({"metadata": {"name": "h", "labels": 3}, "spec": [], "status": {"hardware": {"nics": [7]}}});
        let host = parse(&odd);
        assert_eq!((host.id.name.as_str(), host.state_word()), ("h", "unregistered"));
        assert!(host.nic_addresses.is_empty() && host.consumer.is_none());
    }

    #[test]
    fn what_a_host_reported_counts_until_metal3_has_inspected_it() {
        let reported =
            Hardware { cpus: Some(8), disk: Some(9), is_self_reported: true, ..Hardware::default() };
        let mut object = hardware_patch(&parse(&json!({})), &reported).unwrap();
        object["metadata"]["annotations"][INSPECTION_ANNOTATION] =
            r#"{"nics": [{"ip": "192.0.2.7"}]}"#.into();
        let host = parse(&object);
        assert_eq!((&host.hardware, host.nic_addresses.len()), (&reported, 1));
        assert_eq!(hardware_patch(&host, &reported), None);
        assert_eq!(
            inspection_json(&host).unwrap()["cpu"]["count"],
            Value::Null,
            "a dump must not make it Metal3's"
        );

        object["status"] = json!({"hardware": {"cpu": {"count": 4}}});
        assert_eq!(parse(&object).hardware, Hardware { cpus: Some(4), ..Hardware::default() });
        assert_eq!(hardware_patch(&parse(&object), &reported), None);
        let damaged = json!({"metadata": {"annotations": {REPORTED_ANNOTATION: r#"{"cpus": -1"#}}});
        assert_eq!(parse(&damaged).hardware, Hardware::default());
    }

    #[test]
    fn an_annotation_holds_a_host_whatever_its_value() {
        let host = parse(&json!({"metadata": {"annotations": {"baremetalhost.metal3.io/paused": ""}}}));
        assert_eq!(host.hold, Some(Hold::Paused));
    }

    #[test]
    fn the_yaml_on_screen_has_no_password() {
        let spec = json!({"bmc": {"address": "root:hunter2@192.0.2.7"}, "image": {"url": "https://u:hunter2@images/os?sig=hunter2"}});
        let annotations = json!({"kubectl.kubernetes.io/last-applied-configuration": spec.to_string()});
        let text = for_display(json!({"metadata": {"annotations": annotations}, "spec": spec})).join("\n");
        assert!(!text.contains("hunter2"), "{text}");
        assert!(text.contains("192.0.2.7") && text.contains("https://images/os"), "{text}");
    }

    #[test]
    fn a_password_in_the_bmc_url_is_dropped() {
        let kept = |given| parse(&json!({"spec": {"bmc": {"address": given}}})).bmc.unwrap().address;
        assert_eq!(kept("ipmi://root:p@ss@192.0.2.7"), "ipmi://192.0.2.7");
        assert_eq!(kept("root:pass@192.0.2.7"), "192.0.2.7");
    }
}
