//! What is typed after `:`: a word of the console's own, or any of the CLI's commands.

use std::collections::BTreeMap;
use std::path::Path;

use clap::error::ErrorKind;
use clap::parser::ValueSource;

use super::actions::{self, READ_ONLY};
use super::verbs::{ALIASES, VERBS, Verb};
use super::{App, help, selection};
use crate::console::dialogs::log::Log;
use crate::console::dialogs::menu::Menu;
use crate::console::dialogs::prompts;
use crate::console::keymap::Command;
use crate::console::message::{Effect, FileCall, Job};
use crate::console::panes::SORT_COLUMNS;
use crate::console::view::{Page, Response};
use crate::drivers::kube::Scope;
use crate::model::components::set;
use crate::model::host::figures::HostService;
use crate::model::ids::{HostId, SetId, is_dns_label};
use crate::model::text::{closest, list};
use crate::ops::tree::{self, Action, Invocation, NAME, TREE, Uses};
use crate::ops::{NO_API, Session};
use crate::render::plan::Tone;

/// In the console only a key approves, so that nothing pasted can.
const ANSWERS: [&str; 4] = ["yes", "propose", "confirm", "emergency"];

pub fn is_allowed(flag: &clap::Arg) -> bool {
    let id = flag.get_id().as_str();
    if flag.is_global_set() { Session::PER_COMMAND.contains(&id) } else { !ANSWERS.contains(&id) }
}

/// Every word that a line can start with.
pub fn first_words() -> Vec<&'static str> {
    let own = VERBS.iter().map(|(name, ..)| *name);
    let aliases = ALIASES.iter().filter_map(|(short, _)| short.split(' ').next());
    let mut seen = std::collections::BTreeSet::new();
    own.chain(subcommands(&TREE)).chain(aliases).filter(|word| seen.insert(*word)).collect()
}

/// The entry of `all` that equals `word`, or else the only one that starts with it.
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

/// What a line starts with, in full, and the rest of it. The verb is given if the line is the console's own.
pub fn split(text: &str) -> Result<(&'static str, &str, Option<Verb>), String> {
    let (word, rest) = text.split_once(' ').unwrap_or((text, ""));
    let name = resolve(word, &first_words(), "command")?;
    let verb = VERBS.iter().find(|(found, ..)| *found == name).map(|(_, _, verb, _)| *verb);
    Ok((name, rest.trim(), verb))
}

/// The CLI's command that a line names, the words that name it, and the words after those.
pub fn find(name: &str, rest: &str) -> Result<(&'static clap::Command, Vec<String>, Vec<String>), String> {
    let mut line = format!("{name} {rest} ");
    if let Some((short, long)) = ALIASES.iter().find(|(short, _)| line.starts_with(short)) {
        line = line.replacen(short, long, 1).replacen("apply -f components/", "apply components/", 1);
    }
    let mut words = shlex::split(&line).ok_or("A quote is not closed.")?;
    let (mut command, mut path) = (&*TREE, Vec::new());
    while let Some(word) = words.first() {
        let mut word = word.as_str();
        if command.is_subcommand_required_set()
            && !word.starts_with('-')
            && command.find_subcommand(word).is_none()
        {
            word = resolve(word, &subcommands(command), "command")?;
        }
        let Some(inner) = command.find_subcommand(word) else { break };
        command = inner;
        path.push(inner.get_name().to_owned());
        words.remove(0);
    }
    if path.is_empty() {
        return Err(format!(":{name} takes no argument."));
    }
    Ok((command, path, words))
}

/// The values that one of the console's own words takes.
pub fn arguments(App { data, themes, .. }: &App, verb: Verb) -> Vec<String> {
    let mut all: Vec<String> = match verb {
        Verb::Namespace => {
            let always = ["all".into(), data.place.home_namespace.clone()];
            data.connection.namespaces.iter().cloned().chain(always).collect()
        }
        Verb::Cluster if data.place.scope == Scope::All => {
            data.all_clusters.keys().map(ToString::to_string).collect()
        }
        Verb::Cluster => data.all_clusters.keys().map(|id| id.name.clone()).collect(),
        Verb::Theme => themes.names(),
        Verb::Sort => SORT_COLUMNS.map(|(name, _)| name.to_owned()).into(),
        Verb::Racks => {
            data.hosts.items.values().take(200).flat_map(|host| host.labels.keys().cloned()).collect()
        }
        Verb::Context => data.connection.contexts.clone(),
        Verb::Logs => {
            let hosts = data.fleet.claimed.iter().map(|host| host.id.name.clone());
            hosts.chain(HostService::all().map(|service| service.to_string())).collect()
        }
        Verb::Key(_) | Verb::Import | Verb::Open => Vec::new(),
    };
    all.sort();
    all.dedup();
    all
}

pub fn execute(app: &mut App, text: &str) -> Result<Option<Response>, String> {
    let (name, given, verb) = split(text)?;
    let is_own = |verb: &Verb| match verb {
        Verb::Key(_) => given.is_empty(),
        Verb::Logs => !given.split(' ').any(|word| word.starts_with('-')),
        _ => true,
    };
    let Some(verb) = verb.filter(is_own) else {
        return operation(app, name, if name == "access" && given.is_empty() { "list" } else { given });
    };
    let known = arguments(app, verb);
    let chosen = |what| resolve(given, &Vec::from_iter(known.iter().map(String::as_str)), what);
    let data = &mut app.data;
    match verb {
        Verb::Key(Command::Help) => return Ok(Some(Response::Show(help::commands(app)))),
        Verb::Key(command) => return Ok(actions::run(app, command)),
        Verb::Import | Verb::Namespace | Verb::Logs if !data.place.has_api => return Err(NO_API.into()),
        Verb::Import if given.is_empty() => return Ok(actions::run(app, Command::Import)),
        Verb::Import => return Ok(Some(Response::Start(prompts::import(given)))),
        Verb::Open if given.is_empty() => return Err("Name the file: :open FILE".into()),
        // In the working folder, `-` is a file and not the keyboard.
        Verb::Open => {
            return Ok(Some(Response::Effect(Effect::File(FileCall::OpenSpec(Path::new(".").join(given))))));
        }
        Verb::Logs => return logs(app, given),
        Verb::Context if known.is_empty() => {
            return Err("No kubeconfig was found, so there are no contexts.".into());
        }
        Verb::Context if given.is_empty() => return Ok(Response::open(Menu::of_contexts(data))),
        Verb::Context => {
            return Ok(Some(Response::Effect(Effect::SwitchContext(chosen("context")?.to_owned()))));
        }
        // A user may have rights in a namespace without the right to list namespaces, so any valid name works.
        Verb::Namespace if is_dns_label(given) => {
            data.rescope(if given == "all" { Scope::All } else { Scope::Namespace(given.to_owned()) });
            app.panes.reset_cursors();
            return Ok(Some(Response::Effect(Effect::Observe(data.place.scope.clone()))));
        }
        Verb::Namespace => return Err(format!("Name a namespace: {}.", list(&known))),
        Verb::Cluster => {
            let name = chosen("cluster")?;
            let found = data.all_clusters.keys().find(|id| id.name == name || id.to_string() == name);
            data.show_cluster(found.cloned());
            app.fleet = None;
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

/// `:logs [HOST,HOST] [SERVICE]`.
fn logs(app: &mut App, given: &str) -> Result<Option<Response>, String> {
    let find = |name: &str| {
        let is_meant = |id: &&HostId| id.name == name || id.to_string() == name;
        let mut found = app.data.hosts.items.keys().filter(is_meant);
        match (found.next(), found.next()) {
            (Some(only), None) => Ok(only.clone()),
            (Some(one), Some(other)) => Err(format!("Which host: {one} or {other}?")),
            (None, _) => Err(format!("There is no host or service {name:?}. Tab lists them.")),
        }
    };
    let hosts = |names: &str| names.split(',').map(find).collect::<Result<Vec<_>, _>>();
    let (named, service) = match Vec::from_iter(given.split_whitespace())[..] {
        [] => (None, None),
        [word]
            if hosts(word).is_err()
                && let Ok(service) = word.parse() =>
        {
            (None, Some(service))
        }
        [names] => (Some(hosts(names)?), None),
        [names, service] => (Some(hosts(names)?), Some(service.parse()?)),
        _ => return Err("Put commas between the hosts, as in :logs node-1,node-2 etcd".into()),
    };
    let hosts = named.or_else(|| selection::selected_hosts(app));
    Ok(hosts.and_then(|hosts| Log::open(hosts, service, &mut app.data)))
}

fn subcommands(command: &clap::Command) -> Vec<&str> {
    command.get_subcommands().map(clap::Command::get_name).collect()
}

fn parse(path: &[String], words: &[String]) -> Result<Invocation, clap::Error> {
    tree::parse(TREE.clone(), [NAME].into_iter().chain(path.iter().chain(words).map(String::as_str)))
}

/// Adds the cluster, host or plan on screen to a command that names none. With marked hosts, it gives the words of one
/// command for each. `None` if a notice says why it cannot.
fn fill_in(
    app: &mut App,
    command: &clap::Command,
    path: &[String],
    given: Vec<String>,
) -> Option<Vec<Vec<String>>> {
    let lacks_more = |words: &[String]| {
        parse(path, words).is_err_and(|error| error.kind() == ErrorKind::MissingRequiredArgument)
    };
    let has = |flag: &str| given.iter().any(|word| word.starts_with(flag));
    let with = |name: &str, namespace: &str| {
        [&[name.to_owned()], &given[..], &["-n".into(), namespace.into()]].concat()
    };
    if ["-n", "--namespace", "-A", "--all-namespaces"].into_iter().any(has) {
        return Some(vec![given]);
    }
    let (data, first) = (&app.data, given.first().map_or("", String::as_str));
    let words = match command.get_positionals().next().map(|argument| argument.get_id().as_str()) {
        Some("name") if let Some(cluster) = data.cluster() => {
            let mut words = with(&cluster.id.name, &cluster.id.namespace);
            if first == cluster.id.name {
                words.remove(0);
            } else if first.starts_with("sipcluster/")
                || set::named(first).is_some()
                || data.all_clusters.keys().any(|id| id.name == first)
            {
                return Some(vec![given]);
            }
            if path == ["replace"] && lacks_more(&words) {
                words.extend(if has("--with") {
                    vec![selection::selected_host(app)?.name.clone()]
                } else {
                    selection::hosts_to_replace(app)?
                });
            }
            if matches!(path[0].as_str(), "patch" | "reboot")
                && !["--host", "--selector", "-l"].into_iter().any(has)
            {
                words.extend(selection::marked(app).iter().map(|host| format!("--host={}", host.name)));
            }
            // Flags such as -f take the cluster's place.
            let needs_none = parse(path, &words).is_err() && parse(path, &given).is_ok();
            Some(if needs_none { given } else { words })
        }
        Some("name")
            if lacks_more(&given)
                && let Some(why) = actions::refusal(app, Command::Backup) =>
        {
            app.data.warn(why)
        }
        Some("host")
            if (path == ["hosts", "label"] && (first.contains('=') || first.ends_with('-')))
                || (path == ["hosts", "remove"] && lacks_more(&given)) =>
        {
            // One plan can edit all the hosts that take the same approvals.
            let mut alike = BTreeMap::<_, Vec<String>>::new();
            for id in selection::selected_hosts(app)? {
                let holder = app.data.hosts.items.get(&id).and_then(|host| host.cluster()).map(str::to_owned);
                alike.entry((id.namespace.clone(), holder)).or_default().push(id.name.clone());
            }
            return Some(
                alike.iter().map(|((namespace, _), names)| with(&names.join(","), namespace)).collect(),
            );
        }
        Some("host") if lacks_more(&given) => {
            let hosts = selection::selected_hosts(app)?;
            return Some(hosts.iter().map(|host| with(&host.to_string(), &host.namespace)).collect());
        }
        Some("plan")
            if lacks_more(&given)
                && let Some(plan) = data.followed_plan() =>
        {
            Some(with(&plan.id.name, &plan.id.namespace))
        }
        _ => Some(given),
    };
    words.map(|words| vec![words])
}

/// Starts one of the CLI's commands.
fn operation(app: &mut App, name: &str, rest: &str) -> Result<Option<Response>, String> {
    let (command, path, given) = find(name, rest)?;
    let each = fill_in(app, command, &path, given).unwrap_or_default();
    let Some(words) = each.first() else { return Ok(None) };
    let invocation = match parse(&path, words) {
        Ok(invocation) => invocation,
        Err(help) if help.kind() == ErrorKind::DisplayHelp => {
            let lines = vec![(Tone::Plain, help.to_string())];
            return Ok(Some(Response::Show(Page::new(path.join(" "), lines))));
        }
        Err(_) if command.is_subcommand_required_set() => {
            return Err(format!("Add one of these to :{name}: {}.", list(subcommands(command))));
        }
        Err(error) => {
            let text = error.to_string();
            let cause = text.split("\n\n").next().unwrap_or_default().split_whitespace();
            return Err(format!("{}\nSee :{} --help", Vec::from_iter(cause).join(" "), path.join(" ")));
        }
    };
    check(app, command, &invocation)?;
    if let Some(name) = words.first().and_then(|first| set::named(first)) {
        let namespace = invocation.global.namespace.as_deref().unwrap_or(app.data.namespace());
        app.data.shown_queue = Some(SetId::new(namespace, name).queue());
    }
    Ok(Some(Response::Start(Job::for_each(&each, |words| [&path[..], words].concat()))))
}

/// Says why a command cannot be used in this console.
fn check(app: &App, command: &clap::Command, invocation: &Invocation) -> Result<(), String> {
    let Invocation { path, uses, matches, action, .. } = invocation;
    let place = &app.data.place;
    if uses.contains(&Uses::Shell) || matches!(action, Action::Local(_)) {
        return Err(format!("`{NAME} {path}` does not work inside the console. Run it in a shell."));
    }
    for flag in command.get_arguments() {
        let (id, long) = (flag.get_id().as_str(), flag.get_long().unwrap_or_default());
        if matches.value_source(id) != Some(ValueSource::CommandLine) {
            continue;
        }
        if ANSWERS.contains(&id) {
            let why = "In the console, you answer with a key after the review.";
            return Err(format!("Leave out --{long}. {why}"));
        } else if !is_allowed(flag) {
            let advice = "Give it when you start Quorate.";
            return Err(format!("--{long} cannot be changed inside the console. {advice}"));
        } else if matches.get_raw(id).into_iter().flatten().any(|value| value == "-") {
            return Err("Standard input is the keyboard here. For a file named -, write ./-".into());
        }
    }
    let (writes, is_embedded) = (uses.contains(&Uses::Writes), uses.contains(&Uses::Embedded));
    if (writes || is_embedded) && !place.has_api {
        Err(NO_API.into())
    } else if writes && place.read_only {
        Err(READ_ONLY.into())
    } else if is_embedded && !place.in_embedded {
        Err("That works only in a console on this machine's embedded API.".into())
    } else {
        Ok(())
    }
}
