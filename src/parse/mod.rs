//! Text and JSON from outside, read into plain values. Nothing here knows what a cluster is.

pub mod certificate;
pub mod checker;
pub mod file_error;
pub mod log_cause;
pub mod object;
pub mod redact;
pub mod schema;
pub mod secret_words;
pub mod yaml;
