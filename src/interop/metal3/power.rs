//! Power in a BareMetalHost.

use serde_json::{Value, json};

use crate::model::host::power::{PowerAction, PowerRequest, PowerSettings};
use crate::model::ids::Digest;
use crate::parse::object::{items, keys_of, non_empty, text};

const REBOOT: &str = "reboot.metal3.io";
/// Metal3 keeps a host off for as long as it has this. Unlike the bare annotation, which asks for one
/// reboot, it is safe to write twice.
const HOLD_OFF: &str = "reboot.metal3.io/quorate";

/// Holds the SHA-256 checksum of the only certificate that Quorate accepts from the host's BMC.
const PIN_ANNOTATION: &str = "quorate.dev/bmc-pin";

/// When a BMC stops answering, Metal3 sets no error and goes on showing the power that it last saw.
pub fn has_lost_bmc(status: &Value) -> bool {
    items(&status["conditions"])
        .any(|found| found["type"] == "Manageable" && found["reason"] == "PowerFailure")
}

/// Whether `poweredOn` is only what Metal3 saw before it lost the BMC, or its login stopped working.
pub fn is_out_of_touch(status: &Value) -> bool {
    items(&status["conditions"]).any(|found| found["type"] == "Manageable" && found["status"] == "False")
        || text(&status["errorType"]).contains("registration")
}

pub fn settings(object: &Value) -> PowerSettings {
    let (spec, status, annotations) =
        (&object["spec"], &object["status"], &object["metadata"]["annotations"]);
    let (error, state) = (text(&status["errorType"]), text(&status["provisioning"]["state"]));
    let has_failed = error.contains("power management") || is_out_of_touch(status);
    let is_unknown = has_failed || ["", "unmanaged", "registering"].contains(&state.as_str());
    let others = keys_of(annotations).filter(|key| key.split('/').next() == Some(REBOOT) && *key != HOLD_OFF);
    PowerSettings {
        online: spec["online"] == true,
        powered_on: if is_unknown { None } else { status["poweredOn"].as_bool() },
        rebooting: annotations.get(HOLD_OFF).is_some(),
        held_off_by: others.cloned().collect(),
        never_off: spec["disablePowerOff"] == true,
        skips_verification: spec["bmc"]["disableCertificateVerification"] == true,
        pin: non_empty(&annotations[PIN_ANNOTATION]),
    }
}

pub fn pin_patch(certificate: Digest) -> Value {
    json!({"metadata": {"annotations": {PIN_ANNOTATION: certificate}}})
}

/// The merge patch that has Metal3 take a host down.
pub fn off_patch(request: &PowerRequest) -> Value {
    if request.action == PowerAction::Off {
        return json!({"spec": {"online": false}});
    }
    let mode = json!({"mode": if request.hard { "hard" } else { "soft" }});
    json!({"metadata": {"annotations": {HOLD_OFF: mode.to_string()}}})
}

pub fn on_patch() -> Value {
    json!({"metadata": {"annotations": {HOLD_OFF: null}}, "spec": {"online": true}})
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::interop::metal3::host;

    #[test]
    fn the_power_that_metal3_last_saw_is_unknown_once_the_bmc_is_silent() {
        for (holds, reason, power) in [("True", "Manageable", Some(true)), ("False", "PowerFailure", None)] {
            let conditions = [json!({"type": "Manageable", "status": holds, "reason": reason})];
            let status = json!({"poweredOn": true, "provisioning": {"state": "provisioned"}, "conditions": conditions});
            let object = json!({"metadata": {"name": "a"}, "status": status});
            assert_eq!((settings(&object).powered_on, host::parse(&object).powered), (power, power));
            assert_eq!(host::parse(&object).error.is_some(), power.is_none());
        }
    }

    #[test]
    fn a_host_that_metal3_failed_to_switch_off_is_not_taken_for_off() {
        for (was_on, is_live) in [(true, None), (false, Some(false))] {
            let status = json!({"poweredOn": was_on, "provisioning": {"state": "provisioned"}, "errorType": "power management error"});
            assert_eq!(host::parse(&json!({"status": status})).is_live(), is_live);
        }
    }

    #[test]
    fn the_power_is_unknown_once_the_bmc_refuses_metal3s_login() {
        let status = json!({"poweredOn": true, "provisioning": {"state": "provisioned"}, "errorType": "registration error"});
        let object = json!({"status": status});
        assert_eq!((settings(&object).powered_on, host::parse(&object).is_live()), (None, None));
    }
}
