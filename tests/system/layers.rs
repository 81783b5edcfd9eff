//! Imports point one way, and the pure layers stay pure.

use std::fs;
use std::path::{Path, PathBuf};

/// A layer may use only those after it.
const LAYERS: [&str; 14] = [
    "cli",
    "console",
    "ops",
    "lab",
    "engine",
    "planner",
    "drivers",
    "render",
    "hostconf",
    "spec",
    "interop",
    "manifests",
    "parse",
    "model",
];
/// These point down the list, and are forbidden all the same. The planner does no I/O, and the lab decides nothing.
const APART: [(&str, &str); 2] = [("planner", "drivers"), ("lab", "planner")];
const PURE: [&str; 8] = ["planner", "render", "hostconf", "spec", "interop", "manifests", "parse", "model"];
const IMPURE: [&str; 9] = [
    "tokio::",
    "kube::",
    "ratatui::",
    "std::fs",
    "std::process",
    "std::env",
    "::now()",
    "HashMap",
    "HashSet",
];

/// Only these parse a command line or know of a terminal.
const FRONT: [&str; 3] = ["cli", "console", "ops"];
const MOST_ENTRIES: usize = 25;

/// The product code under `dir`, without its tests.
fn sources(dir: &Path) -> Vec<(PathBuf, String)> {
    let paths = dir.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let read = |path: PathBuf| {
        if path.is_dir() {
            return sources(&path);
        }
        let text = fs::read_to_string(&path).unwrap();
        vec![(path, text.split("#[cfg(test)]\nmod tests {").next().unwrap().to_owned())]
    };
    paths.filter(|path| path.file_stem().is_some_and(|name| name != "tests")).flat_map(read).collect()
}

fn src() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

fn folders(dir: &Path) -> Vec<PathBuf> {
    dir.read_dir().unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_dir()).collect()
}

#[test]
fn layers_import_only_downwards() {
    for folder in folders(&src()) {
        let layer = folder.file_name().unwrap().to_str().unwrap();
        let position = LAYERS.iter().position(|known| *known == layer);
        let allowed = &LAYERS[position.unwrap_or_else(|| panic!("{layer} has no place among the layers"))..];
        for (path, text) in sources(&folder) {
            for rest in text.split("crate::").skip(1) {
                let used = rest.split(|c: char| !c.is_alphabetic()).next().unwrap();
                let is_allowed = allowed.contains(&used) && !APART.contains(&(layer, used));
                assert!(is_allowed, "{} uses {used:?}", path.display());
            }
            if !FRONT.contains(&layer) {
                let used =
                    ["clap::", "crossterm::", "ratatui::"].into_iter().find(|name| text.contains(name));
                assert_eq!(used, None, "{}", path.display());
            }
            if PURE.contains(&layer) {
                assert_eq!(IMPURE.iter().find(|word| text.contains(**word)), None, "{}", path.display());
            }
        }
    }
}

/// `cli` and `ops` have a file for each command, and so grow with the product.
#[test]
fn no_other_folder_has_more_entries_than_can_be_taken_in() {
    let mut left = folders(&src());
    left.retain(|folder| !folder.ends_with("cli") && !folder.ends_with("ops"));
    while let Some(folder) = left.pop() {
        let entries = folder.read_dir().unwrap().count();
        assert!(entries <= MOST_ENTRIES, "{} has {entries} entries. Group them", folder.display());
        left.extend(folders(&folder));
    }
}
