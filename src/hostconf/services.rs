//! The command lines of etcd and the Kubernetes control plane. They are the same for every kind of host.

use std::net::IpAddr;
use std::path::Path;

use serde_json::json;

use super::authentication::{self, Authentication};
use super::extra_flags::{Extra, Flags};
use super::kubeconfig::https;
use crate::manifests::release::merge;
use crate::model::etcd::founding::{Founding, FoundingMember};
use crate::model::host::machine::{
    API_PORT, CONFIG_DIR, CONTROLLER_MANAGER_PORT, ETCD_CLIENT_PORT, ETCD_DATA_DIR, ETCD_LOG_DIR,
    ETCD_PEER_PORT, SCHEDULER_PORT, Service, program_path,
};
use crate::model::program::{Architecture, Program, Version};
use crate::model::spec::setup::{Endpoint, Layout, Setup};

const AUDIT_POLICY: (&str, &str) =
    ("etc/kubernetes/audit-policy.yaml", include_str!("../../assets/cluster/audit-policy.yaml"));
const OIDC_CA: &str = authentication::OIDC_CA_PATH.split_at(1).1;
pub const API_SERVER_FILES: [&str; 3] = [AUDIT_POLICY.0, authentication::PATH, OIDC_CA];
pub const KUBELET_CA: &str = "kubelet-certificate-authority";
pub const TOKEN_ISSUER: &str = "https://kubernetes.default.svc.cluster.local";
const INITIAL_CHECK: &str = "experimental-initial-corrupt-check";
const COMPACTION_CHECK: &str = "experimental-compact-hash-check-enabled";
const INITIAL_CHECK_GATE: &str = "InitialCorruptCheck";

/// What an API server reads beside its credentials, each with its path. Only a real host has an `authentication`.
pub fn api_server_files(
    setup: &Setup,
    authentication: Option<Authentication>,
) -> Vec<(&'static str, String)> {
    let own = setup.audit.as_ref().map(|audit| {
        let mut policy = json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy"});
        merge(&mut policy, &json!(audit.policy));
        format!("{policy:#}\n")
    });
    let policy = own.or_else(|| authentication.as_ref().map(|_| AUDIT_POLICY.1.to_owned()));
    let ca = setup
        .oidc
        .as_ref()
        .and_then(|oidc| authentication::certificates_in(oidc.certificate_authority.as_ref()?));
    let mut files = Vec::from_iter(policy.map(|text| (AUDIT_POLICY.0, text)));
    files.extend(ca.map(|text| (OIDC_CA, text)));
    if let Some(Authentication::File(text)) = authentication {
        files.push((authentication::PATH, text));
    }
    files
}

/// A member compares its data with its peers' as it starts, and the leader does so from then on.
fn corruption_checks(version: Version, extra: &Extra) -> Flags {
    if version.line() >= (3, 6) {
        // 3.6 refuses a feature gate together with the flag that it replaced.
        let gates = [(INITIAL_CHECK_GATE, INITIAL_CHECK), ("CompactHashCheck", COMPACTION_CHECK)];
        let gates = gates.iter().filter(|(_, flag)| !extra.has(flag)).map(|(gate, _)| format!("{gate}=true"));
        return vec![("feature-gates", Vec::from_iter(gates).join(","))];
    }
    // Before 3.5.10, the compaction check raised a false alarm if a restart interrupted a compaction.
    let periodic = if version >= Version::new(3, 5, 10) {
        (COMPACTION_CHECK, "true")
    } else {
        ("experimental-corrupt-check-time", "6h")
    };
    [(INITIAL_CHECK, "true"), periodic].map(|(flag, value)| (flag, value.to_owned())).into()
}

/// For the first start after a restore. The members' data is one copy, and as none answers before its own
/// check is over, each would only wait for the others in vain.
pub fn skip_initial_check(service: &mut Service) {
    for argument in &mut service.arguments {
        for check in [INITIAL_CHECK, INITIAL_CHECK_GATE] {
            *argument = argument.replace(&format!("{check}=true"), &format!("{check}=false"));
        }
    }
}

/// The names, beyond a host's own, that its API server is called by.
pub fn api_names(layout: &Layout, setup: &Setup) -> Vec<String> {
    let endpoint = layout.endpoint.as_ref().map(Endpoint::host);
    [layout.api_service().to_string()].into_iter().chain(endpoint).chain(setup.extra_sans.clone()).collect()
}

/// What a host's servers are called by. etcd checks a peer's source address too, and in the lab that is 127.0.0.1.
pub fn own_names(name: &str, address: IpAddr) -> [String; 5] {
    [name, &address.to_string(), "localhost", "127.0.0.1", "::1"].map(str::to_owned)
}

/// What pods call the API.
pub fn in_cluster_names() -> [String; 4] {
    ["", ".default", ".default.svc", ".default.svc.cluster.local"].map(|rest| format!("kubernetes{rest}"))
}

/// All the names in an API server's certificate.
pub fn certified_names(name: &str, address: IpAddr, api_names: &[String]) -> Vec<String> {
    [&own_names(name, address)[..], &in_cluster_names(), api_names].concat()
}

/// For `snapshot restore`, beyond the file and the folder.
pub fn restore_arguments(founding: &Founding, member: &FoundingMember, bump: Option<u64>) -> Vec<String> {
    let mut arguments = vec![
        format!("--name={}", member.host.name),
        format!("--initial-cluster={}", initial_cluster(&founding.members)),
        format!("--initial-cluster-token={}", founding.token),
        format!("--initial-advertise-peer-urls={}", https(member.address, ETCD_PEER_PORT)),
    ];
    // Without the second, a watch would go on across the gap and miss what the restore undid.
    if let Some(bump) = bump {
        arguments.extend([format!("--bump-revision={bump}"), "--mark-compacted".to_owned()]);
    }
    arguments
}

fn initial_cluster(members: &[FoundingMember]) -> String {
    let peer =
        |member: &FoundingMember| format!("{}={}", member.host.name, https(member.address, ETCD_PEER_PORT));
    Vec::from_iter(members.iter().map(peer)).join(",")
}

/// One control-plane host of a founded cluster.
pub struct ControlPlane<'a> {
    pub root: &'a Path,
    pub founding: &'a Founding,
    pub member: &'a FoundingMember,
    pub architecture: Architecture,
    pub setup: &'a Setup,
    /// Whether this member has its id, after which it may only come back with its data.
    pub sealed: bool,
}

impl ControlPlane<'_> {
    /// `None` for a program that is not a service of this cluster.
    pub fn service(&self, program: Program) -> Option<Service> {
        let pin = self.founding.programs.get(&self.architecture)?.get(&program)?;
        let mut extra = Extra::of(self.setup, program);
        let flags = match program {
            Program::Etcd => [self.etcd(pin.version), corruption_checks(pin.version, &extra)].concat(),
            Program::KubeApiserver => self.api_server(pin.version, &extra),
            Program::KubeControllerManager => self.controller_manager(),
            Program::KubeScheduler => self.api_client("scheduler.conf", SCHEDULER_PORT),
            _ => return None,
        };
        if flags.iter().any(|(flag, _)| *flag == authentication::FLAG) {
            extra = extra.without(authentication::goes_into_file);
        }
        Some(Service {
            program,
            version: Some(pin.version),
            executable: self.path(&program_path(program, pin)),
            arguments: extra.arguments(flags).into_iter().map(|argument| self.rooted(argument)).collect(),
            requires: (program == Program::Etcd && self.sealed).then(|| self.path(ETCD_LOG_DIR)),
        })
    }

    fn path(&self, relative: &str) -> String {
        self.root.join(relative).display().to_string()
    }

    /// A lab host has the spec's files in its own folder, so a flag that names one is pointed there.
    fn rooted(&self, argument: String) -> String {
        let is_placed = |path: &str| {
            path == authentication::OIDC_CA_PATH || self.setup.files.iter().any(|file| file.path == path)
        };
        match argument.split_once('=') {
            Some((flag, path)) if is_placed(path) => {
                format!("{flag}={}", self.path(path.trim_start_matches('/')))
            }
            _ => argument,
        }
    }

    fn config(&self, file: &str) -> String {
        self.path(&format!("{CONFIG_DIR}/{file}"))
    }

    fn etcd(&self, version: Version) -> Flags {
        let [client, peer] = [ETCD_CLIENT_PORT, ETCD_PEER_PORT].map(|port| https(self.member.address, port));
        let notify = if version.line() >= (3, 6) {
            "watch-progress-notify-interval"
        } else {
            "experimental-watch-progress-notify-interval"
        };
        let state = if self.sealed || self.member.joining { "existing" } else { "new" };
        vec![
            ("name", self.member.host.name.clone()),
            ("data-dir", self.path(ETCD_DATA_DIR)),
            ("listen-client-urls", client.clone()),
            ("advertise-client-urls", client),
            ("listen-peer-urls", peer.clone()),
            ("initial-advertise-peer-urls", peer),
            ("initial-cluster", initial_cluster(&self.founding.members)),
            ("initial-cluster-token", self.founding.token.clone()),
            ("initial-cluster-state", state.into()),
            // Keeps a returning member from unseating the leader. etcd 3.4 has it off by default.
            ("pre-vote", "true".into()),
            // Keeps the API server's caches of quiet resources from falling behind.
            (notify, "5s".into()),
            ("logger", "zap".into()),
            ("client-cert-auth", "true".into()),
            ("trusted-ca-file", self.config("pki/etcd/ca.crt")),
            ("cert-file", self.config("pki/etcd/server.crt")),
            ("key-file", self.config("pki/etcd/server.key")),
            ("peer-client-cert-auth", "true".into()),
            ("peer-trusted-ca-file", self.config("pki/etcd/ca.crt")),
            ("peer-cert-file", self.config("pki/etcd/peer.crt")),
            ("peer-key-file", self.config("pki/etcd/peer.key")),
        ]
    }

    /// How the API server and both controllers listen and recognise their callers.
    fn serving(&self, port: u16, certificate: &str) -> Flags {
        vec![
            ("bind-address", self.member.address.to_string()),
            ("secure-port", port.to_string()),
            ("tls-cert-file", self.config(&format!("pki/{certificate}.crt"))),
            ("tls-private-key-file", self.config(&format!("pki/{certificate}.key"))),
            ("profiling", "false".into()),
            ("client-ca-file", self.config("pki/ca.crt")),
            ("requestheader-client-ca-file", self.config("pki/front-proxy-ca.crt")),
            ("requestheader-allowed-names", "front-proxy-client".into()),
            ("requestheader-username-headers", "X-Remote-User".into()),
            ("requestheader-group-headers", "X-Remote-Group".into()),
            ("requestheader-extra-headers-prefix", "X-Remote-Extra-".into()),
        ]
    }

    fn audit(&self, extra: &Extra) -> Flags {
        let mut flags = vec![("audit-policy-file", self.path(AUDIT_POLICY.0))];
        // Limits on the user's own log would delete its old files, and a policy made for a webhook may keep bodies.
        let has_own = extra.has("audit-log-path")
            || (extra.has("audit-policy-file") && extra.has("audit-webhook-config-file"));
        if !has_own {
            flags.extend([
                ("audit-log-path", self.path("var/log/kubernetes/audit.log")),
                ("audit-log-maxsize", "100".into()),
                ("audit-log-maxbackup", "10".into()),
                ("audit-log-maxage", "30".into()),
                ("audit-log-compress", "true".into()),
            ]);
        }
        flags
    }

    fn api_server(&self, version: Version, extra: &Extra) -> Flags {
        let address = self.member.address;
        let mut flags = self.serving(API_PORT, "apiserver");
        flags.extend([
            ("advertise-address", address.to_string()),
            ("authorization-mode", "Node,RBAC".into()),
            ("allow-privileged", "true".into()),
            ("service-cluster-ip-range", self.founding.layout_or_default(address).services.to_string()),
            // With all members listed, a third of the requests would hang for a while on one that lost power,
            // and every API server would have to restart when a member is replaced.
            ("etcd-servers", https(address, ETCD_CLIENT_PORT)),
            ("etcd-cafile", self.config("pki/etcd/ca.crt")),
            ("etcd-certfile", self.config("pki/apiserver-etcd-client.crt")),
            ("etcd-keyfile", self.config("pki/apiserver-etcd-client.key")),
            ("encryption-provider-config", self.config("encryption.yaml")),
            ("kubelet-client-certificate", self.config("pki/apiserver-kubelet-client.crt")),
            ("kubelet-client-key", self.config("pki/apiserver-kubelet-client.key")),
            ("proxy-client-cert-file", self.config("pki/front-proxy-client.crt")),
            ("proxy-client-key-file", self.config("pki/front-proxy-client.key")),
            ("service-account-issuer", TOKEN_ISSUER.into()),
            ("service-account-key-file", self.config("pki/sa.pub")),
            ("service-account-signing-key-file", self.config("pki/sa.key")),
            // Otherwise open watches hold a stop up for a minute.
            ("shutdown-watch-termination-grace-period", "2s".into()),
        ]);
        // The server refuses a plugin that is in both lists.
        if !extra.lists("disable-admission-plugins", "NodeRestriction") {
            flags.push(("enable-admission-plugins", "NodeRestriction".into()));
        }
        // It goes on serving, unready, until the balancer has noticed. An external balancer may check less often.
        if let Some(endpoint) = self.founding.layout.as_ref().and_then(|layout| layout.endpoint.as_ref()) {
            let delay = if endpoint.balancer.is_some() { "10s" } else { "3s" };
            flags.push(("shutdown-delay-duration", delay.into()));
        }
        if self.founding.layout.is_some() {
            flags.extend([
                ("enable-bootstrap-token-auth", "true".into()),
                ("kubelet-preferred-address-types", "InternalIP".into()),
            ]);

            flags.extend(self.audit(extra));
            if self.founding.verifies_kubelets {
                flags.push((KUBELET_CA, self.config("pki/ca.crt")));
            }
            if !authentication::is_left_to_flags(extra) {
                flags.push((authentication::FLAG, self.path(authentication::PATH)));
            }
        } else {
            flags.push(("anonymous-auth", "false".into()));
        }
        if self.founding.layout.is_none() && self.setup.audit.is_some() {
            flags.extend(self.audit(extra));
        }
        if address.is_loopback() {
            // Kubernetes refuses loopback addresses in the `kubernetes` Service's endpoints.
            flags.push(("endpoint-reconciler-type", "none".into()));
            // Servers on one machine share its host name, and would fight over the Lease named after it.
            // From 1.36 a feature that depends on that Lease is on by default, and the server refuses the pair.
            let dependent =
                if version.line() >= (1, 36) { ",UnknownVersionInteroperabilityProxy=false" } else { "" };
            flags.push(("feature-gates", format!("APIServerIdentity=false{dependent}")));
        }
        flags
    }

    /// What the scheduler and the controller manager share. Each talks to its own host's API server.
    fn api_client(&self, kubeconfig: &str, port: u16) -> Flags {
        let mut flags = self.serving(port, "controllers");
        flags.extend([
            ("kubeconfig", self.config(kubeconfig)),
            ("authentication-kubeconfig", self.config(kubeconfig)),
            // By default the health paths are open to anyone.
            ("authorization-always-allow-paths", String::new()),
            ("leader-elect", "true".into()),
        ]);
        // RBAC, too, lets anyone read the health paths. Without it only system:masters gets in, which suits the lab.
        if !self.member.address.is_loopback() {
            flags.push(("authorization-kubeconfig", self.config(kubeconfig)));
        }
        flags
    }

    fn controller_manager(&self) -> Flags {
        let mut flags = self.api_client("controller-manager.conf", CONTROLLER_MANAGER_PORT);
        flags.extend([
            ("use-service-account-credentials", "true".into()),
            ("root-ca-file", self.config("pki/ca.crt")),
            ("service-account-private-key-file", self.config("pki/sa.key")),
            ("cluster-signing-cert-file", self.config("pki/ca.crt")),
            ("cluster-signing-key-file", self.config("pki/ca.key")),
            // It creates this folder, and a lab host must not write outside its own.
            ("flex-volume-plugin-dir", self.path("usr/libexec/kubernetes/kubelet-plugins/volume/exec")),
        ]);
        if let Some(layout) = &self.founding.layout {
            flags.extend([
                ("controllers", "*,tokencleaner".into()),
                ("allocate-node-cidrs", "true".into()),
                ("cluster-cidr", layout.pods.to_string()),
                ("service-cluster-ip-range", layout.services.to_string()),
            ]);
        }
        flags
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::planner::fixtures::founding;

    fn first_member<'a>(founding: &'a Founding, setup: &'a Setup, sealed: bool) -> ControlPlane<'a> {
        let architecture = Architecture::NATIVE;
        let member = &founding.members[0];
        ControlPlane { root: Path::new("/"), founding, member, architecture, setup, sealed }
    }

    fn etcd(founding: &Founding, sealed: bool) -> Service {
        first_member(founding, &Setup::default(), sealed).service(Program::Etcd).unwrap()
    }

    #[test]
    fn a_sealed_member_can_neither_found_nor_start_empty() {
        let founding = founding(&["a", "b", "c"]);
        let (fresh, sealed) = (etcd(&founding, false), etcd(&founding, true));
        assert!(fresh.arguments.contains(&"--initial-cluster-state=new".into()));
        assert!(sealed.arguments.contains(&"--initial-cluster-state=existing".into()));
        assert_eq!((fresh.requires, sealed.requires.as_deref()), (None, Some("/var/lib/etcd/member/wal")));
    }

    /// On a real host.
    fn arguments(program: Program, version: &str, extra: Value) -> String {
        let mut founding = founding(&["a"]);
        founding.layout = Some(Setup::default().layout([192, 0, 2, 1].into()));
        let pins = founding.programs.get_mut(&Architecture::NATIVE).unwrap();
        pins.get_mut(&program).unwrap().version = version.parse().unwrap();
        let setup = &serde_json::from_value(json!({"extraFlags": {program.name(): extra}})).unwrap();
        first_member(&founding, setup, true).service(program).unwrap().arguments.join(" ") + " "
    }

    #[test]
    fn each_etcd_gets_the_corruption_checks_that_it_has() {
        let initial = "--experimental-initial-corrupt-check=true";
        let gates = "--feature-gates=InitialCorruptCheck=true,CompactHashCheck=true ";
        for (version, expected) in [
            ("3.4.23", format!("{initial} --experimental-corrupt-check-time=6h ")),
            ("3.5.9", format!("{initial} --experimental-corrupt-check-time=6h ")),
            ("3.5.10", format!("{initial} --experimental-compact-hash-check-enabled=true ")),
            ("3.6.0", gates.to_owned()),
            ("3.7.1", gates.to_owned()),
        ] {
            let given = arguments(Program::Etcd, version, json!({}));
            assert!(given.ends_with(&expected), "{given}");
            assert_eq!(given.contains("--experimental"), version < "3.6");
        }
        let beside = arguments(Program::Etcd, "3.6.0", json!({INITIAL_CHECK: "true"}));
        assert!(beside.contains("--feature-gates=CompactHashCheck=true "), "{beside}");
    }

    #[test]
    fn no_extra_flag_of_the_api_server_loosens_or_deletes_anything_else() {
        const FILE: &str = "--authentication-config=/etc/kubernetes/authentication.yaml ";
        let webhook = json!({"audit-policy-file": "/own", "audit-webhook-config-file": "/w"});
        for (extra, has, lacks) in [
            (json!({}), "--audit-log-maxbackup=10 ", "--anonymous-auth"),
            (json!({"oidc-issuer-url": "u", "oidc_client_id": "k"}), FILE, "--oidc"),
            (json!({"authentication-config": "/own"}), FILE, "/own"),
            (json!({"anonymous-auth": "false", "oidc-client-id": "k"}), "--oidc-client-id=k ", FILE),
            (json!({"enable-admission-plugins": "A"}), "=A,NodeRestriction ", "=NodeRestriction"),
            (json!({"disable-admission-plugins": "NodeRestriction"}), FILE, "--enable-admission"),
            (json!({"audit-log-path": "/own"}), "--audit-policy-file=/etc", "--audit-log-max"),
            (json!({"audit-policy-file": "/own"}), "--audit-log-path=/var", "audit-policy.yaml"),
            (webhook, "=/own ", "--audit-log"),
        ] {
            let given = arguments(Program::KubeApiserver, "1.34.3", extra);
            assert!(given.contains(has) && !given.contains(lacks), "{given}");
        }
    }

    #[test]
    fn a_server_on_loopback_closes_the_gates_that_depend_on_its_identity() {
        let gates = |version: &str| {
            let mut founding = founding(&["a"]);
            founding.members[0].address = [127, 0, 0, 1].into();
            let setup = &Setup::default();
            let host = first_member(&founding, setup, true);
            let flags = host.api_server(version.parse().unwrap(), &Extra::of(setup, Program::KubeApiserver));
            flags.into_iter().find(|(flag, _)| *flag == "feature-gates").unwrap().1
        };
        assert_eq!(gates("1.35.8"), "APIServerIdentity=false");
        assert_eq!(gates("1.36.0"), "APIServerIdentity=false,UnknownVersionInteroperabilityProxy=false");
    }

    #[test]
    fn ipv6_urls_have_brackets() {
        let mut founding = founding(&["a"]);
        founding.members[0].address = "2001:db8:0::1".parse().unwrap();
        let expected = "--initial-cluster=a=https://[2001:db8::1]:2380";
        assert!(etcd(&founding, false).arguments.contains(&expected.into()));
    }
}
