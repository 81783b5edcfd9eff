//! Checks `files` in a spec.

use std::collections::BTreeSet;

use crate::model::ids::is_object_name;
use crate::model::program::Program;
use crate::model::spec::files::{
    MOST_BYTES, MOST_FILES, has_private_key, is_within, own_service, path_fault, permissions,
};
use crate::model::text::{abridged, list};
use crate::parse::checker::{Checker, Field, strings};

/// Why a text cannot be the content of a file in a spec.
pub fn content_fault(text: &str) -> Option<&'static str> {
    if has_private_key(text) {
        Some(
            "has a private key, and every viewer can read a spec; put it in a Secret, and name that under secret",
        )
    } else {
        text.contains('\0').then_some("is not text; put it in a Secret, and name that under secret")
    }
}

pub fn too_much(bytes: usize) -> Option<String> {
    (bytes > MOST_BYTES)
        .then(|| format!("hold more than {} KiB in all; put the large ones in Secrets", MOST_BYTES >> 10))
}

fn is_other_unit(name: &str) -> bool {
    let is_plain = |stem: &str| {
        stem.starts_with(|c: char| c.is_ascii_alphanumeric())
            && stem.chars().all(|c| c.is_ascii_alphanumeric() || "._@-".contains(c))
    };
    name == "containerd"
        || name.strip_suffix(".service").is_some_and(|stem| is_plain(stem) && !stem.starts_with("quorate-"))
}

impl Checker {
    pub(super) fn files(&mut self, spec: &Field) {
        let (at, roles) = (spec.child("files"), spec.child("roles"));
        let files = self.items(&at);
        if files.len() > MOST_FILES {
            return self.wrong(&at, format!("has {} files, and the limit is {MOST_FILES}", files.len()));
        }
        let mut groups = vec!["controlPlane"];
        groups.extend(roles.child("worker").value.map(|_| "worker"));
        groups.extend(roles.child("pools").keys());
        let mut earlier: Vec<(&str, BTreeSet<&str>)> = Vec::new();
        for file in &files {
            self.file_content(file);
            for role in self.items(&file.child("roles")) {
                let known = format!("among this spec's roles and pools: {}", groups.join(", "));
                self.quoted_that(&role, |name| groups.contains(&name), &known);
            }
            for name in self.items(&file.child("restarts")) {
                let known = format!(
                    "{}, containerd, or another unit such as chrony.service",
                    list(Program::SERVICES)
                );
                self.quoted_that(&name, |name| own_service(name).is_some() || is_other_unit(name), &known);
            }
            let at = file.child("path");
            let Some(path) = self.text(&at) else { continue };
            let given = strings(file.child("roles").json());
            let own = BTreeSet::from_iter(if given.is_empty() { groups.clone() } else { given });
            let clashes = |(other, theirs): &&(&str, BTreeSet<&str>)| {
                (is_within(path, other) || is_within(other, path)) && !own.is_disjoint(theirs)
            };
            let is_mirrors = ["_default", "docker.io", "registry.k8s.io"]
                .iter()
                .any(|registry| path == format!("/etc/containerd/certs.d/{registry}/hosts.toml"));
            if let Some(why) = path_fault(path) {
                self.wrong(&at, format!("{:?} {why}", abridged(path)));
            } else if is_mirrors && spec.child("registryMirror").value.is_some() {
                self.wrong(&at, "is written from registryMirror; give only one of the two");
            } else if let Some((other, _)) = earlier.iter().find(clashes) {
                self.wrong(
                    &at,
                    format!("clashes with the earlier entry for {other}; give each its own roles"),
                );
            }
            earlier.push((path, own));
        }
        if let Some(why) =
            too_much(files.iter().filter_map(|file| file.json()["content"].as_str()).map(str::len).sum())
        {
            self.wrong(&at, why);
        }
    }

    fn file_content(&mut self, file: &Field) {
        let [content, source, secret] = ["content", "source", "secret"].map(|key| file.child(key));
        let given = [&content, &source, &secret].into_iter().filter(|field| field.value.is_some()).count();
        if given != 1 && file.json().is_object() {
            self.wrong(file, "give one of content, source and secret");
        }
        if let Some(why) = content.json().as_str().and_then(content_fault) {
            self.wrong(&content, why);
        }
        if source.value.is_some() && !self.is_a_file {
            self.wrong(
                &source,
                "an engine reads no files; apply the spec from a file with -f, or give content",
            );
        }
        self.quoted_that(
            &secret.child("name"),
            is_object_name,
            "the name of a Secret in the cluster's namespace",
        );
        self.quoted_that(
            &file.child("mode"),
            |mode| permissions(mode).is_some(),
            "a mode from \"0000\" to \"0777\"",
        );
    }
}
