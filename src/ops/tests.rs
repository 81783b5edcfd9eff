//! The tree of commands: its help, its examples, and the reference page that is made from it.

use std::collections::BTreeSet;
use std::path::Path;

use clap::{Arg, Command, FromArgMatches};

use super::tree::{EXAMPLES, Invocation, JOBS, TREE, parse};
use super::{Global, replace, restore};
use crate::model::plan::options::PlanOptions;
use crate::model::text::list;

fn parsed(line: &str) -> Result<Invocation, String> {
    parse(TREE.clone(), line.split_whitespace()).map_err(|error| error.to_string())
}

fn help(path: &str) -> String {
    parsed(&format!("quorate {path} --help")).err().unwrap()
}

/// Its words may be placeholders, so only the commands and the flags are looked up.
fn exists(line: &str) -> bool {
    let mut program = TREE.clone();
    program.build();
    let has_flag = |of: &Command, flag: &str| of.get_arguments().any(|own| own.get_long() == Some(flag));
    let mut command = &program;
    for word in line.split_whitespace().skip(1) {
        let is_literal = word.chars().all(|letter| letter.is_ascii_lowercase() || letter == '-');
        let wants_a_command = command.get_positionals().next().is_none() && command.has_subcommands();
        match (command.find_subcommand(word), word.strip_prefix("--")) {
            (Some(inner), _) => command = inner,
            (_, Some(flag)) if is_literal && !has_flag(command, flag) => return false,
            // Which command a placeholder stands for cannot be told.
            _ if !is_literal && command.has_subcommands() => break,
            _ if is_literal && !word.starts_with('-') && wants_a_command => return false,
            _ => {}
        }
    }
    true
}

#[test]
fn every_command_that_a_message_or_the_manual_advises_exists_with_its_flags() {
    assert!(!exists("quorate upgrade x --with y") && !exists("quorate etcd mend x"));
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let (mut paths, mut seen) =
        (Vec::from(["src", "docs", "assets/manifests"].map(|folder| root.join(folder))), 0);
    while let Some(path) = paths.pop() {
        if path.is_dir() {
            paths.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
            continue;
        }
        let text = std::fs::read_to_string(&path).unwrap();
        for (at, _) in text.match_indices("`quorate ") {
            let line = text[at + 1..].split(['`', '\n', '"']).next().unwrap();
            assert!(exists(line), "{}: {line}", path.display());
            seen += 1;
        }
    }
    assert!(seen > 200, "{seen}");
}

#[test]
fn every_command_has_an_example_and_every_example_is_accepted() {
    TREE.clone().debug_assert();
    let helps = String::from_iter(JOBS.iter().flat_map(|(_, entries)| entries).map(|entry| {
        let examples = command(entry.path).get_after_help().unwrap().to_string();
        examples.strip_prefix("Examples:\n").unwrap().to_owned() + "\n"
    }));
    assert!(EXAMPLES.lines().all(|line| helps.contains(line)));
    for line in helps.lines() {
        let words = line.split("  # ").next().unwrap().replace("PLAN", "edge-apply-1");
        assert_eq!(parsed(&words).err(), None, "{line}");
    }
}

#[test]
fn the_help_fits_on_80_lines_of_80_columns() {
    let help = help("");
    assert!(help.lines().count() <= 80 && help.lines().all(|line| line.len() <= 80), "{help}");
    assert!(TREE.get_subcommands().all(|command| help.contains(&format!("\n  {} ", command.get_name()))));
}

#[test]
fn a_shared_flag_shows_only_where_it_is_used_and_parses_everywhere() {
    for (flag, user, other) in [
        ("--karmada-crds", "apply", "status"),
        ("--etcd-releases", "bundle", "plans"),
        ("--backups", "etcd restore", "etcd members"),
        ("--all-namespaces", "hosts", "hosts import"),
        ("--kubeconfig", "plans", "convert"),
        ("--gce-project", "console", ""),
    ] {
        assert!(help(user).contains(flag) && !help(other).contains(flag), "{flag}");
    }
    let flags = "--kubeconfig k --context c -n n -A --read-only -o json --binaries b --ssh-config s --backups b \
        --backup-passphrase-file p --target-cluster t --target-kubeconfig k --karmada-crds c --kubernetes-releases u \
        --etcd-releases u --runtime-releases u --helm-releases u --step-timeout 7 --expires-in 1h --verbose";
    for line in ["", "schema", "lab down", "hosts", "certs renew edge", "power off a", "etcd members edge"] {
        for line in [format!("quorate {flags} {line}"), format!("quorate {line} {flags}")] {
            let Global { step_timeout, read_only, karmada_crds, .. } = parsed(&line).unwrap().global;
            assert!(step_timeout == 7 && read_only && karmada_crds.is_some(), "{line}");
        }
    }
    assert!(parsed("quorate --endpoints e --volumes v --cluster c").is_ok());
    assert!(parsed("quorate -f x plan").is_err() && parsed("quorate --theme x hosts").is_err());
}

#[test]
fn flags_become_a_plans_options() {
    let matches = |line| parsed(line).unwrap().matches;
    let replace =
        replace::Replace::from_arg_matches(&matches("quorate replace edge a --with d --relax-spread"));
    let with =
        PlanOptions { with: Some("d".into()), relax_spread: true, ..PlanOptions::replacing(["a".into()]) };
    assert_eq!(replace.unwrap().options(), with);
    let restore =
        restore::Restore::from_arg_matches(&matches("quorate etcd restore edge edge-1 --abandon a,b"));
    let restore = restore.unwrap().options();
    assert_eq!((restore.backup.unwrap().as_str(), restore.abandoned.len()), ("edge-1", 2));
}

fn command(path: &str) -> &'static Command {
    path.split(' ').fold(&*TREE, |command, name| command.find_subcommand(name).unwrap())
}

fn usage(flag: &Arg) -> String {
    let value = flag.get_value_names().map_or(String::new(), |names| names[0].to_string());
    let short = flag.get_short().map(|short| format!("-{short}, ")).unwrap_or_default();
    match flag.get_long() {
        Some(long) if flag.get_action().takes_values() => format!("{short}--{long} {value}"),
        Some(long) => format!("{short}--{long}"),
        None if flag.is_required_set() => value,
        None => format!("[{value}]"),
    }
}

fn item(flag: &Arg) -> String {
    let mut facts = Vec::from_iter(flag.get_help().map(ToString::to_string));
    if flag.get_action().takes_values() {
        let choices = list(flag.get_possible_values().iter().map(|value| value.get_name()));
        if !choices.is_empty() && !flag.is_hide_possible_values_set() {
            facts.push(format!("One of {choices}"));
        }
        // The architecture's default is that of the machine.
        if let [default] = flag.get_default_values()
            && !flag.is_hide_default_value_set()
            && flag.get_id() != "architecture"
        {
            facts.push(format!("[default: {}]", default.display()));
        }
    }
    if facts.is_empty() { String::new() } else { format!("- `{}`: {}\n", usage(flag), facts.join(" ")) }
}

#[test]
fn the_reference_page_is_current() {
    let mut page = String::from(
        "# Commands\n\n<!-- Generated: run `UPDATE_DOCS=1 cargo test --lib reference`. -->\n\n\
         Every command takes the [general flags](#general), and lists the other groups of [shared flags](#shared-flags) \
         that it uses. `--help` adds examples. [Settings, exit codes and JSON](command-line.md) has the common rules.\n",
    );
    let mut shared = Vec::<(&str, String)>::new();
    for (job, entries) in &*JOBS {
        page += &format!("\n## {job}\n");
        for (path, command) in entries.iter().map(|entry| (entry.path, command(entry.path))) {
            if command.is_subcommand_required_set() {
                continue;
            }
            let words = String::from_iter(command.get_positionals().map(|word| format!(" {}", usage(word))));
            let about =
                command.get_long_about().or(command.get_about()).unwrap().to_string().replace("\n\n", ". ");
            page += &format!("\n### `{path}{words}`\n\n{}.", about.trim_end_matches('.'));
            page.extend(command.get_visible_aliases().map(|alias| format!(" Alias: `{alias}`.")));
            let (mut own, mut groups) = (String::new(), BTreeSet::new());
            for flag in command.get_arguments().filter(|flag| !flag.is_hide_set()) {
                match flag.get_help_heading() {
                    Some(group) => {
                        groups.insert(if flag.get_id() == "all_namespaces" { "`-A`" } else { group });
                        shared.push((group, item(flag)));
                    }
                    None if flag.get_help().is_some_and(|help| help.to_string() == "The cluster") => {}
                    None => own += &item(flag),
                }
            }
            groups.remove("General");
            if !groups.is_empty() {
                page += &format!(" Shared: {}.", Vec::from_iter(groups).join(", "));
            }
            page += &if own.is_empty() { "\n".into() } else { format!("\n\n{own}") };
        }
    }
    page += "\n## Shared flags\n";
    for group in BTreeSet::from_iter(shared.iter().map(|(group, _)| group)) {
        page += &format!("\n### {group}\n\n");
        let mut seen = BTreeSet::new();
        for (of, item) in &shared {
            if of == group && seen.insert(item) {
                page += item;
            }
        }
    }
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/reference/commands.md");
    if std::env::var("UPDATE_DOCS").is_ok_and(|value| value == "1") {
        std::fs::write(path, &page).unwrap();
    }
    let is_current = std::fs::read_to_string(path).unwrap() == page;
    assert!(is_current, "{path} is out of date. Run this with UPDATE_DOCS=1");
    assert!(page.split_whitespace().count() <= 3700);
}
