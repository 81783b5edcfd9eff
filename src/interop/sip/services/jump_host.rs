//! The files of a jump host.

use secrecy::ExposeSecret;
use serde_json::{Value, json};

use super::spec::JumpHost;
use super::{Addressed, BmcLogin, Facts, encoded};
use crate::interop::metal3::bmc::{self, BmcAddress};

const SCRIPT: &str = include_str!("../../../../assets/sip/host");
const KEYS_FOLDER: &str = "/etc/opt/sip/ssh-private-keys";

/// The template's own values, or why there can be none yet.
pub fn values(
    jump_host: &JumpHost,
    hosts: &[Addressed],
    facts: &Facts,
    namespace: &str,
) -> Result<Value, String> {
    let secret = &jump_host.keys_secret;
    let Some(keys) = facts.key_names.get(secret) else {
        let command = format!("kubectl -n {namespace} create secret generic {secret} --from-file=KEY");
        return Err(format!("the Secret {secret} does not exist. Make it with `{command}`"));
    };
    let listed = hosts.iter().map(|host| match &host.facts.bmc {
        None => Ok(json!({"name": host.name})),
        Some(Ok(login)) => Ok(json!({"name": host.name, "bmc": bmc_entry(login, jump_host.proxy)})),
        Some(Err(why)) => Err(format!("host {}: {why}. Fix that, and apply again", host.facts.id)),
    });
    let listed = listed.collect::<Result<Value, String>>()?;
    let aliases: Vec<Value> =
        hosts.iter().map(|host| json!({"ip": host.address, "hostnames": [host.name]})).collect();
    Ok(json!({
        "node_port": jump_host.node_port,
        "proxy": jump_host.proxy,
        "keys_secret": secret,
        "keys_folder": KEYS_FOLDER,
        "aliases": Some(aliases).filter(|aliases| !aliases.is_empty()),
        "hosts": encoded(&listed.to_string()),
        "ssh_config": encoded(&ssh_config(keys, hosts)),
        "authorized_keys": jump_host.authorized_keys.iter().map(|key| format!("{key}\n")).collect::<String>(),
        "script": SCRIPT,
    }))
}

/// SIP's three fields, and for Redfish what the script needs beyond them.
fn bmc_entry(login: &BmcLogin, proxy: bool) -> Value {
    let mut entry = json!({
        "ip": bmc::authority(&login.address), "username": login.user, "password": login.password.expose_secret(),
    });
    if let Ok(BmcAddress::Redfish { origin, system }) = bmc::parse(&login.address) {
        entry["redfish"] = origin.into();
        entry["system"] = system.into();
        entry["verify"] = login.verify.into();
        entry["proxy"] = proxy.into();
    }
    entry
}

fn ssh_config(keys: &[String], hosts: &[Addressed]) -> String {
    let is_plain = |key: &str| key.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    // The mounts make ~/.ssh root's, so ssh could remember no host key there.
    let mut config = "Host *\n    UserKnownHostsFile ~/.ssh_known_hosts\n".to_owned();
    for key in keys.iter().filter(|key| is_plain(key) && !key.ends_with(".pub")) {
        config += &format!("    IdentityFile {KEYS_FOLDER}/{key}\n");
    }
    for Addressed { name, .. } in hosts {
        config += &format!("\nHost {name}\n    HostName {name}\n");
    }
    config
}
