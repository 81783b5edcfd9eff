//! `quorate patch` and `quorate reboot`.

use std::time::Duration;

use super::flags::names::when;
use super::prelude::*;
use crate::engine::input::{read_at_most, shown};
use crate::model::plan::maintenance::{self, MaintenanceRequest, Update, When};
use crate::model::spec::selector::Selector;
use crate::model::text::is_unprintable;
use crate::parse::yaml::decode;

const LARGEST_SCRIPT: u64 = 256 << 10;

#[derive(Args)]
struct Roll {
    /// The cluster
    #[arg(value_parser = label)]
    name: String,
    /// Take only the hosts whose labels match, as in kubectl
    #[arg(short = 'l', long)]
    selector: Option<Selector>,
    /// Take only these hosts, even if they are in maintenance
    #[arg(long = "host", value_name = "HOST", value_delimiter = ',', value_parser = target_name)]
    hosts: Vec<String>,
    /// Wait this long between batches
    #[arg(long, value_name = "TIME", value_parser = |text: &str| duration(text, 1))]
    pause: Option<Duration>,
    #[command(flatten)]
    approval: Approval,
}

impl Roll {
    async fn run(self, session: &Session, update: Option<Update>, reboot: When) -> Result<Exit> {
        let (selector, hosts) = (self.selector.unwrap_or_default(), self.hosts.into_iter().collect());
        let patch = maintenance::Patch { selector, hosts, update, reboot, pause: self.pause };
        let operation = Operation::Maintenance(MaintenanceRequest::Patch(patch));
        workflow::on_cluster(session, &self.name, operation, self.approval).await
    }
}

/// Update each host's packages in turn, or run a script on it
///
/// Each host is drained, patched, rebooted if it needs that, and uncordoned once it is healthy. The first failure stops
/// the plan.
#[derive(Args)]
pub struct Patch {
    /// Run this as root instead of updating the packages. Every viewer can read it, so put no secret in it
    #[arg(long, value_name = "FILE")]
    script: Option<PathBuf>,
    /// Whether to reboot each host. With auto, only if it needs that
    #[arg(long, value_name = "WHEN", default_value = "auto", value_parser = when())]
    reboot: When,
    #[command(flatten)]
    roll: Roll,
}

/// A shell would take the line ends that Windows writes for part of each command.
fn script(bytes: &[u8]) -> Result<String, &'static str> {
    let text = decode(bytes).replace("\r\n", "\n");
    if text.trim().is_empty() {
        Err("is empty")
    } else if text.contains(|c| c != '\t' && is_unprintable(c)) {
        // A review must show all that will run.
        Err(
            "has control characters, so it cannot be shown for review. Give a text file, and write those as escapes",
        )
    } else {
        Ok(text)
    }
}

impl Op for Patch {
    async fn run(self, session: &Session) -> Result<Exit> {
        let update = match &self.script {
            None => Update::Packages,
            Some(path) => {
                let bytes =
                    read_at_most(path, LARGEST_SCRIPT, "256 KiB. Have a shorter script fetch the rest")
                        .await?;
                Update::Script(
                    script(&bytes).map_err(|why| Error::BadInput(format!("{} {why}", shown(path))))?,
                )
            }
        };
        self.roll.run(session, Some(update), self.reboot).await
    }
}

/// Drain and reboot each host in turn, keeping quorum
#[derive(Args)]
pub struct Reboot {
    /// Take only the hosts that need a reboot
    #[arg(long)]
    needed: bool,
    #[command(flatten)]
    roll: Roll,
}

impl Op for Reboot {
    async fn run(self, session: &Session) -> Result<Exit> {
        self.roll.run(session, None, if self.needed { When::Auto } else { When::Always }).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_script_is_the_same_however_it_was_saved_and_hides_nothing_from_its_review() {
        let clean = "#!/bin/sh\n\techo é\n";
        let windows = clean.replace('\n', "\r\n");
        let wide = Vec::from_iter(format!("\u{feff}{windows}").encode_utf16().flat_map(u16::to_le_bytes));
        for saved in [clean.as_bytes(), format!("\u{feff}{windows}").as_bytes(), &wide] {
            assert_eq!(script(saved).as_deref(), Ok(clean));
        }
        for bad in ["", " \n", "rm -r /srv #\recho hello", "\x1b[8mrm -r /srv", "\x7fELF\x02\0"] {
            assert!(script(bad.as_bytes()).is_err(), "{bad:?}");
        }
    }
}
