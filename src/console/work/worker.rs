//! Does the console's calls with the engine, and reports back with messages.

use std::path::PathBuf;
use std::time::Duration;

use tokio::sync::{mpsc, watch};

use crate::console::message::{Appendix, Call, Ending, Job, Msg, Outcome, PlanReview, Proposal, Ticket};
use crate::drivers::access::Access;
use crate::drivers::artifacts::describe_progress;
use crate::drivers::kube::Scope;
use crate::engine::import::{Import, read_hosts};
use crate::engine::queue::run_view::RunReader;
use crate::engine::state::StateImport;
use crate::engine::{Engine, Error, Report, Target, TargetKind};
use crate::lab::{Embedded, Lab};
use crate::model::ids::ClusterId;
use crate::model::plan::Intent;
use crate::model::plan::record::{HaltAction, PlanPhase, PlanRecord};
use crate::model::text::{count, list};
use crate::planner::import::Verdict;
use crate::render::plan::Tone;
use crate::render::power::status_line;

const RETRY: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Worker {
    pub engine: Engine,
    pub scope: Scope,
    pub lab: Option<Lab>,
    pub embedded: Option<Embedded>,
    pub inbox: mpsc::Sender<Msg>,
}

impl Worker {
    pub async fn start(self, ticket: Ticket, job: Job) {
        let engine = &self.engine;
        match job {
            Job::Plan(mut target, intent) => {
                if intent == Intent::Backup {
                    target.kind = TargetKind::Backup(engine.backups.request());
                }
                self.offer(ticket, self.plan(ticket, &target, intent).await).await
            }
            Job::Import(path) => self.offer(ticket, self.plan_import(path).await).await,
            Job::Power(request) => {
                let intent = Intent::Power(request.action);
                let plan = async { self.plan(ticket, &engine.power_target(request).await?, intent).await };
                self.offer(ticket, plan.await).await
            }
            Job::Review(plan) => {
                self.offer(ticket, async { self.stored(engine.record(&plan).await?).await }.await).await
            }
            Job::Shell(host) => {
                let shell = engine.shell(&host).await.map(Box::new);
                self.send(Msg::ShellReady(ticket, shell.map_err(|error| error.to_string()))).await
            }
            Job::Typed(_) => {}
        }
    }

    pub async fn answer(self, call: Call) {
        let engine = &self.engine;
        match call {
            Call::PowerStatus(host) => {
                let status = engine.power_status(&host).await.and_then(|(route, reading)| {
                    let line = status_line(&host, route.as_ref(), &reading);
                    if reading.is_ok() { Ok(line) } else { Err(Error::Failed(line)) }
                });
                self.announce(status).await
            }
            Call::Import(import) => {
                self.send(Msg::RunEnded(self.import(&import).await.map(Ending::Done))).await
            }
            Call::ImportState(import) => {
                self.send(Msg::RunEnded(self.import_state(&import).await.map(Ending::Done))).await
            }
            Call::Approve(review, emergency) => self.approve(*review, emergency.as_deref()).await,
            Call::Propose(plan) => {
                self.announce(
                    engine.propose(&plan).await.map(|record| format!("Queued as {}.", record.id.name)),
                )
                .await
            }
            Call::Reject(plan, reason) => {
                let result = engine.reject(&plan, &reason).await;
                self.announce(result.map(|record| format!("Plan {} is {}.", plan.name, record.phase())))
                    .await;
            }
            Call::Halt(plan, action) => {
                let halt = async {
                    if action == HaltAction::Cancel && engine.cancel_if_unreadable(&plan).await? {
                        return Ok(format!("Plan {} is cancelled. What it did stays done.", plan.name));
                    }
                    Ok(engine.halt(&plan, action).await?.after_halt())
                };
                self.announce(halt.await).await
            }
            Call::Append(ticket, appendix) => {
                let lines = match appendix {
                    Appendix::HostYaml(id) => engine.host_yaml(&id).await,
                    Appendix::Balancer(target) => engine
                        .balancer_config(&target)
                        .await
                        .map(|config| config.lines().map(str::to_owned).collect()),
                    Appendix::SshConfig(target) => engine
                        .ssh_config(&target)
                        .await
                        .map(|config| config.text().lines().map(str::to_owned).collect()),
                    Appendix::Backups(cluster) => Ok(engine.backup_lines(&cluster).await),
                    Appendix::Service(record, action) => engine.service_trace(&record, &action).await,
                };
                self.send(Msg::Appendix(ticket, lines.map_err(|error| error.to_string()))).await;
            }
            Call::Inspect(hosts) => {
                let (secrets, _) =
                    engine.api.host_secrets(&hosts.iter().map(AsRef::as_ref).collect::<Vec<_>>()).await;
                self.send(Msg::Secrets(secrets)).await;
            }
            // They are only for completion.
            Call::Namespaces => {
                self.send(Msg::Namespaces(engine.namespaces().await.unwrap_or_default())).await
            }
            Call::Kubectl(cluster) => self.kubectl(&cluster, None).await,
            Call::SetFailed(host, failed) => {
                let Some(lab) = &self.lab else { return };
                let said = if failed {
                    "is down. R brings it back."
                } else {
                    "is back, and its services are starting."
                };
                self.announce(
                    lab.set_failed(&host.to_string(), failed).await.map(|()| format!("{} {said}", host.name)),
                )
                .await;
            }
        }
    }

    /// Nobody listens once the console has closed, and that is no error.
    async fn send(&self, msg: Msg) {
        let _ = self.inbox.send(msg).await;
    }

    async fn offer(&self, ticket: u64, proposal: Result<Proposal, Error>) {
        self.send(Msg::Ended(
            ticket,
            proposal.map(|made| Outcome::Proposal(Box::new(made))).map_err(|error| error.to_string()),
        ))
        .await;
    }

    pub async fn reconcile(self) {
        self.engine
            .reconcile(&self.scope, &|news| drop(self.inbox.try_send(Msg::News(news.to_owned()))))
            .await;
    }

    async fn plan_import(&self, path: PathBuf) -> Result<Proposal, Error> {
        let namespace = match &self.scope {
            Scope::Namespace(namespace) => namespace,
            Scope::All => &self.engine.api.namespace,
        };
        let inventory = read_hosts(&[path]).await?.finish(namespace);
        Ok(Proposal::Import(Box::new(self.engine.plan_import(inventory, false).await?)))
    }

    async fn import(&self, import: &Import) -> Result<String, String> {
        let failures = self.engine.import(import).await.map_err(|error| error.to_string())?;
        if failures.is_empty() {
            return Ok(format!("Imported {}.", count(import.having(Verdict::writes).count(), "host")));
        }
        Err(format!("Not imported: {}", list(failures.iter().map(|(id, error)| format!("{id}: {error}")))))
    }

    async fn import_state(&self, import: &StateImport) -> Result<String, String> {
        let failures = self.engine.import_state(import).await.map_err(|error| error.to_string())?;
        if failures.is_empty() {
            let namespaces = import.namespaces();
            return Ok(format!("Imported into namespace {namespaces}. Run no more plans from the old API."));
        }
        let failures =
            failures.iter().map(|(item, error)| format!("{} {}: {error}", item.kind.kind, item.id()));
        Err(format!("Not imported: {}. Put that right, and import the file again.", list(failures)))
    }

    async fn announce(&self, result: Result<String, Error>) {
        self.send(result.map_or_else(
            |error| Msg::Notice(Tone::Bad, error.to_string()),
            |said| Msg::Notice(Tone::Good, said),
        ))
        .await;
    }

    /// Asking who one is takes a POST, so a read-only console goes without a name.
    pub async fn identify(self) {
        loop {
            match self.engine.api.user().await {
                Ok(user) => return self.send(Msg::User(user)).await,
                Err(error) if error.is_transient() => tokio::time::sleep(RETRY).await,
                Err(_) => return,
            }
        }
    }

    /// Reads only the newest version of the followed plan, however fast it changes.
    pub async fn follow_runs(self, mut records: watch::Receiver<Option<PlanRecord>>) {
        let mut reader = RunReader::default();
        while records.changed().await.is_ok() {
            let Some(record) = records.borrow_and_update().clone() else { continue };
            let view = reader.read(&self.engine, record).await.map_err(|error| error.to_string());
            let failed = view.is_err();
            self.send(Msg::Run(Box::new(view))).await;
            if failed {
                tokio::time::sleep(RETRY).await;
                records.mark_changed();
            }
        }
    }

    /// A plan that was started and not finished comes before any new one.
    pub async fn plan(&self, ticket: u64, target: &Target, intent: Intent) -> Result<Proposal, Error> {
        let progress = |what: &str, bytes| {
            drop(self.inbox.try_send(Msg::Waiting(ticket, describe_progress(what, bytes))))
        };
        let runner = self.engine.runner(&target.cluster).await;
        let fresh = |plan| Proposal::Plan(Box::new(PlanReview { plan, record: None, runner }));
        // Nothing can be approved here, so what the viewer may not read need not stop the plan.
        if self.engine.api.access() == Access::ReadOnly {
            return self.engine.preview(target, intent, &progress).await.map(fresh);
        }
        let listener = |report: Report| {
            if let Report::Note(note) = report {
                progress(note, None);
            }
        };
        if let Some(record) = self.engine.earlier_plan(target, intent, &listener).await? {
            return self.stored(record).await;
        }
        self.engine.plan(target, intent, &progress).await.map(fresh)
    }

    async fn stored(&self, record: PlanRecord) -> Result<Proposal, Error> {
        let plan = self.engine.stored_plan(&record).await?;
        Ok(Proposal::Plan(Box::new(PlanReview {
            plan,
            runner: self.engine.runner(&record.cluster()).await,
            record: Some(record),
        })))
    }

    async fn approve(&self, review: PlanReview, emergency: Option<&str>) {
        let inputs = &review.plan.content.inputs;
        let result = self.carry_out(&review, emergency).await;
        let built = matches!(result, Ok(Ending::Done(_) | Ending::Warned(_)))
            && inputs.build.is_some()
            && inputs.membership().is_none()
            && !inputs.intent.is_repair()
            && !inputs.roll_waits;
        self.send(Msg::RunEnded(result.map_err(|error| error.to_string()))).await;
        if built {
            let warning = self.engine.one_copy_warning(&inputs.subject.cluster).await;
            // A tunnel lasts as long as the console, and later work on the cluster must not wait for it.
            let (worker, cluster) = (self.clone(), inputs.subject.cluster.clone());
            tokio::spawn(async move { worker.kubectl(&cluster, warning).await });
        }
    }

    async fn carry_out(&self, review: &PlanReview, emergency: Option<&str>) -> Result<Ending, Error> {
        let record = match &review.record {
            stored if let Some(reason) = emergency => {
                let record = match stored {
                    Some(record) => record.clone(),
                    None => self.engine.propose(&review.plan).await?,
                };
                self.engine.approve_emergency(&record.id, record.spec.digest, reason).await?
            }
            None => self.engine.submit(&review.plan).await?,
            Some(record) if record.phase() == PlanPhase::Waiting => {
                self.engine.approve(&record.id, record.spec.digest).await?
            }
            Some(record) => record.clone(),
        };
        let name = &record.id.name.clone();
        if record.phase() == PlanPhase::Waiting {
            let missing = count(record.missing_approvals(), "more approval");
            return Ok(Ending::Waits(
                PlanPhase::Waiting,
                format!("Plan {name} needs {missing}, from someone else."),
            ));
        }
        if !self.engine.may_run(&record.cluster()).await? {
            let runner = self.engine.leave_to_engine(&record).await?;
            return Ok(Ending::Waits(record.phase(), format!("Plan {name} is approved. {runner}")));
        }
        let record = self.engine.confirm_again(record, &review.plan).await?;
        let listener = |report: Report| {
            if let Report::Note(note) = report {
                drop(self.inbox.try_send(Msg::Notice(Tone::Plain, note.to_owned())));
            }
        };
        let finished = self.engine.run(&record, &listener).await?;
        let left_out = list(review.plan.content.inputs.left_out.iter().map(|host| &host.name));
        if !left_out.is_empty() {
            return Err(Error::Failed(format!("Plan {name} is done, but without {left_out}. p says why.")));
        }
        let mut notes = finished.status.warnings.clone();
        match self.engine.plan_after(&review.plan.content.inputs, &|_, _| {}).await {
            Ok(Some(next)) if next.goes_beyond(&review.plan.content.inputs) => {
                notes.push("The spec is not reached yet. p plans the rest.".to_owned());
            }
            Ok(next) => {
                notes.extend(next.into_iter().flat_map(|next| next.unmet).map(|short| short.to_string()))
            }
            Err(error) => notes.push(format!("Whether the spec is reached is unknown: {error}")),
        }
        let said = format!("Plan {name} is {}.", finished.outcome());
        Ok(if notes.is_empty() {
            Ending::Done(said)
        } else {
            Ending::Warned(format!("{said}\n{}", notes.join("\n")))
        })
    }

    async fn kubectl(&self, cluster: &ClusterId, warning: Option<String>) {
        let told = |command, later| Msg::Kubectl { command, later, warning: warning.clone() };
        let offer = async {
            if let Some(lab) = &self.lab
                && let Some(command) = lab.kubectl_command(&self.engine, cluster).await?
            {
                self.send(told(command.clone(), command.to_string())).await;
                return Ok(());
            }
            let tunnel = self.engine.tunnel(cluster, 0).await?;
            let later =
                format!("quorate kubeconfig {0} -n {1} > {0}.kubeconfig", cluster.name, cluster.namespace);
            self.send(told(tunnel.kubectl_command(), later)).await;
            let _busy = self.engine.stop.busy();
            self.engine
                .stop
                .unless_requested(tunnel.serve())
                .await
                .map_or(Ok(()), |error| Err(Error::from(error)))
        };
        if let Err(error) = offer.await {
            let said = [error.to_string()].into_iter().chain(warning);
            self.send(Msg::Notice(Tone::Bad, Vec::from_iter(said).join("\n"))).await;
        }
    }
}
