//! The real planner and executor against an API, hosts and etcds that are in memory, on a clock that never waits.
//! `docs/internals/testing.md` says what is modelled and what is not.

mod consent;
mod contract;
mod disk;
mod drivers;
mod etcd;
mod flaws;
mod fleet;
mod hardware;
mod kubelets;
mod maintenance;
mod moments;
mod operator;
mod out_of_date;
mod patching;
mod process;
mod promises;
mod scale;
mod seeds;
mod session;
mod store;
mod stored;
mod stories;
mod weather;
mod world;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Real servers would miss their deadlines beside a test that keeps every core busy.
fn both_cores() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Unoptimised, the engine's futures need more stack than a test is given.
fn with_large_stack<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(32 << 20).spawn_scoped(scope, work);
        thread.unwrap().join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
