//! `quorate schedule`, `bootstrap`, `apply`, `upgrade` and `destroy`: plan, ask, run.

use anyhow::Result;
use serde_json::{Value, json};

use super::args::{ApprovalArgs, ChangeArgs};
use super::exit::Exit;
use super::output::{self, note, progress};
use super::running::{Shown, carry_out};
use super::session::Session;
use crate::engine::requests::UpgradeRequest;
use crate::engine::{Engine, Error, Report, };
use crate::model::ids::ClusterId;
use crate::model::plan::options::PlanOptions;
use crate::model::plan::record::PlanRecord;
use crate::model::plan::{Blocker, Content, Intent, Plan};

/// How many plans one command makes at most, when rivals overtake them or each leaves work for the next.
const ATTEMPTS: usize = 8;
const OLD_SPEC: &str = "the stored state was older than the hosts, so its spec may be too, and the plan above may undo later edits. Read it and run the command again, or apply your latest file with -f";

pub async fn run(session: &Session, intent: Intent, args: &ChangeArgs) -> Result<Exit> {
    session.access().writable()?;
    let (engine, mut target) = session.target(&args.target).await?;
    target.options = args.options.clone().into();
    let mut change = Change::new(session, engine, target, intent, args.approval.clone());
    change.wants_whole_spec = intent == Intent::Apply;
    change.see_through().await
}

pub async fn change(
    session: &Session,
    engine: Engine,
    target: Target,
    intent: Intent,
    args: ApprovalArgs,
) -> Result<Exit> {
    Change::new(session, engine, target, intent, args).see_through().await
}

pub async fn upgrade(
    session: &Session,
    name: &str,
    versions: UpgradeRequest,
    options: PlanOptions,
    args: ApprovalArgs,
) -> Result<Exit> {
    session.access().writable()?;
    let (engine, id) = session.cluster(name).await?;
    let target = Target { options, ..Target::named(id, TargetKind::Cluster) };
    let mut change = Change::new(session, engine, target, Intent::Apply, args);
    change.versions = Some(versions);
    change.see_through().await
}

struct Change<'a> {
    session: &'a Session,
    engine: Engine,
    target: Target,
    intent: Intent,
    args: ApprovalArgs,
    /// Whether it fails when hosts are lacking for some part of the spec. An upgrade asks only for versions.
    wants_whole_spec: bool,
    /// Those of an upgrade.
    versions: Option<UpgradeRequest>,
    /// The last plan and what became of it, for `-o json`.
    document: Option<Value>,
    /// The plan that has just run.
    ran: Option<Content>,
    unmet: Vec<Blocker>,
}

impl<'a> Change<'a> {
    fn new(session: &'a Session, engine: Engine, target: Target, intent: Intent, args: ApprovalArgs) -> Self {
        let unmet = Vec::new();
        Self {
            session,
            engine,
            target,
            intent,
            args,
            wants_whole_spec: false,
            versions: None,
            document: None,
            ran: None,
            unmet,
        }
    }

    async fn see_through(mut self) -> Result<Exit> {
        let result = self.until_settled().await;
        if let Some(mut document) = self.document.filter(|_| self.session.json()) {
            document["unmet"] = json!(self.unmet);
            output::json(&document);
        }
        let is_short = self.wants_whole_spec && !self.args.propose && !self.unmet.is_empty();
        if is_short && matches!(result, Ok(Exit::Done)) {
            let left = Vec::from_iter(self.unmet.iter().map(ToString::to_string)).join("\n");
            return Err(
                Error::Failed(format!("the cluster falls short of its spec. What is left:\n{left}")).into()
            );
        }
        result
    }

    async fn until_settled(&mut self) -> Result<Exit> {
        let mut result = self.attempt().await;
        for _ in 1..ATTEMPTS {
            result = match (result.as_ref().map_err(|error| error.downcast_ref()), self.ran.take()) {
                (Err(Some(Error::Stale(why))), _) => {
                    note(format!("{}\nPlanning again.\n", why.trim_end_matches(" Plan again")));
                    self.attempt().await
                }
                (Ok(Exit::Done), Some(ran)) => self.go_on_from(ran).await,
                _ => return result,
            };
        }
        match (&result, &self.ran) {
            (Ok(Exit::Done), Some(_)) => Err(unfinished(&self.target)),
            _ => result,
        }
    }

    /// An upgrade changes only the versions, so each of its plans starts from the spec that is stored by then.
    async fn read_spec_again(&mut self) -> Result<()> {
        if let Some(versions) = self.versions {
            self.target.file = self.engine.upgrade_target(&self.target.cluster, versions).await?.file;
        }
        Ok(())
    }

    async fn attempt(&mut self) -> Result<Exit> {
        self.read_spec_again().await?;
        let listener = |report: Report| {
            if let Report::Note(text) = report {
                note(text);
            }
        };
        match self.engine.earlier_plan(&self.target, self.intent, &listener).await? {
            Some(record) => self.finish(record).await,
            None => self.offer(self.engine.plan(&self.target, self.intent, &progress()).await?).await,
        }
    }

    async fn go_on_from(&mut self, ran: Content) -> Result<Exit> {
        // These plans did less than this command asks for.
        if ran.inputs.intent != self.intent || ran.inputs.catch_up.is_some() {
            let is_given = self.target.file.is_some() && self.versions.is_none();
            self.read_spec_again().await?;
            let plan = self.engine.plan(&self.target, self.intent, &progress()).await?;
            self.unmet.clone_from(&plan.unmet);
            if ran.inputs.catch_up.is_some() && self.args.yes && !is_given && plan.changes_settings() {
                self.document = Some(Shown::new(self.session, &self.engine, plan).document);
                return Err(Error::Refused(OLD_SPEC.into()).into());
            }
            return if plan.has_work() || plan.is_blocked() {
                self.offer(plan).await
            } else {
                Ok(Exit::Done)
            };
        }
        let Some(plan) = self.engine.plan_after(&ran.inputs, &progress()).await? else {
            return Ok(Exit::Done);
        };
        self.unmet.clone_from(&plan.unmet);
        if !plan.goes_beyond(&ran.inputs) {
            return Ok(Exit::Done);
        }
        // The same steps would come to the same end.
        if plan.content.steps == ran.steps {
            self.session.show(&self.engine, &plan);
            return Err(unfinished(&self.target));
        }
        note("\nThe spec is not reached yet. This is the next plan.\n");
        // The file is stored by now, and must not undo an edit if this plan has to be made again.
        self.target.file = None;
        self.offer(plan).await
    }

    async fn offer(&mut self, plan: Plan) -> Result<Exit> {
        let mut shown = Shown::new(self.session, &self.engine, plan);
        let result = self.decide(&mut shown).await;
        self.remember(shown);
        result
    }

    fn remember(&mut self, Shown { plan, document }: Shown) {
        let has_run = plan.has_work() && !self.args.propose;
        self.document = Some(document);
        self.unmet = plan.unmet;
        self.ran = has_run.then_some(plan.content);
    }

    async fn decide(&self, shown: &mut Shown) -> Result<Exit> {
        let (session, engine) = (self.session, &self.engine);
        if shown.plan.is_blocked() {
            if self.args.yes && self.intent != Intent::Bootstrap {
                engine.report_unschedulable(&shown.plan).await?;
            }
            return Ok(Exit::Refused);
        }
        if !shown.plan.has_work() {
            return Ok(Exit::Done);
        }
        if self.args.propose {
            let record = engine.propose(&shown.plan).await?;
            shown.describe(&record);
            let (name, namespace) = (&record.id.name, &record.id.namespace);
            session.tell(format!("Queued as {name}. Approve it with: quorate approve {name} -n {namespace}"));
            return Ok(Exit::Done);
        }
        self.ask("Approve and run this plan?", &shown.plan).await?;
        let record = engine.submit(&shown.plan).await?;
        carry_out(session, engine, shown, record).await
    }

    /// Carries on with the plan that the same command started before.
    async fn finish(&mut self, record: PlanRecord) -> Result<Exit> {
        let (session, engine, name) = (self.session, &self.engine, &record.id.name);
        if self.args.propose {
            let resume = record.resume_command();
            return Err(Error::Refused(format!(
                "plan {name} has not finished. Wait for it, or run `{resume}`"
            ))
            .into());
        }
        note(format!(
            "Plan {name} was started by {} and has not finished. It comes first.\n",
            record.status.engine
        ));
        let mut shown = Shown::new(session, engine, engine.stored_plan(&record).await?);
        shown.describe(&record);
        let result = async {
            self.ask("Finish this plan?", &shown.plan).await?;
            let record = engine.confirm_again(record, &shown.plan).await?;
            carry_out(session, engine, &mut shown, record).await
        };
        let result = result.await;
        self.remember(shown);
        result
    }

    async fn ask(&self, question: &str, plan: &Plan) -> Result<()> {
        output::ask(self.args.yes, question, "Pass --yes to approve, or --propose to queue the plan").await?;
        output::confirm_loss(plan, self.args.confirm.as_deref(), self.args.yes).await
    }
}

fn unfinished(target: &Target) -> anyhow::Error {
    let ClusterId { name, namespace } = &target.cluster;
    Error::Failed(format!(
        "the plans are done, but the hosts still differ from the spec. `quorate plan {name} -n {namespace}` shows what is left"
    ))
    .into()
}
