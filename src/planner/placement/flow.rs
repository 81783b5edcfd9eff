//! The exact part of placement: a minimum-cost flow from slots, through failure domains, to hosts.
//!
//! 1. Fill each kind of slot greedily. Unless roles compete for hosts, that is already the answer.
//! 2. Cancel negative cycles until none is left. An unfilled slot costs more than any unevenness, and
//!    each further host in a domain costs more than the last, so the flow is now as full and as even as can be.
//! 3. Go through each kind's candidates, best first, and take every one that a cycle of zero cost can bring in.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

/// One kind of slot to fill, such as active workers. Earlier kinds come first in every tie.
pub struct Demand {
    pub count: usize,
    /// The most hosts that one domain may end with.
    pub cap: usize,
    /// How many hosts each domain has already.
    pub held: Vec<usize>,
    /// Hosts and their domains, best first.
    pub candidates: Vec<(usize, usize)>,
    /// An earlier kind with the same domains. Domains where it has fewer hosts are preferred.
    pub stands_in_for: Option<usize>,
    /// From 0 to 3. Evenness in a higher tier comes before any in a lower one, and kinds of one tier count alike.
    pub tier: u8,
}

/// Gives the hosts chosen for each demand. There may be at most 255 demands.
/// As many of the first `favoured` hosts are used as can be, before evenness counts.
pub fn solve(hosts: usize, favoured: usize, demands: &[Demand]) -> Vec<Vec<usize>> {
    let mut network = Network::new(hosts, favoured, demands);
    for kind in 0..demands.len() {
        network.fill_greedily(kind);
    }
    while let Some(cycle) = network.negative_cycle() {
        for step in cycle {
            network.push(step);
        }
    }
    (0..demands.len()).map(|kind| network.take_the_best(kind)).collect()
}

const SINK: usize = 0;
/// Separates the costs of one tier from the next. A cycle adds at most two domain sizes of each kind.
const TIER_BITS: u8 = 22;

/// Kept small, because there are several for every host and the solver sweeps them all.
struct Arc {
    from: u32,
    to: u32,
    flow: u32,
    capacity: u32,
    price: Price,
    /// A locked unit is never taken back.
    locked: bool,
}

/// What a unit of flow costs. A kind's `rank` is 1 for the last, and counts up from there.
#[derive(Clone, Copy)]
enum Price {
    /// The arc only carries flow.
    Free,
    /// For leaving a slot empty.
    Unfilled { rank: u8 },
    /// What is gained by using a favoured host.
    Favoured,
    /// As much as the domain has hosts already.
    Crowding { tier: u8, held: u32 },
}

impl Arc {
    fn new(from: usize, to: usize, capacity: usize, price: Price) -> Self {
        let capacity = capacity.try_into().unwrap_or(u32::MAX);
        Self { from: from as u32, to: to as u32, flow: 0, capacity, price, locked: false }
    }
}

/// One unit along an arc, or back against it.
#[derive(Clone, Copy)]
struct Move {
    arc: usize,
    forward: bool,
}

/// Where one kind's arcs are.
struct Lanes {
    unfilled: usize,
    first_domain: usize,
    first_candidate: usize,
}

struct Network<'a> {
    demands: &'a [Demand],
    /// Arc `h` leads from host `h` to the sink.
    arcs: Vec<Arc>,
    lanes: Vec<Lanes>,
    /// The arcs at each node, one node after another, and where each node's begin.
    touching: Vec<u32>,
    first_touching: Vec<usize>,
    /// Once no negative cycle is left, a move is free exactly when its cost is the difference of these.
    potential: Vec<i128>,
    /// Nodes in different parts share no free cycle. Parts are only ever split.
    part: Vec<usize>,
    reached_by: Vec<Option<Move>>,
    searches: usize,
}

impl<'a> Network<'a> {
    fn new(hosts: usize, favoured: usize, demands: &'a [Demand]) -> Self {
        let price = |host| if host < favoured { Price::Favoured } else { Price::Free };
        let mut arcs: Vec<Arc> = (0..hosts).map(|host| Arc::new(1 + host, SINK, 1, price(host))).collect();
        arcs.reserve_exact(
            demands.iter().map(|demand| 1 + demand.held.len() + demand.candidates.len()).sum(),
        );
        let (mut nodes, mut lanes) = (1 + hosts, Vec::new());
        for (kind, demand) in demands.iter().enumerate() {
            let (source, rank, unfilled) = (nodes, (demands.len() - kind) as u8, arcs.len());
            let empty = Arc::new(source, SINK, demand.count, Price::Unfilled { rank });
            arcs.push(Arc { flow: demand.count as u32, ..empty });
            for (domain, &held) in demand.held.iter().enumerate() {
                let price = Price::Crowding { tier: demand.tier, held: held as u32 };
                arcs.push(Arc::new(source, source + 1 + domain, demand.cap.saturating_sub(held), price));
            }
            lanes.push(Lanes { unfilled, first_domain: unfilled + 1, first_candidate: arcs.len() });
            let to_host =
                |(host, domain): &(usize, usize)| Arc::new(source + 1 + domain, 1 + host, 1, Price::Free);
            arcs.extend(demand.candidates.iter().map(to_host));
            nodes += 1 + demand.held.len();
        }
        let mut first_touching = vec![0; nodes + 1];
        arcs.iter().flat_map(|arc| [arc.from, arc.to]).for_each(|node| first_touching[node as usize] += 1);
        (1..=nodes).for_each(|node| first_touching[node] += first_touching[node - 1]);
        let mut touching = vec![0; arcs.len() * 2];
        for (index, arc) in arcs.iter().enumerate().rev() {
            for node in [arc.from as usize, arc.to as usize] {
                first_touching[node] -= 1;
                touching[first_touching[node]] = index as u32;
            }
        }
        let (potential, part, reached_by) = (vec![0; nodes], vec![0; nodes], vec![None; nodes]);
        Self { demands, arcs, lanes, touching, first_touching, potential, part, reached_by, searches: 0 }
    }

    fn ends(&self, step: Move) -> (usize, usize) {
        let arc = &self.arcs[step.arc];
        let (from, to) = (arc.from as usize, arc.to as usize);
        if step.forward { (from, to) } else { (to, from) }
    }

    /// The moves that would leave `node`, or else those that would enter it.
    fn moves(&self, node: usize, leaving: bool) -> impl Iterator<Item = Move> {
        let arcs = &self.touching[self.first_touching[node]..self.first_touching[node + 1]];
        let arcs = arcs.iter().map(|arc| *arc as usize);
        arcs.map(move |arc| Move { arc, forward: (self.arcs[arc].from as usize == node) == leaving })
    }

    /// `None` if the move cannot be made.
    fn cost(&self, step: Move) -> Option<i128> {
        let arc = &self.arcs[step.arc];
        let unit = |number: u32| match arc.price {
            Price::Free => 0,
            Price::Unfilled { rank } => i128::from(rank) << (TIER_BITS * 4 + 2),
            Price::Favoured => -(1 << (TIER_BITS * 4)),
            Price::Crowding { tier, held } => i128::from(held + number) << (TIER_BITS * tier),
        };
        if step.forward {
            (arc.flow < arc.capacity).then(|| unit(arc.flow))
        } else {
            (arc.flow > 0 && !arc.locked).then(|| -unit(arc.flow - 1))
        }
    }

    fn is_free(&self, step: Move) -> bool {
        let (from, to) = self.ends(step);
        self.part[from] == self.part[to] && self.cost(step) == Some(self.potential[to] - self.potential[from])
    }

    fn push(&mut self, step: Move) {
        let flow = &mut self.arcs[step.arc].flow;
        *flow = if step.forward { *flow + 1 } else { *flow - 1 };
    }

    fn size(&self, kind: usize, domain: usize) -> usize {
        self.demands[kind].held[domain] + self.arcs[self.lanes[kind].first_domain + domain].flow as usize
    }

    /// A kind's candidates, by their index, in the order that they are preferred.
    fn preference(&self, kind: usize) -> Vec<usize> {
        let demand = &self.demands[kind];
        let mut order: Vec<usize> = (0..demand.candidates.len()).collect();
        if let Some(actives) = demand.stands_in_for {
            order.sort_by_key(|index| self.size(actives, demand.candidates[*index].1));
        }
        order
    }

    fn fill_greedily(&mut self, kind: usize) {
        let (demand, order) = (&self.demands[kind], self.preference(kind));
        let Lanes { unfilled, first_domain, first_candidate } = self.lanes[kind];
        // A host's turn comes when its domain has reached the size that the hosts before it give it.
        let mut sizes = demand.held.clone();
        let mut turns = Vec::new();
        for (position, index) in order.into_iter().enumerate() {
            let (host, domain) = demand.candidates[index];
            if self.arcs[host].flow == 0 && sizes[domain] < demand.cap {
                turns.push(Reverse((sizes[domain], position, index)));
                sizes[domain] += 1;
            }
        }
        let mut turns = BinaryHeap::from(turns);
        for Reverse((_, _, index)) in std::iter::from_fn(|| turns.pop()).take(demand.count) {
            let (host, domain) = demand.candidates[index];
            self.arcs[unfilled].flow -= 1;
            for arc in [first_domain + domain, first_candidate + index, host] {
                self.arcs[arc].flow += 1;
            }
        }
    }

    /// Bellman-Ford from every node at once. When it finds no cycle, it leaves the potentials behind.
    fn negative_cycle(&mut self) -> Option<Vec<Move>> {
        self.potential.fill(0);
        let mut came_by: Vec<Option<Move>> = vec![None; self.potential.len()];
        loop {
            let mut changed = false;
            let forwards = (0..self.arcs.len()).map(|arc| Move { arc, forward: true });
            for step in forwards.chain((0..self.arcs.len()).map(|arc| Move { arc, forward: false })) {
                let (from, to) = self.ends(step);
                let Some(cost) = self.cost(step) else { continue };
                if self.potential[from] + cost < self.potential[to] {
                    self.potential[to] = self.potential[from] + cost;
                    came_by[to] = Some(step);
                    changed = true;
                }
            }
            if !changed {
                return None;
            }
            if let Some(cycle) = self.cycle_among(&came_by) {
                return Some(cycle);
            }
        }
    }

    fn cycle_among(&self, came_by: &[Option<Move>]) -> Option<Vec<Move>> {
        let mut walked_from = vec![usize::MAX; came_by.len()];
        for start in 0..came_by.len() {
            let mut node = start;
            while walked_from[node] == usize::MAX {
                walked_from[node] = start;
                node = came_by[node].map_or(node, |step| self.ends(step).0);
            }
            if let Some(first) = came_by[node].filter(|_| walked_from[node] == start) {
                let before = |step: &Move| {
                    Some(self.ends(*step).0).filter(|from| *from != node).and_then(|from| came_by[from])
                };
                return Some(std::iter::successors(Some(first), before).collect());
            }
        }
        None
    }

    fn take_the_best(&mut self, kind: usize) -> Vec<usize> {
        let mut chosen = Vec::new();
        let Lanes { unfilled, first_candidate, .. } = self.lanes[kind];
        let slots = self.demands[kind].count - self.arcs[unfilled].flow as usize;
        for index in self.preference(kind) {
            let take = Move { arc: first_candidate + index, forward: true };
            if chosen.len() == slots {
                break;
            }
            if self.arcs[take.arc].flow == 1 || (self.is_free(take) && self.make_way_for(take)) {
                self.arcs[take.arc].locked = true;
                chosen.push(self.demands[kind].candidates[index].0);
            }
        }
        chosen
    }

    /// Looks backwards from the domain for a free way round from the host, and makes the moves if there is one.
    fn make_way_for(&mut self, take: Move) -> bool {
        let (domain, host) = self.ends(take);
        let first_moves: Vec<Move> = self.moves(host, true).filter(|step| self.is_free(*step)).collect();
        let mut reached_by = std::mem::take(&mut self.reached_by);
        let (mut queue, mut seen) = (VecDeque::from([domain]), vec![domain]);
        let mut found = None;
        'search: while let Some(node) = queue.pop_front() {
            for step in self.moves(node, false) {
                let from = self.ends(step).0;
                if from != domain && reached_by[from].is_none() && self.is_free(step) {
                    reached_by[from] = Some(step);
                    seen.push(from);
                    queue.push_back(from);
                    found = first_moves.iter().find(|first| self.ends(**first).1 == from).copied();
                    if found.is_some() {
                        break 'search;
                    }
                }
            }
        }
        let way: Vec<Move> = std::iter::successors(found, |step| reached_by[self.ends(*step).1]).collect();
        self.reached_by = reached_by;
        self.searches += 1;
        for node in seen {
            self.reached_by[node] = None;
            // Nothing outside can reach these nodes, now or later, so no search need cross the border again.
            if found.is_none() {
                self.part[node] = self.searches;
            }
        }
        way.into_iter().chain(found.map(|_| take)).for_each(|step| self.push(step));
        found.is_some()
    }
}
