//! What systemd would do for a lab host: keep a service running, apart from whoever started it.
//!
//! A service runs exactly while its lock file is locked. The supervisor and the program both hold
//! that lock as their standard input and share a process group, so a recycled process id is never
//! taken for the service, and neither can keep running unnoticed.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime};

use rustix::process::{Pid, Signal, kill_process_group, setsid};
use serde::{Deserialize, Serialize};

use super::agent::own_command;
use crate::drivers::files::{self, at};
use crate::hostconf::unit;
use crate::model::host::machine::{Service, ServiceState};
use crate::model::program::Program;
use crate::parse::log_cause::EXIT_NOTE;
use crate::parse::secret_words::SecretWords;

pub const COMMAND: &str = "__lab-service";
const RESTART_DELAY: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(10);
const GRACE: Duration = Duration::from_secs(2);
/// A log past this size is set aside at the service's next start.
const LOG_LIMIT: u64 = 16 << 20;

#[derive(Serialize, Deserialize)]
struct Running {
    group: i32,
    exits: u32,
}

/// One service of one lab host. Callers hold the host's lock.
pub struct Unit<'a> {
    pub root: &'a Path,
    pub program: Program,
}

impl Unit<'_> {
    fn file(&self, dir: &str, extension: &str) -> PathBuf {
        self.root.join(dir).join(format!("{}.{extension}", self.program))
    }

    fn definition_file(&self) -> PathBuf {
        self.root.join(unit::lab_path(self.program))
    }

    fn running_file(&self) -> PathBuf {
        self.file("run", "json")
    }

    pub fn log_file(&self) -> PathBuf {
        self.file("var/log", "log")
    }

    fn running(&self) -> io::Result<Option<Running>> {
        files::read_json(&self.running_file())
    }

    /// The service's lock, if it is not running.
    fn try_lock(&self) -> io::Result<Option<File>> {
        files::make_dir(&self.root.join("run"))?;
        let lock = files::lock_file(&self.file("run", "lock"))?;
        match lock.try_lock() {
            Ok(()) => Ok(Some(lock)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    fn is_running(&self) -> io::Result<bool> {
        Ok(self.file("run", "lock").try_exists()? && self.try_lock()?.is_none())
    }

    pub fn state(&self) -> io::Result<Option<ServiceState>> {
        let Some(definition) = files::read_json(&self.definition_file())? else { return Ok(None) };
        let exits = self.running()?.map_or(0, |running| running.exits);
        Ok(Some(ServiceState { definition, running: self.is_running()?, exits }))
    }

    /// The process group of a service that runs, and when its program was last started.
    pub fn group(&self) -> io::Result<Option<(i32, SystemTime)>> {
        let Some(Running { group, .. }) = self.running()? else { return Ok(None) };
        Ok(self.is_running()?.then_some((group, self.running_file().metadata()?.modified()?)))
    }

    pub fn start_if_defined(&self) -> io::Result<()> {
        if !self.definition_file().try_exists()? {
            return Ok(());
        }
        let Some(lock) = self.try_lock()? else { return Ok(()) };
        files::if_present(fs::remove_file(self.running_file()))?;
        let request = format!("supervise {}", unit::name(self.program));
        own_command(COMMAND, self.root).arg(request).stdin(lock).spawn()?;
        if within(TIMEOUT, || Ok(self.running()?.is_some()))? {
            return Ok(());
        }
        Err(io::Error::other(format!("the supervisor of {} did not start", self.program)))
    }

    /// Only etcd keeps state, so only etcd is given time to finish, and only on an orderly stop.
    pub fn stop(&self, orderly: bool) -> io::Result<()> {
        self.end((orderly && self.program == Program::Etcd).then_some(GRACE))
    }

    fn end(&self, grace: Option<Duration>) -> io::Result<()> {
        let graceful = grace.map(|grace| (Signal::TERM, grace));
        for (signal, limit) in graceful.into_iter().chain([(Signal::KILL, TIMEOUT)]) {
            if !self.is_running()? {
                return Ok(());
            }
            // Group 1 would mean every process there is.
            if let Some(Running { group: group @ 2.., .. }) = self.running()?
                && let Some(group) = Pid::from_raw(group)
            {
                // It may have ended by itself just now. The lock tells either way.
                let _ = kill_process_group(group, signal);
            }
            if within(limit, || Ok(!self.is_running()?))? {
                return Ok(());
            }
        }
        Err(io::Error::other(format!("{} is still running after SIGKILL", self.program)))
    }

    pub fn log(&self, lines: usize) -> io::Result<String> {
        let Some(mut log) = files::if_present(File::open(self.log_file()))? else { return Ok(String::new()) };
        let start = log.metadata()?.len().saturating_sub((lines as u64).saturating_mul(1024));
        log.seek(SeekFrom::Start(start))?;
        let mut bytes = Vec::new();
        log.read_to_end(&mut bytes)?;
        let text = String::from_utf8_lossy(&bytes);
        // Half a line could be half a secret, which nothing would recognise.
        let whole = Vec::from_iter(text.lines().skip(usize::from(start > 0)));
        Ok(self.secret_words()?.mask(&whole[whole.len().saturating_sub(lines)..].join("\n")))
    }

    /// As `list_secret_words` in `look.sh`.
    pub fn secret_words(&self) -> io::Result<SecretWords> {
        let stored = files::if_present(fs::read_to_string(self.root.join("var/lib/quorate/secret-words")))?;
        Ok(SecretWords::from_stored(&stored.unwrap_or_default()))
    }

    fn open_log(&self) -> io::Result<File> {
        let path = self.log_file();
        files::make_dir(&self.root.join("var/log"))?;
        if path.metadata().is_ok_and(|metadata| metadata.len() > LOG_LIMIT) {
            fs::rename(&path, path.with_extension("log.old"))?;
        }
        File::options().create(true).append(true).open(&path).map_err(at(&path))
    }
}

fn within(limit: Duration, mut holds: impl FnMut() -> io::Result<bool>) -> io::Result<bool> {
    let start = Instant::now();
    while !holds()? {
        if start.elapsed() > limit {
            return Ok(false);
        }
        sleep(Duration::from_millis(5));
    }
    Ok(true)
}

/// `request` is a verb and a unit's name, as `systemctl` takes them.
pub fn main(root: &Path, request: &str) -> io::Result<()> {
    let unknown = || io::Error::other(format!("a lab host cannot {request}"));
    let (verb, name) = request.split_once(' ').ok_or_else(unknown)?;
    let program = Program::CONTROL_PLANE.into_iter().find(|program| unit::name(*program) == name);
    let unit = Unit { root, program: program.ok_or_else(unknown)? };
    match verb {
        "start" => unit.start_if_defined(),
        "stop" => unit.end(Some(TIMEOUT)),
        "restart" => unit.end(Some(TIMEOUT)).and_then(|()| unit.start_if_defined()),
        "kill" => unit.stop(true),
        "supervise" => supervise(&unit),
        _ => Err(unknown()),
    }
}

/// Runs a service again and again, until it is killed or its definition is gone.
fn supervise(unit: &Unit) -> io::Result<()> {
    let name = unit.program;
    // A session of its own outlives the terminal.
    let mut running = Running { group: setsid()?.as_raw_pid(), exits: 0 };
    while let Some(service) = files::read_json::<Service>(&unit.definition_file())? {
        files::write_json(&unit.running_file(), &running)?;
        let mut log = unit.open_log()?;
        if let Some(missing) = service.requires.filter(|path| !Path::new(path).exists()) {
            return writeln!(log, "quorate: {name} was not started, because {missing} is missing");
        }
        let mut command = Command::new(&service.executable);
        match command.args(&service.arguments).stdout(log.try_clone()?).stderr(log.try_clone()?).status() {
            Ok(status) => writeln!(log, "{}{name}{}{status}", EXIT_NOTE[0], EXIT_NOTE[1])?,
            Err(error) => writeln!(log, "quorate: {name} could not be run: {error}")?,
        }
        running.exits += 1;
        sleep(RESTART_DELAY);
    }
    Ok(())
}
