//! How the API server of a real host authenticates callers. Only a file can open the health paths to balancers and keep
//! the rest closed, and the server takes one file, with no `oidc-*` flag beside it. So those go into the file.

use serde_json::{Value, json};

use super::extra_flags::Extra;
use crate::model::host::machine::Service;
use crate::model::program::{Program, Version};
use crate::model::spec::setup::Setup;
use crate::parse::object::without_nulls;
use crate::parse::yaml;

pub const PATH: &str = "etc/kubernetes/authentication.yaml";
/// Where the spec's `oidc.certificateAuthority` is written.
pub const OIDC_CA_PATH: &str = "/etc/kubernetes/oidc-ca.crt";
pub const FLAG: &str = "authentication-config";
const KIND: &str = "AuthenticationConfiguration";
const OIDC_CA: &str = "oidc-ca-file";
/// With a file the server takes every asymmetric algorithm, so the last has no counterpart there.
const OIDC_FLAGS: [&str; 9] = [
    "oidc-issuer-url",
    "oidc-client-id",
    OIDC_CA,
    "oidc-username-claim",
    "oidc-username-prefix",
    "oidc-groups-claim",
    "oidc-groups-prefix",
    "oidc-required-claim",
    "oidc-signing-algs",
];

#[derive(Debug, PartialEq, Eq)]
pub enum Authentication {
    /// The text of Quorate's file.
    File(String),
    /// The path of the user's file, which itself says what anonymous callers may do.
    Own(String),
    /// `anonymous-auth` says it, and the server refuses that beside Quorate's file.
    Flags,
}

pub fn is_left_to_flags(extra: &Extra) -> bool {
    extra.has("anonymous-auth")
}

pub fn goes_into_file(flag: &str) -> bool {
    flag == FLAG || OIDC_FLAGS.contains(&flag)
}

fn given<'a>(extra: &Extra<'a>, flag: &str) -> Option<&'a str> {
    extra.get(flag).filter(|value| !value.is_empty())
}

/// The file on a control plane that an extra flag names, and that Quorate's own is made from.
pub fn source(setup: &Setup) -> Option<&str> {
    let extra = Extra::of(setup, Program::KubeApiserver);
    given(&extra, FLAG)
        .or(given(&extra, OIDC_CA))
        .filter(|_| !is_left_to_flags(&extra) && setup.oidc.is_none())
}

/// Only these, since a key may lie beside them, and plans show the file.
pub fn certificates_in(text: &str) -> Option<String> {
    const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
    const END: &str = "-----END CERTIFICATE-----";
    let bodies = text.split(BEGIN).skip(1).filter_map(|rest| Some(rest.split_once(END)?.0));
    Some(String::from_iter(bodies.map(|body| format!("{BEGIN}{body}{END}\n")))).filter(|all| !all.is_empty())
}

/// As the server itself reads the flags.
fn oidc(extra: &Extra, source: Option<&str>) -> Result<Value, String> {
    let flag = |name| given(extra, name);
    let (Some(issuer), Some(client)) = (flag("oidc-issuer-url"), flag("oidc-client-id")) else {
        return Err("the oidc flags need both oidc-issuer-url and oidc-client-id".into());
    };
    let ca = flag(OIDC_CA).map(|path| {
        let certificates = source.and_then(certificates_in);
        certificates.ok_or(format!("{path}, the oidc-ca-file, is missing or contains no certificate"))
    });
    let user = flag("oidc-username-claim").unwrap_or("sub");
    let prefix = match flag("oidc-username-prefix") {
        Some("-") => String::new(),
        Some(prefix) => prefix.to_owned(),
        None if user == "email" => String::new(),
        None => format!("{issuer}#"),
    };
    let groups = flag("oidc-groups-claim")
        .map(|claim| json!({"claim": claim, "prefix": flag("oidc-groups-prefix").unwrap_or_default()}));
    let mut required = Vec::new();
    for pair in extra.each("oidc-required-claim").into_iter().filter(|pair| !pair.is_empty()) {
        let (claim, value) =
            pair.split_once('=').ok_or("oidc-required-claim is not of the form claim=value")?;
        required.push(json!({"claim": claim.trim(), "requiredValue": value.trim()}));
    }
    Ok(without_nulls(&json!({
        "issuer": {"url": issuer, "audiences": [client], "certificateAuthority": ca.transpose()?},
        "claimMappings": {"username": {"claim": user, "prefix": prefix}, "groups": groups},
        "claimValidationRules": (!required.is_empty()).then_some(required),
    })))
}

fn opens_readyz(anonymous: &Value) -> bool {
    let paths = anonymous["conditions"].as_array().filter(|paths| !paths.is_empty());
    anonymous["enabled"] == true
        && paths.is_none_or(|paths| paths.iter().any(|open| open["path"] == "/readyz"))
}

impl Authentication {
    /// `source` is the text of the file that [`source`] names, if the host has it.
    pub fn of(setup: &Setup, version: Option<Version>, source: Option<&str>) -> Result<Self, String> {
        let extra = Extra::of(setup, Program::KubeApiserver);
        if is_left_to_flags(&extra) {
            return Ok(Self::Flags);
        }
        let has_oidc = extra.names().any(|flag| OIDC_FLAGS.contains(&flag));
        let mut file = match given(&extra, FLAG) {
            Some(_) if has_oidc => return Err(format!("{FLAG} and the oidc flags cannot be used together")),
            Some(path) if path.trim_start_matches('/') == PATH => {
                return Err(format!("{path} is Quorate's own file, so {FLAG} must name another file"));
            }
            Some(path) => {
                let first = source.and_then(|text| yaml::documents(text.as_bytes()).ok()?.into_iter().next());
                let own = first.map(|document| document.value).filter(|own| own["kind"] == KIND);
                let own = own.ok_or(format!("{path}, the {FLAG}, is missing or is not an {KIND}"))?;
                if !own["anonymous"].is_null() {
                    let has_haproxy = setup.endpoint.as_ref().is_some_and(|at| at.virtual_address.is_some());
                    if has_haproxy && !opens_readyz(&own["anonymous"]) {
                        return Err(format!(
                            "{path} closes /readyz to anonymous callers, but HAProxy checks it anonymously"
                        ));
                    }
                    return Ok(Self::Own(path.to_owned()));
                }
                own
            }
            None => {
                let stage =
                    if version.is_some_and(|version| version.line() >= (1, 34)) { "v1" } else { "v1beta1" };
                json!({"apiVersion": format!("apiserver.config.k8s.io/{stage}"), "kind": KIND})
            }
        };
        if has_oidc {
            file["jwt"] = json!([oidc(
                &extra,
                setup.oidc.as_ref().and_then(|oidc| oidc.certificate_authority.as_deref()).or(source)
            )?]);
        }
        if setup.oidc.is_some() {
            // Whoever can name a group at the provider must not become the cluster's admin that way.
            let rule = |expression: &str| json!({"expression": expression, "message": "the name is reserved for the cluster itself"});
            file["jwt"][0]["userValidationRules"] = json!([
                rule("!user.username.startsWith('system:')"),
                rule("user.groups.all(group, !group.startsWith('system:') && !group.startsWith('kubeadm:'))"),
            ]);
        }
        let paths = ["/livez", "/readyz", "/healthz"].map(|path| json!({"path": path}));
        file["anonymous"] = json!({"enabled": true, "conditions": paths});
        Ok(Self::File(format!("{file:#}\n")))
    }

    /// A service is made with Quorate's file. This gives it the user's, if that is the one to read.
    pub fn apply_to(&self, service: &mut Service) {
        let Self::Own(path) = self else { return };
        let flag = format!("--{FLAG}=");
        for argument in service.arguments.iter_mut().filter(|argument| argument.starts_with(&flag)) {
            *argument = format!("{flag}{path}");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(flags: Value, source: Option<&str>) -> Result<Authentication, String> {
        let setup = serde_json::from_value(json!({"extraFlags": {"kube-apiserver": flags}})).unwrap();
        Authentication::of(&setup, Some(Version::new(1, 34, 3)), source)
    }

    /// The file, which lets anonymous callers have the health paths and nothing else.
    fn file(flags: Value, source: Option<&str>) -> Value {
        let Ok(Authentication::File(text)) = of(flags, source) else { panic!("there is no file") };
        let file: Value = serde_json::from_str(&text).unwrap();
        let paths = json!([{"path": "/livez"}, {"path": "/readyz"}, {"path": "/healthz"}]);
        assert_eq!(file["anonymous"]["conditions"], paths);
        file
    }

    #[test]
    fn oidc_flags_mean_in_the_file_what_they_meant_as_flags() {
        let with = |more: Value, source| {
            let mut flags = json!({"oidc-issuer-url": "https://id.example", "oidc_client_id": "k"});
            flags.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
            file(flags, source)["jwt"][0].clone()
        };
        for (more, claim, prefix) in [
            (json!({}), "sub", "https://id.example#"),
            (json!({"oidc-username-claim": "email"}), "email", ""),
            (json!({"oidc-username-prefix": "-"}), "sub", ""),
            (json!({"oidc-username-claim": "email", "oidc-username-prefix": "id:"}), "email", "id:"),
        ] {
            let expected = json!({"username": {"claim": claim, "prefix": prefix}});
            assert_eq!(with(more, None)["claimMappings"], expected);
        }
        let certificate = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";
        let beside_a_key =
            format!("-----BEGIN PRIVATE KEY-----\nBBBB\n-----END PRIVATE KEY-----\n{certificate}");
        let all =
            json!({"oidc-groups-claim": "teams", "oidc-required-claim": "hd=a=b", "oidc-ca-file": "/ca"});
        let jwt = with(all, Some(&beside_a_key));
        let issuer =
            json!({"url": "https://id.example", "audiences": ["k"], "certificateAuthority": certificate});
        assert_eq!(jwt["issuer"], issuer);
        assert_eq!(jwt["claimMappings"]["groups"], json!({"claim": "teams", "prefix": ""}));
        assert_eq!(jwt["claimValidationRules"], json!([{"claim": "hd", "requiredValue": "a=b"}]));
        let two = with(json!({"oidc-required-claim": ["a=1,2", "b=3"]}), None);
        let rules = json!([{"claim": "a", "requiredValue": "1,2"}, {"claim": "b", "requiredValue": "3"}]);
        assert_eq!(two["claimValidationRules"], rules);
    }

    #[test]
    fn a_file_of_ones_own_is_closed_to_anonymous_callers_unless_it_speaks_of_them() {
        let (flags, own) = (json!({FLAG: "/own"}), format!("kind: {KIND}\njwt: [{{issuer: {{url: u}}}}]\n"));
        assert_eq!(file(flags.clone(), Some(&own))["jwt"], json!([{"issuer": {"url": "u"}}]));
        let closed = own + "anonymous: {enabled: false}";
        assert_eq!(of(flags, Some(&closed)), Ok(Authentication::Own("/own".into())));
    }

    #[test]
    fn beside_a_virtual_address_a_file_of_ones_own_must_let_haproxy_ask() {
        let setup = json!({"endpoint": {"virtualAddress": "192.0.2.100"}, "extraFlags": {"kube-apiserver": {FLAG: "/own"}}});
        let setup = serde_json::from_value(setup).unwrap();
        for (anonymous, is_taken) in [
            ("{enabled: true}", true),
            ("{enabled: true, conditions: [{path: /readyz}]}", true),
            ("{enabled: true, conditions: [{path: /livez}]}", false),
            ("{enabled: false}", false),
        ] {
            let own = format!("kind: {KIND}\nanonymous: {anonymous}");
            assert_eq!(Authentication::of(&setup, None, Some(&own)).is_ok(), is_taken, "{anonymous}");
        }
    }

    #[test]
    fn what_cannot_be_carried_over_is_refused_and_never_quoted() {
        let oidc =
            json!({"oidc-issuer-url": "https://id.example", "oidc-client-id": "k", "oidc-ca-file": "/ca"});
        for (flags, source, said) in [
            (json!({FLAG: "/own"}), None, "is missing"),
            (json!({FLAG: "/own"}), Some("root:hunter2: ["), "is not an AuthenticationConfiguration"),
            (json!({FLAG: "/own"}), Some("hunter2"), "is not an AuthenticationConfiguration"),
            (json!({FLAG: "/etc/kubernetes/authentication.yaml"}), None, "must name another"),
            (json!({FLAG: "/own", "oidc-client-id": "k"}), None, "cannot be used together"),
            (json!({"oidc-groups-claim": "teams"}), None, "need both"),
            (oidc, Some("hunter2"), "contains no certificate"),
        ] {
            let why = of(flags, source).unwrap_err();
            assert!(why.contains(said) && !why.contains("hunter2"), "{why}");
        }
    }

    #[test]
    fn the_file_is_of_a_version_that_its_server_reads() {
        for (minor, stage) in [(33, "io/v1beta1\""), (34, "io/v1\"")] {
            let found = Authentication::of(&Setup::default(), Some(Version::new(1, minor, 0)), None);
            assert!(matches!(found, Ok(Authentication::File(text)) if text.contains(stage)));
        }
    }
}
