//! IPMI 2.0, through `ipmitool`.

use std::io::ErrorKind;
use std::process::{Output, Stdio};

use secrecy::ExposeSecret;
use tokio::process::Command;
use tokio::sync::OnceCell;

use super::{BmcError, DEADLINE, Login, Switch, failed, silent};
use crate::drivers::access::Fence;
use crate::drivers::deadline;
use crate::model::host::power::Power;

/// The two that encrypt, the stronger first. Left to choose, ipmitool waits ten seconds on some BMCs.
const CIPHER_SUITES: [&str; 2] = ["17", "3"];
/// What ipmitool says when the BMC rejects a suite, which is before any password is tried.
const SUITE_REFUSED: &str = "Error in open session response message";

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
        match self.run(login, self.suite(login).await?, "status").await?.trim() {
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
        fence.check()?;
        self.run(login, suite, verb).await.map(drop)
    }

    async fn suite(&self, login: &Login) -> Result<&'static str, BmcError> {
        let [strong, usual] = CIPHER_SUITES;
        let find = || async {
            let output = self.output(login, strong, "status").await?;
            if !output.status.success() && String::from_utf8_lossy(&output.stderr).contains(SUITE_REFUSED) {
                return Ok(usual);
            }
            stdout_of(&output).map(|_| strong)
        };
        self.suite.get_or_try_init(find).await.copied()
    }

    async fn run(&self, login: &Login, suite: &str, verb: &str) -> Result<String, BmcError> {
        stdout_of(&self.output(login, suite, verb).await?)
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

fn stdout_of(output: &Output) -> Result<String, BmcError> {
    if output.status.success() {
        return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
    }
    let said = String::from_utf8_lossy(&output.stderr);
    // It complains of a missing list of vendors' names on every call, which is irrelevant.
    let lines: Vec<&str> =
        said.lines().filter(|line| !line.is_empty() && !line.starts_with("IANA PEN")).collect();
    Err(failed(format!("ipmitool failed. Check the BMC's address and login: {}", lines.join("; "))))
}
