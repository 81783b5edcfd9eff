//! Gathers what a site with no internet needs into one file. It takes no management API.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::Error;
use crate::drivers::artifacts::{OldEtcd, Progress, Sources, bundle};
use crate::model::program::{Architecture, Program, Version};
use crate::model::spec::{Role, Versions};
use crate::model::text::shell_word;

// The command line and the console take it in the same words.
#[derive(clap::Args)]
pub struct BundleRequest {
    /// The tar file to write
    pub file: PathBuf,
    /// amd64, arm64 or both, separated by commas
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_values_t = [Architecture::NATIVE])]
    pub architecture: Vec<Architecture>,
    /// The Kubernetes version [default: what a plan would pick]
    #[arg(long, value_name = "VERSION")]
    pub kubernetes: Option<Version>,
    /// The etcd version [default: what a plan would pick]
    #[arg(long, value_name = "VERSION")]
    pub etcd: Option<Version>,
    /// Accept an etcd under its project's production floor
    #[arg(long)]
    pub allow_old_etcd: bool,
    /// An archive of container images to load on every host, or with amd64= or arm64= on those
    #[arg(long, value_name = "[ARCH=]FILE")]
    pub image: Vec<String>,
}

pub struct Bundle {
    pub versions: Versions,
    /// As `sha256sum` prints them.
    pub sums: String,
}

impl BundleRequest {
    pub async fn write(&self, sources: &Sources, progress: Progress<'_>) -> Result<Bundle, Error> {
        if self.file.exists() {
            return Err(Error::BadInput(format!("{} exists. Remove it, or name another file", self.shown())));
        }
        let (architectures, mut images) = (BTreeSet::from_iter(self.architecture.clone()), Vec::new());
        for given in &self.image {
            let only = given.split_once('=').and_then(|(name, path)| Some((name.parse().ok()?, path)));
            let path = PathBuf::from(only.map_or(given.as_str(), |(_, path)| path));
            if !path.is_file() {
                return Err(Error::BadInput(format!("{} is not a file. Check --image", path.display())));
            }
            let takers =
                only.map_or_else(|| architectures.clone(), |(architecture, _)| [architecture].into());
            images.extend(takers.into_iter().map(|architecture| (architecture, path.clone())));
        }

        let mut versions = Versions { kubernetes: self.kubernetes, etcd: self.etcd, ..Versions::default() };
        let old_etcd = if self.allow_old_etcd { OldEtcd::Accepted } else { OldEtcd::Refused };
        let (needed, mut programs) = (Program::uploads(Role::ControlPlane, true), Vec::new());
        for architecture in architectures {
            let found = sources.choose_for(architecture, &needed, &mut versions, old_etcd, progress).await?;
            let restorer = Vec::from_iter(versions.etcd.map(Program::restorer));
            let tool = sources.choose_for(architecture, &restorer, &mut versions, old_etcd, progress).await?;
            programs.extend(
                found.into_values().chain(tool.into_values()).map(|artifact| (architecture, artifact)),
            );
        }
        Ok(Bundle { versions, sums: bundle::write(&self.file, programs, images).await? })
    }

    pub fn advice(&self) -> String {
        format!(
            "At the site: mkdir bundle && tar -xf {} -C bundle, then pass --binaries bundle",
            self.shown()
        )
    }

    fn shown(&self) -> String {
        shell_word(&self.file.display().to_string())
    }
}
