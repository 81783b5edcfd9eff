//! Decides whether a service that is not responding yet may still come up.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use tokio::time::Instant;

use super::Machine;
use crate::drivers::wait::NotYet;
use crate::model::program::Program;

/// A service that exits this often while it is awaited is not going to come up.
const CRASH_LOOP: u32 = 3;

/// `watched` has each service with how often it had exited before the wait.
pub async fn diagnose(machine: &dyn Machine, watched: &[(Program, u32)], symptom: String) -> NotYet {
    let facts = match machine.facts().await {
        Ok(facts) => facts,
        Err(error) => return NotYet::Because(error.to_string()),
    };
    let is_hopeless = |(program, before): &&(Program, u32)| {
        !facts.is_running(*program) || facts.exits(*program) >= before + CRASH_LOOP
    };
    match watched.iter().find(is_hopeless) {
        Some((program, _)) => {
            NotYet::Never(format!("{program} does not stay up:\n{}", machine.failure_cause(*program).await))
        }
        None => NotYet::Because(symptom),
    }
}

/// Keeps a wait from asking the host at every poll, which would slow the very start that it waits for.
pub struct Diagnoses<'a> {
    machine: &'a dyn Machine,
    watched: Vec<(Program, u32)>,
    last: Mutex<Instant>,
}

impl<'a> Diagnoses<'a> {
    const EVERY: Duration = Duration::from_secs(5);

    pub fn new(machine: &'a dyn Machine, program: Program, exits_before: u32) -> Self {
        Self::among(machine, vec![(program, exits_before)])
    }

    /// For a wait that any of several services can hold up.
    pub fn among(machine: &'a dyn Machine, watched: Vec<(Program, u32)>) -> Self {
        Self { machine, watched, last: Mutex::new(Instant::now()) }
    }

    pub async fn of(&self, symptom: String) -> NotYet {
        {
            let mut last = self.last.lock().unwrap_or_else(PoisonError::into_inner);
            if last.elapsed() < Self::EVERY {
                return NotYet::Because(symptom);
            }
            *last = Instant::now();
        }
        diagnose(self.machine, &self.watched, symptom).await
    }
}
