//! The queue and the history.

use std::cmp::Reverse;

use super::{Listing, columns, is_stale, why_empty};
use crate::console::model::Model;
use crate::drivers::kube::Scope;
use crate::model::plan::record::{PlanPhase, PlanRecord};
use crate::model::text::{age, list};
use crate::render::plan::{Lines, Tone};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Which {
    /// Those that still need something to happen.
    Open,
    All,
}

/// Newest first.
pub fn listed(model: &Model, which: Which) -> Vec<&PlanRecord> {
    let all = || model.plans.items.values().map(AsRef::<PlanRecord>::as_ref);
    let mut plans: Vec<_> =
        all().filter(|plan| which == Which::All || plan.is_open(all(), model.now)).collect();
    plans.sort_by_key(|plan| Reverse(plan.spec.proposed_at));
    plans
}

pub fn listing(model: &Model, which: Which) -> Listing<'_> {
    let plans = listed(model, which);
    let (title, none) = match which {
        Which::Open => ("Approvals", "No plan is waiting. H shows the history."),
        Which::All => ("History", "There are no plans."),
    };
    let mut preface: Lines =
        model.plans.unreadable.values().map(|why| (Tone::Bad, format!("✗ {why}"))).collect();
    preface.extend(plans.is_empty().then(|| why_empty(model, &model.plans.freshness, none.into())));
    let (stale, for_key) = (!plans.is_empty() && is_stale(model, &model.plans.freshness), plans.clone());
    Listing {
        title: format!("{title}{}", if stale { "  ! STALE" } else { "" }),
        stale,
        preface,
        columns: columns([
            ("NAME", 0),
            ("PHASE", 0),
            ("AGE", 2),
            ("PROPOSER", 1),
            ("APPROVALS", 0),
            ("NOTE", 3),
        ]),
        rows: plans.len(),
        key: Box::new(move |index| for_key[index].id.to_string()),
        cells: Box::new(move |index| {
            let (plan, phase) = (plans[index], model.phase(plans[index]));
            let (tone, symbol) = match phase {
                PlanPhase::Done if !plan.status.warnings.is_empty() => (Tone::Warning, '!'),
                PlanPhase::Done => (Tone::Good, '✓'),
                PlanPhase::Failed => (Tone::Bad, '✗'),
                PlanPhase::Rejected | PlanPhase::Stale | PlanPhase::Expired | PlanPhase::Cancelled => {
                    (Tone::Quiet, '-')
                }
                PlanPhase::Running => (Tone::Plain, model.spinner()),
                PlanPhase::Waiting | PlanPhase::Approved | PlanPhase::Interrupted | PlanPhase::Paused => {
                    (Tone::Warning, '!')
                }
            };
            vec![
                (
                    Tone::Plain,
                    if model.place.scope == Scope::All { plan.id.to_string() } else { plan.id.name.clone() },
                ),
                (tone, format!("{symbol} {phase}")),
                (Tone::Plain, age(model.now.duration_since(plan.spec.proposed_at))),
                (Tone::Plain, plan.spec.proposer.clone()),
                (
                    Tone::Plain,
                    format!(
                        "{}/{} {}",
                        plan.approvers().len(),
                        plan.spec.approvals_needed,
                        list(plan.approvers())
                    ),
                ),
                (Tone::Quiet, plan.note()),
            ]
        }),
        ..Listing::default()
    }
}
