//! Decisions about certificates.

pub mod kubelets;
pub mod renewal;
