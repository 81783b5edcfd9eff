//! Turns a SIPCluster or a Kairos cloud-config into a QuorateCluster, and lists what was left behind.

use serde_json::{Value, json};

use super::spec_file;
use crate::interop::sip;
use crate::model::host::{CLUSTER_KIND, IMPORTED_LABEL};
use crate::model::ids::is_object_name;
use crate::model::spec::selector::Selector;
use crate::model::spec::{ClusterSpec, Count, MOST_HOSTS, MOST_VOTERS, RoleSpec, Roles, Sip};
use crate::model::text::list;
use crate::parse::checker::{Checker, Field};
use crate::parse::file_error::SpecFileError;
use crate::parse::object::{API_VERSION, without_nulls};
use crate::parse::yaml::Document;
use crate::spec;

pub struct Conversion {
    pub cluster: Value,
    /// Names fields only. Their values may be tokens and passwords.
    pub notes: Vec<String>,
}

pub fn convert(file: &str, bytes: &[u8], name: Option<&str>) -> Result<Conversion, SpecFileError> {
    let document = spec_file::only_document(file, bytes)?;
    let mut notes = Vec::new();
    let (mut metadata, spec) = if document.value["kind"] == sip::KIND {
        let source = spec_file::check(file, &document)?;
        let spec = from_sip(source.written.spec, &source.written.sip.unwrap_or_default(), &mut notes);
        (json!({"name": source.name.replace('.', "-"), "namespace": source.namespace}), spec)
    } else if document.value["p2p"].is_object() {
        (json!({"name": "kairos"}), from_kairos(file, &document, &mut notes)?)
    } else {
        return Err(SpecFileError::whole(
            file,
            "is neither a SIPCluster nor a Kairos cloud-config with a p2p section",
        ));
    };
    if let Some(name) = name {
        metadata["name"] = name.into();
    }
    let cluster = without_nulls(
        &json!({"apiVersion": API_VERSION, "kind": CLUSTER_KIND, "metadata": metadata, "spec": spec}),
    );
    spec::parse(&cluster).map_err(|mistakes| {
        SpecFileError::whole(file, &format!("would give a cluster that is not valid: {}", list(mistakes)))
    })?;
    Ok(Conversion { cluster, notes })
}

fn from_sip(spec: ClusterSpec, sip: &Sip, notes: &mut Vec<String>) -> ClusterSpec {
    let services = sip.spec["services"].as_object().into_iter().flatten().filter(|(_, list)| !list.is_null());
    notes.extend(
        services.map(|(name, _)| format!("spec.services.{name}: only a SIPCluster has this service")),
    );
    if let Some(others @ [_, ..]) = sip.networks.get(1..) {
        notes.push(format!("nodeInterfaceId {}: a cluster has one hostNetwork", list(others)));
    }
    if spec.wanted_roles().any(|(_, wanted)| wanted.standby > 0 && wanted.spread_by.is_some()) {
        notes.push("topologyKey: the limit of one host for each value now holds for active hosts only; standbys are spread".into());
    }
    notes.push("hosts: the cluster takes hosts of its own namespace that run an OS already, and claims them by consumerRef".into());
    spec
}

fn from_kairos(
    file: &str,
    document: &Document,
    notes: &mut Vec<String>,
) -> Result<ClusterSpec, SpecFileError> {
    let mut checker = Checker::default();
    let root = Field::root(&document.value);
    let p2p = root.child("p2p");
    let ha = p2p.child("auto").child("ha");
    // `master_nodes` leaves out the first control plane, `control_planes` includes it, and the former wins.
    let further = checker.number(&ha.child("master_nodes"), 0..=MOST_VOTERS - 1);
    let total = checker.number(&ha.child("control_planes"), 1..=MOST_VOTERS);
    if further.is_some() && total.is_some() {
        notes.push("p2p.auto.ha.control_planes: master_nodes is set too, and wins".into());
    }
    let count = further.map(|further| further + 1).or(total);
    let coordinated = checker.flag(&p2p.child("auto").child("enable")) != Some(false);
    let highly_available = checker.flag(&ha.child("enable")).unwrap_or(count.is_some()) && coordinated;
    let voters = count.filter(|_| highly_available).unwrap_or(1);
    if !coordinated {
        notes.push(
            "p2p.auto.enable: it is off, so Kairos assigns no roles; Quorate does, with one control plane"
                .into(),
        );
    } else if highly_available && voters == 1 {
        notes.push(
            "p2p.auto.ha: one control plane is not highly available; set roles.controlPlane.active to 3"
                .into(),
        );
    } else if voters.is_multiple_of(2) {
        notes.push(format!(
            "p2p.auto.ha: {voters} control planes survive no more failures than {}",
            voters - 1
        ));
    }

    let selector = Selector {
        match_labels: [(IMPORTED_LABEL.to_owned(), "true".to_owned())].into(),
        ..Selector::default()
    };
    let role = |active| RoleSpec { active, selector: selector.clone(), ..RoleSpec::default() };
    let (mut control_plane, mut worker) = (role(Count::Exactly(voters)), role(Count::All));
    notes.push(
        "p2p: in place of the mesh, the cluster takes the hosts that `quorate hosts import` added".into(),
    );
    let fixed = p2p.child("role");
    let pinned = match checker.text(&fixed).map(|role| role.split('/').next().unwrap_or(role)) {
        Some("master" | "control-plane") => Some(&mut control_plane),
        Some("worker") => Some(&mut worker),
        None | Some("" | "auto" | "none") => None,
        Some(other) => {
            checker.wrong(&fixed, format!("{other:?} is not master, control-plane or worker"));
            None
        }
    };
    let hostname =
        document.value["hostname"].as_str().map(str::to_lowercase).filter(|name| is_object_name(name));
    match (pinned, hostname) {
        (Some(wanted), Some(hostname)) => wanted.hosts.push(hostname),
        (Some(_), None) => notes
            .push("p2p.role: the file has no fixed hostname; pin the host under the role's `hosts`".into()),
        (None, _) => {}
    }
    // Kairos waits for two nodes unless told otherwise.
    let minimum = checker
        .number(&p2p.child("minimum_nodes"), 0..=MOST_HOSTS)
        .filter(|minimum| *minimum > 0)
        .unwrap_or(2);
    let dynamic_roles = checker.flag(&p2p.child("dynamic_roles")).unwrap_or_default();
    if !checker.mistakes.is_empty() {
        return Err(SpecFileError::of(file, document, &checker.mistakes));
    }

    let carried: [(&Field, &str, &[&str]); 4] = [
        (&ha, "p2p.auto.ha.", &["enable", "master_nodes", "control_planes"]),
        (&p2p.child("auto"), "p2p.auto.", &["enable", "ha"]),
        (&p2p, "p2p.", &["auto", "role", "minimum_nodes", "dynamic_roles"]),
        (&root, "", &["p2p"]),
    ];
    for (at, prefix, known) in carried {
        let left = at
            .value
            .and_then(Value::as_object)
            .into_iter()
            .flatten()
            .filter(|(key, _)| !known.contains(&key.as_str()));
        notes.extend(left.map(|(key, _)| format!("{prefix}{key}: not carried over")));
    }
    Ok(ClusterSpec {
        roles: Roles { control_plane, worker: Some(worker) },
        minimum_hosts: Some(minimum),
        dynamic_roles,
        // How long a Kairos node counts as advertising.
        grace_period: dynamic_roles.then(|| "15m".into()),
        ..ClusterSpec::default()
    })
}
