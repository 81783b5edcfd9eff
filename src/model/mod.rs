//! Plain data shared by every layer. Nothing here does I/O or reads a clock.

pub mod backup;
pub mod build;
pub mod cluster;
pub mod discovery;
pub mod etcd;
pub mod founding;
pub mod hardware;
pub mod health;
pub mod host;
pub mod ids;
pub mod journal;
pub mod log_set;
pub mod machine;
pub mod plan;
pub mod power;
pub mod program;
pub mod reach;
mod reasons;
pub mod record;
pub mod selector;
pub mod setup;
pub mod spec;
pub mod step;
pub mod system;
pub mod text;
pub mod witness;
