//! A store in a local folder.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use tempfile::NamedTempFile;

use super::store::{Location, SMALL, Store, Upload};
use crate::drivers::files::{self, UNFINISHED, at, if_present};

/// The disk is kept busy during the transfer, so that little is left for the last sync.
const SYNC_EVERY: usize = 64 << 20;

pub struct Folder(pub PathBuf);

/// A private file that goes when it is dropped. Its lock tells [`sweep`] that it is in use.
pub fn scratch(dir: &Path) -> io::Result<NamedTempFile> {
    files::make_dir(dir)?;
    let file = NamedTempFile::with_prefix_in(UNFINISHED, dir).map_err(at(dir))?;
    // Where locks do not work, nothing is swept either.
    let _ = file.as_file().try_lock();
    Ok(file)
}

/// Removes the scratch files that killed runs left, and says whether there were any.
pub fn sweep(dir: &Path) -> bool {
    let is_left = |path: &PathBuf| {
        // A new file is unlocked for a moment.
        let is_old = |file: &File| {
            let age = file.metadata().and_then(|found| found.modified()).map(|time| time.elapsed());
            matches!(age, Ok(Ok(age)) if age > Duration::from_secs(60))
        };
        path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(UNFINISHED))
            && File::options()
                .write(true)
                .open(path)
                .is_ok_and(|file| is_old(&file) && file.try_lock().is_ok())
    };
    let left = files::entries(dir).unwrap_or_default().into_iter().filter(is_left);
    left.filter_map(|path| fs::remove_file(path).ok()).count() > 0
}

fn sync(dir: &Path) -> io::Result<()> {
    File::open(dir).and_then(|dir| dir.sync_all()).map_err(at(dir))
}

impl Store for Folder {
    fn location(&self) -> Location {
        Location::Folder(self.0.clone())
    }

    fn folders(&self, under: &str) -> io::Result<Vec<String>> {
        let folders = files::entries(&self.0.join(under))?.into_iter().filter(|path| !path.is_file());
        Ok(folders.filter_map(|path| Some(path.file_name()?.to_str()?.to_owned())).collect())
    }

    fn read(&self, keys: &[String]) -> Vec<io::Result<Option<Vec<u8>>>> {
        let read = |key: &String| {
            let mut bytes = Vec::new();
            self.reader(key)?.take(SMALL).read_to_end(&mut bytes).map_err(at(&self.0.join(key)))?;
            Ok(bytes)
        };
        keys.iter().map(read).map(if_present).collect()
    }

    fn size(&self, key: &str) -> io::Result<Option<u64>> {
        let path = self.0.join(key);
        Ok(if_present(path.metadata()).map_err(at(&path))?.map(|found| found.len()))
    }

    fn reader(&self, key: &str) -> io::Result<Box<dyn Read + '_>> {
        let path = self.0.join(key);
        Ok(Box::new(File::open(&path).map_err(at(&path))?))
    }

    fn claim(&self, folder: &str, _: &str) -> io::Result<bool> {
        let path = self.0.join(folder);
        let parent = path.parent().unwrap_or(&self.0);
        files::make_dir(parent)?;
        for abandoned in files::entries(parent)?.into_iter().filter(|other| sweep(other)) {
            // This fails unless the folder is empty now.
            let _ = fs::remove_dir(abandoned);
        }
        match DirBuilder::new().mode(0o700).create(&path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => return Ok(false),
            other => other.map_err(at(&path))?,
        }
        sync(parent).and(sync(&self.0)).map(|()| true)
    }

    fn put(&self, key: &str, bytes: &[u8]) -> io::Result<()> {
        files::write(&self.0.join(key), bytes)
    }

    fn upload(&self, key: &str) -> io::Result<Box<dyn Upload + '_>> {
        let path = self.0.join(key);
        let file = scratch(path.parent().unwrap_or(&self.0))?;
        Ok(Box::new(Writing { file, path, unsynced: 0, syncing: None }))
    }

    fn remove(&self, folder: &str, files: &[&str]) -> io::Result<()> {
        let dir = self.0.join(folder);
        for path in files.iter().map(|file| dir.join(file)) {
            if if_present(fs::remove_file(&path)).map_err(at(&path))?.is_some() {
                sync(&dir)?;
            }
        }
        for path in files::entries(&dir)? {
            if path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(UNFINISHED)) {
                if_present(fs::remove_file(&path)).map_err(at(&path))?;
            }
        }
        match if_present(fs::remove_dir(&dir)) {
            Err(error) if error.kind() != io::ErrorKind::DirectoryNotEmpty => Err(at(&dir)(error)),
            _ => Ok(()),
        }
    }
}

struct Writing {
    file: NamedTempFile,
    path: PathBuf,
    unsynced: usize,
    syncing: Option<JoinHandle<io::Result<()>>>,
}

impl Writing {
    /// The kernel reports a failed write to only one sync, so every result counts.
    fn await_sync(&mut self) -> io::Result<()> {
        let Some(thread) = self.syncing.take() else { return Ok(()) };
        thread.join().map_err(|_| io::Error::other("syncing crashed"))?.map_err(at(&self.path))
    }
}

impl Write for Writing {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.unsynced >= SYNC_EVERY {
            self.await_sync()?;
            let file = self.file.as_file().try_clone()?;
            (self.syncing, self.unsynced) =
                (Some(thread::Builder::new().spawn(move || file.sync_data())?), 0);
        }
        let written = self.file.as_file().write(bytes).map_err(at(&self.path))?;
        self.unsynced += written;
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Upload for Writing {
    fn finish(mut self: Box<Self>) -> io::Result<()> {
        self.await_sync()?;
        let Self { file, path, .. } = *self;
        file.as_file().sync_all().map_err(at(&path))?;
        file.persist(&path).map_err(|failure| at(&path)(failure.error))?;
        path.parent().map_or(Ok(()), sync)
    }
}
