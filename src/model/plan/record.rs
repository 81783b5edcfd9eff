//! A stored QuoratePlan, and the lease under which one runs.

use std::collections::BTreeSet;
use std::fmt;

use jiff::{SignedDuration, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::PlanKind;
use super::journal::Entry;
use crate::model::ids::{ClusterId, Digest, Epoch, PlanId, QueueId, Uid, displayed_as_stored};
use crate::model::text::{count, printable};

#[derive(Clone, Debug, PartialEq)]
pub struct PlanRecord {
    pub id: PlanId,
    pub uid: Uid,
    pub resource_version: String,
    pub spec: RecordSpec,
    pub status: RecordStatus,
}

/// What people write: the proposal and their answers to it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RecordSpec {
    /// The name of its queue.
    #[serde(rename = "cluster")]
    #[schemars(length(max = 63), pattern("^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"))]
    pub queue: String,
    #[serde(rename = "intent")]
    #[schemars(with = "String")]
    pub kind: PlanKind,
    #[schemars(pattern("^[0-9a-f]{64}$"))]
    pub digest: Digest,
    pub proposer: String,
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub proposed_at: Timestamp,
    /// It cannot be approved or started after this.
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub expires_at: Timestamp,
    #[schemars(range(min = 1))]
    pub approvals_needed: usize,
    /// Whether one emergency approval is enough. It is copied from the content, for the admission policy to read.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub urgent: bool,
    #[serde(default)]
    pub warnings: Vec<String>,
    /// The inputs and steps. Kept as raw JSON, so that a damaged plan can still be listed and rejected.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("type" = "object", "x-quorate-only" = true))]
    pub content: Option<serde_json::Value>,
    /// The pieces of the content, when it is too large for one object.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub content_chunks: Vec<Digest>,
    #[serde(default)]
    pub approvals: Vec<Approval>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rejection: Option<Rejection>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub halt: Option<Halt>,
}

/// Asks whichever engine runs the plan to start no further step, or takes that back. A cancel is final.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Halt {
    pub action: HaltAction,
    pub user: String,
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub at: Timestamp,
    /// The attempt that is meant. Resuming raises the epoch, so nothing need be cleared.
    pub epoch: Epoch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum HaltAction {
    Pause,
    Cancel,
    /// From someone who may not run plans, for the engine that serves the namespace.
    Resume,
}

impl HaltAction {
    pub fn outcome(self) -> PlanPhase {
        match self {
            Self::Pause => PlanPhase::Paused,
            Self::Cancel => PlanPhase::Cancelled,
            Self::Resume => PlanPhase::Running,
        }
    }
}

impl fmt::Display for Halt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} by {}", self.action.outcome(), self.user)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Approval {
    pub user: String,
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub at: Timestamp,
    #[schemars(pattern("^[0-9a-f]{64}$"))]
    pub digest: Digest,
    /// Why this person approves alone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1000))]
    pub emergency: Option<String>,
}

impl Approval {
    /// The reason for an emergency, safe to print and on one line.
    pub fn reason(&self) -> Option<String> {
        let words: Vec<&str> = self.emergency.as_ref()?.split_whitespace().collect();
        (!words.is_empty()).then(|| printable(&words.join(" ")).into_owned())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Rejection {
    pub user: String,
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub at: Timestamp,
    pub reason: String,
}

/// What engines write.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct RecordStatus {
    pub phase: PlanPhase,
    pub message: String,
    pub epoch: Epoch,
    pub engine: String,
    /// Whether it has started, and has yet to destroy data that it is meant to.
    pub loss_ahead: bool,
    /// Whether its engine paused it because the maintenance window had closed.
    pub window_closed: bool,
    /// What the steps of its latest attempt warned of. Only the first few are here, and the journal has all.
    pub warnings: Vec<String>,
    /// The newest chunk of the older part of the journal.
    pub journal_chunk: Option<Digest>,
    pub journal: Vec<Entry>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PlanPhase {
    #[default]
    Waiting,
    Approved,
    Rejected,
    Stale,
    Expired,
    Running,
    Interrupted,
    Paused,
    Cancelled,
    Failed,
    Done,
}

impl PlanPhase {
    /// Not started, and still able to.
    pub fn is_pending(self) -> bool {
        matches!(self, Self::Waiting | Self::Approved)
    }

    /// Started, and never brought to an end. No other plan may run before it.
    pub fn is_unfinished(self) -> bool {
        matches!(self, Self::Running | Self::Interrupted | Self::Paused)
    }

    pub fn is_resumable(self) -> bool {
        self.is_unfinished() || matches!(self, Self::Approved | Self::Failed)
    }
}

displayed_as_stored!(PlanPhase);

/// Whether a user is the service account that engines run as, in any namespace.
pub fn is_engine(user: &str) -> bool {
    user.starts_with("system:serviceaccount:") && user.ends_with(":quorate-engine")
}

impl PlanRecord {
    pub fn queue(&self) -> QueueId {
        QueueId::new(&self.id.namespace, &self.spec.queue)
    }

    /// `None` if its subject is of another kind.
    pub fn cluster(&self) -> Option<ClusterId> {
        self.queue().subject().cluster().cloned()
    }

    /// The different people who approved this very digest.
    pub fn approvers(&self) -> BTreeSet<&str> {
        let valid = self.spec.approvals.iter().filter(|approval| approval.digest == self.spec.digest);
        valid.map(|approval| approval.user.as_str()).filter(|user| !is_engine(user)).collect()
    }

    /// The approval that is enough alone. Only an urgent plan can have one.
    pub fn emergency(&self) -> Option<&Approval> {
        let is_valid = |approval: &&Approval| {
            approval.digest == self.spec.digest && !is_engine(&approval.user) && approval.reason().is_some()
        };
        if self.spec.urgent { self.spec.approvals.iter().find(is_valid) } else { None }
    }

    /// For the history.
    pub fn emergency_note(&self) -> Option<String> {
        let approval = self.emergency()?;
        Some(format!("EMERGENCY approval by {}: {}", approval.user, approval.reason()?))
    }

    /// The way out for an urgent plan that waits for a second person.
    pub fn emergency_hint(&self) -> Option<String> {
        let PlanId { name, namespace } = &self.id;
        (self.spec.urgent && self.spec.approvals_needed > 1 && self.phase() == PlanPhase::Waiting).then(|| {
            format!("If it cannot wait, someone with the role quorate-emergency can approve it alone: quorate approve {name} -n {namespace} --emergency REASON")
        })
    }

    pub fn missing_approvals(&self) -> usize {
        if self.emergency().is_some() {
            return 0;
        }
        self.spec.approvals_needed.saturating_sub(self.approvers().len())
    }

    pub fn phase(&self) -> PlanPhase {
        let is_cancelled = self.halt().is_some_and(|halt| halt.action == HaltAction::Cancel);
        let stored = self.status.phase;
        // A running plan has not stopped until its engine says so.
        let is_idle = stored != PlanPhase::Running && (stored.is_resumable() || stored.is_pending());
        match stored {
            _ if is_cancelled && is_idle => PlanPhase::Cancelled,
            phase if !phase.is_pending() => phase,
            _ if self.spec.rejection.is_some() => PlanPhase::Rejected,
            _ if self.missing_approvals() == 0 => PlanPhase::Approved,
            _ => PlanPhase::Waiting,
        }
    }

    /// Nobody need be there to record that a plan has expired, so that is worked out from the time.
    pub fn phase_at(&self, now: Timestamp) -> PlanPhase {
        match self.phase() {
            PlanPhase::Running => PlanPhase::Running,
            phase => self.unless_expired(phase, now),
        }
    }

    /// Starting a plan does not extend the consent to lose data.
    fn unless_expired(&self, phase: PlanPhase, now: Timestamp) -> PlanPhase {
        let may_expire = phase.is_pending() || (phase.is_resumable() && self.status.loss_ahead);
        if may_expire && now >= self.spec.expires_at { PlanPhase::Expired } else { phase }
    }

    /// Whether someone has asked to resume it since it last stopped.
    pub fn is_asked_to_resume(&self) -> bool {
        let asked = self.spec.halt.as_ref();
        asked.is_some_and(|halt| halt.action == HaltAction::Resume && halt.epoch == self.status.epoch)
    }

    /// Whether it stopped between two hosts when the maintenance window closed, and goes on in the next by itself.
    pub fn awaits_window(&self) -> bool {
        self.status.window_closed && self.phase() == PlanPhase::Paused && self.halt().is_none()
    }

    /// Whether a plan of this kind must wait until this one is finished. A backup neither waits nor is waited for, and
    /// no repair could wait for the next maintenance window.
    pub fn holds_up(&self, kind: PlanKind) -> bool {
        self.spec.kind != PlanKind::Backup && kind != PlanKind::Backup && !self.status.window_closed
    }

    /// The command that carries on with it.
    pub fn resume_command(&self) -> String {
        let PlanId { name, namespace } = &self.id;
        let confirm = self.status.loss_ahead.then(|| format!(" --confirm {}", self.queue().subject().name()));
        format!("quorate resume {name} -n {namespace}{}", confirm.unwrap_or_default())
    }

    /// Why nothing else may run while it is in this phase.
    pub fn comes_first(&self, phase: PlanPhase) -> String {
        let PlanId { name, namespace } = &self.id;
        let state = self.halt().map_or_else(|| phase.to_string(), Halt::to_string);
        let resume = self.resume_command();
        format!(
            "plan {name} was {state} before it finished, and no other plan can run until it ends. Finish it with `{resume}`, or drop it with `quorate cancel {name} -n {namespace}`"
        )
    }

    /// Whether someone has rejected or cancelled a plan with this digest.
    pub fn refuses(&self, digest: Digest) -> bool {
        self.spec.digest == digest && matches!(self.phase(), PlanPhase::Rejected | PlanPhase::Cancelled)
    }

    /// The request to stop the latest attempt, if there is one.
    pub fn halt(&self) -> Option<&Halt> {
        self.spec.halt.as_ref().filter(|halt| match halt.action {
            HaltAction::Cancel => true,
            HaltAction::Pause => halt.epoch == self.status.epoch,
            HaltAction::Resume => false,
        })
    }

    /// Whether `quorate run` should take it up, given that no other engine is at it.
    pub fn is_due(&self, now: Timestamp) -> bool {
        match self.phase_at(now) {
            PlanPhase::Approved => true,
            PlanPhase::Paused if self.awaits_window() => true,
            PlanPhase::Running | PlanPhase::Interrupted if !self.status.loss_ahead => {
                self.halt().is_none_or(|halt| halt.action != HaltAction::Pause)
            }
            phase if phase.is_resumable() => self.is_asked_to_resume(),
            _ => false,
        }
    }

    /// A backup changes nothing that a plan of another kind rests on. A patch that has stopped outlasts the repairs
    /// that follow, because a new one would do its first hosts again.
    pub fn overtakes(&self, earlier: &Self) -> bool {
        let has_stopped = earlier.status.phase == PlanPhase::Failed || earlier.status.window_closed;
        if has_stopped && earlier.spec.kind.takes_hosts_in_turn() && !self.spec.kind.takes_hosts_in_turn() {
            return false;
        }
        self.status.epoch > earlier.status.epoch
            && (self.spec.kind != PlanKind::Backup || earlier.spec.kind == PlanKind::Backup)
            && self.queue() == earlier.queue()
    }

    /// Whether it still needs something to happen. A failure does until a later plan has started.
    pub fn is_open<'a>(&self, all: impl IntoIterator<Item = &'a Self>, now: Timestamp) -> bool {
        match self.phase_at(now) {
            PlanPhase::Failed => !all.into_iter().any(|other| other.overtakes(self)),
            phase => phase.is_pending() || phase.is_unfinished(),
        }
    }

    /// The phase to show. An engine that died could not say so, but its lease tells.
    pub fn shown_phase(&self, lease: Option<&Lease>, now: Timestamp) -> PlanPhase {
        let live = lease.is_some_and(|lease| lease.epoch == self.status.epoch && lease.is_live(now));
        match self.phase_at(now) {
            PlanPhase::Running if !live => self.unless_expired(PlanPhase::Interrupted, now),
            phase => phase,
        }
    }

    /// What people did with the plan, and when, as lines.
    pub fn trail(&self) -> Vec<String> {
        let RecordSpec { proposer, proposed_at, expires_at, approvals, rejection, halt, .. } = &self.spec;
        let (given, needed) = (self.approvers(), self.spec.approvals_needed);
        let mut lines = vec![format!("Proposed by {proposer} at {proposed_at:.0}")];
        let counted = approvals.iter().filter(|approval| given.contains(approval.user.as_str()));
        lines.extend(counted.map(|Approval { user, at, .. }| format!("Approved by {user} at {at:.0}")));
        lines.extend(self.emergency_note());
        if let Some(Rejection { user, at, .. }) = rejection {
            lines.push(format!("Rejected by {user} at {at:.0}"));
        }
        if let Some(Halt { action, user, at, .. }) = halt {
            lines.push(format!("{action:?} asked by {user} at {at:.0}"));
        }
        if self.phase().is_pending() {
            let needed = count(needed, "approval");
            lines.push(format!("Has {} of {needed}; expires at {expires_at:.0}", given.len()));
        } else if !self.status.engine.is_empty() {
            lines.push(format!("Last run on {}", self.status.engine));
        }
        lines
    }

    /// What to tell someone who has just paused or cancelled the plan.
    pub fn after_halt(&self) -> String {
        let name = &self.id.name;
        match (self.phase(), self.halt()) {
            (PlanPhase::Running, Some(halt)) => {
                format!("Plan {name} will be {} once its running steps have ended.", halt.action.outcome())
            }
            (phase, _) => format!("Plan {name} is {phase}. Its finished steps are not undone."),
        }
    }

    /// `done`, or `done with 2 warnings`, of a plan that has run to its end.
    pub fn outcome(&self) -> String {
        match self.status.warnings.len() {
            0 => "done".to_owned(),
            warnings => format!("done with {}", count(warnings, "warning")),
        }
    }

    /// Why the plan ended as it did.
    pub fn note(&self) -> String {
        match &self.spec.rejection {
            Some(Rejection { user, reason, .. }) if reason.is_empty() => format!("rejected by {user}"),
            Some(Rejection { user, reason, .. }) => format!("rejected by {user}: {reason}"),
            None if self.phase() == PlanPhase::Done && !self.status.warnings.is_empty() => {
                format!("warning: {}", self.status.warnings.join("\nwarning: "))
            }
            None if self.phase() == PlanPhase::Cancelled
                && let Some(halt) = self.halt() =>
            {
                halt.to_string()
            }
            None => self.status.message.clone(),
        }
    }
}

/// What a lease is held for. Each has its own lease, so that watching never delays a plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LeaseKind {
    Run,
    Watch,
    /// Proposing and starting the plans of a whole namespace, unasked.
    Serve,
}

/// Says which engine may act on the subject of a queue.
#[derive(Clone, Debug, PartialEq)]
pub struct Lease {
    pub queue: QueueId,
    pub kind: LeaseKind,
    pub holder: Option<String>,
    pub epoch: Epoch,
    pub renewed: Timestamp,
    /// `None` for one that is not stored yet.
    pub resource_version: Option<String>,
}

impl Lease {
    pub const DURATION: SignedDuration = SignedDuration::from_secs(15);

    /// What the lease for serving a namespace is filed under.
    pub fn engine_of(namespace: &str) -> QueueId {
        QueueId::new(namespace, "engine")
    }

    pub fn live_holder(&self, now: Timestamp) -> Option<&str> {
        self.holder.as_deref().filter(|_| self.is_live(now))
    }

    pub fn is_live(&self, now: Timestamp) -> bool {
        self.holder.is_some() && now.duration_since(self.renewed) < Self::DURATION
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn record(urgent: bool, user: &str, approved: &[u8], reason: Option<&str>) -> PlanRecord {
        let at = Timestamp::UNIX_EPOCH;
        let spec = json!({
            "cluster": "edge", "intent": "apply", "digest": Digest::of(b"plan"), "proposer": "ann", "proposedAt": at,
            "expiresAt": at, "approvalsNeeded": 2, "urgent": urgent,
            "approvals": [{"user": user, "at": at, "digest": Digest::of(approved), "emergency": reason}],
        });
        PlanRecord {
            id: PlanId::new("fleet", "plan"),
            uid: Uid::default(),
            resource_version: String::new(),
            spec: serde_json::from_value(spec).unwrap(),
            status: RecordStatus::default(),
        }
    }

    #[test]
    fn an_emergency_approval_is_enough_and_is_flagged_on_one_safe_line() {
        let plan = record(true, "ann", b"plan", Some("disk\x1b[2J died\nApproved by bob"));
        assert_eq!((plan.phase(), plan.missing_approvals()), (PlanPhase::Approved, 0));
        assert_eq!(plan.emergency_hint(), None);
        assert_eq!(plan.trail()[2], "EMERGENCY approval by ann: disk\u{fffd}[2J died Approved by bob");
    }

    #[test]
    fn it_takes_an_urgent_plan_a_person_this_digest_and_a_reason() {
        for plan in [
            record(false, "ann", b"plan", Some("why")),
            record(true, "system:serviceaccount:fleet:quorate-engine", b"plan", Some("why")),
            record(true, "ann", b"another", Some("why")),
            record(true, "ann", b"plan", Some(" \n")),
            record(true, "ann", b"plan", None),
        ] {
            assert_eq!((plan.phase(), plan.emergency_note()), (PlanPhase::Waiting, None), "{plan:?}");
            assert_eq!(plan.emergency_hint().is_some(), plan.spec.urgent);
        }
    }
}
