//! Stores plans, and approves and rejects them. A queue is the plans of one subject, which run one at a time.

mod halting;
mod resuming;
pub mod rights;
pub mod run_view;

use std::fmt::Display;
use std::time::Duration;

use jiff::Timestamp;

use self::rights::{TO_APPROVE, TO_APPROVE_ALONE, TO_KEEP_SIP, TO_PROPOSE, to_run};
use super::{Engine, Error, LocalSources, Result, engine_name, on_conflict};
use crate::drivers::access::Access;
use crate::drivers::kube::{Api, Right, Scope};
use crate::drivers::pki::random;
use crate::model::ids::{Digest, Epoch, PlanId, QueueId};
use crate::model::plan::record::{
    Approval, Lease, LeaseKind, PlanPhase, PlanRecord, RecordSpec, Rejection, is_engine,
};
use crate::model::plan::{Content, Plan, Subject};
use crate::planner::steps;
use crate::render::events::PlanEvent;

const LONGEST_REASON: usize = 1000;

/// The stored plans: proposing, approving, pausing and reading them. It has no way to reach a host.
#[derive(Clone, Copy)]
pub struct PlanStore<'a> {
    api: &'a Api,
    local_sources: &'a LocalSources,
    /// How long a new plan may wait.
    lifetime: Duration,
}

impl Engine {
    pub fn plans(&self) -> PlanStore<'_> {
        PlanStore { api: &self.api, local_sources: &self.local_sources, lifetime: self.plan_lifetime }
    }
}

impl PlanStore<'_> {
    pub async fn record(self, id: &PlanId) -> Result<PlanRecord> {
        let PlanId { namespace, name } = id;
        let missing = format!("there is no plan {name} in namespace {namespace}. `quorate plans` lists them");
        self.api.plan(id).await?.ok_or(Error::BadInput(missing))
    }

    /// A queue's plans, oldest first. One that cannot be read is left out if it has ended, and is otherwise an error.
    pub async fn plans_of(self, queue: &QueueId) -> Result<Vec<PlanRecord>> {
        Ok(self.plans_and_epoch(queue).await?.0)
    }

    /// Also gives the latest epoch of those that are left out.
    pub async fn plans_and_epoch(self, queue: &QueueId) -> Result<(Vec<PlanRecord>, Epoch)> {
        let (mut plans, mut epoch) = (Vec::new(), Epoch::default());
        for plan in self.api.plans(&Scope::Namespace(queue.namespace.clone()), Some(&queue.name)).await? {
            match plan {
                Ok(plan) => plans.push(plan),
                Err(plan) if plan.may_be_unfinished => {
                    return Err(Error::Refused(format!(
                        "{plan}. It has not finished, so it comes first. If it is damaged, drop it with `quorate cancel {} -n {}`",
                        plan.name, queue.namespace
                    )));
                }
                Err(plan) => epoch = epoch.max(plan.epoch),
            }
        }
        Ok((plans, epoch))
    }

    /// A stored plan's inputs and steps, once it is certain that they are what its digest stands for.
    pub async fn content(self, record: &PlanRecord) -> Result<Content> {
        let content = self.api.plan_content(record).await?;
        let inputs = &content.inputs;
        let flaw = if content.digest() != record.spec.digest {
            "its content does not match its digest"
        } else if (inputs.queue(), inputs.kind(), inputs.approvals_needed, inputs.is_urgent())
            != (record.queue(), record.spec.kind, record.spec.approvals_needed, record.spec.urgent)
        {
            "its summary does not match its content"
        } else if steps::derive(inputs) != content.steps {
            "its steps are not those that this version derives from its inputs"
        } else {
            return Ok(content);
        };
        Err(Error::Refused(format!(
            "plan {0} cannot be trusted: {flaw}. Drop it with `quorate reject {0}`, and plan again",
            record.id.name
        )))
    }

    /// `None` for a plan that is damaged, and so will never run.
    pub async fn verified_content(self, record: &PlanRecord) -> Result<Option<Content>> {
        match self.content(record).await {
            Err(error) if error.is_transient() => Err(error),
            read => Ok(read.ok()),
        }
    }

    /// Queues a plan. An identical one that is waiting already is used instead, with its approvals.
    pub async fn propose(self, plan: &Plan) -> Result<PlanRecord> {
        let (inputs, digest) = (&plan.content.inputs, plan.content.digest());
        let (queue, now) = (&inputs.queue(), Timestamp::now());
        self.api.require(&queue.namespace, &TO_PROPOSE).await?;
        self.local_sources.store(self.api, inputs).await?;
        for twin in self.plans_of(queue).await? {
            let is_same = twin.phase_at(now).is_pending() && twin.spec.digest == digest;
            if is_same && self.content(&twin).await.is_ok() {
                return Ok(twin);
            }
        }
        let prefix = inputs.set_work().map_or(&queue.name, |set| &set.id.name);
        let name = format!("{prefix}-{}-{}", inputs.kind(), hex::encode(random::<3>()));
        let id = PlanId::new(&queue.namespace, name);
        let spec = RecordSpec {
            queue: queue.name.clone(),
            kind: inputs.kind(),
            digest,
            proposer: self.api.user().await?,
            proposed_at: now,
            expires_at: plan.expiry(now + self.lifetime),
            approvals_needed: inputs.approvals_needed,
            urgent: inputs.is_urgent(),
            warnings: plan.stored_warnings(),
            content: None,
            content_chunks: Vec::new(),
            approvals: Vec::new(),
            rejection: None,
            halt: None,
        };
        let record = self.api.create_plan(&id, spec, &plan.content).await?;
        self.api.leave_event(&record, PlanEvent::proposed(&record)).await;
        Ok(record)
    }

    /// Queues a plan with the caller's approval. Nothing is written unless the caller could also run it.
    pub async fn submit(self, plan: &Plan) -> Result<PlanRecord> {
        let (inputs, queue) = (&plan.content.inputs, plan.content.inputs.queue());
        let is_stored_sip =
            inputs.cluster_subject().is_some_and(|subject| subject.sip.is_some() && subject.uid.is_some());
        let for_kind: &[Right] = if is_stored_sip { &TO_KEEP_SIP } else { &[] };
        let rights = [&TO_PROPOSE[..], &TO_APPROVE, &to_run(&queue), for_kind].concat();
        self.api.require(&queue.namespace, &rights).await?;
        let record = self.propose(plan).await?;
        match self.approve(&record.id, record.spec.digest).await {
            // Whoever proposed the same plan has started it in the meantime.
            Err(Error::Refused(why)) => Err(Error::Stale(why)),
            other => other,
        }
    }

    /// Approves the digest that the caller was shown, under the name that the API server knows them by.
    pub async fn approve(self, id: &PlanId, digest: Digest) -> Result<PlanRecord> {
        self.add_approval(id, digest, None).await
    }

    /// Approves an urgent plan alone. An ordinary approval that the caller gave before becomes this one.
    pub async fn approve_emergency(self, id: &PlanId, digest: Digest, reason: &str) -> Result<PlanRecord> {
        let reason = reason.trim();
        if !(1..=LONGEST_REASON).contains(&reason.chars().count()) {
            return Err(Error::BadInput(format!(
                "an emergency approval needs a reason for the history. Give one of at most {LONGEST_REASON} characters"
            )));
        }
        if !self.may(&id.namespace, &TO_APPROVE_ALONE).await? {
            return Err(Error::Refused(format!(
                "you may not approve alone in namespace {}. Ask an admin for the role quorate-emergency, or find another approver",
                id.namespace
            )));
        }
        self.add_approval(id, digest, Some(reason)).await
    }

    async fn add_approval(self, id: &PlanId, digest: Digest, emergency: Option<&str>) -> Result<PlanRecord> {
        let user = self.api.user().await?;
        if is_engine(&user) {
            let why = format!("{user} is an engine, and only people approve. Choose another --context");
            return Err(Error::Refused(why));
        }
        on_conflict(|| async {
            let mut record = self.pending(id, "approved").await?;
            unchanged(&record, digest)?;
            self.content(&record).await?;
            if emergency.is_some() && !record.spec.urgent {
                return Err(Error::Refused(format!(
                    "plan {} is not urgent: only a dead member's replacement or a NOSPACE repair is. Approve it without --emergency",
                    id.name
                )));
            }
            let (approvals, emergency) = (&mut record.spec.approvals, emergency.map(str::to_owned));
            match approvals.iter_mut().find(|given| given.user == user && given.digest == digest) {
                Some(own) if own.emergency.is_none() && emergency.is_some() => own.emergency = emergency,
                Some(_) => return Ok(record),
                None => approvals.push(Approval { user: user.clone(), at: Timestamp::now(), digest, emergency }),
            }
            let record = self.api.answer_plan(&record).await?;
            self.api.leave_event(&record, PlanEvent::approved(&record, &user)).await;
            Ok(record)
        })
        .await
    }

    /// Rejects a plan that has not started, or gives up on one whose engine is gone.
    pub async fn reject(self, id: &PlanId, reason: &str) -> Result<PlanRecord> {
        let user = self.api.user().await?;
        let record = self.record(id).await?;
        if record.phase().is_unfinished() {
            let why = format!("cancelled by {user}: {reason}");
            return self.abandon(&record, why.trim_end_matches([':', ' '])).await;
        }
        on_conflict(|| async {
            let mut record = self.pending(id, "rejected").await?;
            record.spec.rejection =
                Some(Rejection { user: user.clone(), at: Timestamp::now(), reason: reason.to_owned() });
            let record = self.api.answer_plan(&record).await?;
            self.api.leave_event(&record, PlanEvent::of_phase(&record)).await;
            Ok(record)
        })
        .await
    }

    async fn pending(self, id: &PlanId, answer: &str) -> Result<PlanRecord> {
        let record = self.record(id).await?;
        let phase = record.phase_at(Timestamp::now());
        if phase.is_pending() { Ok(record) } else { Err(wrong_phase(id, phase, answer)) }
    }

    /// Queues a plan unless it is blocked, is empty or was rejected before. Returns a line for the log.
    pub async fn propose_if_new(self, id: &impl Display, plan: Plan, plans: &[PlanRecord]) -> Result<String> {
        if let Some(blocker) = plan.blockers.first() {
            return Ok(format!("{id}: nothing is proposed: {blocker}"));
        }
        if !plan.has_work() || plans.iter().any(|earlier| earlier.refuses(plan.content.digest())) {
            return Ok(String::new());
        }
        Ok(format!("{id}: plan {} waits for approval", self.propose(&plan).await?.id.name))
    }

    /// Which engine would run a plan of this queue, in words for its reviewer.
    pub async fn who_would_run(self, queue: &QueueId) -> String {
        let namespace = &queue.namespace;
        let found = async {
            // Asking for one's rights takes a POST.
            if self.api.access() == Access::ReadWrite && self.may_run(queue).await? {
                let here = engine_name();
                return Ok(format!("It runs here, on {here}, if yours is the last approval that it needs."));
            }
            let lease = self.api.lease_for(&Lease::engine_of(namespace), LeaseKind::Serve).await?;
            Ok(match lease.as_ref().and_then(|lease| lease.live_holder(Timestamp::now())) {
                Some(engine) if matches!(queue.subject(), Subject::Components(_)) => format!(
                    "It runs on {engine} if that has rights in the target. If the target is a kubeconfig context, it waits for someone who has that context."
                ),
                Some(engine) => format!("It runs on {engine}, the engine that serves {namespace}."),
                None => {
                    format!("No engine serves {namespace}, so it waits for an operator or for `quorate run`.")
                }
            })
        };
        found.await.unwrap_or_else(|error: Error| format!("Which engine would run it is unknown: {error}"))
    }
}

fn wrong_phase(id: &PlanId, phase: PlanPhase, wanted: impl Display) -> Error {
    Error::Refused(format!("plan {} is {phase}, so it cannot be {wanted}. See `quorate plans`", id.name))
}

pub(super) fn unchanged(record: &PlanRecord, seen: Digest) -> Result<()> {
    if record.spec.digest == seen {
        return Ok(());
    }
    Err(Error::Refused(format!("plan {} has changed since you saw it. Review it again", record.id.name)))
}
