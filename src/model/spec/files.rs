//! The files that a spec puts on hosts.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Group;
use crate::model::host::machine::{CONFIG_DIR, CONFIG_FILES};
use crate::model::program::Program;

pub const MOST_FILES: usize = 64;
/// Of all the content in one spec, which a QuorateCluster holds up to three times.
pub const MOST_BYTES: usize = 256 << 10;
/// A host keeps a replaced file under its whole path as one name.
const LONGEST_PATH: usize = 200;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct FileSpec {
    /// An absolute path of letters, digits, `/`, `.`, `_` and `-`. It must not be one of Quorate's own.
    pub path: String,
    /// The file's text, which every viewer can read. Give this, `source` or `secret`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub content: Option<String>,
    /// A text file, relative to the spec's own. It works only with `-f`, and is stored as `content`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    /// An entry of a Secret in the cluster's namespace. No plan shows it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret: Option<SecretEntry>,
    /// Permissions in quotes, such as `"0755"`. root owns the file. Default: `"0644"`, or `"0600"` from a Secret.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mode: Option<String>,
    /// Keys under `roles`: `controlPlane`, `worker` or a pool's name. Standbys count too. Default: every host.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub roles: Vec<String>,
    /// What a change restarts: Quorate's services by name, `containerd`, or a unit such as `chrony.service`.
    /// A service whose extra flag names the file is restarted in any case.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub restarts: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct SecretEntry {
    /// The Secret's name.
    pub name: String,
    /// The key in its `data`.
    pub key: String,
}

impl FileSpec {
    pub fn is_for(&self, group: &Group) -> bool {
        self.roles.is_empty() || self.roles.iter().any(|name| name == group.name())
    }

    pub fn restarts(&self, program: Program) -> bool {
        self.restarts.iter().any(|name| name == program.name())
    }
}

/// The service of Quorate's that an item of `restarts` names.
pub fn own_service(name: &str) -> Option<Program> {
    Program::SERVICES.into_iter().find(|program| program.name() == name)
}

/// `None` for a mode that is not octal, or has a setuid, setgid or sticky bit.
pub fn permissions(mode: &str) -> Option<u32> {
    let is_octal = (3..=4).contains(&mode.len()) && !mode.starts_with('+');
    u32::from_str_radix(mode, 8).ok().filter(|bits| is_octal && *bits <= 0o777)
}

pub fn has_private_key(text: &str) -> bool {
    text.contains("PRIVATE KEY-----") || text.contains("client-key-data")
}

/// Beside the credentials of a control plane.
const OWN_PATHS: &str = "/etc/quorate /opt/quorate /var/lib/quorate /var/lib/etcd /var/lib/kubelet/pki \
    /etc/kubernetes/issued /etc/kubernetes/rolling /etc/kubernetes/previous /etc/kubernetes/kubelet.yaml \
    /etc/kubernetes/kubelet.conf /etc/kubernetes/bootstrap-kubelet.conf /etc/kubernetes/kube-proxy.conf \
    /etc/kubernetes/audit-policy.yaml /etc/kubernetes/authentication.yaml /etc/kubernetes/oidc-ca.crt \
    /etc/containerd/config.toml /etc/systemd/system/containerd.service.d/quorate.conf \
    /usr/local/bin/containerd /usr/local/bin/ctr /usr/local/bin/runc /usr/local/bin/containerd-shim-runc-v2 \
    /usr/local/lib/systemd/system/containerd.service /etc/cni/net.d/10-quorate.conflist \
    /etc/sysctl.d/90-quorate.conf /etc/modules-load.d/quorate.conf /etc/apt/apt.conf.d/99quorate \
    /etc/needrestart/conf.d/quorate.conf /etc/ufw/applications.d/quorate /etc/firewalld/services/quorate.xml \
    /etc/firewalld/policies/quorate-to-pods.xml /etc/firewalld/zones/quorate-pods.xml";

/// Whether the path is that one, or lies beneath it.
pub fn is_within(path: &str, folder: &str) -> bool {
    path.strip_prefix(folder).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// Whether Quorate writes this path, something beneath it, or the folder that it is in.
pub fn is_quorates(path: &str) -> bool {
    let credentials = CONFIG_FILES.iter().map(|file| format!("/{CONFIG_DIR}/{file}"));
    let mut own = OWN_PATHS.split(' ').map(str::to_owned).chain(credentials);
    own.any(|own| is_within(path, &own) || is_within(&own, path))
        || (path.contains("/systemd/") && path.contains("/quorate-"))
        || path.contains("/.quorate-")
}

/// Why a spec may not put a file there.
pub fn path_fault(path: &str) -> Option<String> {
    let is_plain = |part: &str| {
        !["", ".", ".."].contains(&part)
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
    };
    let Some(relative) = path.strip_prefix('/').filter(|rest| rest.split('/').all(is_plain)) else {
        return Some(
            "is not an absolute path of letters, digits, '/', '.', '_' and '-', with no '..'".into(),
        );
    };
    if path.len() > LONGEST_PATH {
        return Some(format!("is longer than {LONGEST_PATH} characters"));
    }
    if is_quorates(path) {
        let instead = match path.rsplit('/').next() {
            Some("audit-policy.yaml") => "set audit.policy, or choose another path",
            Some("kubelet.yaml") => "set kubelet, or choose another path",
            Some("config.toml") => "Quorate edits that file in place",
            _ => "choose another path",
        };
        return Some(format!("is Quorate's own; {instead}"));
    }
    let passing = ["/proc", "/sys", "/dev", "/run", "/var/run", "/var/log"];
    let is_misplaced = !relative.contains('/') || passing.iter().any(|folder| is_within(path, folder));
    is_misplaced.then(|| "is no place for configuration; choose a folder such as /etc or /opt".into())
}
