//! A plan as people read it. The console and the CLI show the same lines.

mod cluster;
mod json;
mod outline;
mod summary;

pub use self::json::json;
pub use self::outline::{LABEL_WIDTH, Outline, Row, Section, Topic};
pub(super) use self::summary::named;
use super::maintenance;
use super::review::spec_changes;
use super::table::align;
use super::{backup, catch_up, components, power, rollout};
use crate::interop::log_set;
use crate::model::components::work::ComponentWork;
use crate::model::log_set::{LogSetWork, config_map_name};
use crate::model::plan::options::{Offer, PlanOptions};
use crate::model::plan::rollout::Rollout;
use crate::model::plan::step::{Step, branches};
use crate::model::plan::{Blocker, ClusterSubject, Inputs, Intent, Plan, Work};
use crate::model::text::{count, list};

/// What a line means, for whoever can colour it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tone {
    Plain,
    Heading,
    Quiet,
    Good,
    Warning,
    Bad,
}

pub type Lines = Vec<(Tone, String)>;

/// Titled sections, one below the other. An empty one is left out.
#[derive(Default)]
struct Sections(Vec<Section>);

impl Sections {
    fn add(&mut self, title: &str, tone: Tone, body: impl IntoIterator<Item = String>) {
        self.add_lines(title, body.into_iter().map(|line| (tone, line)).collect());
    }

    fn add_lines(&mut self, title: &str, body: Lines) {
        let entries = body.iter().filter(|(_, line)| !line.starts_with(' ')).count();
        self.add_counted(title, entries, body);
    }

    /// For a section whose entries are not its lines.
    fn add_counted(&mut self, title: &str, entries: usize, body: Lines) {
        if !body.is_empty() {
            let body = body.into_iter().map(|(tone, line)| (tone, format!("  {line}"))).collect();
            self.0.push(Section { title: title.to_owned(), entries, body });
        }
    }

    fn add_spec(&mut self, inputs: &Inputs) {
        self.add("Spec", Tone::Plain, spec_changes(inputs).iter().map(ToString::to_string));
    }

    fn add_rollout(&mut self, work: &Rollout, waives_backup: bool) {
        self.add("Rollout", Tone::Plain, rollout::upgrade(work, waives_backup));
        self.add_lines("Changes on hosts", rollout::changes(work));
        self.add("Batches of nodes", Tone::Plain, rollout::batches(work));
    }
}

/// The part of a plan's text that depends on its kind.
struct Description {
    heading: (Tone, String),
    /// The data that it has yet to destroy, apart from that of components.
    losses: Vec<String>,
    details: Sections,
}

fn describe(plan: &Plan) -> Description {
    let inputs = &plan.content.inputs;
    let name = inputs.subject().name().to_owned();
    let (mut losses, mut details) = (Vec::new(), Sections::default());
    let plain = |what: String| (Tone::Heading, format!("Plan to {what}"));
    let heading = match &inputs.work {
        Work::Cluster(work) => {
            losses = cluster::losses(plan, work);
            details = cluster::details(plan, work);
            let is_deleted = work.deletes && !work.intent.destroys();
            let is_disruptive = work.rollout().is_some_and(Rollout::is_disruptive);
            cluster_heading(&work.subject, work.intent, &work.options, is_deleted, is_disruptive)
        }
        Work::CatchUp { subject, intent, options, found: _ } => {
            details.add_spec(inputs);
            cluster_heading(subject, *intent, options, false, false)
        }
        Work::Renewal { rollout: work, .. } => {
            if let Some(work) = work {
                details.add_rollout(work, false);
            }
            plain(format!("renew the certificates of cluster {name}"))
        }
        Work::Components(work) => {
            if work.intent.destroys() {
                losses.push(format!("{name} is uninstalled, with its keys"));
            }
            details.add_spec(inputs);
            let state = state(work.uid.is_none(), work.deletes && !work.intent.destroys());
            let kind = if work.spec.karmada.is_some() { "Karmada" } else { "components" };
            plain(format!("{} {state}{kind} {name} in {}", work.intent, work.spec.site()))
        }
        Work::LogSet { work, .. } => {
            details = log_set_details(work);
            plain(format!("bootstrap log set {name}"))
        }
        Work::Backup { request, .. } => {
            details.add("Backup", Tone::Plain, backup::plan_lines(request));
            plain(format!("back up cluster {name}"))
        }
        Work::Etcd { task, .. } => plain(format!("{} {name}", task.title())),
        Work::Inventory { work, .. } => {
            details.add("Hosts", Tone::Plain, super::inventory::hosts(work));
            plain(super::inventory::title(work))
        }
        Work::Power { work, .. } => {
            details.add("Host", Tone::Plain, power::host_lines(work));
            (if work.disruptive { Tone::Bad } else { Tone::Heading }, power::heading(work))
        }
        Work::Maintenance { work, .. } => {
            details.add("Batches", Tone::Plain, maintenance::batches(work));
            maintenance::heading(work, &name)
        }
    };
    Description { heading, losses, details }
}

fn state(is_new: bool, is_deleted: bool) -> &'static str {
    match (is_new, is_deleted) {
        (true, _) => "new ",
        (_, true) => "deleted ",
        _ => "",
    }
}

fn cluster_heading(
    subject: &ClusterSubject,
    intent: Intent,
    options: &PlanOptions,
    is_deleted: bool,
    is_disruptive: bool,
) -> (Tone, String) {
    let (name, state) = (&subject.cluster.name, state(subject.uid.is_none(), is_deleted));
    let kind = if subject.sip.is_some() { "SIPCluster" } else { "cluster" };
    if intent == Intent::Replace {
        (Tone::Heading, format!("Plan to replace {} in cluster {name}", list(&options.replaced)))
    } else if intent.restores() || is_disruptive {
        (Tone::Bad, format!("Plan to {intent} {state}{kind} {name} (DISRUPTIVE)"))
    } else {
        (Tone::Heading, format!("Plan to {intent} {state}{kind} {name}"))
    }
}

fn log_set_details(LogSetWork { name, bootstrap, decided }: &LogSetWork) -> Sections {
    let mut details = Sections::default();
    if let Some(bootstrap) = bootstrap {
        let mark = if *decided { '=' } else { '+' };
        let title = if *decided { "Members, as decided before" } else { "Members, decided permanently" };
        let members =
            bootstrap.members.iter().map(|member| [format!("{mark} {}", member.pod(name)), member.member()]);
        details.add(title, Tone::Plain, align(members));
        let title = format!("ConfigMap {}", config_map_name(name));
        details.add(&title, Tone::Plain, log_set::toml(bootstrap).trim().lines().map(str::to_owned));
    }
    details
}

/// The whole text.
pub fn lines(plan: &Plan, source: &str) -> Lines {
    outline(plan, source).into_lines()
}

pub fn outline(plan: &Plan, source: &str) -> Outline {
    let inputs = &plan.content.inputs;
    let Description { heading, mut losses, mut details } = describe(plan);
    let place = format!("{source}, namespace {}", inputs.subject().namespace());
    let mut lead = Sections::default();

    let blocker = |Blocker { detail, remedy, .. }: &Blocker| [format!("✗ {detail}"), format!("  {remedy}.")];
    lead.add("Blocked", Tone::Bad, plan.blockers.iter().flat_map(blocker));
    let offer = |(offer, number): (&Offer, u32)| {
        [format!("{number} {}", offer.text), format!("    {}", offer.command)]
    };
    lead.add("Other options", Tone::Warning, plan.offers.iter().zip(1..).flat_map(offer));
    let newer = inputs.catch_up().into_iter().flat_map(catch_up::lines);
    lead.add("The hosts are ahead of the stored state", Tone::Warning, newer);
    if plan.confirmation().is_some() {
        let objects = inputs.components().into_iter().flat_map(ComponentWork::losses);
        losses.extend(objects.map(|id| format!("the data of {id} is lost")));
        lead.add("Destroys data", Tone::Bad, losses.iter().map(|loss| format!("✗ {loss}")));
    }
    let script = inputs.maintenance().filter(|_| plan.has_work()).map(maintenance::script);
    lead.add_lines("Script", script.unwrap_or_default());
    let mut summary = summary::rows(plan);
    let (mut risks, mut standing) = (warnings(plan, false), warnings(plan, true));
    if plan.has_work() {
        // What a flag gives up is a warning too, and has been named as a loss by now.
        if plan.confirmation().is_some() {
            risks.retain(|risk| !losses.contains(risk));
        }
        summary.push(summary::risks(plan, risks));
    } else {
        // With nothing to do, the warnings are all that there is to say.
        if !plan.is_blocked() {
            risks.append(&mut standing);
        }
        let lines = Lines::from_iter(risks.iter().map(|warning| (Tone::Warning, format!("! {warning}"))));
        summary.extend((!lines.is_empty()).then_some(Row { topic: Topic::Warnings, lines }));
    }

    details.add_lines("Components", inputs.components().map(components::lines).unwrap_or_default());
    let table = steps(&plan.content.steps).into_iter().map(|line| (Tone::Plain, line)).collect();
    details.add_counted("Steps", plan.content.steps.len(), table);
    details.add("Standing warnings", Tone::Warning, standing.iter().map(|warning| format!("! {warning}")));
    let heading = vec![heading, (Tone::Quiet, place)];
    Outline { heading, lead: lead.0, summary, details: details.0, conclusion: conclusion(plan) }
}

fn conclusion(plan: &Plan) -> (Tone, String) {
    if plan.is_blocked() {
        (Tone::Bad, "This plan cannot run. The reasons are at its top.".to_owned())
    } else if plan.has_work() {
        let steps = count(plan.content.steps.len(), "step");
        let approvals = count(plan.content.inputs.approvals_needed, "approval");
        (Tone::Plain, format!("{steps}; needs {approvals}; digest {}", plan.content.digest().short()))
    } else if plan.unmet.is_empty() {
        (Tone::Good, "Nothing to do.".to_owned())
    } else {
        let text = "Nothing to do now, but the cluster falls short of its spec. See the warnings.";
        (Tone::Warning, text.to_owned())
    }
}

/// Either the standing warnings, or the others. A failing service is among the others.
fn warnings(plan: &Plan, standing: bool) -> Vec<String> {
    let troubles = plan.troubles.iter().filter(|_| !standing).map(ToString::to_string);
    let chosen = plan.warnings.iter().filter(|warning| warning.is_standing == standing);
    troubles.chain(chosen.map(|warning| warning.detail.clone())).collect()
}

/// One line for each thing done, however many hosts it is done on.
fn steps(steps: &[Step]) -> Vec<String> {
    let mut rows = Vec::new();
    for (branch, steps) in branches(steps) {
        let infos = Vec::from_iter(steps.iter().map(|step| step.action.info()));
        for (index, alike) in infos.chunk_by(|a, b| a.title == b.title).enumerate() {
            let hosts = list(alike.iter().filter_map(|info| info.place).filter(|place| *place != branch));
            let heading = if index == 0 { branch } else { "" };
            rows.push([heading.to_owned(), alike[0].title.to_string(), hosts]);
        }
    }
    align(rows)
}
