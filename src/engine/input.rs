//! Reads the files that the caller names, up to a limit.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use super::{Error, Result};
use crate::drivers::files;
use crate::spec::spec_file;

/// How a path is named in messages.
pub fn shown(path: &Path) -> String {
    if path == Path::new("-") { "<stdin>".to_owned() } else { path.display().to_string() }
}

/// Reads a file, or standard input for `-`. Returns `None` if it is larger than `limit`.
pub async fn read_input(path: &Path, limit: u64) -> Result<Option<Vec<u8>>> {
    let source = path.to_owned();
    let read = files::blocking(move || {
        let source: Box<dyn Read> = match source.to_str() {
            Some("-") => Box::new(io::stdin()),
            _ if source.metadata()?.len() > limit => return Ok(None),
            _ => Box::new(File::open(source)?),
        };
        let mut bytes = Vec::new();
        source.take(limit + 1).read_to_end(&mut bytes)?;
        Ok(Some(bytes).filter(|bytes| bytes.len() as u64 <= limit))
    });
    read.await
        .map_err(|error| Error::BadInput(format!("{} cannot be read: {error}. Check the path", shown(path))))
}

/// `too_large` completes the sentence "FILE is larger than".
pub async fn read_at_most(path: &Path, limit: u64, too_large: &str) -> Result<Vec<u8>> {
    let bytes = read_input(path, limit).await?;
    bytes.ok_or_else(|| Error::BadInput(format!("{} is larger than {too_large}", shown(path))))
}

pub async fn read_spec(path: &Path) -> Result<Vec<u8>> {
    read_at_most(path, spec_file::SIZE_LIMIT, "1 MiB, so it cannot be a cluster spec").await
}
