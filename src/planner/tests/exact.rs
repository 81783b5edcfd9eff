//! The solver against a twin that tries every assignment.

use fastrand::Rng;

use super::files::{bare_metal, cluster, offline};
use super::*;

/// The control planes, the plain workers and two pools.
const GROUPS: usize = 4;
const POOLS: [&str; 2] = ["a", "b"];
/// The active hosts of each group, and then the standbys of each.
const KINDS: usize = GROUPS * 2;

#[derive(Debug)]
struct Machine {
    /// For each group: whether it matches the selector, and its domain.
    matches: [bool; GROUPS],
    domain: [usize; GROUPS],
    cpus: u64,
    held: Option<usize>,
}

#[derive(Debug)]
struct Case {
    machines: Vec<Machine>,
    counts: [usize; KINDS],
    /// For each group, `None` if it is not spread.
    caps: [Option<usize>; GROUPS],
}

type Assignment = Vec<Option<usize>>;

impl Case {
    fn random(rng: &mut Rng, has_pools: bool) -> Self {
        let most = if has_pools { [1, 2, 2, 2, 0, 1, 1, 0] } else { [3, 3, 0, 0, 1, 2, 0, 0] };
        let counts = std::array::from_fn(|kind| rng.usize(usize::from(kind == 0)..=most[kind]));
        let caps = [(); GROUPS].map(|()| (rng.u8(..5) > 0).then(|| rng.usize(1..=3)));
        let (mut case, same_domains) = (Self { machines: Vec::new(), counts, caps }, rng.bool());
        for _ in 0..rng.usize(3..=8) {
            let rack = rng.usize(..3);
            let domain = [(); GROUPS].map(|()| if same_domains { rack } else { rng.usize(..3) });
            let matches = [(); GROUPS].map(|()| rng.u8(..4) > 0);
            case.machines.push(Machine { matches, domain, cpus: rng.u64(1..=2), held: None });
            // Some hosts are claimed already, within what the spec allows.
            let (kind, last) = (rng.usize(..KINDS * 5), case.machines.len() - 1);
            let so_far: Assignment = case.machines.iter().map(|machine| machine.held).collect();
            // A worker that its own pool no longer selects would move to another.
            let stays = |kind: &usize| !has_pools || kind.is_multiple_of(GROUPS) || matches[kind % GROUPS];
            case.machines[last].held =
                Some(kind).filter(|kind| *kind < KINDS && stays(kind) && case.has_room(&so_far, last, *kind));
        }
        case
    }

    fn sizes(&self, assignment: &Assignment, kind: usize) -> [usize; 3] {
        let mut sizes = [0; 3];
        for (machine, _) in self.machines.iter().zip(assignment).filter(|(_, given)| **given == Some(kind)) {
            sizes[if self.caps[kind % GROUPS].is_some() { machine.domain[kind % GROUPS] } else { 0 }] += 1;
        }
        sizes
    }

    fn has_room(&self, assignment: &Assignment, index: usize, kind: usize) -> bool {
        let sizes = self.sizes(assignment, kind);
        let under_cap = kind >= GROUPS
            || self.caps[kind].is_none_or(|cap| sizes[self.machines[index].domain[kind]] < cap);
        under_cap && sizes.iter().sum::<usize>() < self.counts[kind]
    }

    /// Lower is better: the spread of the control planes, that of all workers, the same for their standbys, and then
    /// each kind's hosts by size and name.
    fn badness(&self, assignment: &Assignment) -> impl Ord + use<> {
        let unevenness = [0..1, 1..GROUPS, GROUPS..GROUPS + 1, GROUPS + 1..KINDS].map(|kinds| {
            kinds.flat_map(|kind| self.sizes(assignment, kind)).map(|size| size * size).sum::<usize>()
        });
        let picks: [_; KINDS] = std::array::from_fn(|kind| {
            let spread_standby = kind >= GROUPS && self.caps[kind % GROUPS].is_some();
            let actives = |machine: &Machine| {
                if spread_standby {
                    self.sizes(assignment, kind - GROUPS)[machine.domain[kind % GROUPS]]
                } else {
                    0
                }
            };
            let machines = self.machines.iter().enumerate();
            let chosen = machines
                .filter(|(index, machine)| assignment[*index] == Some(kind) && machine.held.is_none());
            let mut ranks: Vec<_> =
                chosen.map(|(index, machine)| (actives(machine), machine.cpus, index)).collect();
            ranks.sort_unstable();
            ranks
        });
        (unevenness, picks)
    }

    fn complete(&self, assignment: &mut Assignment, index: usize, found: &mut Vec<Assignment>) {
        let open = self.counts.iter().sum::<usize>() - assignment.iter().flatten().count();
        if open == 0 {
            return found.push(assignment.clone());
        }
        if open > self.machines.len() - index {
            return;
        }
        self.complete(assignment, index + 1, found);
        let machine = &self.machines[index];
        for kind in (0..KINDS).filter(|kind| machine.held.is_none() && machine.matches[kind % GROUPS]) {
            if self.has_room(assignment, index, kind) {
                assignment[index] = Some(kind);
                self.complete(assignment, index + 1, found);
                assignment[index] = None;
            }
        }
    }

    fn brute_force(&self) -> Option<Assignment> {
        let mut found = Vec::new();
        self.complete(&mut self.machines.iter().map(|machine| machine.held).collect(), 0, &mut found);
        found.into_iter().min_by_key(|assignment| self.badness(assignment))
    }

    fn files(&self) -> (Value, Vec<Value>) {
        let role = |role: usize| {
            json!({
                "active": self.counts[role], "standby": self.counts[role + GROUPS], "selector": {"matchLabels": {format!("role{role}"): "true"}},
                "spreadBy": self.caps[role].map(|_| format!("domain{role}")), "maxPerDomain": self.caps[role],
            })
        };
        let hosts = self.machines.iter().enumerate().map(|(index, machine)| {
            let mut host = bare_metal(&index.to_string(), "r");
            host["status"]["hardware"]["cpu"]["count"] = machine.cpus.into();
            for role in 0..GROUPS {
                host["metadata"]["labels"][format!("role{role}")] = machine.matches[role].to_string().into();
                host["metadata"]["labels"][format!("domain{role}")] = machine.domain[role].to_string().into();
            }
            machine.held.map_or(host.clone(), |kind| {
                if let Some(pool) = (kind % GROUPS).checked_sub(2) {
                    host["metadata"]["labels"]["quorate.dev/pool"] = POOLS[pool].into();
                }
                super::files::held(
                    host,
                    if kind.is_multiple_of(GROUPS) { "control-plane" } else { "worker" },
                    kind >= GROUPS,
                )
            })
        });
        (
            cluster(
                json!({"roles": {"controlPlane": role(0), "worker": role(1), "pools": {POOLS[0]: role(2), POOLS[1]: role(3)}}}),
            ),
            hosts.collect(),
        )
    }
}

#[test]
fn placement_is_what_brute_force_finds_whatever_the_order_of_the_input() {
    let (mut solvable, seeds) = (0, 8000);
    for seed in 0..seeds {
        let mut rng = Rng::with_seed(seed);
        let case = Case::random(&mut rng, seed % 2 == 1);
        let (spec, mut hosts) = case.files();
        let plan = offline(&spec, &hosts);

        let mut ours = vec![None; hosts.len()];
        for place in plan.placements() {
            let slot = &mut ours[place.host.name.parse::<usize>().unwrap()];
            let pool = POOLS
                .iter()
                .position(|pool| place.pool.as_deref() == Some(pool))
                .map_or(0, |index| index + 1);
            let kind = place.role as usize + pool + GROUPS * usize::from(place.standby);
            assert_eq!(slot.replace(kind), None, "seed {seed}: a host has two slots");
        }
        assert_eq!((!plan.is_blocked()).then_some(ours), case.brute_force(), "seed {seed}: {case:#?}");
        assert_eq!(plan.explanations().count(), hosts.len(), "seed {seed}: every host has one standing");
        solvable += u64::from(!plan.is_blocked());

        rng.shuffle(&mut hosts);
        assert_eq!(offline(&spec, &hosts), plan, "seed {seed}");
    }
    let balanced = seeds / 4..seeds * 3 / 4;
    assert!(balanced.contains(&solvable), "{solvable} solvable cases say too little of one side");
}
