//! Plans, reviews, findings and tables as styled text. The CLI and the console show the same lines.

pub mod backup;
pub mod catch_up;
pub mod certificates;
pub mod components;
pub mod etcd;
pub mod events;
pub mod findings;
pub mod host;
mod inventory;
pub mod kubectl_line;
mod maintenance;
pub mod metrics;
pub mod plan;
pub mod power;
pub mod preparation;
pub mod review;
pub mod rollout;
pub mod spec_file;
mod spec_files;
pub mod table;
pub mod webhook;
