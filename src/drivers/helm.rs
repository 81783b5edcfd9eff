//! Renders a chart with the caller's own `helm`, which contacts no cluster for that.

use std::io::{self, ErrorKind};
use std::path::{self, Path};
use std::process::Stdio;
use std::time::Duration;

use tempfile::TempDir;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;

use super::files;
use super::kube::Capabilities;
use crate::model::components::spec::Chart;
use crate::model::text::size;

const DEADLINE: Duration = Duration::from_mins(3);
/// How Helm's errors begin when it cannot find or fetch a chart. It has one exit code for all.
const NOT_TO_BE_HAD: [&str; 7] = [
    "chart \"",
    "repo ",
    "path \"",
    "looks like \"",
    "no cached repo found",
    "failed to download",
    "failed to perform \"Fetch",
];

pub enum HelmError {
    /// The chart or Helm itself cannot be found.
    Missing(String),
    Broken(String),
}

pub struct Release<'a> {
    pub chart: &'a Chart,
    /// What relative paths start from.
    pub folder: &'a Path,
    pub name: &'a str,
    pub namespace: &'a str,
    pub capabilities: &'a Capabilities,
}

impl Release<'_> {
    pub async fn render(&self, most_bytes: u64) -> Result<Vec<u8>, HelmError> {
        let Chart { chart, version, repo, release, values_files, values } = self.chart;
        let is_a_path = self.chart.is_local();
        if is_a_path && !self.folder.join(chart).exists() {
            return Err(HelmError::Missing(format!("there is no chart at {chart}")));
        }
        let flags = [
            ("namespace", Some(self.namespace.to_owned())),
            ("version", version.clone()),
            ("repo", repo.clone()),
            ("kube-version", self.capabilities.version.clone()),
        ];
        let folder = path::absolute(self.folder).map_err(cannot_run)?;
        // Helm prefers a folder of the chart's name to the repository, so it is shown none.
        let empty =
            (repo.is_some() && !is_a_path).then(files::scratch_dir).transpose().map_err(cannot_run)?;
        let mut helm = Command::new("helm");
        helm.args(["template", "--include-crds", "--skip-tests"])
            .args(flags.into_iter().filter_map(|(flag, value)| Some(format!("--{flag}={}", value?))))
            .args(self.capabilities.apis.iter().map(|api| format!("--api-versions={api}")))
            .args(values_files.iter().flat_map(|file| ["--values".into(), folder.join(file)]))
            // Values may be passwords, so they come on standard input.
            .args(["--values=-", "--", release.as_deref().unwrap_or(self.name), chart])
            .current_dir(empty.as_ref().map_or(self.folder, TempDir::path))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true);
        let mut child = helm.spawn().map_err(|error| match error.kind() {
            ErrorKind::NotFound => HelmError::Missing("helm is not on the PATH".into()),
            _ => cannot_run(error),
        })?;
        let input = child.stdin.take();
        let feed = async move {
            // A helm that ends early says why itself.
            let _ =
                input?.write_all(values.as_ref().map_or("{}".into(), ToString::to_string).as_bytes()).await;
            Some(())
        };
        let (out, err) = (up_to(child.stdout.take(), most_bytes), up_to(child.stderr.take(), most_bytes));
        let ended = async {
            let (printed, said, _) = tokio::try_join!(out, err, async { Ok(feed.await) })?;
            Ok((child.wait().await.map_err(cannot_run)?, printed, said))
        };
        let late = |_| HelmError::Broken(format!("helm did not finish within {}s", DEADLINE.as_secs()));
        let (status, printed, said) = tokio::time::timeout(DEADLINE, ended).await.map_err(late)??;
        if status.success() {
            return Ok(without_chatter(&printed).to_vec());
        }
        let said = String::from_utf8_lossy(&said);
        let said =
            said.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with("Use --debug"));
        let said = Vec::from_iter(said);
        let why = format!("helm failed: {}", said.join(" "));
        let mut errors = said.iter().filter_map(|line| line.strip_prefix("Error: "));
        let is_missing =
            errors.next().is_some_and(|error| NOT_TO_BE_HAD.iter().any(|start| error.starts_with(start)));
        Err(if is_missing { HelmError::Missing(why) } else { HelmError::Broken(why) })
    }
}

async fn up_to(stream: Option<impl AsyncRead + Unpin>, most: u64) -> Result<Vec<u8>, HelmError> {
    let mut bytes = Vec::new();
    if let Some(stream) = stream {
        stream.take(most + 1).read_to_end(&mut bytes).await.map_err(cannot_run)?;
    }
    if bytes.len() as u64 > most {
        return Err(HelmError::Broken(format!("helm printed more than {}. Split the chart", size(most))));
    }
    Ok(bytes)
}

fn cannot_run(error: io::Error) -> HelmError {
    HelmError::Broken(format!("helm cannot be run: {error}"))
}

/// Some releases of Helm report a pull from a registry among the manifests.
fn without_chatter(mut output: &[u8]) -> &[u8] {
    while output.starts_with(b"Pulled: ") || output.starts_with(b"Digest: ") {
        output = output.iter().position(|byte| *byte == b'\n').map_or(&[], |end| &output[end + 1..]);
    }
    output
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_report_of_a_pull_is_no_manifest() {
        let said = b"Pulled: example.org/web:1.0.0\nDigest: sha256:00\n---\nDigest: stays\n";
        assert_eq!(without_chatter(said), b"---\nDigest: stays\n");
        assert_eq!(without_chatter(b"Pulled: cut"), b"");
    }
}
