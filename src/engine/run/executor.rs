//! Runs a task tree: each step as soon as those it waits for are done, and never before it is journalled.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::AssertUnwindSafe;

use futures::FutureExt;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use crate::engine::{Error, Result};
use crate::model::plan::journal::Event;
use crate::model::plan::record::Halt;
use crate::model::plan::step::{PARALLEL_STEPS, Step, StepId};

pub trait Log {
    fn append(&mut self, event: Event);
    /// Makes all that was appended durable, or fails because this engine may not go on.
    fn flush(&mut self) -> impl Future<Output = Result<()>> + Send;
    /// Set once a flush has met a request to stop. That flush stored no start.
    fn halt(&self) -> Option<Halt>;
}

#[derive(Debug)]
pub enum Ending<'a> {
    Done,
    Halted(Halt),
    /// All that is left must wait.
    Postponed,
    /// The first step that failed.
    Failed(&'a Step, Error),
}

pub enum Outcome {
    Done,
    Skipped(&'static str),
    /// Skipped, for a reason of the plan's own.
    Omitted(String),
    /// It failed in a way that does not stop the plan.
    Warned(String),
}

impl Outcome {
    pub const ALREADY_DONE: Self = Self::Skipped("already done");

    pub fn of(changed: bool) -> Self {
        if changed { Self::Done } else { Self::ALREADY_DONE }
    }
}

/// Lets a running step say what it is waiting for.
#[derive(Clone)]
pub struct Notes(StepId, mpsc::Sender<Event>);

impl Notes {
    /// A note is dropped rather than make the step wait: the next one replaces it anyway.
    pub fn say(&self, note: impl Into<String>) {
        let _ = self.1.try_send(Event::Waiting { step: self.0.clone(), note: note.into() });
    }
}

/// Steps that do not depend on a failed one still run, and a halt lets those under way end. So does a step that `must_wait`.
pub async fn execute<'a, F>(
    steps: &'a [Step],
    log: &mut impl Log,
    must_wait: impl Fn(&Step) -> bool,
    perform: impl Fn(&Step, Notes) -> F,
) -> Result<Ending<'a>>
where
    F: Future<Output = Result<Outcome>> + Send + 'static,
{
    let mut dependents = BTreeMap::<&StepId, Vec<usize>>::new();
    for (index, step) in steps.iter().enumerate() {
        for earlier in &step.after {
            dependents.entry(earlier).or_default().push(index);
        }
    }
    let mut awaited: Vec<usize> = steps.iter().map(|step| step.after.len()).collect();
    let mut ready: BTreeSet<usize> = (0..steps.len()).filter(|index| awaited[*index] == 0).collect();
    let (notes, mut noted) = mpsc::channel(256);
    let mut running = JoinSet::new();
    let (mut failure, mut halted, mut is_postponed) = (None, None, false);

    loop {
        let waiting = ready.extract_if(.., |index| must_wait(&steps[*index]));
        is_postponed |= waiting.count() > 0;
        let room = if log.halt().is_some() { 0 } else { PARALLEL_STEPS - running.len() };
        let mut starting: Vec<usize> = std::iter::from_fn(|| ready.pop_first()).take(room).collect();
        for index in &starting {
            log.append(Event::Started { step: steps[*index].id.clone() });
        }
        log.flush().await?;
        if let Some(halt) = log.halt() {
            ready.extend(starting.drain(..));
            halted = (!ready.is_empty()).then_some(halt);
        }
        for index in starting {
            let work = perform(&steps[index], Notes(steps[index].id.clone(), notes.clone()));
            running.spawn(AssertUnwindSafe(work).catch_unwind().map(move |result| (index, result)));
        }
        if running.is_empty() {
            return Ok(match (halted, failure) {
                (Some(halt), _) => Ending::Halted(halt),
                (_, Some((step, error))) => Ending::Failed(step, error),
                _ if is_postponed => Ending::Postponed,
                _ => Ending::Done,
            });
        }

        let mut finished = Vec::new();
        tokio::select! {
            biased;
            Some(note) = noted.recv() => log.append(note),
            Some(first) = running.join_next() => finished.push(first),
        }
        finished.extend(std::iter::from_fn(|| running.try_join_next()));
        // After the results, so that no note of a step can follow its end.
        std::iter::from_fn(|| noted.try_recv().ok()).for_each(|note| log.append(note));

        for joined in finished {
            let (index, result) = joined.map_err(std::io::Error::from)?;
            let step = steps[index].id.clone();
            let crashed = |_| Err(Error::Failed("the step crashed, which is a bug in Quorate".into()));
            match result.unwrap_or_else(crashed) {
                Ok(Outcome::Done) => log.append(Event::Done { step }),
                Ok(Outcome::Skipped(reason)) => log.append(Event::Skipped { step, reason: reason.into() }),
                Ok(Outcome::Omitted(reason)) => log.append(Event::Skipped { step, reason }),
                Ok(Outcome::Warned(warning)) => log.append(Event::Warned { step, warning }),
                Err(error) if error.is_fenced() => return Err(error),
                Err(error) => {
                    log.append(Event::Failed { step, error: error.cause() });
                    failure.get_or_insert((&steps[index], error));
                    continue;
                }
            }
            for dependent in dependents.remove(&steps[index].id).unwrap_or_default() {
                awaited[dependent] -= 1;
                if awaited[dependent] == 0 {
                    ready.insert(dependent);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, Mutex};

    use tokio::sync::Barrier;

    use super::*;
    use crate::drivers::access::Fenced;
    use crate::model::plan::step::{Action, ScheduleStep};

    /// A log whose flushes fail after a given number.
    struct Memory {
        pending: Vec<Event>,
        stored: Arc<Mutex<Vec<Event>>>,
        flushes_left: usize,
    }

    impl Log for Memory {
        fn halt(&self) -> Option<Halt> {
            None
        }
        fn append(&mut self, event: Event) {
            self.pending.push(event);
        }

        async fn flush(&mut self) -> Result<()> {
            self.flushes_left = self.flushes_left.checked_sub(1).ok_or(Fenced)?;
            self.stored.lock().unwrap().append(&mut self.pending);
            Ok(())
        }
    }

    fn memory(flushes_left: usize) -> Memory {
        Memory { pending: Vec::new(), stored: Arc::default(), flushes_left }
    }

    fn tree(steps: &[(&str, &[&str])]) -> Vec<Step> {
        let id = |name: &&str| StepId((*name).to_owned());
        let action = || Action::Schedule(ScheduleStep::RecordSpec);
        let step = |(name, after): &(&str, &[&str])| Step {
            id: id(name),
            after: after.iter().map(id).collect(),
            action: action(),
        };
        steps.iter().map(step).collect()
    }

    #[tokio::test]
    async fn branches_run_together_and_a_failure_holds_back_only_its_own() {
        let steps =
            tree(&[("bad", &[]), ("good", &[]), ("after-good", &["good"]), ("after-both", &["bad", "good"])]);
        let (both, ran) = (Arc::new(Barrier::new(2)), Mutex::new(Vec::new()));
        let perform = |step: &Step, _| {
            ran.lock().unwrap().push(step.id.0.clone());
            let (both, step) = (both.clone(), step.clone());
            async move {
                if step.after.is_empty() {
                    both.wait().await;
                }
                if step.id.0 == "bad" { Err(Error::Failed("no".into())) } else { Ok(Outcome::ALREADY_DONE) }
            }
        };
        let ending = execute(&steps, &mut memory(usize::MAX), |_| false, perform).await.unwrap();
        assert!(matches!(ending, Ending::Failed(step, _) if step.id.0 == "bad"));
        assert_eq!(*ran.lock().unwrap(), ["bad", "good", "after-good"]);
    }

    #[tokio::test]
    async fn no_step_acts_unless_its_start_was_stored() {
        let steps = tree(&[("a", &[]), ("b", &["a"]), ("c", &["b"])]);
        for flushes in 0..=3 {
            let mut log = memory(flushes);
            let (stored, acted) = (log.stored.clone(), Mutex::new(0));
            let perform = |step: &Step, _| {
                assert!(stored.lock().unwrap().contains(&Event::Started { step: step.id.clone() }));
                *acted.lock().unwrap() += 1;
                async { Ok(Outcome::Done) }
            };
            assert!(execute(&steps, &mut log, |_| false, perform).await.unwrap_err().is_fenced());
            assert_eq!(*acted.lock().unwrap(), flushes);
        }
    }
}
