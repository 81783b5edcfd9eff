//! Other people's files: reading them offline, and importing them.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Lab, Load, Output, Terminal, column, items, samples};

const CSV: &str = "Name;Address;Rack;BMC;BMC user;BMC password\nm1;127.0.8.1;a;ipmi://127.0.8.101;root;hunter2\nm2;127.0.8.2;b;;;\nm3;127.0.8.3;c;;;\n";

#[test]
fn a_kairos_config_and_a_spreadsheet_give_a_plan_with_no_server() {
    let lab = Lab::home(None);
    fs::write(lab.path("hosts.csv"), format!("{CSV}m4;127.0.8.4;a;;;\nm5;nowhere;a;;;\n")).unwrap();
    let config = "#cloud-config\np2p:\n  network_token: hunter2\n  auto: {ha: {master_nodes: 2}}\n";
    let converted = lab
        .start("convert - --name edge", config)
        .finish()
        .exits(0)
        .says("p2p.network_token: not carried over");
    let plan = lab
        .start("plan -f - --hosts hosts.csv -o json", &converted.stdout)
        .finish()
        .exits(0)
        .says("hosts.csv:6: this row is left out");
    assert_eq!(
        column(&plan.json()["placements"], "role"),
        ["control-plane", "control-plane", "control-plane", "worker"]
    );
    let listed = lab.run("hosts --hosts hosts.csv").exits(0).says("127.0.8.4");
    lab.start("explain m4 -f - --hosts hosts.csv", &converted.stdout)
        .finish()
        .exits(0)
        .says("selected; worker");
    assert!(!format!("{converted:?}{plan:?}{listed:?}").contains("hunter2"));

    fs::File::create(lab.path("huge.json")).unwrap().set_len(2 << 30).unwrap();
    lab.run("hosts --hosts huge.json").exits(2).says("larger than 1 GiB");
    lab.run("convert hosts.csv").exits(2).says("neither a SIPCluster nor a Kairos");
}

#[test]
fn importing_is_safe_to_repeat_and_never_wipes_unasked() {
    let lab = Lab::sharing(Load::Light);
    lab.install_foreign_crds();
    fs::write(lab.path("hosts.csv"), format!("{CSV}lab-01;127.0.8.9;z;;;\n")).unwrap();
    let before = lab.objects();
    lab.run("hosts import hosts.csv").exits(3).says("--yes");
    lab.run("hosts import hosts.csv --yes --read-only").exits(3);
    assert_eq!(lab.objects(), before);

    let import = || column(&lab.json("hosts import hosts.csv --yes")["hosts"], "action");
    assert_eq!(import(), ["left-alone", "create", "create", "create"]);
    let unasked = lab.run("hosts inspect m1 lab-01 --yes -o json").exits(1).says("SSH is not used").json();
    assert_eq!(column(&unasked["hosts"], "action"), ["skipped", "failed"]);
    lab.run("hosts inspect -l class=control").exits(0).says("Metal3 has inspected it").says("Nothing to do");
    lab.run("hosts inspect absent").exits(2).says("there is no host absent");
    let listed = lab.json("hosts -l class=control");
    let cpus = listed["hosts"][0]["hardware"]["cpus"].as_u64().unwrap();
    lab.run("hosts").exits(0).says("HARDWARE").says(&format!("{cpus} CPU"));
    let spec = lab.manage("get bmh m1 -o json").json()["spec"].clone();
    let safe = ["externallyProvisioned", "online", "automatedCleaningMode", "image"]
        .map(|field| spec[field].clone());
    assert_eq!(json!(safe), json!([true, true, "disabled", null]));
    let after = lab.objects();
    assert!(before.iter().all(|(name, version)| after[name] == *version));
    assert_eq!(
        (import(), lab.objects()),
        (["left-alone", "unchanged", "unchanged", "unchanged"].map(String::from).into(), after)
    );

    // Metal3 has taken m1 up, and it still follows the file.
    lab.manage(r#"patch bmh m1 --type=merge -p {"metadata":{"finalizers":["baremetalhost.metal3.io"]}}"#);
    fs::write(
        lab.path("hosts.csv"),
        CSV.replace(";a;", ";moved;").replace(";b;", ";moved;") + "m4;127.0.8.4;d;;;\n",
    )
    .unwrap();
    let mut console = Terminal::run(&lab.command(""));
    console
        .shows("Hosts 15")
        .press("i")
        .press(&format!("{}\r", lab.path("hosts.csv").display()))
        .shows("Plan to import 4 hosts");
    console.answer("y").shows("Imported 3 hosts").shows("Hosts 16").press("q").ends(0);
    assert_eq!(lab.labelled("rack=moved"), "m1 m2");
    let imported = json!({"roles": {"controlPlane": {"active": 3, "selector": {"matchLabels": {"quorate.dev/imported": "true"}}}}});
    let mut file = crate::support::spec("mine", 3);
    file["spec"] = imported;
    assert_eq!(
        column(&lab.run_file("schedule --yes -o json", &file).exits(0).json()["placements"], "address"),
        ["127.0.8.1", "127.0.8.2", "127.0.8.3"]
    );

    let blank = |name: &str| json!({"kind": "BareMetalHost", "metadata": {"name": name}, "spec": {"online": true, "bmc": {"address": "ipmi://127.0.8.200", "credentialsName": "m1-bmc"}}});
    let import =
        |name, flags| lab.start(&format!("hosts import - --yes {flags}"), &blank(name).to_string()).finish();
    import("new1", "").exits(3).says("DESTROYS DATA").says("--confirm fleet");
    assert_eq!(lab.labelled("quorate.dev/imported"), "m1 m2 m3 m4");
    import("new1", "--confirm fleet").exits(0);
    import("new2", "--running").exits(0);
    assert_eq!(
        lab.manage("get bmh new1 new2 -o jsonpath={.items[*].spec.externallyProvisioned}").stdout,
        "true"
    );
}

/// These files name other people's addresses. Nothing here has a way to contact one.
#[test]
fn every_sample_is_read_or_refused_for_a_true_reason() {
    let Some(samples) = samples("other projects' sample files") else { return };
    let lab = Lab::home(None);
    let run = |arguments: &str, file: &str| {
        let mut command = lab.command(arguments);
        command.arg(samples.join(file));
        Output::of(command, "")
    };
    let files = |dir: &str| {
        samples
            .join(dir)
            .read_dir()
            .unwrap()
            .map(move |entry| entry.unwrap().file_name().into_string().unwrap())
            .collect::<Vec<_>>()
    };

    for (dir, marker) in [("bmh", "kind: BareMetalHost\nmetadata"), ("k0sctl", "- role:")] {
        for file in files(dir).iter().map(|name| format!("{dir}/{name}")) {
            let expected = fs::read_to_string(samples.join(&file)).unwrap().matches(marker).count();
            let listed = run("hosts -o json --hosts", &file).exits(0).json();
            assert_eq!(
                (items(&listed["hosts"]).len(), &listed["warnings"]),
                (expected, &json!([])),
                "{file}"
            );
        }
    }
    for name in files("sipcluster") {
        let converted = run("convert -o json", &format!("sipcluster/{name}")).exits(0).json();
        assert_eq!(
            converted["spec"]["roles"]["controlPlane"]["selector"]["matchLabels"]
                .as_object()
                .unwrap()
                .values()
                .collect::<Vec<_>>(),
            ["control-plane"]
        );
    }
    for name in files("kairos") {
        let voters =
            if ["p2p-install-2.yaml", "p2p-install-4.yaml"].contains(&name.as_str()) { 1 } else { 3 };
        let converted = run("convert -o json", &format!("kairos/{name}")).exits(0).json();
        assert_eq!(converted["spec"]["roles"]["controlPlane"]["active"], voters, "{name}");
    }
    for name in files("network-data") {
        let data = fs::read_to_string(samples.join("network-data").join(&name)).unwrap();
        let objects: Value = json!([
            {"kind": "Secret", "metadata": {"name": "n"}, "stringData": {"networkData": data}},
            {"kind": "BareMetalHost", "metadata": {"name": "h"}, "spec": {"externallyProvisioned": true, "networkData": {"name": "n"}}},
        ]);
        lab.start("hosts --hosts -", &objects.to_string()).finish().exits(0).says(match name.as_str() {
            "ironic-1.json" => "private-ipv4 2001:cdba::3257:9652, publicnet-ipv4 ",
            "nova-schema.json" => "has no list of networks",
            _ => "no known address",
        });
    }
}
