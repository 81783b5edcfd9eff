use serde_json::json;

use super::*;
use crate::model::host::Lookup;

const CLEAN: &str = "name,address,rack\nn1,192.0.2.1,r1\nn2,2001:db8::2,r2\n";

fn read(file: &str, bytes: impl AsRef<[u8]>) -> Result<Inventory, String> {
    let mut reader = Reader::default();
    reader.read(file, bytes.as_ref()).map_err(|error| error.to_string())?;
    Ok(reader.finish("fleet"))
}

fn names(inventory: &Inventory) -> Vec<&str> {
    inventory.hosts.keys().map(|id| id.name.as_str()).collect()
}

fn host_yaml(name: &str) -> String {
    format!("kind: BareMetalHost\nmetadata:\n  name: {name}\n")
}

#[test]
fn a_spreadsheet_reads_the_same_however_it_was_saved() {
    let utf16 =
        |text: &str, unit: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(unit).collect::<Vec<u8>>();
    let expected = read("h.csv", CLEAN).unwrap().to_hosts();
    assert_eq!(expected[&HostId::new("fleet", "n2")].address_annotation.as_deref(), Some("2001:db8::2"));
    for bytes in [
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")).into_bytes(),
        CLEAN.replace('\n', "\r").into_bytes(),
        utf16(&format!("\u{feff}{}", CLEAN.replace(',', "\t")), u16::to_le_bytes),
        utf16(CLEAN, u16::to_be_bytes),
        format!("sep=;\n{}", CLEAN.replace(',', ";")).into_bytes(),
        [&b"Inventaire \xe9t\xe9, salle 2\n\n"[..], CLEAN.as_bytes(), b",,\n# end\n"].concat(),
        b", Host Name ,IP Address,RACK,\n,N1 ,192.0.2.1/24, r1,\n\n,\"n2\",[2001:DB8:0::2],=\"r2\",\n"
            .to_vec(),
        format!("{CLEAN}{CLEAN}").into_bytes(),
    ] {
        let (inventory, shown) = (read("hosts", &bytes).unwrap(), String::from_utf8_lossy(&bytes));
        assert_eq!((inventory.to_hosts(), inventory.problems), (expected.clone(), vec![]), "{shown}");
    }
}

#[test]
fn a_password_that_excel_saved_as_ansi_keeps_its_characters() {
    let file = b"name,address,bmc address,bmc user,bmc password\nn1,192.0.2.1,ipmi://192.0.2.9,admin,\xa35\n";
    let inventory = read("h.csv", file).unwrap();
    let object = inventory.hosts.values().next().unwrap().to_import(false);
    assert_eq!(inventory.secrets_for(&object)[0]["stringData"]["password"], "£5");
}

#[test]
fn a_bad_row_names_its_line_and_hides_no_other() {
    let text = "name,address,rack\r\n\r\nn1,192.0.2,r1\r\nn2,192.0.2.2,rack two\r\n,192.0.2.3,r\r\nn4,192.0.2.4,r,extra\r\nn5,192.0.2.5,r\r\nn5,192.0.2.6,r\r\nn6,192.0.2.7\r\n";
    let inventory = read("h.csv", text).unwrap();
    assert_eq!(names(&inventory), ["n2", "n6"]);
    let lines =
        |all: Vec<String>| Vec::from_iter(all.iter().map(|it| it.split(": ").next().unwrap().to_owned()));
    assert_eq!(lines(inventory.problems), ["h.csv:3", "h.csv:5", "h.csv:6", "h.csv:8"]);
    assert_eq!(lines(inventory.warnings), ["h.csv:4"]);
    assert!(read("h.csv", "server,ip\na,192.0.2.1").unwrap_err().contains("columns name and address"));
    let twice = read("h.csv", "name,ip,address\n").unwrap_err();
    assert!(twice.contains("h.csv:1: the columns \"ip\" and \"address\" mean the same"));
    let unclosed = read("h.csv", format!("{CLEAN}n3,192.0.2.3,\"r3\nn4,192.0.2.4,r4\n")).unwrap();
    assert!(unclosed.problems[0].contains("never closed"));
}

#[test]
fn bmc_and_ssh_columns_are_recognised_and_no_password_becomes_a_label() {
    let text = "name,address,BMC Address,bmc_user,BMC Password,ssh user,ssh-port,Root Password,MAC\n\
        n1,192.0.2.1,redfish://192.0.2.101/x,root,hunter2,core,2222,hunter2,52-54-00-AA-BB-01\n\
        n2,192.0.2.2,ipmi://root:hunter2@192.0.2.102,,,,,,\n\
        n3,192.0.2.3,,,,-oProxyCommand=x,,,\n";
    let inventory = read("h.csv", text).unwrap();
    assert_eq!((names(&inventory), inventory.problems.len()), (vec!["n1"], 2));
    let (id, listed) = inventory.hosts.first_key_value().unwrap();
    assert_eq!(listed.host.ssh.as_deref(), Some("ssh://core@192.0.2.1:2222"));
    assert_eq!(inventory.host_secrets()[id].bmc_login, Some(Lookup::Found(())));

    let object = listed.to_import(false);
    let bmc = json!({"address": "redfish://192.0.2.101/x", "credentialsName": "n1-bmc"});
    let spec = json!({"online": true, "externallyProvisioned": true, "automatedCleaningMode": "disabled", "bmc": bmc, "bootMACAddress": "52:54:00:aa:bb:01"});
    assert_eq!(object["spec"], spec);
    assert_eq!(inventory.secrets_for(&object)[0]["stringData"]["password"], "hunter2");
    assert!(!format!("{object} {:?} {:?}", inventory.problems, inventory.warnings).contains("hunter2"));
}

#[test]
fn a_spreadsheet_can_say_that_a_bmc_is_self_signed() {
    for heading in ["BMC self-signed", "disableCertificateVerification"] {
        let rows = ["Yes", "no", "", "maybe"].iter().zip(1..);
        let rows = rows.map(|(cell, n)| format!("n{n},192.0.2.{n},redfish://192.0.2.10{n},login,{cell}\n"));
        let text = format!("name,address,bmc,bmc-secret,{heading}\n{}", String::from_iter(rows));
        let inventory = read("h.csv", text).unwrap();
        let said = |it: &Listed| it.to_import(false)["spec"]["bmc"]["disableCertificateVerification"].take();
        assert_eq!(Value::from_iter(inventory.hosts.values().map(said)), json!([true, false, null]));
        assert!(inventory.problems[0].ends_with("bmc-self-signed is \"maybe\" for n4; write yes or no"));
    }
}

#[test]
fn objects_are_found_in_every_kind_of_wrapping() {
    let host = |name| json!({"kind": "BareMetalHost", "metadata": {"name": name, "labels": {"rack": "r1"}}});
    let anchored = "kind: List\nitems:\n- kind: BareMetalHost\n  metadata: {name: a, labels: &l {rack: r1}}\n- &b\n  kind: BareMetalHost\n  metadata: {name: b, labels: {<<: *l}}\n";
    let expected = read("h", json!([host("a"), host("b")]).to_string()).unwrap().to_hosts();
    assert_eq!(expected.len(), 2);
    for text in [
        json!({"items": [host("b"), host("a")], "kind": "List"}).to_string(),
        format!("{}\n{}", host("a"), host("b")),
        format!("%YAML 1.2\n---\n{}\n--- # second\n{}\n...\n---\n", host("a"), host("b")),
        anchored.to_owned(),
    ] {
        assert_eq!(read("h.yaml", &text).unwrap().to_hosts(), expected, "{text}");
    }
}

#[test]
fn one_odd_document_hides_no_other() {
    let documents = [
        host_yaml("a"),
        host_yaml("b") + "  labels: [\n",
        host_yaml("C_"),
        host_yaml("d") + "  labels: {rack: 1.10}\n",
        "kind: Pod\n".into(),
        host_yaml("e"),
    ];
    let inventory = read("h.yaml", documents.join("---\n")).unwrap();
    assert_eq!(names(&inventory), ["a", "e"]);
    let problems = inventory.problems;
    let starts = ["h.yaml:8: this object is left out", "h.yaml:9: "];
    assert!(starts.iter().any(|start| problems[0].starts_with(start)), "{problems:?}");
    assert!(problems[1].starts_with("h.yaml:10: a BareMetalHost has the name \"C_\""));
    assert_eq!(problems[2], "h.yaml:14: d is left out: its label rack is 1.1, not text; put it in quotes");
    assert_eq!(inventory.warnings.len(), 1);
}

#[test]
fn bombs_and_other_files_are_refused() {
    let doubled = (1..30).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1));
    let laughs = "a0: &a0 [x, x]\n".to_owned() + &String::from_iter(doubled);
    let (deep_json, deep_yaml) = ("[".repeat(100_000), "- ".repeat(10_000));
    for (file, text) in [("h.yaml", &*laughs), ("h.json", &deep_json), ("h.yaml", &deep_yaml), ("h.yaml", "")]
    {
        assert!(read(file, text).unwrap_err().contains("has no hosts that can be read"));
    }
    assert!(read("h.xlsx", b"PK\x03\x04...").unwrap_err().contains("Save it as CSV"));
}

#[test]
fn a_running_host_loses_everything_that_would_wipe_it_and_keeps_its_hardware() {
    let object = json!({
        "kind": "BareMetalHost",
        "metadata": {"name": "a", "uid": "old", "annotations": {"reboot.metal3.io": "", "baremetalhost.metal3.io/status": "{}", "note": "kept"}},
        "spec": {"online": false, "image": {"url": "http://192.0.2.1/os"}, "customDeploy": {"method": "x"}, "consumerRef": {"name": "m"}},
        "status": {"provisioning": {"state": "provisioned"}, "hardware": {"cpu": {"count": 8}, "ramMebibytes": 64, "nics": [{"ip": "192.0.2.5"}]}},
    });
    let listed = read("h.json", object.to_string()).unwrap().hosts.into_values().next().unwrap();
    let imported = listed.to_import(false);
    let spec = json!({"online": true, "externallyProvisioned": true, "automatedCleaningMode": "disabled", "consumerRef": {"name": "m"}});
    assert_eq!(imported["spec"], spec);
    let annotations = Vec::from_iter(imported["metadata"]["annotations"].as_object().unwrap().keys());
    assert_eq!(annotations, ["note", host::INSPECTION_ANNOTATION]);
    let stored = host::parse(&imported);
    assert_eq!(stored.hardware, listed.host.hardware);
    assert_eq!(stored.nic_addresses, listed.host.nic_addresses);
}

#[test]
fn k0sctl_hosts_get_names_addresses_and_ssh_destinations() {
    let hosts = json!([
        {"role": "controller+worker", "ssh": {"address": "192.0.2.1"}, "privateAddress": "198.51.100.1"},
        {"role": "worker", "hostname": "W1", "ssh": {"address": "2001:db8::1", "user": "core", "port": 2222}},
        {"openSSH": {"address": "bastion-alias"}},
        {"ssh": {"address": "${HOST}"}},
        {"winRM": {"address": "192.0.2.9"}},
    ]);
    let config = json!({"apiVersion": "k0sctl.k0sproject.io/v1beta1", "spec": {"hosts": hosts}});
    let inventory = read("k0sctl.yaml", config.to_string()).unwrap();
    let row = |host: &Host| json!([host.id.name, host.address_annotation, host.ssh, host.labels.get("role")]);
    let expected = json!([
        ["bastion-alias", null, "bastion-alias", null],
        ["host-192-0-2-1", "198.51.100.1", "root@192.0.2.1", "controller-worker"],
        ["w1", "2001:db8::1", "ssh://core@[2001:db8::1]:2222", "worker"],
    ]);
    assert_eq!(Value::from_iter(inventory.hosts.values().map(|listed| row(&listed.host))), expected);
    assert_eq!(inventory.problems.len(), 2);
}

#[test]
fn a_dump_without_secrets_leaves_them_unverified() {
    let inventory = read("h.yaml", host_yaml("a") + "spec: {networkData: {name: n}}\n").unwrap();
    let secrets = inventory.host_secrets().into_values().next().unwrap();
    assert!(matches!(secrets.network, Some(Lookup::Unknown(_))));
}

#[test]
fn one_odd_item_hides_no_other() {
    let item = |name: &str, labels: &str| {
        format!("- kind: BareMetalHost\n  metadata:\n    name: {name}\n    labels: {{{labels}}}\n")
    };
    let items = [item("a", ""), item("b", "k: x, k: y"), item("c", "")].concat();
    let list = format!("%YAML 1.2\n---\nitems:\n{items}kind: List\n---\n{}", host_yaml("d"));
    let inventory = read("h.yaml", list).unwrap();
    assert_eq!((names(&inventory), inventory.problems.len()), (vec!["a", "c", "d"], 1));
    assert!(inventory.problems[0].starts_with("h.yaml:11: "), "{:?}", inventory.problems);
}

#[test]
fn no_message_quotes_a_cell_that_could_be_a_secret_and_no_row_vanishes_unremarked() {
    let text = "rack,name,address,ssh,credentials,iLO PW,note\n\
        r,n1,192.0.2.1/24,,root:hunter2,hunter2,hunter2!\n\
        r,n2,192.0.2.2/24,root:hunter2@host,,,\n\
        #N/A,n3,192.0.2.3/24,,,,\n\
        r,n4,192.0.2.4/24,,,,\"old box\n\
        r,n5,192.0.2.5/24,,,hunter2,\n";
    let inventory = read("h.csv", text).unwrap();
    assert_eq!((names(&inventory), inventory.problems.len()), (vec!["n1"], 3));
    assert!(!format!("{inventory:?}").contains("hunter2"));
}
