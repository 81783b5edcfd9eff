//! Finds the etcd and Kubernetes binaries: in a named folder, the cache, PATH, conda-forge, then the releases.

pub mod bundle;
mod cache;
mod conda;
mod flags;
mod helm;
mod images;
mod release;
mod runtime;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Output, Stdio};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use futures::future::join_all;
use jiff::civil::Date;
use serde::{Deserialize, Serialize};

use self::cache::Cache;
pub use self::flags::said_by;
pub use self::release::download_small;
use super::files;
use super::trace::Call;
use crate::model::ids::Digest;
use crate::model::lifecycle;
use crate::model::program::{Architecture, Pin, Pins, Product, Program, Version};
use crate::model::releases::{self, Minor};
use crate::model::spec::Versions;
use crate::model::text::size;

pub const KUBERNETES_RELEASES: &str = "https://dl.k8s.io/release";
pub const ETCD_RELEASES: &str = "https://github.com/etcd-io/etcd/releases/download";
/// containerd, runc and the CNI plugins are each at `OWNER/PROJECT/releases/download` below it.
pub const RUNTIME_RELEASES: &str = "https://github.com";
pub const HELM_RELEASES: &str = "https://get.helm.sh";

#[derive(Clone, Debug)]
pub struct Sources {
    pub folder: Option<PathBuf>,
    pub cache: PathBuf,
    pub path: Vec<PathBuf>,
    pub kubernetes_releases: String,
    pub etcd_releases: String,
    pub runtime_releases: String,
    pub helm_releases: String,
}

/// A binary on this machine, whose checksum has just been read.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Artifact {
    pub program: Program,
    pub pin: Pin,
    pub path: PathBuf,
    pub cached: bool,
}

pub type Artifacts = BTreeMap<Program, Artifact>;

pub fn pins(artifacts: &Artifacts) -> Pins {
    artifacts.iter().map(|(program, artifact)| (*program, artifact.pin)).collect()
}

/// Is told what is being fetched and, for a download, the bytes so far and in all.
pub type Progress<'a> = &'a (dyn Fn(&str, Option<(u64, u64)>) + Sync);

/// Progress as a line that changes at most five times in a download.
pub fn describe_progress(what: &str, bytes: Option<(u64, u64)>) -> String {
    match bytes {
        Some((done, total @ 1..)) => format!("{what}: {}% of {}", done * 4 / total * 25, size(total)),
        _ => what.to_owned(),
    }
}

/// Whether to accept an etcd older than the version that its project recommends for production.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OldEtcd {
    Refused,
    /// As in the lab, or with `versions.allowOldEtcd`.
    Accepted,
}

/// What a version must be, where nothing names one.
#[derive(Clone, Copy)]
pub struct Standard {
    pub old_etcd: OldEtcd,
    /// Set for real hosts. Outside the named folder, only a release that is maintained on this day is taken.
    pub maintained_on: Option<Date>,
}

impl Standard {
    pub const ANY: Self = Self { old_etcd: OldEtcd::Accepted, maintained_on: None };

    pub fn for_real_hosts(allows_old_etcd: bool) -> Self {
        let old_etcd = if allows_old_etcd { OldEtcd::Accepted } else { OldEtcd::Refused };
        Self { old_etcd, maintained_on: Some(lifecycle::date(jiff::Timestamp::now())) }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("no usable {wanted} was found:\n  {}\n{remedy}", .tried.join("\n  "))]
pub struct NotFound {
    wanted: String,
    tried: Vec<String>,
    remedy: String,
}

#[derive(Clone, Copy)]
struct Want {
    program: Program,
    version: Option<Version>,
    sha256: Option<Digest>,
    standard: Standard,
    architecture: Architecture,
}

impl Want {
    fn wants_maintained_etcd(&self) -> bool {
        self.program == Program::Etcd && self.standard.old_etcd == OldEtcd::Refused
    }

    /// The oldest version and the newest minor that are taken if none is named.
    fn unnamed_range(&self) -> (Version, Minor) {
        let product = self.program.product();
        let [oldest, newest] = releases::known_minors(product);
        let default = releases::default_version(product);
        let first = |minor| Version::new(oldest.0, minor, 0);
        match (product, self.standard.maintained_on) {
            (Product::Kubernetes, Some(today)) => {
                let is_maintained = |version: &Version| !lifecycle::has_ended(product, *version, today);
                let maintained = (oldest.1..default.minor).map(first).find(is_maintained);
                (maintained.unwrap_or(first(default.minor)), newest)
            }
            (Product::Etcd, Some(_)) if self.wants_maintained_etcd() => {
                let patched = releases::etcd_denial_of_service(first(default.minor));
                (patched.map_or(first(default.minor), |(_, patched)| patched), Minor::of(default))
            }
            _ if self.wants_maintained_etcd() => (first(default.minor), newest),
            _ => (first(oldest.1), newest),
        }
    }

    /// A binary for another architecture cannot be run, so the file beside it says what it is.
    async fn version_of(&self, path: &Path) -> io::Result<Version> {
        if self.architecture == Architecture::NATIVE {
            return reported_version(self.program, path).await;
        }
        version_beside(path)
    }

    fn check_version(&self, version: Version) -> io::Result<()> {
        let product = self.program.product();
        let (oldest, newest) = self.unnamed_range();
        let by_name = |why: &str| format!("it is {version}, {why}; name it in {} to use it", product.field());
        let why = match (self.version, releases::etcd_floor_missed(version)) {
            (Some(wanted), _) if wanted != version => format!("it is {version}"),
            _ if !product.accepts(version) => format!("it is {version}, outside {}", product.known_range()),
            (_, Some(floor)) if self.wants_maintained_etcd() => {
                format!("it is {version}, older than {floor}; versions.allowOldEtcd accepts that")
            }
            (None, _) if version.line() < oldest.line() => by_name("which is no longer maintained"),
            (None, _) if version < oldest => by_name(&format!("which lacks the security fix of {oldest}")),
            (None, _) if Minor::of(version) > newest && self.standard.maintained_on.is_some() => {
                by_name(&format!("and no version after {newest} is used by default"))
            }
            _ => return Ok(()),
        };
        Err(io::Error::other(why))
    }

    /// Takes the file at `path` if it is what is wanted. A file that misses a pinned checksum is never run.
    async fn examine(&self, path: &Path) -> io::Result<Artifact> {
        let path = path.canonicalize()?;
        check_architecture(&path, self.architecture)?;
        let sha256 = verify(&path, self.sha256).await?;
        let version = match (self.sha256, self.version) {
            (Some(_), Some(version)) => version,
            _ => self.version_of(&path).await?,
        };
        self.check_version(version)?;
        Ok(Artifact { program: self.program, pin: Pin { version, sha256 }, path, cached: false })
    }
}

fn version_beside(path: &Path) -> io::Result<Version> {
    let beside = path.with_extension(bundle::VERSION_EXTENSION);
    std::fs::read_to_string(&beside).map_err(files::at(&beside))?.trim().parse().map_err(io::Error::other)
}

/// Only an ELF binary states its architecture.
fn check_architecture(path: &Path, architecture: Architecture) -> io::Result<()> {
    let mut header = Vec::new();
    std::fs::File::open(path)?.take(20).read_to_end(&mut header)?;
    let machine = if architecture == Architecture::Amd64 { [0x3e, 0] } else { [0xb7, 0] };
    if header.starts_with(b"\x7fELF") && !header.ends_with(&machine) {
        return Err(io::Error::other(format!("it is not built for {architecture}")));
    }
    Ok(())
}

/// The file's checksum, unless another is expected.
async fn verify(path: &Path, expected: Option<Digest>) -> io::Result<Digest> {
    let path = path.to_owned();
    let sha256 = files::blocking(move || checksum(&path)).await?;
    if let Some(other) = expected.filter(|expected| *expected != sha256) {
        return Err(io::Error::other(format!("its checksum is {}, not {}", sha256.short(), other.short())));
    }
    Ok(sha256)
}

/// A file is read once for a plan and its run, unless it has changed. Hosts check it again as it arrives.
fn checksum(path: &Path) -> io::Result<Digest> {
    type Revision = (u64, u64, u64, i64, i64);
    static KNOWN: Mutex<BTreeMap<Revision, Digest>> = Mutex::new(BTreeMap::new());
    let about = path.metadata().map_err(files::at(path))?;
    let revision = (about.dev(), about.ino(), about.len(), about.ctime(), about.ctime_nsec());
    let known = || KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(sum) = known().get(&revision) {
        return Ok(*sum);
    }
    let sum = files::checksum(path)?;
    // Time stamps are coarse, so a file that was only just written could change and keep its own.
    if about.ctime() + 2 < jiff::Timestamp::now().as_second() {
        known().insert(revision, sum);
    }
    Ok(sum)
}

async fn reported_version(program: Program, path: &Path) -> io::Result<Version> {
    let arguments: &[&str] = match program {
        Program::Kubectl => &["version", "--client"],
        Program::Etcdctl | Program::Etcdutl => &["version"],
        _ => &["--version"],
    };
    let output = output_of(path, arguments).await?;
    let text = String::from_utf8_lossy(&output.stdout);
    let version = text.split_whitespace().find_map(|word| word.parse().ok());
    version.ok_or_else(|| io::Error::other("it does not report a plain release version"))
}

async fn output_of(path: &Path, arguments: &[&str]) -> io::Result<Output> {
    let mut command = tokio::process::Command::new(path);
    // With no environment, a wrapper around kubectl finds no cluster to ask for its version.
    command.args(arguments).env_clear().stdin(Stdio::null()).kill_on_drop(true);
    let run = async {
        loop {
            match command.output().await {
                // A file just written stays busy while another thread's child has yet to exec.
                Err(error) if error.kind() == io::ErrorKind::ExecutableFileBusy => {
                    tokio::task::yield_now().await
                }
                other => return other,
            }
        }
    };
    tokio::time::timeout(Duration::from_secs(20), run).await?
}

impl Sources {
    /// Picks binaries for this machine.
    pub async fn choose(
        &self,
        programs: &[Program],
        mut versions: Versions,
        old_etcd: OldEtcd,
        progress: Progress<'_>,
    ) -> Result<Artifacts, NotFound> {
        let standard = Standard { old_etcd, maintained_on: None };
        let found =
            self.choose_for(Architecture::NATIVE, programs, &mut versions, standard, progress).await?;
        let newer = Product::ALL.map(|product| lifecycle::newer_than_known(product, versions.of(product)?));
        for notice in newer.into_iter().flatten() {
            progress(&format!("warning: {}", notice.detail), None);
        }
        Ok(found)
    }

    /// The first Kubernetes binary found sets the version of the rest, which is stored in `versions`.
    pub async fn choose_for(
        &self,
        architecture: Architecture,
        programs: &[Program],
        versions: &mut Versions,
        standard: Standard,
        progress: Progress<'_>,
    ) -> Result<Artifacts, NotFound> {
        let mut artifacts = Artifacts::new();
        // The checksums are read in parallel, so that the loop below finds them cached.
        let folders = self.folders(architecture).into_iter();
        let at_hand =
            folders.flat_map(|folder| programs.iter().map(move |program| folder.join(program.name())));
        join_all(at_hand.map(|path| files::blocking(move || checksum(&path))).collect::<Vec<_>>()).await;
        for &program in programs {
            let version = if program.is_etcds() { &mut versions.etcd } else { &mut versions.kubernetes };
            let want = Want { program, version: *version, sha256: None, standard, architecture };
            let artifact = self.find(want, progress).await?;
            *version = Some(artifact.pin.version);
            artifacts.insert(program, artifact);
        }
        Ok(artifacts)
    }

    /// Finds exactly these binaries for this machine.
    pub async fn pinned(&self, pins: &Pins, progress: Progress<'_>) -> Result<Artifacts, NotFound> {
        self.pinned_for(Architecture::NATIVE, pins, progress).await
    }

    pub async fn pinned_for(
        &self,
        architecture: Architecture,
        pins: &Pins,
        progress: Progress<'_>,
    ) -> Result<Artifacts, NotFound> {
        let mut artifacts = Artifacts::new();
        for (&program, pin) in pins {
            // The floor was applied when the pin was chosen.
            let (version, sha256) = (Some(pin.version), Some(pin.sha256));
            let want = Want { program, version, sha256, standard: Standard::ANY, architecture };
            artifacts.insert(program, self.find(want, progress).await?);
        }
        Ok(artifacts)
    }

    /// In the named folder, each architecture may have one of its own. The top is for this machine's.
    fn folders(&self, architecture: Architecture) -> Vec<PathBuf> {
        let Some(top) = &self.folder else { return Vec::new() };
        let mut folders = vec![top.join(architecture.to_string())];
        folders.retain(|own| own.is_dir());
        if architecture == Architecture::NATIVE {
            folders.push(top.clone());
        }
        folders
    }

    fn cache_for(&self, architecture: Architecture) -> Cache {
        let is_native = architecture == Architecture::NATIVE;
        Cache(if is_native { self.cache.clone() } else { self.cache.join(architecture.to_string()) })
    }

    async fn find(&self, want: Want, progress: Progress<'_>) -> Result<Artifact, NotFound> {
        let name = want.program.name();
        let cache = self.cache_for(want.architecture);
        let mut tried = Vec::new();
        let mut attempt = |source: &str, result: io::Result<Artifact>| {
            result.map_err(|error| tried.push(format!("{source}: {error}"))).ok()
        };

        for path in self.folders(want.architecture).iter().map(|folder| folder.join(name)) {
            // What is in the named folder is the user's choice, whatever its age.
            let standard = Standard { maintained_on: None, ..want.standard };
            let result = Want { standard, ..want }.examine(&path).await;
            if let Err(error) = &result {
                progress(&format!("not using {}: {error}", path.display()), None);
            }
            if let Some(found) = attempt(&path.display().to_string(), result) {
                return Ok(found);
            }
        }
        if let Some(found) = attempt("the cache", cache.find(want).await) {
            return Ok(found);
        }
        for path in self.on_path(name, want.architecture) {
            if let Some(found) = attempt(&path.display().to_string(), want.examine(&path).await) {
                return Ok(found);
            }
        }
        if let Some(tool) = self.conda() {
            let call = Call::start(format!("download {name}"), "conda-forge");
            let fetched = call.end(conda::fetch(&tool, want, &cache, progress).await);
            if let Some(found) = attempt("conda-forge", fetched) {
                return Ok(found);
            }
        }
        let site = if want.program.is_etcds() { &self.etcd_releases } else { &self.kubernetes_releases };
        if let Some(found) = attempt("the release site", release::fetch(site, want, &cache, progress).await) {
            return Ok(found);
        }
        let mut wanted = want.version.map_or(name.to_owned(), |version| format!("{name} {version}"));
        if want.architecture != Architecture::NATIVE {
            wanted += &format!(" for {}", want.architecture);
        }
        let remedy = "Put it in a folder and name that with --binaries, or install micromamba".into();
        Err(NotFound { wanted, tried, remedy })
    }

    fn conda(&self) -> Option<PathBuf> {
        conda::TOOLS.iter().find_map(|tool| self.on_path(tool, Architecture::NATIVE).next())
    }

    /// `PATH` has binaries only for this machine's architecture.
    fn on_path(&self, name: &str, architecture: Architecture) -> impl Iterator<Item = PathBuf> {
        let path = if architecture == Architecture::NATIVE { &self.path[..] } else { &[] };
        path.iter().map(move |dir| dir.join(name)).filter(|path| path.is_absolute() && path.is_file())
    }
}
