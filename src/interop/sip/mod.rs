//! Airship SIP's SIPCluster, and the labels with which it claims hosts.

pub mod services;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use self::services::spec::{CONTROL_PLANE, OLD_CONTROL_PLANE, Services};
use crate::model::cluster::{Applied, Cluster, ClusterPhase, ClusterStatus};
use crate::model::host::SipClaim;
use crate::model::ids::{ClusterId, Digest, Uid, is_label_word, is_object_name};
use crate::model::spec::selector::{Labels, Selector};
use crate::model::spec::{ClusterSpec, Count, MOST_HOSTS, Role, RoleSpec, Roles, Sip, Written};
use crate::model::text::list;
use crate::parse::checker::{Checker, Field, Mistake};
use crate::parse::object::{fields_of, is_deleting, items, namespace_and_name, non_empty, text};

pub const KIND: &str = "SIPCluster";
pub const API_VERSION: &str = "airship.airshipit.org/v1";
pub const FINALIZER: &str = "sip.airship.airshipit.org/finalizer";
pub const WRITTEN_AS: &str = "quorate.dev/written-as";
const NAMESPACE_LABEL: &str = "sip.airshipit.org/cluster-namespace";
const NAME_LABEL: &str = "sip.airshipit.org/cluster-name";
const ROLE_LABEL: &str = "sip.airshipit.org/node-type";

fn role_key(role: Role) -> &'static str {
    match role {
        Role::ControlPlane => "ControlPlane",
        Role::Worker => "Worker",
    }
}

pub fn claim(labels: &Labels) -> Option<SipClaim> {
    let cluster =
        ClusterId::new(labels.get(NAMESPACE_LABEL).cloned().unwrap_or_default(), labels.get(NAME_LABEL)?);
    let has = |role: &Role| labels.get(ROLE_LABEL).is_some_and(|key| key == role_key(*role));
    Some(SipClaim { cluster, role: Role::ALL.into_iter().find(has) })
}

/// The three labels for a merge patch: set for a claim, or else removed.
pub fn labels(claim: Option<(&ClusterId, Role)>) -> Value {
    json!({
        NAMESPACE_LABEL: claim.map(|(cluster, _)| &cluster.namespace),
        NAME_LABEL: claim.map(|(cluster, _)| &cluster.name),
        ROLE_LABEL: claim.map(|(_, role)| role_key(role)),
    })
}

/// What a SIPCluster's `Ready` condition can say, in SIP's own words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Readiness {
    ReconciliationSucceeded,
    Progressing,
    Unschedulable,
    InfraServiceFailure,
    UnableToApplyLabels,
    UnableToDecommission,
}

/// The status with this `Ready` condition. Its time changes only when its status does.
pub fn status(object: &Value, readiness: Readiness, message: &str, now: Timestamp) -> Value {
    let truth = if readiness == Readiness::ReconciliationSucceeded { "True" } else { "False" };
    let since = ready(object)
        .filter(|old| old["status"] == truth)
        .map_or_else(|| format!("{now:.0}").into(), |old| old["lastTransitionTime"].clone());
    let condition = json!({
        "type": "Ready", "status": truth, "reason": format!("{readiness:?}"), "message": message,
        "observedGeneration": object["metadata"]["generation"], "lastTransitionTime": since,
    });
    json!({"conditions": conditions(object).filter(|other| other["type"] != "Ready").chain([&condition]).collect::<Vec<_>>()})
}

fn conditions(object: &Value) -> impl Iterator<Item = &Value> {
    items(&object["status"]["conditions"])
}

fn ready(object: &Value) -> Option<&Value> {
    conditions(object).find(|condition| condition["type"] == "Ready")
}

/// A stored SIPCluster. Its spec counts as applied while it is Ready for this generation.
pub fn cluster(object: &Value) -> Cluster {
    let (metadata, (namespace, name)) = (&object["metadata"], namespace_and_name(object));
    let written = parse(object);
    let is_current = |ready: &Value| ready["observedGeneration"] == metadata["generation"];
    let is_ready = ready(object).is_some_and(|ready| ready["status"] == "True" && is_current(ready));
    let applied = match &written {
        Ok(written) if is_ready => Some(Applied { spec: written.spec.clone(), plan: String::new() }),
        _ => None,
    };
    let sip = written.as_ref().ok().and_then(|written| written.sip.clone()).unwrap_or_default();
    let phase = if is_ready { ClusterPhase::Scheduled } else { ClusterPhase::Unbuilt };
    Cluster {
        id: ClusterId::new(namespace, name),
        uid: Uid(text(&metadata["uid"])),
        generation: metadata["generation"].as_i64().unwrap_or_default(),
        deleting: is_deleting(object),
        sip: Some(Sip { written_as: text(&metadata["annotations"][WRITTEN_AS]).parse().ok(), ..sip }),
        spec: written.map(|written| written.spec).map_err(list),
        status: ClusterStatus { phase, applied, ..ClusterStatus::default() },
    }
}

pub fn parse(object: &Value) -> Result<Written, Vec<Mistake>> {
    let mut checker = Checker::default();
    let written = check(&mut checker, &Field::root(object));
    written.ok_or(checker.mistakes)
}

/// The SIPCluster, if neither it nor anything checked before it has a mistake.
pub fn check(checker: &mut Checker, root: &Field) -> Option<Written> {
    let name = root.child("metadata").child("name");
    if let Some(text) = checker.text(&name).filter(|name| !is_object_name(name) || !is_label_word(name)) {
        let rule = "use at most 63 lower-case letters, digits, '-' and '.'";
        checker.wrong(&name, format!("{text:?} cannot be a label's value; {rule}"));
    }
    let at = root.child("spec");
    checker.fields(&at, &["nodes", "services", "clusterName"], &[]);
    let nodes = at.child("nodes");
    checker.fields(&nodes, &Role::ALL.map(role_key), &[]);
    let [control_plane, worker] = Role::ALL.map(|role| role_spec(checker, &nodes.child(role_key(role))));

    let networks = Services::read(checker, &at.child("services")).networks();

    if !checker.mistakes.is_empty() {
        return None;
    }
    let mut stored = at.value?.clone();
    for (role, wanted) in Role::ALL.into_iter().zip([&control_plane, &worker]) {
        // The API server would prune a selector in the old form, and leave one that matches every host.
        if let Some(wanted) = wanted {
            stored["nodes"][role_key(role)]["labelSelector"] = json!(wanted.selector);
        }
    }
    if stored["services"].is_null() {
        stored["services"] = json!({});
    }
    // It would prune the balancers' old list too.
    if let Some(lists) = stored["services"].as_object_mut()
        && let Some(Value::Array(old)) = lists.remove(OLD_CONTROL_PLANE)
    {
        let new = lists.get(CONTROL_PLANE).and_then(Value::as_array).cloned().unwrap_or_default();
        lists.insert(CONTROL_PLANE.into(), [new, old].concat().into());
    }
    let roles = Roles { control_plane: control_plane.unwrap_or_default(), worker, ..Roles::default() };
    let spec = ClusterSpec { roles, host_network: networks.first().cloned(), ..ClusterSpec::default() };
    let written_as = Some(Digest::of(stored.to_string().as_bytes()));
    Some(Written { spec, sip: Some(Sip { networks, written_as, spec: stored }), ..Written::default() })
}

fn role_spec(checker: &mut Checker, at: &Field) -> Option<RoleSpec> {
    at.value?;
    checker.fields(at, &["labelSelector", "topologyKey", "count"], &["count"]);
    let count = at.child("count");
    checker.fields(&count, &["active", "standby"], &[]);
    let [active, standby] = ["active", "standby"]
        .map(|key| checker.number(&count.child(key), 0..=MOST_HOSTS).unwrap_or_default());
    let key = at.child("topologyKey");
    if key.json() != "" {
        checker.label_key(&key);
    }
    let spread_by = non_empty(key.json());

    // Before 2021 the selector was a plain map of labels.
    let selector = at.child("labelSelector");
    let is_label =
        |(key, it): (&String, &Value)| !it.is_object() && !it.is_array() && !key.starts_with("match");
    let value = if selector.json().is_object() && fields_of(selector.json()).all(is_label) {
        checker.labels(&selector);
        json!({"matchLabels": selector.value})
    } else {
        checker.selector(&selector);
        checker.conforms(&selector, &crate::parse::schema::of::<Selector>());
        selector.value.map_or(json!({}), crate::parse::object::without_nulls)
    };
    // A selector that cannot be read has been reported above.
    let selector = Selector::deserialize(value).unwrap_or_default();
    let (active, max_per_domain) = (Count::Exactly(active), spread_by.as_ref().map(|_| 1));
    Some(RoleSpec { active, standby, selector, max_per_domain, spread_by, ..RoleSpec::default() })
}
