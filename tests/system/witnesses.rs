//! Who the members are, by the decision, the volumes and etcd.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Lab, Load, Terminal, column, eventually, items};

const VOTERS: [&str; 3] = ["lab-01", "lab-02", "lab-03"];
const PKI: &str = "lab/hosts/lab-01/etc/kubernetes/pki/etcd";

fn disputes(report: &Value) -> Vec<String> {
    let each =
        |found: &Value| format!("{} {}", found["kind"].as_str().unwrap(), found["member"].as_str().unwrap());
    items(&report["disagreements"]).iter().map(each).collect()
}

/// The lab's cluster as anyone with its certificates would see it, and a learner that never starts.
fn watch_from_outside(lab: &Lab) {
    let identity = format!(
        "--cacert {PKI}/ca.crt --cert {PKI}/healthcheck-client.crt --key {PKI}/healthcheck-client.key"
    );
    let flags = format!("--endpoints {}:2379 {identity}", lab.address("lab-01"));
    let one = lab.json(&format!("etcd members {flags}"));
    assert_eq!(column(&one["members"], "id"), column(&lab.json("etcd members edge")["members"], "id"));
    let health = |report: &Value| {
        json!(items(&report["members"]).iter().map(|member| &member["healthy"]).collect::<Vec<_>>())
    };
    assert_eq!(health(&one), json!([true, null, null]), "only the endpoint that was named is asked");
    assert_eq!(health(&lab.json(&format!("etcd members {flags} --all-members"))), json!([true, true, true]));
    lab.run(&format!("etcd members --endpoints {}:2379 --cacert {PKI}/ca.crt", lab.address("lab-01")))
        .exits(1)
        .says("no member answers");
    lab.run(&format!("etcd members --endpoints 127.0.0.1:9 --cacert {PKI}/absent.crt"))
        .exits(2)
        .says("Check --cacert");

    let learner = json!({"peerURLs": ["https://127.0.0.1:9"], "isLearner": true});
    let added = eventually("a learner to be added", || lab.etcd("cluster/member/add", learner.clone()));
    for source in ["edge", &flags] {
        assert_eq!(disputes(&lab.json(&format!("etcd members {source}"))), ["never-started (unnamed)"]);
    }
    // From a home with no management API at all.
    let elsewhere = Lab::home(None);
    let mut command = elsewhere.command(&flags);
    let mut console = Terminal::run(command.current_dir(lab.path("")));
    console.shows("quorum holds").line_with(&["lab-02", "not probed"]).shows("etcdctl member remove");
    console.press("b").shows("needs a management API").press("q").ends(0);
    lab.etcd("cluster/member/remove", json!({"ID": added["member"]["ID"]})).unwrap();
}

#[test]
#[ignore = "it takes minutes: add `-- --ignored`"]
fn the_members_are_known_with_etcd_down_and_a_wiped_one_is_named() {
    let lab = Lab::sharing(Load::Heavy);
    lab.run("bootstrap edge --yes").exits(0);
    let whole = lab.json("etcd members edge");
    assert_eq!(
        (column(&whole["members"], "volume"), disputes(&whole)),
        (vec!["present".to_owned(); 3], vec![])
    );
    watch_from_outside(&lab);

    VOTERS.iter().for_each(|host| lab.kill_service(host, "etcd"));
    let mut console = Terminal::run(&lab.command(""));
    console.shows("no quorum seen");
    for host in VOTERS {
        console.line_with(&[host, "✗ unreachable", "✓ present"]);
    }
    let found = lab.json("etcd discover edge");
    assert_eq!((&found["etcdClusters"][0]["name"], &found["warnings"]), (&json!("main"), &json!([])));
    assert_eq!(column(&found["etcdClusters"][0]["etcdMembers"], "name"), VOTERS);
    let down = lab.run("etcd members edge -o json").exits(1).json();
    assert_eq!(column(&down["members"], "id"), column(&whole["members"], "id"));

    fs::remove_dir_all(lab.path("lab/hosts/lab-02/var/lib/etcd")).unwrap();
    console.line_with(&["lab-02", "✗ wiped"]).shows("✗ lab-02 is wiped");
    let found = lab
        .run("etcd discover edge -o json")
        .exits(0)
        .says("lab-02 is a founding member, but has no etcd data")
        .json();
    assert_eq!(column(&found["etcdClusters"][0]["etcdMembers"], "name"), ["lab-01", "lab-03"]);
    assert_eq!(found["etcdClusters"][0]["missing"], json!(["lab-02"]));
    assert_eq!(disputes(&lab.run("etcd members edge -o json").exits(1).json()), ["wiped-host lab-02"]);

    // A host that cannot be read is unknown, not wiped.
    lab.run("lab fail lab-03").exits(0);
    console.line_with(&["lab-03", "? unknown"]).press("q").ends(0);
    assert_eq!(lab.run("etcd discover edge -o json").exits(1).json()["incomplete"], true);
    assert_eq!(disputes(&lab.run("etcd members edge -o json").exits(1).json()), ["wiped-host lab-02"]);
}
