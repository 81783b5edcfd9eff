//! Binaries that were fetched before, as `programs/PROGRAM/VERSION_SHA256`. The name is checked at every use.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tempfile::TempDir;

use super::bundle::VERSION_EXTENSION;
use super::{Artifact, Want};
use crate::drivers::files::{self, at};
use crate::model::program::Pin;

/// Scratch folders older than this were left by a process that was killed.
const ABANDONED: Duration = Duration::from_hours(6);

pub struct Cache(pub PathBuf);

impl Cache {
    fn dir(&self, name: &str) -> PathBuf {
        self.0.join("programs").join(name)
    }

    pub fn path(&self, name: &str, pin: Pin) -> PathBuf {
        self.dir(name).join(format!("{}_{}", pin.version, pin.sha256))
    }

    /// What the files of this name claim to be, the newest first.
    pub fn builds(&self, name: &str) -> io::Result<Vec<(Pin, PathBuf)>> {
        let named = files::entries(&self.dir(name))?.into_iter().filter_map(|path| {
            let (version, sha256) = path.file_name()?.to_str()?.split_once('_')?;
            Some((Pin { version: version.parse().ok()?, sha256: sha256.parse().ok()? }, path))
        });
        let mut builds: Vec<_> = named.collect();
        builds.sort_by_key(|(pin, _)| std::cmp::Reverse(pin.version));
        Ok(builds)
    }

    /// The newest suitable binary that still has its checksum.
    pub async fn find(&self, want: Want) -> io::Result<Artifact> {
        let mut builds = self.builds(want.program.name())?;
        builds.retain(|(pin, _)| want.sha256.is_none_or(|sum| sum == pin.sha256));
        let against_newest = builds.first().and_then(|(pin, _)| want.check_version(pin.version).err());
        let mut why = against_newest.unwrap_or_else(|| io::Error::other("it has no matching file"));
        builds.retain(|(pin, _)| want.check_version(pin.version).is_ok());
        for (pin, path) in builds {
            let exact = Want { version: Some(pin.version), sha256: Some(pin.sha256), ..want };
            match exact.examine(&path).await {
                Ok(artifact) => return Ok(Artifact { cached: true, ..artifact }),
                Err(error) => why = at(&path)(error),
            }
        }
        Err(why)
    }

    /// A folder for work in progress. Nothing in it is ever taken for a binary.
    pub fn scratch(&self) -> io::Result<TempDir> {
        let dir = self.0.join("partial");
        files::make_dir(&dir)?;
        for old in files::entries(&dir)? {
            let modified = old.metadata().and_then(|about| about.modified());
            if modified.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > ABANDONED)) {
                // A failed cleanup must not stop the fetch.
                let _ = fs::remove_dir_all(old);
            }
        }
        tempfile::tempdir_in(&dir).map_err(at(&dir))
    }

    /// Moves a file out of a scratch folder into the cache, if it is what is wanted.
    pub async fn adopt(&self, want: Want, file: &Path) -> io::Result<Artifact> {
        fs::set_permissions(file, fs::Permissions::from_mode(0o755)).map_err(at(file))?;
        // It was fetched by its version, which is all that is known of one that cannot be run here.
        if let Some(version) = want.version {
            fs::write(file.with_extension(VERSION_EXTENSION), version.to_string())?;
        }
        let artifact = want.examine(file).await?;
        let path = self.keep(want.program.name(), artifact.pin, file)?;
        Ok(Artifact { path, cached: true, ..artifact })
    }

    /// Moves a file that has been examined out of a scratch folder.
    pub fn keep(&self, name: &str, pin: Pin, file: &Path) -> io::Result<PathBuf> {
        let path = self.path(name, pin);
        files::make_dir(&self.dir(name))?;
        File::open(file)?.sync_all()?;
        fs::rename(file, &path).map_err(at(&path))?;
        Ok(path)
    }
}
