//! Gathers what a site with no internet needs into one file. It takes no management API.

use std::collections::BTreeSet;
use std::path::PathBuf;

use jiff::Timestamp;

use super::Error;
use crate::drivers::artifacts::bundle::{self, Entry};
use crate::drivers::artifacts::{Progress, Sources, Standard};
use crate::model::program::{Architecture, Product, Program, Version};
use crate::model::runtime::RuntimePart;
use crate::model::spec::{Role, Versions};
use crate::model::text::shell_word;
use crate::model::{lifecycle, releases};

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
    /// Leave out containerd, runc and the CNI plugins, for hosts whose own suit
    #[arg(long)]
    pub no_runtime: bool,
    /// An archive of container images to load on every host, or with amd64= or arm64= on those
    #[arg(long, value_name = "[ARCH=]FILE")]
    pub image: Vec<String>,
}

pub struct Bundle {
    pub versions: Versions,
    /// As `sha256sum` prints them.
    pub sums: String,
    /// The images that nodes need, and that a site with no registry has to be given.
    pub images: BTreeSet<String>,
    pub warnings: Vec<String>,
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
            images.extend(takers.into_iter().map(|architecture| Entry::image(architecture, path.clone())));
        }

        let mut versions = Versions { kubernetes: self.kubernetes, etcd: self.etcd, ..Versions::default() };
        let standard = Standard::for_real_hosts(self.allow_old_etcd);
        let (needed, mut entries) = (Program::uploads(Role::ControlPlane, true), Vec::new());
        let (mut needed_images, mut warnings) = (BTreeSet::new(), Vec::new());
        for architecture in architectures {
            let found = sources.choose_for(architecture, &needed, &mut versions, standard, progress).await?;
            let restorer = Vec::from_iter(versions.etcd.map(Program::restorer));
            let tool = sources.choose_for(architecture, &restorer, &mut versions, standard, progress).await?;
            let kubernetes = found[&Program::Kubelet].pin.version;
            let programs = found.into_values().chain(tool.into_values());
            entries.extend(programs.map(|artifact| Entry::program(architecture, artifact)));
            needed_images.insert(releases::coredns_image(kubernetes));
            if self.no_runtime {
                continue;
            }
            match sources.runtime(architecture, kubernetes, None, progress).await {
                Ok(parts) => {
                    needed_images.insert(releases::pause_image(parts[&RuntimePart::Containerd].0.version));
                    entries.extend(parts.into_iter().map(|(part, at)| Entry::runtime(architecture, part, at)));
                }
                // Whoever fills a folder has chosen what the site gets.
                Err(why) if sources.folder.is_some() => warnings.push(format!(
                    "the bundle has no runtime for {architecture}, so hosts need containerd {} of their own: {why}",
                    releases::suitable_containerds(kubernetes)
                )),
                Err(why) => return Err(Error::Failed(format!("{why}, or pass --no-runtime"))),
            }
        }
        let today = lifecycle::date(Timestamp::now());
        let notices = Product::ALL.map(|product| lifecycle::notice(product, versions.of(product)?, today));
        warnings.extend(notices.into_iter().flatten().map(|notice| notice.detail));
        entries.extend(images);
        let sums = bundle::write(&self.file, entries).await?;
        Ok(Bundle { versions, sums, images: needed_images, warnings })
    }

    pub fn advice(&self, bundle: &Bundle) -> [String; 3] {
        let images = Vec::from_iter(bundle.images.iter().map(String::as_str)).join(" and ");
        [
            format!("Nodes need {images}, from --image or from a registry at the site"),
            "A host that keeps its own containerd needs that one's pause image: containerd config dump | grep sandbox".into(),
            format!("At the site: mkdir bundle && tar -xf {} -C bundle, then pass --binaries bundle", self.shown()),
        ]
    }

    fn shown(&self) -> String {
        shell_word(&self.file.display().to_string())
    }
}
