//! Provisioning. Metal3's operator cannot run here, so this test walks the host through its states, and does
//! what cloud-init would with the user data.

use std::process::Command;

use serde_json::{Value, json};

use crate::bed::{Rack, boot, cluster, host, on};
use crate::preflight::add_user;
use crate::support::{Output, eventually};

pub fn set_state(rack: &Rack, name: &str, state: &str) {
    let hardware =
        json!({"cpu": {"arch": std::env::consts::ARCH}, "nics": [{"name": "eth0", "ip": "192.0.2.11"}]});
    rack.lab.report_state(name, state);
    rack.lab.patch_host(name, json!({"status": {"hardware": hardware}}));
}

fn spec_of(rack: &Rack, name: &str) -> Value {
    rack.lab.host(name)["spec"].take()
}

/// Writes the disk, applies the user data and boots.
fn install(rack: &Rack, name: &str, secret: &str) {
    let template = "go-template={{.data.userData|base64decode}}";
    let text = rack.lab.manage(&format!("get secret {secret} -o {template}")).stdout;
    let config: Value = serde_json::from_str(text.strip_prefix("#cloud-config\n").unwrap()).unwrap();
    let (user, text) = (&config["users"][0], |value: &Value| value.as_str().unwrap().to_owned());
    assert_eq!(
        (text(&config["hostname"]).as_str(), text(&user["sudo"]).as_str()),
        (name, "ALL=(ALL) NOPASSWD:ALL")
    );
    boot(name, &["192.0.2.11/24"]);
    add_user(name, &text(&user["name"]), "/bin/bash", "NOPASSWD:");
    let (home, key) = (text(&user["name"]), text(&user["ssh_authorized_keys"][0]));
    on(
        name,
        &format!("rm -r /root/.ssh /etc/ssh/ssh_host_*; echo '{key}' >/home/{home}/.ssh/authorized_keys"),
    );
    let private = text(&config["ssh_keys"]["ed25519_private"]);
    on(
        name,
        &format!("umask 077; printf %s '{private}' >/etc/ssh/ssh_host_ed25519_key; systemctl restart ssh"),
    );
}

#[test]
fn an_available_host_is_installed_built_on_and_deprovisioned_only_when_that_is_asked_for() {
    let rack = Rack::new();
    rack.lab.install_foreign_crds();
    rack.lab.install_metal3_webhook();
    for (name, state) in [("empty", "available"), ("busy", "provisioned")] {
        let spec = json!({"online": false});
        rack.lab.create([json!({"apiVersion": "metal3.io/v1alpha1", "kind": "BareMetalHost", "metadata": {"name": name}, "spec": spec})]);
        set_state(&rack, name, state);
    }
    let image = json!({"url": "http://192.0.2.1/os.qcow2", "checksum": "http://192.0.2.1/os.qcow2.sha256"});
    let key = std::fs::read_to_string(rack.dir().join("key.pub")).unwrap();
    let file = cluster(
        "edge",
        json!({
            "roles": {"controlPlane": {"active": 1}},
            "image": image,
            "ssh": {"user": "core", "authorizedKeys": [key.trim()]},
            "endpoint": {"balancer": "192.0.2.2", "port": 8443},
            "network": {"podNetwork": "none", "serviceRange": "10.50.0.0/24"},
            "registryMirror": "http://192.0.2.2:5000",
        }),
    );
    rack.write("edge.json", &file.to_string());
    rack.run("bootstrap -f edge.json --yes")
        .exits(3)
        .says("Metal3 overwrites the system disk of empty")
        .says("--confirm edge");
    assert_eq!(spec_of(&rack, "empty"), spec_of(&rack, "busy"));

    boot("balancer", &["192.0.2.2/24"]);
    let mut haproxy = Command::new("host");
    haproxy.args(["run", "balancer", "cat >/etc/haproxy/haproxy.cfg; systemctl restart haproxy"]);
    Output::of(haproxy, &rack.run("balancer -f edge.json").exits(0).stdout).exits(0);

    let mut bootstrap = rack.start("bootstrap -f edge.json --yes --confirm edge");
    bootstrap.says("Metal3: available");
    let spec = spec_of(&rack, "empty");
    assert_eq!(
        (&spec["image"], &spec["online"], &spec["consumerRef"]["name"]),
        (&image, &json!(true), &json!("edge"))
    );
    // Metal3 undoes an attempt that fails, and tries again by itself.
    rack.lab.report_failure("empty", "deprovisioning", "provisioning", 1, "Image provisioning failed");
    bootstrap.says("Metal3: deprovisioning, after this error");
    set_state(&rack, "empty", "provisioning");
    install(&rack, "empty", spec["userData"]["name"].as_str().unwrap());
    set_state(&rack, "empty", "provisioned");
    let said = bootstrap.finish().exits(0);
    assert!(
        !(said.stdout + &said.stderr + &rack.lab.manage("get quorateplans -o json").stdout)
            .contains("PRIVATE KEY")
    );

    rack.save_kubeconfig("edge");
    rack.kubectl("config view --minify").says("https://192.0.2.2:8443");
    rack.kubectl("get node empty").exits(0).says("NotReady");
    // No plan can install the owner's pod network, but a job that checks the cluster must not pass without one.
    rack.run("apply -f edge.json --yes").exits(0);
    rack.run("plan -f edge.json --exit-code").exits(1).says("Nothing to do");
    rack.kubectl("get service -n kube-system kube-dns").exits(0).says("10.50.0.10");
    // The mirror serves nothing. That it is asked is enough.
    on("balancer", "systemd-run -q -u mirror busybox httpd -f -vv -p 5000");
    rack.create(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pull"}, "spec": {
        "hostNetwork": true, "nodeName": "empty", "containers": [{"name": "pull", "image": "docker.io/library/absent:1"}],
    }}));
    eventually("a pull from the mirror", || {
        host(&["run", "balancer", "journalctl -u mirror | grep /v2/library/absent"]).succeeded()
    });

    assert!(!rack.run("destroy edge").exits(3).stdout.contains("partition tables"));
    let mut removal = rack.start("destroy edge --deprovision --yes --confirm edge");
    removal.says("Metal3: provisioned");
    let spec = spec_of(&rack, "empty");
    assert!(
        spec["image"].is_null() && spec["consumerRef"]["name"] == "edge",
        "it stays claimed until it is deprovisioned: {spec}"
    );
    set_state(&rack, "empty", "deprovisioning");
    host(&["remove", "empty"]).exits(0);
    set_state(&rack, "empty", "available");
    removal.finish().exits(0).says("Metal3 clears the partition tables of every disk of empty");
    assert_eq!(spec_of(&rack, "empty"), spec_of(&rack, "busy"));
    assert!(!rack.lab.manage("get secrets -o name").stdout.contains("user-data"));
}
