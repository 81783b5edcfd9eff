//! Finds the members that have moved to the address that the inventory now gives them.

use std::collections::BTreeMap;

use super::Observer;
use crate::drivers::access::Access;
use crate::planner::{Goal, Observed, membership};

impl Observer<'_> {
    /// An address that is merely mistyped moves nothing: the host must show its pinned key there, and have the address.
    pub(super) async fn find_moves(self, goal: Goal<'_>, observed: &mut Observed) {
        let mut found = BTreeMap::new();
        for (host, reach) in membership::readdressed(goal, observed) {
            let facts = self.engine.connector.over_ssh(&host, &reach).survey(Access::ReadOnly).await;
            if facts
                .ok()
                .and_then(|facts| facts.system)
                .is_some_and(|system| system.has_address(reach.address))
            {
                found.insert(host, reach.address);
            }
        }
        observed.moved = membership::next_moves(observed, found);
    }
}
