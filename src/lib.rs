//! Quorate: a terminal console that turns bare-metal hosts into highly available Kubernetes clusters.
//!
//! Imports point one way, from the first module below to the last. `docs/internals/architecture.md` has the map.

mod cli;

mod console;

mod ops;

mod lab;

mod engine;

mod planner;

mod drivers;

mod render;

mod hostconf;

mod spec;

mod interop;

mod manifests;

mod parse;

mod model;

// It is built with the unit tests, so that nothing need be public for its sake.
#[cfg(test)]
#[path = "../tests/simulation/mod.rs"]
mod simulation;

#[cfg(any(test, fuzzing))]
#[path = "../tests/properties/mod.rs"]
pub mod properties;

#[doc(hidden)]
pub mod measure;

/// The whole program. It reads its arguments from the process.
pub fn main() -> std::process::ExitCode {
    let _temporary_files = drivers::scratch::ClearAtEnd;
    cli::main()
}
