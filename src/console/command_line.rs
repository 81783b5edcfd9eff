//! `:` commands, with completion and history.

use tui_input::Input;

use super::dialog::{self, import_path};
use super::effects::{Call, Effect};
use super::errands::{self, Topic};
use super::fleet::{Order, SortBy};
use super::keymap::Command;
use super::model::Model;
use super::panes::Pane;
use super::{actions, mending};
use crate::drivers::kube::Scope;
use crate::model::host::power::PowerAction;
use crate::model::ids::is_dns_label;
use crate::model::plan::Intent;
use crate::model::plan::record::HaltAction;
use crate::model::text::{closest, list};
use crate::render::table::align;

#[derive(Clone, Copy)]
pub enum Verb {
    Key(Command),
    Namespace,
    Cluster,
    Theme,
    Sort,
    Racks,
    Import,
    Power,
    Cancel,
    Errand(Topic),
    /// A plan that takes flags.
    Wish(Intent),
}

/// What `:power` takes: an action and whether it is hard, or nothing for the status.
const POWER: [(&str, Option<(PowerAction, bool)>); 6] = [
    ("status", None),
    ("on", Some((PowerAction::On, false))),
    ("off", Some((PowerAction::Off, false))),
    ("off hard", Some((PowerAction::Off, true))),
    ("reboot", Some((PowerAction::Reboot, false))),
    ("reboot hard", Some((PowerAction::Reboot, true))),
];

/// A name, its argument, what it does, and its help. Those with no help are the keys of the same meaning.
#[rustfmt::skip]
pub const VERBS: &[(&str, &str, Verb, &str)] = {
    use Verb::Key;
    &[
        ("ns", "NAME", Verb::Namespace, "Show another namespace, or all"),
        ("cluster", "NAME", Verb::Cluster, "Show a cluster"),
        ("theme", "NAME", Verb::Theme, "Switch to a theme"),
        ("sort", "COLUMN", Verb::Sort, "Sort hosts by name, rack, state, address or role"),
        ("racks", "LABEL", Verb::Racks, "Draw racks by this label"),
        ("import", "FILE", Verb::Import, "Import hosts from a file"),
        ("replace", "[HOST]", Verb::Wish(Intent::Replace), "Plan to replace a host; --with NEW chooses by which"),
        ("restore", "[BACKUP]", Verb::Wish(Intent::Restore), "Plan to start etcd anew from a backup, or from the latest"),
        ("recover", "[FLAG]", Verb::Wish(Intent::Recover), "Plan to get a lost quorum back from a surviving member"),
        ("defrag", "", Key(Command::Plan(Intent::Defragment)), "Plan to defragment the members in turn"),
        ("repair", "", Key(Command::Plan(Intent::Repair)), "Plan to end a NOSPACE alarm"),
        ("upgrade", "FLAG", Verb::Errand(Topic::Upgrade), "Plan to roll to --kubernetes VERSION or --etcd VERSION"),
        ("certs", "", Verb::Errand(Topic::Certs), "Show when each certificate expires, on disk and as served"),
        ("renew", "", Verb::Errand(Topic::Renew), "Plan to issue every host's certificates anew"),
        ("doctor", "", Verb::Errand(Topic::Doctor), "Check the whole cluster; --bundle FILE saves what support needs"),
        ("kubeconfig", "FILE", Verb::Errand(Topic::Kubeconfig), "Save the admin's, or with --user NAME a short-lived one"),
        ("backups", "", Key(Command::Backups), "List the cluster's backups"),
        ("destroy", "", Key(Command::Plan(Intent::Destroy)), "Plan to reset and release every host, and delete the cluster"),
        ("deprovision", "", Key(Command::Plan(Intent::Deprovision)), "The same, and have Metal3 take back the hosts it installed"),
        ("abandon", "", Key(Command::Abandon), "Let plans release the selected host as it is, or take that back"),
        ("balancer", "", Key(Command::Balancer), "Show an HAProxy config for a balancer of your own"),
        ("ssh-config", "", Key(Command::SshConfig), "Show an ssh_config for the cluster's hosts"),
        ("shell", "", Key(Command::Shell), ""),
        ("tunnel", "", Key(Command::Kubectl), ""),
        ("power", "ACTION", Verb::Power, "The selected host's power: status, on, off or reboot"),
        ("bundle", "FILE", Verb::Errand(Topic::Bundle), "Pack programs for a site with no internet"),
        ("access", "ACTION", Verb::Errand(Topic::Access), "list, add USER --role ROLE, or remove USER"),
        ("state", "ACTION", Verb::Errand(Topic::State), "export FILE or import FILE, with every cluster's keys"),
        ("components", "[ACTION]", Verb::Errand(Topic::Components), "How they stand; show, apply, destroy or kubeconfig for a set"),
        ("hosts", "", Key(Command::Focus(Pane::Hosts)), ""),
        ("roles", "", Key(Command::Focus(Pane::Roles)), ""),
        ("etcd", "", Key(Command::Focus(Pane::Etcd)), ""),
        ("tasks", "", Key(Command::Focus(Pane::Tasks)), ""),
        ("plans", "", Key(Command::Queue), ""),
        ("history", "", Key(Command::History), ""),
        ("new", "", Key(Command::NewCluster), ""),
        ("edit", "", Key(Command::EditCluster), ""),
        ("schedule", "", Key(Command::Plan(Intent::Schedule)), ""),
        ("bootstrap", "", Key(Command::Plan(Intent::Bootstrap)), ""),
        ("apply", "", Verb::Wish(Intent::Apply), ""),
        ("backup", "", Key(Command::Plan(Intent::Backup)), ""),
        ("logset", "", Key(Command::FoundLogSet), ""),
        ("pause", "", Key(Command::Halt(HaltAction::Pause)), ""),
        ("cancel", "", Verb::Cancel, ""),
        ("retry", "", Key(Command::Retry), ""),
        ("help", "", Key(Command::Help), ""),
        ("quit", "", Key(Command::Quit), ""),
    ]
};

#[derive(Default)]
pub struct CommandLine {
    pub input: Input,
    history: Vec<String>,
    /// How many commands back the input was recalled from.
    back: usize,
    /// What had been typed when tab was first pressed, and how often it has been since.
    cycling: Option<(String, usize)>,
}

impl CommandLine {
    pub fn editing(&mut self) -> &mut Input {
        self.cycling = None;
        &mut self.input
    }
}

pub fn help() -> Vec<String> {
    let (alike, own): (Vec<_>, Vec<_>) = VERBS.iter().copied().partition(|(.., help)| help.is_empty());
    let mut lines = align(
        own.into_iter().map(|(name, argument, _, help)| [format!(":{name} {argument}"), help.to_owned()]),
    );
    lines.push(format!("Also :{}", alike.into_iter().map(|(name, ..)| name).collect::<Vec<_>>().join(", :")));
    lines
}

fn arguments(model: &Model, verb: Verb) -> Vec<String> {
    let mut all: Vec<String> = match verb {
        Verb::Namespace => model
            .namespaces
            .iter()
            .map(String::as_str)
            .chain(["all", &model.place.home_namespace])
            .map(str::to_owned)
            .collect(),
        Verb::Cluster => model
            .all_clusters
            .keys()
            .map(|id| if model.place.scope == Scope::All { id.to_string() } else { id.name.clone() })
            .collect(),
        Verb::Theme => model.themes.names(),
        Verb::Sort => SortBy::ALL.map(|(name, _)| name.to_owned()).into(),
        Verb::Racks => {
            model.hosts.items.values().take(200).flat_map(|host| host.labels.keys().cloned()).collect()
        }
        Verb::Power => POWER.map(|(name, _)| name.to_owned()).into(),
        Verb::Errand(topic) => topic.actions().iter().map(|action| (*action).to_owned()).collect(),
        Verb::Wish(intent) => {
            let held =
                model.hosts.items.values().filter(|host| intent == Intent::Replace && model.holds(host));
            held.map(|host| host.id.name.as_str())
                .chain(mending::flags(intent).iter().copied())
                .map(str::to_owned)
                .collect()
        }
        Verb::Cancel => model.plans.unreadable.keys().map(|id| id.name.clone()).collect(),
        Verb::Key(_) | Verb::Import => Vec::new(),
    };
    all.sort();
    all.dedup();
    all
}

/// The word itself if it is one of `all`, or else the only one that it begins.
fn resolve<'a>(word: &str, all: &[&'a str], what: &str) -> Result<&'a str, String> {
    match all.iter().copied().filter(|name| name.starts_with(word)).collect::<Vec<_>>()[..] {
        ref begun if let Some(exact) = begun.iter().find(|name| **name == word) => Ok(exact),
        [only] if !word.is_empty() => Ok(only),
        [] => Err(match closest(word, all.iter().copied()) {
            Some(near) => format!("There is no {what} {word:?}. Did you mean {near}?"),
            None => format!("There is no {what} {word:?}. Tab lists them."),
        }),
        ref begun => Err(format!("Which {what}: {}?", list(begun))),
    }
}

fn verb(word: &str) -> Result<Verb, String> {
    let name = resolve(word, &VERBS.iter().map(|(name, ..)| *name).collect::<Vec<_>>(), "command")?;
    Ok(VERBS
        .iter()
        .find(|(found, ..)| *found == name)
        .map_or(Verb::Key(Command::Help), |(_, _, verb, _)| *verb))
}

/// The whole lines that what is typed could become.
pub fn completions(model: &Model) -> Vec<String> {
    let line = &model.command_line;
    let typed = line.cycling.as_ref().map_or(line.input.value(), |(typed, _)| typed).trim_start();
    match typed.split_once(' ') {
        None => VERBS
            .iter()
            .filter(|(name, ..)| name.starts_with(typed))
            .map(|(name, argument, ..)| format!("{name}{}", if argument.is_empty() { "" } else { " " }))
            .collect(),
        Some((word, begun)) => {
            let all = verb(word).map(|verb| arguments(model, verb)).unwrap_or_default();
            all.iter()
                .filter(|argument| argument.starts_with(begun.trim_start()))
                .map(|argument| format!("{word} {argument}"))
                .collect()
        }
    }
}

pub fn command(model: &mut Model, command: Command) -> Option<Effect> {
    let completions = completions(model);
    let line = &mut model.command_line;
    match command {
        Command::Complete => {
            let (typed, times) = line.cycling.take().unwrap_or_else(|| (line.input.value().to_owned(), 0));
            line.input = completions.get(times.checked_rem(completions.len())?)?.clone().into();
            line.cycling = (completions.len() > 1).then_some((typed, times + 1));
        }
        Command::Move(by) => {
            line.back = line.back.saturating_add_signed(-by).min(line.history.len());
            *line.editing() =
                line.history.get(line.history.len() - line.back).cloned().unwrap_or_default().into();
        }
        _ => {
            let text = line.editing().value_and_reset().trim().to_owned();
            (line.back, model.typing) = (0, None);
            if command == Command::Open && !text.is_empty() {
                line.history.retain(|earlier| *earlier != text);
                line.history.push(text.clone());
                model.notice = None;
                return execute(model, &text).unwrap_or_else(|why| model.warn(why));
            }
        }
    }
    None
}

fn execute(model: &mut Model, text: &str) -> Result<Option<Effect>, String> {
    let (word, given) = text.split_once(' ').map_or((text, ""), |(word, rest)| (word, rest.trim()));
    let verb = verb(word)?;
    let known = arguments(model, verb);
    let chosen = |what| resolve(given, &known.iter().map(String::as_str).collect::<Vec<_>>(), what);
    match verb {
        Verb::Key(_) if !given.is_empty() => {
            return Err(format!(":{word} takes no argument. It acts on the cluster that is shown."));
        }
        Verb::Key(command) => return Ok(actions::run(model, command)),
        Verb::Cancel if given.is_empty() => {
            return Ok(actions::run(model, Command::Halt(HaltAction::Cancel)));
        }
        // No pane can show such a plan, and it holds up every other.
        Verb::Cancel => {
            let name = chosen("unreadable plan")?;
            if let Some(id) = model.plans.unreadable.keys().find(|id| id.name == name).cloned() {
                actions::ask_to_cancel(model, id);
            }
        }
        Verb::Wish(intent) => {
            actions::refusal(model, Command::Plan(intent)).map_or(Ok(()), Err)?;
            return Ok(match (intent, mending::options(intent, given)?) {
                (Intent::Replace, options) => mending::replace_selected(model, options),
                (_, options) => actions::plan_cluster(model, intent, options),
            });
        }
        Verb::Errand(topic) => return errands::command(model, topic, given).map(Some),
        Verb::Import | Verb::Namespace | Verb::Power if !model.place.has_api => {
            return Err(actions::NO_API.into());
        }
        Verb::Power => {
            let name = chosen("power action")?;
            return Ok(actions::power(
                model,
                POWER.into_iter().find(|(found, _)| *found == name).and_then(|(_, wanted)| wanted),
            ));
        }
        Verb::Import if given.is_empty() => return Ok(actions::run(model, Command::Import)),
        Verb::Import => {
            return Ok(Some(Effect::Call(Call::PlanImport(
                dialog::wait(model, "reading the file"),
                import_path(given),
            ))));
        }
        // One may be allowed into a namespace and not to list them, so any valid name is taken.
        Verb::Namespace if is_dns_label(given) => {
            model.rescope(if given == "all" { Scope::All } else { Scope::Namespace(given.to_owned()) });
            return Ok(Some(Effect::Observe(model.place.scope.clone())));
        }
        Verb::Namespace => return Err(format!("Name a namespace: {}.", list(&known))),
        Verb::Cluster => {
            let name = chosen("cluster")?;
            model.show_cluster(
                model.all_clusters.keys().find(|id| id.name == name || id.to_string() == name).cloned(),
            );
        }
        Verb::Theme => model.themes.choose(chosen("theme").unwrap_or(given))?,
        Verb::Sort => {
            let name = chosen("column")?;
            SortBy::ALL
                .into_iter()
                .filter(|(found, _)| *found == name)
                .for_each(|(_, by)| model.order = Order { by, reversed: false });
        }
        Verb::Racks => model.rack_label = Some(given.to_owned()).filter(|label| !label.is_empty()),
    }
    model.current.fleet = false;
    Ok(None)
}
