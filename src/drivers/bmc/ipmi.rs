//! IPMI 2.0, through `ipmitool`.

use std::io::ErrorKind;
use std::process::{Output, Stdio};
use std::time::Duration;

use secrecy::ExposeSecret;
use tokio::process::Command;
use tokio::sync::OnceCell;
use tokio::time::sleep;

use super::{BmcError, DEADLINE, Login, Switch, failed, silent};
use crate::drivers::access::Fence;
use crate::drivers::deadline;
use crate::model::host::power::Power;

/// The two that encrypt, the stronger first. Left to choose, ipmitool waits ten seconds on some BMCs.
const CIPHER_SUITES: [&str; 2] = ["17", "3"];
/// What ipmitool says when the BMC rejects a suite, and when it was itself built without one. No password is tried.
const SUITE_REFUSED: [&str; 2] = ["Error in open session response message", "Unsupported cipher suite ID"];
/// The BMC has done nothing, and may manage in a moment.
const BUSY: [&str; 4] =
    ["insufficient resources for session", "Node busy", "Out of space", "BMC initialization in progress"];
const UNSUPPORTED: [&str; 2] = ["Invalid data field in request", "Invalid command"];
const RETRIES: usize = 3;
const BETWEEN_TRIES: Duration = Duration::from_secs(2);

pub struct Ipmi {
    host: String,
    port: u16,
    privilege: &'static str,
    suite: OnceCell<&'static str>,
}

impl Ipmi {
    pub fn new(host: String, port: u16, privilege: &'static str) -> Self {
        Self { host, port, privilege, suite: OnceCell::new() }
    }

    pub async fn power(&self, login: &Login) -> Result<Power, BmcError> {
        let output = self.patiently(login, self.suite(login).await?, "status", None).await?;
        match stdout_of(&output)?.trim() {
            "Chassis Power is on" => Ok(Power::On),
            "Chassis Power is off" => Ok(Power::Off),
            other => Err(failed(format!("ipmitool printed {other:?} instead of a power state"))),
        }
    }

    pub async fn switch(&self, login: &Login, fence: &Fence, switch: Switch) -> Result<(), BmcError> {
        let suite = self.suite(login).await?;
        let verb = match switch {
            Switch::On => "on",
            Switch::Shutdown => "soft",
            Switch::Cut => "off",
        };
        let output = self.patiently(login, suite, verb, Some(fence)).await?;
        stdout_of(&output).map(drop).map_err(|error| match error {
            BmcError::Failed(_) if fails_with(&output, &UNSUPPORTED) => {
                BmcError::Declined(format!("ipmitool says: {}", complaint(&output)))
            }
            other => other,
        })
    }

    async fn suite(&self, login: &Login) -> Result<&'static str, BmcError> {
        let [strong, usual] = CIPHER_SUITES;
        let find = || async {
            let output = self.patiently(login, strong, "status", None).await?;
            if fails_with(&output, &SUITE_REFUSED) && !fails_with(&output, &BUSY) {
                return Ok(usual);
            }
            stdout_of(&output).map(|_| strong)
        };
        self.suite.get_or_try_init(find).await.copied()
    }

    /// Asks again while the BMC is busy.
    async fn patiently(
        &self,
        login: &Login,
        suite: &str,
        verb: &str,
        fence: Option<&Fence>,
    ) -> Result<Output, BmcError> {
        let mut retries = 0;
        loop {
            fence.map_or(Ok(()), Fence::check)?;
            let output = self.output(login, suite, verb).await?;
            if retries == RETRIES || !fails_with(&output, &BUSY) {
                return Ok(output);
            }
            retries += 1;
            sleep(BETWEEN_TRIES).await;
        }
    }

    async fn output(&self, login: &Login, suite: &str, verb: &str) -> Result<Output, BmcError> {
        if login.user.starts_with('-') || login.user.contains(char::is_control) {
            return Err(failed("the username in its BMC Secret is not valid for IPMI"));
        }
        let mut command = Command::new("ipmitool");
        command.args(["-I", "lanplus", "-C", suite, "-N", "1", "-R", "3", "-L", self.privilege]);
        command.args(["-H", &self.host, "-p", &self.port.to_string(), "-U", &login.user]);
        // Other users can read a command line, but not an environment. The second variable would win.
        command.arg("-E").env("IPMI_PASSWORD", login.password.expose_secret());
        command.env_remove("IPMITOOL_PASSWORD");
        command.args(["chassis", "power", verb]).stdin(Stdio::null()).kill_on_drop(true);
        let output =
            tokio::time::timeout(deadline::of(DEADLINE), command.output()).await.map_err(|_| silent())?;
        output.map_err(|error| match error.kind() {
            ErrorKind::NotFound => failed("IPMI needs ipmitool, which is not installed here"),
            _ => failed(format!("ipmitool could not be run: {error}")),
        })
    }
}

fn fails_with(output: &Output, words: &[&str]) -> bool {
    !output.status.success() && words.iter().any(|said| complaint(output).contains(said))
}

fn complaint(output: &Output) -> String {
    let said = String::from_utf8_lossy(&output.stderr);
    // It complains of a missing list of vendors' names on every call, which is irrelevant.
    Vec::from_iter(said.lines().filter(|line| !line.is_empty() && !line.starts_with("IANA PEN"))).join("; ")
}

fn stdout_of(output: &Output) -> Result<String, BmcError> {
    if output.status.success() {
        return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
    }
    let advice = if fails_with(output, &BUSY) {
        "The BMC stays busy, so try again later"
    } else {
        "Check the BMC's address and login"
    };
    Err(failed(format!("ipmitool failed. {advice}: {}", complaint(output))))
}
