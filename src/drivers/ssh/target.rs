//! Works out what to give `ssh` for a host, by asking it what its configuration says.

use std::ffi::OsString;
use std::net::IpAddr;
use std::path::PathBuf;
use std::process::Stdio;

use tokio::process::Command;

use super::SshError;
use crate::model::host::ssh::{HostKey, Login, Reach, is_ssh_word};

/// A name that no `Host` line lists, which shows the settings that all hosts get.
const UNLISTED: &str = "unlisted.quorate.invalid";

#[derive(Clone)]
pub struct Target {
    pub config: Option<PathBuf>,
    pub login: Login,
    /// The host's name and address, for a login that names no host.
    pub inventory: Option<(String, IpAddr)>,
    pub pin: Option<HostKey>,
}

pub struct Resolved {
    pub destination: String,
    /// As `ssh -G` prints them.
    settings: String,
}

impl Resolved {
    pub fn setting(&self, key: &str) -> Option<&str> {
        self.settings.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' '))
    }

    pub fn is_proxied(&self) -> bool {
        let is_set = |key| self.setting(key).is_some_and(|value| value != "none");
        is_set("proxyjump") || is_set("proxycommand")
    }

    /// The settings, without those that only repeat the name.
    fn particulars(&self) -> Vec<&str> {
        let repeats = |line: &&str| {
            line.split_once(' ').is_some_and(|(key, value)| {
                ["host", "controlpath"].contains(&key) || (key == "hostname" && value == self.destination)
            })
        };
        self.settings.lines().filter(|line| !repeats(line)).collect()
    }
}

/// It cannot prompt, and neither can the `ssh` that it starts for a jump host.
pub fn ssh() -> Command {
    let mut command = Command::new("ssh");
    command.env("SSH_ASKPASS", "false").env("SSH_ASKPASS_REQUIRE", "force");
    // Its own group keeps Ctrl-C and Ctrl-Z away from it.
    command.stdin(Stdio::null()).process_group(0).kill_on_drop(true);
    command
}

pub fn not_started(error: std::io::Error) -> SshError {
    SshError::Unreachable(format!("ssh cannot be run: {error}. Install the OpenSSH client"))
}

impl Target {
    pub fn of(config: Option<PathBuf>, name: &str, reach: &Reach) -> Self {
        let inventory = Some((name.to_owned(), reach.address));
        Self { config, login: reach.login.clone(), inventory, pin: reach.host_key.clone() }
    }

    pub fn arguments(&self) -> Vec<OsString> {
        let config = self.config.iter().flat_map(|file| ["-F".into(), file.into()]);
        let user = self.login.user().map(|user| format!("-l{user}").into());
        config.chain(user).chain(self.login.port().map(|port| format!("-p{port}").into())).collect()
    }

    pub fn command(&self) -> Command {
        let mut command = ssh();
        command.args(self.arguments());
        command
    }

    async fn look_up(&self, destination: &str) -> Result<Resolved, SshError> {
        let output = self.command().args(["-G", "--", destination]).output().await.map_err(not_started)?;
        if !output.status.success() {
            let said = String::from_utf8_lossy(&output.stderr);
            return Err(SshError::Unreachable(format!("ssh rejected its configuration: {}", said.trim())));
        }
        let settings = String::from_utf8_lossy(&output.stdout).into();
        Ok(Resolved { destination: destination.to_owned(), settings })
    }

    /// The login's own host, else the name if ssh_config knows it, else the address.
    pub async fn resolve(&self) -> Result<Resolved, SshError> {
        let (name, address) = match (self.login.host(), &self.inventory) {
            (Some(host), _) => return self.look_up(host).await,
            (_, Some((name, address))) => (name, address.to_string()),
            _ => return Err(SshError::Unreachable("the SSH login names no host".into())),
        };
        if is_ssh_word(name) {
            let (own, unlisted) = tokio::try_join!(self.look_up(name), self.look_up(UNLISTED))?;
            if own.particulars() != unlisted.particulars() {
                return Ok(own);
            }
        }
        self.look_up(&address).await
    }
}
