//! A kubeconfig's `exec` plugin. The client library would run it three times over, which no one-time code
//! survives, and would let it prompt again while the console owns the terminal.

use std::io::{IsTerminal, stdin};
use std::process::Stdio;
use std::time::Duration;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use http::HeaderValue;
use jiff::Timestamp;
use kube::config::{AuthInfo, ExecConfig, ExecInteractiveMode};
use serde_json::{Value, json};
use tokio::process::Command;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::{ApiError, Result};
use crate::parse::object::text;

const FOR_A_PERSON: Duration = Duration::from_mins(10);
const UNATTENDED: Duration = Duration::from_secs(60);
const RENEW_BEFORE: Duration = Duration::from_secs(10);

/// The `authorization` header as it is now.
pub type Bearer = watch::Receiver<Option<HeaderValue>>;

/// Runs the plugin once, if there is one, and takes it out of `user`.
pub async fn log_in(user: &mut AuthInfo) -> Result<Bearer> {
    let (renewed, bearer) = watch::channel(None);
    let has_token = user.token.is_some() || user.token_file.is_some();
    let (Some(plugin), false) = (user.exec.take(), has_token) else { return Ok(bearer) };
    let failed = |why| ApiError::Config(format!("logging in failed: {why}"));
    let mut status = run(&plugin, true).await.map_err(failed)?;
    if let [Some(certificate), Some(key)] =
        ["clientCertificateData", "clientKeyData"].map(|key| status[key].as_str())
    {
        user.client_certificate_data = Some(BASE64_STANDARD.encode(certificate));
        user.client_key_data = Some(BASE64_STANDARD.encode(key).into());
    }
    renewed.send_replace(header(&status));
    tokio::spawn(async move {
        while let Ok(expiry) = text(&status["expirationTimestamp"]).parse::<Timestamp>()
            && !renewed.is_closed()
        {
            // Short sleeps, since the time that a laptop is suspended does not count towards a long one.
            sleep(RENEW_BEFORE / 5).await;
            if Timestamp::now() + RENEW_BEFORE >= expiry {
                match run(&plugin, false).await {
                    Ok(fresh) => status = fresh,
                    // Meanwhile the API refuses the old token, and that is what gets reported.
                    Err(_) => sleep(UNATTENDED).await,
                }
                renewed.send_replace(header(&status));
            }
        }
    });
    Ok(bearer)
}

fn header(status: &Value) -> Option<HeaderValue> {
    let mut header = HeaderValue::try_from(format!("Bearer {}", status["token"].as_str()?)).ok()?;
    header.set_sensitive(true);
    Some(header)
}

/// Neither its arguments nor its output are ever quoted, as both may hold secrets.
async fn run(plugin: &ExecConfig, is_first: bool) -> Result<Value, String> {
    let program = plugin.command.as_deref().ok_or("the kubeconfig's exec names no command")?;
    let interactive =
        is_first && stdin().is_terminal() && plugin.interactive_mode != Some(ExecInteractiveMode::Never);
    let cluster = if plugin.provide_cluster_info { plugin.cluster.as_ref() } else { None };
    let request = json!({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": {"interactive": interactive, "cluster": cluster}});
    let shared = |wanted| if wanted { Stdio::inherit() } else { Stdio::null() };
    let mut command = Command::new(program);
    command.args(plugin.args.iter().flatten()).env("KUBERNETES_EXEC_INFO", request.to_string());
    command.envs(plugin.env.iter().flatten().filter_map(|entry| entry.get("name").zip(entry.get("value"))));
    command.stdin(shared(interactive)).stderr(shared(is_first)).stdout(Stdio::piped()).kill_on_drop(true);

    let hint = plugin.install_hint.as_deref().unwrap_or_default();
    let cannot_run = |error| format!("{program} cannot be run: {error} {hint}").trim_end().to_owned();
    let child = command.spawn().map_err(cannot_run)?;
    let output = timeout(if is_first { FOR_A_PERSON } else { UNATTENDED }, child.wait_with_output()).await;
    let Ok(output) = output else { return Err(format!("{program} did not finish")) };
    let output = output.map_err(|error| error.to_string())?;
    if !output.status.success() {
        return Err(format!("{program} ended with {}", output.status));
    }
    let status = serde_json::from_slice::<Value>(&output.stdout).unwrap_or_default()["status"].clone();
    let has_credential = header(&status).is_some() || status["clientKeyData"].is_string();
    has_credential.then_some(status).ok_or_else(|| format!("{program} gave no ExecCredential"))
}
