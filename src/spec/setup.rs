//! Checks the parts of a spec that are for real hosts. Much of it ends up in files that root reads.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::Deserialize;
use serde_json::Value;

use super::is_web_url;
use crate::model::host::ssh::is_ssh_word;
use crate::model::ids::{is_object_name, is_plain_url};
use crate::model::program::Program;
use crate::model::spec::flag_value::{FlagValue, is_false, is_reserved};
use crate::model::spec::setup::{Setup, overlap};
use crate::parse::checker::{Checker, Field};
use crate::parse::object::items;

fn is_name_or_address(text: &str) -> bool {
    is_object_name(text) || text.parse::<IpAddr>().is_ok()
}

/// YAML reads the version 1.40 as the number 1.4.
fn has_one_decimal(number: &str) -> bool {
    number.split_once('.').is_some_and(|(_, decimals)| decimals.len() == 1)
}

impl Checker {
    pub fn setup(&mut self, spec: &Field) {
        self.endpoint(&spec.child("endpoint"));
        self.network(&spec.child("network"));
        self.ssh(&spec.child("ssh"));
        self.image(&spec.child("image"), &spec.child("ssh"));
        self.extra_flags(&spec.child("extraFlags"));
        let flags = spec.child("extraFlags").child("kube-apiserver");
        let has_virtual_address = spec.child("endpoint").child("virtualAddress").value.is_some();
        for anonymous in ["anonymous-auth", "anonymous_auth"].map(|name| flags.child(name)) {
            let is_off = FlagValue::deserialize(anonymous.json()).is_ok_and(|value| is_false(value.as_str()));
            if is_off && has_virtual_address {
                self.wrong(&anonymous, "would take the virtual address down, as HAProxy asks for /readyz anonymously. Leave it out: nothing but the health paths is open");
            }
        }
        let proxy = spec.child("kubeProxy");
        if proxy.json() == "none" && spec.json()["network"]["podNetwork"] != "none" {
            self.wrong(
                &proxy,
                "none needs network.podNetwork: none, and a CNI plugin that forwards Services itself",
            );
        }
        self.replaces_flags(spec, "kubeProxy", Program::KubeProxy, |flag| flag == "proxy-mode");
        for name in self.items(&spec.child("extraSans")) {
            let is_san = |text: &str| is_name_or_address(text.strip_prefix("*.").unwrap_or(text));
            self.text_that(&name, is_san, "a DNS name in lower case, or an IP address");
        }
        let mirror = "a URL with no login, such as https://mirror.example";
        self.text_that(&spec.child("registryMirror"), is_web_url, mirror);
    }

    fn endpoint(&mut self, at: &Field) {
        let (shared, balancer) = (at.child("virtualAddress"), at.child("balancer"));
        let is_special = |ip: IpAddr| ip.is_loopback() || ip.is_unspecified() || ip.is_multicast();
        let is_usable = |text: &str| text.parse().is_ok_and(|ip| !is_special(ip));
        self.text_that(&shared, is_usable, "an IP address, with no port or length");
        self.text_that(&balancer, is_name_or_address, "a DNS name or an IP address, with no scheme or port");
        if at.json().is_object() && shared.value.is_some() == balancer.value.is_some() {
            self.wrong(at, "give either virtualAddress or balancer");
        }
    }

    /// Checks a CIDR against the shortest and longest prefix for IPv4, and those for IPv6.
    fn range(&mut self, at: &Field, v4: [u8; 2], v6: [u8; 2]) -> Option<IpNet> {
        let fits = |range: IpNet| {
            let [shortest, longest] = if range.addr().is_ipv6() { v6 } else { v4 };
            (shortest..=longest).contains(&range.prefix_len())
        };
        let wanted = format!("a CIDR of /{} to /{}, or /{} to /{} for IPv6", v4[0], v4[1], v6[0], v6[1]);
        self.text_that(at, |text| text.parse().is_ok_and(fits), &wanted);
        at.json().as_str()?.parse().ok()
    }

    fn network(&mut self, at: &Field) {
        // Each node gets a /24 or a /64, and Kubernetes splits a range into at most 65,536 of them.
        let pods = self.range(&at.child("podRange"), [8, 24], [48, 64]);
        let services = self.range(&at.child("serviceRange"), [12, 27], [108, 123]);
        let Some(given) = pods.or(services) else { return };
        let defaults = Setup::default().layout(given.addr());
        let (pods, services) = (pods.unwrap_or(defaults.pods), services.unwrap_or(defaults.services));
        if overlap(pods, services) {
            self.wrong(at, format!("the pod range {pods} and the service range {services} overlap"));
        }
    }

    fn ssh(&mut self, at: &Field) {
        self.text_that(&at.child("user"), is_ssh_word, "a user name of letters, digits, '.', '_' and '-'");
        for key in self.items(&at.child("authorizedKeys")) {
            let is_public = |text: &str| text.contains(" AAAA") && !text.contains(char::is_control);
            self.text_that(&key, is_public, "one line of a .pub file; never put a private key here");
        }
    }

    fn image(&mut self, at: &Field, ssh: &Field) {
        let (url, checksum) = (at.child("url"), at.child("checksum"));
        let is_image = |text: &str| is_plain_url(text, &["https", "http", "oci"]);
        self.text_that(&url, is_image, "an http, https or oci URL with no login");
        let is_plain = |text: &str| !text.contains("://") || is_web_url(text);
        self.text_that(&checksum, is_plain, "a checksum, or an http or https URL with no login");
        let Some(url) = url.json().as_str() else { return };
        if url.starts_with("oci:") == checksum.value.is_some() {
            self.wrong(&checksum, "Metal3 needs one for an http or https image, and none for an oci image");
        }
        if items(ssh.child("authorizedKeys").json()).next().is_none() || ssh.child("user").value.is_none() {
            self.wrong(at, "needs ssh.user and ssh.authorizedKeys, or nobody could log in to the new hosts");
        }
    }

    fn extra_flags(&mut self, at: &Field) {
        for flags in at.keys().into_iter().map(|binary| at.child(binary)) {
            for flag in flags.keys() {
                let at = flags.child(flag);
                let is_name = flag.starts_with(|c: char| c.is_ascii_lowercase())
                    && flag.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
                if !is_name {
                    self.wrong(&at, "expected the name of a flag, without its dashes");
                } else if is_reserved(flag) {
                    self.wrong(&at, "is set by Quorate, and cannot be overridden");
                }
                match at.value {
                    Some(Value::Array(items)) if items.is_empty() => {
                        self.wrong(&at, "is an empty list; leave the flag out, or give it \"\"");
                    }
                    Some(Value::Array(_)) => {
                        for item in self.items(&at) {
                            self.flag_value(flag, &item);
                        }
                    }
                    _ => self.flag_value(flag, &at),
                }
            }
        }
    }

    fn flag_value(&mut self, flag: &str, at: &Field) {
        let value = at.json();
        if value.is_number() && flag.ends_with("version") && has_one_decimal(&value.to_string()) {
            self.wrong(at, format!("{value} may be {value}0 without its last digit; put it in quotes"));
        } else if value.is_string() {
            self.text_that(at, |text| !text.contains(char::is_control), "text on one line");
        } else if at.value.is_some() && !value.is_number() && !value.is_boolean() {
            self.wrong(at, "expected text, a number, true or false, or a list of those");
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::parse::yaml;
    use crate::spec;

    fn read(flags: &str) -> Result<serde_json::Value, String> {
        let text = format!(
            "spec: {{roles: {{controlPlane: {{active: 1}}}}, endpoint: {{virtualAddress: 192.0.2.100}}, \
             extraFlags: {{kube-apiserver: {flags}}}}}"
        );
        let spec = spec::parse(&yaml::documents(text.as_bytes()).unwrap()[0].value);
        Ok(json!(spec.map_err(|all| all[0].to_string())?)["extraFlags"]["kube-apiserver"].clone())
    }

    #[test]
    fn a_value_means_the_same_with_and_without_quotes() {
        let plain =
            read("{v: 2, a: true, b: 0.5, c: 8589934592, d: [x, 1], emulated-version: 1.33, e: null}");
        let text = json!({"v": "2", "a": "true", "b": "0.5", "c": "8589934592", "d": ["x", "1"], "emulated-version": "1.33"});
        assert_eq!((plain, read(&text.to_string())), (Ok(text.clone()), Ok(text)));
    }

    #[test]
    fn what_no_flag_could_mean_is_a_mistake() {
        for (flags, said) in [
            ("{anonymous-auth: false}", "would take the virtual address down"),
            ("{emulated-version: 1.40}", "put it in quotes"),
            ("{a: []}", "is an empty list"),
            ("{a: {b: c}}", "a list of those"),
            ("{a: [[b]]}", "a[0]: expected text"),
            ("{a: [b, null]}", "a[1]: expected text"),
            (r#"{a: ["b\nUser=x"]}"#, "on one line"),
        ] {
            let why = read(flags).unwrap_err();
            assert!(why.contains(said), "{why}");
        }
    }
}
