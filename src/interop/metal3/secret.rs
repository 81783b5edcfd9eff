//! The Secrets that hosts name, from an API or from a file.

use serde_json::{Value, json};

use super::network_data;
use crate::model::host::{Host, HostSecrets, Lookup, NamedAddress, SecretRef};
use crate::model::ids::is_object_name;
use crate::model::text::shell_word;
use crate::parse::object::{entry, keys_of, name_of, namespace_and_name, text};

/// Metal3 hands a host's `disableCertificateVerification` to Ironic only when its BMC's Secret has a new version.
/// Writing [`touch_mark`] here makes one.
const TOUCH_ANNOTATION: &str = "quorate.dev/touched-for";

/// A Secret read both ways, since only the host that names it knows which it is. The password is not kept.
#[derive(Clone, Debug)]
pub struct Reading {
    pub network: Lookup<Vec<NamedAddress>>,
    pub login: Lookup<()>,
}

impl Reading {
    pub const MISSING: Self = Self { network: Lookup::Missing, login: Lookup::Missing };

    pub fn of(secret: &Value) -> Self {
        let network = match entry(secret, "networkData").or_else(|| entry(secret, "value")) {
            Some(bytes) => network_data::addresses(&bytes).map_or_else(Lookup::Broken, Lookup::Found),
            None => Lookup::Broken("has no networkData key".into()),
        };
        let lacks = |key: &&str| entry(secret, key).is_none_or(|bytes| bytes.trim_ascii().is_empty());
        let lacking = ["username", "password"].into_iter().find(lacks);
        let login = lacking.map_or(Lookup::Found(()), |key| Lookup::Broken(format!("has no {key}")));
        Self { network, login }
    }

    pub fn unknown(why: &str) -> Self {
        Self { network: Lookup::Unknown(why.to_owned()), login: Lookup::Unknown(why.to_owned()) }
    }
}

/// It differs for each host that shares a Secret, and after each change to a host's spec.
fn touch_mark(host: &Value) -> String {
    format!("{}.{}", name_of(host), host["metadata"]["generation"])
}

pub fn touch_patch(host: &Value) -> Value {
    json!({"metadata": {"annotations": {TOUCH_ANNOTATION: touch_mark(host)}}})
}

/// What a person runs in place of [`touch_patch`].
pub fn touch_command(host: &Value) -> String {
    let (name, namespace) =
        (shell_word(&text(&host["spec"]["bmc"]["credentialsName"])), namespace_and_name(host).0);
    format!(
        "kubectl annotate secret {name} -n {namespace} --overwrite {TOUCH_ANNOTATION}={}",
        touch_mark(host)
    )
}

/// Whether a stored Secret has all that one in a file gives.
pub fn agrees(stored: &Value, listed: &Value) -> bool {
    let mut keys = keys_of(&listed["data"]).chain(keys_of(&listed["stringData"]));
    keys.all(|key| entry(stored, key) == entry(listed, key))
}

/// The Secrets that may be read for a host: its network data, and its BMC login.
///
/// Metal3 refuses references into other namespaces, and following one would read someone else's Secret.
pub fn named_by(host: &Host) -> [Option<SecretRef>; 2] {
    let own = &host.id.namespace;
    let login =
        host.bmc.as_ref().map(|bmc| SecretRef { namespace: own.clone(), name: bmc.credentials.clone() });
    let is_allowed = |secret: &SecretRef| secret.namespace == *own && is_object_name(&secret.name);
    [host.network_data.clone(), login].map(|secret| secret.filter(is_allowed))
}

/// `network` and `login` give the reading of a Secret that the host names for that purpose.
pub fn for_host(
    host: &Host,
    network: impl Fn(&SecretRef) -> Reading,
    login: impl Fn(&SecretRef) -> Reading,
) -> HostSecrets {
    const FORBIDDEN: &str = "is not a valid name in the host's own namespace";
    let [network_secret, login_secret] = named_by(host);
    let network = network_secret.map_or_else(|| Lookup::Broken(FORBIDDEN.into()), |id| network(&id).network);
    let login = login_secret.map_or_else(|| Lookup::Broken(FORBIDDEN.into()), |id| login(&id).login);
    HostSecrets {
        network: host.network_data.as_ref().and(Some(network)),
        bmc_login: host.bmc.as_ref().and(Some(login)),
    }
}
