//! The four panes. Each only says what its rows are; `view::table` draws them all alike.

pub mod etcd;
pub mod hosts;
pub mod plans;
pub mod roles;
pub mod tasks;

use super::dialog::Page;
use super::model::Model;
use super::watched::Freshness;
use crate::engine::watch::Fault;
use crate::model::ids::HostId;
use crate::render::plan::{Lines, Tone};
use crate::render::table::align;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Pane {
    #[default]
    Hosts,
    Roles,
    Etcd,
    Tasks,
}

impl Pane {
    pub const ALL: [Self; 4] = [Self::Hosts, Self::Roles, Self::Etcd, Self::Tasks];

    pub fn listing(self, model: &Model) -> Listing<'_> {
        match self {
            Self::Hosts => hosts::listing(model),
            Self::Roles => roles::listing(model),
            Self::Etcd => etcd::listing(model),
            Self::Tasks => tasks::listing(model),
        }
    }
}

pub type Cell = (Tone, String);

/// A heading, and how soon the column goes when room is short: the highest first, and 0 never.
pub struct Column(pub String, pub u8);

/// For a column that is shown only when all the others are, with room to spare.
pub const LUXURY: u8 = u8::MAX;

pub fn columns<const N: usize>(columns: [(&str, u8); N]) -> Vec<Column> {
    columns.into_iter().map(|(title, drop)| Column(title.to_owned(), drop)).collect()
}

pub struct Listing<'a> {
    pub title: String,
    /// Whether the rows are known to be out of date.
    pub stale: bool,
    /// Text above the rows: a summary, or why there are none.
    pub preface: Lines,
    pub columns: Vec<Column>,
    pub rows: usize,
    /// Names a row for as long as its object exists.
    pub key: Box<dyn Fn(usize) -> String + 'a>,
    /// The hosts that a row stands for. They link the panes.
    pub hosts: Box<dyn Fn(usize) -> Vec<&'a HostId> + 'a>,
    /// The row to keep in view until the operator picks one.
    pub lead: Option<usize>,
    /// Called only for rows that are on screen. A row of one cell spans all the columns.
    pub cells: Box<dyn Fn(usize) -> Vec<Cell> + 'a>,
    pub details: Box<dyn Fn(usize) -> Page + 'a>,
}

impl Listing<'_> {
    /// A pane with no rows, and the reason.
    pub fn saying(title: impl Into<String>, tone: Tone, text: impl Into<String>) -> Self {
        Self { title: title.into(), preface: vec![(tone, text.into())], ..Self::default() }
    }

    pub fn selected(&self, model: &Model, pane: Pane) -> Option<usize> {
        model.cursors[pane as usize].position(self)
    }
}

impl Default for Listing<'_> {
    fn default() -> Self {
        Self {
            title: String::new(),
            stale: false,
            preface: Vec::new(),
            columns: Vec::new(),
            rows: 0,
            key: Box::new(|_| String::new()),
            hosts: Box::new(|_| Vec::new()),
            lead: None,
            cells: Box::new(|_| Vec::new()),
            details: Box::new(|_| Page::new("", Vec::new())),
        }
    }
}

/// Why a collection has no rows. Loading, empty, forbidden, failed and disconnected never look alike.
pub fn why_empty(model: &Model, freshness: &Freshness, when_empty: String) -> Cell {
    match (model.silence.as_ref(), freshness) {
        _ if !model.place.has_api => (Tone::Quiet, "No management API is open.".into()),
        (Some(why), _) => (Tone::Bad, format!("✗ Disconnected: {why}")),
        (_, Freshness::Failed(fault)) => describe(fault),
        (_, Freshness::Loading) => (Tone::Quiet, "Loading…".into()),
        (_, Freshness::Live) => (Tone::Quiet, when_empty),
    }
}

pub fn describe(fault: &Fault) -> Cell {
    match fault {
        Fault::Forbidden(why) => (Tone::Warning, format!("⊘ Forbidden: {why}")),
        Fault::NotInstalled(why) => (Tone::Quiet, format!("- Not installed: {why}")),
        Fault::Broken(why) => (Tone::Bad, format!("✗ {why}")),
    }
}

pub fn is_stale(model: &Model, freshness: &Freshness) -> bool {
    freshness.has_failed() || (model.answered_at.is_some() && !model.is_connected())
}

/// A page of names and values. Those with no value are left out.
pub fn facts<'a>(title: impl Into<String>, facts: impl IntoIterator<Item = (&'a str, String)>) -> Page {
    let rows = facts
        .into_iter()
        .filter(|(_, value)| !value.is_empty())
        .map(|(name, value)| [name.to_owned(), value]);
    Page::new(title, align(rows).into_iter().map(|line| (Tone::Plain, line)).collect())
}
