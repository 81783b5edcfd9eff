//! Runs Helm: to fetch and pack the caller's own charts, and to render, install and uninstall stored ones.

mod packing;
mod releases;

use std::io;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Pid, Resource, Rlimit, prlimit};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;

pub use self::releases::{Cluster, Operation, Request};
use super::trace::Call;
use crate::manifests::stored::LARGEST_PAYLOAD;
use crate::model::text::size;

/// For a download or a rendering.
const DEADLINE: Duration = Duration::from_mins(3);
/// A template can ask for any amount of memory.
const MOST_MEMORY: u64 = 2 << 30;
/// A crash is followed by a trace of every thread.
const MOST_LINES: usize = 20;

#[derive(Debug, thiserror::Error)]
pub enum HelmError {
    /// The chart cannot be found or fetched.
    #[error("{0}")]
    Missing(String),
    #[error("{0}")]
    Broken(String),
}

impl From<io::Error> for HelmError {
    fn from(error: io::Error) -> Self {
        Self::Broken(format!("helm cannot be run: {error}"))
    }
}

#[derive(Clone)]
pub struct Helm(pub PathBuf);

/// Gives what it printed. `what` names the call in a trace.
async fn run(what: String, mut helm: Command, input: &str, limit: Duration) -> Result<Vec<u8>, HelmError> {
    let call = Call::start(format!("helm {what}"), "this machine");
    let mut child = helm
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()?;
    // It renders nothing before it has read its values.
    if let Some(pid) = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
        // This fails only if a lower limit is in force, or Helm has ended.
        let _ = prlimit(
            Some(pid),
            Resource::Data,
            Rlimit { current: Some(MOST_MEMORY), maximum: Some(MOST_MEMORY) },
        );
    }
    let stdin = child.stdin.take();
    // A helm that ends early says why itself.
    let feed = async move { stdin?.write_all(input.as_bytes()).await.ok() };
    let (out, err) = (read(child.stdout.take()), read(child.stderr.take()));
    let ended = async {
        let (printed, said, _) = tokio::try_join!(out, err, async { Ok(feed.await) })?;
        Ok::<_, HelmError>((child.wait().await?, printed, said))
    };
    let late = |_| HelmError::Broken(format!("helm did not finish within {}s", limit.as_secs()));
    let (status, printed, said) = tokio::time::timeout(limit, ended).await.map_err(late)??;
    // Its own words may quote a value, so they stay out of the trace.
    if call.end(if status.success() { Ok(()) } else { Err(status) }).is_ok() {
        return Ok(printed);
    }
    let said = String::from_utf8_lossy(&said);
    let is_cause =
        |line: &&str| !line.is_empty() && !line.starts_with("Use --debug") && !line.starts_with("level=");
    let said = Vec::from_iter(said.lines().map(str::trim).filter(is_cause).take(MOST_LINES)).join(" ");
    Err(HelmError::Broken(format!("helm failed: {}", said.trim_start_matches("Error: "))))
}

async fn read(stream: Option<impl AsyncRead + Unpin>) -> Result<Vec<u8>, HelmError> {
    let mut bytes = Vec::new();
    if let Some(stream) = stream {
        stream.take(LARGEST_PAYLOAD + 1).read_to_end(&mut bytes).await?;
    }
    if bytes.len() as u64 > LARGEST_PAYLOAD {
        return Err(HelmError::Broken(format!(
            "helm printed more than {}. Split the chart",
            size(LARGEST_PAYLOAD)
        )));
    }
    Ok(bytes)
}
