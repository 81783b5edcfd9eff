//! Scenario 19: read-only mode writes nothing, by the API server's own account.

use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{ESC, Lab, Load, Terminal, eventually, spec};

const READS: [&str; 3] = ["get", "list", "watch"];
const CONSOLES: usize = 3;

fn start_auditing(lab: &Lab) {
    let policy = json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [{"level": "Metadata", "users": ["admin"]}]});
    fs::write(lab.path("audit.json"), policy.to_string()).unwrap();
    let path = lab.path("lab/management/etc/quorate/services/kube-apiserver.json");
    let mut service: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    for (flag, file) in [("policy-file", "audit.json"), ("log-path", "audit.log")] {
        service["arguments"]
            .as_array_mut()
            .unwrap()
            .push(format!("--audit-{flag}={}", lab.path(file).display()).into());
    }
    fs::write(path, service.to_string()).unwrap();
    lab.run("lab stop").exits(0);
    lab.run("lab up").exits(0);
}

/// Every request of the admin's so far, as its verb and its path.
fn requests(lab: &Lab) -> Vec<(String, String)> {
    let log = fs::read_to_string(lab.path("audit.log")).unwrap();
    let events = log
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok())
        .filter(|event| event["stage"] == "RequestReceived");
    events
        .map(|event| ["verb", "requestURI"].map(|field| event[field].as_str().unwrap().to_owned()).into())
        .collect()
}

fn run_every_command(lab: &Lab, unfinished: &str, waiting: &str) {
    fs::write(lab.path("hosts.csv"), "name,address\nnew,127.0.9.1\n").unwrap();
    fs::write(lab.path("new.json"), spec("new", 1).to_string()).unwrap();
    let reads = format!(
        "hosts;hosts -A -l rack=r1;explain lab-05;plan edge;plan -f new.json;plans;plans {unfinished};plans {unfinished} --step etcd/lab-01;\
         ssh-config edge;components;etcd members edge;etcd backups edge;etcd discover edge;logset list;power status lab-01;lab kubeconfig;init --print;help;\
         completions bash;man;schema;clusters;spec edge;logs lab-01,lab-02 etcd;hosts describe lab-01"
    );
    let others = [
        ("status", 1),
        ("status edge", 1),
        ("certs edge", 1),
        ("doctor edge", 1),
        ("convert new.json", 2),
        ("logset render -f new.json", 2),
        ("balancer edge", 2),
        ("bundle new.json", 2),
        ("console", 2),
    ];
    let mut writes: Vec<String> = "schedule edge --yes;bootstrap edge --yes;apply edge --propose;apply -f new.json --yes;init --yes;run;kubeconfig edge;\
         destroy edge --yes --confirm edge;tunnel edge;destroy components/x --yes --confirm x;kubeconfig karmada/x;replace edge lab-01 --yes;\
         etcd backup edge --yes;etcd restore edge --yes --confirm edge;etcd recover edge --yes --confirm edge;etcd defrag edge --yes;etcd repair edge --yes;\
         etcd move-leader edge --yes;patch edge --yes;reboot edge --yes;shutdown edge --yes;startup edge --yes;\
         hosts label lab-09 a=b --yes;hosts remove lab-09 --yes;maintenance start lab-01 --yes;maintenance end lab-01 --yes;\
         hosts import hosts.csv --running --yes;hosts inspect --yes;logset bootstrap mo --yes;lab up;lab stop;lab down;lab fail lab-01;lab recover lab-01;\
         upgrade edge --etcd 3.5.16 --yes;certs renew edge --yes;kubeconfig edge --user ann;\
         power on lab-09 --yes;power off lab-09 --yes;power reboot lab-09 --propose;power trust lab-09 --yes;\
         init --embedded;embedded stop;access add ann --role viewer;access remove ann;state export new;state import new --yes"
        .split(';').map(str::to_owned).collect();
    for verb in ["approve", "reject", "resume", "retry", "pause", "cancel"] {
        writes.extend([unfinished, waiting].map(|plan| format!("{verb} {plan}")));
    }
    let mut all: Vec<(&str, i32)> = reads
        .split(';')
        .map(|read| (read, 0))
        .chain(others)
        .chain(writes.iter().map(|write| (write.as_str(), 3)))
        .collect();
    for (command, code) in &all {
        lab.run(&format!("--read-only {command}")).exits(*code).says(if *code == 3 {
            "read-only"
        } else {
            ""
        });
    }
    // These two only read, and this home has no embedded API for them to start.
    let absent = ["embedded status", "access list"];
    for command in absent {
        lab.run(&format!("--read-only {command}")).exits(3).says("there is no embedded API");
    }
    all.extend(absent.map(|command| (command, 3)));
    let mut watch = lab.start("status --watch --read-only", "");
    watch.signal_after("is interrupted", Signal::TERM);

    for parent in
        ["", "lab ", "etcd ", "logset ", "hosts ", "embedded ", "access ", "state ", "power ", "certs "]
    {
        let help = lab.run(&format!("{parent}--help")).stdout;
        // Commands are listed before the options, each after two spaces.
        let listed = help.lines().take_while(|line| !["Arguments:", "Options:"].contains(line));
        let names = listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
        let names = Vec::from_iter(names.filter(|name| !["", "help"].contains(name)));
        assert!(!names.is_empty(), "{help}");
        for name in names {
            assert!(
                all.iter().any(|(command, _)| format!("{command} ").starts_with(&format!("{parent}{name} "))),
                "{parent}{name} is not tried"
            );
        }
    }
}

/// Takes every `of`th view, so that several consoles can share the work.
fn press_every_key(lab: &Lab, part: usize, of: usize) {
    let mut console = Terminal::run(&lab.command("lab --read-only"));
    console.shows("READ-ONLY").shows("Not finished").shows("quorum 3/3").shows("1 plan waiting");
    let special = [
        "\r",
        "\t",
        "\x1b[Z",
        "\x7f",
        ESC,
        "\x1b[A",
        "\x1b[B",
        "\x1b[5~",
        "\x1b[6~",
        "\x1b[H",
        "\x1b[F",
        "\x1b[3~",
        "\x04",
        "\x1b[<0;5;5M",
        "\x1b[200~y\r\x1b[201~",
    ];
    let keys: Vec<String> = (' '..='~').map(String::from).chain(special.map(str::to_owned)).collect();
    let views = [
        ("1", "┏ 1"),
        ("2", "┏ 2"),
        ("3", "┏ 3"),
        ("4", "┏ 4"),
        ("4z", "┏ 4"),
        ("1g\r", "┏ Host fleet"),
        ("1gl", "┏ Log of"),
        ("0", "┏ 0"),
        (":open new.json\r", "┏ Spec in"),
        (":ctx\r", "┏ Contexts"),
        ("3g\r", "┏ etcd"),
        ("4g\r", "┏ Tasks"),
        ("?", "┏ Keys"),
        ("a", "┏ Approvals"),
        ("H", "┏ History"),
        ("ag\r", "It is interrupted"),
        ("aG\r", "It is waiting"),
        ("s", "Plan to schedule"),
        ("e", "┏ Edit"),
        ("ihosts.csv\r", "Plan to import"),
        (":", "ns  ctx  cluster"),
        ("/", "a selector such as"),
    ];
    let mut round = 0;
    // The echo shows that all before it has been dealt with. A notice would not do, as a later one replaces it.
    let mut back_to_the_panes = |console: &mut Terminal| {
        round += 1;
        console.press(&format!("{}:x{round}x", ESC.repeat(6))).shows(&format!("x{round}x")).press(ESC);
    };
    for command in [
        "shell",
        "kubeconfig new",
        "access add ann --role viewer",
        "access remove ann",
        "state export new",
        "state import new",
    ] {
        console.press(&format!(":{command}\r")).shows("is read-only");
        back_to_the_panes(&mut console);
    }
    console.press("ag\r").shows("It is interrupted").press("y").shows("is read-only");
    back_to_the_panes(&mut console);
    for (opening, sign) in views.into_iter().skip(part).step_by(of) {
        for key in
            keys.iter().filter(|key| *key != "q" || !sign.starts_with("┏ ") || sign.len() > "┏ 1".len())
        {
            console.press(opening).shows(sign).press(key);
            back_to_the_panes(&mut console);
        }
    }
    for command in [
        "new",
        "schedule",
        "bootstrap",
        "apply",
        "logset",
        "destroy",
        "deprovision",
        "replace lab-01",
        "restore",
        "recover",
        "defrag",
        "repair",
        "etcd move-leader",
        "patch",
        "reboot",
        "maintenance start",
        "maintenance end",
        "shutdown",
        "startup",
        "backup",
        "backups",
        "upgrade --etcd 3.5.16",
        "certs",
        "renew",
        "doctor",
        "tunnel",
        "balancer",
        "ssh-config",
        "power status",
        "power off",
        "power trust",
        "pause",
        "cancel",
        "retry",
        "plans",
        "bundle new.json",
        "access",
        "clusters",
        "logs",
        "hosts describe",
        "spec",
        "ns all",
        "ns fleet",
    ] {
        console.press(&format!(":{command}\r"));
        back_to_the_panes(&mut console);
    }
    console.shows("Not finished").press("\x03").ends(0);
}

#[test]
fn no_key_and_no_command_writes_with_admin_rights_and_a_half_finished_plan() {
    let lab = Lab::sharing(Load::Heavy);
    start_auditing(&lab);
    lab.install_foreign_crds();
    let log_set = json!({"replicas": 3, "image": "mo", "volume": {"size": "1Gi"}, "sharedStorage": {"s3": {"path": "mo"}}});
    lab.create([json!({"apiVersion": "core.matrixorigin.io/v1alpha1", "kind": "LogSet", "metadata": {"name": "mo"}, "spec": log_set})]);
    lab.manage(r#"patch quoratecluster edge --type=merge -p {"spec":{"dynamicRoles":true}}"#);
    let (waiting, unfinished) = (lab.propose("schedule edge"), lab.propose("apply edge"));
    let mut engine = lab.start(&format!("approve {unfinished}"), "");
    engine.signal_after("✓ wait for every member", Signal::TERM);
    engine.finish().exits(1).says("was interrupted");

    // A request to a host that was under way may still land.
    let state = eventually("the hosts to be still", || {
        Some(lab.state()).filter(|state| *state == lab.state()).ok_or_else(String::new)
    });
    let start = requests(&lab).len();
    run_every_command(&lab, &unfinished, &waiting);
    std::thread::scope(|threads| {
        let lab = &lab;
        (0..CONSOLES).for_each(|part| drop(threads.spawn(move || press_every_key(lab, part, CONSOLES))));
    });
    assert_eq!(lab.state(), state);

    // One write of the test's own marks the end, and shows that the log would have had any other.
    lab.manage("create configmap the-end");
    let seen = eventually("the last write", || {
        Some(requests(&lab).split_off(start))
            .filter(|seen| seen.iter().any(|(_, path)| path.contains("kubectl-create")))
            .ok_or_else(String::new)
    });
    let writes: Vec<_> = seen.iter().filter(|(verb, _)| !READS.contains(&verb.as_str())).collect();
    assert!(writes.len() == 1 && seen.len() > 1000, "of {} requests: {writes:?}", seen.len());
}

#[test]
fn the_environment_or_a_contexts_setting_is_as_good_as_the_flag() {
    let lab = Lab::sharing(Load::Light);
    let mut by_variable = lab.command("schedule edge --yes");
    by_variable.env("QUORATE_READ_ONLY", "1");
    crate::support::Output::of(by_variable, "").exits(3).says("read-only");

    let settings = |text: &str| fs::write(lab.path("config.toml"), text).unwrap();
    settings("[contexts.lab]\nread-only = true");
    let other = lab.as_user("other", Some("quorate-operator"));
    for command in ["schedule edge --yes", &format!("schedule edge --yes {other}"), "lab fail lab-01"] {
        lab.run(command).exits(3).says("read-only");
    }
    Terminal::run(&lab.command("")).shows("READ-ONLY").press("q").ends(0);
    settings("[contexts.lab]\nreadonly = true");
    lab.run("schedule edge --yes").exits(2).says("config.toml").says("read-only");
    settings("[contexts.production]\nread-only = true");
    lab.run("schedule edge --yes").exits(0);
}
