//! Components: checking what is asked for, rendering it, and comparing it with what is live.

mod check;
pub mod complete;
pub mod diff;
pub mod fields;
pub mod kinds;
pub mod made_up;
pub mod manifests;
pub mod names;
mod overrides;
pub mod readiness;
pub mod render;
pub mod set;
pub mod stored;
pub mod template;
#[cfg(test)]
mod tests;
pub mod text;
