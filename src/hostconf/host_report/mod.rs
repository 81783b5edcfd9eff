//! What the scripts in `assets/host` print: lines of a key and a value. It is untrusted input.

mod figures;
mod patching;
mod system;

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;

use super::unit;
use crate::model::host::installed::Installed;
use crate::model::host::machine::{Facts, Service, ServiceState, Volume, ports};
use crate::model::host::spec_files::PlacedFile;
use crate::model::ids::Uid;
use crate::model::program::Program;
use crate::model::spec::files::path_fault;
use crate::parse::certificate;
use crate::parse::secret_words::SecretWords;

pub struct Report<'a>(pub &'a str);

impl<'a> Report<'a> {
    fn all(&self, wanted: &'a str) -> impl Iterator<Item = &'a str> {
        self.0.lines().filter_map(move |line| {
            let (key, value) = line.split_once(' ').unwrap_or((line, ""));
            (key == wanted).then(|| value.trim())
        })
    }

    fn text(&self, key: &'a str) -> &'a str {
        self.all(key).next().unwrap_or_default()
    }

    fn says(&self, key: &'a str) -> bool {
        self.all(key).next().is_some()
    }

    pub fn secret_words(&self) -> SecretWords {
        SecretWords::from_stored(&Vec::from_iter(self.all("secret-words")).join(" "))
    }

    /// What `with_secret_words unit_log` prints, masked.
    pub fn log(&self) -> String {
        let log = self.0.split_once("secret-words ").and_then(|(_, rest)| rest.split_once('\n'));
        self.secret_words().mask(log.map_or("", |(_, log)| log))
    }

    pub fn clock(&self) -> Option<i64> {
        self.text("clock").parse().ok()
    }

    /// Only the word "empty" makes a volume empty.
    pub fn volume(&self) -> Volume {
        match serde_json::from_str(self.text("marker")) {
            Ok(marker) => Volume::Marked { marker, has_data: self.says("has-data") },
            Err(_) if self.text("volume") == "empty" => Volume::Empty,
            Err(_) => Volume::Unmarked,
        }
    }

    pub fn listeners(&self) -> impl Iterator<Item = SocketAddr> {
        self.all("listens").filter_map(listener)
    }

    pub fn facts(&self, address: IpAddr) -> Facts {
        let state = |line: &str| {
            let mut words = line.splitn(3, ' ');
            let (active, exits) = (words.next()?, words.next()?.parse().unwrap_or_default());
            let definition: Service = serde_json::from_str(words.next()?).ok()?;
            let running = active.starts_with("activ");
            Some((definition.program, ServiceState { definition, running, exits }))
        };
        let mut facts = Facts {
            files: self.all("file").map(|path| path.trim_start_matches('/').to_owned()).collect(),
            volume: self.volume(),
            listeners: self.listeners().collect(),
            services: self.all("service").filter_map(state).collect(),
            owner: self.all("owner").next().map(|uid| Uid(uid.to_owned())),
            ..Facts::default()
        };
        facts.spec_files = self.all("placed").filter_map(placed).collect();
        facts.files.retain(|path| !facts.spec_files.contains_key(&format!("/{path}")));
        let is_active =
            |program| self.all("unit").any(|line| line == format!("active {}", unit::name(program)));
        let unrecorded = |program: &Program| is_active(*program) && !facts.services.contains_key(program);
        facts.unrecorded = Program::SERVICES.into_iter().filter(unrecorded).collect();
        let in_the_way =
            |at: &SocketAddr| at.ip() == address || at.ip().is_unspecified() || at.ip().is_loopback();
        let taken: Vec<u16> = self.listeners().filter(in_the_way).map(|at| at.port()).collect();
        // One that is being stopped or restarted still holds its own ports.
        let stopping = self.all("service").filter(|line| line.starts_with("deactivating ")).filter_map(state);
        let stopping = Vec::from_iter(stopping.map(|(program, _)| program));
        let is_idle = |program: &Program| {
            !facts.is_running(*program) && !stopping.contains(program) && !is_active(*program)
        };
        let needed = Program::SERVICES.into_iter().filter(is_idle).flat_map(ports);
        facts.taken_ports = needed.copied().filter(|port| taken.contains(port)).collect();
        facts
    }

    pub fn installed(&self) -> Installed {
        let named = |key| self.all(key).map(|line| line.split_once(' ').unwrap_or((line, "")));
        let decoded =
            |(path, text): (&str, &str)| Some((path.to_owned(), BASE64_STANDARD.decode(text).ok()?));
        let texts = named("text").filter_map(decoded);
        let pems = named("pem").filter_map(decoded);
        let plain = pems.filter_map(|(path, der)| Some((path, certificate::from_der(&der)?)));
        let embedded =
            named("embedded").filter_map(|(path, line)| Some((path.to_owned(), certificate::in_file(line)?)));
        let sums = named("sum").filter_map(|(sum, path)| Some((path.trim().to_owned(), sum.parse().ok()?)));
        Installed {
            root: "/".into(),
            texts: texts.map(|(path, bytes)| (path, String::from_utf8_lossy(&bytes).into_owned())).collect(),
            sums: sums.collect(),
            certificates: plain.chain(embedded).collect(),
            drop_ins: self.all("drop-in").map(str::to_owned).collect(),
            authentication_source: None,
        }
    }

    pub fn absent(&self) -> BTreeSet<String> {
        self.all("absent").map(str::to_owned).collect()
    }

    pub fn is_open(&self, port: u16) -> bool {
        self.all("open").any(|open| open.parse() == Ok(port))
    }

    pub fn neighbour(&self) -> Option<String> {
        self.all("neighbour").next().map(str::to_owned)
    }
}

/// The file's fingerprint now, and then its record. Scripts get the path again, so it must be one that a spec may have.
fn placed(line: &str) -> Option<(String, PlacedFile)> {
    let [now, path, written, kind, ref restarts @ ..] = Vec::from_iter(line.split_whitespace())[..] else {
        return None;
    };
    let fingerprint = (written != "pending").then(|| written.to_owned());
    let (is_edited, is_secret) = (fingerprint.is_some() && now != written, kind == "secret");
    let restarts = restarts
        .iter()
        .filter(|name| system::is_plain(name, "._@-"))
        .map(|name| (*name).to_owned())
        .collect();
    path_fault(path)
        .is_none()
        .then(|| (path.to_owned(), PlacedFile { fingerprint, is_edited, is_secret, restarts }))
}

/// As /proc/net/tcp has it: 32-bit words in the host's byte order, which is little-endian on all that are supported.
fn listener(text: &str) -> Option<SocketAddr> {
    let (address, port) = text.split_once(':')?;
    let mut bytes = hex::decode(address).ok()?;
    for word in bytes.chunks_mut(4) {
        word.reverse();
    }
    let address = match <[u8; 4]>::try_from(bytes.as_slice()) {
        Ok(four) => IpAddr::from(Ipv4Addr::from(four)),
        Err(_) => Ipv6Addr::from(<[u8; 16]>::try_from(bytes).ok()?).to_canonical(),
    };
    Some(SocketAddr::new(address, u16::from_str_radix(port, 16).ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_listener_that_is_in_the_way_takes_a_port() {
        let report = "listens 640200C0:192B\nlistens 010200C0:094B\nlistens 00000000000000000000000000000000:280A\nlistens x";
        assert_eq!(Report(report).facts("192.0.2.1".parse().unwrap()).taken_ports, [2379, 10250]);
    }

    #[test]
    fn a_service_that_is_stopping_does_not_count_as_taking_its_own_port() {
        let kubelet = r#"{"program": "kubelet", "executable": "k", "arguments": []}"#;
        let taken = |state: &str| {
            let report = format!("listens 00000000:280A\nservice {state} 0 {kubelet}");
            Report(&report).facts("192.0.2.1".parse().unwrap()).taken_ports
        };
        assert_eq!(["active", "deactivating", "inactive"].map(taken), [vec![], vec![], vec![10250]]);
    }

    #[test]
    fn silence_about_the_volume_is_not_emptiness() {
        assert_eq!(Report("").volume(), Volume::Unmarked);
        assert_eq!(Report("volume used\nmarker {").volume(), Volume::Unmarked);
        assert_eq!(Report("volume empty").volume(), Volume::Empty);
    }
}
