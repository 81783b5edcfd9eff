//! Asking for the plans that look after and taking up what a blocked one offers.

use super::actions;
use super::dialog::{self, Appendix, Dialog, Page, Proposal};
use super::effects::{Call, Effect};
use super::model::Model;
use super::panes::Pane;
use super::panes::plans::{self, Which};
use super::selection::{self, Cursor};
use crate::model::ids::HostId;
use crate::model::plan::Intent;
use crate::model::plan::options::{Alternative, PlanOptions};
use crate::model::remedy::Next;

/// The flags that a `:` command takes for a plan of this intent.
pub fn flags(intent: Intent) -> &'static [&'static str] {
    match intent {
        Intent::Replace => &["--with", "--abandon", "--relax-spread", "--waive-backup"],
        Intent::Restore => &["--abandon", "--from-cluster", "--relax-spread"],
        Intent::Recover => &["--abandon", "--from"],
        _ => &["--abandon", "--relax-spread", "--waive-backup"],
    }
}

/// Reads what follows the command as the command line would.
pub fn options(intent: Intent, text: &str) -> Result<PlanOptions, String> {
    let (mut options, mut words) = (PlanOptions::default(), text.split_whitespace());
    while let Some(word) = words.next() {
        let (word, joined) = match word.split_once('=') {
            Some((flag, value)) if flag.starts_with('-') => (flag, Some(value)),
            _ => (word, None),
        };
        let mut value = || {
            let given =
                joined.or_else(|| words.next()).filter(|name| !name.is_empty() && !name.starts_with('-'));
            given.map(str::to_owned).ok_or_else(|| format!("{word} takes a name."))
        };
        match (word, intent) {
            (flag, _) if flag.starts_with('-') && !flags(intent).contains(&flag) => {
                return Err(format!(":{intent} has no flag {flag}. It takes {}.", flags(intent).join(", ")));
            }
            ("--with", _) => options.with = Some(value()?),
            ("--from", _) => options.survivor = Some(value()?),
            ("--abandon", _) => options.abandoned.extend(value()?.split(',').map(str::to_owned)),
            ("--from-cluster", _) => options.from_cluster = Some(value()?),
            (flag, _) if joined.is_some() => {
                return Err(format!("{flag} takes no value. Leave it out to have it off."));
            }
            ("--relax-spread", _) => options.relax_spread = true,
            ("--waive-backup", _) => options.waive_backup = true,
            (host, Intent::Replace) => _ = options.replaced.insert(host.to_owned()),
            (name, Intent::Restore) if options.backup.is_none() => options.backup = Some(name.parse()?),
            _ => {
                return Err(format!(
                    ":{intent} does not take {word:?}. It acts on the cluster that is shown."
                ));
            }
        }
    }
    Ok(options)
}

/// The host under the cursor, if the shown cluster has it.
pub fn replaceable(model: &Model) -> Option<&HostId> {
    let selected = matches!(model.focus, Pane::Hosts | Pane::Etcd).then(|| selection::linked(model))?;
    let is_held = |host: &&HostId| model.hosts.items.get(host).is_some_and(|host| model.holds(host));
    let is_founded = model.cluster()?.status.etcd_cluster_id.is_some();
    selected.first().copied().filter(|host| is_founded && (is_held(host) || model.member(host).is_some()))
}

/// Members that are down go together, since etcd takes no newcomer while one of them is left.
pub fn replace_selected(model: &mut Model, mut options: PlanOptions) -> Option<Effect> {
    if options.replaced.is_empty() {
        let host = actions::selected_host(model)?;
        let is_down =
            |host: &HostId| model.member(host).is_some_and(|member| member.is_down() && !member.learner);
        let members = model.report().into_iter().flat_map(|(report, _)| &report.members);
        let others = members.filter_map(|member| member.host.as_ref()).filter(|other| is_down(other));
        options.replaced.extend(
            others.filter(|_| is_down(&host) && options.with.is_none()).map(|other| other.name.clone()),
        );
        // In the etcd pane, only the line of a problem stands for a host that is no member.
        if model.focus == Pane::Etcd && model.member(&host).is_none() && options.with.is_none() {
            let problem = model.hosts.items.get(&host).and_then(|host| model.problem_of(host));
            if let Some(Next::Replace(advised)) = problem.and_then(|problem| problem.remedy.next.as_ref()) {
                options.replaced.extend(advised.replaced.clone());
            }
        }
        options.replaced.insert(host.name);
    }
    actions::plan_cluster(model, Intent::Replace, options)
}

pub fn take_offer(model: &mut Model, index: usize) -> Option<Effect> {
    let Some(Dialog::Page(Page { proposal: Some(Proposal::Plan(review)), .. })) = model.dialogs.last() else {
        return None;
    };
    let cluster = review.plan.content.inputs.subject.cluster.clone();
    match review.plan.offers.get(index)?.way.clone() {
        Alternative::Power(request) => {
            Some(Effect::Call(Call::PlanPower(dialog::wait(model, "planning"), request)))
        }
        Alternative::Replace(options) => actions::plan(
            model,
            Target { options, ..Target::named(cluster, TargetKind::Cluster) },
            Intent::Replace,
        ),
    }
}

/// The list of waiting plans. If one of them is urgent, its review lies on top.
pub fn open_queue(model: &mut Model) -> Option<Effect> {
    model.dialogs.push(Dialog::Plans(Which::Open, Cursor::default()));
    let open = plans::listed(model, Which::Open);
    let mut urgent = open.into_iter().filter(|plan| {
        model.phase(plan).is_pending() && matches!(plan.spec.kind, Intent::Replace | Intent::Repair)
    });
    let only = urgent.next().filter(|_| urgent.next().is_none())?.id.clone();
    Some(Effect::Call(Call::Review(dialog::wait(model, "reading the plan"), only)))
}

pub fn list_backups(model: &mut Model) -> Option<Effect> {
    let appendix = Some(Appendix::Backups(Box::new(model.cluster()?.clone())));
    dialog::open(model, Page { appendix, ..Page::new("Backups", Vec::new()) })
}
