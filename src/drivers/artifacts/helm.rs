//! Finds Helm for this machine: in a named folder, the cache, PATH, conda-forge, then the releases.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::cache::Cache;
use super::{NotFound, Progress, Sources, conda, output_of, release, verify};
use crate::drivers::files;
use crate::drivers::trace::Call;
use crate::model::program::{Architecture, Pin, Version};
use crate::model::releases::{self, Minor};

const NAME: &str = "helm";

/// A file that misses its `known` checksum is never run.
async fn examine(path: &Path, known: Option<Pin>) -> io::Result<(Pin, PathBuf)> {
    let sha256 = verify(path, known.map(|pin| pin.sha256)).await?;
    let version: Version = match known {
        Some(pin) => pin.version,
        None => {
            let said = output_of(path, &["version", "--template={{.Version}}"]).await?.stdout;
            // A distribution's binary says `v4.2.0+conda-forge`.
            let version =
                String::from_utf8_lossy(&said).split('+').next().and_then(|it| it.trim().parse().ok());
            version.ok_or_else(|| io::Error::other("it does not report a release version"))?
        }
    };
    if version.line() != releases::helm().line() {
        return Err(io::Error::other(format!("it is {version}")));
    }
    Ok((Pin { version, sha256 }, path.canonicalize()?))
}

async fn adopt(cache: &Cache, file: &Path) -> io::Result<(Pin, PathBuf)> {
    fs::set_permissions(file, Permissions::from_mode(0o755)).map_err(files::at(file))?;
    let (pin, _) = examine(file, None).await?;
    Ok((pin, cache.keep(NAME, pin, file)?))
}

impl Sources {
    /// Looks only on this machine. The error lists what was tried.
    pub async fn helm_at_hand(&self) -> Result<(Pin, PathBuf), Vec<String>> {
        let named = self.folders(Architecture::NATIVE).into_iter().map(|folder| (None, folder.join(NAME)));
        let cached = self.cache_for(Architecture::NATIVE).builds(NAME).unwrap_or_default();
        let cached = cached.into_iter().map(|(pin, path)| (Some(pin), path));
        let on_path = self.on_path(NAME, Architecture::NATIVE).map(|path| (None, path));
        let mut tried = Vec::new();
        for (known, path) in Vec::from_iter(named.chain(cached).chain(on_path)) {
            match examine(&path, known).await {
                Ok(found) => return Ok(found),
                Err(error) => tried.push(format!("{}: {error}", path.display())),
            }
        }
        Err(tried)
    }

    pub async fn helm(&self, progress: Progress<'_>) -> Result<(Pin, PathBuf), NotFound> {
        let mut tried = match self.helm_at_hand().await {
            Ok(found) => return Ok(found),
            Err(tried) => tried,
        };
        let (cache, latest) = (self.cache_for(Architecture::NATIVE), releases::helm());
        if let Some(tool) = self.conda() {
            let fetch = async {
                let (scratch, spec) = (cache.scratch()?, format!("kubernetes-helm={}", Minor::of(latest)));
                let prefix =
                    conda::install(&tool, &spec, Architecture::NATIVE, scratch.path(), progress).await?;
                adopt(&cache, &prefix.join("bin").join(NAME)).await
            };
            match Call::start("download helm", "conda-forge").end(fetch.await) {
                Ok(found) => return Ok(found),
                Err(error) => tried.push(format!("conda-forge: {error}")),
            }
        }
        self.download_helm(&cache, latest, progress).await.map_err(|error| {
            tried.push(format!("the release site: {error}"));
            let remedy = "Put it on the PATH or in the folder of --binaries, or install micromamba".into();
            NotFound { wanted: format!("helm {}", Minor::of(latest)), tried, remedy }
        })
    }

    async fn download_helm(
        &self,
        cache: &Cache,
        version: Version,
        progress: Progress<'_>,
    ) -> io::Result<(Pin, PathBuf)> {
        let (site, scratch) = (self.helm_releases.trim_end_matches('/'), cache.scratch()?);
        let name = format!("helm-v{version}-linux-{}.tar.gz", Architecture::NATIVE);
        let (sums, label) = (format!("{name}.sha256sum"), format!("downloading helm {version}"));
        let (_, archive) =
            release::download_published(site, &name, &sums, scratch.path(), &label, progress).await?;
        let folder = scratch.path().to_owned();
        files::blocking(move || release::unpack(&archive, &[NAME], &folder)).await?;
        adopt(cache, &scratch.path().join(NAME)).await
    }
}
