//! SIP's own test cases for its services, and regression tests for two of its bugs.
//! What needs an API server is in the system tests.

mod script;
mod traffic;

use std::collections::BTreeSet;

use super::*;
use crate::interop::sip;
use crate::parse::checker::{Checker, Field};
use crate::parse::object;
use crate::spec::spec_file;

const KEY: &str = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA me";
const PASSWORD: &str = "hunter2 \"'$(é)\\";

fn services() -> Value {
    json!({
        "loadBalancerControlPlane": [{"image": "haproxy", "nodePort": 30001, "nodeInterfaceId": "oam"}],
        "loadBalancerWorker": [{"image": "haproxy", "nodePortRange": {"start": 30002, "end": 30003}, "nodeInterfaceId": "oam"}],
        "jumpHost": [{"image": "jump", "nodePort": 30000, "nodeInterfaceId": "oam", "sshAuthorizedKeys": [KEY], "nodeSSHPrivateKeys": "keys"}],
    })
}

fn changed(pointer: &str, field: &str, value: Value) -> Value {
    let mut services = services();
    services.pointer_mut(pointer).unwrap()[field] = value;
    services
}

fn host(name: &str, role: Role, address: &str) -> HostFacts {
    let addresses = [("oam".to_owned(), Ok(address.parse().unwrap()))].into();
    HostFacts { id: HostId::new("fleet", name), role, addresses, bmc: None }.with_bmc("192.0.2.7")
}

impl HostFacts {
    fn with_bmc(self, address: &str) -> Self {
        let (user, password) = ("root".into(), PASSWORD.into());
        let login = BmcLogin { address: address.into(), user, password, verify: true };
        Self { bmc: Some(Ok(login)), ..self }
    }
}

fn facts(hosts: Vec<HostFacts>) -> Facts {
    Facts { hosts, key_names: [("keys".into(), vec!["id".into(), "id.pub".into()])].into() }
}

fn pair() -> Facts {
    facts(vec![host("c1", Role::ControlPlane, "192.0.2.1"), host("w1", Role::Worker, "2001:db8::2")])
}

fn object(services: &Value) -> Value {
    json!({"metadata": {"name": "sub"}, "spec": {"services": services}})
}

fn render_spec(cluster: &str, spec: &Value, facts: &Facts) -> Bundle {
    let services = Services::read(&mut Checker::default(), &Field::root(spec).child("services"));
    bundle(&ClusterId::new("fleet", cluster), &services, facts).unwrap()
}

fn render(services: &Value, facts: &Facts) -> Bundle {
    render_spec("sub", &sip::parse(&object(services)).unwrap().sip.unwrap().spec, facts)
}

fn find<'a>(bundle: &'a Bundle, part: &str, kind: &str) -> &'a Value {
    let part = bundle.parts.iter().find(|found| found.name == part).unwrap();
    &part.objects.iter().find(|object| object.value["kind"] == kind).unwrap().value
}

fn file(bundle: &Bundle, part: &str, key: &str) -> String {
    String::from_utf8(object::entry(find(bundle, part, "Secret"), key).unwrap()).unwrap()
}

fn pod<'a>(bundle: &'a Bundle, part: &str) -> &'a Value {
    &find(bundle, part, "Deployment")["spec"]["template"]["spec"]
}

fn ids(bundle: &Bundle) -> Vec<String> {
    bundle.parts.iter().flat_map(|part| &part.objects).map(|object| object.id().to_string()).collect()
}

fn missing(bundle: &Bundle) -> Vec<&str> {
    let reasons = bundle.parts.iter().filter_map(|part| part.absent.as_ref());
    reasons.map(|absence| if let Absence::Missing(why) = absence { why.as_str() } else { panic!() }).collect()
}

#[test]
fn three_services_have_sips_names_and_files() {
    let bundle = render(&services(), &pair());
    for name in ["loadbalancer-controlplane", "loadbalancer-worker", "jumphost"] {
        for kind in ["Deployment", "Secret", "Service"] {
            assert!(ids(&bundle).contains(&format!("{kind} fleet/{name}-sub")));
        }
    }
    assert_eq!(bundle.warnings, [""; 0]);
    let aliases =
        json!([{"ip": "192.0.2.1", "hostnames": ["c1"]}, {"ip": "2001:db8::2", "hostnames": ["w1"]}]);
    assert_eq!(pod(&bundle, "jumphost")["hostAliases"], aliases);
    let hosts: Value = file(&bundle, "jumphost", "hosts").parse().unwrap();
    let bmc = json!({"ip": "192.0.2.7", "username": "root", "password": PASSWORD});
    assert_eq!(hosts[1], json!({"name": "w1", "bmc": bmc}));
    let ssh_config = file(&bundle, "jumphost", "ssh_config");
    assert!(ssh_config.contains("ssh-private-keys/id\n\nHost c1\n"), "{ssh_config}");
    assert_eq!(find(&bundle, "jumphost", "ConfigMap")["data"]["authorized-keys"], format!("{KEY}\n"));
    let port = json!({"name": "port-30003", "protocol": "TCP", "port": 30003, "targetPort": 30003, "nodePort": 30003});
    assert_eq!(find(&bundle, "loadbalancer-worker", "Service")["spec"]["ports"][1], port);
    let workers = file(&bundle, "loadbalancer-worker", "haproxy.cfg");
    assert!(workers.contains("server w1 [2001:db8::2]:30003\n") && !workers.contains("c1"), "{workers}");
    assert!(!format!("{bundle:?}").contains("hunter2"));
}

#[test]
fn s22_the_config_follows_the_hosts_and_not_their_order() {
    let (before, mut facts) = (render(&services(), &pair()), pair());
    facts.hosts.reverse();
    assert_eq!(render(&services(), &facts), before);
    facts.hosts.push(host("c2", Role::ControlPlane, "192.0.2.3"));
    let after = render(&services(), &facts);
    assert!(file(&after, "loadbalancer-controlplane", "haproxy.cfg").contains("server c2 192.0.2.3:6443\n"));
    assert_eq!(after.parts[1], before.parts[1]);
}

#[test]
fn s23_every_bmc_address_gives_an_ip() {
    for (address, ip) in [
        ("192.0.2.7", "192.0.2.7"),
        ("bmc.example:6230", "bmc.example:6230"),
        ("ipmi://[2001:db8::7]:624?privilegelevel=operator", "[2001:db8::7]:624"),
        ("ilo4://192.0.2.7", "192.0.2.7"),
        ("redfish+https://192.0.2.7:8443/redfish/v1/Systems/1", "192.0.2.7:8443"),
    ] {
        let bundle =
            render(&services(), &facts(vec![host("a", Role::Worker, "192.0.2.1").with_bmc(address)]));
        assert_eq!(file(&bundle, "jumphost", "hosts").parse::<Value>().unwrap()[0]["bmc"]["ip"], ip);
    }
}

#[test]
fn s23_no_proxy_is_set_unless_a_proxy_is_wanted() {
    let env = |bmc| {
        pod(&render(&changed("/jumpHost/0", "bmc", bmc), &pair()), "jumphost")["containers"][0]["env"].clone()
    };
    let unproxied = json!([{"name": "NO_PROXY", "value": "*"}, {"name": "no_proxy", "value": "*"}]);
    assert_eq!(env(json!({"proxy": false})), unproxied);
    assert_eq!(env(Value::Null), unproxied);
    assert_eq!(env(json!({"proxy": true})), Value::Null);
}

#[test]
fn s23_names_never_collide() {
    let mut services = services();
    let mut second = services["jumpHost"][0].clone();
    second["nodePort"] = 30100.into();
    services["jumpHost"].as_array_mut().unwrap().push(second);
    let long = "a".repeat(62);
    let mut all = Vec::new();
    for cluster in ["sub", "sub-2", "2-sub", "sub.2", &format!("{long}a"), &format!("{long}b")] {
        let bundle = render_spec(cluster, &json!({"services": services}), &pair());
        let mut objects = bundle.parts.iter().flat_map(|part| &part.objects);
        assert!(objects.all(|object| is_dns_label(&object.id().name)));
        all.extend(ids(&bundle));
    }
    assert_eq!(all.iter().collect::<BTreeSet<_>>().len(), 6 * 14);
    assert!(all.contains(&"Service fleet/jumphost-sub".into()));
    assert!(all.contains(&"Service fleet/jumphost2-sub".into()));

    let twin = HostFacts { id: HostId::new("other", "c1"), ..host("c1", Role::ControlPlane, "192.0.2.9") };
    let mut facts = pair();
    facts.hosts.push(twin);
    let config = file(&render(&services, &facts), "loadbalancer-controlplane", "haproxy.cfg");
    let servers = "server c1.fleet 192.0.2.1:6443\n    server c1.other 192.0.2.9:6443\n";
    assert!(config.ends_with(servers), "{config}");
}

#[test]
fn s23_what_is_lacking_skips_one_part_and_never_empties_a_config() {
    let only = |facts: &Facts, services: &Value, expected: &str| {
        let bundle = render(services, facts);
        assert!(matches!(missing(&bundle)[..], [why] if why.contains(expected)), "{:?}", missing(&bundle));
    };
    let keyless = Facts { key_names: BTreeMap::new(), ..pair() };
    only(&keyless, &services(), "jumpHost[0]: the Secret keys does not exist");
    let mut broken = pair();
    broken.hosts[0].bmc = Some(Err("its BMC Secret b does not exist".into()));
    only(&broken, &services(), "c1: its BMC Secret b does not exist");
    let mut broken = pair();
    broken.hosts[1].addresses.insert("oam".into(), Err("no address on oam".into()));
    let balancers = changed("", "jumpHost", Value::Null);
    only(&broken, &balancers, "loadBalancerWorker[0]: host fleet/w1: no address on oam");
    only(&pair(), &changed("/jumpHost/0", "nodeInterfaceId", Value::Null), "no nodeInterfaceId");
    only(&pair(), &changed("", "auth", json!([{"image": "dex", "caSecret": "ca"}])), "auth[0]: SIP dropped");
    let early = changed("", "loadBalancerWorker", json!([{"image": "h", "nodePort": 30009}]));
    only(&pair(), &early, "nodePortRange");
    let many = facts((0..20).map(|n| host(&format!("w{n}"), Role::Worker, "192.0.2.1")).collect());
    let wide = changed("/loadBalancerWorker/0/nodePortRange", "end", 32767.into());
    only(&many, &wide, "too large for a Secret");
}

#[test]
fn s23_mistakes_have_their_place() {
    let (balancer, range, jump) =
        ("/loadBalancerControlPlane/0", "/loadBalancerWorker/0/nodePortRange", "/jumpHost/0");
    let key = |text: &str| {
        (jump, "sshAuthorizedKeys", json!([KEY, text]), "sshAuthorizedKeys[1]: is not a public key")
    };
    for (pointer, field, value, expected) in [
        (balancer, "image", Value::Null, "loadBalancerControlPlane[0].image: required"),
        (balancer, "image", json!("a b"), "image: \"a b\" is not an image"),
        (balancer, "nodePort", json!(70000), "nodePort: must be from 1 to 65535"),
        (balancer, "nodePort", Value::Null, "nodePort: required"),
        (range, "end", json!(30001), "nodePortRange: starts at 30002, after its end"),
        (range, "end", json!(40000), "nodePortRange: has over 2768 ports"),
        (range, "start", Value::Null, "nodePortRange.start: required"),
        (range, "start", json!(30001), "30001 is taken by spec.services.loadBalancerControlPlane[0]"),
        (jump, "nodePort", json!(30003), "jumpHost[0].nodePort: node port 30003 is taken"),
        (jump, "nodeSSHPrivateKeys", json!("-----BEGIN hunter2"), "must be the name of a Secret"),
        ("", "jumpHost", json!([7]), "jumpHost[0]: expected a map"),
        key("-----BEGIN hunter2"),
        key(&KEY[..60]),
        key(&KEY.replace("ssh-ed25519", "ssh-rsa")),
        key(&format!("{KEY}\n{KEY}")),
    ] {
        let mistakes = sip::parse(&object(&changed(pointer, field, value))).unwrap_err();
        let [said] = <[_; 1]>::try_from(mistakes).unwrap().map(|mistake| mistake.to_string());
        assert!(said.starts_with("spec.services.") && said.contains(expected), "{said}");
        assert!(!said.contains("hunter2"), "{said}");
    }
    render(&changed(jump, "sshAuthorizedKeys", json!([format!("command=\"a b\",no-pty {KEY}\n")])), &pair());
}

#[test]
fn unused_fields_and_unusual_ports_are_warnings() {
    let entry = json!([{"image": "h", "nodePort": 443, "nodeInterfaceID": "oam", "clusterIP": "192.0.2.1"}]);
    let warnings = render(&json!({"loadBalancer": entry}), &pair()).warnings.join("\n");
    let unused = "\"clusterIP\" is not used; remove it";
    for expected in ["443 is outside", unused, "did you mean \"nodeInterfaceId\""] {
        assert!(warnings.contains(expected), "{warnings}");
    }
}

#[test]
fn real_files_render_whole() {
    let Some(folder) = crate::interop::tests::sample("sipcluster", "SIP's own services") else { return };
    for path in folder.read_dir().unwrap().map(|file| file.unwrap().path()) {
        let sip = spec_file::parse("f", &std::fs::read(&path).unwrap()).unwrap().written.sip.unwrap();
        let facts = Facts { hosts: Vec::new(), key_names: [("ssh-private-keys".into(), Vec::new())].into() };
        let bundle = render_spec("sub", &sip.spec, &facts);
        assert_eq!(missing(&bundle), [""; 0], "{path:?}");
        // The old list is stored under the name that today's CRD keeps.
        assert!(sip.spec["services"]["loadBalancerControlPlane"].is_array() && bundle.parts.len() >= 2);
    }
}
