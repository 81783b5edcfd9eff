//! How the spec's `extraFlags` meet Quorate's own flags.

use std::collections::BTreeMap;

use crate::model::program::Program;
use crate::model::spec::api_server::Oidc;
use crate::model::spec::flag_value::{FlagValue, is_false};
use crate::model::spec::setup::Setup;

pub type Flags = Vec<(&'static str, String)>;

const TOKEN_KEYS: &str = "service-account-key-file";
/// These take a comma for part of a value, and so are given once for each item of a list.
const REPEATED: [&str; 5] =
    ["service-account-issuer", TOKEN_KEYS, "tls-sni-cert-key", "oidc-required-claim", "reserved-memory"];

/// The extra flags of one program, each as text and as a list. `oidc` in the spec counts as the flags that it stands for.
pub struct Extra<'a>(BTreeMap<String, (&'a str, Vec<&'a str>)>);

fn oidc_flags(oidc: &Oidc) -> impl Iterator<Item = (String, (&str, Vec<&str>))> {
    let single = [
        ("issuer-url", Some(oidc.issuer.as_str())),
        ("client-id", Some(&oidc.client_id)),
        ("username-claim", oidc.username_claim.as_deref()),
        ("username-prefix", oidc.username_prefix.as_deref()),
        ("groups-claim", oidc.groups_claim.as_deref()),
        ("groups-prefix", oidc.groups_prefix.as_deref()),
        ("ca-file", oidc.certificate_authority.as_ref().map(|_| super::authentication::OIDC_CA_PATH)),
    ];
    let all = single.into_iter().map(|(name, value)| (name, Vec::from_iter(value)));
    let all = all.chain([("required-claim", oidc.required_claims.iter().map(String::as_str).collect())]);
    all.filter_map(|(name, values)| Some((format!("oidc-{name}"), (*values.first()?, values))))
}

pub fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

/// What an item is about, be it `Gate=false` or `-controller`.
fn subject(item: &str) -> &str {
    item.split('=').next().unwrap_or(item).trim().trim_start_matches('-')
}

impl<'a> Extra<'a> {
    /// Kubernetes reads an underscore in a flag's name as a dash.
    pub fn of(setup: &'a Setup, program: Program) -> Self {
        let given = setup.extra_flags.get(&program).into_iter().flatten();
        let both =
            |value: &'a FlagValue| (value.as_str(), value.items().iter().map(String::as_str).collect());
        let oidc = setup.oidc.iter().filter(|_| program == Program::KubeApiserver).flat_map(oidc_flags);
        Self(given.map(|(flag, value)| (flag.replace('_', "-"), both(value))).chain(oidc).collect())
    }

    pub fn get(&self, flag: &str) -> Option<&'a str> {
        self.0.get(flag).map(|(text, _)| *text)
    }

    /// The values of a flag that is repeated.
    pub fn each(&self, flag: &str) -> Vec<&'a str> {
        self.0.get(flag).map(|(_, items)| items.clone()).unwrap_or_default()
    }

    pub fn has(&self, flag: &str) -> bool {
        self.0.contains_key(flag)
    }

    /// Whether a switch is given, and off.
    pub fn turns_off(&self, flag: &str) -> bool {
        self.get(flag).is_some_and(is_false)
    }

    /// Whether a beta feature, which is on by default, is turned off.
    pub fn turns_off_beta(&self, gate: &str) -> bool {
        let gates = || items(self.get("feature-gates").unwrap_or_default());
        let value = |name| gates().filter(|item| subject(item) == name).last()?.split_once('=');
        value(gate).or(value("AllBeta")).is_some_and(|(_, value)| is_false(value.trim()))
    }

    pub fn lists(&self, flag: &str, item: &str) -> bool {
        self.get(flag).is_some_and(|list| items(list).any(|given| subject(given) == item))
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub fn without(mut self, drops: impl Fn(&str) -> bool) -> Self {
        self.0.retain(|flag, _| !drops(flag));
        self
    }

    /// An extra flag takes the place of Quorate's own of that name. A list keeps those of Quorate's items
    /// that it does not mention, so that adding one thing never takes another away.
    pub fn arguments(&self, own: Flags) -> Vec<String> {
        let value = |flag: &str, given: &'a str| {
            let ours = own.iter().filter(|(name, _)| *name == flag).flat_map(|(_, list)| items(list));
            // A list of controllers without `*` names all that are to run.
            let kept = ours.filter(|item| *item != "*" && !self.lists(flag, subject(item)));
            match flag {
                // The first authorizer that has an opinion decides.
                "authorization-mode" => Vec::from_iter(kept.chain(items(given))).join(","),
                "enable-admission-plugins" | "feature-gates" | "controllers" => {
                    Vec::from_iter(items(given).chain(kept)).join(",")
                }
                _ => given.to_owned(),
            }
        };
        let stays = |(flag, value): &&(&str, String)| match *flag {
            // The controller manager goes on signing tokens with the cluster's own key.
            TOKEN_KEYS => !self.each(flag).contains(&value.as_str()),
            // etcd 3.6 refuses a flag beside its experimental name.
            _ => !self.has(flag) && !self.has(&format!("experimental-{flag}")),
        };
        let mut arguments =
            Vec::from_iter(own.iter().filter(stays).map(|(flag, value)| format!("--{flag}={value}")));
        for (flag, (text, each)) in &self.0 {
            if REPEATED.contains(&flag.as_str()) {
                arguments.extend(each.iter().map(|item| format!("--{flag}={item}")));
            } else {
                arguments.push(format!("--{flag}={}", value(flag, text)));
            }
        }
        arguments
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_list_repeats_a_flag_or_is_joined_as_the_program_needs_it() {
        let flags = json!({
            "service-account-issuer": ["https://a,b", "https://c"],
            "service-account-key-file": ["/new.pub"],
            "tls-cipher-suites": ["A", "B"],
            "goaway-chance": 0.001,
            "max-requests-inflight": 8_589_934_592u64,
            "profiling": true,
        });
        let setup = serde_json::from_value(json!({"extraFlags": {"kube-apiserver": flags}})).unwrap();
        let own = vec![("service-account-issuer", "own".into()), (TOKEN_KEYS, "/sa.pub".into())];
        let expected = [
            "--service-account-key-file=/sa.pub",
            "--goaway-chance=0.001",
            "--max-requests-inflight=8589934592",
            "--profiling=true",
            "--service-account-issuer=https://a,b",
            "--service-account-issuer=https://c",
            "--service-account-key-file=/new.pub",
            "--tls-cipher-suites=A,B",
        ];
        assert_eq!(Extra::of(&setup, Program::KubeApiserver).arguments(own), expected);
    }

    #[test]
    fn a_list_adds_to_quorates_and_anything_else_replaces_it() {
        let (plugins, modes) = ("enable-admission-plugins=NodeRestriction", "authorization-mode=Node,RBAC");
        let experimental = "experimental-corrupt-check-time=1h";
        for (own, given, expected) in [
            ("profiling=false", "profiling=true", "profiling=true"),
            ("corrupt-check-time=6h", experimental, experimental),
            (
                plugins,
                "enable_admission_plugins=AlwaysPullImages",
                "enable-admission-plugins=AlwaysPullImages,NodeRestriction",
            ),
            (plugins, "enable-admission-plugins=", plugins),
            (modes, "authorization-mode=RBAC,Webhook", "authorization-mode=Node,RBAC,Webhook"),
            (modes, "authorization-mode=Node,Webhook,RBAC", "authorization-mode=Node,Webhook,RBAC"),
            (
                "feature-gates=A=true,B=true",
                "feature-gates=B=false,C=true",
                "feature-gates=B=false,C=true,A=true",
            ),
            ("controllers=*,tokencleaner", "controllers=*,-ttl", "controllers=*,-ttl,tokencleaner"),
            ("controllers=*,tokencleaner", "controllers=*,-tokencleaner", "controllers=*,-tokencleaner"),
            ("controllers=*,tokencleaner", "controllers=job", "controllers=job,tokencleaner"),
        ] {
            let [(flag, value), (extra, extra_value)] =
                [own, given].map(|text| text.split_once('=').unwrap());
            let setup =
                serde_json::from_value(json!({"extraFlags": {"etcd": {extra: extra_value}}})).unwrap();
            let arguments = Extra::of(&setup, Program::Etcd).arguments(vec![(flag, value.to_owned())]);
            assert_eq!(arguments, [format!("--{expected}")]);
        }
    }
}
