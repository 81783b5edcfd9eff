//! What `patch_state` in `assets/host/patch.sh` prints.

use super::Report;
use crate::hostconf::os;
use crate::model::host::patching::{PatchRun, PatchState};
use crate::parse::object::from_base64;
use crate::parse::redact;
use crate::parse::secret_words::SecretWords;

/// A failure is stored in the plan, which has a limit on its size.
const MOST_LINES: usize = 20;

/// Secrets are masked before any line is dropped, as a key spans many.
fn last_lines(output: &[u8], words: &SecretWords) -> String {
    let text = words.mask(&redact::text(&String::from_utf8_lossy(output)));
    // A progress bar draws itself again after each carriage return.
    let drawn = text.lines().filter_map(|line| line.rsplit('\r').find(|part| !part.trim().is_empty()));
    let lines = Vec::from_iter(drawn.map(|line| &line[..line.floor_char_boundary(300)]));
    lines[lines.len().saturating_sub(MOST_LINES)..].join("\n")
}

impl Report<'_> {
    /// `None` without a boot id, since nothing could then prove a reboot.
    pub fn patch_state(&self) -> Option<PatchState> {
        let run = self.text("run").split_once(' ').map(|(plan, failures)| PatchRun {
            plan: plan.to_owned(),
            failures: failures.parse().unwrap_or_default(),
            status: self.text("status").parse().ok(),
            output: last_lines(&from_base64(self.text("output")).unwrap_or_default(), &self.secret_words()),
        });
        Some(PatchState {
            boot_id: Some(self.text("boot-id")).filter(|id| !id.is_empty())?.to_owned(),
            needs_reboot: self.says("reboot-required"),
            family: os::family(self.text("os-ids"), |command| self.all("manager").any(|it| it == command)),
            reboot: self.text("reboot").split_once(' ').map(|(plan, boot)| (plan.into(), boot.into())),
            is_patching: self.says("patching"),
            patch: run,
        })
    }
}

#[cfg(test)]
mod tests {
    use base64::Engine as _;
    use base64::prelude::BASE64_STANDARD;

    use super::*;

    #[test]
    fn a_scripts_output_is_cut_to_its_end_and_shows_no_key() {
        let key =
            format!("-----BEGIN PRIVATE KEY-----\n{}-----END PRIVATE KEY-----\n", "c2VjcmV0\n".repeat(30));
        let output = format!("{}{key}10%\r100%\r\nE: broken\n", "early\n".repeat(30));
        let report = format!("boot-id b\nrun p 1\nstatus 100\noutput {}\n", BASE64_STANDARD.encode(output));
        let run = Report(&report).patch_state().unwrap().patch.unwrap();
        assert_eq!((run.plan.as_str(), run.failures, run.status), ("p", 1, Some(100)));
        assert!(
            run.output.ends_with("\n100%\nE: broken") && !run.output.contains("c2VjcmV0"),
            "{}",
            run.output
        );
        assert_eq!(run.output.lines().count(), MOST_LINES);
        assert_eq!(Report("boot-id \n").patch_state(), None);
    }

    #[test]
    fn a_script_and_a_failed_service_show_nothing_of_a_file_from_a_secret() {
        let said = "E: Type 'swordfish' is not known";
        let report = format!(
            "secret-words {}\nboot-id b\nrun p 1\noutput {}\nlog unit {said}\n",
            SecretWords::of(b"swordfish").stored().replace('\n', " "),
            BASE64_STANDARD.encode(said)
        );
        let shown = [
            Report(&report).patch_state().unwrap().patch.unwrap().output,
            Report(&report).failure_cause("unit"),
        ];
        assert_eq!(shown, ["E: Type '(hidden)' is not known"; 2]);
    }
}
