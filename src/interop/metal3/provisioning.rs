//! The patches that have Metal3 provision or deprovision a host, and what that does to its disks.

use serde_json::{Value, json};

use crate::model::host::ssh::{PIN_ANNOTATION, Reach};
use crate::model::host::{Host, user_data_name};
use crate::model::ids::HostId;
use crate::model::plan::build::Teardown;
use crate::model::spec::setup::OsImage;

/// The private and the public half of a host key, in OpenSSH's formats.
pub struct HostKeyPair<'a> {
    pub private: &'a str,
    pub public: &'a str,
}

/// For cloud-init. It brings its own host key, so that even the first connection is checked.
pub fn user_data(host: &HostId, user: &str, authorized_keys: &[String], key: &HostKeyPair) -> String {
    let mut account = json!({"name": user, "ssh_authorized_keys": authorized_keys});
    if user != "root" {
        account["sudo"] = "ALL=(ALL) NOPASSWD:ALL".into();
    }
    let config = json!({
        "hostname": host.name,
        "disable_root": user != "root",
        "ssh_pwauth": false,
        "ssh_keys": {"ed25519_private": key.private, "ed25519_public": key.public},
        "users": [account],
    });
    format!("#cloud-config\n{config:#}\n")
}

pub fn pin_patch(reach: &Reach) -> Value {
    json!({"metadata": {"annotations": {PIN_ANNOTATION: json!(reach).to_string()}}})
}

pub fn provision_patch(host: &HostId, image: &OsImage, reach: &Reach) -> Value {
    let mut patch = pin_patch(reach);
    let user_data = json!({"name": user_data_name(host), "namespace": host.namespace});
    patch["spec"] = json!({"image": image, "userData": user_data, "online": true});
    patch
}

/// Metal3's webhook refuses `online: false` on a host that must never be powered off.
pub fn deprovision_patch(host: &Value) -> Value {
    let online = super::power::settings(host).never_off;
    json!({"spec": {"image": null, "userData": null, "online": online}})
}

/// Counts Metal3's failures on one host while it is watched.
///
/// An error does not mean that Metal3 has given up: it keeps the error while it undoes the attempt, and then tries
/// again without end. So only a rise of `errorCount` is a failure.
#[derive(Default)]
pub struct Attempts {
    error_count: Option<u64>,
    failures: u64,
}

impl Attempts {
    const MOST_FAILURES: u64 = 3;

    /// What Metal3 is doing, or else why it is not worth waiting for.
    pub fn follow(&mut self, object: &Value, host: &Host) -> Result<String, String> {
        let now = object["status"]["errorCount"].as_u64().unwrap_or_default();
        let risen = now.saturating_sub(self.error_count.replace(now).unwrap_or(now));
        self.failures = self.failures.saturating_add(risen);
        let (state, failures) = (host.state_word(), self.failures);
        match &host.error {
            Some(error) if failures >= Self::MOST_FAILURES => {
                Err(format!("Metal3 has failed {failures} times, and goes on trying. It reports: {error}"))
            }
            Some(error) => Ok(format!("Metal3: {state}, after this error: {error}")),
            None => Ok(format!("Metal3: {state}")),
        }
    }
}

/// Metal3 overwrites no data when it cleans: its Ironic is set up to clear only the disks' metadata.
pub fn loss(host: &HostId, teardown: Option<&Teardown>) -> String {
    let name = &host.name;
    match teardown.filter(|teardown| teardown.deprovisions) {
        None => format!("Metal3 overwrites the system disk of {name}"),
        Some(teardown) if teardown.skips_cleaning => format!(
            "Metal3 takes {name} back, for another system to overwrite. Its cleaning is disabled, so all stays on its disks until then"
        ),
        Some(_) => cleaning(host),
    }
}

pub fn cleaning(host: &HostId) -> String {
    let name = &host.name;
    format!(
        "Metal3 clears the partition tables of every disk of {name}. All on them is lost, set-aside data too, but is not overwritten"
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::interop::metal3::host;

    #[test]
    fn only_new_failures_count_and_metal3_resetting_its_own_count_does_not_hide_them() {
        let mut attempts = Attempts::default();
        let mut follow = |state: &str, count: u64, error: &str| {
            let object = json!({"status": {"provisioning": {"state": state}, "errorCount": count, "errorMessage": error}});
            attempts.follow(&object, &host::parse(&object))
        };
        assert!(follow("deprovisioning", 7, "an old error").unwrap().ends_with("an old error"));
        for is_last in [false, false, true] {
            assert_eq!(follow("available", 0, "").unwrap(), "Metal3: available");
            assert_eq!(follow("provisioning", 1, "404").is_err(), is_last);
            assert_eq!(follow("deprovisioning", 1, "404").is_err(), is_last);
        }
    }

    #[test]
    fn a_plan_says_what_each_cleaning_mode_does_and_calls_nothing_erased() {
        let (clears, keeps) = ("clears the partition tables", "all stays on its disks");
        for (mode, words) in [(None, clears), (Some("metadata"), clears), (Some("disabled"), keeps)] {
            let host =
                host::parse(&json!({"metadata": {"name": "a"}, "spec": {"automatedCleaningMode": mode}}));
            let teardown =
                Teardown { deprovisions: true, skips_cleaning: host.skips_cleaning, ..Teardown::default() };
            let said = loss(&host.id, Some(&teardown));
            assert!(said.contains(words) && !said.contains("erase"), "{said}");
        }
    }
}
