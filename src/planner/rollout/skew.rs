//! Which versions a cluster may go to from those it has.

use crate::model::cluster::ClusterPhase;
use crate::model::etcd::founding::Founding;
use crate::model::plan::{Blocker, BlockerKind, Intent};
use crate::model::program::{PinnedBinaries, Product, Version, versions};
use crate::model::releases::{Minor, etcd_upgrades_from, latest};
use crate::model::spec::ClusterSpec;
use crate::planner::cluster::founding::phase;
use crate::planner::{Goal, Observed};

/// What the spec names, or else the newest that is pinned, so that an upgrade which was begun gets finished.
pub fn wanted(spec: &ClusterSpec, pinned: &PinnedBinaries, product: Product) -> Option<Version> {
    let (_, newest) = product.span(versions(pinned))?;
    Some(spec.versions.and_then(|asked| asked.of(product)).unwrap_or(newest))
}

/// A repair goes by the pins, whatever the applied spec is on its way to.
pub fn blockers(goal: Goal, observed: &Observed, founding: &Founding) -> Vec<Blocker> {
    let objection = |product: Product| {
        let (oldest, newest) = product.span(versions(&founding.programs))?;
        let to = goal.subject.spec.versions?.of(product)?;
        if !goal.intent.follows_spec() || (oldest, newest) == (to, to) {
            return None;
        }
        let field = product.field();
        let refuse = |detail, remedy| Some(BlockerKind::VersionChange.blocks(detail, remedy));
        if phase(observed) < ClusterPhase::Built {
            let remedy = format!("Set {field} back to {oldest}, and upgrade once it is built");
            return refuse(format!("the cluster is being founded with {product} {oldest}"), remedy);
        }
        if to < newest {
            return refuse(
                format!("the cluster runs {product} {newest}, and is never downgraded to {to}"),
                format!(
                    "Set {field} back to {newest}. To go back, found a cluster from an older backup with restoreFrom"
                ),
            );
        }
        if let Err(blocker) = hop(product, oldest, newest, to) {
            return Some(blocker);
        }
        if goal.intent != Intent::Bootstrap {
            return None;
        }
        let detail = format!("this would upgrade {product} to {to}, and bootstrap never upgrades anything");
        refuse(detail, goal.subject.use_apply())
    };
    Product::ALL.into_iter().filter_map(objection).collect()
}

/// Whether one plan may take programs of versions `oldest` to `newest` up to `to`.
pub fn hop(product: Product, oldest: Version, newest: Version, to: Version) -> Result<(), Blocker> {
    // Some minors of etcd can be left only from a later patch.
    let floor = |minor| etcd_upgrades_from(Minor(to.major, minor)).filter(|_| product == Product::Etcd);
    let stop = |minor| match floor(minor) {
        Some(first) => format!("{first} or a later {}", Minor::of(first)),
        None => match latest(product, Minor(to.major, minor)) {
            Some(known) => format!("{known} or another {}", Minor::of(known)),
            None => format!("the latest {}.{minor}", to.major),
        },
    };
    let is_patched = floor(oldest.minor).is_none_or(|first| oldest >= first);
    let stops = oldest.minor.saturating_add(is_patched.into())..to.minor;
    // A mistyped minor could be millions away.
    let path: Vec<String> = stops.take(8).map(stop).collect();
    if path.is_empty() {
        return Ok(());
    }
    let field = product.field();
    Err(BlockerKind::VersionChange.blocks(
        format!("{product} cannot go from {oldest} straight to {to}"),
        if oldest == newest {
            let onward = if to.minor - oldest.minor > 8 { "and so on up" } else { "then" };
            format!("Set {field} to {}, {onward} to {to}, and apply after each", path.join(", then to "))
        } else {
            format!("Set {field} back to {newest} and apply, to finish the upgrade that was begun")
        },
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_minors_and_those_after_them_are_reached_one_by_one() {
        for (product, from, to, remedy) in [
            (Product::Etcd, "3.6.10", "3.7.1", Some("to 3.6.11 or a later 3.6, then to 3.7.1")),
            (Product::Etcd, "3.6.10", "3.6.14", None),
            (Product::Etcd, "3.6.11", "3.7.1", None),
            (Product::Etcd, "3.5.16", "3.7.1", Some("3.5.32 or a later 3.5, then to 3.6.11 or a later 3.6,")),
            (Product::Kubernetes, "1.37.1", "1.38.0", None),
            (Product::Kubernetes, "1.37.1", "1.39.0", Some("to the latest 1.38, then to 1.39.0")),
            (Product::Kubernetes, "1.37.1", "1.4000000000.0", Some("1.45, and so on up to 1.4000000000.0")),
        ] {
            let (from, to) = (from.parse().unwrap(), to.parse().unwrap());
            let said = hop(product, from, from, to).err().map(|blocker| blocker.remedy);
            assert_eq!(said.is_some(), remedy.is_some(), "{from} to {to}");
            assert!(said.iter().zip(remedy).all(|(said, remedy)| said.contains(remedy)), "{said:?}");
        }
    }
}
