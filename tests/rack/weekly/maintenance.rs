//! A host, and then the whole cluster, is down on purpose.

use super::{cordoned, is_healthy, leader};
use crate::bed::{Rack, each, host, on};
use crate::lifetime::{ALL, PLANES};
use crate::support::Terminal;
use crate::support::{eventually, items};

fn holders() -> Vec<&'static str> {
    PLANES
        .into_iter()
        .filter(|name| host(&["run", name, "ip address | grep -F 192.0.2.100/"]).code == Some(0))
        .collect()
}

pub fn the_leader_is_taken_out_and_brought_back(rack: &Rack) {
    let [holder] = holders()[..] else { panic!("one host should hold the address") };
    for _ in 0..10 {
        if leader(rack) != holder {
            rack.run("etcd move-leader edge --yes").exits(0);
        }
    }
    let mut start = rack.command(&format!("maintenance start {holder} --yes --reason"));
    start.arg("a new disk");
    crate::support::Output::of(start, "").exits(0);
    assert!(leader(rack) != holder && holders().len() == 1 && holders() != [holder]);
    assert_eq!(cordoned(rack), holder);
    let other = PLANES.into_iter().find(|name| *name != holder).unwrap();
    rack.run(&format!("maintenance start {other} --yes"))
        .exits(3)
        .says(&format!("{holder} is in maintenance"));

    host(&["off", holder]).exits(0);
    let status = eventually("the host to be seen down", || {
        let status = rack.run("status edge -o json");
        status.stdout.contains("a new disk: ").then(|| status.json()).ok_or(status.stdout)
    });
    assert_eq!(
        (items(&status["problems"]).len(), &status["healthy"], status["next"].is_null()),
        (1, &true.into(), true)
    );
    let node = items(&status["nodes"]).iter().find(|node| node["host"] == holder).unwrap();
    assert_eq!(node["maintenance"]["reason"], "a new disk");

    let mut console = Terminal::run(&rack.command(""));
    console.line_with(&[holder, "maintenance"]).shows("a new disk");
    host(&["on", holder]).exits(0);
    console.press(&format!(":maintenance end {holder}\r")).shows("back into service").answer("y");
    console.shows("is done").press("q").ends(0);
    assert_eq!(cordoned(rack), "");
    is_healthy(rack);
}

pub fn the_cluster_is_shut_down_and_started(rack: &Rack) {
    rack.run("shutdown edge --yes").exits(0).says("stays on, as no BMC").says("take a backup");
    for name in ALL {
        let left =
            "pgrep -l 'kube|etcd|busybox|coredns' || systemctl list-units -q --state=active 'quorate-*'";
        assert_eq!(on(name, left), "", "{name}");
    }
    rack.run("status edge").exits(1).says("built, shut down").says("Next: quorate startup edge");
    rack.run("apply edge --yes").exits(3).says("quorate startup edge");
    rack.run("startup edge --yes").exits(0);
    eventually("the pods to run", || rack.kubectl("rollout status deployment/web --timeout=15s").succeeded());

    rack.run("shutdown edge --yes").exits(0);
    rack.run("shutdown edge --power-off always --yes").exits(0);
    eventually("the hosts to be off", || {
        let on = ALL.into_iter().find(|name| rack.dir().join(name).join("pid").exists());
        on.map_or(Ok(()), |name| Err(format!("{name} is on")))
    });
    // One that gives up leaves the nodes cordoned for the next.
    rack.run("startup edge --yes --step-timeout 1").exits(1);
    let mut startup = rack.start("startup edge --yes");
    startup.says("so do that by hand");
    each(&ALL, |name| drop(host(&["on", name]).exits(0)));
    startup.finish().exits(0);
    eventually("the pods to run", || rack.kubectl("rollout status deployment/web --timeout=15s").succeeded());
    assert_eq!(cordoned(rack), "");
    is_healthy(rack);
}
