//! Reads what the spec's files come from: the caller's own files, and Secrets.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::Value;

use super::input::{read_at_most, shown};
use super::{Error, Result};
use crate::drivers::kube::{Api, ApiError, Kind};
use crate::model::host::spec_files::{FileSecret, FileSecrets};
use crate::model::spec::ClusterSpec;
use crate::model::spec::files::MOST_BYTES;
use crate::parse::object::{fields_of, from_base64, text};
use crate::spec::files::{content_fault, too_much};
use crate::spec::state::is_a_clusters;

/// Replaces each `source` with its content, byte for byte. Sources are relative to the spec at `path`.
pub async fn read_sources(spec: &mut ClusterSpec, path: &Path) -> Result<()> {
    for (index, file) in spec.setup.files.iter_mut().enumerate() {
        let Some(source) = file.source.take() else { continue };
        let source =
            path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new(".")).join(source);
        let wrong = |why: String| Error::BadInput(format!("spec.files[{index}].source: {why}"));
        let too_large = format!("{} KiB; put it in a Secret, and name that under secret", MOST_BYTES >> 10);
        let bytes = read_at_most(&source, MOST_BYTES as u64, &too_large)
            .await
            .map_err(|error| wrong(error.to_string()))?;
        let content = String::from_utf8(bytes).map_err(|_| {
            wrong(format!("{} is not UTF-8 text; save it as that, or put it in a Secret", shown(&source)))
        })?;
        if let Some(why) = content_fault(&content) {
            return Err(wrong(format!("{} {why}", shown(&source))));
        }
        file.content = Some(content);
    }
    let bytes = spec.setup.files.iter().filter_map(|file| file.content.as_ref()).map(String::len).sum();
    too_much(bytes).map_or(Ok(()), |why| Err(Error::BadInput(format!("spec.files: they {why}"))))
}

pub async fn read_secrets(api: &Api, namespace: &str, specs: &[&ClusterSpec]) -> Result<FileSecrets> {
    let entries = specs.iter().flat_map(|spec| &spec.setup.files).filter_map(|file| file.secret.as_ref());
    let mut secrets = FileSecrets::new();
    for name in BTreeSet::from_iter(entries.map(|entry| &entry.name)) {
        let read = match api.get(Kind::SECRET, namespace, name).await {
            Ok(None) => Err("does not exist".to_owned()),
            // Otherwise a spec could copy one cluster's keys to the hosts of another.
            Ok(Some(secret)) if is_a_clusters(&secret) => Err("belongs to Quorate".to_owned()),
            Ok(Some(secret)) => {
                let [uid, version] = ["uid", "resourceVersion"].map(|key| text(&secret["metadata"][key]));
                let decoded =
                    |(key, value): (&String, &Value)| Some((key.clone(), from_base64(value.as_str()?)?));
                let entries = fields_of(&secret["data"]).filter_map(decoded).collect();
                Ok(FileSecret { version: format!("{uid}/{version}"), entries })
            }
            Err(ApiError::Forbidden(_)) => Err("you may not read".to_owned()),
            Err(error) => return Err(error.into()),
        };
        secrets.insert(name.clone(), read);
    }
    Ok(secrets)
}
