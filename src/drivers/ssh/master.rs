//! One open connection, which scripts and tunnels share.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};
use tokio::sync::{Mutex, Semaphore};
use tokio::time::timeout;

use super::SshError;
use super::target::{Resolved, Target, not_started, ssh};
use crate::drivers::deadline;
use crate::drivers::scratch::Scratch;
use crate::drivers::trace::Call;
use crate::model::host::ssh::HostKey;

const LOGIN_DEADLINE: Duration = Duration::from_secs(25);
const TO_CONNECT: Duration = Duration::from_secs(10);
const BETWEEN_KEEPALIVES: Duration = Duration::from_secs(5);
/// sshd allows ten sessions on a connection, and one holds it open.
const SESSIONS: usize = 6;
pub const SEEN: &str = "seen";
const MOST_OUTPUT: u64 = 4 << 20;
/// How the lines of ssh's log start that do not explain a failure.
const ROUTINE_LINES: [&str; 6] =
    ["debug", "OpenSSH_", "Warning: Permanently", "Authenticated", "Transferred", "Bytes per"];
const OPTIONS: [&str; 15] = [
    "BatchMode=yes",
    "ServerAliveCountMax=3",
    "ControlMaster=yes",
    "ControlPersist=no",
    "LogLevel=DEBUG1",
    "FingerprintHash=sha256",
    "UpdateHostKeys=no",
    "CheckHostIP=no",
    // The key is compared with the pin just after the login, so the login must forward nothing to the host.
    "ForwardAgent=no",
    "ForwardX11=no",
    "GSSAPIDelegateCredentials=no",
    "ClearAllForwardings=yes",
    "PermitLocalCommand=no",
    "RemoteCommand=none",
    "RequestTTY=no",
];

// Every login shell reads these commands alike: they are words in single quotes, with no backslash.
/// Ends when this process does, however it dies, because its standard input then closes.
const HOLD: &str = "sh -c 'echo; echo ::open; exec cat >/dev/null'";
/// Runs its argument as root.
const AS_ROOT: &str = r#"sh -c 'echo; echo "::user $(id -un)"; [ "$(id -u)" = 0 ] || exec sudo -n sh -c "$0"; exec sh -c "$0"'"#;
/// Runs a script that is [`framed`] on standard input, and leaves the rest of the input to the script.
pub const READ_SCRIPT: &str = r#"read -r n; eval "$(dd bs="$n" count=1 iflag=fullblock 2>/dev/null)""#;
const BEGIN: &str = "\n::begin\n";

pub struct Master {
    pub host_key: HostKey,
    child: std::sync::Mutex<Child>,
    dir: Scratch,
    sessions: Semaphore,
    forwards: Mutex<BTreeMap<SocketAddr, SocketAddr>>,
}

pub fn local(error: std::io::Error) -> SshError {
    SshError::Unreachable(format!("ssh could not be set up on this machine: {error}"))
}

/// As a value in ssh's options, where `%` would expand and a space would end it.
pub fn quoted(path: &Path) -> String {
    format!("\"{}\"", path.display().to_string().replace('%', "%%"))
}

pub fn last_lines(text: &str, count: usize) -> String {
    let lines: Vec<&str> = text.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    let joined = lines[lines.len().saturating_sub(count)..].join("; ");
    let start = &joined[..joined.floor_char_boundary(600)];
    // Half a word could be half a secret, which nothing would recognise.
    start
        .rsplit_once([' ', '"', ',', ':'])
        .filter(|_| start != joined)
        .map_or(start, |(whole, _)| whole)
        .to_owned()
}

/// A script with its length before it. It is in braces, so that none of it runs if it is cut short.
pub fn framed(script: &str) -> String {
    let script = format!("{{\n{script}\n}}");
    format!("{}\n{script}", script.len())
}

pub fn script_error(stderr: &str) -> String {
    let said = last_lines(stderr, 4);
    if said.is_empty() { "a command failed without printing an error".into() } else { said }
}

/// The first such line is ssh's own: nothing that a server sends can start a line of this log.
fn shown_key(log: &str) -> Option<HostKey> {
    let line = log.lines().find_map(|line| line.strip_prefix("debug1: Server host "))?;
    let mut words = line.split([' ', ',', '\r']).skip(1);
    let kind = words.next()?.trim_end_matches("-cert-v01@openssh.com");
    format!("{kind} {}", words.next()?).parse().ok()
}

/// Asks the host for the pinned kind of key first.
pub fn algorithms(pin: &HostKey) -> String {
    let kind = if pin.kind() == "ssh-rsa" { "rsa-sha2-512,rsa-sha2-256" } else { pin.kind() };
    format!("HostKeyAlgorithms=^{kind}")
}

/// A new key goes into `seen`. The user's own files are read and never written.
fn key_options(target: &Target, resolved: &Resolved, seen: &Path) -> Vec<String> {
    let accept = "StrictHostKeyChecking=accept-new".to_owned();
    match &target.pin {
        Some(pin) => {
            let only_seen = format!("UserKnownHostsFile={}", quoted(seen));
            vec![accept, only_seen, "GlobalKnownHostsFile=none".into(), algorithms(pin)]
        }
        None if target.inventory.is_none() => vec!["StrictHostKeyChecking=yes".into()],
        None => {
            let own = resolved.setting("userknownhostsfile").filter(|files| *files != "none");
            vec![accept, format!("UserKnownHostsFile={} {}", quoted(seen), own.unwrap_or_default())]
        }
    }
}

impl Master {
    pub async fn open(target: &Target, resolved: &Resolved) -> Result<Self, SshError> {
        Call::start("SSH login", &resolved.destination).end(Self::log_in(target, resolved).await)
    }

    async fn log_in(target: &Target, resolved: &Resolved) -> Result<Self, SshError> {
        let dir = Scratch::folder().map_err(local)?;
        let [socket, log, errors, seen] = ["socket", "log", "errors", SEEN].map(|name| dir.path().join(name));
        let mut command = target.command();
        let own = [
            format!("ControlPath={}", quoted(&socket)),
            format!("ConnectTimeout={}", deadline::of(TO_CONNECT).as_secs()),
            format!("ServerAliveInterval={}", deadline::of(BETWEEN_KEEPALIVES).as_secs()),
        ];
        let own = own.into_iter().chain(key_options(target, resolved, &seen));
        command.args(OPTIONS.map(str::to_owned).into_iter().chain(own).map(|option| format!("-o{option}")));
        command.arg("-E").arg(&log).args(["--", &resolved.destination, HOLD]);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(File::create(&errors).map_err(local)?);
        let mut child = command.spawn().map_err(not_started)?;

        let stdout = child.stdout.take().ok_or_else(|| SshError::Unreachable("ssh has no output".into()))?;
        let opened = async {
            let mut lines = BufReader::new(stdout.take(MOST_OUTPUT)).split(b'\n');
            while let Ok(Some(line)) = lines.next_segment().await {
                if line == b"::open" {
                    return true;
                }
            }
            false
        };
        let limit = deadline::of(LOGIN_DEADLINE);
        let opened = timeout(limit, opened).await;
        let read = |path: &PathBuf| String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned();
        let log = read(&log);
        let shown = shown_key(&log);
        if target.pin.is_some() && shown.is_some() && shown != target.pin {
            return Err(SshError::KeyChanged { shown, is_pinned: true });
        }
        match (opened, shown) {
            (Ok(true), Some(host_key)) => {
                let sessions = Semaphore::new(SESSIONS);
                Ok(Self { host_key, child: child.into(), dir, sessions, forwards: Mutex::default() })
            }
            (_, shown) if log.contains("REMOTE HOST IDENTIFICATION HAS CHANGED") => {
                Err(SshError::KeyChanged { shown, is_pinned: false })
            }
            (Err(_), _) => {
                Err(SshError::Slow(format!("the login did not finish within {}s", limit.as_secs())))
            }
            _ => {
                let is_routine = |line: &str| ROUTINE_LINES.iter().any(|start| line.starts_with(start));
                let said: Vec<&str> = log.lines().filter(|line| !is_routine(line)).collect();
                let why = last_lines(&format!("{}\n{}", read(&errors), said.join("\n")), 3);
                // The host accepted the connection, so it is up.
                let is_slow = why.contains("timed out during banner exchange");
                Err(if is_slow { SshError::Slow(why) } else { SshError::Unreachable(why) })
            }
        }
    }

    /// Closes the connection and returns its folder. After a pinned login, [`SEEN`] there is a known_hosts file with that key alone.
    pub fn close(self) -> Scratch {
        self.dir
    }

    pub fn is_open(&self) -> bool {
        self.child.lock().is_ok_and(|mut child| matches!(child.try_wait(), Ok(None)))
    }

    /// It reads no configuration, and cannot fall back to a connection of its own.
    fn client(&self) -> Command {
        // The log is only needed for the login, and would grow for as long as a console is open.
        let _ = File::create(self.dir.path().join("log"));
        let mut command = ssh();
        let socket = format!("-oControlPath={}", quoted(&self.dir.path().join("socket")));
        command.args(["-F", "/dev/null", "-oProxyCommand=false", "-oBatchMode=yes", "-T", &socket]);
        command
    }

    /// Runs a script as root. It and `input` travel on standard input, so no command line shows either.
    pub async fn run(&self, script: &str, input: impl AsyncRead + Unpin) -> Result<String, SshError> {
        let _session = self.sessions.acquire().await;
        let mut command = self.client();
        command.args(["host", &format!("{AS_ROOT} '{READ_SCRIPT}'")]);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().map_err(not_started)?;
        let script = framed(&format!("printf '{BEGIN}'\n{script}"));
        let stdin = child.stdin.take();
        let send = async {
            // A script may end without reading, and its status then says why.
            let mut stdin = stdin?;
            tokio::io::copy(&mut script.as_bytes().chain(input), &mut stdin).await.ok()?;
            stdin.shutdown().await.ok()
        };
        let (_, stdout, stderr) = tokio::join!(send, drain(child.stdout.take()), drain(child.stderr.take()));
        let code = child.wait().await.map_err(local)?.code();
        let said = script_error(&stderr);
        let user = stdout.lines().find_map(|line| line.strip_prefix("::user "));
        match (code, stdout.split_once(BEGIN), user) {
            (Some(0), Some((_, output)), _) => Ok(output.to_owned()),
            (Some(255) | None, ..) => Err(SshError::Unreachable("the connection was lost".into())),
            (_, None, Some(user)) if user != "root" && said.contains("sudo") => {
                Err(SshError::NoSudo { user: user.to_owned(), why: said })
            }
            _ => Err(SshError::Failed { code, said }),
        }
    }

    /// A port on this machine's loopback that leads to `to`, as the host sees it.
    pub async fn forward(&self, to: SocketAddr) -> Result<SocketAddr, SshError> {
        let mut forwards = self.forwards.lock().await;
        if let Some(open) = forwards.get(&to) {
            return Ok(*open);
        }
        let free = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).and_then(|listener| listener.local_addr());
        let free = free.map_err(local)?;
        let call = Call::start("SSH tunnel", to);
        let mut command = self.client();
        command.args(["-Oforward", &format!("-L{free}:{to}"), "host"]);
        let output = command.output().await.map_err(not_started)?;
        if !output.status.success() {
            return call
                .end(Err(SshError::Unreachable(last_lines(&String::from_utf8_lossy(&output.stderr), 2))));
        }
        call.end(Ok(*forwards.entry(to).or_insert(free)))
    }
}

async fn drain(stream: Option<impl AsyncRead + Unpin>) -> String {
    let mut bytes = Vec::new();
    if let Some(stream) = stream {
        // What was read before an error is still worth showing.
        let _ = stream.take(MOST_OUTPUT).read_to_end(&mut bytes).await;
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_certificate_counts_as_its_key_and_a_banner_counts_for_nothing() {
        let log = "debug1: kex_exchange_identification: banner line 0: debug1: Server host key: ssh-rsa SHA256:forged\r\n\
            debug1: Server host certificate: ssh-ed25519-cert-v01@openssh.com SHA256:a+b/c, serial 1\r\n";
        assert_eq!(shown_key(log).unwrap().to_string(), "ssh-ed25519 SHA256:a+b/c");
    }
}
