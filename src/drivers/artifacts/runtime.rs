//! Finds upstream's containerd, runc and CNI plugins: in a named folder, the cache, then the releases.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use super::{NotFound, Progress, Sources, check_architecture, output_of, release, verify, version_beside};
use crate::drivers::files;
use crate::model::program::{Architecture, Pin, Version};
use crate::model::releases::{containerd_suits, default_runtime, suitable_containerds};
use crate::model::runtime::{RuntimePart, RuntimePins};

/// Files on this machine, whose checksums have just been read.
pub type Runtime = BTreeMap<RuntimePart, (Pin, PathBuf)>;

#[derive(Clone, Copy)]
struct Want {
    part: RuntimePart,
    architecture: Architecture,
    kubernetes: Version,
    pinned: Option<Pin>,
}

impl Want {
    /// The files in a folder that are named as this part, the newest first.
    fn candidates(&self, folder: &Path) -> io::Result<Vec<PathBuf>> {
        let mut paths = files::entries(folder)?;
        paths.retain(|path| match self.part {
            RuntimePart::Runc => path.ends_with("runc") || path.ends_with(self.file_name("")),
            _ => self.version_named(path).is_some(),
        });
        paths.sort_by_key(|path| std::cmp::Reverse(self.version_named(path)));
        Ok(paths)
    }

    fn file_name(&self, version: impl std::fmt::Display) -> String {
        self.part.file_name(version, self.architecture)
    }

    fn version_named(&self, path: &Path) -> Option<Version> {
        self.part.version_in(path.file_name()?.to_str()?, self.architecture)
    }

    /// An archive has its version in its name. runc has it in the file beside it, or is asked.
    async fn version_of(&self, path: &Path) -> io::Result<Version> {
        if let Some(version) = self.version_named(path) {
            return Ok(version);
        }
        match version_beside(path) {
            Err(error)
                if error.kind() == io::ErrorKind::NotFound && self.architecture == Architecture::NATIVE => {}
            written => return written,
        }
        let said = output_of(path, &["--version"]).await?.stdout;
        // A distribution's binary says `runc version 1.3.6+ds1`.
        let said = String::from_utf8_lossy(&said);
        let version = said.split([' ', '\n', '+', '-', '~']).nth(2).and_then(|word| word.parse().ok());
        version.ok_or_else(|| io::Error::other("it does not report a release version"))
    }

    /// A file that misses a pinned checksum is never run.
    async fn examine(&self, path: &Path, known: Option<Pin>) -> io::Result<(Pin, PathBuf)> {
        check_architecture(path, self.architecture)?;
        let sha256 = verify(path, known.map(|pin| pin.sha256)).await?;
        let version = match known {
            Some(pin) => pin.version,
            None => self.version_of(path).await?,
        };
        // A pinned version was checked when it was chosen.
        let must_suit = self.part == RuntimePart::Containerd && self.pinned.is_none();
        if must_suit && !containerd_suits(version, self.kubernetes) {
            let (kubernetes, suitable) = (self.kubernetes, suitable_containerds(self.kubernetes));
            let why = format!("it is {version}, and Kubernetes {kubernetes} takes containerd {suitable}");
            return Err(io::Error::other(why));
        }
        Ok((Pin { version, sha256 }, path.canonicalize()?))
    }
}

impl Sources {
    /// Finds exactly the parts that are `pinned`, and picks the others to suit this Kubernetes.
    pub async fn runtime(
        &self,
        architecture: Architecture,
        kubernetes: Version,
        pinned: Option<&RuntimePins>,
        progress: Progress<'_>,
    ) -> Result<Runtime, NotFound> {
        let mut found = Runtime::new();
        for part in RuntimePart::ALL {
            let pinned = pinned.and_then(|pins| pins.get(&part)).copied();
            let want = Want { part, architecture, kubernetes, pinned };
            found.insert(part, self.find_part(want, progress).await?);
        }
        Ok(found)
    }

    async fn find_part(&self, want: Want, progress: Progress<'_>) -> Result<(Pin, PathBuf), NotFound> {
        let mut tried = Vec::new();
        for folder in self.folders(want.architecture) {
            let candidates = want.candidates(&folder).inspect_err(|error| tried.push(error.to_string()));
            for path in candidates.unwrap_or_default() {
                match want.examine(&path, want.pinned).await {
                    Ok(found) => return Ok(found),
                    Err(error) => {
                        progress(&format!("not using {}: {error}", path.display()), None);
                        tried.push(format!("{}: {error}", path.display()));
                    }
                }
            }
        }
        match self.cached_part(want).await {
            Ok(found) => return Ok(found),
            Err(error) => tried.push(format!("the cache: {error}")),
        }
        let version = want.pinned.map_or(default_runtime(want.part), |pin| pin.version);
        self.download_part(want, version, progress).await.map_err(|error| {
            tried.push(format!("the release site: {error}"));
            let (part, name) = (want.part, want.file_name(version));
            let wanted = format!("{part} for {}", want.architecture);
            let remedy = format!("Put {name} of {part} {version} in a folder, and name that with --binaries");
            NotFound { wanted, tried, remedy }
        })
    }

    /// One older than the default is used only where it is pinned.
    async fn cached_part(&self, want: Want) -> io::Result<(Pin, PathBuf)> {
        let mut why = io::Error::other("it has no matching file");
        for (pin, path) in self.cache_for(want.architecture).builds(want.part.name())? {
            if want.pinned.map_or(pin.version >= default_runtime(want.part), |pinned| pinned == pin) {
                match want.examine(&path, Some(pin)).await {
                    Ok(found) => return Ok(found),
                    Err(error) => why = files::at(&path)(error),
                }
            }
        }
        Err(why)
    }

    async fn download_part(
        &self,
        want: Want,
        version: Version,
        progress: Progress<'_>,
    ) -> io::Result<(Pin, PathBuf)> {
        let name = want.file_name(version);
        let (project, sums) = match want.part {
            RuntimePart::Containerd => ("containerd/containerd", format!("{name}.sha256sum")),
            RuntimePart::Runc => ("opencontainers/runc", "runc.sha256sum".to_owned()),
            RuntimePart::CniPlugins => ("containernetworking/plugins", format!("{name}.sha256")),
        };
        let site = self.runtime_releases.trim_end_matches('/');
        let dir = format!("{site}/{project}/releases/download/v{version}");
        let cache = self.cache_for(want.architecture);
        let (scratch, label) = (cache.scratch()?, format!("downloading {} {version}", want.part));
        let (sha256, file) =
            release::download_published(&dir, &name, &sums, scratch.path(), &label, progress).await?;
        let (pin, _) = want.examine(&file, want.pinned.or(Some(Pin { version, sha256 }))).await?;
        Ok((pin, cache.keep(want.part.name(), pin, &file)?))
    }
}
