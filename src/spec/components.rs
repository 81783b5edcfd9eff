//! Checks `components`. A stored spec may name nothing on the engine's machine.

use std::collections::BTreeSet;

use jiff::SignedDuration;
use serde::Deserialize;

use super::{is_web_url, schema};
use crate::manifests::{kinds, parts, reading};
use crate::model::components::spec::{Builtin, Chart, Source, flatten, in_order, resolve};
use crate::model::ids::{DNS_LABEL_RULE, Digest, is_dns_label, is_object_name, is_plain_url};
use crate::model::text::{abridged, closest, list};
use crate::parse::checker::{Checker, Field, Mistake};
use crate::parse::object::without_nulls;

const SOURCES: [&str; 6] = ["manifests", "helm", "builtin", "objects", "rendered", "missing"];
const MOST_COMPONENTS: usize = 500;
/// Each compares a name with those of all components.
const MOST_GUESSES: usize = 20;

fn is_word(text: &str) -> bool {
    let has_a_break = text.contains(|c: char| c.is_whitespace() || c.is_control());
    !text.is_empty() && !text.starts_with('-') && !has_a_break
}

fn is_flag_name(text: &str) -> bool {
    is_word(text) && !text.contains(['=', ','])
}

impl Checker {
    /// `has_addons` says that the built-in ones are there without being listed.
    pub fn components(&mut self, at: &Field, parent: &str, has_addons: bool) {
        let mut names = BTreeSet::new();
        for item in self.items(at) {
            let known = self.mistakes.len();
            let (at, rule) = (item.child("name"), format!("a name: {DNS_LABEL_RULE}"));
            self.text_that(&at, is_dns_label, &rule);
            self.text_that(&item.child("namespace"), is_dns_label, &rule);
            let name = at.json().as_str().unwrap_or_default();
            if !name.is_empty() && !names.insert(name) {
                self.wrong(&at, format!("there is a component {name} already"));
            }
            let name = abridged(name);
            let path = if parent.is_empty() { name } else { format!("{parent}/{name}") };
            let fields = &schema::component()["properties"];
            let has_a_typo = self.mistakes.len() > known
                || at.value.is_none()
                || item.keys().iter().any(|key| fields[key].is_null());
            self.source(&item, &path, has_addons, has_a_typo);
            self.settings(&item);
            self.components(&item.child("children"), &path, has_addons);
        }
    }

    fn source(&mut self, at: &Field, path: &str, has_addons: bool, has_a_typo: bool) {
        let given: Vec<_> = SOURCES.into_iter().filter(|key| at.child(key).value.is_some()).collect();
        let given = if given == ["rendered", "missing"] { vec!["rendered"] } else { given };
        let stands_alone = at.child("children").value.is_some()
            || at.child("enabled").value == Some(&false.into())
            || (has_addons && Builtin::named(path).is_some());
        if given.is_empty() && !stands_alone && !has_a_typo {
            self.wrong(at, "has nothing to install; give manifests, helm, builtin, objects or children");
        } else if given.len() > 1 {
            self.wrong(at, format!("has {}; give one, and make the others children", list(given)));
        }
        let (builtin, names) = (at.child("builtin"), Builtin::ALL.map(Builtin::name));
        if let Some(name) = self.text(&builtin) {
            if !names.contains(&name) {
                self.wrong(&builtin, format!("there is no built-in {name:?}; there are {}", list(names)));
            } else if !has_addons {
                self.wrong(&builtin, "a built-in component can be used only in a QuorateCluster");
            }
        }
        let exposed = "whoever may see the spec could read this Secret; put it in a file under manifests";
        for item in self.items(&at.child("objects")) {
            match reading::identify(item.json()) {
                Err((field, why)) => self.wrong(&field.split('.').fold(item, |at, key| at.child(key)), why),
                Ok(id) if kinds::is_secret(&id) => self.wrong(&item, exposed),
                Ok(_) => {}
            }
        }
        self.rendered(&at.child("rendered"));

        let (files, helm) = (at.child("manifests"), at.child("helm"));
        let Some(local) = [&files, &helm].into_iter().find(|field| field.value.is_some()) else { return };
        if !self.is_a_file {
            return self
                .wrong(local, "an engine reads no files or charts; apply the spec from a file with -f");
        }
        let manifests = files.json().as_str().map_or_else(|| self.texts(&files), |one| vec![one.into()]);
        let chart = self.chart(&helm);
        if manifests.is_empty() && files.json().is_array() {
            self.wrong(&files, "names no file or folder");
        }
        self.sources.push(Source { component: path.to_owned(), field: local.path.clone(), manifests, chart });
    }

    pub fn rendered(&mut self, at: &Field) {
        let is_digest = |sum: &str| sum.parse::<Digest>().is_ok();
        self.text_that(&at.child("sha256"), is_digest, "the checksum that Quorate wrote");
    }

    fn texts(&mut self, at: &Field) -> Vec<String> {
        self.items(at).iter().filter_map(|item| self.text(item)).map(str::to_owned).collect()
    }

    fn chart(&mut self, at: &Field) -> Option<Chart> {
        let is_path =
            |text: &str| !text.is_empty() && !text.contains("://") && !text.contains(char::is_control);
        let is_chart = |text: &str| is_path(text) || is_plain_url(text, &["https", "http", "oci"]);
        self.text_that(&at.child("chart"), is_chart, "a path, REPO/NAME, or a URL with no login");
        self.text_that(&at.child("version"), is_word, "a version, such as 1.2.3");
        self.text_that(&at.child("repo"), is_web_url, "a URL with no login");
        self.text_that(&at.child("release"), is_dns_label, &format!("a name: {DNS_LABEL_RULE}"));
        // It may be a password, which a complaint about its type would quote.
        if at.child("values").value.is_some_and(|values| !values.is_object()) {
            self.wrong(&at.child("values"), "expected a map");
        }
        // To Helm a null removes a default, so the values keep theirs.
        let values = at.child("values").value.cloned();
        Chart::deserialize(without_nulls(at.value?)).ok().map(|chart| Chart { values, ..chart })
    }

    fn settings(&mut self, at: &Field) {
        let is_time = |text: &str| {
            text.parse().is_ok_and(|time: SignedDuration| (1..=86_400).contains(&time.as_secs()))
        };
        self.text_that(&at.child("timeout"), is_time, "a length of time up to 24h, such as 90s or 5m");
        self.text_that(&at.child("workload"), is_object_name, "the name of one of its workloads");
        let images = at.child("images");
        for key in self.keys(&images) {
            self.text_that(&images.child(key), is_word, "an image, such as example.org/app:1.2");
        }
        for map in [at.child("featureGates"), at.child("extraArgs")] {
            for key in self.keys(&map).into_iter().filter(|key| !is_flag_name(key)) {
                self.wrong(&map.child(key), "give the name alone, without dashes before it");
            }
        }
        for item in self.items(&at.child("certificates")) {
            self.text_that(&item.child("service"), is_dns_label, "the name of a Service");
            self.text_that(&item.child("secret"), is_object_name, "a name for the Secret");
        }
    }

    /// Checks the components as a whole, if each is valid by itself.
    pub fn dependencies(&mut self, at: &Field, has_addons: bool) {
        if self.mistakes.iter().any(|mistake| mistake.field.starts_with(&at.path)) {
            return;
        }
        let Ok(components) = Vec::deserialize(without_nulls(at.json())) else { return };
        if flatten(&components).len() > MOST_COMPONENTS {
            return self.wrong(at, format!("has more than {MOST_COMPONENTS} components"));
        }
        let components = if has_addons { parts::with_addons(&components) } else { components };
        let all = flatten(&components);
        let paths = || all.iter().map(|placed| placed.path.as_str());
        let (known, mut guesses) = (BTreeSet::from_iter(paths()), 0..MOST_GUESSES);
        let mut wrong = |field: String, message: String| self.mistakes.push(Mistake { field, message });
        for placed in &all {
            for (index, name) in placed.spec.depends_on.iter().enumerate() {
                if resolve(name, &placed.path, |path| known.contains(path)).is_none() {
                    let guess = guesses.next().and_then(|_| closest(&abridged(name), paths()));
                    let advice = match guess {
                        Some(guess) => format!("did you mean {guess:?}?"),
                        None => format!("there are {}", list(paths())),
                    };
                    let field = format!("{}.dependsOn[{index}]", placed.field);
                    wrong(field, format!("there is no component {name:?}; {advice}"));
                }
            }
        }
        let needs: Vec<_> = all.iter().map(|placed| parts::needs(placed, &all)).collect();
        let needs = needs.iter().map(|needs| needs.iter().map(String::as_str).collect());
        if let Err(cycle) = in_order(&Vec::from_iter(paths().zip(needs))) {
            let blamed =
                all.iter().find(|it| cycle.contains(&it.path.as_str()) && !it.spec.depends_on.is_empty());
            let field =
                blamed.map_or("spec.components".into(), |placed| format!("{}.dependsOn", placed.field));
            wrong(field, format!("these wait for each other: {}", cycle.join(" → ")));
        }
    }
}
