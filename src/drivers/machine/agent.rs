//! The far end of a lab host: serves one request under the host's lock, then exits.
//!
//! It runs the same shell functions as a real host, and adds what needs the supervisor.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::net::{IpAddr, TcpListener};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::scripts::{self, HostKind, OLD_EPOCH};
use super::supervisor::Unit;
use super::{Change, Swap, lab_figures, lab_log};
use crate::drivers::artifacts::Artifact;
use crate::drivers::files::{self, at};
use crate::drivers::ssh::{READ_SCRIPT, framed, script_error};
use crate::hostconf::host_report::Report;
use crate::hostconf::unit;
use crate::model::host::installed::Installed;
use crate::model::host::log::LogRequest;
use crate::model::host::machine::{Facts, ports, program_path};
use crate::model::host::patching::PatchState;
use crate::model::ids::Epoch;
use crate::model::program::Program;

pub const COMMAND: &str = "__lab-host";
const LOCK: &str = "host.lock";

/// A lab host's [`PatchState`], which only a reboot changes.
const BOOT: &str = "boot.json";
/// Where earlier releases kept the fences. It is read, and no longer written.
const OLD_EPOCHS: &str = "var/lib/quorate/epochs.json";

/// Why a host is off. The later variant wins, so starting the lab does not bring back a failed host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Outage {
    Stopped,
    Failed,
}

impl Outage {
    const ALL: [Self; 2] = [Self::Stopped, Self::Failed];

    fn flag(self) -> &'static str {
        match self {
            Self::Stopped => "stopped",
            Self::Failed => "failed",
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    Facts,
    Volume,
    Installed,
    Figures,
    PatchState,
    Log(Program, usize),
    Entries(LogRequest),
    Change { owner: String, epoch: Epoch, change: Change },
    PowerOff(Outage),
    PowerOn(Outage),
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Refusal {
    Off(String),
    OldEpoch,
    Failed(String),
}

impl From<io::Error> for Refusal {
    fn from(error: io::Error) -> Self {
        Self::Failed(error.to_string())
    }
}

/// This program again, with one of its hidden commands and none of the caller's environment.
pub fn own_command(command: &str, root: &Path) -> Command {
    let mut own = Command::new(own_binary());
    own.arg(command).arg(root).env_clear().current_dir("/").stdout(Stdio::null()).stderr(Stdio::null());
    own
}

fn own_binary() -> PathBuf {
    // The file may have been replaced by a newer version since this process started.
    let binary = std::env::current_exe().ok().filter(|path| path.exists());
    #[cfg(test)]
    let binary = binary.map(|tests| tests.with_file_name("../quorate"));
    binary.unwrap_or_else(|| format!("/proc/{}/exe", std::process::id()).into())
}

pub fn main(root: &Path) -> io::Result<()> {
    let (address, request) = serde_json::from_slice(io::read_to_string(io::stdin())?.as_bytes())?;
    Ok(serde_json::to_writer(io::stdout().lock(), &serve(root, address, request))?)
}

pub(super) fn serve(root: &Path, address: IpAddr, request: Request) -> Result<Value, Refusal> {
    if !root.is_absolute() {
        return Err(Refusal::Failed(format!("a lab host's folder must be an absolute path, not {root:?}")));
    }
    let lock = files::lock_file(&root.join(LOCK))?;
    lock.lock()?;
    let outage = Outage::ALL.into_iter().filter(|outage| root.join(outage.flag()).exists()).max();
    let units = Program::CONTROL_PLANE.map(|program| Unit { root, program });
    match (request, outage) {
        (Request::PowerOff(cause), _) => {
            // Every service is stopped whatever else fails: a full disk is when that matters most.
            let stops: Vec<_> = units.iter().rev().map(|unit| unit.stop(cause == Outage::Stopped)).collect();
            stops.into_iter().collect::<io::Result<()>>()?;
            // An empty file needs no room on the disk.
            files::lock_file(&root.join(cause.flag()))?;
        }
        (Request::PowerOn(ending), _) if outage > Some(ending) => {}
        (Request::PowerOn(_), _) => {
            for outage in Outage::ALL {
                files::if_present(fs::remove_file(root.join(outage.flag())))?;
            }
            units.iter().try_for_each(Unit::start_if_defined)?;
        }
        (_, Some(Outage::Failed)) => {
            return Err(Refusal::Off("it is powered off, or was failed with `quorate lab fail`".into()));
        }
        (_, Some(Outage::Stopped)) => return Err(Refusal::Off("the lab is stopped".into())),
        (Request::Facts, None) => return Ok(json!(facts(root, address, &units)?)),
        (Request::Volume, None) => return Ok(json!(Report(&run(root, "volume", None)?).volume())),
        (Request::Installed, None) => return Ok(json!(installed(root, &units)?)),
        (Request::Figures, None) => {
            let figures = lab_figures::read(root, &units)?;
            return Ok(json!((&figures, figures.cpu_ticks)));
        }
        (Request::PatchState, None) => return Ok(json!(patch_state(root)?)),
        (Request::Entries(request), None) => return Ok(json!(lab_log::read(&units, &request)?)),
        (Request::Log(program, lines), None) => return Ok(Unit { root, program }.log(lines)?.into()),
        (Request::Change { owner, epoch, change }, None) => apply(root, &owner, epoch, &change)?,
    }
    Ok(Value::Null)
}

/// Runs calls of the functions that a lab host has. As over SSH, the script travels on standard input.
fn run(root: &Path, calls: &str, input: Option<&Path>) -> Result<String, Refusal> {
    let script = framed(&format!("echo begun\n{}{calls}", scripts::lab_library()));
    let input: Box<dyn Read + Send> = match input {
        Some(path) => Box::new(File::open(path).map_err(at(path))?),
        None => Box::new(io::empty()),
    };
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", READ_SCRIPT]).env("host_folder", root).env("quorate", own_binary());
    let mut shell = shell.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    if let Some(mut stdin) = shell.stdin.take() {
        // A script may end without reading, and its status then says why.
        std::thread::spawn(move || io::copy(&mut script.as_bytes().chain(input), &mut stdin));
    }
    let output = shell.wait_with_output()?;
    match output.status.code() {
        // A shell that cannot read its script also exits with 0.
        Some(0) if output.stdout.starts_with(b"begun") => {
            Ok(String::from_utf8_lossy(&output.stdout).into_owned())
        }
        Some(OLD_EPOCH) => Err(Refusal::OldEpoch),
        _ => Err(Refusal::Failed(script_error(&String::from_utf8_lossy(&output.stderr)))),
    }
}

fn apply(root: &Path, owner: &str, epoch: Epoch, change: &Change) -> Result<(), Refusal> {
    let old_epochs: BTreeMap<String, Epoch> = files::read_json(&root.join(OLD_EPOCHS))?.unwrap_or_default();
    if old_epochs.get(owner).is_some_and(|newest| *newest > epoch) {
        return Err(Refusal::OldEpoch);
    }
    check(change).map_err(Refusal::Failed)?;
    let admit = scripts::admit(owner, epoch);
    if let Change::Install(artifact) = change {
        run(root, &admit, None)?;
        return Ok(install(&root.join(program_path(artifact.program, &artifact.pin)), artifact)?);
    }
    if let Change::Reboot(plan) = change {
        run(root, &admit, None)?;
        return Ok(reboot(root, plan)?);
    }
    let script = scripts::of(change, HostKind::Lab);
    run(root, &(admit + &script.calls), script.input).map(drop)
}

fn patch_state(root: &Path) -> io::Result<PatchState> {
    Ok(files::read_json(&root.join(BOOT))?.unwrap_or_default())
}

/// A lab host has no kernel, so its reboot is a restart of all its services.
fn reboot(root: &Path, plan: &str) -> io::Result<()> {
    let before = patch_state(root)?;
    if before.has_rebooted_for(plan) {
        return Ok(());
    }
    let units = Program::CONTROL_PLANE.map(|program| Unit { root, program });
    units.iter().rev().try_for_each(|unit| unit.stop(true))?;
    units.iter().try_for_each(Unit::start_if_defined)?;
    let reboot = Some((plan.to_owned(), before.boot_id));
    files::write_json(&root.join(BOOT), &PatchState { boot_id: plan.to_owned(), reboot, ..before })
}

/// Refuses a change that needs an operating system, or that names a path which could leave the folder.
fn check(change: &Change) -> Result<(), String> {
    let paths: Vec<&String> = match change {
        Change::PutFiles(files) => files.iter().map(|file| &file.path).collect(),
        Change::Swap(Swap { files, edits, removes, .. }) => files
            .iter()
            .map(|file| &file.path)
            .chain(removes)
            .chain(edits.iter().map(|edit| &edit.change.path))
            .collect(),
        Change::EditFiles(edits) | Change::RecordFiles(edits) => {
            edits.iter().map(|edit| &edit.change.path).collect()
        }
        Change::RemoveBuilds(paths) => paths.iter().collect(),
        Change::StageData(staging) => vec![&staging.tool],
        Change::RaiseFence | Change::Install(_) | Change::SwapData { .. } | Change::Reset { .. } => vec![],
        Change::EnsureService(_) | Change::StopService(_) | Change::StartService(_) => vec![],
        Change::Reboot(_) | Change::PutBack(_) | Change::Settle(_) | Change::RemoveServices(_) => vec![],
        _ => return Err("a lab host has no operating system to change".into()),
    };
    // The scripts split lists of paths into words, and expand patterns in them.
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "/._-".contains(c);
    match paths.into_iter().find(|path| path.contains("..") || !path.chars().all(is_plain)) {
        Some(path) => Err(format!("{path:?} is not a plain path inside the host's folder")),
        None => Ok(()),
    }
}

/// A real host is sent a copy. Here a link to the cache lets all hosts share one, on disk and in memory.
fn install(target: &Path, artifact: &Artifact) -> io::Result<()> {
    let partial = target.with_extension("partial");
    files::make_dir(target.parent().unwrap_or(target))?;
    files::if_present(fs::remove_file(&partial))?;
    // A file of the user's is copied, because they may overwrite it.
    if !artifact.cached || fs::hard_link(&artifact.path, &partial).is_err() {
        fs::copy(&artifact.path, &partial).map_err(at(&artifact.path))?;
        fs::set_permissions(&partial, fs::Permissions::from_mode(0o755))?;
    }
    if files::checksum(&partial)? != artifact.pin.sha256 {
        fs::remove_file(&partial)?;
        let path = artifact.path.display();
        return Err(io::Error::other(format!("{path} no longer has the checksum that the plan pins")));
    }
    fs::rename(&partial, target).map_err(at(target))?;
    // Renaming onto another link to the same file does nothing, and leaves both.
    files::if_present(fs::remove_file(&partial)).map(drop)
}

fn facts(root: &Path, address: IpAddr, units: &[Unit]) -> Result<Facts, Refusal> {
    let mut facts = Report(&run(root, "disk_facts", None)?).facts(address);
    for unit in units {
        facts.services.extend(unit.state()?.map(|state| (unit.program, state)));
        if !facts.is_running(unit.program) {
            let in_use = |port: &&u16| {
                TcpListener::bind((address, **port)).is_err_and(|e| e.kind() == io::ErrorKind::AddrInUse)
            };
            facts.taken_ports.extend(ports(unit.program).iter().filter(in_use));
        }
    }
    Ok(facts)
}

fn installed(root: &Path, units: &[Unit]) -> Result<Installed, Refusal> {
    let mut installed = Report(&run(root, &scripts::read_installed(), None)?).installed();
    installed.root = root.to_owned();
    for own in units {
        if let Some(state) = own.state()? {
            installed.texts.insert(unit::lab_path(own.program), unit::render(&state.definition));
        }
    }
    Ok(installed)
}
