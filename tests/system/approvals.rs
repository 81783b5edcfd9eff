//! The queue: who may approve what, and what may then run.

use serde_json::{Value, json};

use crate::support::{Lab, Load, Output, Terminal, column, eventually, spec};

fn propose(lab: &Lab) -> (String, String) {
    let queued = lab.json("schedule edge --propose");
    ["name", "digest"].map(|field| queued[field].as_str().unwrap().to_owned()).into()
}

fn claimed(lab: &Lab) -> usize {
    lab.manage("get bmh -l quorate.dev/cluster -o name").stdout.lines().count()
}

#[test]
fn only_an_approved_plan_that_is_still_true_runs() {
    let lab = Lab::sharing(Load::Light);
    let (plan, digest) = propose(&lab);
    assert_eq!(lab.json("plan edge --schedule-only")["digest"], digest);
    lab.run(&format!("resume {plan}")).exits(3).says("not approved");
    lab.run(&format!("approve {plan} --digest 000000000000")).exits(3).says("not the one given");
    lab.run(&format!("reject {plan} --reason later")).exits(0);
    lab.run(&format!("approve {plan}")).exits(3).says("is rejected");

    let (plan, _) = propose(&lab);
    lab.tamper_with(&plan);
    lab.run(&format!("approve {plan}")).exits(3).says("cannot be trusted");
    lab.run(&format!("reject {plan}")).exits(0);

    let (plan, _) = propose(&lab);
    lab.manage("annotate bmh lab-02 baremetalhost.metal3.io/paused=");
    lab.run(&format!("approve {plan}"))
        .exits(3)
        .says("is stale")
        .says("the hosts or their claims have changed");

    let (plan, _) = propose(&lab);
    lab.manage(r#"patch quoratecluster edge --type=merge -p {"spec":{"roles":{"worker":{"active":1}}}}"#);
    lab.run(&format!("approve {plan}")).exits(3).says("the cluster's spec has changed");
    assert_eq!(claimed(&lab), 0);

    let (plan, digest) = propose(&lab);
    lab.manage(r#"patch bmh lab-01 --subresource=status --type=merge -p {"status":{"poweredOn":false}}"#);
    lab.run(&format!("approve {plan} --digest {}", &digest[..12])).exits(0);
    assert_eq!(claimed(&lab), 5);
    assert_eq!(
        column(&lab.json("plans")["plans"], "phase"),
        ["rejected", "rejected", "stale", "stale", "done"]
    );
}

#[test]
fn two_approvals_take_two_people_and_so_does_lowering_the_number() {
    let lab = Lab::sharing(Load::Light);
    let (operator, approver) = (
        lab.as_user("operator", Some("quorate-operator")),
        lab.as_user("approver", Some("quorate-approver")),
    );
    let mut file = spec("guarded", 3);
    file["spec"]["approvals"] = 2.into();
    let submit = |file| lab.run_file(&format!("schedule --yes -o json {operator}"), file).exits(4).json();

    let first = submit(&file);
    let plan = first["name"].as_str().unwrap();
    assert_eq!(submit(&file)["name"], plan, "the same plan is queued once");
    lab.run(&format!("approve {plan} {operator}")).exits(4).says("1 more approval");
    lab.run(&format!("approve {plan} {approver}")).exits(4).says("You may not run plans");
    assert_eq!(claimed(&lab), 0);
    let done = lab.json(&format!("resume {plan} {operator}"));
    assert_eq!((&done["approvers"], claimed(&lab)), (&json!(["approver", "operator"]), 3));

    let lowered = spec("guarded", 3);
    let plan = submit(&lowered)["name"].as_str().unwrap().to_owned();
    lab.run(&format!("approve {plan}")).exits(0);
    assert_eq!(lab.manage("get quoratecluster guarded -o json").json()["spec"].get("approvals"), None);
}

#[test]
fn a_terminal_is_asked() {
    let lab = Lab::sharing(Load::Light);
    Terminal::run(&lab.command("schedule edge")).shows("[y/N]").press("\r").ends(3);
    assert_eq!(lab.json("plans")["plans"], json!([]));
    Terminal::run(&lab.command("schedule edge")).shows("[y/N]").press("y\r").ends(0);
    assert_eq!(claimed(&lab), 6);
}

fn patch_as(lab: &Lab, who: &str, plan: &str, spec: Value) -> Output {
    lab.kubectl(
        who,
        &format!("patch quorateplan {plan} --type=merge --patch-file=/dev/stdin"),
        &json!({"spec": spec}).to_string(),
    )
}

#[test]
fn of_two_people_neither_can_approve_twice_forge_the_other_or_run_a_stale_or_altered_plan() {
    let lab = Lab::sharing(Load::Light);
    let (first, second) = (
        lab.as_account("first", Some("quorate-operator")),
        lab.as_account("second", Some("quorate-operator")),
    );
    let user = |name| format!("system:serviceaccount:fleet:{name}");
    lab.manage(r#"patch quoratecluster edge --type=merge -p {"spec":{"approvals":2}}"#);
    let submit = || {
        lab.run(&format!("schedule edge --yes -o json {first}")).exits(4).json()["name"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    let plan = submit();
    lab.run(&format!("approve {plan} {first}")).exits(4).says("1 more approval");
    eventually("the policy to take effect", || {
        let probe = lab.kubectl(
            "first",
            &format!("label quorateplan {plan} quorate.dev/cluster- --dry-run=server"),
            "",
        );
        probe.stderr.contains("must name its cluster").then_some(()).ok_or(probe.stderr)
    });

    let stored = lab.manage(&format!("get quorateplan {plan} -o json")).json();
    let own = &stored["spec"]["approvals"][0];
    let forged = json!({"user": user("second"), "at": own["at"], "digest": own["digest"]});
    for (change, refusal) in [
        (json!({"approvals": [own, own]}), "approve a plan twice"),
        (json!({"approvals": [own, forged]}), "only in your own name"),
        (json!({"approvals": []}), "taken away"),
        (json!({"approvalsNeeded": 1}), "cannot be changed"),
        (json!({"content": {"steps": []}}), "cannot be changed"),
        (json!({"content": {"inputs": {"approvalsNeeded": 1}}}), "cannot be changed"),
        (json!({"expiresAt": "2999-01-01T00:00:00Z"}), "cannot be changed"),
        (json!({"proposer": user("second")}), "cannot be changed"),
        (
            json!({"rejection": {"user": user("second"), "at": own["at"], "reason": ""}}),
            "only in your own name",
        ),
        (
            json!({"halt": {"user": user("second"), "at": own["at"], "action": "pause", "epoch": 1}}),
            "only in your own name",
        ),
    ] {
        patch_as(&lab, "first", &plan, change).exits(1).says(refusal);
    }
    let owned = r#"{"metadata":{"ownerReferences":[{"apiVersion":"v1","kind":"ConfigMap","name":"gone","uid":"0"}]}}"#;
    lab.kubectl("first", &format!("patch quorateplan {plan} --type=merge -p {owned}"), "")
        .exits(1)
        .says("has no owner");
    let mut copy = stored.clone();
    copy["metadata"] = json!({"name": "copy", "labels": stored["metadata"]["labels"]});
    copy["spec"]["approvals"] = json!([own, forged]);
    lab.kubectl("first", "create -f -", &copy.to_string()).exits(1).says("no answers yet");
    let engine = lab.as_account("quorate-engine", Some("quorate-operator"));
    lab.run(&format!("approve {plan} {engine}")).exits(3).says("only people approve");
    let by_engine = json!({"user": user("quorate-engine"), "at": own["at"], "digest": own["digest"]});
    patch_as(&lab, "quorate-engine", &plan, json!({"approvals": [own, by_engine]}))
        .exits(1)
        .says("an engine cannot approve");
    // A file that asks for fewer does not get round the stored number, even before that is applied.
    lab.run_file(&format!("schedule --yes {first}"), &spec("edge", 3)).exits(4);

    lab.manage("annotate bmh lab-02 baremetalhost.metal3.io/paused=");
    lab.run(&format!("approve {plan} {second}")).exits(3).says("is stale");
    assert_eq!(claimed(&lab), 0);

    let plan = submit();
    lab.run(&format!("approve {plan} {second}")).exits(0).says("It runs here");
    lab.run(&format!("plans {plan}"))
        .says(&format!("Approved by {} at", user("first")))
        .says(&format!("Approved by {} at", user("second")));
    lab.manage(r#"patch quoratecluster edge --type=merge -p {"spec":{"approvals":1,"roles":{"worker":{"active":0}}}}"#);
    let plan = submit();
    lab.run(&format!("plans {plan}")).says("~ approvals: 2 → 1").says("~ roles.worker.active: 2 → 0");
    lab.tamper_with(&plan);
    lab.run(&format!("approve {plan} {second}")).exits(3).says("cannot be trusted");
    assert_eq!(claimed(&lab), 6);
}

#[test]
fn a_plan_expires_approved_or_not() {
    let lab = Lab::sharing(Load::Light);
    let approver = lab.as_user("approver", Some("quorate-approver"));
    let approved = lab.propose("schedule edge --expires-in 8s");
    lab.run(&format!("approve {approved} {approver}")).exits(4).says("No engine serves fleet");
    let waiting = lab.propose("bootstrap edge --expires-in 1s");
    eventually("both to expire", || {
        Some(column(&lab.json("plans")["plans"], "phase"))
            .filter(|all| *all == ["expired"; 2])
            .ok_or_else(String::new)
    });
    lab.run(&format!("resume {approved}")).exits(3).says("expired at");
    lab.run(&format!("approve {waiting}")).exits(3).says("is expired");
    assert_eq!(claimed(&lab), 0);
    assert_ne!(lab.propose("schedule edge"), approved);
}
