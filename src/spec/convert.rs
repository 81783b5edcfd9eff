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
use crate::parse::object::{API_VERSION, non_null, text, without_nulls};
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
        let why = "is neither a SIPCluster nor a Kairos cloud-config with a p2p section";
        return Err(SpecFileError::whole(file, why));
    };
    if let Some(name) = name {
        metadata["name"] = name.into();
    }
    let cluster =
        json!({"apiVersion": API_VERSION, "kind": CLUSTER_KIND, "metadata": metadata, "spec": spec});
    let cluster = without_nulls(&cluster);
    if let Err(why) = spec::parse(&cluster).map_err(list) {
        return Err(SpecFileError::whole(file, &format!("would give a cluster that is not valid: {why}")));
    }
    Ok(Conversion { cluster, notes })
}

fn from_sip(spec: ClusterSpec, sip: &Sip, notes: &mut Vec<String>) -> ClusterSpec {
    for (name, _) in non_null(&sip.spec["services"]) {
        notes.push(format!("spec.services.{name}: only a SIPCluster has this service"));
    }
    if let Some(others @ [_, ..]) = sip.networks.get(1..) {
        notes.push(format!("nodeInterfaceId {}: a cluster has one hostNetwork", list(others)));
    }
    if spec.wanted_groups().any(|(_, wanted)| wanted.standby > 0 && wanted.spread_by.is_some()) {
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
    let mut note = |text: &str| notes.push(text.to_owned());
    let mut checker = Checker::default();
    let root = Field::root(&document.value);
    let p2p = root.child("p2p");
    let ha = p2p.child("auto").child("ha");
    // `master_nodes` leaves out the first control plane, `control_planes` includes it, and the former wins.
    let further = checker.number(&ha.child("master_nodes"), 0..=MOST_VOTERS - 1);
    let total = checker.number(&ha.child("control_planes"), 1..=MOST_VOTERS);
    if further.is_some() && total.is_some() {
        note("p2p.auto.ha.control_planes: master_nodes is set too, and wins");
    }
    let count = further.map(|further| further + 1).or(total);
    let coordinated = checker.flag(&p2p.child("auto").child("enable")) != Some(false);
    let highly_available = checker.flag(&ha.child("enable")).unwrap_or(count.is_some()) && coordinated;
    let voters = if highly_available { count.unwrap_or(1) } else { 1 };
    if !coordinated {
        note("p2p.auto.enable: it is off, so Kairos assigns no roles; Quorate does, with one control plane");
    } else if highly_available && voters == 1 {
        note("p2p.auto.ha: one control plane is not highly available; set roles.controlPlane.active to 3");
    } else if voters.is_multiple_of(2) {
        note(&format!("p2p.auto.ha: {voters} control planes survive no more failures than {}", voters - 1));
    }

    let match_labels = [(IMPORTED_LABEL.to_owned(), "true".to_owned())].into();
    let selector = Selector { match_labels, ..Selector::default() };
    let role = |active| RoleSpec { active, selector: selector.clone(), ..RoleSpec::default() };
    let (mut control_plane, mut worker) = (role(Count::Exactly(voters)), role(Count::All));
    note("p2p: in place of the mesh, the cluster takes the hosts that `quorate hosts import` added");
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
    let hostname = text(&document.value["hostname"]).to_lowercase();
    match pinned {
        Some(wanted) if is_object_name(&hostname) => wanted.hosts.push(hostname),
        Some(_) => note("p2p.role: the file has no fixed hostname; pin the host under the role's `hosts`"),
        None => {}
    }
    // Kairos waits for two nodes unless told otherwise.
    let minimum = checker.number(&p2p.child("minimum_nodes"), 0..=MOST_HOSTS);
    let minimum = minimum.filter(|minimum| *minimum > 0).unwrap_or(2);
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
        for key in at.keys().into_iter().filter(|key| !known.contains(key)) {
            note(&format!("{prefix}{key}: not carried over"));
        }
    }
    Ok(ClusterSpec {
        roles: Roles { control_plane, worker: Some(worker), ..Roles::default() },
        minimum_hosts: Some(minimum),
        dynamic_roles,
        // How long a Kairos node counts as advertising.
        grace_period: dynamic_roles.then(|| "15m".into()),
        ..ClusterSpec::default()
    })
}
