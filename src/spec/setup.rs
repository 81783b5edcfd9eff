//! Checks the parts of a spec that are for real hosts. Much of it ends up in files that root reads.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::Deserialize;
use serde_json::Value;

use crate::model::host::ssh::is_ssh_word;
use crate::model::ids::{is_object_name, is_plain_url};
use crate::model::spec::flag_value::{FlagValue, is_false, is_reserved};
use crate::model::spec::setup::{Setup, overlap};
use crate::parse::checker::{Checker, Field};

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
        for anonymous in ["anonymous-auth", "anonymous_auth"].map(|name| flags.child(name)) {
            if anonymous
                .value
                .and_then(|value| FlagValue::deserialize(value).ok())
                .is_some_and(|value| is_false(value.as_str()))
                && spec.child("endpoint").child("virtualAddress").value.is_some()
            {
                self.wrong(&anonymous, "would take the virtual address down, as HAProxy asks for /readyz anonymously. Leave it out: nothing but the health paths is open");
            }
        }
        for name in self.items(&spec.child("extraSans")) {
            let is_san = |text: &str| is_name_or_address(text.strip_prefix("*.").unwrap_or(text));
            self.text_that(&name, is_san, "a DNS name in lower case, or an IP address");
        }
        let is_mirror = |text: &str| is_plain_url(text, &["https", "http"]);
        self.text_that(
            &spec.child("registryMirror"),
            is_mirror,
            "a URL with no login, such as https://mirror.example",
        );
    }

    fn endpoint(&mut self, at: &Field) {
        let (shared, balancer) = (at.child("virtualAddress"), at.child("balancer"));
        let is_usable =
            |address: IpAddr| !(address.is_loopback() || address.is_unspecified() || address.is_multicast());
        self.text_that(
            &shared,
            |text| text.parse().is_ok_and(is_usable),
            "an IP address, with no port or length",
        );
        self.text_that(&balancer, is_name_or_address, "a DNS name or an IP address, with no scheme or port");
        if at.value.is_some_and(|value| value.is_object())
            && shared.value.is_some() == balancer.value.is_some()
        {
            self.wrong(at, "give either virtualAddress or balancer");
        }
    }

    fn network(&mut self, at: &Field) {
        // Each node gets a /24 or a /64, and Kubernetes splits a range into at most 65,536 of them.
        let [pods, services] = [("podRange", [8..=24, 48..=64]), ("serviceRange", [12..=27, 108..=123])].map(
            |(key, lengths)| {
                let [v4, v6] = &lengths;
                let fits = |range: &IpNet| {
                    lengths[usize::from(range.addr().is_ipv6())].contains(&range.prefix_len())
                };
                let wanted = format!(
                    "a CIDR of /{} to /{}, or /{} to /{} for IPv6",
                    v4.start(),
                    v4.end(),
                    v6.start(),
                    v6.end()
                );
                self.text_that(&at.child(key), |text| text.parse().is_ok_and(|range| fits(&range)), &wanted);
                at.child(key).value.and_then(|value| value.as_str()?.parse::<IpNet>().ok())
            },
        );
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
        self.text_that(
            &url,
            |text| is_plain_url(text, &["https", "http", "oci"]),
            "an http, https or oci URL with no login",
        );
        let is_plain = |text: &str| !text.contains("://") || is_plain_url(text, &["https", "http"]);
        self.text_that(&checksum, is_plain, "a checksum, or an http or https URL with no login");
        let Some(url) = url.value.and_then(|url| url.as_str()) else { return };
        if url.starts_with("oci:") == checksum.value.is_some() {
            self.wrong(&checksum, "Metal3 wants one for every image but an oci one, which must have none");
        }
        let has_keys = ssh
            .child("authorizedKeys")
            .value
            .and_then(|keys| keys.as_array())
            .is_some_and(|keys| !keys.is_empty());
        if !has_keys || ssh.child("user").value.is_none() {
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
                    self.wrong(&at, "is Quorate's to set");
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
        match at.value {
            Some(Value::Number(number))
                if flag.ends_with("version") && has_one_decimal(&number.to_string()) =>
            {
                self.wrong(at, format!("{number} may be {number}0 without its last digit; put it in quotes"));
            }
            None | Some(Value::Number(_) | Value::Bool(_)) => {}
            Some(Value::String(_)) => {
                self.text_that(at, |text| !text.contains(char::is_control), "text on one line")
            }
            Some(_) => self.wrong(at, "expected text, a number, true or false, or a list of those"),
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
        let parsed = spec::parse(&yaml::documents(text.as_bytes()).unwrap()[0].value);
        parsed
            .map(|spec| json!(spec)["extraFlags"]["kube-apiserver"].clone())
            .map_err(|all| all[0].to_string())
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
