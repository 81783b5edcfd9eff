//! A store in a local folder.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::thread::{self, JoinHandle};

use super::MANIFEST;
use super::store::{Claim, Location, SMALL, Store, Upload};
use crate::drivers::files::{self, UNFINISHED, Unfinished, at, if_present};
use crate::drivers::scratch::{self, Scratch};

/// The disk is kept busy during the transfer, so that little is left for the last sync.
const SYNC_EVERY: usize = 64 << 20;

pub struct Folder(pub PathBuf);

/// Removes the unfinished backups that killed commands left in one namespace's folder.
pub fn sweep(namespace: &Path) {
    for folder in files::entries(namespace).unwrap_or_default() {
        // A copy of a store can have the mark of a backup that was finished later.
        if folder.join(MANIFEST).try_exists().is_ok_and(|is_whole| !is_whole) {
            scratch::sweep_folder(&folder);
        }
    }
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

    fn claim(&self, folder: &str, _: &str) -> io::Result<Option<Claim>> {
        let path = self.0.join(folder);
        let parent = path.parent().unwrap_or(&self.0);
        files::make_dir(parent)?;
        sweep(parent);
        match DirBuilder::new().mode(0o700).create(&path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => return Ok(None),
            other => other.map_err(at(&path))?,
        }
        let claim = Claim(Some(Scratch::adopt(path.clone())?));
        sync(parent).and(sync(&self.0)).map(|()| Some(claim))
    }

    fn put(&self, key: &str, bytes: &[u8]) -> io::Result<()> {
        files::write(&self.0.join(key), bytes)
    }

    fn upload(&self, key: &str) -> io::Result<Box<dyn Upload + '_>> {
        let path = self.0.join(key);
        let file = Unfinished::new(path.parent().unwrap_or(&self.0)).map_err(at(&path))?;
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
    file: Unfinished,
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
            let file = self.file.file().try_clone()?;
            self.syncing = Some(thread::Builder::new().spawn(move || file.sync_data())?);
            self.unsynced = 0;
        }
        let written = self.file.file().write(bytes).map_err(at(&self.path))?;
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
        file.finish(&path, true).map_err(at(&path))
    }
}
