//! Checks `audit` and `oidc` in a spec.

use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::model::ids::is_plain_url;
use crate::model::program::Program;
use crate::model::spec::files::has_private_key;
use crate::parse::checker::{Checker, Field};

/// The API server ignores a field that it does not know. A rule with a typo would then match every request, and
/// could write Secrets to the log.
static POLICY: LazyLock<Value> = LazyLock::new(|| {
    let one_of = |names: &[&str]| json!({"type": "string", "enum": names});
    let list = |item: Value| json!({"type": "array", "items": item});
    let texts = list(json!({"type": "string"}));
    let stages = list(one_of(&["RequestReceived", "ResponseStarted", "ResponseComplete", "Panic"]));
    let resources = json!({"group": {"type": "string"}, "resources": texts, "resourceNames": texts});
    let rule = json!({
        "level": one_of(&["None", "Metadata", "Request", "RequestResponse"]),
        "users": texts, "userGroups": texts, "verbs": texts, "namespaces": texts, "nonResourceURLs": texts,
        "resources": list(json!({"type": "object", "properties": resources})),
        "omitStages": stages, "omitManagedFields": {"type": "boolean"},
    });
    let fields = json!({
        "apiVersion": {}, "kind": {}, "metadata": {"type": "object"},
        "rules": list(json!({"type": "object", "required": ["level"], "properties": rule})),
        "omitStages": stages, "omitManagedFields": {"type": "boolean"},
    });
    json!({"type": "object", "required": ["rules"], "properties": fields})
});

impl Checker {
    pub(super) fn audit(&mut self, spec: &Field) {
        let policy = spec.child("audit").child("policy");
        for (name, only) in [("apiVersion", "audit.k8s.io/v1"), ("kind", "Policy")] {
            self.quoted_that(&policy.child(name), |given| given == only, only);
        }
        if *policy.child("rules").json() == json!([]) {
            self.wrong(&policy.child("rules"), "is empty; to log nothing, give the one rule {level: None}");
        }
        self.conforms(&policy, &POLICY);
        self.replaces_flags(spec, "audit", Program::KubeApiserver, |flag| flag == "audit-policy-file");
    }

    pub(super) fn oidc(&mut self, spec: &Field) {
        let at = spec.child("oidc");
        let is_issuer = |text: &str| is_plain_url(text, &["https"]) && !text.contains(['?', '#']);
        self.text_that(&at.child("issuer"), is_issuer, "an https URL with no login, query or fragment");
        let is_line = |text: &str| !text.is_empty() && !text.contains(char::is_control);
        for key in ["clientId", "usernameClaim", "usernamePrefix", "groupsClaim", "groupsPrefix"] {
            self.text_that(&at.child(key), is_line, "text on one line; or leave the field out");
        }
        for claim in self.items(&at.child("requiredClaims")) {
            self.text_that(&claim, |text| is_line(text) && text.find('=') > Some(0), "claim=value");
        }
        let is_ca = |text: &str| crate::parse::certificate::in_file(text).is_some() && !has_private_key(text);
        self.text_that(
            &at.child("certificateAuthority"),
            is_ca,
            "the PEM text of a certificate, with no key",
        );
        let is_login = |flag: &str| {
            flag.starts_with("oidc-") || ["authentication-config", "anonymous-auth"].contains(&flag)
        };
        self.replaces_flags(spec, "oidc", Program::KubeApiserver, is_login);
    }

    /// Reports the extra flags that would overrule a field of the spec.
    pub(super) fn replaces_flags(
        &mut self,
        spec: &Field,
        field: &str,
        program: Program,
        which: impl Fn(&str) -> bool,
    ) {
        let flags = spec.child("extraFlags").child(program.name());
        for flag in flags.keys().into_iter().filter(|flag| which(&flag.replace('_', "-"))) {
            if spec.child(field).value.is_some() {
                self.wrong(
                    &flags.child(flag),
                    format!("cannot be given beside {field}; keep one of the two"),
                );
            }
        }
    }
}
