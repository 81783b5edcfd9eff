//! The message under the panes. It stays until it is dismissed or replaced.

use crate::model::plan::record::PlanPhase;
use crate::render::plan::Tone;

#[derive(Default)]
pub struct Notice {
    shown: Option<(Tone, String)>,
    /// The message is true only while the plan that it names is in this phase.
    phase: Option<PlanPhase>,
}

impl Notice {
    pub fn get(&self) -> Option<&(Tone, String)> {
        self.shown.as_ref()
    }

    pub fn set(&mut self, tone: Tone, text: impl Into<String>) {
        *self = Self { shown: Some((tone, text.into())), phase: None };
    }

    pub fn set_while(&mut self, phase: PlanPhase, text: String) {
        *self = Self { shown: Some((Tone::Warning, text)), phase: Some(phase) };
    }

    pub fn clear(&mut self) {
        *self = Self::default();
    }

    /// Clears a message about a plan that is no longer in the phase that it speaks of.
    pub fn expire<'a>(&mut self, mut plans: impl Iterator<Item = (&'a str, PlanPhase)>) {
        let (Some((_, text)), Some(phase)) = (&self.shown, self.phase) else { return };
        // The watch may be a moment behind an approval.
        if plans.any(|(name, now)| text.contains(name) && now != phase && now != PlanPhase::Waiting) {
            self.clear();
        }
    }
}
