//! The commands as people are told of them: `--help` with its examples, completions and man pages.

use std::path::Path;

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;

use super::args::Cli;
use super::exit::Exit;
use super::output::{data, note};

const EXAMPLES: &str = include_str!("../../assets/examples/commands.txt");
const NAME: &str = "quorate";

/// kubectl runs a link of this name for `kubectl quorate`.
const PLUGIN: &str = "kubectl-quorate";

pub fn program() -> clap::Command {
    let called = std::env::args_os().next();
    let is_plugin = called.is_some_and(|path| Path::new(&path).ends_with(PLUGIN));
    with_examples(Cli::command(), NAME).bin_name(if is_plugin { "kubectl quorate" } else { NAME })
}

fn with_examples(parent: clap::Command, path: &str) -> clap::Command {
    parent.mut_subcommands(|command| {
        let path = format!("{path} {}", command.get_name());
        let is_own = |line: &&str| {
            line.strip_prefix(&path).is_some_and(|rest| rest.is_empty() || rest.starts_with(' '))
        };
        let examples = Vec::from_iter(EXAMPLES.lines().filter(is_own));
        with_examples(command, &path).after_help(format!("Examples:\n  {}", examples.join("\n  ")))
    })
}

/// The generators would offer the lab's own hidden commands too.
fn for_people() -> clap::Command {
    let whole = with_examples(Cli::command(), NAME);
    clap::Command::new(NAME)
        .version(env!("CARGO_PKG_VERSION"))
        .args(whole.get_arguments())
        .groups(whole.get_groups())
        .subcommands(whole.get_subcommands().filter(|command| !command.is_hide_set()))
}

pub fn completions(shell: Shell) -> Result<Exit> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut for_people(), NAME, &mut script);
    data(String::from_utf8_lossy(&script));
    Ok(Exit::Done)
}

pub fn man(folder: Option<&Path>) -> Result<Exit> {
    let program = with_examples(Cli::command(), NAME).disable_help_subcommand(true);
    if let Some(folder) = folder {
        std::fs::create_dir_all(folder)
            .and_then(|()| clap_mangen::generate_to(program, folder))
            .with_context(|| format!("give a folder that you may write to, not {}", folder.display()))?;
        note(format!("Wrote a page for each command to {}.", folder.display()));
    } else {
        let mut page = Vec::new();
        clap_mangen::Man::new(program).render(&mut page)?;
        data(String::from_utf8_lossy(&page));
    }
    Ok(Exit::Done)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Its words may be placeholders, so only the commands and the flags are looked up.
    fn exists(line: &str) -> bool {
        let mut program = Cli::command();
        program.build();
        let mut command = &program;
        for word in line.split_whitespace().skip(1) {
            let is_literal = word.chars().all(|letter| letter.is_ascii_lowercase() || letter == '-');
            match (command.find_subcommand(word), word.strip_prefix("--")) {
                (Some(inner), _) => command = inner,
                (_, Some(flag))
                    if is_literal && !command.get_arguments().any(|own| own.get_long() == Some(flag)) =>
                {
                    return false;
                }
                // Which command a placeholder stands for cannot be told.
                _ if !is_literal && command.has_subcommands() => break,
                _ if is_literal
                    && !word.starts_with('-')
                    && command.get_positionals().next().is_none()
                    && command.has_subcommands() =>
                {
                    return false;
                }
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
    fn every_example_is_accepted() {
        for line in EXAMPLES.lines() {
            let words = line.split("  # ").next().unwrap().replace("PLAN", "edge-apply-1");
            if let Err(error) = program().try_get_matches_from(words.split(' ')) {
                panic!("{line}\n{error}");
            }
        }
    }

    #[test]
    fn every_command_has_an_example_and_is_in_the_manual() {
        let manual = include_str!("../../docs/cli.md");
        let program = for_people();
        program.clone().debug_assert();
        for command in program.get_subcommands() {
            assert!(manual.contains(&format!("`{}", command.get_name())), "{command}");
            for command in command.get_subcommands().chain([command]) {
                assert!(command.get_after_help().unwrap().to_string().contains(NAME), "{command}");
            }
        }
    }
}
