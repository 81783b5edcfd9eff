//! Tests on hosts with real systemd, sshd, containerd and kubelets. `tests/rack/run` builds the rack and runs them.

#![cfg(test)]

mod bed;
mod components;
mod console;
mod defaults;
mod distributions;
mod kernel;
mod lifetime;
mod mending;
mod metal3;
mod oidc;
mod preflight;
mod reaching;
mod released;
mod runbooks;
mod soak;
#[expect(dead_code, unused_imports, reason = "it is shared with the system tests, which use the rest")]
#[path = "../system/support/mod.rs"]
mod support;
mod upkeep;
mod versions;
mod weekly;
