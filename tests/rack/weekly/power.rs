//! A worker with a BMC. The BMC is a stand-in, and the test works the host's power as the BMC is told to.

use serde_json::json;

use super::{cordoned, is_healthy};
use crate::bed::{Rack, host};
use crate::support::bmc::{PASSWORD, Quirky};
use crate::support::eventually;

fn await_power(bmc: &Quirky, is_on: bool) {
    eventually("the BMC to be told", || (bmc.state().is_on == is_on).then_some(()).ok_or_else(String::new));
}

fn pods_on(rack: &Rack, node: &str) -> String {
    rack.kubectl(&format!("get pods -l app=web --field-selector spec.nodeName={node} -o name"))
        .exits(0)
        .stdout
}

pub fn a_host_that_hangs_is_power_cycled_and_one_that_is_switched_off_is_drained(rack: &Rack) {
    let (bmc, _) = Quirky::start();
    rack.lab.manage(&format!(
        "create secret generic login --from-literal=username=admin --from-literal=password={PASSWORD}"
    ));
    let address = format!("redfish://127.0.0.1:{}", bmc.port);
    let login =
        json!({"address": address, "credentialsName": "login", "disableCertificateVerification": true});
    rack.lab.patch_host("node-5", json!({"spec": {"bmc": login}}));

    let hangs = rack.dir().join("node-5/hangs");
    std::fs::write(&hangs, "").unwrap();
    let mut reboot = rack.start("reboot edge --host node-5 --yes --step-timeout 12");
    reboot.says("it hangs, so it is power-cycled");
    eventually("the power cycle", || (bmc.state().done.len() == 2).then_some(()).ok_or_else(String::new));
    std::fs::remove_file(hangs).unwrap();
    host(&["on", "node-5"]).exits(0);
    reboot.finish().exits(0).says("did not come back by itself");
    assert_eq!((bmc.take_resets().as_str(), cordoned(rack).as_str()), ("ForceOff, On", ""));

    rack.kubectl("scale deployment/web --replicas=6").exits(0);
    eventually("the pods to run", || rack.kubectl("rollout status deployment/web --timeout=15s").succeeded());
    assert_ne!(pods_on(rack, "node-5"), "");
    let off = rack.start("power off node-5 --yes");
    await_power(&bmc, false);
    assert_eq!((pods_on(rack, "node-5").as_str(), cordoned(rack).as_str()), ("", "node-5"));
    host(&["off", "node-5"]).exits(0);
    off.finish().exits(0);
    let on = rack.start("power on node-5 --yes");
    await_power(&bmc, true);
    host(&["on", "node-5"]).exits(0);
    on.finish().exits(0);
    assert_eq!(cordoned(rack), "");
    rack.lab.patch_host("node-5", json!({"spec": {"bmc": null}}));
    rack.kubectl("scale deployment/web --replicas=3").exits(0);
    is_healthy(rack);
}
