//! The manual's links, and the source's references to it, lead somewhere.

use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

fn files(path: PathBuf) -> Vec<PathBuf> {
    if path.is_file() {
        return vec![path];
    }
    path.read_dir().unwrap().flat_map(|entry| files(entry.unwrap().path())).collect()
}

fn has_heading(page: &Path, anchor: &str) -> bool {
    let text = fs::read_to_string(page).unwrap();
    text.lines().filter(|line| line.starts_with('#')).any(|line| {
        let heading = line.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-");
        heading.replace(|c: char| !c.is_alphanumeric() && c != '-', "") == anchor
    })
}

#[test]
fn every_link_leads_to_a_page_and_a_heading() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let link = Regex::new(r"\]\(([^):#]*)(?:#([^)]*))?\)").unwrap();
    let mut links = 0;
    for page in ["docs", "README.md", "CHANGELOG.md"].into_iter().flat_map(|name| files(root.join(name))) {
        for found in link.captures_iter(&fs::read_to_string(&page).unwrap()) {
            let target = if found[1].is_empty() { page.clone() } else { page.with_file_name(&found[1]) };
            let is_there =
                target.exists() && found.get(2).is_none_or(|anchor| has_heading(&target, anchor.as_str()));
            assert!(is_there, "{} links to {}", page.display(), &found[0]);
            links += 1;
        }
    }
    assert!(links > 100, "only {links} links were found");
}

#[test]
fn every_page_that_the_source_names_exists() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let page = Regex::new(r"\bdocs/[a-z/-]+\.md").unwrap();
    for source in ["src", "assets"].into_iter().flat_map(|name| files(root.join(name))) {
        for found in page.find_iter(&String::from_utf8_lossy(&fs::read(&source).unwrap())) {
            assert!(root.join(found.as_str()).exists(), "{} names {}", source.display(), found.as_str());
        }
    }
}
