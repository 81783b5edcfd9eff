//! Kubernetes: one client with deadlines, a read-only guard and a fence, and typed access to what it stores.

mod api;
pub mod cluster_secrets;
mod clusters;
mod connect;
mod crds;
mod error;
mod follow;
mod forward;
mod grants;
mod guard;
mod hosts;
pub mod install;
mod json_stream;
mod kind;
mod leases;
mod login;
mod objects;
mod plans;
mod pruned;
mod relay;
mod rights;
mod sets;
mod watch;

pub use api::{Api, Scope};
pub use clusters::ClusterObject;
pub use connect::{ApiChoice, EMBEDDED_CONTEXT};
pub use error::ApiError;
pub use follow::Followed;
pub use forward::Forward;
pub use grants::{Grant, binding};
pub use kind::Kind;
pub use objects::{Objects, Resource, plainly};
pub use relay::{ObjectPath, Relay};
pub use rights::Right;
pub use sets::SetObject;
pub use watch::Watched;

type Result<T, E = ApiError> = std::result::Result<T, E>;
