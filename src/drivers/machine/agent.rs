//! The far end of a lab host: serves one request under the host's lock, then exits.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, TcpListener};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{fs, io};

use serde::{Deserialize, Serialize};
use serde_json::{Value, to_value};

use super::supervisor::Unit;
use super::{Change, restore, roll};
use crate::drivers::artifacts::Artifact;
use crate::drivers::files::{self, at};
use crate::model::host::machine::{
    CONFIG_DIR, ETCD_DATA_DIR, ETCD_LOG_DIR, ETCD_MARKER, Facts, PROGRAM_DIR, STATE_DIR, Volume, ports,
    program_path,
};
use crate::model::ids::{Epoch, Uid};
use crate::model::program::Program;

pub const COMMAND: &str = "__lab-host";
const LOCK: &str = "host.lock";

const EPOCHS: &str = "var/lib/quorate/epochs.json";

/// Why a host is off, in rising order: starting the lab does not bring back a failed host.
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

#[derive(Serialize, Deserialize)]
pub enum Request {
    Facts,
    Volume,
    Installed,
    Log(Program, usize),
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
    // The file may have been replaced by a newer build since this process started.
    let program = std::env::current_exe().ok().filter(|path| path.exists());
    #[cfg(test)]
    let program = program.map(|tests| tests.with_file_name("../quorate"));
    let mut own = Command::new(program.unwrap_or_else(|| PathBuf::from("/proc/self/exe")));
    own.arg(command).arg(root).env_clear().current_dir("/").stdout(Stdio::null()).stderr(Stdio::null());
    own
}

pub fn main(root: &Path) -> io::Result<()> {
    let (address, request) = serde_json::from_slice(io::read_to_string(io::stdin())?.as_bytes())?;
    Ok(serde_json::to_writer(io::stdout().lock(), &serve(root, address, request))?)
}

fn serve(root: &Path, address: IpAddr, request: Request) -> Result<Value, Refusal> {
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
        (Request::Facts, None) => {
            return Ok(to_value(facts(root, address, &units)?).map_err(io::Error::from)?);
        }
        (Request::Volume, None) => return Ok(to_value(volume(root)?).map_err(io::Error::from)?),
        (Request::Installed, None) => {
            return Ok(to_value(roll::installed(root, &units)?).map_err(io::Error::from)?);
        }
        (Request::Log(program, lines), None) => return Ok(Unit { root, program }.log(lines)?.into()),
        (Request::Change { owner, epoch, change }, None) => {
            admit(root, owner, epoch)?;
            apply(root, change)?;
        }
    }
    Ok(Value::Null)
}

/// Refuses an engine older than the newest that this host has heard from.
fn admit(root: &Path, owner: String, epoch: Epoch) -> Result<(), Refusal> {
    let path = root.join(EPOCHS);
    let mut epochs: BTreeMap<String, Epoch> = files::read_json(&path)?.unwrap_or_default();
    match epochs.insert(owner, epoch) {
        Some(newest) if newest > epoch => Err(Refusal::OldEpoch),
        Some(newest) if newest == epoch => Ok(()),
        _ => Ok(files::write_json(&path, &epochs)?),
    }
}

fn apply(root: &Path, change: Change) -> io::Result<()> {
    match change {
        Change::RaiseFence => Ok(()),
        Change::PutFiles(list) => {
            list.iter().try_for_each(|file| files::write(&root.join(&file.path), file.contents.as_bytes()))
        }
        Change::Install(artifact) => {
            install(&root.join(program_path(artifact.program, &artifact.pin)), &artifact)
        }
        Change::EnsureService(service) => {
            let unit = Unit { root, program: service.program };
            unit.define(&service)?;
            unit.start_if_defined()
        }
        Change::StopService(program) => Unit { root, program }.wind_down(),
        Change::StartService(program) => Unit { root, program }.start_if_defined(),
        Change::Swap(swap) => roll::swap(root, swap),
        Change::PutBack(program) => roll::put_back(&Unit { root, program }),
        Change::Settle(program) => roll::settle(root, program),
        Change::RemoveBuilds(paths) => {
            paths.iter().try_for_each(|path| files::if_present(fs::remove_file(root.join(path))).map(drop))
        }
        Change::RemoveServices(programs) => programs.into_iter().try_for_each(|program| {
            let unit = Unit { root, program };
            unit.remove().and_then(|()| roll::forget(&unit))
        }),
        Change::StageData(staging) => restore::stage(root, staging),
        Change::SwapData { token, marker } => restore::swap(root, &token, &marker),
        Change::Reset { owner, stays } => reset(root, &owner, stays),
        _ => Err(io::Error::other("a host of the lab has no operating system to change")),
    }
}

fn reset(root: &Path, owner: &Uid, stays: bool) -> io::Result<()> {
    match volume(root)? {
        Volume::Empty => {}
        Volume::Marked { marker, .. } if marker.cluster_uid == *owner => {}
        _ => return Ok(()),
    }
    Program::CONTROL_PLANE.into_iter().rev().try_for_each(|program| Unit { root, program }.remove())?;
    // Earlier releases set a copy of the keys aside with the data.
    let earlier = files::entries(&root.join(STATE_DIR).join("set-aside"))?;
    let mut doomed =
        Vec::from_iter(earlier.iter().filter(|aside| aside.is_dir()).map(|aside| aside.join("kubernetes")));
    doomed.extend([root.join(CONFIG_DIR), restore::staging(root)]);
    doomed.extend((!stays).then(|| root.join(PROGRAM_DIR)));
    for folder in doomed {
        files::if_present(fs::remove_dir_all(&folder)).map_err(at(&folder))?;
    }
    set_aside(root, ETCD_DATA_DIR, "etcd")
}

pub(super) fn set_aside(root: &Path, from: &str, to: &str) -> io::Result<()> {
    if !root.join(from).try_exists()? {
        return Ok(());
    }
    let now = jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%.3fZ");
    let to = root.join(STATE_DIR).join(format!("set-aside/{now}/{to}"));
    files::make_dir(to.parent().unwrap_or(root))?;
    fs::rename(root.join(from), to)
}

fn install(target: &Path, artifact: &Artifact) -> io::Result<()> {
    let partial = target.with_extension("partial");
    files::make_dir(target.parent().unwrap_or(target))?;
    files::if_present(fs::remove_file(&partial))?;
    // A link lets all hosts share one copy in memory. A file of the user's is copied: they may overwrite it.
    if !artifact.cached || fs::hard_link(&artifact.path, &partial).is_err() {
        fs::copy(&artifact.path, &partial).map_err(at(&artifact.path))?;
        fs::set_permissions(&partial, fs::Permissions::from_mode(0o755))?;
    }
    if files::checksum(&partial)? != artifact.pin.sha256 {
        fs::remove_file(&partial)?;
        return Err(io::Error::other(format!(
            "{} no longer has the checksum that the plan pins",
            artifact.path.display()
        )));
    }
    fs::rename(&partial, target).map_err(at(target))?;
    // Renaming onto another link to the same file does nothing, and leaves both.
    files::if_present(fs::remove_file(&partial)).map(drop)
}

fn facts(root: &Path, address: IpAddr, units: &[Unit]) -> io::Result<Facts> {
    let mut facts = Facts { volume: volume(root)?, ..Facts::default() };
    for dir in [CONFIG_DIR, PROGRAM_DIR] {
        list_files(root, &root.join(dir), &mut facts.files)?;
    }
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

fn list_files(root: &Path, dir: &Path, found: &mut BTreeSet<String>) -> io::Result<()> {
    for path in files::entries(dir)? {
        if path.is_dir() {
            list_files(root, &path, found)?;
        } else {
            found.insert(path.strip_prefix(root).unwrap_or(&path).display().to_string());
        }
    }
    Ok(())
}

fn volume(root: &Path) -> io::Result<Volume> {
    let is_litter = |path: &PathBuf| {
        path.file_name()
            .is_some_and(|name| name == "lost+found" || name.to_string_lossy().starts_with(files::UNFINISHED))
    };
    if files::entries(&root.join(ETCD_DATA_DIR))?.iter().all(is_litter) {
        return Ok(Volume::Empty);
    }
    let marker = files::if_present(fs::read(root.join(ETCD_MARKER)))?;
    Ok(match marker.and_then(|bytes| serde_json::from_slice(&bytes).ok()) {
        Some(marker) => {
            Volume::Marked { marker, has_data: !files::entries(&root.join(ETCD_LOG_DIR))?.is_empty() }
        }
        None => Volume::Unmarked,
    })
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;
    use crate::drivers::machine::HostFile;
    use crate::model::ids::Digest;
    use crate::model::program::Pin;

    fn ask(root: &Path, request: Request) -> Result<Value, Refusal> {
        serve(root, Ipv4Addr::new(127, 201, 7, 1).into(), request)
    }

    fn change(root: &Path, epoch: u32, change: Change) -> Result<Value, Refusal> {
        ask(root, Request::Change { owner: "fleet/edge".into(), epoch: Epoch(epoch), change })
    }

    #[test]
    fn a_host_refuses_an_engine_older_than_one_it_has_seen() {
        let root = tempfile::tempdir().unwrap();
        let put =
            |epoch, text: &str| change(root.path(), epoch, Change::PutFiles(vec![HostFile::new("f", text)]));
        put(1, "first").unwrap();
        change(root.path(), 2, Change::RaiseFence).unwrap();
        assert_eq!(put(1, "late"), Err(Refusal::OldEpoch));
        assert_eq!(fs::read_to_string(root.path().join("f")).unwrap(), "first");
        put(2, "second").unwrap();
    }

    #[test]
    fn a_reset_leaves_the_data_and_no_key_of_now_or_before() {
        let root = tempfile::tempdir().unwrap();
        let data = "var/lib/quorate/set-aside/earlier/etcd/member/snap/db";
        let paths = [
            "etc/kubernetes/pki/ca.key",
            "etc/kubernetes/previous/etcd/%etc%kubernetes%pki%etcd%peer.key",
            "var/lib/etcd/.quorate-unfinished-restore/data/member/snap/db",
            "var/lib/quorate/set-aside/earlier/kubernetes/pki/ca.key",
            data,
        ];
        change(root.path(), 1, Change::PutFiles(paths.map(|path| HostFile::new(path, "x")).into())).unwrap();
        change(root.path(), 1, Change::Reset { owner: Uid("ours".into()), stays: true }).unwrap();
        let mut left = BTreeSet::new();
        list_files(root.path(), root.path(), &mut left).unwrap();
        left.retain(|path| fs::read(root.path().join(path)).unwrap() == b"x");
        assert_eq!(Vec::from_iter(left), [data]);
    }

    #[test]
    fn starting_the_lab_leaves_a_failed_host_off() {
        let root = tempfile::tempdir().unwrap();
        for request in [
            Request::PowerOff(Outage::Failed),
            Request::PowerOff(Outage::Stopped),
            Request::PowerOn(Outage::Stopped),
        ] {
            ask(root.path(), request).unwrap();
        }
        assert!(matches!(ask(root.path(), Request::Facts), Err(Refusal::Off(_))));
        ask(root.path(), Request::PowerOn(Outage::Failed)).unwrap();
        assert!(ask(root.path(), Request::Facts).is_ok());
    }

    #[test]
    fn a_build_that_changed_since_the_plan_is_not_installed() {
        let root = tempfile::tempdir().unwrap();
        let path = root.path().join("etcd");
        fs::write(&path, "swapped").unwrap();
        let pin = Pin { version: Program::Etcd.default_version(), sha256: Digest::of(b"approved") };
        let refusal = change(
            root.path(),
            1,
            Change::Install(Artifact { program: Program::Etcd, pin, path, cached: false }),
        );
        assert!(matches!(refusal, Err(Refusal::Failed(why)) if why.contains("checksum")));
        assert!(facts(root.path(), Ipv4Addr::LOCALHOST.into(), &[]).unwrap().files.is_empty());
    }

    #[test]
    fn data_without_a_readable_marker_is_not_empty() {
        let root = tempfile::tempdir().unwrap();
        files::write(&root.path().join(ETCD_DATA_DIR).join(files::UNFINISHED), b"{").unwrap();
        assert_eq!(volume(root.path()).unwrap(), Volume::Empty);
        files::write(&root.path().join(ETCD_MARKER), b"{").unwrap();
        assert_eq!(volume(root.path()).unwrap(), Volume::Unmarked);
    }
}
