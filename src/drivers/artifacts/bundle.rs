//! Packs programs and images for a site with no internet. Unpacked, it is a folder for `--binaries`.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use super::Artifact;
use crate::drivers::files::{self, at};
use crate::model::program::Architecture;

/// Beside a program that this machine cannot run, and so cannot ask.
pub const VERSION_EXTENSION: &str = "version";

/// Gives the name and checksum of each file packed, as `sha256sum` prints them.
pub async fn write(
    to: &Path,
    programs: Vec<(Architecture, Artifact)>,
    images: Vec<(Architecture, PathBuf)>,
) -> io::Result<String> {
    let folder = to.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    // The name stays on this side, so that giving up removes it. The thread lasts only as long as the program.
    let (file, partial) =
        NamedTempFile::with_prefix_in(files::UNFINISHED, folder).map_err(at(folder))?.into_parts();
    let sums = files::blocking(move || pack(file, &programs, &images)).await?;
    partial.persist_noclobber(to).map_err(|error| at(to)(error.error))?;
    Ok(sums)
}

fn pack(
    file: File,
    programs: &[(Architecture, Artifact)],
    images: &[(Architecture, PathBuf)],
) -> io::Result<String> {
    let (mut archive, mut sums) = (tar::Builder::new(file), String::new());
    let mut add = |name: &str, mode, size, contents: &mut dyn io::Read| {
        let mut header = tar::Header::new_gnu();
        header.set_mode(mode);
        header.set_size(size);
        archive.append_data(&mut header, name, contents)
    };
    let mut copy = Vec::new();
    for (architecture, artifact) in programs {
        let (name, version) =
            (format!("{architecture}/{}", artifact.program), format!("{}\n", artifact.pin.version));
        add(&format!("{name}.{VERSION_EXTENSION}"), 0o644, version.len() as u64, &mut version.as_bytes())?;
        copy.push((name, 0o755, &artifact.path));
    }
    for (architecture, path) in images {
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        copy.push((format!("{architecture}/images/{stem}.tar"), 0o644, path));
    }
    for (name, mode, path) in copy {
        if sums.contains(&format!("  {name}\n")) {
            return Err(io::Error::other(format!("two files would both be {name}. Rename one")));
        }
        let mut file = File::open(path).map_err(at(path))?;
        add(&name, mode, file.metadata()?.len(), &mut file)?;
        sums += &format!("{}  {name}\n", files::checksum(path)?);
    }
    add("SHA256SUMS", 0o644, sums.len() as u64, &mut sums.as_bytes())?;
    archive.into_inner()?.sync_all()?;
    Ok(sums)
}
