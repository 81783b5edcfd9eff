//! The hosts of a k0sctl.yaml. Its hooks, files and key paths are never read.

use std::net::IpAddr;

use serde_json::Value;

use super::{Entry, entry, running_host, ssh_destination};
use crate::model::host::{ADDRESS_ANNOTATION, SSH_ANNOTATION};
use crate::model::ids::is_label_word;
use crate::parse::object::{items, text};

pub(super) fn is_one(object: &Value) -> bool {
    object["apiVersion"].as_str().is_some_and(|version| version.starts_with("k0sctl.k0sproject.io/"))
}

pub(super) fn entries(config: &Value) -> Vec<Entry> {
    let read = |(index, host)| match object(host) {
        Ok(object) => entry(&object),
        Err(why) => Entry::Problem(format!("spec.hosts[{index}] is left out: {why}")),
    };
    items(&config["spec"]["hosts"]).enumerate().map(read).collect()
}

fn object(host: &Value) -> Result<Value, String> {
    let connection = [&host["ssh"], &host["openSSH"]].into_iter().find(|connection| connection.is_object());
    let connection = connection.ok_or("it is not reached by ssh or openSSH")?;
    let field = |value: &Value| match value {
        Value::String(text) if text.contains('$') => {
            Err(format!("{text:?} names a variable; substitute it first"))
        }
        Value::String(text) => Ok(text.trim().to_owned()),
        Value::Null => Ok(String::new()),
        other => Ok(other.to_string()),
    };
    let (reached_at, port) = (field(&connection["address"])?, field(&connection["port"])?);
    if reached_at.is_empty() {
        return Err("it has no address".into());
    }
    let address = |text: &str| text.parse::<IpAddr>().ok();
    let name = match (field(&host["hostname"])?, address(&reached_at)) {
        (hostname, _) if !hostname.is_empty() => hostname,
        // Hosts behind one address differ only by their ports.
        (_, ip) => {
            let base = ip.map_or(reached_at.clone(), |ip| format!("host-{ip}").replace(['.', ':'], "-"));
            if ["", "22"].contains(&port.as_str()) { base } else { format!("{base}-{port}") }
        }
    };

    let mut object = running_host(&name.to_lowercase());
    let metadata = &mut object["metadata"];
    // k0sctl's own client logs in as root unless told otherwise. OpenSSH asks its configuration.
    let user = Some(field(&connection["user"])?).filter(|user| !user.is_empty());
    let user = user.unwrap_or_else(|| if host["ssh"].is_object() { "root".into() } else { String::new() });
    metadata["annotations"][SSH_ANNOTATION] = ssh_destination(&user, &reached_at, &port)?.into();
    if let Some(address) = address(&field(&host["privateAddress"])?).or(address(&reached_at)) {
        metadata["annotations"][ADDRESS_ANNOTATION] = address.to_string().into();
    }
    let role = text(&host["role"]).replace('+', "-");
    if is_label_word(&role) {
        metadata["labels"]["role"] = role.into();
    }
    Ok(object)
}
