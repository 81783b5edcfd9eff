//! Workers that are not plain Debian 13, and that each have something of their own to keep.

use std::fs;

use serde_json::json;

use super::note_state;
use crate::bed::{Rack, boot_image, each, host, on};
use crate::support::eventually;

pub const NAMES: [&str; 4] = ["bookworm", "verifier", "docker", "rocky"];
const INSTALL: &str = "DEBIAN_FRONTEND=noninteractive apt-get install -qy --no-install-recommends";

/// Behind ufw, with a local resolver, swap, needrestart, a small MTU and the file of a CNI that is long gone.
fn bookworm() -> String {
    format!(
        r#"{INSTALL} ufw needrestart; ufw allow 22/tcp; ufw route allow to 10.244.0.0/16; ufw --force enable
        printf 'nameserver 127.0.0.1\nnameserver 192.0.2.1\n' >/etc/resolv.conf
        echo '/swapfile none swap sw 0 0' >>/etc/fstab; swapon -a
        ip link set eth0 mtu 1400
        mkdir -p /etc/cni/net.d
        echo '{{"cniVersion": "0.4.0", "name": "cilium", "plugins": [{{"type": "cilium-cni"}}]}}' >/etc/cni/net.d/05-cilium.conflist"#
    )
}

/// containerd 2.1 with the whole of its default configuration, and a verifier that lets no image in.
const VERIFIER: &str = r#"mkdir -p /opt/containerd/image-verifier/bin
    printf '#!/bin/sh\necho nothing is signed; exit 1\n' >/opt/containerd/image-verifier/bin/deny
    chmod +x /opt/containerd/image-verifier/bin/deny
    containerd config default >/etc/containerd/config.toml; systemctl restart containerd"#;

/// containerd 1.7 as Docker's package configures it. A script stands in for dockerd, which is only looked for.
fn docker() -> String {
    format!(
        r#"{INSTALL} containerd; printf '#!/bin/sh\n' >/usr/local/bin/dockerd; chmod +x /usr/local/bin/dockerd
        printf '# From Docker\ndisabled_plugins = ["cri"]\n\n#root = "/var/lib/containerd"\n' >/etc/containerd/config.toml
        systemctl restart containerd"#
    )
}

/// The rule is not permanent, so a careless reload would lose it.
const ROCKY: &str = "until firewall-cmd -q --state; do sleep 0.2; done; firewall-cmd -q --add-port 8080/tcp";

pub fn join(rack: &Rack) {
    let hosts = [
        ("debian-12", bookworm()),
        ("containerd-2", VERIFIER.to_owned()),
        ("debian-13", docker()),
        ("rocky-9", ROCKY.to_owned()),
    ];
    each(&[0, 1, 2, 3], |&number| {
        let (name, (image, script)) = (NAMES[number], &hosts[number]);
        boot_image(image, name, &[&format!("192.0.2.{}/24", 21 + number)]);
        on(name, script);
        note_state(rack, name);
    });
    let rows = NAMES.iter().zip(21..).map(|(name, last)| format!("{name},192.0.2.{last},r{last},compute\n"));
    rack.import(&format!("name,address,rack,class\n{}", rows.collect::<String>()));
    // A mirror that has one manifest, which is as far as a pull gets before the verifier is asked.
    on(
        "node-1",
        "mkdir -p /srv/v2/library/unsigned/manifests; echo '{}' >/srv/v2/library/unsigned/manifests/1
        systemd-run -q --unit mirror busybox httpd -f -vv -p 5000 -h /srv",
    );
    let spec = fs::read_to_string(rack.lab.path("edge.yaml")).unwrap().replace("active: 2", "active: 6");
    rack.write("edge.yaml", &(spec + "  registryMirror: http://192.0.2.11:5000\n"));
    rack.run("plan -f edge.yaml")
        .exits(0)
        .says("firewalld's zone public: TCP 10250 10256, NodePorts 30000-32767, pods 10.244.0.0/16")
        .says("iptables-nft, tar, with dnf")
        .says("CRI is taken out of disabled_plugins")
        .says("docker has containerd 1.7.");

    // apt's daily timer holds this lock.
    on(
        "docker",
        "systemd-run -q --unit daily perl -MFcntl -e 'open L, q(>), q(/var/lib/apt/lists/lock); fcntl(L, F_SETLK, $l = pack(q(sx30), F_WRLCK)) or die; sleep 15'",
    );
    rack.run("apply -f edge.yaml --yes").exits(0).says("✓ rocky: open ports in the firewall");
    assert_eq!(rack.ready_nodes().len(), 9);
    // The hosts that were there get the mirror too, and nothing is left to restart containerd for.
    on("node-4", "grep -q 192.0.2.11:5000 /etc/containerd/certs.d/_default/hosts.toml");
    rack.has_nothing_to_do("apply -f edge.yaml");
}

pub fn keep_their_own_settings(rack: &Rack) {
    let pull_on = |node: &str| {
        let spec = json!({"nodeName": node, "containers": [{"name": "unsigned", "image": "unsigned:1"}]});
        rack.create(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": node}, "spec": spec}));
    };
    pull_on("docker");
    let asked = "journalctl -u mirror | grep '192.0.2.23.*/v2/library/unsigned/manifests/1'";
    eventually("the mirror to be asked", || host(&["run", "node-1", asked]).succeeded());
    on("docker", "grep -q '^# From Docker' /etc/containerd/config.toml; ctr version | grep -q ' 1.7.'");

    pull_on("verifier");
    eventually("the verifier to deny the image", || {
        let events = rack.kubectl("events --for pod/verifier").stdout;
        events.contains("nothing is signed").then_some(()).ok_or(events)
    });
    rack.kubectl("delete pod docker verifier --now").exits(0);
    on("node-1", "systemctl stop mirror");

    assert_eq!(
        on(
            "bookworm",
            "perl -le 'do q(/etc/needrestart/conf.d/quorate.conf); $rules = $nrconf{override_rc};
             for $unit (@ARGV) { print $unit unless grep { $unit =~ $_ && !$rules->{$_} } keys %$rules }' \
             quorate-etcd.service containerd.service cron.service"
        ),
        "cron.service"
    );
    assert_eq!(on("bookworm", "grep -c ^/ /proc/swaps || true"), "0");
}

pub fn are_reached(rack: &Rack) {
    each(&NAMES, |name| rack.deploy(name, 1, Some(name)));
    for name in NAMES {
        assert_eq!((rack.fetch("near", name), rack.fetch(name, "far")), (name.into(), "node-5".into()));
    }
    // The API server reaches a pod from its own address, as it does a webhook's.
    for name in ["rocky", "bookworm"] {
        rack.kubectl(&format!("get --raw /api/v1/namespaces/default/services/{name}/proxy/"))
            .exits(0)
            .says(name);
    }
    on("rocky", "firewall-cmd -q --query-port 8080/tcp; ! firewall-cmd -q --query-port 2379/tcp");
    rack.kubectl("exec deployment/bookworm -- busybox cat /sys/class/net/eth0/mtu").exits(0).says("1400");
    let resolv_conf = on(
        "bookworm",
        "cat $(sed -n 's/.*\"resolvConf\": \"\\(.*\\)\".*/\\1/p' /etc/kubernetes/kubelet.yaml)",
    );
    assert_eq!(resolv_conf, "nameserver 192.0.2.1");

    on(
        "node-4",
        "iptables -t nat -D POSTROUTING $(iptables -t nat -L POSTROUTING --line-numbers -n | awk '/quorate/ { print $1 }')",
    );
    eventually("the rule to be back", || {
        host(&["run", "node-4", "iptables -t nat -S | grep quorate"]).succeeded()
    });
}
