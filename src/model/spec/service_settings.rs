//! What a spec says of one service beside its flags. New hosts start with the settings that other hosts have run,
//! and a rollout then brings them the new ones, because only a rollout can roll back.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::api_server::{Audit, Oidc};
use super::files::FileSpec;
use super::setup::{Fields, ProxyMode, is_default};
use super::{ClusterSpec, Group};
use crate::model::program::Program;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ServiceSettings {
    #[serde(skip_serializing_if = "is_default")]
    audit: Option<Audit>,
    #[serde(skip_serializing_if = "is_default")]
    oidc: Option<Oidc>,
    #[serde(skip_serializing_if = "is_default")]
    kubelet: Fields,
    /// By the group's name.
    #[serde(skip_serializing_if = "is_default")]
    kubelets: BTreeMap<String, Fields>,
    #[serde(skip_serializing_if = "is_default")]
    kube_proxy: ProxyMode,
    #[serde(skip_serializing_if = "is_default")]
    files: Vec<FileSpec>,
}

impl ClusterSpec {
    /// A group's own over those for all nodes. Maps such as `evictionHard` are merged key by key.
    pub fn kubelet(&self, group: &Group) -> Fields {
        let mut all = self.setup.kubelet.clone();
        for (field, own) in self.group(group).into_iter().flat_map(|wanted| wanted.kubelet.clone()) {
            match (all.get_mut(&field), own) {
                (Some(Value::Object(shared)), Value::Object(own)) => shared.extend(own),
                (_, own) => _ = all.insert(field, own),
            }
        }
        all
    }

    pub fn settings_of(&self, program: Program) -> ServiceSettings {
        let setup = &self.setup;
        let flags = setup.extra_flags.get(&program).into_iter().flat_map(BTreeMap::values);
        let named = Vec::from_iter(flags.map(|value| value.as_str()));
        let is_read =
            |file: &&FileSpec| file.restarts(program) || named.iter().any(|value| value.contains(&file.path));
        let files = setup.files.iter().filter(is_read).cloned().collect();
        let settings = ServiceSettings { files, ..ServiceSettings::default() };
        match program {
            Program::KubeApiserver => {
                ServiceSettings { audit: setup.audit.clone(), oidc: setup.oidc.clone(), ..settings }
            }
            Program::Kubelet => {
                let own = self.groups().filter(|(_, wanted)| !wanted.kubelet.is_empty());
                let kubelets =
                    own.map(|(group, wanted)| (group.name().to_owned(), wanted.kubelet.clone())).collect();
                ServiceSettings { kubelet: setup.kubelet.clone(), kubelets, ..settings }
            }
            Program::KubeProxy => ServiceSettings { kube_proxy: setup.kube_proxy, ..settings },
            _ => settings,
        }
    }

    /// The same, for going back from `newer`. A group that only `newer` has keeps its settings and its files.
    pub fn settings_before(&self, newer: &Self, program: Program) -> ServiceSettings {
        let mut settings = self.settings_of(program);
        let added = |name: &String| self.groups().all(|(group, _)| group.name() != name);
        settings.kubelets.retain(|name, _| newer.groups().any(|(group, _)| group.name() == name));
        settings
            .kubelets
            .extend(newer.settings_of(program).kubelets.into_iter().filter(|(name, _)| added(name)));
        for file in newer.settings_of(program).files {
            let lacks_it = |group: &Group| {
                self.group(group).is_none()
                    && file.is_for(group)
                    && !settings.files.iter().any(|old| old.path == file.path && old.is_for(group))
            };
            let groups = newer.groups().map(|(group, _)| group).filter(lacks_it);
            let roles = Vec::from_iter(groups.map(|group| group.name().to_owned()));
            if !roles.is_empty() {
                settings.files.push(FileSpec { roles, ..file });
            }
        }
        settings
    }

    pub fn go_back_to(&mut self, program: Program, old: ServiceSettings) {
        let is_replaced =
            |file: &FileSpec| file.restarts(program) || old.files.iter().any(|old| old.path == file.path);
        self.setup.files.retain(|file| !is_replaced(file));
        self.setup.files.extend(old.files);
        match program {
            Program::KubeApiserver => (self.setup.audit, self.setup.oidc) = (old.audit, old.oidc),
            Program::Kubelet => {
                self.setup.kubelet = old.kubelet;
                for group in Vec::from_iter(self.groups().map(|(group, _)| group)) {
                    self.group_mut(&group).kubelet =
                        old.kubelets.get(group.name()).cloned().unwrap_or_default();
                }
            }
            // Only a build can add the service, and a new node must not get one that is about to go.
            Program::KubeProxy if ![old.kube_proxy, self.setup.kube_proxy].contains(&ProxyMode::None) => {
                self.setup.kube_proxy = old.kube_proxy;
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::cluster::{Applied, ClusterPhase, ClusterStatus};

    fn spec(version: &str, pools: &[&str]) -> ClusterSpec {
        let pools = Value::from_iter(
            pools.iter().map(|name| (*name, json!({"kubelet": {"evictionHard": {"own": version}}}))),
        );
        let files = json!([
            {"path": "/etc/plain", "content": version},
            {"path": format!("/etc/{version}"), "content": "", "restarts": ["kube-apiserver"]},
        ]);
        let spec = json!({
            "roles": {"controlPlane": {"active": 1}, "pools": pools},
            "oidc": {"issuer": version, "clientId": "k"},
            "kubelet": {"evictionHard": {"shared": version}},
            "files": files,
        });
        serde_json::from_value(spec).unwrap()
    }

    #[test]
    fn a_new_host_starts_with_the_settings_that_others_have_run() {
        let applied = Some(Applied { spec: spec("old", &["a"]), plan: String::new() });
        let status = ClusterStatus { phase: ClusterPhase::Built, applied, ..ClusterStatus::default() };
        let started = status.to_build_with(&spec("new", &["a", "b"]));
        assert_eq!(started.setup.oidc.as_ref().unwrap().issuer, "old");
        let files =
            Vec::from_iter(started.setup.files.iter().map(|file| (&*file.path, file.content.as_deref())));
        assert_eq!(files, [("/etc/plain", Some("new")), ("/etc/old", Some("")), ("/etc/new", Some(""))]);
        assert_eq!(started.setup.files[2].roles, ["b"]);
        let eviction = |pool| started.kubelet(&Group::of_pool(pool))["evictionHard"].clone();
        assert_eq!(eviction("a"), json!({"shared": "old", "own": "old"}));
        assert_eq!(eviction("b"), json!({"shared": "old", "own": "new"}));
        assert!(!spec("old", &["a"]).retunes(&spec("old", &["b"])));
    }
}
