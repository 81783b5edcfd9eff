//! Pools of workers, and claimed workers that move between them.

use super::files::{bare_metal, cluster, held, offline};
use super::*;

fn of(class: &str) -> Value {
    json!({"matchLabels": {"class": class}})
}

/// `name class`, and then `worker` or a pool if the cluster has claimed it.
fn host(words: &str) -> Value {
    let words = Vec::from_iter(words.split(' '));
    let mut host = bare_metal(words[0], "r");
    host["metadata"]["labels"]["class"] = words[1].into();
    match words.get(2) {
        None => host,
        Some(&"worker") => held(host, "worker", false),
        Some(pool) => {
            host["metadata"]["labels"]["quorate.dev/pool"] = (*pool).into();
            held(host, "worker", false)
        }
    }
}

fn planned(worker: Value, pools: Value, hosts: &[&str]) -> Plan {
    let roles = json!({"controlPlane": {"active": 1, "hosts": ["z"]}, "worker": worker, "pools": pools});
    offline(
        &cluster(json!({"roles": roles})),
        &Vec::from_iter(hosts.iter().chain(&["z control"]).map(|it| host(it))),
    )
}

/// `a:gpu` is in that pool, `a>gpu` moves to it, and `-a` is released.
#[track_caller]
fn workers(worker: Value, pools: Value, hosts: &[&str]) -> String {
    let plan = planned(worker, pools, hosts);
    assert_eq!(plan.blockers, []);
    let placed = plan.placements().iter().skip(1).map(|place| {
        format!("{}{}{}", place.host.name, if place.reassigned { '>' } else { ':' }, place.group().name())
    });
    Vec::from_iter(placed.chain(plan.releases().iter().map(|release| format!("-{}", release.host.name))))
        .join(" ")
}

#[test]
fn plain_workers_leave_a_pool_the_hosts_that_only_it_can_use() {
    let gpu = json!({"gpu": {"active": 1, "selector": of("gpu")}});
    assert_eq!(workers(json!({"active": 1}), gpu.clone(), &["a gpu", "b plain"]), "b:worker a:gpu");
    let short = planned(json!({"active": 1, "selector": of("gpu")}), gpu, &["a gpu", "b plain"]);
    assert!(short.blockers[0].detail.starts_with("pool gpu: "), "{:?}", short.blockers);
    assert!(short.blockers[0].remedy.ends_with("lower roles.pools.gpu.active to 0"));

    let everything = json!({"active": "all", "selector": {"matchLabels": {"rack": "r"}}});
    let all_gpus = json!({"gpu": {"active": "all", "selector": of("gpu")}});
    assert_eq!(workers(everything.clone(), all_gpus.clone(), &["a gpu", "b plain"]), "b:worker a:gpu");
    assert_eq!(
        workers(everything.clone(), all_gpus.clone(), &["a gpu worker", "b plain worker"]),
        "b:worker a>gpu"
    );
    assert_eq!(workers(everything, all_gpus, &["a gpu gpu", "b plain worker"]), "b:worker a:gpu");
}

#[test]
fn a_claimed_worker_moves_only_if_its_own_group_can_spare_it() {
    let (gpu, claimed) =
        (json!({"gpu": {"active": 1, "selector": of("gpu")}}), ["a gpu worker", "b plain worker", "c gpu"]);
    assert_eq!(workers(json!({"active": 2}), gpu.clone(), &claimed), "a:worker b:worker c:gpu");
    assert_eq!(workers(json!({"active": 1}), gpu.clone(), &claimed), "b:worker a>gpu");
    let relabelled = ["a gpu worker", "b plain"];
    assert_eq!(
        workers(json!({"active": 1, "selector": of("plain")}), gpu.clone(), &relabelled),
        "b:worker a>gpu"
    );
    let pinned = json!({"gpu": {"active": 1, "hosts": ["b"]}});
    assert_eq!(workers(json!({"active": 2}), pinned, &claimed), "a:worker c:worker b>gpu");

    // A pool that is renamed keeps the hosts that suit it, and one that is gone releases its own.
    assert_eq!(workers(Value::Null, gpu, &["a gpu old", "b plain old"]), "a>gpu -b");
}

#[test]
fn claimed_workers_are_shared_out_exactly_and_before_free_hosts() {
    let pools = json!({"general": {"active": 2}, "gpu": {"active": 1, "selector": of("gpu")}});
    let claimed = ["a gpu worker", "b plain worker", "c plain worker"];
    for free in [&[][..], &["d gpu"]] {
        assert_eq!(
            workers(Value::Null, pools.clone(), &[&claimed, free].concat()),
            "b>general c>general a>gpu"
        );
    }
    // The free host can only be a general one, so the claimed one takes the other slot.
    assert_eq!(
        workers(Value::Null, pools, &["a gpu worker", "b plain worker", "c plain"]),
        "b>general c:general a>gpu"
    );
}

#[test]
fn only_a_cluster_with_no_worker_at_all_runs_pods_on_its_control_planes() {
    let takes = |pools| {
        let plan = planned(Value::Null, pools, &["a gpu"]);
        plan.cluster_work().unwrap().subject.spec.control_planes_take_workloads()
    };
    assert_eq!([takes(json!({"gpu": {"active": 0}})), takes(json!({"gpu": {"active": 1}}))], [true, false]);
}
