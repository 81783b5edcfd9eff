//! The flags that a cluster's data and credentials rest on, and what a change to each would cost.

use std::collections::BTreeMap;

use serde_json::json;

use crate::hostconf::extra_flags::{Extra, items};
use crate::hostconf::services::TOKEN_ISSUER;
use crate::model::backup::Manifest;
use crate::model::cluster::ClusterPhase;
use crate::model::plan::{Blocker, BlockerKind, ClusterSubject};
use crate::model::program::Program::{Etcd, KubeApiserver, KubeControllerManager, Kubelet};
use crate::model::program::{PinnedBinaries, Program, version_in};
use crate::model::spec::flag_value::is_false;
use crate::model::spec::setup::Setup;
use crate::model::text::list;
use crate::planner::cluster::founding::phase;
use crate::planner::{Goal, Observed};

const PREFIX: &str = "etcd-prefix";
const ISSUER: &str = "service-account-issuer";
const AUDIENCES: &str = "api-audiences";
const APIS: &str = "runtime-config";
const EMULATED: &str = "emulated-version";
const CA: &str = "/etc/kubernetes/pki/ca.crt";
const ETCD_CA: &str = "/etc/kubernetes/pki/etcd/ca.crt";
const TOKEN_KEY: &str = "/etc/kubernetes/pki/sa.key";

/// What depends on a flag, from the most lasting to the least.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum FlagDependency {
    /// Which objects the API serves.
    Objects,
    /// What else a cluster that is founded from a backup takes over.
    Inheritance,
    /// What is made again whenever hosts are built.
    Hosts,
}

struct Fixed {
    program: Program,
    stake: FlagDependency,
    /// It becomes part of a plan's digest, as does all the text of a `Change`.
    loss: &'static str,
    /// Each with the value that holds when the spec gives none.
    flags: &'static [(&'static str, &'static str)],
}

const FIXED: [Fixed; 12] = [
    Fixed {
        program: KubeApiserver,
        stake: FlagDependency::Objects,
        loss: "hides the objects that are stored where it points now",
        flags: &[(PREFIX, "/registry"), ("etcd-servers-overrides", "")],
    },
    Fixed {
        program: KubeApiserver,
        stake: FlagDependency::Inheritance,
        loss: "may leave stored objects unreadable",
        flags: &[("storage-backend", "etcd3"), ("storage-media-type", "application/vnd.kubernetes.protobuf")],
    },
    Fixed {
        program: KubeApiserver,
        stake: FlagDependency::Inheritance,
        loss: "voids the service-account tokens that are in use",
        flags: &[("service-account-signing-key-file", TOKEN_KEY), ("service-account-signing-endpoint", "")],
    },
    Fixed {
        program: KubeApiserver,
        stake: FlagDependency::Inheritance,
        loss: "locks out the clients that rely on the present CA",
        flags: &[
            ("client-ca-file", CA),
            ("tls-cert-file", "/etc/kubernetes/pki/apiserver.crt"),
            ("tls-private-key-file", "/etc/kubernetes/pki/apiserver.key"),
            ("requestheader-client-ca-file", "/etc/kubernetes/pki/front-proxy-ca.crt"),
        ],
    },
    Fixed {
        program: KubeApiserver,
        stake: FlagDependency::Hosts,
        loss: "replaces a credential that etcd, the kubelets or aggregated APIs know the API server by",
        flags: &[
            ("etcd-cafile", ETCD_CA),
            ("etcd-certfile", "/etc/kubernetes/pki/apiserver-etcd-client.crt"),
            ("etcd-keyfile", "/etc/kubernetes/pki/apiserver-etcd-client.key"),
            ("kubelet-client-certificate", "/etc/kubernetes/pki/apiserver-kubelet-client.crt"),
            ("kubelet-client-key", "/etc/kubernetes/pki/apiserver-kubelet-client.key"),
            ("proxy-client-cert-file", "/etc/kubernetes/pki/front-proxy-client.crt"),
            ("proxy-client-key-file", "/etc/kubernetes/pki/front-proxy-client.key"),
        ],
    },
    Fixed {
        program: KubeControllerManager,
        stake: FlagDependency::Inheritance,
        loss: "replaces the key or the CA that pods get their tokens and their trust from",
        flags: &[("service-account-private-key-file", TOKEN_KEY), ("root-ca-file", CA)],
    },
    Fixed {
        program: KubeControllerManager,
        stake: FlagDependency::Inheritance,
        loss: "has certificates renewed by a CA that those who check them may not trust",
        flags: &[
            ("cluster-signing-cert-file", CA),
            ("cluster-signing-key-file", "/etc/kubernetes/pki/ca.key"),
            ("cluster-signing-kube-apiserver-client-cert-file", ""),
            ("cluster-signing-kube-apiserver-client-key-file", ""),
            ("cluster-signing-kubelet-client-cert-file", ""),
            ("cluster-signing-kubelet-client-key-file", ""),
            ("cluster-signing-kubelet-serving-cert-file", ""),
            ("cluster-signing-kubelet-serving-key-file", ""),
            ("cluster-signing-legacy-unknown-cert-file", ""),
            ("cluster-signing-legacy-unknown-key-file", ""),
        ],
    },
    Fixed {
        program: KubeControllerManager,
        stake: FlagDependency::Hosts,
        loss: "can give a new node pod addresses that another has",
        flags: &[
            ("node-cidr-mask-size", "24"),
            ("node-cidr-mask-size-ipv4", "24"),
            ("node-cidr-mask-size-ipv6", "64"),
        ],
    },
    Fixed {
        program: Etcd,
        stake: FlagDependency::Hosts,
        loss: "can cut the members off from each other, from the API servers and from backups",
        flags: &[
            ("trusted-ca-file", ETCD_CA),
            ("cert-file", "/etc/kubernetes/pki/etcd/server.crt"),
            ("key-file", "/etc/kubernetes/pki/etcd/server.key"),
            ("client-cert-file", ""),
            ("client-key-file", ""),
            ("client-cert-allowed-hostname", ""),
            ("peer-trusted-ca-file", ETCD_CA),
            ("peer-cert-file", "/etc/kubernetes/pki/etcd/peer.crt"),
            ("peer-key-file", "/etc/kubernetes/pki/etcd/peer.key"),
            ("peer-client-cert-file", ""),
            ("peer-client-key-file", ""),
            ("peer-cert-allowed-hostname", ""),
            // Every member has this name, so asking for it shuts none out.
            ("peer-cert-allowed-cn", "kube-etcd-peer"),
        ],
    },
    Fixed {
        program: Kubelet,
        stake: FlagDependency::Hosts,
        loss: "hides the volumes of running pods from their kubelets",
        flags: &[("root-dir", "/var/lib/kubelet")],
    },
    Fixed {
        program: Kubelet,
        stake: FlagDependency::Hosts,
        loss: "hides running containers and their images from their kubelets",
        flags: &[
            ("container-runtime-endpoint", "unix:///run/containerd/containerd.sock"),
            ("image-service-endpoint", "unix:///run/containerd/containerd.sock"),
        ],
    },
    Fixed {
        program: Kubelet,
        stake: FlagDependency::Hosts,
        loss: "voids the credentials of the kubelets, or of their clients",
        flags: &[
            ("cert-dir", "/var/lib/kubelet/pki"),
            ("client-ca-file", CA),
            ("authentication-token-webhook", "true"),
        ],
    },
];

/// The API server's lists of what it takes from a front proxy, each with the item that it sends as one.
const FRONT_PROXY: [(&str, &str); 4] = [
    ("requestheader-allowed-names", "front-proxy-client"),
    ("requestheader-username-headers", "X-Remote-User"),
    ("requestheader-group-headers", "X-Remote-Group"),
    ("requestheader-extra-headers-prefix", "X-Remote-Extra-"),
];

/// Further ways to log in. The first flag turns one on, and the rest say whom it lets in, and as whom.
const LOGINS: [&[&str]; 4] = [
    &["token-auth-file"],
    &["authentication-token-webhook-config-file"],
    &["authentication-config"],
    &[
        "oidc-issuer-url",
        "oidc-client-id",
        "oidc-username-claim",
        "oidc-username-prefix",
        "oidc-groups-prefix",
        "oidc-required-claim",
    ],
];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Verdict {
    Refused,
    /// It goes back to Quorate's own value, or retires a credential. That must be possible, so it takes a confirmation.
    Forfeit,
    /// Only the running cluster can tell whether anything is lost, and the rollout asks it.
    Checked,
}

struct Change {
    program: Program,
    flag: &'static str,
    stake: FlagDependency,
    verdict: Verdict,
    loss: String,
    /// The list that would lose nothing, where there is one besides the old value.
    harmless: Option<Vec<String>>,
}

struct Comparison<'a> {
    old: &'a Setup,
    new: &'a Setup,
    /// The binaries that have run with the old flags.
    programs: &'a PinnedBinaries,
}

/// Slashes that are doubled, or stand at either end, name no other place.
fn canonical(value: &str) -> String {
    match value {
        "1" | "t" | "T" | "TRUE" | "True" => "true".to_owned(),
        _ => Vec::from_iter(value.split('/').filter(|part| !part.is_empty())).join("/"),
    }
}

/// Where in etcd an API server with these flags keeps an object.
pub fn etcd_key(setup: &Setup, object: &str) -> String {
    let prefix = Extra::of(setup, KubeApiserver).get(PREFIX).unwrap_or("/registry");
    format!("/{}", canonical(&format!("{prefix}/{object}")))
}

fn issuers<'a>(extra: &Extra<'a>) -> Vec<&'a str> {
    if extra.has(ISSUER) { extra.each(ISSUER) } else { vec![TOKEN_ISSUER] }
}

fn audiences<'a>(extra: &Extra<'a>) -> Vec<&'a str> {
    let given = Vec::from_iter(items(extra.get(AUDIENCES).unwrap_or_default()));
    if given.is_empty() { issuers(extra) } else { given }
}

/// The switches of `runtime-config`. The core group has several spellings.
fn switches<'a>(extra: &Extra<'a>) -> BTreeMap<String, bool> {
    let switch = |item: &'a str| {
        let (key, value) = item.split_once('=').unwrap_or((item, "true"));
        let key = match key.trim() {
            "v1" | "/v1" | "api/legacy" => "api/v1".to_owned(),
            key if key.starts_with("v1/") => format!("api/{key}"),
            key => key.to_owned(),
        };
        (key, !is_false(value.trim()))
    };
    items(extra.get(APIS).unwrap_or_default()).map(switch).collect()
}

/// The switch for all APIs that are as mature as this one.
fn maturity(api: &str) -> &'static str {
    match api.split('/').nth(1).unwrap_or_default() {
        version if version.contains("alpha") => "api/alpha",
        version if version.contains("beta") => "api/beta",
        _ => "api/ga",
    }
}

/// The narrowest switch decides.
fn is_served(switches: &BTreeMap<String, bool>, api: &str) -> bool {
    let version = Vec::from_iter(api.split('/').take(2)).join("/");
    let deciding = [api, &version, maturity(api), "api/all"].into_iter().find_map(|key| switches.get(key));
    deciding.copied().unwrap_or(maturity(api) == "api/ga")
}

fn emulated(extra: &Extra) -> Option<(u32, u32)> {
    items(extra.get(EMULATED)?).find_map(|item| {
        let (major, minor) = item.trim_start_matches("kube=").split_once('.')?;
        major.parse().ok().zip(minor.parse().ok())
    })
}

fn of_api_server(flag: &'static str, stake: FlagDependency, verdict: Verdict, loss: String) -> Change {
    Change { program: KubeApiserver, flag, stake, verdict, loss, harmless: None }
}

/// For a list of what is accepted. `is_vital` says whether those that it loses include what all rely on.
fn narrowing(
    flag: &'static str,
    [old, new]: [Vec<&str>; 2],
    whose: &str,
    is_vital: impl Fn(&[&str]) -> bool,
) -> Option<Change> {
    let lost = Vec::from_iter(old.into_iter().filter(|item| !new.contains(item)));
    if lost.is_empty() {
        return None;
    }
    let verdict = if is_vital(&lost) { Verdict::Refused } else { Verdict::Forfeit };
    let loss = format!("voids {whose} {}", list(&lost));
    let harmless = Some(new.into_iter().chain(lost).map(str::to_owned).collect());
    Some(Change { harmless, ..of_api_server(flag, FlagDependency::Inheritance, verdict, loss) })
}

impl Comparison<'_> {
    fn of(&self, program: Program) -> [Extra<'_>; 2] {
        [self.old, self.new].map(|setup| Extra::of(setup, program))
    }

    fn changes(&self) -> Vec<Change> {
        let mut changes = self.fixed();
        changes.extend(self.tokens());
        changes.extend(self.logins());
        changes.extend(self.apis());
        changes
    }

    fn fixed(&self) -> Vec<Change> {
        let mut changes = Vec::new();
        for Fixed { program, stake, loss, flags } in FIXED {
            let extras = self.of(program);
            for &(flag, own) in flags {
                let [old, new] = extras.each_ref().map(|extra| canonical(extra.get(flag).unwrap_or(own)));
                // Under the default prefix there is nothing to go back to, unless etcd says so.
                let goes_back = new == canonical(own) && flag != PREFIX;
                let verdict = if goes_back { Verdict::Forfeit } else { Verdict::Refused };
                if old != new {
                    changes.push(Change { program, flag, stake, verdict, loss: loss.into(), harmless: None });
                }
            }
        }
        changes
    }

    fn tokens(&self) -> Vec<Change> {
        let extras = self.of(KubeApiserver);
        let both = extras.each_ref();
        // The first issuer signs, and a token is good while any of its audiences is.
        let (signer, named) = (issuers(both[0]).first().copied(), audiences(both[0]).len());
        let signs = |lost: &[&str]| signer.is_some_and(|signer| lost.contains(&signer));
        let mut changes = Vec::from_iter(narrowing(ISSUER, both.map(issuers), "the tokens issued by", signs));
        if both.iter().any(|extra| extra.has(AUDIENCES)) {
            let is_all = |lost: &[&str]| lost.len() == named;
            changes.extend(narrowing(AUDIENCES, both.map(audiences), "the tokens made for", is_all));
        }
        let keys = "service-account-key-file";
        let mut files = both.map(|extra| extra.each(keys));
        // The API server is always given this one.
        files[0].retain(|file| *file != "/etc/kubernetes/pki/sa.pub");
        changes.extend(narrowing(keys, files, "the tokens signed with the key in", |_| false));
        changes
    }

    fn logins(&self) -> Vec<Change> {
        let (extras, mut changes) = (self.of(KubeApiserver), Vec::new());
        for (flag, own) in FRONT_PROXY {
            let lists = extras.each_ref().map(|extra| Vec::from_iter(items(extra.get(flag).unwrap_or(own))));
            // An empty list of names lets any in.
            if !(lists[1].is_empty() && flag == FRONT_PROXY[0].0) {
                changes
                    .extend(narrowing(flag, lists, "the logins by proxy with", |lost| lost.contains(&own)));
            }
        }
        let [old, new] = &extras;
        for flags in LOGINS.into_iter().filter(|flags| old.get(flags[0]).is_some_and(|on| !on.is_empty())) {
            for &flag in flags.iter().filter(|flag| old.each(flag) != new.each(flag)) {
                let loss = "can void the logins that rest on it".to_owned();
                changes.push(of_api_server(flag, FlagDependency::Inheritance, Verdict::Forfeit, loss));
            }
        }
        changes
    }

    fn apis(&self) -> Vec<Change> {
        let (extras, mut changes) = (self.of(KubeApiserver), Vec::new());
        let [old, new] = extras.each_ref().map(switches);
        let named = old.keys().chain(new.keys()).map(String::as_str).filter(|api| *api != "api/all");
        let mut closed = Vec::from_iter(named.chain(["api/ga", "api/beta", "api/alpha"]));
        closed.retain(|api| is_served(&old, api) && !is_served(&new, api));
        closed.sort_unstable();
        closed.dedup();
        if !closed.is_empty() {
            let is_stable = closed.iter().any(|api| maturity(api) == "api/ga");
            let verdict = if is_stable { Verdict::Refused } else { Verdict::Checked };
            let loss = format!("hides the objects of {}", list(closed));
            changes.push(of_api_server(APIS, FlagDependency::Objects, verdict, loss));
        }
        let running = version_in(self.programs, KubeApiserver).map(|version| version.line());
        if let Some((was, will)) = emulated(&extras[0]).or(running).zip(emulated(&extras[1]))
            && will < was
        {
            let loss = format!("hides the objects and fields that came after {}.{}", will.0, will.1);
            changes.push(of_api_server(EMULATED, FlagDependency::Inheritance, Verdict::Forfeit, loss));
        }
        changes
    }

    /// The edit that takes a change back, or makes it harmless.
    fn remedy(&self, Change { program, flag, harmless, .. }: &Change) -> String {
        if flag.starts_with("oidc-") && self.old.oidc.is_some() {
            return format!("Set oidc back to {}", json!(self.old.oidc));
        }
        let field = self.new.flag_field(*program, flag);
        match (harmless, self.old.flag(*program, flag)) {
            (Some(items), _) => format!("Set {field} to {}", json!(items)),
            (None, Some(old)) => format!("Set {field} back to {}", json!(old)),
            (None, None) => format!("Remove {field}"),
        }
    }
}

impl Change {
    fn cost(&self) -> String {
        format!("changing {}'s --{} {}", self.program, self.flag, self.loss)
    }
}

/// The spec's changes to the flags that hosts have run, each with its remedy.
fn on_hosts(subject: &ClusterSubject, observed: &Observed) -> Vec<(Change, String)> {
    let (Some(old), Some((founding, _))) = (&observed.proven_setup(), observed.established()) else {
        return Vec::new();
    };
    let comparison = Comparison { old, new: &subject.spec.setup, programs: &founding.programs };
    let mut changes = comparison.changes();
    if phase(observed) < ClusterPhase::Built {
        // A flag that keeps the founding from finishing must be open to correction.
        changes.retain(|change| {
            change.flag == PREFIX || (founding.restored && change.stake < FlagDependency::Hosts)
        });
    }
    for change in changes.iter_mut().filter(|change| change.flag == PREFIX && observed.has_older_objects) {
        change.verdict = Verdict::Forfeit;
    }
    let remedies = Vec::from_iter(changes.iter().map(|change| comparison.remedy(change)));
    changes.into_iter().zip(remedies).collect()
}

/// What a rollout to the spec gives up, and so must be confirmed.
pub fn forfeits(subject: &ClusterSubject, observed: &Observed) -> Vec<String> {
    let changes = on_hosts(subject, observed).into_iter().map(|(change, _)| change);
    changes.filter(|change| change.verdict == Verdict::Forfeit).map(|change| change.cost()).collect()
}

pub fn blockers(goal: Goal, observed: &Observed) -> Vec<Blocker> {
    let subject = goal.subject;
    match &observed.backup {
        Some(backup) if goal.intent.restores() => against_restoring(subject, observed, backup),
        Some(backup) => against_founding(subject, backup),
        None if goal.intent.follows_spec() => {
            // Only a rollout can be confirmed, and only a built cluster has rollouts.
            let is_built = phase(observed) == ClusterPhase::Built;
            let mut changes = on_hosts(subject, observed);
            changes.retain(|(change, _)| change.verdict == Verdict::Refused || !is_built);
            let refuse =
                |(change, remedy): (Change, String)| BlockerKind::FixedFlag.blocks(change.cost(), remedy);
            changes.into_iter().map(refuse).collect()
        }
        None => Vec::new(),
    }
}

/// No server runs yet that could be asked, so a cluster starts as the backup's did, and is changed afterwards.
fn against_founding(subject: &ClusterSubject, backup: &Manifest) -> Vec<Blocker> {
    let comparison =
        Comparison { old: &backup.spec.setup, new: &subject.spec.setup, programs: &backup.programs };
    // A later minor may no longer have an alpha or a beta API, and refuses to be asked for it.
    let wanted = subject.spec.versions.and_then(|versions| versions.kubernetes);
    let was = version_in(&backup.programs, KubeApiserver);
    let upgrades = wanted.zip(was).is_some_and(|(to, from)| to.line() > from.line());
    let mut changes = comparison.changes();
    changes.retain(|change| {
        change.stake < FlagDependency::Hosts && !(upgrades && change.verdict == Verdict::Checked)
    });
    let refuse = |change: &Change| {
        let detail = format!("the backup {} was taken under other flags, and {}", backup.name, change.cost());
        BlockerKind::FixedFlag.blocks(detail, comparison.remedy(change))
    };
    changes.iter().map(refuse).collect()
}

/// A restore keeps the flags that the hosts run, and with them the credentials that are in use.
fn against_restoring(subject: &ClusterSubject, observed: &Observed, backup: &Manifest) -> Vec<Blocker> {
    let proven = observed.proven_setup();
    let new = proven.as_ref().unwrap_or(&subject.spec.setup);
    let mut changes = Comparison { old: &backup.spec.setup, new, programs: &backup.programs }.changes();
    changes.retain(|change| change.stake == FlagDependency::Objects && change.verdict == Verdict::Refused);
    let (name, cluster) = (&backup.name, &subject.cluster.name);
    let refuse = |Change { flag, .. }: &Change| {
        BlockerKind::BadBackup.blocks(
            format!("the backup {name} was taken under another --{flag}, so {cluster} would not serve all its objects"),
            format!(
                "Name a backup that was taken under the present flags, or found a cluster from this one: \
                 `quorate etcd backups --spec {name}` prints its spec"
            ),
        )
    };
    changes.iter().map(refuse).collect()
}
