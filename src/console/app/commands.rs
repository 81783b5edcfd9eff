//! `:` commands, with completion and history.

use super::{App, actions};
use crate::console::commands::{self, NO_API, Topic, import_path};
use crate::console::dialogs::review::Review;
use crate::console::keymap::{BINDINGS, Command, PaneId};
use crate::console::message::{Call, Effect, Job, Proposal};
use crate::console::panes::SORT_COLUMNS;
use crate::console::view::{Page, Response};
use crate::drivers::kube::Scope;
use crate::model::host::power::{PowerAction, PowerRequest};
use crate::model::ids::is_dns_label;
use crate::model::plan::Intent;
use crate::model::plan::record::HaltAction;
use crate::model::text::{closest, list};
use crate::render::plan::Tone;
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
    Topic(Topic),
    /// A plan that takes flags.
    Flagged(Intent),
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
        ("replace", "[HOST]", Verb::Flagged(Intent::Replace), "Plan to replace a host; --with NEW chooses by which"),
        ("restore", "[BACKUP]", Verb::Flagged(Intent::Restore), "Plan to start etcd anew from a backup, or from the latest"),
        ("recover", "[FLAG]", Verb::Flagged(Intent::Recover), "Plan to get a lost quorum back from a surviving member"),
        ("defrag", "", Key(Command::Plan(Intent::Defragment)), "Plan to defragment the members in turn"),
        ("repair", "", Key(Command::Plan(Intent::Repair)), "Plan to end a NOSPACE alarm"),
        ("upgrade", "FLAG", Verb::Topic(Topic::Upgrade), "Plan to roll to --kubernetes VERSION or --etcd VERSION"),
        ("certs", "", Verb::Topic(Topic::Certs), "Show when each certificate expires, on disk and as served"),
        ("renew", "", Verb::Topic(Topic::Renew), "Plan to issue every host's certificates anew"),
        ("doctor", "", Verb::Topic(Topic::Doctor), "Check the whole cluster; --bundle FILE saves what support needs"),
        ("kubeconfig", "FILE", Verb::Topic(Topic::Kubeconfig), "Save the admin's, or with --user NAME a short-lived one"),
        ("backups", "", Key(Command::Backups), "List the cluster's backups"),
        ("destroy", "", Key(Command::Plan(Intent::Destroy)), "Plan to reset and release every host, and delete the cluster"),
        ("deprovision", "", Key(Command::Plan(Intent::Deprovision)), "The same, and have Metal3 take back the hosts it installed"),
        ("abandon", "", Key(Command::Abandon), "Let plans release the selected host as it is, or take that back"),
        ("balancer", "", Key(Command::Balancer), "Show an HAProxy config for a balancer of your own"),
        ("ssh-config", "", Key(Command::SshConfig), "Show an ssh_config for the cluster's hosts"),
        ("shell", "", Key(Command::Shell), ""),
        ("tunnel", "", Key(Command::Kubectl), ""),
        ("power", "ACTION", Verb::Power, "The selected host's power: status, on, off or reboot"),
        ("bundle", "FILE", Verb::Topic(Topic::Bundle), "Pack programs for a site with no internet"),
        ("access", "ACTION", Verb::Topic(Topic::Access), "list, add USER --role ROLE, or remove USER"),
        ("state", "ACTION", Verb::Topic(Topic::State), "export FILE or import FILE, with every cluster's keys"),
        ("components", "[ACTION]", Verb::Topic(Topic::Components), "How they stand; show, apply, destroy or kubeconfig for a set"),
        ("hosts", "", Key(Command::Focus(PaneId::Hosts)), ""),
        ("roles", "", Key(Command::Focus(PaneId::Roles)), ""),
        ("etcd", "", Key(Command::Focus(PaneId::Etcd)), ""),
        ("tasks", "", Key(Command::Focus(PaneId::Tasks)), ""),
        ("plans", "", Key(Command::Queue), ""),
        ("history", "", Key(Command::History), ""),
        ("new", "", Key(Command::NewCluster), ""),
        ("edit", "", Key(Command::EditCluster), ""),
        ("schedule", "", Key(Command::Plan(Intent::Schedule)), ""),
        ("bootstrap", "", Key(Command::Plan(Intent::Bootstrap)), ""),
        ("apply", "", Verb::Flagged(Intent::Apply), ""),
        ("backup", "", Key(Command::Plan(Intent::Backup)), ""),
        ("logset", "", Key(Command::FoundLogSet), ""),
        ("pause", "", Key(Command::Halt(HaltAction::Pause)), ""),
        ("cancel", "", Verb::Cancel, ""),
        ("retry", "", Key(Command::Retry), ""),
        ("help", "", Key(Command::Help), ""),
        ("quit", "", Key(Command::Quit), ""),
    ]
};

fn usage() -> Vec<String> {
    let (alike, own): (Vec<_>, Vec<_>) = VERBS.iter().copied().partition(|(.., help)| help.is_empty());
    let mut lines = align(
        own.into_iter().map(|(name, argument, _, help)| [format!(":{name} {argument}"), help.to_owned()]),
    );
    lines.push(format!("Also :{}", alike.into_iter().map(|(name, ..)| name).collect::<Vec<_>>().join(", :")));
    lines
}

fn arguments(App { data, themes, .. }: &App, verb: Verb) -> Vec<String> {
    let mut all: Vec<String> = match verb {
        Verb::Namespace => data
            .connection
            .namespaces
            .iter()
            .map(String::as_str)
            .chain(["all", &data.place.home_namespace])
            .map(str::to_owned)
            .collect(),
        Verb::Cluster => data
            .all_clusters
            .keys()
            .map(|id| if data.place.scope == Scope::All { id.to_string() } else { id.name.clone() })
            .collect(),
        Verb::Theme => themes.names(),
        Verb::Sort => SORT_COLUMNS.map(|(name, _)| name.to_owned()).into(),
        Verb::Racks => {
            data.hosts.items.values().take(200).flat_map(|host| host.labels.keys().cloned()).collect()
        }
        Verb::Power => POWER.map(|(name, _)| name.to_owned()).into(),
        Verb::Topic(topic) => topic.actions().iter().map(|action| (*action).to_owned()).collect(),
        Verb::Flagged(intent) => {
            let held = data.hosts.items.values().filter(|host| intent == Intent::Replace && data.holds(host));
            held.map(|host| host.id.name.as_str())
                .chain(commands::flags(intent).iter().copied())
                .map(str::to_owned)
                .collect()
        }
        Verb::Cancel => data.plans.unreadable.keys().map(|id| id.name.clone()).collect(),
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
pub fn completions(app: &App) -> Vec<String> {
    let typed = app.command_line.stem();
    match typed.split_once(' ') {
        None => VERBS
            .iter()
            .filter(|(name, ..)| name.starts_with(typed))
            .map(|(name, argument, ..)| format!("{name}{}", if argument.is_empty() { "" } else { " " }))
            .collect(),
        Some((word, begun)) => {
            let all = verb(word).map(|verb| arguments(app, verb)).unwrap_or_default();
            all.iter()
                .filter(|argument| argument.starts_with(begun.trim_start()))
                .map(|argument| format!("{word} {argument}"))
                .collect()
        }
    }
}

pub fn execute(app: &mut App, text: &str) -> Result<Option<Response>, String> {
    let (word, given) = text.split_once(' ').map_or((text, ""), |(word, rest)| (word, rest.trim()));
    let verb = verb(word)?;
    let known = arguments(app, verb);
    let chosen = |what| resolve(given, &known.iter().map(String::as_str).collect::<Vec<_>>(), what);
    let data = &mut app.data;
    match verb {
        Verb::Key(_) if !given.is_empty() => {
            return Err(format!(":{word} takes no argument. It acts on the cluster that is shown."));
        }
        Verb::Key(Command::Help) => return Ok(Some(Response::Show(help()))),
        Verb::Key(command) => return Ok(actions::run(app, command)),
        Verb::Cancel if given.is_empty() => return Ok(actions::run(app, Command::Halt(HaltAction::Cancel))),
        // No pane can show such a plan, and it blocks every other.
        Verb::Cancel => {
            let name = chosen("unreadable plan")?;
            if let Some(id) = data.plans.unreadable.keys().find(|id| id.name == name).cloned() {
                return Ok(Response::open(Review::new(Proposal::Cancel(id), data)));
            }
        }
        Verb::Flagged(intent) => {
            actions::refusal(app, Command::Plan(intent)).map_or(Ok(()), Err)?;
            return Ok(match (intent, commands::options(intent, given)?) {
                (Intent::Replace, options) => actions::replace_selected(app, options),
                (_, options) => actions::plan_cluster(&app.data, intent, options),
            });
        }
        Verb::Topic(topic) => {
            let no_cluster = actions::refusal(app, Command::Backups);
            let request = commands::request(&mut app.data, topic, given, no_cluster)?;
            return Ok(Some(Response::Start(Job::Typed(Box::new(request)))));
        }
        Verb::Import | Verb::Namespace | Verb::Power if !data.place.has_api => return Err(NO_API.into()),
        Verb::Power => {
            let name = chosen("power action")?;
            let host = app.panes.selected_host(data)?;
            let Some((_, Some((action, hard)))) = POWER.into_iter().find(|(found, _)| *found == name) else {
                data.notice.set(Tone::Plain, format!("Reading the power of {}…", host.name));
                return Ok(actions::call(Call::PowerStatus(host)));
            };
            return Ok(Some(Response::Start(Job::Power(PowerRequest { host, action, hard }))));
        }
        Verb::Import if given.is_empty() => return Ok(actions::run(app, Command::Import)),
        Verb::Import => return Ok(Some(Response::Start(Job::Import(import_path(given))))),
        // One may be allowed into a namespace and not to list them, so any valid name is taken.
        Verb::Namespace if is_dns_label(given) => {
            data.rescope(if given == "all" { Scope::All } else { Scope::Namespace(given.to_owned()) });
            app.panes.reset_cursors();
            return Ok(Some(Response::Effect(Effect::Observe(data.place.scope.clone()))));
        }
        Verb::Namespace => return Err(format!("Name a namespace: {}.", list(&known))),
        Verb::Cluster => {
            let name = chosen("cluster")?;
            data.show_cluster(
                data.all_clusters.keys().find(|id| id.name == name || id.to_string() == name).cloned(),
            );
        }
        Verb::Theme => app.themes.choose(chosen("theme").unwrap_or(given))?,
        Verb::Sort => {
            let name = chosen("column")?;
            let column = SORT_COLUMNS.iter().position(|(found, _)| *found == name).unwrap_or_default();
            return Ok(actions::run(app, Command::SortBy(column)));
        }
        Verb::Racks => {
            data.choices.rack_label = Some(given.to_owned()).filter(|label| !label.is_empty());
            data.current.fleet = false;
        }
    }
    Ok(None)
}

pub fn help() -> Page {
    let keys = align(BINDINGS.iter().map(|binding| [binding.label.to_owned(), binding.help.to_owned()]));
    let plain = |lines: Vec<String>| lines.into_iter().map(|line| (Tone::Plain, line));
    let between = [(Tone::Plain, String::new()), (Tone::Heading, "Commands".to_owned())];
    Page::new("Keys", plain(keys).chain(between).chain(plain(usage())).collect())
}
