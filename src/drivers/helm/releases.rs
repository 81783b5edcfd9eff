//! Helm at work on a stored chart, which may have come from anyone. It gets an empty home and no environment, and
//! reaches the cluster only through a relay. Whatever is secret goes on its standard input or in a file with no name.

use std::fs::{self, File};
use std::io::Write;
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::Command;

use super::{DEADLINE, Helm, HelmError, packing, read, run};
use crate::drivers::{deadline, files};
use crate::manifests::release::{REVISION_LABEL, documents, is_hook, leaves};
use crate::model::components::release::{ReleaseId, StoredChart};
use crate::model::program::Version;
use crate::parse::redact;

/// A post-renderer that saves what Helm has rendered in one file, and answers with another.
const SWAP: &str = "cat >\"$1\" && cat \"$2\"\n";

#[derive(Clone, Copy)]
pub enum Cluster<'a> {
    /// The URL of a relay.
    At(&'a str),
    /// There is none yet, and it is to run this Kubernetes.
    Planned(Version),
}

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub id: &'a ReleaseId,
    pub chart: &'a StoredChart,
    pub values: &'a Value,
    pub cluster: Cluster<'a>,
    /// A schema can refer to any file or URL, so only the caller's own chart has its values checked.
    pub checks_schema: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Install { hooks: bool },
    Upgrade,
}

/// One run of Helm. Its files last as long as this.
struct Invocation {
    what: String,
    command: Command,
    home: TempDir,
    files: Vec<File>,
    secrets: Vec<String>,
}

impl Invocation {
    fn new(helm: &Helm, verb: &str, id: &ReleaseId, cluster: Cluster) -> Result<Self, HelmError> {
        let (mut command, home) = (Command::new(&helm.0), files::scratch_dir()?);
        let path = format!("/usr/bin:/bin:{}", std::env::var("PATH").unwrap_or_default());
        command.env_clear().env("HOME", home.path()).env("PATH", path).current_dir(home.path());
        command.args([verb, &id.name, "--namespace", &id.namespace]);
        let mut this =
            Self { what: format!("{verb} {id}"), command, home, files: Vec::new(), secrets: Vec::new() };
        match cluster {
            Cluster::Planned(version) => _ = this.command.arg(format!("--kube-version={version}")),
            Cluster::At(url) => {
                let config = json!({
                    "current-context": "target", "contexts": [{"name": "target", "context": {"cluster": "target"}}],
                    "clusters": [{"name": "target", "cluster": {"server": url}}],
                });
                let config = this.file(config.to_string().as_bytes())?;
                this.command.args([&format!("--kubeconfig={config}"), "--qps=100"]);
                this.secrets.extend(url.rsplit('/').next().map(str::to_owned));
            }
        }
        Ok(this)
    }

    fn file(&mut self, contents: &[u8]) -> Result<String, HelmError> {
        let mut file = tempfile::tempfile_in(self.home.path())?;
        file.write_all(contents)?;
        let path = files::path_of(&file)?;
        self.files.push(file);
        Ok(path.display().to_string())
    }

    /// Helm goes on with `answer` in place of what it renders. Gives what it rendered, and what it printed.
    async fn with_chart(
        mut self,
        request: Request<'_>,
        answer: &[Value],
        limit: Duration,
    ) -> Result<[Vec<u8>; 2], HelmError> {
        let plugin = self.home.path().join("plugins/swap");
        let config = json!({"platformCommand": [{"command": "sh", "args": ["${HELM_PLUGIN_DIR}/swap.sh"]}]});
        let about = json!({"apiVersion": "v1", "type": "postrenderer/v1", "name": "swap", "version": "1.0.0", "runtime": "subprocess", "runtimeConfig": config});
        files::make_dir(&plugin)?;
        fs::write(plugin.join("plugin.yaml"), about.to_string())?;
        fs::write(plugin.join("swap.sh"), SWAP)?;
        let chart = self.file(&packing::archive(&request.chart.files)?)?;
        let (rendered, answer) = (self.file(b"")?, documents(answer).map_err(HelmError::Broken)?);
        let answer = self.file(answer.as_bytes())?;
        self.command.env("HELM_PLUGINS", self.home.path().join("plugins"));
        self.command.args([&chart, "--values=-", "--disable-openapi-validation", "--post-renderer=swap"]);
        self.command.args([&rendered, &answer].map(|file| format!("--post-renderer-args={file}")));
        self.command.args((!request.checks_schema).then_some("--skip-schema-validation"));
        self.secrets.extend(passwords(request.values));
        let values = documents(std::slice::from_ref(request.values)).map_err(HelmError::Broken)?;
        let saved = tokio::fs::File::open(rendered).await?;
        let printed = self.run(&values, limit).await?;
        Ok([read(Some(saved)).await?, printed])
    }

    async fn run(self, input: &str, limit: Duration) -> Result<Vec<u8>, HelmError> {
        let ran = run(self.what, self.command, input, limit).await;
        ran.map_err(|error| HelmError::Broken(redact::values(&error.to_string(), &self.secrets)))
    }

    /// Helm gives each hook the whole `limit`. Gives the limit for all.
    fn limit_hooks(&mut self, limit: Duration, hooks: usize) -> Duration {
        self.command.arg(format!("--timeout={}s", limit.as_secs()));
        deadline::of(DEADLINE).saturating_add(limit.saturating_mul(hooks.try_into().unwrap_or(u32::MAX)))
    }
}

/// The values that Helm must not quote in an error.
fn passwords(values: &Value) -> Vec<String> {
    let is_secret = |path: String| {
        ["pass", "secret", "token", "key"].iter().any(|word| path.to_lowercase().contains(word))
    };
    let found =
        leaves(values, "").into_iter().filter_map(|(path, value)| value.as_str().filter(|_| is_secret(path)));
    found.filter(|value| value.len() >= 4).map(str::to_owned).collect()
}

impl Helm {
    /// Renders a first revision, or an upgrade whose number is unknown. Gives the templates and the `crds` folders.
    pub async fn template(&self, request: Request<'_>, is_upgrade: bool) -> Result<[Vec<u8>; 2], HelmError> {
        let mut helm = Invocation::new(self, "template", request.id, request.cluster)?;
        // With the CRDs among its objects, Helm would refuse those that exist.
        helm.command.args(["--include-crds", "--take-ownership"]).args(is_upgrade.then_some("--is-upgrade"));
        helm.command.args(matches!(request.cluster, Cluster::At(_)).then_some("--dry-run=server"));
        helm.with_chart(request, &[], deadline::of(DEADLINE)).await
    }

    /// Renders the templates for the next revision of a release.
    pub async fn dry_run_upgrade(&self, request: Request<'_>) -> Result<Vec<u8>, HelmError> {
        let mut helm = Invocation::new(self, "upgrade", request.id, request.cluster)?;
        helm.command.args(["--dry-run=server", "--reset-values"]);
        helm.with_chart(request, &[], deadline::of(DEADLINE)).await.map(|[rendered, _]| rendered)
    }

    /// Makes the next `revision` of exactly these objects and hooks.
    pub async fn deploy(
        &self,
        request: Request<'_>,
        (operation, revision): (Operation, u32),
        objects: &[Value],
        description: &str,
        limit: Duration,
    ) -> Result<(), HelmError> {
        let (verb, flags): (_, &[&str]) = match operation {
            // Without --replace, the install hooks of a release that failed would never run.
            Operation::Install { hooks: true } => ("install", &["--replace"]),
            Operation::Install { hooks: false } => ("install", &["--replace", "--no-hooks"]),
            Operation::Upgrade => ("upgrade", &["--reset-values"]),
        };
        let mut helm = Invocation::new(self, verb, request.id, request.cluster)?;
        helm.command.args(flags).args([
            "--skip-crds",
            "--server-side=true",
            "--force-conflicts",
            "--take-ownership",
        ]);
        helm.command
            .args([format!("--description={description}"), format!("--labels={REVISION_LABEL}={revision}")]);
        let limit = helm.limit_hooks(limit, objects.iter().filter(|it| is_hook(it)).count());
        helm.with_chart(request, objects, limit).await.map(drop)
    }

    /// `hooks` is how many are to run.
    pub async fn uninstall(
        &self,
        id: &ReleaseId,
        relay: &str,
        hooks: usize,
        limit: Duration,
    ) -> Result<(), HelmError> {
        let mut helm = Invocation::new(self, "uninstall", id, Cluster::At(relay))?;
        helm.command.args((hooks == 0).then_some("--no-hooks"));
        let limit = helm.limit_hooks(limit, hooks);
        helm.run("", limit).await.map(drop)
    }
}
