//! A real host, over SSH and under systemd. Each request is the functions in `assets/host` and a call of one.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use jiff::Timestamp;

use super::scripts::{
    self, CHANGE, FIGURES, HostKind, INSTALLED, LOOK, LOOK_TIMEOUT, OLD_EPOCH, PORTS, PRELUDE, SYSTEM,
    Script, call,
};
use super::{Answer, Change, Machine, MachineError};
use crate::drivers::access::{Access, Fence, Fenced};
use crate::drivers::deadline;
use crate::drivers::route::Route;
use crate::drivers::ssh::{Link, SshError};
use crate::drivers::trace::Call;
use crate::hostconf::host_report::Report;
use crate::hostconf::{containerd, unit};
use crate::model::host::figures::Figures;
use crate::model::host::installed::Installed;
use crate::model::host::log::{LogBatch, LogRequest};
use crate::model::host::machine::{API_PORT, ETCD_CLIENT_PORT, Facts, Volume};
use crate::model::host::patching::PatchState;
use crate::model::host::system::{Runtime, System};
use crate::model::program::Program;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// Each file of containerd's configuration may import more.
const MAX_RUNTIME_FILES: usize = 64;
/// Less than the most output that is read from a script.
const MOST_LOG_BYTES: usize = 2 << 20;

pub struct RemoteHost {
    pub name: String,
    pub address: IpAddr,
    pub link: Arc<Link>,
}

fn failure(host: &str, error: SshError) -> MachineError {
    let host = host.to_owned();
    match error {
        SshError::Unreachable(why) | SshError::Slow(why) => MachineError::Unreachable { host, why },
        SshError::Failed { code: Some(OLD_EPOCH), .. } => Fenced.into(),
        SshError::Failed { said, .. } => MachineError::Failed { host, cause: said },
        error => MachineError::Refused { host, error },
    }
}

/// A script's error has what other programs said, so it is masked as their logs are.
async fn masked(link: &Arc<Link>, said: &str) -> String {
    match link.run(&format!("{PRELUDE}\n{LOOK}\nlist_secret_words"), None, LOOK_TIMEOUT).await {
        Ok(output) => Report(&output).secret_words().mask(said),
        Err(why) => format!(
            "a command failed, and its error is left out because it cannot be checked for secrets: {why}"
        ),
    }
}

/// Every script is safe to repeat, so one that is slow gets a second try.
async fn run(host: &str, link: &Arc<Link>, what: &str, script: Script<'_>) -> Result<String, MachineError> {
    let Script { library, calls, input, timeout } = script;
    let text = format!("{PRELUDE}\n{LOOK}\n{}\n{calls}", library.join("\n"));
    // A slow login has had its own second try.
    link.host_key().await.map_err(|error| failure(host, error))?;
    let call = Call::start(what, host);
    let mut result = link.run(&text, input, timeout).await;
    if matches!(result, Err(SshError::Slow(_))) {
        result = link.run(&text, input, timeout).await;
    }
    if let Err(SshError::Failed { said, .. }) = &mut result {
        *said = masked(link, said).await;
    }
    call.end(result).map_err(|error| failure(host, error))
}

impl RemoteHost {
    /// Runs calls that change nothing, and may use the functions in `library`.
    async fn look(&self, what: &str, library: &[&'static str], calls: &str) -> Result<String, MachineError> {
        run(&self.name, &self.link, what, Script::look(library, calls)).await
    }

    /// In containerd's own order, which is breadth first and reads no file twice.
    async fn read_imports(&self, runtime: &mut Runtime) -> Result<(), MachineError> {
        for next in 0..MAX_RUNTIME_FILES {
            let Some(patterns) = runtime.files.get(next).map(containerd::imports) else { break };
            if !patterns.is_empty() {
                let output = self.look("RuntimeFiles", &[SYSTEM], &call("runtime_files", patterns)).await?;
                for file in Report(&output).runtime_files() {
                    if runtime.files.iter().all(|known| known.path != file.path) {
                        runtime.files.push(file);
                    }
                }
            }
        }
        Ok(())
    }

    async fn survey_now(&self, access: Access) -> Result<Facts, MachineError> {
        // Logging in first keeps short the window in which the host's clock is read.
        self.link.host_key().await.map_err(|error| failure(&self.name, error))?;
        let before = Timestamp::now().as_second();
        let timing = if access == Access::ReadWrite { "fsync_time" } else { "" };
        let output = self.look("Survey", &[SYSTEM], &format!("system; facts; {timing}")).await?;
        let after = Timestamp::now().as_second();
        let report = Report(&output);
        let clock = report.clock().unwrap_or_default();
        // Asked again, since the script may have had to log in again.
        let host_key = self.link.host_key().await.map_err(|error| failure(&self.name, error))?;
        let clock_offset = clock.saturating_sub(clock.min(after).max(before));
        let mut system = System { host_key: Some(host_key), clock_offset, ..report.system() };
        self.read_imports(&mut system.runtime).await?;
        Ok(Facts { system: Some(Box::new(system)), ..report.facts(self.address) })
    }
}

impl Machine for RemoteHost {
    fn root(&self) -> &Path {
        Path::new("/")
    }

    fn route(&self) -> Route {
        Route::Either(self.link.clone())
    }

    fn facts(&self) -> Answer<'_, Facts> {
        async { Ok(Report(&self.look("Facts", &[], "facts").await?).facts(self.address)) }.boxed()
    }

    fn survey(&self, access: Access) -> Answer<'_, Facts> {
        self.survey_now(access).boxed()
    }

    fn volume(&self) -> Answer<'_, Volume> {
        async { Ok(Report(&self.look("Volume", &[], "volume").await?).volume()) }.boxed()
    }

    fn installed(&self) -> Answer<'_, Installed> {
        let calls = scripts::read_installed();
        async move { Ok(Report(&self.look("Installed", &[INSTALLED], &calls).await?).installed()) }.boxed()
    }

    fn figures(&self) -> Answer<'_, Figures> {
        async {
            Ok(Report(&self.look("Figures", &[SYSTEM, FIGURES], "figures").await?).figures(Timestamp::now()))
        }
        .boxed()
    }

    fn patch_state(&self) -> Answer<'_, PatchState> {
        async {
            let calls = "with_secret_words patch_state";
            let output = self.look("PatchState", &[SYSTEM, FIGURES, scripts::PATCH], calls).await?;
            let failed =
                || MachineError::Failed { host: self.name.clone(), cause: "it has no boot id".into() };
            Report(&output).patch_state().ok_or_else(failed)
        }
        .boxed()
    }

    fn log<'a>(&'a self, request: &'a LogRequest) -> Answer<'a, LogBatch> {
        // With --after-cursor, some versions skip an entry if the one at the cursor has been rotated away.
        let start = match &request.after {
            Some(cursor) => format!("--cursor={cursor}"),
            None => format!("--lines={}", request.tail),
        };
        let units = request.services.iter().map(|service| format!("--unit={}", unit::of(*service)));
        let calls =
            call("with_secret_words journal", [MOST_LOG_BYTES.to_string(), start].into_iter().chain(units));
        async move {
            let output = self.look("Journal", &[FIGURES], &calls).await?;
            let failed = |cause| MachineError::Failed { host: self.name.clone(), cause };
            let batch = Report(&output).journal(request).map_err(failed)?;
            Ok(LogBatch { is_cut: output.len() >= MOST_LOG_BYTES && batch.end != request.after, ..batch })
        }
        .boxed()
    }

    fn read<'a>(&'a self, path: &'a str) -> Answer<'a, Option<String>> {
        let calls = call("contents", [path]);
        async move { Ok(Some(self.look("Read", &[INSTALLED], &calls).await?).filter(|text| !text.is_empty())) }.boxed()
    }

    fn absent<'a>(&'a self, paths: &'a BTreeSet<String>) -> Answer<'a, BTreeSet<String>> {
        async {
            Ok(Report(&self.look("Absent", &[INSTALLED], &call("absent", paths.iter())).await?).absent())
        }
        .boxed()
    }

    fn said_by<'a>(&'a self, build: &'a str, arguments: &'a [String]) -> Answer<'a, String> {
        let run = call("timeout 30 env -i", [&format!("/{build}")].into_iter().chain(arguments));
        async move { self.look("Output", &[], &format!("{{ {run}}} </dev/null 2>&1 || true")).await }.boxed()
    }

    fn raw_log(&self, program: Program, lines: usize) -> Answer<'_, String> {
        let tail = call("with_secret_words unit_log", [unit::name(program), lines.to_string()]);
        async move { Ok(Report(&self.look("Log", &[], &tail).await?).log()) }.boxed()
    }

    fn closed_ports<'a>(&'a self, at: IpAddr, ports: &'a [u16]) -> Answer<'a, Vec<u16>> {
        let first = [deadline::of(CONNECT_TIMEOUT).as_secs().to_string(), at.to_string()];
        let tries = call("try_ports", first.into_iter().chain(ports.iter().map(ToString::to_string)));
        async move {
            let output = self.look("TryPorts", &[PORTS], &tries).await?;
            Ok(ports.iter().copied().filter(|port| !Report(&output).is_open(*port)).collect())
        }
        .boxed()
    }

    fn neighbour(&self, address: IpAddr) -> Answer<'_, Option<String>> {
        let question = call("who_has", [address.to_string(), API_PORT.to_string()]);
        async move { Ok(Report(&self.look("Neighbour", &[PORTS], &question).await?).neighbour()) }.boxed()
    }

    fn change<'a>(&'a self, fence: &'a Fence, change: Change) -> Answer<'a, ()> {
        async move {
            fence.check()?;
            let mut script = scripts::of(&change, HostKind::Real(self.address));
            script.library.insert(0, CHANGE);
            script.calls.insert_str(0, &scripts::admit(&fence.owner, fence.epoch));
            run(&self.name, &self.link, &format!("{change:?}"), script).await.map(drop)
        }
        .boxed()
    }
}

/// Where etcd listens on a host in kubeadm's layout, then its CA, a client certificate and the client's key.
pub async fn etcd_access(host: &str, link: &Arc<Link>) -> Result<(SocketAddr, [String; 3]), MachineError> {
    const CALLS: &str = "listeners; cd /etc/kubernetes/pki/etcd
        for file in ca.crt healthcheck-client.crt healthcheck-client.key; do echo ::file; cat $file; done";
    let output = run(host, link, "EtcdAccess", Script::look(&[], CALLS)).await?;
    let failed = |cause: &str| MachineError::Failed { host: host.to_owned(), cause: cause.to_owned() };
    let parts: Vec<&str> = output.split("::file\n").collect();
    let [listeners, ca, certificate, key] = parts[..] else {
        return Err(failed("its certificates cannot be read"));
    };
    let report = Report(listeners);
    let on_port = report.listeners().filter(|at| at.port() == ETCD_CLIENT_PORT);
    let best = on_port.min_by_key(|at| at.ip().is_loopback());
    let mut at = best.ok_or_else(|| failed("nothing listens on port 2379"))?;
    if at.ip().is_unspecified() {
        at.set_ip([127, 0, 0, 1].into());
    }
    Ok((at, [ca, certificate, key].map(str::to_owned)))
}
