//! The form that creates a cluster or changes its counts, selectors and spread.

use serde_json::{Value, json};
use tui_input::Input;

use super::model::Model;
use super::preview::Preview;
use crate::model::cluster::Cluster;
use crate::model::ids::{ClusterId, DNS_LABEL_RULE, is_dns_label};
use crate::model::plan::ClusterSubject;
use crate::model::spec::Written;
use crate::model::spec::selector::Selector;
use crate::model::text::list;
use crate::parse::object::without_nulls;
use crate::spec;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Name,
    Count,
    Text,
    Selector,
}

const FIELDS: [(&str, &[&str], Kind); 12] = [
    ("Name", &[], Kind::Name),
    ("Control planes", &["roles", "controlPlane", "active"], Kind::Count),
    ("  standbys", &["roles", "controlPlane", "standby"], Kind::Count),
    ("  selector", &["roles", "controlPlane", "selector"], Kind::Selector),
    ("  spread by", &["roles", "controlPlane", "spreadBy"], Kind::Text),
    ("  most in each", &["roles", "controlPlane", "maxPerDomain"], Kind::Count),
    ("Workers", &["roles", "worker", "active"], Kind::Count),
    ("  standbys", &["roles", "worker", "standby"], Kind::Count),
    ("  selector", &["roles", "worker", "selector"], Kind::Selector),
    ("  spread by", &["roles", "worker", "spreadBy"], Kind::Text),
    ("  most in each", &["roles", "worker", "maxPerDomain"], Kind::Count),
    ("Approvals", &["approvals"], Kind::Count),
];

pub struct Field {
    pub label: &'static str,
    pub input: Input,
    path: &'static [&'static str],
    kind: Kind,
    first: String,
}

pub struct Form {
    /// `None` for a new cluster.
    pub cluster: Option<ClusterId>,
    pub fields: Vec<Field>,
    pub focus: usize,
    /// `None` until it has been worked out for what is typed now.
    pub preview: Option<Preview>,
}

fn stored_spec(cluster: &Cluster) -> Value {
    cluster.spec.as_ref().ok().or(cluster.standing_spec()).map_or(json!({}), |spec| json!(spec))
}

impl Form {
    pub fn new(model: &Model, cluster: Option<&Cluster>) -> Self {
        let proposal =
            || json!({"roles": {"controlPlane": {"active": 3, "spreadBy": model.fleet.rack_label}}});
        let spec = cluster.map_or_else(proposal, stored_spec);
        let field = |(label, path, kind): (_, &'static [&str], _)| {
            let text = match (path.iter().fold(&spec, |value, key| &value[key]), kind) {
                (Value::Null, _) | (_, Kind::Name) => String::new(),
                (value, Kind::Selector) => {
                    serde_json::from_value::<Selector>(value.clone()).unwrap_or_default().to_string()
                }
                (value, _) => value.as_str().map_or_else(|| value.to_string(), str::to_owned),
            };
            Field {
                label,
                path,
                kind,
                first: if cluster.is_some() { text.clone() } else { String::new() },
                input: text.into(),
            }
        };
        let fields = FIELDS.into_iter().skip(usize::from(cluster.is_some())).map(field).collect();
        Self { cluster: cluster.map(|cluster| cluster.id.clone()), fields, focus: 0, preview: None }
    }

    pub fn editing(&mut self) -> &mut Input {
        self.preview = None;
        &mut self.fields[self.focus].input
    }

    /// What was changed here, laid over the spec as it is stored now, so that nobody else's edit is undone.
    /// A new cluster can be previewed before it has a name.
    pub fn subject(&self, model: &Model) -> Result<ClusterSubject, String> {
        let stored = self
            .cluster
            .as_ref()
            .map(|id| model.all_clusters.get(id).ok_or(format!("{id} is gone")))
            .transpose()?;
        let (mut spec, mut name) = (stored.map_or(json!({}), |stored| stored_spec(stored)), "");
        for Field { label, input, path, kind, .. } in
            self.fields.iter().filter(|field| field.input.value() != field.first)
        {
            let text = input.value().trim();
            let value = match kind {
                Kind::Name => {
                    name = text;
                    continue;
                }
                _ if text.is_empty() => Value::Null,
                Kind::Selector => {
                    json!(text.parse::<Selector>().map_err(|why| format!("{}: {why}", label.trim()))?)
                }
                Kind::Count => text.parse::<i64>().map_or(json!(text), Value::from),
                Kind::Text => json!(text),
            };
            *path.iter().fold(&mut spec, |value, key| &mut value[key]) = value;
        }
        let id = self.cluster.clone().unwrap_or_else(|| ClusterId::new(model.namespace(), name));
        if stored.is_none() && model.all_clusters.contains_key(&id) {
            return Err(format!("{id} exists already. Choose another name, or change it with e"));
        } else if !id.name.is_empty() && !is_dns_label(&id.name) {
            return Err(format!("Name: {DNS_LABEL_RULE}"));
        }
        let spec = spec::parse(&json!({"spec": without_nulls(&spec)})).map_err(list)?;
        Ok(ClusterSubject::written(id, Written { spec, ..Written::default() }, stored.map(AsRef::as_ref)))
    }
}
