//! The projects' own release downloads, checked against the checksums that they publish.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::io::AsyncWriteExt;

use super::cache::Cache;
use super::{Artifact, Progress, Want};
use crate::drivers::files;
use crate::drivers::trace::Call;
use crate::model::ids::{Digest, Hasher};
use crate::model::program::Program;
use crate::model::text::root_cause;

const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
const DEADLINE: Duration = Duration::from_hours(1);
const SIZE_LIMIT: u64 = 1 << 30;

pub async fn fetch(site: &str, want: Want, cache: &Cache, progress: Progress<'_>) -> io::Result<Artifact> {
    let (program, arch) = (want.program, want.architecture);
    let version = want.version.unwrap_or(program.default_version());
    let want = Want { version: Some(version), ..want };
    want.check_version(version)?;
    let release = format!("{}/v{version}", site.trim_end_matches('/'));
    let (dir, name, sums) = match program {
        _ if program.is_etcds() => {
            (release, format!("etcd-v{version}-linux-{arch}.tar.gz"), "SHA256SUMS".to_owned())
        }
        _ => (format!("{release}/bin/linux/{arch}"), program.to_string(), format!("{program}.sha256")),
    };

    let (scratch, label) = (cache.scratch()?, format!("downloading {program} {version}"));
    let (_, download_file) = download_published(&dir, &name, &sums, scratch.path(), &label, progress).await?;
    if !program.is_etcds() {
        return cache.adopt(want, &download_file).await;
    }
    let folder = scratch.path().to_owned();
    let file = |program: Program| scratch.path().join(program.name());
    files::blocking(move || unpack(&download_file, &Program::ETCDS.map(Program::name), &folder)).await?;
    if !file(program).exists() {
        return Err(io::Error::other(format!("the archive has no {program} in it")));
    }
    // A restore needs the tools, perhaps when this site cannot be reached.
    for other in Program::ETCDS.into_iter().filter(|other| *other != program && file(*other).exists()) {
        let _ = cache.adopt(Want { program: other, sha256: None, ..want }, &file(other)).await;
    }
    cache.adopt(want, &file(program)).await
}

/// Downloads `name` from `dir` into `folder`, if it has the checksum that the file `sums` beside it gives.
pub async fn download_published(
    dir: &str,
    name: &str,
    sums: &str,
    folder: &Path,
    label: &str,
    progress: Progress<'_>,
) -> io::Result<(Digest, PathBuf)> {
    let (sums_file, file) = (folder.join("sums"), folder.join("download"));
    download(&format!("{dir}/{sums}"), &sums_file, |_, _| {}).await?;
    let published = published_checksum(&String::from_utf8_lossy(&tokio::fs::read(sums_file).await?), name)
        .ok_or_else(|| io::Error::other(format!("{sums} has no checksum for {name}")))?;

    let report = |done, total| progress(label, Some((done, total)));
    if download(&format!("{dir}/{name}"), &file, report).await? != published {
        let why = format!("{name} does not have its published checksum, so it was deleted");
        return Err(io::Error::other(why));
    }
    Ok((published, file))
}

pub async fn download_small(url: &str, limit: u64) -> io::Result<Vec<u8>> {
    let file = tempfile::NamedTempFile::new()?;
    download(url, file.path(), |_, _| {}).await?;
    if file.path().metadata()?.len() > limit {
        return Err(io::Error::other(format!("it is larger than {} MiB", limit >> 20)));
    }
    tokio::fs::read(file.path()).await
}

/// Reads a file that is one bare checksum, or lines of a checksum and a name.
fn published_checksum(text: &str, name: &str) -> Option<Digest> {
    text.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        let sum = words.next()?.parse().ok()?;
        words.next().is_none_or(|named| named.trim_start_matches('*') == name).then_some(sum)
    })
}

async fn download(url: &str, to: &Path, report: impl Fn(u64, u64)) -> io::Result<Digest> {
    // A mirror's address may hold a login, so only its host and path are named.
    let without_login = |url: reqwest::Url| format!("{}{}", url.host_str().unwrap_or_default(), url.path());
    let shown = reqwest::Url::parse(url).map_or("the address given".to_owned(), without_login);
    Call::start("download", &shown).end(save(url, &shown, to, report).await)
}

async fn save(url: &str, shown: &str, to: &Path, report: impl Fn(u64, u64)) -> io::Result<Digest> {
    let failed =
        |error: reqwest::Error| io::Error::other(format!("{shown}: {}", root_cause(&error.without_url())));
    let client = reqwest::Client::builder().connect_timeout(IDLE_TIMEOUT).read_timeout(IDLE_TIMEOUT);
    let request = client.timeout(DEADLINE).build().map_err(failed)?.get(url);
    let mut response = request.send().await.and_then(reqwest::Response::error_for_status).map_err(failed)?;
    let total = response.content_length().unwrap_or_default();
    let mut file = tokio::fs::File::create(to).await?;
    let (mut hasher, mut done) = (Hasher::default(), 0);
    while let Some(chunk) = response.chunk().await.map_err(failed)? {
        done += chunk.len() as u64;
        if done > SIZE_LIMIT {
            return Err(io::Error::other(format!("{shown} is larger than 1 GiB")));
        }
        hasher.update(&chunk);
        file.write_all(&chunk).await?;
        report(done, total);
    }
    file.flush().await?;
    // Closes it now: a file still open for writing cannot be run.
    drop(file.into_std().await);
    Ok(hasher.finish())
}

/// Copies these binaries out of an archive's one folder. No path from the archive is ever written to.
pub fn unpack(archive: &Path, names: &[&str], to: &Path) -> io::Result<()> {
    let mut archive = tar::Archive::new(flate2::read::GzDecoder::new(File::open(archive)?));
    for entry in archive.entries()? {
        let mut entry = entry?;
        let path = entry.path()?.into_owned();
        if let Some(name) = names.iter().find(|name| path.iter().skip(1).eq([**name]))
            && entry.header().entry_type().is_file()
        {
            io::copy(&mut entry, &mut File::create(to.join(name))?)?;
        }
    }
    Ok(())
}
