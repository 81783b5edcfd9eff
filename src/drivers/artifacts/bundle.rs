//! Packs binaries and images for a site with no internet. Unpacked, it is a folder for `--binaries`.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use super::Artifact;
use crate::drivers::files::{self, at};
use crate::model::program::{Architecture, Pin, Version};
use crate::model::runtime::RuntimePart;

/// Of the file that gives the version of a binary which this machine cannot run.
pub const VERSION_EXTENSION: &str = "version";

/// A file of a bundle.
pub struct Entry {
    name: String,
    path: PathBuf,
    /// Only binaries have one. Other files are not run, and their names say what they are.
    version: Option<Version>,
}

impl Entry {
    pub fn program(architecture: Architecture, Artifact { program, pin, path, .. }: Artifact) -> Self {
        Self { name: format!("{architecture}/{program}"), path, version: Some(pin.version) }
    }

    pub fn runtime(architecture: Architecture, part: RuntimePart, (pin, path): (Pin, PathBuf)) -> Self {
        let name = format!("{architecture}/{}", part.file_name(pin.version, architecture));
        Self { name, path, version: (part == RuntimePart::Runc).then_some(pin.version) }
    }

    pub fn helm((pin, path): (Pin, PathBuf)) -> Self {
        Self { name: format!("{}/helm", Architecture::NATIVE), path, version: Some(pin.version) }
    }

    pub fn image(architecture: Architecture, path: PathBuf) -> Self {
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        Self { name: format!("{architecture}/images/{stem}.tar"), path, version: None }
    }
}

/// Gives the name and checksum of each file packed, as `sha256sum` prints them.
pub async fn write(to: &Path, entries: Vec<Entry>) -> io::Result<String> {
    let folder = to.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    // The temporary name stays with this future, so that cancelling it removes the file.
    let (file, partial) =
        NamedTempFile::with_prefix_in(files::UNFINISHED, folder).map_err(at(folder))?.into_parts();
    let sums = files::blocking(move || pack(file, &entries)).await?;
    partial.persist_noclobber(to).map_err(|error| at(to)(error.error))?;
    Ok(sums)
}

fn pack(file: File, entries: &[Entry]) -> io::Result<String> {
    let mut archive = tar::Builder::new(file);
    let mut sums = String::new();
    let mut add = |name: &str, mode, size, contents: &mut dyn io::Read| {
        let mut header = tar::Header::new_gnu();
        header.set_mode(mode);
        header.set_size(size);
        archive.append_data(&mut header, name, contents)
    };
    for (index, Entry { name, path, version }) in entries.iter().enumerate() {
        if entries[..index].iter().any(|earlier| earlier.name == *name) {
            return Err(io::Error::other(format!("two files would both be {name}. Rename one")));
        }
        let mut file = File::open(path).map_err(at(path))?;
        if let Some(text) = version.map(|version| format!("{version}\n")) {
            let beside = Path::new(name).with_extension(VERSION_EXTENSION).display().to_string();
            add(&beside, 0o644, text.len() as u64, &mut text.as_bytes())?;
        }
        add(name, if version.is_some() { 0o755 } else { 0o644 }, file.metadata()?.len(), &mut file)?;
        sums += &format!("{}  {name}\n", files::checksum(path)?);
    }
    add("SHA256SUMS", 0o644, sums.len() as u64, &mut sums.as_bytes())?;
    archive.into_inner()?.sync_all()?;
    Ok(sums)
}
