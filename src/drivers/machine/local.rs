//! A lab host: a folder and a loopback address.
//!
//! Each request runs in a short process of its own (see [`super::agent`]), as a command over SSH would.
//! An engine that is killed or suspended therefore never leaves a host locked or half changed.

use std::collections::BTreeSet;
use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use futures::FutureExt;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;

use super::agent::{self, Outage, Refusal, Request};
use super::{Answer, Change, Machine, MachineError};
use crate::drivers::access::{Fence, Fenced, Writable};
use crate::drivers::artifacts::said_by;
use crate::drivers::shell::Shell;
use crate::drivers::trace::Call;
use crate::drivers::{deadline, files};
use crate::model::host::figures::Figures;
use crate::model::host::installed::Installed;
use crate::model::host::log::{LogBatch, LogRequest};
use crate::model::host::machine::{Facts, Volume};
use crate::model::host::patching::PatchState;
use crate::model::ids::{HostId, Uid};
use crate::model::program::Program;

const IDENTITY_FILE: &str = "host.json";
const TIMEOUT: Duration = Duration::from_secs(60);
const RESTORE_TIMEOUT: Duration = Duration::from_mins(45);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Identity {
    pub id: HostId,
    pub uid: Uid,
    pub address: IpAddr,
}

#[derive(Debug)]
pub struct LocalHost {
    root: PathBuf,
    pub identity: Identity,
}

impl LocalHost {
    pub fn create(_: Writable, root: PathBuf, identity: Identity) -> io::Result<Self> {
        files::write_json(&root.join(IDENTITY_FILE), &identity)?;
        Ok(Self { root, identity })
    }

    pub fn open(root: PathBuf) -> io::Result<Option<Self>> {
        if !root.is_dir() {
            return Ok(None);
        }
        Ok(files::read_json(&root.join(IDENTITY_FILE))?.map(|identity| Self { root, identity }))
    }

    /// A host known only by its folder, which is enough to power it off.
    pub fn unidentified(root: PathBuf) -> Self {
        let id = HostId::new("", root.file_name().unwrap_or_default().to_string_lossy());
        Self { root, identity: Identity { id, uid: Uid::default(), address: Ipv4Addr::LOCALHOST.into() } }
    }

    /// Ends every process of the host, and leaves it unreachable.
    pub async fn power_off(&self, _: Writable, outage: Outage) -> Result<(), MachineError> {
        self.ask(&Request::PowerOff(outage)).await
    }

    /// Starts the host's services, unless it is off for a more serious reason than `ending`.
    pub async fn power_on(&self, _: Writable, ending: Outage) -> Result<(), MachineError> {
        self.ask(&Request::PowerOn(ending)).await
    }

    /// The user's own shell, in the host's folder.
    pub fn shell(&self, writable: Writable) -> Shell {
        let program = std::env::var_os("SHELL").filter(|program| !program.is_empty());
        let mut command = std::process::Command::new(program.unwrap_or_else(|| "sh".into()));
        command.current_dir(&self.root);
        Shell::new(writable, format!("the folder of lab host {}", self.identity.id.name), command, None)
    }

    async fn ask<T: DeserializeOwned>(&self, request: &Request) -> Result<T, MachineError> {
        let host = self.identity.id.name.clone();
        let is_restore = matches!(request, Request::Change { change: Change::StageData(_), .. });
        let limit = deadline::of(if is_restore { RESTORE_TIMEOUT } else { TIMEOUT });
        let call = Call::start(format!("{request:?}"), &host);
        let reply = match tokio::time::timeout(limit, self.exchange(request)).await {
            Ok(reply) => reply.unwrap_or_else(|error| Err(Refusal::Failed(error.to_string()))),
            Err(_) => Err(Refusal::Off(format!("no answer within {}s", limit.as_secs()))),
        };
        call.end(reply.map_err(|refusal| match refusal {
            Refusal::Off(why) => MachineError::Unreachable { host, why },
            Refusal::OldEpoch => Fenced.into(),
            Refusal::Failed(cause) => MachineError::Failed { host, cause },
        }))
    }

    async fn exchange<T: DeserializeOwned>(&self, request: &Request) -> io::Result<Result<T, Refusal>> {
        let mut command = tokio::process::Command::from(agent::own_command(agent::COMMAND, &self.root));
        // Some systems, such as NixOS, keep the scripts' tools outside the usual folders.
        let path = std::env::var("PATH").unwrap_or_default();
        command.env("PATH", format!("/usr/bin:/bin:{path}").trim_end_matches(':'));
        // Its own process group keeps Ctrl-C and Ctrl-Z away from it. Keys travel on standard input only.
        let mut child = command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        if let Some(mut stdin) = child.stdin.take() {
            stdin.write_all(&serde_json::to_vec(&(self.identity.address, request))?).await?;
        }
        let output = child.wait_with_output().await?;
        let silent = || format!("the lab's helper process exited without a response ({})", output.status);
        serde_json::from_slice(&output.stdout).map_err(|_| io::Error::other(silent()))
    }
}

impl Machine for LocalHost {
    fn root(&self) -> &Path {
        &self.root
    }

    fn facts(&self) -> Answer<'_, Facts> {
        async { self.ask(&Request::Facts).await }.boxed()
    }

    fn volume(&self) -> Answer<'_, Volume> {
        async { self.ask(&Request::Volume).await }.boxed()
    }

    fn installed(&self) -> Answer<'_, Installed> {
        async { self.ask(&Request::Installed).await }.boxed()
    }

    fn figures(&self) -> Answer<'_, Figures> {
        async {
            let (figures, cpu_ticks) = self.ask(&Request::Figures).await?;
            Ok(Figures { cpu_ticks, ..figures })
        }
        .boxed()
    }

    fn patch_state(&self) -> Answer<'_, PatchState> {
        async { self.ask(&Request::PatchState).await }.boxed()
    }

    fn log<'a>(&'a self, request: &'a LogRequest) -> Answer<'a, LogBatch> {
        async move { self.ask(&Request::Entries(request.clone())).await }.boxed()
    }

    fn absent<'a>(&'a self, paths: &'a BTreeSet<String>) -> Answer<'a, BTreeSet<String>> {
        async { Ok(paths.iter().filter(|path| !Path::new(path).exists()).cloned().collect()) }.boxed()
    }

    fn said_by<'a>(&'a self, build: &'a str, arguments: &'a [String]) -> Answer<'a, String> {
        async move { Ok(said_by(&self.root.join(build), arguments).await) }.boxed()
    }

    fn raw_log(&self, program: Program, lines: usize) -> Answer<'_, String> {
        async move { self.ask(&Request::Log(program, lines)).await }.boxed()
    }

    fn change<'a>(&'a self, fence: &'a Fence, change: Change) -> Answer<'a, ()> {
        async move {
            fence.check()?;
            self.ask(&Request::Change { owner: fence.owner.clone(), epoch: fence.epoch, change }).await
        }
        .boxed()
    }
}
