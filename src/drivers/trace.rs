//! One debug event for each call to the outside: what was asked, where, how long it took and how it ended.

use std::fmt::Display;
use std::time::Instant;

use crate::parse::redact;

/// A call that is under way. Its event is written when it is dropped, so a cancelled call has one too.
pub struct Call {
    what: String,
    at: String,
    started: Instant,
    outcome: String,
}

impl Call {
    /// Neither argument may hold a file's content, a credential or a whole URL.
    pub fn start(what: impl Display, at: impl Display) -> Self {
        let started = Instant::now();
        Self { what: what.to_string(), at: at.to_string(), started, outcome: "cancelled".into() }
    }

    /// Records the error, if there is one, and never the value.
    pub fn end<T, E: Display>(mut self, result: Result<T, E>) -> Result<T, E> {
        self.outcome = result.as_ref().map_or_else(|error| format!("failed: {error}"), |_| "ok".into());
        result
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        let ms = self.started.elapsed().as_millis();
        tracing::debug!(at = self.at, ms, outcome = redact::text(&self.outcome), "{}", self.what);
    }
}
