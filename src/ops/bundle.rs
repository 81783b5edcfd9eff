//! `quorate bundle`.

use super::prelude::*;
use crate::engine::bundle::BundleRequest;
use crate::model::program::{Architecture, Version};
use crate::model::spec::Versions;

/// Pack binaries and images for a site with no internet
#[derive(Args)]
pub struct Bundle {
    /// The tar file to write
    file: PathBuf,
    /// amd64, arm64 or both, separated by commas
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_values_t = [Architecture::NATIVE])]
    architecture: Vec<Architecture>,
    /// The Kubernetes version [default: what a plan would pick]
    #[arg(long, value_name = "VERSION")]
    kubernetes: Option<Version>,
    /// The etcd version [default: what a plan would pick]
    #[arg(long, value_name = "VERSION")]
    etcd: Option<Version>,
    /// Accept an etcd older than its project recommends for production
    #[arg(long)]
    allow_old_etcd: bool,
    /// Leave out containerd, runc and the CNI plugins, for hosts that have their own
    #[arg(long)]
    no_runtime: bool,
    /// Add Helm, for this machine's architecture, to install charts with
    #[arg(long)]
    helm: bool,
    /// An archive of container images to load on every host, or with amd64= or arm64= on those
    #[arg(long, value_name = "[ARCH=]FILE")]
    image: Vec<String>,
}

impl Op for Bundle {
    fn writing(&self) -> Option<&'static str> {
        Some("packing the bundle")
    }

    async fn run(self, session: &Session) -> Result<Exit> {
        let request = BundleRequest {
            file: self.file,
            architectures: self.architecture.into_iter().collect(),
            versions: Versions { kubernetes: self.kubernetes, etcd: self.etcd, ..Versions::default() },
            allow_old_etcd: self.allow_old_etcd,
            no_runtime: self.no_runtime,
            helm: self.helm,
            images: self.image,
        };
        let bundle = request.write(&session.sources(), &session.progress()).await?;
        let sums = bundle.sums.lines().filter_map(|line| line.split_once("  "));
        let files = Vec::from_iter(sums.map(|(sum, name)| json!({"name": name, "sha256": sum})));
        session.json(json!({
    "bundle": request.file, "versions": bundle.versions, "files": files, "images": bundle.images, "warnings": bundle.warnings,
}));
        session.print(Text::Announcement, format!("Wrote {}.", request.file.display()));
        session.say_all(bundle.sums.lines());
        session.warn(&bundle.warnings);
        session.note(request.advice(&bundle).join("\n"));
        Ok(Exit::Done)
    }
}
