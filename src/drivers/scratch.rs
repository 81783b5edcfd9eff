//! Temporary files and folders that need a name. None outlives its command: each goes when it is dropped or when the
//! process ends, and what a killed process left is no longer locked, so that [`sweep`] can tell.

use std::collections::BTreeSet;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::files::{self, at, if_present};

const PREFIX: &str = "quorate-";
/// The file that makes a folder a temporary one, and carries its lock.
const MARK: &str = ".quorate-unfinished-folder";

/// What this process has to remove. `None` once it is ending, so that no other thread makes more.
static LIVE: Mutex<Option<BTreeSet<PathBuf>>> = Mutex::new(Some(BTreeSet::new()));

fn live() -> MutexGuard<'static, Option<BTreeSet<PathBuf>>> {
    LIVE.lock().unwrap_or_else(PoisonError::into_inner)
}

pub struct Scratch {
    path: PathBuf,
    _lock: File,
}

impl Scratch {
    /// A folder that only this user can enter. Left to the umask, others might put a host key or a chart in it.
    pub fn folder() -> io::Result<Self> {
        let private = Permissions::from_mode(0o700);
        Self::adopt(tempfile::Builder::new().prefix(PREFIX).permissions(private).tempdir()?.keep())
    }

    /// Makes a new, empty folder a temporary one, until it is [kept](Self::keep).
    pub fn adopt(folder: PathBuf) -> io::Result<Self> {
        Self::create(&folder.join(MARK), b"\n", folder.clone()).inspect_err(|_| remove(&folder))
    }

    /// A private file, in place of any other of that name.
    pub fn file(path: PathBuf, contents: &[u8]) -> io::Result<Self> {
        path.parent().map_or(Ok(()), files::make_dir)?;
        if_present(fs::remove_file(&path)).map_err(at(&path))?;
        Self::create(&path.clone(), contents, path)
    }

    fn create(file: &Path, contents: &[u8], path: PathBuf) -> io::Result<Self> {
        let mut live = live();
        let live = live.as_mut().ok_or_else(|| io::Error::other("the command is ending"))?;
        let mut lock =
            File::options().write(true).create_new(true).mode(0o600).open(file).map_err(at(file))?;
        // The file stays empty until it is locked, and a sweep skips empty files. Without locks, it skips all.
        let _ = lock.lock();
        lock.write_all(contents).map_err(at(file)).inspect_err(|_| remove(file))?;
        live.insert(path.clone());
        Ok(Self { path, _lock: lock })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Makes a folder an ordinary one.
    pub fn keep(self) -> io::Result<()> {
        let mut live = live();
        let live = live.as_mut().ok_or_else(|| io::Error::other("the command is ending"))?;
        fs::remove_file(self.path.join(MARK)).map_err(at(&self.path))?;
        live.remove(&self.path);
        Ok(())
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if let Some(live) = live().as_mut()
            && live.remove(&self.path)
        {
            remove(&self.path);
        }
    }
}

/// A failure cannot be reported here. The mark goes last, so that a later sweep tries again.
fn remove(path: &Path) {
    if fs::remove_file(path).is_ok() {
        return;
    }
    for entry in files::entries(path).unwrap_or_default().iter().filter(|entry| !entry.ends_with(MARK)) {
        let _ = fs::remove_file(entry).or_else(|_| fs::remove_dir_all(entry));
    }
    let _ = fs::remove_dir_all(path);
}

/// Removes all that this process still has. Other threads are not unwound when it ends, so call this before that.
pub fn clear() {
    let mut live = live();
    for path in live.take().unwrap_or_default() {
        remove(&path);
    }
}

/// Calls [`clear`] when it is dropped, as a panic does too.
pub struct ClearAtEnd;

impl Drop for ClearAtEnd {
    fn drop(&mut self) {
        clear();
    }
}

fn is_own(path: &Path) -> bool {
    let user = rustix::process::geteuid().as_raw();
    path.symlink_metadata().is_ok_and(|found| found.uid() == user && !found.is_symlink())
}

/// Whether this file was made by a [`Scratch`] whose process is gone.
fn is_left(path: &Path) -> bool {
    let is_free = |file: File| file.try_lock().is_ok() && file.metadata().is_ok_and(|found| found.len() > 0);
    // A process that has just kept its folder unlocks a mark that has no name any more.
    is_own(path) && File::options().write(true).open(path).is_ok_and(is_free) && path.exists()
}

/// Removes a temporary folder if a killed process left it, and leaves any other alone.
pub fn sweep_folder(folder: &Path) {
    if is_own(folder) && is_left(&folder.join(MARK)) {
        remove(folder);
    }
}

/// The same for each file in a folder that holds nothing but temporary ones.
pub fn sweep_files(parent: &Path) {
    for file in files::entries(parent).unwrap_or_default().iter().filter(|file| is_left(file)) {
        let _ = fs::remove_file(file);
    }
}

/// Removes what killed processes left among the system's temporary files.
pub fn sweep() {
    let is_ours =
        |path: &&PathBuf| path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(PREFIX));
    for folder in files::entries(&std::env::temp_dir()).unwrap_or_default().iter().filter(is_ours) {
        sweep_folder(folder);
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    /// Leaves it as a killed process would: in place, and unlocked.
    pub fn abandon(scratch: Scratch) -> PathBuf {
        live().as_mut().unwrap().remove(&scratch.path);
        // Another test may be between a fork and its exec, with a copy of the file.
        scratch._lock.unlock().unwrap();
        scratch.path.clone()
    }

    #[test]
    fn a_folder_is_its_owners_alone_and_goes_with_all_in_it() {
        let folder = Scratch::folder().unwrap();
        let path = folder.path().to_owned();
        assert_eq!(path.metadata().unwrap().mode() & 0o777, 0o700);
        files::write(&path.join("deep/key"), b"secret").unwrap();
        drop(folder);
        assert!(!path.exists());
    }

    #[test]
    fn a_sweep_takes_only_what_a_dead_process_left() {
        let (held, left) = (Scratch::folder().unwrap(), abandon(Scratch::folder().unwrap()));
        let (kept, foreign) = (Scratch::folder().unwrap(), tempfile::TempDir::with_prefix(PREFIX).unwrap());
        let kept_path = kept.path().to_owned();
        kept.keep().unwrap();
        sweep();
        assert!(held.path().exists() && foreign.path().exists() && !left.exists());
        fs::remove_dir(kept_path).unwrap();

        let file = |name| Scratch::file(foreign.path().join(name), b"secret").unwrap();
        let (held, _) = (file("held"), abandon(file("left")));
        sweep_files(foreign.path());
        assert_eq!(files::entries(foreign.path()).unwrap(), [held.path()]);
    }
}
