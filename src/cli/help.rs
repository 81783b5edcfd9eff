//! Generates shell completions and man pages from the tree of commands.

use std::path::Path;

use anyhow::{Context, Result};
use clap_complete::Shell;

use super::output::{data, note};
use crate::ops::tree::{NAME, TREE};

/// kubectl runs a link of this name for `kubectl quorate`.
const PLUGIN: &str = "kubectl-quorate";

pub fn program() -> clap::Command {
    let is_plugin = std::env::args_os().next().is_some_and(|path| Path::new(&path).ends_with(PLUGIN));
    TREE.clone().bin_name(if is_plugin { "kubectl quorate" } else { NAME })
}

pub fn completions(shell: Shell) {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut TREE.clone(), NAME, &mut script);
    data(String::from_utf8_lossy(&script));
}

pub fn man(folder: Option<&Path>) -> Result<()> {
    let program = TREE.clone().disable_help_subcommand(true);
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
    Ok(())
}
