//! A real host, over SSH and under systemd. Each request is the functions in `assets/host` and a call of one.

use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use jiff::Timestamp;

use super::scripts::{self, CHANGE, INSTALLED, LOOK, PORTS, PRELUDE, SYSTEM, call};
use super::{Change, Machine, MachineError};
use crate::drivers::access::{Access, Fence, Fenced};
use crate::drivers::deadline;
use crate::drivers::route::Route;
use crate::drivers::ssh::{Link, SshError};
use crate::hostconf::desired::text_paths;
use crate::hostconf::host_report::Report;
use crate::hostconf::{containerd, unit};
use crate::model::host::installed::{Installed, credential_paths};
use crate::model::host::machine::{API_PORT, ETCD_CLIENT_PORT, Facts, Volume};
use crate::model::host::system::{Runtime, System};
use crate::model::ids::Digest;
use crate::model::program::Program;

/// What `admit` exits with.
const OLD_EPOCH: i32 = 75;
const TO_LOOK: Duration = Duration::from_secs(60);
const TO_CONNECT: Duration = Duration::from_secs(3);
/// Of containerd's configuration, which may import more.
const MOST_FILES: usize = 64;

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

async fn look(host: &str, link: &Arc<Link>, calls: &str) -> Result<String, MachineError> {
    run(host, link, &format!("{PRELUDE}\n{LOOK}\n{calls}"), None, TO_LOOK).await
}

/// Every script is safe to repeat, so one that is slow gets a second try.
async fn run(
    host: &str,
    link: &Arc<Link>,
    script: &str,
    input: Option<&Path>,
    limit: Duration,
) -> Result<String, MachineError> {
    // A slow login has had its own second try.
    link.host_key().await.map_err(|error| failure(host, error))?;
    match link.run(script, input, limit).await {
        Err(SshError::Slow(_)) => link.run(script, input, limit).await,
        settled => settled,
    }
    .map_err(|error| failure(host, error))
}

impl RemoteHost {
    async fn look(&self, calls: &str) -> Result<String, MachineError> {
        look(&self.name, &self.link, calls).await
    }

    /// In containerd's own order, which is breadth first and reads no file twice.
    async fn read_imports(&self, runtime: &mut Runtime) -> Result<(), MachineError> {
        for next in 0..MOST_FILES {
            let Some(patterns) = runtime.files.get(next).map(containerd::imports) else { break };
            if !patterns.is_empty() {
                let output = self.look(&format!("{SYSTEM}\n{}", call("runtime_files", patterns))).await?;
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
        // After the login, which would widen the window that the clock is read in.
        self.link.host_key().await.map_err(|error| failure(&self.name, error))?;
        let before = Timestamp::now().as_second();
        let timing = if access == Access::ReadWrite { "fsync_time" } else { "" };
        let output = self.look(&format!("{SYSTEM}\nsystem; facts; {timing}")).await?;
        let (report, after) = (Report(&output), Timestamp::now().as_second());
        let clock = report.clock().unwrap_or_default();
        // Asked again, since the look may have had to log in anew.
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

    fn facts(&self) -> BoxFuture<'_, Result<Facts, MachineError>> {
        async { Ok(Report(&self.look("facts").await?).facts(self.address)) }.boxed()
    }

    fn survey(&self, access: Access) -> BoxFuture<'_, Result<Facts, MachineError>> {
        self.survey_now(access).boxed()
    }

    fn volume(&self) -> BoxFuture<'_, Result<Volume, MachineError>> {
        async { Ok(Report(&self.look("volume").await?).volume()) }.boxed()
    }

    fn installed(&self) -> BoxFuture<'_, Result<Installed, MachineError>> {
        let (texts, credentials) = (call("texts", text_paths()), call("credentials", credential_paths()));
        async move {
            Ok(Report(&self.look(&format!("{INSTALLED}\n{texts}{credentials}drop_ins")).await?).installed())
        }
        .boxed()
    }

    fn read<'a>(&'a self, path: &'a str) -> BoxFuture<'a, Result<Option<String>, MachineError>> {
        let calls = format!("{INSTALLED}\n{}", call("contents", [path]));
        async move { Ok(Some(self.look(&calls).await?).filter(|text| !text.is_empty())) }.boxed()
    }

    fn said_by<'a>(
        &'a self,
        build: &'a str,
        arguments: &'a [String],
    ) -> BoxFuture<'a, Result<String, MachineError>> {
        let run = call("timeout 30 env -i", [&format!("/{build}")].into_iter().chain(arguments));
        async move { self.look(&format!("{{ {run}}} </dev/null 2>&1 || true")).await }.boxed()
    }

    fn raw_log(&self, program: Program, lines: usize) -> BoxFuture<'_, Result<String, MachineError>> {
        let tail = call("unit_log", [unit::name(program), lines.to_string()]);
        async move { self.look(&tail).await }.boxed()
    }

    fn closed_ports<'a>(
        &'a self,
        at: IpAddr,
        ports: &'a [u16],
    ) -> BoxFuture<'a, Result<Vec<u16>, MachineError>> {
        let first = [deadline::of(TO_CONNECT).as_secs().to_string(), at.to_string()];
        let tries = call("try_ports", first.into_iter().chain(ports.iter().map(ToString::to_string)));
        async move {
            let output = self.look(&format!("{PORTS}\n{tries}")).await?;
            Ok(ports.iter().copied().filter(|port| !Report(&output).is_open(*port)).collect())
        }
        .boxed()
    }

    fn neighbour(&self, address: IpAddr) -> BoxFuture<'_, Result<Option<String>, MachineError>> {
        let question = call("who_has", [address.to_string(), API_PORT.to_string()]);
        async move { Ok(Report(&self.look(&format!("{PORTS}\n{question}")).await?).neighbour()) }.boxed()
    }

    fn change<'a>(&'a self, fence: &'a Fence, change: Change) -> BoxFuture<'a, Result<(), MachineError>> {
        async move {
            fence.check()?;
            let admit =
                call("admit", [Digest::of(fence.owner.as_bytes()).short(), fence.epoch.0.to_string()]);
            let (calls, input, limit) = scripts::of(&change, self.address);
            let script = format!("{PRELUDE}\n{LOOK}\n{CHANGE}\n{admit}{calls}");
            run(&self.name, &self.link, &script, input, limit).await.map(drop)
        }
        .boxed()
    }
}

/// Where etcd listens on a host in kubeadm's layout, and its authority, a client certificate and that one's key.
pub async fn etcd_access(host: &str, link: &Arc<Link>) -> Result<(SocketAddr, [String; 3]), MachineError> {
    const CALLS: &str = "listeners; cd /etc/kubernetes/pki/etcd
        for file in ca.crt healthcheck-client.crt healthcheck-client.key; do echo ::file; cat $file; done";
    let output = look(host, link, CALLS).await?;
    let failed = |cause: &str| MachineError::Failed { host: host.to_owned(), cause: cause.to_owned() };
    let parts: Vec<&str> = output.split("::file\n").collect();
    let [listeners, authority, certificate, key] = parts[..] else {
        return Err(failed("its certificates cannot be read"));
    };
    let report = Report(listeners);
    let on_port = report.listeners().filter(|at| at.port() == ETCD_CLIENT_PORT);
    let mut at = on_port
        .min_by_key(|at| at.ip().is_loopback())
        .ok_or_else(|| failed("nothing listens on port 2379"))?;
    if at.ip().is_unspecified() {
        at.set_ip([127, 0, 0, 1].into());
    }
    Ok((at, [authority, certificate, key].map(str::to_owned)))
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::io::{Read, Write};
    use std::net::{TcpListener, TcpStream};
    use std::process::{Command, Stdio};

    use super::scripts::{RESET, ROLL};
    use super::*;

    #[test]
    fn a_write_that_finds_no_room_fails_and_leaves_the_old_file() {
        for calls in [r#"put "$1" new && commit"#, r#"put "$1" new; commit"#, r#"publish "$1" new"#] {
            let folder = tempfile::tempdir().unwrap();
            let file = folder.path().join("marker");
            fs::write(&file, "old").unwrap();
            // No file may grow, and the signal for trying is ignored.
            let script =
                format!("{PRELUDE}\n{LOOK}\n{CHANGE}\ntrap '' XFSZ; ulimit -f 0\n{calls}\necho went on");
            let ran = Command::new("sh").args(["-c", &script, "sh"]).arg(&file).output().unwrap();
            assert_eq!((ran.status.code(), &ran.stdout[..]), (Some(1), &b""[..]), "{calls}");
            assert!(String::from_utf8_lossy(&ran.stderr).contains("is the disk full?"));
            assert_eq!(fs::read_to_string(file).unwrap(), "old");
        }
    }

    #[test]
    fn a_key_that_was_put_and_not_committed_goes_however_the_script_ends() {
        for ending in ["false", "exit 75", "kill -HUP $$", "kill -TERM $$", "kill -PIPE $$"] {
            let folder = tempfile::tempdir().unwrap();
            let calls = r#"temporary=$(mktemp -d "$1/XXXXXX"); put "$1/ca.key" secret; ls -A "$1" | wc -l"#;
            let script = format!("{PRELUDE}\n{LOOK}\n{CHANGE}\n{calls}\n{ending}\ncommit");
            let ran = Command::new("sh").args(["-c", &script, "sh"]).arg(folder.path()).output().unwrap();
            let code = if ending == "exit 75" { OLD_EPOCH } else { 1 };
            assert_eq!((ran.status.code(), &ran.stdout[..]), (Some(code), &b"2\n"[..]), "{ending}");
            assert_eq!(folder.path().read_dir().unwrap().count(), 0, "{ending}");
        }
    }

    #[test]
    fn a_kubelet_with_folders_of_its_own_loses_its_secrets_and_nothing_else() {
        let host = tempfile::tempdir().unwrap();
        let secrets =
            ["data/pods/1/volumes/token", "my certs/kubelet-client-2026.pem", "my certs/kubelet.key"];
        let others = ["data/photos/cat", "my certs/web.key"];
        for path in secrets.iter().chain(&others) {
            crate::drivers::files::write(&host.path().join(path), b"x").unwrap();
        }
        let flags = [("root-dir", "data"), ("cert-dir", "my certs")]
            .map(|(flag, folder)| format!("--{flag}={}", host.path().join(folder).display()));
        let record = serde_json::json!({"program": "kubelet", "arguments": flags});
        fs::write(host.path().join("record"), record.to_string()).unwrap();
        // The second note is that of a reset that is tried again.
        let script = format!(
            r#"{PRELUDE}
            {LOOK}
            {CHANGE}
            {RESET}
            originals=$1/originals
            note_kubelet_folders "$1/record"; rm "$1/record"; note_kubelet_folders "$1/record"
            erase_kubelet_folders"#
        );
        let ran = Command::new("sh").args(["-c", &script, "sh"]).arg(host.path()).output().unwrap();
        assert!(ran.status.success(), "{ran:?}");
        let exists = |path: &str| host.path().join(path).exists();
        assert_eq!((secrets.map(exists), others.map(exists)), ([false; 3], [true; 2]));
    }

    /// What the file holds after `change` and a put-back on a full disk, and what systemd was told.
    fn put_back_after(change: &str) -> (String, String) {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("unit"), "old").unwrap();
        let script = format!(
            r#"{PRELUDE}
            {ROLL}
            cd "$1"; rolling=$PWD/rolling; systemctl() {{ printf '%s ' "$1"; }}
            keep etcd "$PWD/unit"; {change}
            trap '' XFSZ; ulimit -f 0
            put_back etcd quorate-etcd.service"#
        );
        let ran = Command::new("sh").args(["-c", &script, "sh"]).arg(folder.path()).output().unwrap();
        assert!(ran.status.success() && !folder.path().join("rolling/etcd").exists(), "{ran:?}");
        (fs::read_to_string(folder.path().join("unit")).unwrap(), String::from_utf8(ran.stdout).unwrap())
    }

    #[test]
    fn a_put_back_needs_no_room_and_stops_only_what_was_changed() {
        for (change, told) in [
            ("echo new >unit", "stop daemon-reload start "),
            ("rm unit", "stop daemon-reload start "),
            (":", "daemon-reload start "),
            // The swap found no room to keep anything, and a put-back was cut off before the start.
            ("rm rolling/etcd/*", "daemon-reload start "),
            ("ln -f rolling/etcd/* unit", "daemon-reload start "),
        ] {
            assert_eq!(put_back_after(change), ("old".into(), told.into()), "{change}");
        }
    }

    #[test]
    fn an_empty_record_changes_nothing_that_is_said_of_another_service() {
        let records = tempfile::tempdir().unwrap();
        let etcd = r#"{"program": "etcd", "executable": "e", "arguments": []}"#;
        fs::write(records.path().join("quorate-etcd.service"), etcd).unwrap();
        fs::write(records.path().join("quorate-kubelet.service"), "").unwrap();
        let script = format!(
            r#"{PRELUDE}
            {LOOK}
            systemctl() {{ printf 'Id=quorate-etcd.service\nActiveState=inactive\n\nId=quorate-kubelet.service\nActiveState=active'; }}
            echo listens 00000000:280A
            service_states "$1""#
        );
        let ran = Command::new("sh").args(["-c", &script, "sh"]).arg(records.path()).output().unwrap();
        let facts = Report(&String::from_utf8(ran.stdout).unwrap()).facts([192, 0, 2, 1].into());
        assert!(!facts.services[&Program::Etcd].running);
        assert_eq!((facts.unrecorded, facts.taken_ports), (vec![Program::Kubelet], vec![]));
    }

    #[test]
    fn a_port_that_opens_or_closes_while_services_are_read_is_left_out() {
        let listen = || TcpListener::bind("127.0.0.1:0").unwrap();
        let (lasting, closing) = (listen(), listen());
        let script = format!("{PRELUDE}\n{LOOK}\nhold() {{ echo; read -r _; }}\nlisteners_through hold");
        let mut shell = Command::new("sh")
            .args(["-c", &script])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        shell.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        let opening = listen();
        let addresses = [&lasting, &closing, &opening].map(|socket| socket.local_addr().unwrap());
        drop(closing);
        // Another test's child has a copy until it has started.
        while TcpStream::connect(addresses[1]).is_ok() {}
        shell.stdin.take().unwrap().write_all(b"\n").unwrap();
        let report = String::from_utf8(shell.wait_with_output().unwrap().stdout).unwrap();
        let listed = Vec::from_iter(Report(&report).listeners());
        assert_eq!(addresses.map(|address| listed.contains(&address)), [true, false, false]);
    }
}
