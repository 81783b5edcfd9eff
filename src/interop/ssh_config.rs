//! A cluster's hosts as an ssh_config.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::model::host::ssh::{Reach, is_ssh_word};
use crate::model::ids::{ClusterId, HostId};
use crate::model::spec::Role;

pub struct Listed {
    pub id: HostId,
    pub role: Option<Role>,
    /// Or why it is unknown.
    pub reach: Result<Reach, String>,
}

pub struct SshConfig {
    pub cluster: ClusterId,
    pub hosts: Vec<Listed>,
}

/// What to call each host. A SIPCluster's come from any namespace, and those that share a name are `NAME.NAMESPACE`.
pub fn names<'a>(ids: impl Iterator<Item = &'a HostId> + Clone) -> Vec<String> {
    let mut seen = BTreeSet::new();
    let shared = BTreeSet::from_iter(ids.clone().map(|id| &id.name).filter(|name| !seen.insert(*name)));
    let qualified = |id: &HostId| format!("{}.{}", id.name, id.namespace);
    ids.map(|id| if shared.contains(&id.name) { qualified(id) } else { id.name.clone() }).collect()
}

fn host_name(reach: &Reach) -> String {
    reach.login.host().map_or_else(|| reach.address.to_string(), str::to_owned)
}

/// A line break in it would begin a setting.
fn comment(text: &str) -> String {
    format!("# {}\n", text.replace(char::is_control, " "))
}

impl SshConfig {
    fn entries(&self) -> impl Iterator<Item = (String, &Listed, Result<&Reach, &str>)> {
        names(self.hosts.iter().map(|host| &host.id)).into_iter().zip(&self.hosts).map(|(name, host)| {
            let reach = host.reach.as_ref().map_err(String::as_str);
            let reach = if is_ssh_word(&name) { reach } else { Err("its name could be taken for a pattern") };
            (name, host, reach)
        })
    }

    /// The hosts that have no block, each with the reason.
    pub fn problems(&self) -> Vec<String> {
        self.entries().filter_map(|(name, _, reach)| Some(left_out(&name, reach.err()?))).collect()
    }

    pub fn text(&self) -> String {
        let mut text = comment(&format!("The hosts of cluster {}.", self.cluster));
        if self.hosts.is_empty() {
            text += &comment("It has none yet. Run `quorate schedule` to give it some.");
        }
        for (name, host, reach) in self.entries() {
            text += "\n";
            match reach {
                Ok(reach) => text += &block(&name, host.role, reach),
                Err(why) => text += &comment(&left_out(&name, why)),
            }
        }
        text
    }

    pub fn json(&self) -> Value {
        let hosts = self.entries().map(|(name, host, reach)| {
            let found = reach.ok();
            json!({
                "host": host.id, "name": name, "role": host.role, "problem": reach.err(),
                "address": found.map(|reach| reach.address),
                "hostName": found.map(host_name),
                "user": found.and_then(|reach| reach.login.user()),
                "port": found.and_then(|reach| reach.login.port()),
                "hostKey": found.and_then(|reach| reach.host_key.as_ref()),
            })
        });
        json!({"cluster": self.cluster, "hosts": hosts.collect::<Vec<_>>(), "sshConfig": self.text()})
    }
}

fn left_out(name: &str, why: &str) -> String {
    format!("{name} is left out: {why}")
}

fn block(name: &str, role: Option<Role>, reach: &Reach) -> String {
    let remarks = [
        role.map(|role| role.to_string()),
        reach.host_key.as_ref().map(|key| format!("pinned key {key}")),
        reach.address.is_loopback().then(|| "on loopback, where a lab host runs no sshd".to_owned()),
    ];
    let remarks = Vec::from_iter(remarks.into_iter().flatten()).join("; ");
    let mut block = if remarks.is_empty() { remarks } else { comment(&remarks) };
    block += &format!("Host {name}\n    HostName {}\n", host_name(reach));
    block.extend(reach.login.user().map(|user| format!("    User {user}\n")));
    block.extend(reach.login.port().map(|port| format!("    Port {port}\n")));
    block
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_or_reason_becomes_a_setting() {
        let reach = Reach { login: Default::default(), address: [192, 0, 2, 1].into(), host_key: None };
        let listed = |name, reach| Listed { id: HostId::new("fleet", name), role: None, reach };
        let hosts = vec![listed("*\nUser x", Ok(reach)), listed("b", Err("no\nUser x\rUser x".into()))];
        let config = SshConfig { cluster: ClusterId::new("fleet", "edge"), hosts };
        assert!(config.text().split(['\n', '\r']).all(|line| line.is_empty() || line.starts_with('#')));
        assert_eq!(config.problems().len(), 2);
    }
}
