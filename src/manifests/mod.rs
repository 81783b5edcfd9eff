//! The Kubernetes objects of components: reading and rendering them, and comparing them with what is live.

pub mod complete;
pub mod diff;
pub mod fields;
pub mod generated;
pub mod kinds;
pub mod names;
mod overrides;
pub mod parts;
pub mod readiness;
pub mod reading;
pub mod release;
pub mod stored;
pub mod template;
#[cfg(test)]
mod tests;
pub mod webhooks;
