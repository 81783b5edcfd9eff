//! Reads and checks a SIPCluster's `services`.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;

use crate::model::ids::is_object_name;
use crate::model::spec::Role;
use crate::model::text::closest;
use crate::parse::checker::{Checker, Field};

pub const CONTROL_PLANE: &str = "loadBalancerControlPlane";
/// What the control plane's list was called while workers had none.
pub const OLD_CONTROL_PLANE: &str = "loadBalancer";
const WORKER: &str = "loadBalancerWorker";
const JUMP_HOST: &str = "jumpHost";
const JUMP_HOST_FIELDS: [&str; 4] = ["nodePort", "bmc", "sshAuthorizedKeys", "nodeSSHPrivateKeys"];
const NO_AUTH: &str = "SIP dropped its auth service, so there is none to install. Remove it";
/// The control plane's balancer comes first, so that its network gives each host's address.
const LISTS: [&str; 5] = [CONTROL_PLANE, OLD_CONTROL_PLANE, WORKER, JUMP_HOST, "auth"];
/// What an API server allows unless it is told otherwise.
const USUAL_NODE_PORTS: RangeInclusive<u16> = 30_000..=32_767;

#[derive(Debug, Default)]
pub struct Services {
    pub entries: Vec<Entry>,
    pub warnings: Vec<String>,
}

#[derive(Debug)]
pub struct Entry {
    /// `spec.services.jumpHost[1]`.
    pub place: String,
    /// The part's name, which also begins the names of its objects.
    pub name: String,
    pub image: String,
    pub network: Option<String>,
    /// Or why it cannot be installed.
    pub service: Result<Service, String>,
}

#[derive(Debug)]
pub enum Service {
    Balancer { role: Role, node_ports: RangeInclusive<u16> },
    JumpHost(JumpHost),
}

#[derive(Debug)]
pub struct JumpHost {
    pub node_port: u16,
    pub proxy: bool,
    pub authorized_keys: Vec<String>,
    pub keys_secret: String,
}

impl Services {
    /// The result is valid only if `checker` has no mistakes afterwards.
    pub fn read(checker: &mut Checker, at: &Field) -> Self {
        checker.fields(at, &LISTS, &[]);
        let mut reader = Reader { checker, found: Self::default(), taken: BTreeMap::new() };
        for list in LISTS {
            for (index, item) in reader.checker.items(&at.child(list)).iter().enumerate() {
                reader.entry(list, item, format!("spec.services.{list}[{index}]"));
            }
        }
        reader.found
    }

    /// The network ids that the entries name, each once.
    pub fn networks(&self) -> Vec<String> {
        let mut seen = BTreeSet::new();
        let named = self.entries.iter().filter_map(|entry| entry.network.as_ref());
        named.filter(|id| seen.insert(*id)).cloned().collect()
    }

    pub fn jump_network(&self) -> Option<&String> {
        self.entries.iter().find(|entry| matches!(entry.service, Ok(Service::JumpHost(_))))?.network.as_ref()
    }

    pub fn jump_hosts(&self) -> impl Iterator<Item = &JumpHost> {
        self.entries.iter().filter_map(|entry| match &entry.service {
            Ok(Service::JumpHost(jump_host)) => Some(jump_host),
            _ => None,
        })
    }
}

struct Reader<'a> {
    checker: &'a mut Checker,
    found: Services,
    /// The node ports taken so far, by first port: the last one, and the entry that has them. No two overlap.
    taken: BTreeMap<u16, (u16, String)>,
}

impl Reader<'_> {
    fn entry(&mut self, list: &str, at: &Field, place: String) {
        let keys = self.checker.keys(at);
        if !at.json().is_object() {
            return;
        }
        let (stem, own, service): (_, &[&str], _) = match list {
            CONTROL_PLANE | OLD_CONTROL_PLANE => {
                let port = self.node_port(at, &place);
                let service = Service::Balancer { role: Role::ControlPlane, node_ports: port..=port };
                ("loadbalancer-controlplane", &["nodePort"], Ok(service))
            }
            WORKER => ("loadbalancer-worker", &["nodePortRange"], self.worker(at, &place)),
            JUMP_HOST => ("jumphost", &JUMP_HOST_FIELDS, Ok(Service::JumpHost(self.jump_host(at, &place)))),
            _ => ("auth", &[], Err(NO_AUTH.into())),
        };
        let mut image = "";
        if service.is_ok() {
            image = self.image(&at.child("image"));
            self.warn_of_unused(&place, &keys, &[&["image", "nodeInterfaceId"], own].concat());
        }
        let network = self.checker.text(&at.child("nodeInterfaceId")).filter(|id| !id.is_empty());
        // The number is not put last, where it would make the name of another cluster's first entry.
        let name = match self.found.entries.iter().filter(|entry| entry.name.starts_with(stem)).count() {
            0 => stem.to_owned(),
            earlier => format!("{stem}{}", earlier + 1),
        };
        let (image, network) = (image.to_owned(), network.map(str::to_owned));
        self.found.entries.push(Entry { place, name, image, network, service });
    }

    /// Not a mistake, because real files carry fields of other versions, and the API server prunes them.
    fn warn_of_unused(&mut self, place: &str, keys: &[&str], used: &[&str]) {
        for key in keys.iter().filter(|key| !used.contains(key)) {
            let advice = closest(key, used.iter().copied().filter(|known| !keys.contains(known)))
                .map_or("remove it".to_owned(), |guess| format!("did you mean {guess:?}?"));
            self.found.warnings.push(format!("{place}: {key:?} is not used; {advice}"));
        }
    }

    fn require(&mut self, at: &Field, advice: &str) {
        if at.value.is_none() {
            self.checker.wrong(at, format!("required, but missing; {advice}"));
        }
    }

    fn image<'a>(&mut self, at: &Field<'a>) -> &'a str {
        self.require(at, "name the container image to run");
        let is_image = |image: &str| !image.is_empty() && image.chars().all(|c| c.is_ascii_graphic());
        self.checker.quoted_that(at, is_image, "an image, such as haproxy:2.8");
        at.json().as_str().unwrap_or_default()
    }

    fn port(&mut self, at: &Field) -> Option<u16> {
        self.require(at, "give a node port, such as 30000");
        self.checker.number(at, 1..=65_535)?.try_into().ok()
    }

    fn node_port(&mut self, entry: &Field, place: &str) -> u16 {
        let at = entry.child("nodePort");
        let Some(port) = self.port(&at) else { return 0 };
        self.take(&at, port..=port, place);
        port
    }

    fn take(&mut self, at: &Field, ports: RangeInclusive<u16>, place: &str) {
        let (start, end) = (*ports.start(), *ports.end());
        let covering = self.taken.range(..=start).next_back().filter(|(_, (last, _))| *last >= start);
        let inside = self.taken.range(start..).next().filter(|(first, _)| **first <= end);
        if let Some((first, (_, owner))) = covering.or(inside) {
            let port = start.max(*first);
            self.checker.wrong(at, format!("node port {port} is taken by {owner}; choose another"));
        } else {
            self.taken.insert(start, (end, place.to_owned()));
        }
        if let Some(port) = [start, end].into_iter().find(|port| !USUAL_NODE_PORTS.contains(port)) {
            let usual = format!("{} to {}", USUAL_NODE_PORTS.start(), USUAL_NODE_PORTS.end());
            let advice = "so the API server's --service-node-port-range must allow it";
            self.found.warnings.push(format!("{place}: node port {port} is outside {usual}, {advice}"));
        }
    }

    fn worker(&mut self, entry: &Field, place: &str) -> Result<Service, String> {
        let at = entry.child("nodePortRange");
        if at.value.is_none() && entry.child("nodePort").value.is_some() {
            let why = "it has a nodePort, as in early SIP. Give nodePortRange instead, with start and end";
            return Err(why.into());
        }
        self.require(&at, "give its start and end");
        self.checker.fields(&at, &["start", "end"], &[]);
        let mut node_ports = 0..=0;
        if at.json().is_object()
            && let (Some(start), Some(end)) = (self.port(&at.child("start")), self.port(&at.child("end")))
        {
            let most = USUAL_NODE_PORTS.len();
            if start > end {
                self.checker.wrong(&at, format!("starts at {start}, after its end at {end}; swap them"));
            } else if (start..=end).len() > most {
                self.checker.wrong(&at, format!("has over {most} ports; narrow it"));
            } else {
                node_ports = start..=end;
                self.take(&at, start..=end, place);
            }
        }
        Ok(Service::Balancer { role: Role::Worker, node_ports })
    }

    fn jump_host(&mut self, at: &Field, place: &str) -> JumpHost {
        let node_port = self.node_port(at, place);
        let (bmc, secret) = (at.child("bmc"), at.child("nodeSSHPrivateKeys"));
        self.checker.fields(&bmc, &["proxy"], &[]);
        let proxy = self.checker.flag(&bmc.child("proxy")).unwrap_or_default();

        // Neither value is repeated in a message: it may be a private key.
        self.require(&secret, "name the Secret with the hosts' private keys");
        let keys_secret = self.checker.text(&secret).unwrap_or_default().to_owned();
        if secret.json().is_string() && !is_object_name(&keys_secret) {
            self.checker.wrong(&secret, "must be the name of a Secret in the SIPCluster's namespace");
        }
        let not_a_key =
            "is not a public key; give the one whole line of a .pub file, and never a private key";
        let mut authorized_keys = Vec::new();
        for key in self.checker.items(&at.child("sshAuthorizedKeys")) {
            match self.checker.text(&key).map(str::trim) {
                Some(line) if is_authorized_key(line) => authorized_keys.push(line.to_owned()),
                Some(_) => self.checker.wrong(&key, not_a_key),
                None => {}
            }
        }
        if authorized_keys.is_empty() {
            self.found.warnings.push(format!("{place}: nobody can log in; add sshAuthorizedKeys"));
        }
        JumpHost { node_port, proxy, authorized_keys, keys_secret }
    }
}

/// `[OPTIONS] TYPE BASE64 [COMMENT]`, where the key begins with its own type and is not cut short.
fn is_authorized_key(line: &str) -> bool {
    let is_key = |kind: &str, encoded: &str| {
        let bytes = BASE64_STANDARD.decode(encoded).ok()?;
        let (mut rest, mut fields) = (bytes.as_slice(), Vec::new());
        while let Some((length, after)) = rest.split_first_chunk() {
            let (field, after) = after.split_at_checked(u32::from_be_bytes(*length).try_into().ok()?)?;
            fields.push(field);
            rest = after;
        }
        Some(rest.is_empty() && fields.len() > 1 && fields[0] == kind.as_bytes())
    };
    let words: Vec<&str> = line.split_whitespace().collect();
    !line.starts_with('#')
        && !line.contains(|c: char| c.is_control() && c != '\t')
        && words.windows(2).any(|pair| is_key(pair[0], pair[1]) == Some(true))
}
