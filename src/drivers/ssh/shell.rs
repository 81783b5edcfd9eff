//! An interactive SSH login.

use std::process::Command;

use super::master::{Master, SEEN, algorithms, local, quoted};
use super::target::Target;
use super::{Ssh, SshError};
use crate::drivers::access::Writable;
use crate::drivers::scratch::Scratch;
use crate::drivers::shell::{LOG, Shell};
use crate::model::host::ssh::Reach;

/// So that a host that dies gives the terminal back.
const OPTIONS: [&str; 3] = ["ConnectTimeout=10", "ServerAliveInterval=5", "ServerAliveCountMax=3"];
/// Nothing but the pinned key may vouch for the host, not even a connection that is open already.
const PINNED: [&str; 6] = [
    "StrictHostKeyChecking=yes",
    "GlobalKnownHostsFile=none",
    "VerifyHostKeyDNS=no",
    "UpdateHostKeys=no",
    "CheckHostIP=no",
    "ControlPath=none",
];

impl Ssh {
    /// Without a pin, `ssh` goes by the user's known_hosts, and asks as it always does.
    pub async fn shell(&self, writable: Writable, name: &str, reach: &Reach) -> Result<Shell, SshError> {
        let target = Target::of(self.config.clone(), name, reach);
        let resolved = target.resolve().await?;
        let mut options: Vec<String> = OPTIONS.map(str::to_owned).into();
        let folder = match &target.pin {
            // A pin is a fingerprint, and ssh wants the whole key. A login with no forwarding fetches it.
            Some(pin) => {
                let folder = Master::open(&target, &resolved).await?.close();
                options.extend(PINNED.map(str::to_owned));
                options.push(format!("UserKnownHostsFile={}", quoted(&folder.path().join(SEEN))));
                options.push(algorithms(pin));
                folder
            }
            None => Scratch::folder().map_err(local)?,
        };
        let mut command = Command::new("ssh");
        command.args(target.arguments()).args(options.iter().map(|option| format!("-o{option}")));
        // On the terminal, ssh's error would vanish as soon as the console is redrawn.
        command.arg("-E").arg(folder.path().join(LOG)).args(["--", &resolved.destination]);
        Ok(Shell::new(writable, name.to_owned(), command, Some(folder)))
    }
}
