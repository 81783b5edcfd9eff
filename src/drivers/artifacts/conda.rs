//! conda-forge's binaries, through whichever of its clients is installed. The client checks each package.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use super::cache::Cache;
use super::{Artifact, Progress, Want};
use crate::drivers::files::at;
use crate::model::program::{Architecture, Program};
use crate::model::releases::Minor;

pub const TOOLS: [&str; 3] = ["micromamba", "mamba", "conda"];
const DEADLINE: Duration = Duration::from_mins(20);

/// The package that has a binary, and all the binaries that Quorate uses from it.
fn package(program: Program) -> (&'static str, &'static [Program]) {
    match program {
        _ if program.is_etcds() => ("etcd", &Program::ETCDS),
        Program::Kubectl => ("kubernetes-client", &[Program::Kubectl]),
        Program::Kubelet | Program::KubeProxy => ("kubernetes-node", &[Program::Kubelet, Program::KubeProxy]),
        _ => (
            "kubernetes-server",
            &[Program::KubeApiserver, Program::KubeControllerManager, Program::KubeScheduler],
        ),
    }
}

pub async fn fetch(tool: &Path, want: Want, cache: &Cache, progress: Progress<'_>) -> io::Result<Artifact> {
    let (package, programs) = package(want.program);
    let (oldest, Minor(major, newest)) = want.unnamed_range();
    // A binary for another architecture cannot be asked for its version.
    let is_foreign = want.architecture != Architecture::NATIVE;
    let default = is_foreign.then(|| want.program.default_version());
    let want = Want { version: want.version.or(default), ..want };
    let spec = match want.version {
        None => format!("{package}>={oldest},<{}", Minor(major, newest + 1)),
        Some(version) => format!("{package}=={version}"),
    };
    let scratch = cache.scratch()?;
    let prefix = install(tool, &spec, want.architecture, scratch.path(), progress).await?;
    let file = |program: Program| prefix.join("bin").join(program.name());
    let artifact = cache.adopt(want, &file(want.program)).await?;
    for &program in programs.iter().filter(|program| **program != want.program && file(**program).exists()) {
        cache.adopt(Want { program, sha256: None, ..want }, &file(program)).await?;
    }
    Ok(artifact)
}

/// Installs one package below `scratch`, and gives its prefix.
pub async fn install(
    tool: &Path,
    spec: &str,
    architecture: Architecture,
    scratch: &Path,
    progress: Progress<'_>,
) -> io::Result<PathBuf> {
    progress(&format!("fetching {spec} from conda-forge"), None);

    let prefix = scratch.join("environment");
    let mut command = tokio::process::Command::new(tool);
    command.args(["create", "--yes", "--no-deps", "--override-channels", "--channel", "conda-forge"]);
    command.arg("--prefix").arg(&prefix).arg(spec).stdin(Stdio::null()).kill_on_drop(true);
    if architecture != Architecture::NATIVE {
        let is_arm = architecture == Architecture::Arm64;
        command.env("CONDA_SUBDIR", if is_arm { "linux-aarch64" } else { "linux-64" });
    }
    // Keeps the client's own copies inside the scratch folder, out of the user's environments.
    command.env("CONDA_PKGS_DIRS", scratch.join("packages"));
    command.env("MAMBA_ROOT_PREFIX", scratch.join("root"));
    let output = tokio::time::timeout(DEADLINE, command.output()).await?.map_err(at(tool))?;
    if !output.status.success() {
        let said = String::from_utf8_lossy(&output.stderr);
        // micromamba may end with where to report a bug.
        let is_cause = |line: &&str| !line.is_empty() && !line.starts_with("https://");
        let lines = || said.lines().map(str::trim).filter(is_cause);
        let last = lines().rfind(|line| line.starts_with("critical")).or(lines().next_back());
        let is_unknown = said.contains("does not exist");
        let last = if is_unknown { "the channel has no such version" } else { last.unwrap_or("no message") };
        return Err(io::Error::other(format!("{} could not install {spec}: {last}", tool.display())));
    }
    Ok(prefix)
}
