//! Checks a cluster spec, from a file or from the API, and reports all its mistakes together. The schema has the
//! fields, types and ranges. The rules here are what a schema cannot say.

mod api_server;
pub mod backups;
pub mod component_set;
pub mod components;
pub mod convert;
pub mod files;
mod kubelet;
pub mod resources;
mod roles;
pub mod schema;
pub mod settings;
pub mod setup;
pub mod spec_file;
pub mod state;
#[cfg(test)]
mod tests;
mod window;

use jiff::SignedDuration;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::manifests::reading;
use crate::model::ids::{is_label_key, is_label_word, is_plain_url};
use crate::model::program::{Program, Version};
use crate::model::spec::ClusterSpec;
use crate::parse::checker::{Checker, Field, Mistake};
use crate::parse::yaml::field;

/// Reads the `spec` of a QuorateCluster object.
pub fn parse(object: &Value) -> Result<ClusterSpec, Vec<Mistake>> {
    let mut checker = Checker::default();
    let spec = checker.spec(&Field::root(object).child("spec"));
    spec.ok_or(checker.mistakes)
}

fn is_duration(text: &str) -> bool {
    text.parse::<SignedDuration>().is_ok_and(|time| time.as_secs() > 0)
}

fn is_web_url(text: &str) -> bool {
    is_plain_url(text, &["https", "http"])
}

impl Checker {
    /// The spec, if neither it nor anything checked before it has a mistake.
    pub fn spec(&mut self, at: &Field) -> Option<ClusterSpec> {
        if self.mistakes.is_empty() {
            self.require(at);
        }
        self.roles(at);
        self.kubelet(&at.child("kubelet"));
        let grace = at.child("gracePeriod");
        if let Some(text) = grace.as_written().filter(|text| !is_duration(text)) {
            self.wrong(&grace, format!("{text:?} is not a length of time, such as 90s or 5m"));
        }
        self.host_network(&at.child("hostNetwork"));
        let versions = at.child("versions");
        self.version(&versions.child("kubernetes"), Program::KubeApiserver);
        self.version(&versions.child("etcd"), Program::Etcd);
        self.setup(at);
        self.files(at);
        self.audit(at);
        self.oidc(at);
        self.backups(at);
        self.window(&at.child("maintenanceWindow"));
        self.components(&at.child("components"), "", true);
        self.conforms(at, &schema::CLUSTER);
        self.dependencies(&at.child("components"), true);
        self.finish(at)
    }

    /// The value as its type, unless any mistake has been found. An absent value counts as an empty map.
    fn finish<T: DeserializeOwned>(&mut self, at: &Field) -> Option<T> {
        if !self.mistakes.is_empty() {
            return None;
        }
        let value = reading::plain(at.value.unwrap_or(&json!({})));
        T::deserialize(value).map_err(|error| self.wrong(at, error.to_string())).ok()
    }

    pub fn labels(&mut self, labels: &Field) {
        for (key, value) in self.typed(labels, "a map of labels", Value::as_object).into_iter().flatten() {
            // A null here is checked rather than dropped: dropping it would select more hosts.
            let path = field(&labels.path, key);
            self.label_key(&Field { path: path.clone(), value: Some(&key.as_str().into()) });
            self.label_value(&Field { path, value: Some(value) });
        }
    }

    pub fn selector(&mut self, at: &Field) {
        self.labels(&at.child("matchLabels"));
        for expression in self.items(&at.child("matchExpressions")) {
            self.label_key(&expression.child("key"));
            let (operator, values) = (expression.child("operator"), expression.child("values"));
            let items = self.items(&values);
            for item in &items {
                self.label_value(item);
            }
            match (self.text(&operator), items.is_empty()) {
                (Some("In" | "NotIn"), true) => self.wrong(&values, "this operator needs at least one value"),
                (Some("Exists" | "DoesNotExist"), false) => {
                    self.wrong(&values, "this operator takes no values")
                }
                _ => {}
            }
        }
    }

    pub fn label_key(&mut self, at: &Field) {
        self.quoted_that(at, is_label_key, "a label key, such as rack or example.org/rack");
    }

    fn label_value(&mut self, at: &Field) {
        let is_value = |value: &str| value.is_empty() || is_label_word(value);
        self.quoted_that(at, is_value, "a label value: at most 63 letters, digits, '-', '_' and '.'");
    }

    fn host_network(&mut self, at: &Field) {
        if at.json() == "" {
            self.wrong(at, "is empty; give a network id or a CIDR, or leave the field out");
        }
        let is_id = |text: &str| text.split('/').next().unwrap_or(text).parse::<std::net::IpAddr>().is_err();
        let is_valid = |text: &str| is_id(text) || text.parse::<ipnet::IpNet>().is_ok();
        self.quoted_that(at, is_valid, "a CIDR, such as 192.0.2.0/24");
    }

    fn version(&mut self, at: &Field, program: Program) {
        let Some(text) = at.as_written() else { return };
        let product = program.product();
        match text.parse::<Version>() {
            Ok(version) if product.accepts(version) => {}
            Ok(version) => {
                self.wrong(at, format!("{version} is not supported; use {}", product.known_range()))
            }
            Err(error) => self.wrong(at, error),
        }
    }
}
