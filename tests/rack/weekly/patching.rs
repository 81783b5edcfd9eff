//! Patches and real reboots.

use std::sync::atomic::{AtomicBool, Ordering};

use rustix::process::Signal;
use serde_json::json;

use super::{boot_ids, cordoned, is_healthy, leader};
use crate::bed::{IMAGE, Rack, host, on};
use crate::lifetime::{ALL, PLANES};
use crate::support::{column, eventually, items};

const NODE_PORT: u16 = 30080;

/// Its pods take a while to be ready, so a roll that did not wait for them would show.
pub fn a_workload_with_a_budget_runs(rack: &Rack) {
    let (metadata, labels) = (json!({"name": "web"}), json!({"app": "web"}));
    let container = json!({
        "name": "web",
        "image": IMAGE,
        "args": ["sh", "-c", "busybox sleep 5; echo up >/tmp/index.html; exec busybox httpd -f -h /tmp"],
        "readinessProbe": {"httpGet": {"port": 80}, "periodSeconds": 1, "timeoutSeconds": 10},
    });
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [container], "terminationGracePeriodSeconds": 3}});
    let selector = json!({"matchLabels": labels});
    for (version, kind, spec) in [
        ("apps/v1", "Deployment", json!({"replicas": 3, "selector": selector, "template": template})),
        ("policy/v1", "PodDisruptionBudget", json!({"minAvailable": 2, "selector": selector})),
        (
            "v1",
            "Service",
            json!({"type": "NodePort", "selector": labels, "ports": [{"port": 80, "nodePort": NODE_PORT}]}),
        ),
    ] {
        rack.create(&json!({"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec}));
    }
    eventually("the pods to run", || rack.kubectl("rollout status deployment/web --timeout=15s").succeeded());
}

pub fn a_failing_script_stops_at_the_first_host(rack: &Rack) {
    let before = boot_ids();
    rack.write("bad.sh", "sleep 999 &\r\ntouch /root/tried\r\necho 'the $(mirror) is gone'\r\nexit 7\r\n");
    let failed = rack.run("patch edge --script bad.sh --reboot always --yes").exits(1);
    failed
        .says("│ echo 'the $(mirror) is gone'")
        .says("node-4: patch the host: the script exited with 7:\nthe $(mirror) is gone");
    let has_tried = ALL.map(|name| host(&["run", name, "test -e /root/tried"]).code == Some(0));
    assert_eq!(
        (has_tried, boot_ids(), cordoned(rack)),
        ([false, false, false, true, false], before, "node-4".into())
    );
    let status = rack.run("status edge").says("left node-4 cordoned").says("the script exited with 7");
    status.says("quorate maintenance end node-4");
    // What the script left running does not keep it from being tried again.
    rack.run("patch edge --script bad.sh --reboot always --yes").exits(1).says("the script exited with 7");
    rack.run("maintenance end node-4 --yes").exits(0);
    is_healthy(rack);
}

pub fn no_member_is_rebooted_while_another_is_down(rack: &Rack) {
    let before = boot_ids();
    on("node-2", "systemctl stop quorate-etcd");
    rack.run("reboot edge --yes").exits(3).says("without node-").says("Bring node-2 back first");
    assert_eq!(boot_ids(), before);
    on("node-2", "systemctl start quorate-etcd");
    is_healthy(rack);
}

/// The fewest ready pods that were seen until `is_over`, how often they were counted, and how often none answered.
fn watch_the_workload(rack: &Rack, is_over: &AtomicBool) -> (usize, usize, usize) {
    let (mut fewest, mut looks, mut outages) = (usize::MAX, 0, 0);
    while !is_over.load(Ordering::Relaxed) {
        let Ok(pods) = rack.kubectl("get pods -l app=web -o json --request-timeout=5s").succeeded() else {
            continue;
        };
        let is_ready = |pod: &&serde_json::Value| {
            pod["metadata"]["deletionTimestamp"].is_null()
                && pod["status"]["containerStatuses"][0]["ready"] == true
        };
        (fewest, looks) =
            (fewest.min(items(&pods.json()["items"]).iter().filter(is_ready).count()), looks + 1);
        let answers = |last: u8| {
            let url = format!("http://192.0.2.{last}:{NODE_PORT}/");
            std::process::Command::new("curl")
                .args(["-sfo/dev/null", "-m3", &url])
                .status()
                .unwrap()
                .success()
        };
        outages += usize::from(!(11..=15).any(answers));
        // Only to leave the hosts some of the machine.
        std::thread::sleep(std::time::Duration::from_millis(700));
    }
    (fewest, looks, outages)
}

pub fn every_host_is_patched_once_although_the_engine_is_killed(rack: &Rack) {
    let (before, leader, writer) = (boot_ids(), leader(rack), rack.patient_writer());
    rack.write("patch.sh", "#!/bin/bash\ndate +%s >>/root/patched\nsleep 4\ntouch /run/reboot-required\n");
    let boots = || {
        ALL.map(|name| {
            on(name, "journalctl -q -o cat -t systemd | grep -c '^Startup finished'").parse::<u8>().unwrap()
        })
    };
    let (booted, is_over) = (boots(), AtomicBool::new(false));
    let (fewest, looks, outages) = std::thread::scope(|scope| {
        let watcher = scope.spawn(|| watch_the_workload(rack, &is_over));
        let patched = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            let command = "patch edge --script patch.sh --yes";
            // Once in the middle of a script, and once in the middle of a member's reboot.
            rack.start(command).signal_after("node-5: patch the host (it is running)", Signal::KILL);
            let mut second = rack.start(command);
            second.says("hand over leadership");
            second.says(" left)");
            // Either note of that step follows the request. A container may boot too fast to be seen down.
            let member = if leader == "node-2" { "node-3" } else { "node-2" };
            second.signal_after(&format!("… {member}: reboot the host ("), Signal::KILL);
            rack.run(command).exits(0).says("It must finish first");
        }));
        is_over.store(true, Ordering::Relaxed);
        patched.unwrap();
        watcher.join().unwrap()
    });
    let tally = writer.lost_nothing(&rack.lab);
    println!(
        "{} writes were acknowledged, and {} failed; at least {fewest} of 3 pods were ready in {looks} looks, and none answered in {outages}",
        tally.acknowledged.len(),
        tally.failures.len()
    );
    assert!(fewest >= 2 && looks > 20 && outages == 0);
    assert!(boot_ids().iter().zip(&before).all(|(now, then)| now != then));
    assert_eq!(boots(), booted.map(|boots| boots + 1));
    let mut order =
        ALL.map(|name| (on(name, "cat /root/patched").parse::<u64>().expect("it was patched once"), name));
    order.sort();
    assert_eq!(([order[0].1, order[1].1], order[4].1), (["node-4", "node-5"], leader.as_str()));
    assert_eq!(cordoned(rack), "");
    is_healthy(rack);
}

/// A real package that replaces a program which is running.
const OFFER_AN_UPDATE: &str = r#"mkdir -p /srv/updates /tmp/tool/DEBIAN /tmp/tool/usr/bin; cd /srv/updates; cp /usr/bin/sleep /tmp/tool/usr/bin/tool
for version in 1 2; do
  printf 'Package: tool\nVersion: %s\nArchitecture: all\nMaintainer: nobody\nDescription: a tool\n' $version >/tmp/tool/DEBIAN/control
  dpkg-deb -b /tmp/tool tool$version.deb
done
dpkg -i tool1.deb; systemd-run -q /usr/bin/tool 1000
{ dpkg-deb -f tool2.deb; printf 'Filename: ./tool2.deb\nSize: %s\nSHA256: %s\n' $(stat -c %s tool2.deb) $(sha256sum <tool2.deb | cut -c-64); } >Packages
printf 'Date: %s\nSHA256:\n %s %s Packages\n' "$(date -Ru)" $(sha256sum <Packages | cut -c-64) $(stat -c %s Packages) >Release
echo 'deb [trusted=yes] copy:/srv/updates ./' >>/etc/apt/sources.list"#;

pub fn packages_are_updated_and_an_engine_proposes_the_reboot(rack: &Rack) {
    let before = boot_ids();
    on("node-5", OFFER_AN_UPDATE);
    on("node-5", "echo 'deb [trusted=yes] http://127.0.0.1:9 ./' >/etc/apt/sources.list.d/gone.list");
    let command = "patch edge --host node-5 --reboot never --yes";
    rack.run(command).exits(1).says("the package update exited with 1").says("Failed to fetch");
    on("node-5", "rm /etc/apt/sources.list.d/gone.list");
    rack.run(command).exits(0);
    assert_eq!(
        (on("node-5", "dpkg-query -W -f '${Version}' tool"), boot_ids()),
        ("2".into(), before.clone())
    );
    rack.run("status edge").says("ready, reboot required");
    for name in PLANES {
        let held = on(name, "apt-config dump Unattended-Upgrade");
        assert!(held.contains("Automatic-Reboot \"false\"") && held.contains("\"containerd\""), "{held}");
    }

    let mut engine = rack.start("run");
    engine.says("waits for approval, to reboot node-5");
    let plans = rack.run("plans -o json").json();
    let waiting = items(&plans["plans"]).iter().find(|plan| plan["phase"] == "waiting").cloned();
    rack.run(&format!("approve {} --yes", column(&json!([waiting]), "name")[0])).exits(0);
    let has_rebooted = Vec::from_iter(boot_ids().iter().zip(&before).map(|(now, then)| now != then));
    assert_eq!(has_rebooted, [false, false, false, false, true]);
}
