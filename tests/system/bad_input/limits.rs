//! Large and explosive files cost memory and time in proportion to their size.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Lab, Output};

const HEAD: &str = "apiVersion: quorate.dev/v1alpha1\nkind: QuorateCluster\nmetadata: {name: e}\nspec: {roles: {controlPlane: {active: 1}}}\n";

/// Runs it with 1 GiB of address space, and also gives the seconds of CPU that it took.
fn confined(home: &Lab, arguments: &str) -> (Output, f64) {
    let (inner, mut shell) = (home.command(arguments), Command::new("bash"));
    let script = r#"ulimit -c 0 -v 1048576; TIMEFORMAT='%U %S'; time "$0" "$@""#;
    shell.args(["-c", script]).arg(inner.get_program()).args(inner.get_args()).current_dir(home.path(""));
    shell.envs(inner.get_envs().filter_map(|(name, value)| Some((name, value?))));
    // Each thread reserves address space, which would make this depend on the number of cores.
    shell.env("TOKIO_WORKER_THREADS", "2").env("MALLOC_ARENA_MAX", "2");
    let output = Output::of(shell, "");
    let times = output.stderr.lines().last().unwrap().split(' ');
    let seconds = times.map(|time| time.parse::<f64>().unwrap()).sum();
    (output, seconds)
}

/// Aliases of aliases, nine at each level.
fn nested_aliases(levels: usize) -> String {
    let level = |n: usize| format!("  a{n}: &a{n} [{}]\n", vec![format!("*a{}", n - 1); 9].join(","));
    format!("status:\n  a0: &a0 [x,x,x,x,x,x,x,x,x]\n{}", (1..levels).map(level).collect::<String>())
}

#[test]
fn a_small_file_cannot_take_much_memory() {
    let home = Lab::home(None);
    fs::write(home.path("h.csv"), "name,address\nh1,127.0.9.1\n").unwrap();
    let padding = format!("#{}\n", "x".repeat(1_000_000));
    let long_text =
        format!("status:\n  a: &a {}\n  b: [{}]\n", "x".repeat(500_000), vec!["*a"; 100_000].join(","));
    let long_key = format!("status:\n  ? {}\n  : [{}]\n", "k".repeat(100_000), vec!["1"; 50_000].join(","));
    for (status, said) in [
        (nested_aliases(12) + &padding, "its aliases repeat too much"),
        (long_text, "its aliases repeat too much"),
        (long_key, "s.yaml:6: this key and those above it come to over 4096 bytes"),
    ] {
        fs::write(home.path("s.yaml"), format!("{HEAD}{status}")).unwrap();
        confined(&home, "plan -f s.yaml --hosts h.csv").0.exits(2).says(said);
    }
    fs::write(home.path("s.yaml"), format!("{HEAD}{}", nested_aliases(5))).unwrap();
    confined(&home, "plan -f s.yaml --hosts h.csv").0.exits(0);

    // Each of these documents would be read if it stood alone.
    let host = |n| format!("---\nkind: BareMetalHost\nmetadata: {{name: h{n}}}\n{}", nested_aliases(5));
    fs::write(home.path("h.yaml"), host(0)).unwrap();
    confined(&home, "hosts --hosts h.yaml").0.exits(0).says("h0");
    fs::write(home.path("h.yaml"), (0..1000).map(host).collect::<String>()).unwrap();
    confined(&home, "hosts --hosts h.yaml").0.exits(2).says("its aliases repeat too much");

    let columns: String = (0..20_000).map(|n| format!(",c{n}")).collect();
    let row = format!("{},127.0.9.1{}", "n".repeat(200_000), ",?".repeat(20_000));
    fs::write(home.path("h.csv"), format!("name,address{columns}\n{row}\n")).unwrap();
    confined(&home, "hosts --hosts h.csv").0.exits(2).says("its name has more than 253 characters");
}

#[test]
fn one_file_that_is_named_again_and_again_meets_a_limit() {
    let home = Lab::home(None);
    fs::write(home.path("h.csv"), "name,address\nh1,127.0.9.1\n").unwrap();
    let copies = format!("[&a {}{}]", "x".repeat(100_000), ",*a".repeat(35));
    let object =
        format!("{{apiVersion: example.org/v1, kind: Big, metadata: {{name: big}}, spec: {copies}}}");
    fs::write(home.path("big.yaml"), object).unwrap();
    let component =
        |n| json!({"name": format!("c{n}"), "namespace": format!("n{n}"), "manifests": ["big.yaml"]});
    for (components, said) in [
        ((0..500).map(component).collect(), "more than 256.0M together"),
        (json!([{"name": "c", "manifests": vec!["big.yaml"; 50_000]}]), "more than 64 MiB"),
    ] {
        let mut file = crate::support::spec("e", 1);
        file["spec"]["components"] = components;
        fs::write(home.path("s.json"), file.to_string()).unwrap();
        confined(&home, "plan -f s.json --hosts h.csv").0.exits(2).says(said);
    }
}

#[test]
fn hosts_that_share_a_template_are_all_read() {
    let home = Lab::home(None);
    let labels: Vec<_> = (0..20).map(|n| format!("l{n}: x")).collect();
    let host = |n: usize, labels: &str| {
        format!("- {{kind: BareMetalHost, metadata: {{name: h{n}, labels: {labels}}}}}\n")
    };
    let first = host(0, &format!("&shared {{{}}}", labels.join(", ")));
    fs::write(home.path("h.yaml"), first + &(1..8000).map(|n| host(n, "*shared")).collect::<String>())
        .unwrap();
    assert_eq!(home.run("hosts --hosts h.yaml -l l19=x").exits(0).stdout.lines().count(), 8001);
}

#[test]
fn long_lists_in_a_spec_cost_about_as_much_as_the_hosts_do() {
    const HALF: usize = 10_000;
    let home = Lab::home(None);
    let row = |n: usize| format!("h{n},127.64.{}.{},h{n}\n", n / 250, n % 250 + 1);
    fs::write(home.path("h.csv"), format!("name,address,id\n{}", (0..2 * HALF).map(row).collect::<String>()))
        .unwrap();
    let names: Vec<_> = (0..HALF).map(|n| format!("h{n}")).collect();
    let cost = |mut worker: Value, exclude: &[String]| {
        worker["active"] = (HALF - 10).into();
        worker["standby"] = 10.into();
        let spec = json!({"roles": {"controlPlane": {"active": 3, "hosts": ["h19997", "h19998", "h19999"]}, "worker": worker}, "exclude": exclude});
        let file = json!({"apiVersion": "quorate.dev/v1alpha1", "kind": "QuorateCluster", "metadata": {"name": "e"}, "spec": spec});
        fs::write(home.path("s.json"), file.to_string()).unwrap();
        let (output, seconds) = confined(&home, "plan -f s.json --hosts h.csv");
        output.exits(0);
        seconds
    };
    let selecting = |expressions: Vec<Value>| json!({"selector": {"matchExpressions": expressions}});
    let absent = |name: &String| json!({"key": name, "operator": "DoesNotExist"});
    let plain = cost(json!({}), &[]);
    for (what, seconds) in [
        ("pins", cost(json!({"hosts": names}), &[])),
        ("exclusions", cost(json!({}), &names[10..])),
        ("values", cost(selecting(vec![json!({"key": "id", "operator": "In", "values": names})]), &[])),
        ("expressions", cost(selecting(names.iter().map(absent).collect()), &[])),
    ] {
        assert!(seconds < plain * 3.0, "{what} took {seconds}s of CPU, against {plain}s without");
    }
}
