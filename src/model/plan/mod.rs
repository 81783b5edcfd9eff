//! A plan: what would be done, what it rests on, and why anything was left out.

pub mod build;
pub mod catch_up;
pub mod inputs;
pub mod journal;
pub mod loss;
pub mod options;
pub mod reasons;
pub mod record;
pub mod restore;
pub mod rollout;
pub mod step;
pub mod step_text;

use std::fmt;
use std::net::IpAddr;
use std::ops::Not;

use serde::{Deserialize, Serialize};

pub use self::inputs::Inputs;
use self::loss::Resumption;
use self::options::Offer;
pub use self::reasons::{
    Blocker, BlockerKind, Cover, Explanation, Loss, PassedOver, Reason, Standing, Unfit, telling_reasons,
};
use self::step::Step;
use super::cluster::Cluster;
use super::etcd::founding::FoundingMember;
use super::host::power::PowerAction;
use super::host::{Host, Hosts};
use super::ids::{ClusterId, Digest, HostId, Uid};
use super::remedy::complete;
use super::spec::{ClusterSpec, Role, Sip, Written};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Intent {
    Schedule,
    Bootstrap,
    Apply,
    Backup,
    /// Takes the places of silent hosts away and fills them again. Only an engine proposes it.
    Refill,
    /// Gives the places of named hosts to others.
    Replace,
    /// Starts etcd anew from a backup.
    Restore,
    /// Starts etcd anew from a member that has lost its quorum.
    Recover,
    Defragment,
    /// Issues every host's certificates anew.
    Renew,
    /// Ends a NOSPACE alarm.
    Repair,
    /// Resets and releases every host, and deletes the cluster.
    Destroy,
    /// The same, and has Metal3 take back the hosts that it installed.
    Deprovision,
    #[serde(untagged)]
    Power(PowerAction),
}

impl Intent {
    pub fn builds(self) -> bool {
        matches!(self, Self::Bootstrap | Self::Apply) || self.is_repair()
    }

    /// Whether it deals with one trouble, and leaves all else as it is, however far from the spec.
    pub fn is_repair(self) -> bool {
        self == Self::Replace || self.restores()
    }

    pub fn restores(self) -> bool {
        matches!(self, Self::Restore | Self::Recover)
    }

    /// An edit that nobody has approved must not ride along with a repair, or hold one up.
    pub fn follows_spec(self) -> bool {
        matches!(self, Self::Schedule | Self::Bootstrap | Self::Apply) || self.destroys()
    }

    /// Whether it asks for all that `other` does.
    pub fn includes(self, other: Self) -> bool {
        self == other
            || matches!(
                (self, other),
                (Self::Apply, Self::Bootstrap) | (Self::Apply | Self::Bootstrap, Self::Schedule)
            )
    }

    pub fn destroys(self) -> bool {
        matches!(self, Self::Destroy | Self::Deprovision)
    }
}

impl fmt::Display for Intent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Power(action) => action.name(),
            Self::Schedule => "schedule",
            Self::Bootstrap => "bootstrap",
            Self::Apply => "apply",
            Self::Backup => "backup",
            Self::Refill => "refill",
            Self::Replace => "replace",
            Self::Restore => "restore",
            Self::Recover => "recover",
            Self::Defragment => "defragment",
            Self::Renew => "renew",
            Self::Repair => "repair",
            Self::Destroy => "destroy",
            Self::Deprovision => "deprovision",
        })
    }
}

/// The cluster that a plan is for, as it stood when the plan was made.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterSubject {
    pub cluster: ClusterId,
    /// `None` when the plan creates the cluster.
    pub uid: Option<Uid>,
    pub spec: ClusterSpec,
    /// Whether the spec came with the plan and is to be stored, rather than from the stored cluster.
    pub from_file: bool,
    /// The stored spec's generation, so that a file never overwrites an edit that nobody saw.
    pub generation: i64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sip: Option<Sip>,
}

impl ClusterSubject {
    pub fn stored(cluster: &Cluster, spec: ClusterSpec) -> Self {
        let (uid, generation) = (Some(cluster.uid.clone()), cluster.generation);
        Self {
            cluster: cluster.id.clone(),
            uid,
            spec,
            from_file: false,
            generation,
            sip: cluster.sip.clone(),
        }
    }

    /// A cluster that a file gives, and the stored one that it would replace.
    pub fn written(cluster: ClusterId, written: Written, stored: Option<&Cluster>) -> Self {
        let (uid, generation) =
            (stored.map(|stored| stored.uid.clone()), stored.map_or(0, |stored| stored.generation));
        Self { cluster, uid, spec: written.spec, from_file: true, generation, sip: written.sip }
    }

    /// The command that does `verb` with this very spec. A cluster's name would stand for the stored one.
    pub fn command(&self, verb: &str) -> String {
        let name = &self.cluster.name;
        if self.from_file {
            format!("quorate {verb} -f FILE")
        } else if self.sip.is_some() {
            format!("quorate {verb} sipcluster/{name}")
        } else {
            format!("quorate {verb} {name}")
        }
    }

    /// The remedy where only `apply` may do what the spec asks.
    pub fn use_apply(&self) -> String {
        format!("Use `{}`", self.command("apply"))
    }

    /// Whether `stored` has this spec already.
    pub fn is_stored_as(&self, stored: &Cluster) -> bool {
        let same_services = self
            .sip
            .iter()
            .zip(&stored.sip)
            .all(|(ours, theirs)| ours.spec == theirs.spec || ours.written_as == theirs.written_as);
        same_services && stored.spec.as_ref() == Ok(&self.spec)
    }

    /// A cluster takes hosts from its own namespace, and a SIPCluster from any.
    pub fn considers(&self, host: &Host) -> bool {
        self.sip.is_some() || host.id.namespace == self.cluster.namespace
    }

    pub fn holds(&self, host: &Host) -> bool {
        host.belongs_to(&self.cluster, self.uid.as_ref(), self.sip.is_some())
    }

    /// Where the stored cluster cannot be read, its claims still say which hosts are its own.
    pub fn infer_uid(&mut self, hosts: &Hosts) {
        let claims = hosts.values().filter_map(|host| Some((host, &host.consumer.as_ref()?.uid)));
        self.uid = claims
            .into_iter()
            .find(|(host, uid)| host.is_held_by(&self.cluster, Some(uid)))
            .map(|(_, uid)| uid.clone());
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Placement {
    pub host: HostId,
    pub host_uid: Uid,
    pub role: Role,
    pub standby: bool,
    pub founder: bool,
    pub domain: String,
    /// `None` while the network data is unverified or broken.
    pub address: Option<IpAddr>,
    /// Whether the cluster holds the host already.
    pub held: bool,
    /// Whether a held host goes from standby to active or back, or from worker to control plane.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub reassigned: bool,
    /// What could not be read. A plan that runs has none of it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unverified: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Release {
    pub host: HostId,
    pub host_uid: Uid,
    pub role: Role,
    pub standby: bool,
    pub why: String,
}

impl Placement {
    /// `control plane (founder)`, `worker standby`.
    pub fn rank(&self) -> String {
        format!(
            "{}{}",
            self.role,
            if self.standby {
                " standby"
            } else if self.founder {
                " (founder)"
            } else {
                ""
            }
        )
    }

    pub fn as_member(&self, ordinal: usize) -> Option<FoundingMember> {
        let (host, host_uid) = (self.host.clone(), self.host_uid.clone());
        Some(FoundingMember { ordinal, host, host_uid, address: self.address?, joining: false })
    }

    pub fn is_voter(&self) -> bool {
        self.role == Role::ControlPlane && !self.standby
    }
}

/// What an approval binds to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Content {
    pub inputs: Inputs,
    pub steps: Vec<Step>,
}

impl Content {
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("a plan has only text keys, so it always serialises")
    }

    pub fn digest(&self) -> Digest {
        Digest::of(self.to_json().as_bytes())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    pub content: Content,
    pub passed_over: Vec<PassedOver>,
    pub losses: Vec<Loss>,
    pub blockers: Vec<Blocker>,
    /// What is left to do, if it is blocked.
    pub offers: Vec<Offer>,
    /// Services that run and do not work. They hold nothing up, as the plan may be what mends them.
    pub troubles: Vec<Blocker>,
    /// Where the cluster falls short of its spec, and no plan can help that now.
    pub unmet: Vec<Blocker>,
    pub warnings: Vec<String>,
    /// Set for a stored plan that destroys data and may still run.
    pub resumption: Option<Resumption>,
}

impl Plan {
    /// Whether it rolls hosts or changes components.
    pub fn changes_settings(&self) -> bool {
        let Inputs { rollout, components, .. } = &self.content.inputs;
        self.has_work() && (rollout.is_some() || components.as_ref().is_some_and(|work| work.has_work()))
    }

    /// Makes the commands that it advises ones that can be pasted.
    pub fn complete_advice(&mut self, context_namespace: &str) {
        let subject = &self.content.inputs.subject.cluster;
        let blockers = self.blockers.iter_mut().chain(&mut self.troubles).chain(&mut self.unmet);
        for text in blockers.map(|blocker| &mut blocker.remedy).chain(&mut self.warnings) {
            *text = complete(text, subject, context_namespace);
        }
        for offer in self.offers.iter_mut().filter(|_| subject.namespace != context_namespace) {
            offer.command += &format!(" -n {}", subject.namespace);
        }
    }

    /// A plan as it is stored. Reasons for passing hosts over are computed, and so are not among it.
    pub fn stored(content: Content, warnings: Vec<String>) -> Self {
        Self {
            content,
            warnings,
            passed_over: Vec::new(),
            losses: Vec::new(),
            blockers: Vec::new(),
            offers: Vec::new(),
            troubles: Vec::new(),
            unmet: Vec::new(),
            resumption: None,
        }
    }

    pub fn is_blocked(&self) -> bool {
        !self.blockers.is_empty()
    }

    /// Whether it has work that the plan which `ran` before it could not do. Components that that one has
    /// seen to are not asked about again: one may be optional, or be changed by its own controller.
    pub fn goes_beyond(&self, ran: &Inputs) -> bool {
        self.is_blocked()
            || (self.has_work() && (self.content.inputs.changes_hosts() || ran.components.is_none()))
    }

    pub fn has_work(&self) -> bool {
        !self.content.steps.is_empty()
    }
}

impl Plan {
    /// Every host's standing in this plan, with its reason.
    pub fn explanations(&self) -> impl Iterator<Item = (&HostId, Explanation)> {
        let inputs = &self.content.inputs;
        let roles = inputs.subject.spec.wanted_roles();
        let pins: std::collections::BTreeSet<_> =
            roles.flat_map(|(role, wanted)| wanted.hosts.iter().map(move |name| (role, name))).collect();
        let placed = inputs.placements.iter().map(move |place| {
            let pinned = pins.contains(&(place.role, &place.host.name));
            let (state, reason, why) = match (place.held, pinned) {
                (true, _) => (Standing::Scheduled, Reason::Held, "held hosts stay where they are"),
                (_, true) => (Standing::Selected, Reason::Pinned, "the spec pins it"),
                _ => (
                    Standing::Selected,
                    Reason::BestFit,
                    "it is the best fit by spread, then size, then name",
                ),
            };
            let detail = format!("{} in {}: {why}", place.rank(), place.domain);
            (
                &place.host,
                Explanation { state, role: place.role, standby: place.standby, why: reason.because(detail) },
            )
        });
        let released = inputs.releases.iter().map(|release| {
            let why = Reason::Released.because(format!("to be released: {}", release.why));
            (
                &release.host,
                Explanation { state: Standing::Scheduled, role: release.role, standby: release.standby, why },
            )
        });
        let passed = telling_reasons(&self.passed_over).map(|entry| {
            (
                &entry.host,
                Explanation {
                    state: entry.why.reason.standing(),
                    role: entry.role,
                    standby: false,
                    why: entry.why.clone(),
                },
            )
        });
        placed.chain(released).chain(passed)
    }
}
