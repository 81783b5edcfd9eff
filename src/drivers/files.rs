//! Local files: written whole or not at all, and private unless they are binaries.

use std::fs::{DirBuilder, File, Permissions};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Mode, OFlags};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tempfile::{NamedTempFile, TempDir};

use crate::model::ids::{Digest, Hasher};

/// Starts the name of a file that [`write`] was cut off from finishing.
pub const UNFINISHED: &str = ".quorate-unfinished";

/// Adds the path to an error, which `std` leaves out.
pub fn at(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

/// Turns "not found" into `None`, and leaves every other failure a failure.
pub fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

pub fn make_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(at(path))
}

/// A folder for nothing secret, which goes when it is dropped. Left to the umask, others might put a chart in it.
pub fn scratch_dir() -> io::Result<TempDir> {
    tempfile::Builder::new().prefix("quorate-").permissions(Permissions::from_mode(0o700)).tempdir()
}

/// The entries of a folder, in order. One that does not exist has none.
pub fn entries(dir: &Path) -> io::Result<Vec<PathBuf>> {
    let listing = if_present(dir.read_dir()).map_err(at(dir))?.into_iter().flatten();
    let mut paths =
        listing.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>().map_err(at(dir))?;
    paths.sort();
    Ok(paths)
}

/// Replaces a file in one step, with mode 0600.
pub fn write(path: &Path, contents: &[u8]) -> io::Result<()> {
    put(path, contents, true)
}

/// Like [`write`], but fails if the name is taken.
pub fn write_new(path: &Path, contents: &[u8]) -> io::Result<()> {
    put(path, contents, false)
}

fn put(path: &Path, contents: &[u8], may_replace: bool) -> io::Result<()> {
    let dir = path.parent().unwrap_or(Path::new("."));
    make_dir(dir)?;
    let attempt = || {
        let unfinished = Unfinished::new(dir)?;
        unfinished.file().write_all(contents)?;
        unfinished.finish(path, may_replace)
    };
    attempt().map_err(at(path))
}

/// A path by which this user's processes can open a file that has no name, for as long as it is open here.
pub fn path_of(file: &File) -> io::Result<PathBuf> {
    let process = Path::new("/proc/self");
    Ok(process.canonicalize().map_err(at(process))?.join(format!("fd/{}", file.as_raw_fd())))
}

/// A private file that gets its name only once it is whole, so that nothing is left however its writer ends.
pub enum Unfinished {
    Nameless(File),
    /// For file systems such as NFS, which cannot name a file later.
    Hidden(NamedTempFile),
}

impl Unfinished {
    pub fn new(dir: &Path) -> io::Result<Self> {
        let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
        match rustix::fs::open(dir, flags, Mode::RUSR | Mode::WUSR).map(File::from) {
            Ok(file) if path_of(&file).is_ok() => Ok(Self::Nameless(file)),
            _ => NamedTempFile::with_prefix_in(UNFINISHED, dir).map(Self::Hidden),
        }
    }

    pub fn file(&self) -> &File {
        match self {
            Self::Nameless(file) => file,
            Self::Hidden(named) => named.as_file(),
        }
    }

    /// `path` must be in the folder that it was made in.
    pub fn finish(self, path: &Path, may_replace: bool) -> io::Result<()> {
        let dir = path.parent().unwrap_or(Path::new("."));
        self.file().sync_all()?;
        match self {
            Self::Hidden(named) if may_replace => drop(named.persist(path)?),
            Self::Hidden(named) => drop(named.persist_noclobber(path)?),
            Self::Nameless(file) => {
                let from = path_of(&file)?;
                let link = |to: &Path| {
                    rustix::fs::linkat(CWD, &from, CWD, to, AtFlags::SYMLINK_FOLLOW).map_err(io::Error::from)
                };
                match link(path) {
                    // A link cannot replace a file, so link under a temporary name and rename that.
                    Err(error) if may_replace && error.kind() == io::ErrorKind::AlreadyExists => {
                        tempfile::Builder::new().prefix(UNFINISHED).make_in(dir, link)?.persist(path)?
                    }
                    other => other?,
                }
            }
        }
        File::open(dir)?.sync_all()
    }
}

pub fn write_json(path: &Path, value: &impl Serialize) -> io::Result<()> {
    write(path, &serde_json::to_vec_pretty(value)?)
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> io::Result<Option<T>> {
    let bytes = if_present(std::fs::read(path)).map_err(at(path))?;
    bytes.map(|bytes| serde_json::from_slice(&bytes).map_err(|error| at(path)(error.into()))).transpose()
}

pub fn checksum(path: &Path) -> io::Result<Digest> {
    let mut file = File::open(path).map_err(at(path))?;
    let (mut hasher, mut buffer) = (Hasher::default(), vec![0; 1 << 18]);
    loop {
        match file.read(&mut buffer).map_err(at(path))? {
            0 => return Ok(hasher.finish()),
            read => hasher.update(&buffer[..read]),
        }
    }
}

/// Opens a file that exists only to be locked. Its folder must exist.
pub fn lock_file(path: &Path) -> io::Result<File> {
    File::options().create(true).truncate(false).read(true).write(true).open(path).map_err(at(path))
}

/// Waits for a folder's lock, which keeps two commands from starting and stopping the same servers at once.
pub async fn lock_dir(path: &Path) -> io::Result<File> {
    let dir = File::open(path).map_err(at(path))?;
    blocking(move || dir.lock().map(|()| dir)).await
}

/// Runs file work off the async threads.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use super::*;

    #[test]
    fn a_file_has_no_name_until_it_is_whole_and_replaces_another_only_if_it_may() {
        let dir = tempfile::tempdir().unwrap();
        let (path, unfinished) = (dir.path().join("key"), Unfinished::new(dir.path()).unwrap());
        unfinished.file().write_all(b"first").unwrap();
        assert_eq!(entries(dir.path()).unwrap().len(), 0);
        unfinished.finish(&path, false).unwrap();
        assert_eq!(write_new(&path, b"second").unwrap_err().kind(), io::ErrorKind::AlreadyExists);
        assert_eq!(std::fs::read(&path).unwrap(), b"first");
        write(&path, b"third").unwrap();
        assert_eq!(std::fs::read(&path).unwrap(), b"third");
        assert_eq!(path.metadata().unwrap().mode() & 0o777, 0o600);
        assert_eq!(entries(dir.path()).unwrap(), [path]);
    }
}
