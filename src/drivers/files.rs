//! Local files: written whole or not at all, and private unless they are programs.

use std::fs::{DirBuilder, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tempfile::TempDir;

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

/// A folder that goes when it is dropped. Left to the umask, others might put a host key or a chart in it.
pub fn scratch_dir() -> io::Result<TempDir> {
    tempfile::Builder::new().prefix("quorate-").permissions(Permissions::from_mode(0o700)).tempdir()
}

/// The entries of a folder, in order. One that does not exist has none.
pub fn entries(dir: &Path) -> io::Result<Vec<std::path::PathBuf>> {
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
        let mut file = tempfile::NamedTempFile::with_prefix_in(UNFINISHED, dir)?;
        file.write_all(contents)?;
        file.as_file().sync_all()?;
        if may_replace { file.persist(path) } else { file.persist_noclobber(path) }?;
        File::open(dir)?.sync_all()
    };
    attempt().map_err(at(path))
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

/// Runs file work off the async threads.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scratch_folder_is_its_owners_alone() {
        assert_eq!(scratch_dir().unwrap().path().metadata().unwrap().permissions().mode() & 0o777, 0o700);
    }
}
