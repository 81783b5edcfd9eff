//! The console on the smallest screen: it builds a cluster, and then names each fault and leads to its cause.

use std::time::Instant;

use crate::bed::{Rack, boot_fillable, each, host, on};
use crate::support::runbook::Runbook;
use crate::support::{ESC, Terminal, column, eventually};

const HOSTS: &str = "name,address,rack,class
node-1,192.0.2.11,r1,control
node-2,192.0.2.12,r2,control
node-3,192.0.2.13,r3,control
node-4,192.0.2.14,r1,compute
";

struct Desk<'a> {
    rack: &'a Rack,
    operator: Terminal,
    /// It may read no Secret, and so has only what the operator's console publishes.
    viewer: Terminal,
}

#[test]
fn keys_alone_build_a_cluster_and_each_fault_is_named_on_the_smallest_screen() {
    let rack = Rack::new();
    each(&[1, 2, 3, 4], |number| {
        boot_fillable("debian-13-installed", &format!("node-{number}"), &[&format!("192.0.2.1{number}/24")]);
    });
    rack.write("hosts.csv", HOSTS);
    let mut operator = Terminal::of_size(&rack.command(""), 80, 24);
    build(&mut operator);
    rack.save_kubeconfig("edge");
    assert_eq!(rack.ready_nodes(), ["node-1", "node-2", "node-3", "node-4"]);
    assert_eq!(column(&rack.run("etcd members edge -o json").json()["members"], "name").len(), 3);

    let viewer = rack.lab.as_user("viewer", Some("quorate-viewer"));
    let mut desk = Desk { rack: &rack, operator, viewer: Terminal::of_size(&rack.command(&viewer), 80, 24) };
    desk.is_healthy();
    desk.viewer.shows("health as of");
    desk.services_stop();
    desk.a_cordon();
    desk.a_full_disk();
    desk.a_read_only_disk();
    desk.a_service_that_keeps_exiting();
    desk.a_host_that_is_off();
    desk.viewer.press("q").ends(0);
    desk.operator.press("q").ends(0);
}

fn build(console: &mut Terminal) {
    console.shows("There are no hosts").press("ihosts.csv\r").shows("Plan to import").answer("y");
    console.shows("Hosts 4").press("N").shows("New cluster");
    console.press("edge\t\t\tclass=control\t\t\t1\t\tclass=compute").shows("Several control planes need");
    console.press("\t\t\t192.0.2.100").shows("4 hosts placed");
    console.press("\r").shows("Plan to schedule new cluster edge").answer("y").shows("is done");
    console.press("b").shows("Plan to bootstrap cluster edge").answer("y").heads("being built");
    console.shows("The cluster is built").press(ESC);
}

impl Desk<'_> {
    fn is_healthy(&mut self) {
        for console in [&mut self.operator, &mut self.viewer] {
            console.heads("● healthy");
            for name in ["node-1", "node-2", "node-3", "node-4"] {
                eventually("a row that says only ready", || {
                    let screen = console.screen();
                    let is_ready = |line: &str| line.contains(name) && line.contains("✓ ready  ");
                    screen.lines().any(is_ready).then_some(()).ok_or(screen.clone())
                });
            }
        }
    }

    /// Both see the fault in the header and on the host's row. The times are printed, not judged.
    #[track_caller]
    fn names(&mut self, name: &str, words: &str) {
        let began = Instant::now();
        for (who, console) in [("operator", &mut self.operator), ("viewer", &mut self.viewer)] {
            console.heads(&format!("{name}: {words}"));
            println!("{words}: the {who} saw it after {:.1?}", began.elapsed());
            console.line_with(&[&format!("{name}  "), words, "┃"]);
        }
    }

    /// `!` and one more key lead to a line that has all of `texts`.
    #[track_caller]
    fn explains(&mut self, key: &str, title: &str, texts: &[&str]) {
        self.operator.press("!").press(key).shows(title).line_with(texts).press(ESC).shows("1 Hosts");
    }

    fn services_stop(&mut self) {
        let rack = self.rack;
        for (name, unit, words, runbook) in [
            ("node-2", "quorate-kube-apiserver", "API server down", "A stopped API server"),
            ("node-1", "quorate-kube-scheduler", "scheduler down", "A stopped API server"),
            ("node-3", "quorate-haproxy", "HAProxy down", "A stopped API server"),
            ("node-4", "containerd", "containerd down", "A NotReady node"),
            ("node-4", "quorate-kubelet", "kubelet down", "A NotReady node"),
        ] {
            Runbook::open(runbook, |command| rack.run(command)).says(words);
            on(name, &format!("systemctl stop --no-block {unit}"));
            self.names(name, words);
            let service = unit.trim_start_matches("quorate-");
            self.explains("l", &format!("Log of {service} on {name}"), &["Stopped", unit]);
            rack.run(&format!("logs {name} {service} --grep stopped")).exits(0).says(unit);
            if unit == "containerd" {
                self.turns_not_ready(name);
            }
            on(name, &format!("systemctl start {unit}"));
            self.is_healthy();
        }
    }

    fn turns_not_ready(&mut self, name: &str) {
        self.rack
            .kubectl(&format!(
                "wait node/{name} --for=condition=Ready=false --timeout=200s --request-timeout=0"
            ))
            .exits(0);
        let began = Instant::now();
        for (who, console) in [("operator", &mut self.operator), ("viewer", &mut self.viewer)] {
            console.line_with(&[&format!("{name}  "), "NotReady: containerd down"]);
            println!("NotReady: the {who} saw it after {:.1?}", began.elapsed());
        }
    }

    fn a_cordon(&mut self) {
        let rack = self.rack;
        let mut book = Runbook::open("A cordoned node", |command| rack.run(command));
        rack.kubectl("cordon node-4").exits(0);
        self.names("node-4", book.says("cordoned"));
        self.explains("\r", "Host fleet/node-4", &["node-4 is cordoned"]);
        // The kubelet records it with its next report.
        eventually("the cordon's event", || {
            let page =
                book.run("quorate hosts describe HOST", &["node-4"], "").exits(0).says("Debian").stdout;
            page.contains("NodeNotSchedulable").then_some(()).ok_or(page)
        });
        rack.kubectl(&book.says("kubectl uncordon HOST").replace("HOST", "node-4")["kubectl".len()..])
            .exits(0);
        self.is_healthy();

        let is_cordoned = || rack.kubectl("get node node-4 -o json").json()["spec"]["unschedulable"] == true;
        rack.run("maintenance start node-4 --yes").exits(0);
        assert!(is_cordoned());
        book.run("quorate maintenance end HOST", &["node-4"], "--yes").exits(0);
        assert!(!is_cordoned());
        self.is_healthy();
        book.was_followed();
    }

    fn a_full_disk(&mut self) {
        let rack = self.rack;
        let mut book = Runbook::open("A full disk", |command| rack.run(command));
        host(&["fill", "node-2"]).exits(0);
        self.names("node-2", book.says("disk full"));
        self.explains("\r", "Host fleet/node-2", &["on node-2 is full", "is free"]);
        eventually("etcd to exit, and the disk to stay the first problem", || {
            let page = book.run("quorate hosts describe HOST", &["node-2"], "").exits(0).stdout;
            let says_all = page.starts_with("✗ disk full")
                && page.contains("✗ etcd on node-2")
                && page.contains("100% of");
            says_all.then_some(()).ok_or(page)
        });
        host(&["unfill", "node-2"]).exits(0);
        eventually("the repair", || book.run("quorate apply NAME", &[], "--yes").succeeded());
        book.was_followed();
        self.operator.heads("● healthy");
    }

    fn a_read_only_disk(&mut self) {
        on("node-4", "mount --bind -o ro /var/log /var/log");
        self.names("node-4", "disk read-only");
        self.explains("\r", "Host fleet/node-4", &["/var/log on node-4 is read-only"]);
        on("node-4", "umount --lazy /var/log");
        self.operator.heads("● healthy").line_with(&["node-4  ", "✓ ready"]);
    }

    /// It starts again at once, so systemd nearly always calls it active. The next boot ends the fault.
    fn a_service_that_keeps_exiting(&mut self) {
        let folder = "/run/systemd/system/quorate-kube-proxy.service.d";
        on(
            "node-4",
            &format!(
                "mkdir {folder} && printf '[Service]\\nRuntimeMaxSec=6\\nRestartSec=0\\n' >{folder}/exit.conf \
                 && systemctl daemon-reload && systemctl restart quorate-kube-proxy"
            ),
        );
        self.names("node-4", "kube-proxy down");
        self.explains("\r", "Host fleet/node-4", &["kube-proxy on node-4 keeps exiting"]);
    }

    fn a_host_that_is_off(&mut self) {
        let rack = self.rack;
        let mut book = Runbook::open("A worker that is off", |command| rack.run(command));
        host(&["off", "node-4"]).exits(0);
        self.names("node-4", book.says("unreachable"));
        self.operator.heads("✗ degraded");
        self.viewer.heads("✗ degraded").heads("node-4: unreachable");
        self.explains("\r", "Host fleet/node-4", &["node-4 has stopped reporting"]);
        // The rack's hosts have no BMC, and no spare.
        book.run("quorate power on HOST", &["node-4"], "--yes").exits(3).says("BMC");
        book.run("quorate replace NAME HOST", &["node-4"], "").exits(3);
        book.was_followed();
        host(&["on", "node-4"]).exits(0);
        self.operator.line_with(&["node-4  ", "✓ ready"]);
    }
}
