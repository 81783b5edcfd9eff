//! Power in a BareMetalHost.

use serde_json::{Value, json};

use crate::model::host::power::{PowerAction, PowerRequest, PowerSettings};
use crate::parse::object::{items, keys_of, text};

const REBOOT: &str = "reboot.metal3.io";
/// Metal3 keeps a host off for as long as it has this. Unlike the bare annotation, which asks for one
/// reboot, it is safe to write twice.
const HOLD_OFF: &str = "reboot.metal3.io/quorate";

/// When a BMC stops answering, Metal3 sets no error and goes on showing the power that it last saw.
pub fn has_lost_bmc(status: &Value) -> bool {
    items(&status["conditions"])
        .any(|found| found["type"] == "Manageable" && found["reason"] == "PowerFailure")
}

pub fn settings(object: &Value) -> PowerSettings {
    let (spec, status, annotations) =
        (&object["spec"], &object["status"], &object["metadata"]["annotations"]);
    let (error, state) = (text(&status["errorType"]), text(&status["provisioning"]["state"]));
    let has_failed =
        error.contains("power management") || error.contains("registration") || has_lost_bmc(status);
    let is_unknown = has_failed || ["", "unmanaged", "registering"].contains(&state.as_str());
    let others = keys_of(annotations).filter(|key| key.split('/').next() == Some(REBOOT) && *key != HOLD_OFF);
    PowerSettings {
        online: spec["online"] == true,
        powered_on: if is_unknown { None } else { status["poweredOn"].as_bool() },
        rebooting: annotations.get(HOLD_OFF).is_some(),
        held_off_by: others.cloned().collect(),
        never_off: spec["disablePowerOff"] == true,
        skips_verification: spec["bmc"]["disableCertificateVerification"] == true,
    }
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
        }
    }
}
