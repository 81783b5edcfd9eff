//! What a host remembers of its last patch and its last reboot, so that a resumed plan does neither twice.

use serde::{Deserialize, Serialize};

use super::system::Family;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PatchState {
    /// The kernel's, which is new after each boot.
    pub boot_id: String,
    pub needs_reboot: bool,
    /// `None` for a system whose packages Quorate cannot update.
    pub family: Option<Family>,
    /// The last plan that told it to reboot, and the boot id that it had then.
    pub reboot: Option<(String, String)>,
    /// Whether the patch of any plan is running.
    pub is_patching: bool,
    pub patch: Option<PatchRun>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PatchRun {
    pub plan: String,
    /// How often that plan's step had failed when this run began.
    pub failures: usize,
    /// `None` until it has ended, and for good if it was cut short.
    pub status: Option<i32>,
    /// The last lines, with secrets masked.
    pub output: String,
}

impl PatchState {
    pub fn has_rebooted_for(&self, plan: &str) -> bool {
        self.reboot.as_ref().is_some_and(|(asker, before)| asker == plan && *before != self.boot_id)
    }
}
