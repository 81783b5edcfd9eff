//! Gathers what a site with no internet needs into one file. It takes no management API.

use std::collections::BTreeSet;
use std::path::PathBuf;

use jiff::Timestamp;

use super::Error;
use crate::drivers::artifacts::bundle::{self, Entry};
use crate::drivers::artifacts::{Progress, Sources, Standard};
use crate::model::program::{Architecture, Product, Program};
use crate::model::runtime::RuntimePart;
use crate::model::spec::{Role, Versions};
use crate::model::text::shell_word;
use crate::model::{lifecycle, releases};

pub struct BundleRequest {
    pub file: PathBuf,
    pub architectures: BTreeSet<Architecture>,
    /// What is not given is picked as a plan would.
    pub versions: Versions,
    pub allow_old_etcd: bool,
    pub no_runtime: bool,
    pub helm: bool,
    /// Each is `FILE` or `ARCH=FILE`.
    pub images: Vec<String>,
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
        let mut images = Vec::new();
        for given in &self.images {
            let only = given.split_once('=').and_then(|(name, path)| Some((name.parse().ok()?, path)));
            let path = PathBuf::from(only.map_or(given.as_str(), |(_, path)| path));
            if !path.is_file() {
                return Err(Error::BadInput(format!("{} is not a file. Check --image", path.display())));
            }
            let takers =
                only.map_or_else(|| self.architectures.clone(), |(architecture, _)| [architecture].into());
            images.extend(takers.into_iter().map(|architecture| Entry::image(architecture, path.clone())));
        }

        let mut versions = self.versions;
        let standard = Standard::for_real_hosts(self.allow_old_etcd);
        let (needed, mut entries) = (Program::uploads(Role::ControlPlane, true), Vec::new());
        let (mut needed_images, mut warnings) = (BTreeSet::new(), Vec::new());
        for &architecture in &self.architectures {
            let found = sources.choose_for(architecture, &needed, &mut versions, standard, progress).await?;
            let restorer = Vec::from_iter(versions.etcd.map(Program::restorer));
            let tool = sources.choose_for(architecture, &restorer, &mut versions, standard, progress).await?;
            let kubernetes = found[&Program::Kubelet].pin.version;
            let binaries = found.into_values().chain(tool.into_values());
            entries.extend(binaries.map(|artifact| Entry::program(architecture, artifact)));
            needed_images.insert(releases::coredns_image(kubernetes));
            if self.no_runtime {
                continue;
            }
            match sources.runtime(architecture, kubernetes, None, progress).await {
                Ok(parts) => {
                    needed_images.insert(releases::pause_image(parts[&RuntimePart::Containerd].0.version));
                    entries.extend(parts.into_iter().map(|(part, at)| Entry::runtime(architecture, part, at)));
                }
                // With --binaries, the folder decides what the site gets.
                Err(why) if sources.folder.is_some() => warnings.push(format!(
                    "the bundle has no runtime for {architecture}, so hosts need containerd {} of their own: {why}",
                    releases::suitable_containerds(kubernetes)
                )),
                Err(why) => return Err(Error::Failed(format!("{why}, or pass --no-runtime"))),
            }
        }
        if self.helm {
            entries.push(Entry::helm(sources.helm(progress).await?));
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
