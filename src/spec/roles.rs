//! Checks `roles` in a spec.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::model::host::hardware::{Quantity, architecture};
use crate::model::ids::{DNS_LABEL_RULE, is_dns_label, is_object_name};
use crate::model::spec::{MOST_HOSTS, MOST_POOLS, Role};
use crate::model::text::count;
use crate::parse::checker::{Checker, Field};

/// Quorate or the kubelet sets these on a Node.
fn is_taken(key: &str) -> bool {
    let own = [
        "node-role.kubernetes.io/control-plane",
        "kubernetes.io/hostname",
        "kubernetes.io/os",
        "kubernetes.io/arch",
    ];
    own.contains(&key) || key.starts_with("quorate.dev/")
}

impl Checker {
    pub(super) fn roles(&mut self, spec: &Field) {
        let (roles, pools) = (spec.child("roles"), spec.child("roles").child("pools"));
        let mut groups = vec![roles.child("controlPlane"), roles.child("worker")];
        if pools.keys().len() > MOST_POOLS {
            self.wrong(&pools, format!("has {} pools, and the limit is {MOST_POOLS}", pools.keys().len()));
        }
        for name in pools.keys() {
            let pool = pools.child(name);
            if ["worker", "control-plane"].contains(&name) {
                self.wrong(&pool, "is the name of a role; give the pool another");
            } else if !is_dns_label(name) {
                self.wrong(&pool, format!("is not a valid name: {DNS_LABEL_RULE}"));
            }
            self.require(&pool);
            groups.push(pool);
        }
        for (index, group) in groups.iter().enumerate() {
            self.role(group, if index == 0 { Role::ControlPlane } else { Role::Worker });
            self.marks(group);
            self.kubelet(&group.child("kubelet"));
        }
        let pins = groups.iter().map(|group| group.child("hosts"));
        self.host_lists(&Vec::from_iter(pins.chain([spec.child("exclude")])));
    }

    fn marks(&mut self, group: &Field) {
        let labels = group.child("nodeLabels");
        self.labels(&labels);
        for key in labels.keys().into_iter().filter(|key| is_taken(key)) {
            self.wrong(&labels.child(key), "is set by Quorate or by the kubelet, and cannot be overridden");
        }
        let mut seen = BTreeSet::new();
        for taint in self.items(&group.child("taints")) {
            let key = taint.child("key");
            self.label_key(&key);
            self.label_value(&taint.child("value"));
            match key.json().as_str() {
                Some("node-role.kubernetes.io/control-plane") => {
                    self.wrong(&key, "is set by Quorate; see roles.controlPlane.schedulable");
                }
                Some(own) if own.starts_with("node.kubernetes.io/") => {
                    self.wrong(&key, "belongs to Kubernetes, which sets and removes such taints by itself");
                }
                Some(key) if !seen.insert((key, taint.json()["effect"].as_str())) => {
                    self.wrong(&taint, "has the same key and effect as an earlier taint");
                }
                _ => {}
            }
        }
    }

    fn role(&mut self, at: &Field, role: Role) {
        let (active, selector) = (at.child("active"), at.child("selector"));
        let selects =
            |part| selector.child(part).value.is_some_and(|it| *it != json!([]) && *it != json!({}));
        let has_selector = selects("matchLabels") || selects("matchExpressions");
        match active.json().as_str() {
            _ if role == Role::ControlPlane => {}
            Some("all") if has_selector => {}
            Some("all") => self.wrong(&active, "all needs a selector, or it would take every host there is"),
            Some(other) => self.wrong(&active, format!("expected a whole number or all, found {other:?}")),
            None => _ = self.number(&active, 0..=MOST_HOSTS),
        }
        self.label_key(&at.child("spreadBy"));
        self.selector(&selector);
        self.hardware(&at.child("hardware"));

        let number = |key| at.child(key).json().as_u64().unwrap_or_default();
        let pinned = at.child("hosts");
        let slots = number("active").saturating_add(number("standby"));
        let listed = pinned.json().as_array().map_or(0, Vec::len);
        if listed as u64 > slots && active.value.is_none_or(Value::is_number) {
            let listed = count(listed, "host");
            self.wrong(&pinned, format!("pins {listed}, but the role has only {slots} slots"));
        }
    }

    fn hardware(&mut self, at: &Field) {
        for size in ["memory", "disk"].map(|key| at.child(key)) {
            if let Some(Err(error)) = size.as_written().map(|text| text.parse::<Quantity>()) {
                self.wrong(&size, error);
            }
        }
        let is_known =
            |name: &str| ["amd64", "arm64", "ppc64le", "s390x", "riscv64"].contains(&architecture(name));
        self.quoted_that(&at.child("architecture"), is_known, "an architecture, such as amd64 or arm64");
    }

    /// Lists of host names, in which no host may appear twice.
    fn host_lists(&mut self, lists: &[Field]) {
        let mut seen = BTreeMap::new();
        for item in lists.iter().flat_map(|list| self.items(list)).collect::<Vec<_>>() {
            let Some(name) = self.text(&item) else { continue };
            if !is_object_name(name) {
                self.wrong(&item, format!("{name:?} is not the name of a host in the cluster's namespace"));
            } else if let Some(first) = seen.insert(name, item.path.clone()) {
                self.wrong(&item, format!("{name} is listed under {first} too"));
            }
        }
    }
}
