//! The queue and the history.

use std::cmp::Reverse;

use ratatui::layout::{Position, Rect};

use crate::console::data::Data;
use crate::console::keymap::{Command, Where};
use crate::console::message::Job;
use crate::console::view::{Canvas, Dialog, Response};
use crate::console::widgets::frame;
use crate::console::widgets::listing::{Listing, columns, is_stale, why_empty};
use crate::console::widgets::table::Table;
use crate::drivers::kube::Scope;
use crate::model::etcd::maintenance::EtcdTask;
use crate::model::plan::record::{PlanPhase, PlanRecord};
use crate::model::plan::{Intent, PlanKind};
use crate::model::text::{age, list};
use crate::render::plan::{Lines, Tone};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Which {
    /// Those that still need something to happen.
    Open,
    All,
}

pub struct Plans {
    which: Which,
    table: Table,
}

impl Plans {
    pub fn new(which: Which) -> Self {
        Self { which, table: Table::default() }
    }
}

impl Dialog for Plans {
    fn place(&self) -> Where {
        Where::List
    }

    fn draw(&mut self, canvas: &mut Canvas, body: Rect, data: &Data) {
        let listing = listing(data, self.which);
        let inside =
            frame::open(canvas, body, listing.rows + listing.preface.len() * 3 + 2, &listing.title, "");
        self.table.draw(canvas, inside, &listing, true, &|_| false);
    }

    fn command(&mut self, command: Command, data: &mut Data) -> Option<Response> {
        let listing = listing(data, self.which);
        match command {
            Command::Move(by) => self.table.cursor.move_by(&listing, by),
            Command::History => self.which = Which::All,
            Command::Open => {
                let plan = listed(data, self.which)[self.table.cursor.position(&listing)?];
                return Some(Response::Start(Job::Review(plan.id.clone())));
            }
            _ => {}
        }
        None
    }

    fn click(&mut self, point: Position, data: &mut Data) -> Option<Response> {
        let row = self.table.row_at(point, &listing(data, self.which))?;
        self.table.cursor.select(&listing(data, self.which), row);
        self.command(Command::Open, data)
    }

    fn copy(&self, data: &Data) -> Option<String> {
        self.table.selected_name(&listing(data, self.which))
    }
}

/// The replacement or repair that waits, if there is exactly one.
pub fn only_urgent(data: &Data) -> Option<&PlanRecord> {
    let mut plans = listed(data, Which::Open);
    let urgent = [PlanKind::Change(Intent::Replace), PlanKind::Etcd(EtcdTask::ClearNoSpace)];
    plans.retain(|plan| data.phase(plan).is_pending() && urgent.contains(&plan.spec.kind));
    if plans.len() == 1 { plans.pop() } else { None }
}

/// Newest first.
fn listed(data: &Data, which: Which) -> Vec<&PlanRecord> {
    let all = || data.plans.items.values().map(AsRef::<PlanRecord>::as_ref);
    let mut plans: Vec<_> =
        all().filter(|plan| which == Which::All || plan.is_open(all(), data.now)).collect();
    plans.sort_by_key(|plan| Reverse(plan.spec.proposed_at));
    plans
}

fn listing(data: &Data, which: Which) -> Listing<'_> {
    let plans = listed(data, which);
    let (title, none) = match which {
        Which::Open => ("Approvals", "No plan is waiting. H shows the history."),
        Which::All => ("History", "There are no plans."),
    };
    let mut preface: Lines =
        data.plans.unreadable.values().map(|why| (Tone::Bad, format!("✗ {why}"))).collect();
    preface.extend(plans.is_empty().then(|| why_empty(data, &data.plans.freshness, none.into())));
    let (stale, for_key) = (!plans.is_empty() && is_stale(data, &data.plans.freshness), plans.clone());
    let headings = [("NAME", 0), ("PHASE", 0), ("AGE", 2), ("PROPOSER", 1), ("APPROVALS", 0), ("NOTE", 3)];
    Listing {
        title: format!("{title}{}", if stale { "  ! STALE" } else { "" }),
        stale,
        preface,
        columns: columns(headings),
        rows: plans.len(),
        key: Box::new(move |index| for_key[index].id.to_string()),
        cells: Box::new(move |index| {
            let (plan, phase) = (plans[index], data.phase(plans[index]));
            let (tone, symbol) = match phase {
                PlanPhase::Done if !plan.status.warnings.is_empty() => (Tone::Warning, '!'),
                PlanPhase::Done => (Tone::Good, '✓'),
                PlanPhase::Failed => (Tone::Bad, '✗'),
                PlanPhase::Rejected | PlanPhase::Stale | PlanPhase::Expired | PlanPhase::Cancelled => {
                    (Tone::Quiet, '-')
                }
                PlanPhase::Running => (Tone::Plain, data.spinner()),
                PlanPhase::Waiting | PlanPhase::Approved | PlanPhase::Interrupted | PlanPhase::Paused => {
                    (Tone::Warning, '!')
                }
            };
            let name =
                if data.place.scope == Scope::All { plan.id.to_string() } else { plan.id.name.clone() };
            let (approvers, needed) = (plan.approvers(), plan.spec.approvals_needed);
            vec![
                (Tone::Plain, name),
                (tone, format!("{symbol} {phase}")),
                (Tone::Plain, age(data.now.duration_since(plan.spec.proposed_at))),
                (Tone::Plain, plan.spec.proposer.clone()),
                (Tone::Plain, format!("{}/{needed} {}", approvers.len(), list(&approvers))),
                (Tone::Quiet, plan.note()),
            ]
        }),
        ..Listing::default()
    }
}
