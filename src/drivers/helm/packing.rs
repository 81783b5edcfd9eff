//! From a chart that the caller names to its files, and from stored files to an archive. Neither is unpacked to disk.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{self, Path};

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use tokio::process::Command;

use super::{DEADLINE, Helm, HelmError, run};
use crate::drivers::files;
use crate::manifests::stored::LARGEST_PAYLOAD;
use crate::model::components::spec::Chart;

/// In base64, by path.
type Files = BTreeMap<String, String>;

impl Helm {
    /// It runs with the caller's environment, so their repositories and logins apply. Paths start from `folder`.
    pub async fn files(&self, chart: &Chart, folder: &Path) -> Result<Files, HelmError> {
        let (name, scratch) = (&chart.chart, files::scratch_dir()?);
        let local = path::absolute(folder.join(name))?;
        // As for Helm, `charts/web` is a folder if there is one, and otherwise a chart of the repository `charts`.
        let is_local = chart.is_local() || (chart.repo.is_none() && local.exists());
        let mut helm = Command::new(&self.0);
        helm.current_dir(scratch.path());
        if !is_local {
            let flags = [("version", &chart.version), ("repo", &chart.repo)];
            let flags =
                flags.into_iter().filter_map(|(flag, value)| Some(format!("--{flag}={}", value.as_ref()?)));
            helm.arg("pull").args(flags).args(chart.plain_http.then_some("--plain-http")).args(["--", name]);
            let pulled = run("pull".into(), helm, "", DEADLINE).await;
            pulled.map_err(|error| HelmError::Missing(error.to_string()))?;
        } else if local.is_dir() {
            helm.arg("package").arg(&local);
            run("package".into(), helm, "", DEADLINE).await?;
        } else if !local.exists() {
            return Err(HelmError::Missing(format!("there is no chart at {name}")));
        }
        let archive = files::entries(scratch.path())?.pop().unwrap_or(local);
        let unpacked = files::blocking(move || unpack(&archive)).await;
        unpacked
            .map_err(|error| HelmError::Broken(format!("{name} cannot be read as a packaged chart: {error}")))
    }
}

fn unpack(archive: &Path) -> io::Result<Files> {
    let mut archive = tar::Archive::new(GzDecoder::new(File::open(archive)?));
    let (mut files, mut size) = (Files::new(), 0u64);
    for entry in archive.entries()? {
        let (mut entry, mut bytes) = (entry?, Vec::new());
        size = size.saturating_add(entry.size()).saturating_add(512);
        if size > LARGEST_PAYLOAD {
            return Err(io::Error::other("it unpacks to more than 64 MiB"));
        }
        if entry.header().entry_type().is_file() {
            entry.read_to_end(&mut bytes)?;
            files.insert(entry.path()?.display().to_string(), BASE64_STANDARD.encode(bytes));
        }
    }
    Ok(files)
}

pub(super) fn archive(files: &Files) -> io::Result<Vec<u8>> {
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::none()));
    for (path, encoded) in files {
        let bytes = BASE64_STANDARD.decode(encoded).map_err(io::Error::other)?;
        let mut header = tar::Header::new_gnu();
        header.set_mode(0o644);
        header.set_size(bytes.len() as u64);
        archive.append_data(&mut header, path, &bytes[..])?;
    }
    archive.into_inner()?.finish()
}
