//! The console's modules import one way.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use regex::Regex;

/// The text of each module, without its tests, by its path from the crate's root.
fn read_modules(folder: &Path, module: &str, modules: &mut BTreeMap<String, String>) {
    for entry in folder.read_dir().unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap();
        let inner = if name == "mod" { module.to_owned() } else { format!("{module}::{name}") };
        if path.is_file() {
            let text = std::fs::read_to_string(&path).unwrap();
            modules.insert(inner, text.split("#[cfg(test)]\nmod tests {").next().unwrap().to_owned());
        } else if name != "tests" {
            read_modules(&path, &inner, modules);
        }
    }
}

/// The other modules that this one names, in a `use` or anywhere else.
fn imports_of<'a>(module: &str, modules: &'a BTreeMap<String, String>) -> BTreeSet<&'a str> {
    let paths = Regex::new(r"\b(crate|super|self)((?:::\w+)*)::(?:\{([^}]*)\}|(\w+))").unwrap();
    let mut imported = BTreeSet::new();
    for found in paths.captures_iter(&modules[module]) {
        let root = match &found[1] {
            "self" => module,
            "super" => module.rsplit_once("::").unwrap().0,
            root => root,
        };
        for name in found.get(3).or(found.get(4)).unwrap().as_str().split(',') {
            let Some(name) = name.split_whitespace().next() else { continue };
            let path = format!("{root}{}::{name}::", &found[2]);
            let owners = modules.keys().filter(|known| path.starts_with(&format!("{known}::")));
            imported.extend(owners.map(String::as_str).max_by_key(|owner| owner.len()));
        }
    }
    imported.remove(module);
    imported
}

#[test]
fn modules_import_one_way_and_the_data_knows_no_view() {
    let mut modules = BTreeMap::new();
    read_modules(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src/console"), "crate::console", &mut modules);
    let mut left =
        BTreeMap::from_iter(modules.keys().map(|name| (name.as_str(), imports_of(name, &modules))));
    assert!(left["crate::console::app::actions"].contains("crate::console::dialogs::plans"));

    for (module, imported) in &left {
        let knows = |part: &str| imported.iter().any(|other| other.contains(part));
        let knows_a_view = ["::app", "::panes", "::dialogs", "::widgets", "::view"].into_iter().any(knows);
        assert!(!(module.contains("::data") && knows_a_view), "{module}");
    }
    // Whatever imports nothing that is left cannot be part of a cycle.
    while let Some((&leaf, _)) =
        left.iter().find(|(_, imported)| imported.iter().all(|other| !left.contains_key(other)))
    {
        left.remove(leaf);
    }
    assert!(left.is_empty(), "there is a cycle among {left:#?}");
}
