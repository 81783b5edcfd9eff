//! A stand-in for Metal3: its webhook, and the status that its operator writes. The rules and the messages are those of
//! the real baremetal-operator.

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::{Lab, eventually, wire};

/// A host with this label passes the dry run and is then refused, as if the rules had changed in between.
pub const REFUSED_LATE: &str = "refused-late";

fn objection(request: &Value) -> Option<String> {
    let (host, spec) = (&request["object"], &request["object"]["spec"]);
    let address = spec["bmc"]["address"].as_str().unwrap_or_default();
    let scheme = address.split_once("://").map_or("ipmi", |(scheme, _)| scheme);
    let driver = scheme.split('+').next().unwrap();
    let needs_mac =
        ["redfish", "redfish-uefihttp", "idrac-redfish", "ilo5-redfish", "libvirt"].contains(&driver);
    if !needs_mac && driver != "ipmi" && !driver.ends_with("-virtualmedia") {
        Some(format!("Unknown BMC type '{scheme}' for address {address}"))
    } else if needs_mac && spec["bootMACAddress"].is_null() {
        Some(format!("BMC driver {scheme} requires a BootMACAddress value"))
    } else if spec["disablePowerOff"] == true && spec["online"] != true {
        Some("node can't simultaneously have online set to false and have power off disabled".into())
    } else {
        (host["metadata"]["labels"][REFUSED_LATE] == "yes" && request["dryRun"] != true)
            .then(|| "too late".into())
    }
}

impl Lab {
    /// Returns once the API consults it.
    pub fn install_metal3_webhook(&self) {
        let (certificate, key) = wire::self_signed();
        let tls = wire::tls(&certificate, &key, &rustls::version::TLS13);
        let address = wire::listen(move |stream| {
            wire::serve_https(stream, tls.clone(), |_, mut review| {
                let request = review["request"].take();
                let status = objection(&request)
                    .map(|why| json!({"code": 403, "reason": "Forbidden", "message": why}));
                review["response"] =
                    json!({"uid": request["uid"], "allowed": status.is_none(), "status": status});
                ("200 OK".into(), review)
            });
        });
        self.create([json!({
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": "ValidatingWebhookConfiguration",
            "metadata": {"name": "metal3"},
            "webhooks": [{
                "name": "baremetalhost.metal3.io",
                "admissionReviewVersions": ["v1"],
                "sideEffects": "None",
                "clientConfig": {"url": format!("https://{address}/"), "caBundle": BASE64_STANDARD.encode(certificate.pem())},
                "rules": [{"apiGroups": ["metal3.io"], "apiVersions": ["*"], "operations": ["CREATE", "UPDATE"], "resources": ["baremetalhosts"]}],
            }],
        })]);
        let probe = json!({"apiVersion": "metal3.io/v1alpha1", "kind": "BareMetalHost", "metadata": {"name": "probe"}, "spec": {"online": false, "disablePowerOff": true}});
        eventually("the webhook to be consulted", || {
            let tried = self.kubectl(
                "lab/kubeconfig",
                "create --validate=false --dry-run=server -f -",
                &probe.to_string(),
            );
            if tried.stderr.contains("denied the request") { Ok(()) } else { Err(tried.stderr) }
        });
    }

    #[track_caller]
    pub fn host(&self, name: &str) -> Value {
        self.manage(&format!("get bmh {name} -o json")).json()
    }

    /// Patches a host's status, if the patch has one, and otherwise the rest.
    #[track_caller]
    pub fn patch_host(&self, name: &str, patch: Value) {
        let part = if patch["status"].is_null() { "" } else { "--subresource=status" };
        let command = format!("patch bmh {name} {part} --type=merge --patch-file=/dev/stdin");
        self.kubectl("lab/kubeconfig", &command, &patch.to_string()).exits(0);
    }

    /// Reports a host as on, in this state, and free of errors.
    pub fn report_state(&self, name: &str, state: &str) {
        let status = json!({
            "operationalStatus": "OK", "errorCount": 0, "errorType": null, "errorMessage": "", "poweredOn": true,
            "provisioning": {"state": state, "ID": "id"},
        });
        self.patch_host(name, json!({"status": status}));
    }

    /// Whether Metal3 would now accept a self-signed BMC. It hands that setting to Ironic only together with a version
    /// of the BMC's Secret that is newer than the one which it has `tried`.
    pub fn would_skip_verification(&self, name: &str, tried: &str) -> bool {
        self.bmc_secret_version(name) != tried
            && self.host(name)["spec"]["bmc"]["disableCertificateVerification"] == true
    }

    pub fn bmc_secret_version(&self, name: &str) -> String {
        let secret = self.host(name)["spec"]["bmc"]["credentialsName"].take();
        let template = "jsonpath={.metadata.resourceVersion}";
        self.manage(&format!("get secret {} -o {template}", secret.as_str().unwrap())).stdout
    }

    /// Reports that the BMC has stopped answering. Metal3 sets no error then, and keeps the power that it last saw.
    pub fn report_dead_bmc(&self, name: &str) {
        let condition = json!({"type": "Manageable", "status": "False", "reason": "PowerFailure", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
        self.patch_host(name, json!({"status": {"conditions": [condition]}}));
    }

    /// Reports the `count`th failure in a row. Metal3 keeps it while it undoes the attempt.
    pub fn report_failure(&self, name: &str, state: &str, kind: &str, count: u32, message: &str) {
        let status = json!({
            "operationalStatus": "error", "errorCount": count, "errorType": format!("{kind} error"), "errorMessage": message,
            "poweredOn": false,
            "provisioning": {"state": state, "ID": "id"},
        });
        self.patch_host(name, json!({"status": status}));
    }
}
