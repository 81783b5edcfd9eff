//! The names that most operations use.

pub(super) use std::path::PathBuf;

pub(super) use anyhow::{Result, bail};
pub(super) use clap::Args;
pub(super) use serde_json::{Value, json};

pub(super) use super::flags::names::{
    cluster_or_set, digest_prefix, duration, host, label, object_name, target, target_name,
};
pub(super) use super::flags::{Approval, Overrides};
pub(super) use super::frontend::{Answer, Ask, Consent, Event, Proposal, Text, Write};
pub(super) use super::{Exit, Op, Session, Target, workflow};
pub(super) use crate::engine::{Engine, Error};
pub(super) use crate::model::plan::options::PlanOptions;
pub(super) use crate::model::plan::{Intent, Operation, Request, Subject};
