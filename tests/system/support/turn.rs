//! Sharing the machine between tests, and between runs of the tests.

use std::fs::File;
use std::path::Path;

/// What two cores bear before servers start to miss their own deadlines.
const SLOTS: usize = 5;

/// How many slots a test takes.
#[derive(Clone, Copy)]
pub enum Load {
    /// A management API, and no cluster.
    Light = 1,
    /// It builds a cluster, which keeps two cores busy for a while.
    Heavy = 2,
    /// It asserts how long something takes, or needs every cycle.
    Alone = SLOTS as isize,
}

/// The right to run labs.
pub struct Turn(#[expect(dead_code, reason = "held for their locks")] Vec<File>);

impl Turn {
    pub fn take(load: Load) -> Self {
        let open = |name: &str| File::create(Path::new(env!("CARGO_TARGET_TMPDIR")).join(name)).unwrap();
        // Only one test gathers slots at a time, so none starves and no two each hold a part of what they need.
        let queue = open("labs.lock");
        queue.lock().unwrap();
        let mut others: Vec<File> = (0..SLOTS).map(|slot| open(&format!("labs-{slot}.lock"))).collect();
        let mut held = Vec::new();
        while held.len() < load as usize {
            match others.iter().position(|slot| slot.try_lock().is_ok()) {
                Some(free) => held.push(others.swap_remove(free)),
                // There is no waiting for the first of several locks.
                None => std::thread::sleep(std::time::Duration::from_millis(50)),
            }
        }
        Self(held)
    }
}
