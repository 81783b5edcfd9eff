//! Packs a cluster's state, journals and logs for whoever is asked to help. No Secret is read into it, and all
//! its text is masked on the way.

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};

use super::{Diagnosis, Doctor};
use crate::drivers::files;
use crate::drivers::kube::{Kind, Scope};
use crate::drivers::machine::Machine;
use crate::engine::queue::run_view::RunReader;
use crate::engine::{Result, parallel};
use crate::hostconf::authentication;
use crate::interop::metal3::host;
use crate::model::host::CLUSTER_LABEL;
use crate::model::host::installed::{ISSUED_DIR, ROLLING_DIR};
use crate::model::ids::HostId;
use crate::model::plan::Plan;
use crate::model::plan::record::PlanRecord;
use crate::model::spec::Role;
use crate::parse::redact;
use crate::render::plan::{self, Lines};
use crate::render::{certificates, findings};

const LOG_LINES: usize = 2000;
const MOST_WORKERS: usize = 20;
const MOST_PLANS: usize = 20;
const PARALLEL_HOSTS: usize = 8;

/// Paths and contents.
type BundleFiles = Vec<(String, String)>;

fn text(lines: Lines) -> String {
    lines.into_iter().map(|(_, line)| line + "\n").collect()
}

/// Value by value, so that it stays JSON.
fn pretty(mut value: Value) -> String {
    redact::json(&mut value);
    format!("{value:#}\n")
}

impl Doctor<'_> {
    /// What cannot be read is named in the bundle, and in the warnings that this gives.
    pub async fn save_bundle(self, diagnosis: &Diagnosis, file: PathBuf) -> Result<Vec<String>> {
        let Diagnosis { findings, evidence, founded } = diagnosis;
        let cluster = &evidence.cluster;
        let nodes = evidence.health.as_ref().ok().and_then(|health| Some(&health.nodes.as_ref()?.states));
        let summary = json!({
            "quorate": env!("CARGO_PKG_VERSION"), "at": evidence.now, "cluster": cluster.id, "findings": findings,
            "spec": cluster.spec.as_ref().ok(), "status": cluster.status, "members": founded.founding.members,
            "health": evidence.health.as_ref().ok(), "nodes": nodes,
            "certificates": evidence.cert_report.as_ref().ok().map(certificates::json),
        });
        let mut files = vec![
            ("findings.txt".to_owned(), redact::text(&text(findings::lines(findings)))),
            ("cluster.json".to_owned(), pretty(summary)),
        ];
        let mut gaps = Vec::new();
        let mut keep = |what: &str, read: Result<BundleFiles, String>| match read {
            Ok(more) => files.extend(more),
            Err(why) => gaps.push(format!("{what} could not be read: {why}")),
        };

        let scope = Scope::Namespace(cluster.id.namespace.clone());
        let labels = format!("{CLUSTER_LABEL}={}", cluster.id.name);
        let shown = |object: &Value| {
            let path = format!("hosts/{}/baremetalhost.yaml", host::parse(object).id.name);
            (path, redact::text(&host::for_display(object.clone()).join("\n")))
        };
        let hosts = self.api.list(Kind::HOST, &scope, &labels, shown).await;
        keep("the hosts", hosts.map_err(|error| error.to_string()));
        for record in evidence.plans.iter().rev().take(MOST_PLANS) {
            keep(&record.id.name, self.plan_files(record).await.map_err(|error| error.to_string()));
        }

        let not_ready = nodes.into_iter().flat_map(|nodes| nodes.iter()).filter(|node| !node.is_ready());
        let not_ready: BTreeSet<&str> = not_ready.map(|node| node.name.as_str()).collect();
        let mut reached_hosts = Vec::from_iter(self.engine.reached_hosts(cluster, founded).await?);
        reached_hosts.sort_by_key(|(host, reached)| {
            let is_worker = reached.as_ref().is_ok_and(|(target, _)| target.role == Role::Worker);
            (is_worker, !not_ready.contains(host.name.as_str()))
        });
        let most = founded.founding.members.len() + MOST_WORKERS;
        let left_out = reached_hosts.len().saturating_sub(most);
        let each = reached_hosts.into_iter().take(most).map(|(host, reached)| async move {
            let read = async { host_files(&host, reached?.1).await.map_err(|error| error.to_string()) }.await;
            (host, read)
        });
        for (host, read) in parallel::all(PARALLEL_HOSTS, each).await {
            keep(&host.name, read);
        }
        if left_out > 0 {
            gaps.push(format!("the logs of {left_out} more workers are left out"));
        }
        if !gaps.is_empty() {
            files.push(("missing.txt".to_owned(), redact::text(&gaps.join("\n"))));
        }

        let known = [founded.keys.secret_lines(), vec![founded.founding.token.clone()]].concat();
        let (folder, at) = (format!("{}-doctor", cluster.id.name), evidence.now.as_second().unsigned_abs());
        files::blocking(move || files::write_new(&file, &pack(&folder, at, &files, &known)?)).await?;
        Ok(gaps)
    }

    async fn plan_files(self, record: &PlanRecord) -> Result<BundleFiles> {
        let plan = Plan::stored(self.api.plan_content(record).await?, record.spec.warnings.clone());
        let mut document = plan::json(&plan);
        document["phase"] = json!(record.phase());
        document["note"] = json!(record.note());
        document["trail"] = json!(record.trail());
        document["journal"] = json!(RunReader::default().journal(self.api, record).await?);
        Ok(vec![(format!("plans/{}.json", record.id.name), pretty(document))])
    }
}

async fn host_files(host: &HostId, machine: Arc<dyn Machine>) -> Result<BundleFiles> {
    let (mut facts, mut installed) = tokio::try_join!(machine.facts(), machine.installed())?;
    for file in facts.spec_files.values_mut().filter(|file| file.is_secret) {
        // A short secret can be guessed from its checksum, and the API server's authentication may be made from one.
        file.fingerprint = Some(redact::HIDDEN.to_owned());
        if let Some(text) = installed.texts.get_mut(authentication::PATH) {
            *text = "This is left out, as it may come from a Secret.\n".to_owned();
        }
    }
    let at = |name: &str| format!("hosts/{}/{name}", host.name);
    let mut files = vec![(at("facts.json"), pretty(json!(facts)))];
    for (path, text) in &installed.texts {
        // The path comes from the host, so only its last part is used.
        let Some(name) = std::path::Path::new(path).file_name() else { continue };
        if !path.starts_with(ISSUED_DIR) && !path.starts_with(ROLLING_DIR) {
            files.push((at(&format!("files/{}", name.display())), redact::text(text)));
        }
    }
    for program in facts.services.keys() {
        let log = machine.raw_log(*program, LOG_LINES).await?;
        files.push((at(&format!("logs/{program}.log")), redact::text(&log)));
    }
    Ok(files)
}

fn pack(folder: &str, at: u64, files: &BundleFiles, known: &[String]) -> io::Result<Vec<u8>> {
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::default()));
    for (path, contents) in files {
        let (contents, mut header) = (redact::values(contents, known), tar::Header::new_gnu());
        header.set_mode(0o600);
        header.set_mtime(at);
        header.set_size(contents.len() as u64);
        archive.append_data(&mut header, format!("{folder}/{path}"), contents.as_bytes())?;
    }
    archive.into_inner()?.finish()
}
