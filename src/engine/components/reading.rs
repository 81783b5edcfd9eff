//! Reads a component's files, or its chart and values.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::drivers::files;
use crate::drivers::helm::{Helm, HelmError};
use crate::engine::input::{read_at_most, shown};
use crate::engine::{Error, Result};
use crate::manifests::reading;
use crate::manifests::release::merge;
use crate::manifests::stored::LARGEST_PAYLOAD;
use crate::model::components::release::StoredChart;
use crate::model::components::spec::Chart;
use crate::model::text::list;
use crate::parse::object::from_base64;
use crate::parse::yaml;

/// Why a source gave no objects.
#[derive(Debug, thiserror::Error)]
pub enum SourceError {
    #[error("{0}")]
    Missing(String),
    #[error("{0}")]
    Broken(String),
}

impl From<HelmError> for SourceError {
    fn from(error: HelmError) -> Self {
        match error {
            HelmError::Missing(why) => Self::Missing(why),
            HelmError::Broken(why) => Self::Broken(why),
        }
    }
}

impl From<Error> for SourceError {
    fn from(error: Error) -> Self {
        Self::Broken(error.to_string())
    }
}

pub async fn whole(path: &Path) -> Result<Vec<u8>> {
    read_at_most(path, LARGEST_PAYLOAD, "64 MiB, the most that is read").await
}

/// Gives where the objects came from, in words, and the objects.
pub async fn manifests(folder: &Path, given: &[String]) -> Result<(String, Vec<Value>), SourceError> {
    let (mut texts, mut size) = (Vec::new(), 0);
    for given in given {
        for path in manifest_files(folder, given)? {
            let bytes = whole(&path).await?;
            size += bytes.len() as u64;
            if size > LARGEST_PAYLOAD {
                let why = "it comes to more than 64 MiB. Split it into children";
                return Err(SourceError::Broken(why.into()));
            }
            texts.push((shown(path.strip_prefix(".").unwrap_or(&path)), bytes));
        }
    }
    let objects = parse(texts).await?;
    // An empty file, as after a failed download, would otherwise prune all that the component made.
    if objects.is_empty() {
        return Err(SourceError::Missing("there is no object in it".into()));
    }
    Ok((list(given), objects))
}

/// Fetches or packs a chart, and reads its values. It is not rendered yet.
pub async fn chart(
    helm: &Helm,
    folder: &Path,
    chart: &Chart,
    component: &str,
) -> Result<StoredChart, SourceError> {
    let files = helm.files(chart, folder).await?;
    let about = files.iter().find(|(path, _)| path.split('/').skip(1).eq(["Chart.yaml"]));
    let about = about.and_then(|(_, encoded)| from_base64(encoded));
    let about = about.ok_or_else(|| SourceError::Broken(format!("{} has no Chart.yaml", chart.chart)))?;
    let about = values_in("Chart.yaml", &about)?;
    let mut values = json!({});
    for file in &chart.values_files {
        merge(&mut values, &values_in(file, &whole(&folder.join(file)).await?)?);
    }
    chart.values.iter().for_each(|inline| merge(&mut values, inline));
    let title = format!("{}-{}", yaml::flow(&about["name"]), yaml::flow(&about["version"]));
    let release = chart.release.clone().unwrap_or(component.into());
    Ok(StoredChart { release, title, files, values, ..StoredChart::default() })
}

fn values_in(file: &str, bytes: &[u8]) -> Result<Value, SourceError> {
    let documents = yaml::manifests(bytes, bytes.len());
    let mut values = json!({});
    for document in documents.map_err(|error| SourceError::Broken(error.in_file(file).to_string()))? {
        match &document.value {
            Value::Null => {}
            Value::Object(_) => merge(&mut values, &document.value),
            _ => return Err(SourceError::Broken(format!("{file} is not a map, such as `replicaCount: 2`"))),
        }
    }
    Ok(values)
}

pub async fn parse(texts: Vec<(String, Vec<u8>)>) -> Result<Vec<Value>, SourceError> {
    let size = texts.iter().map(|(_, bytes)| bytes.len()).sum();
    let parse = move || {
        Ok(texts.iter().map(|(file, bytes)| reading::parse(file, bytes, size)).collect::<Result<Vec<_>, _>>())
    };
    let parsed = files::blocking(parse).await.map_err(Error::from)?;
    Ok(parsed.map_err(|error| SourceError::Broken(error.to_string()))?.concat())
}

/// The file, or a folder's YAML and JSON files by name.
fn manifest_files(folder: &Path, given: &str) -> Result<Vec<PathBuf>, SourceError> {
    let path = folder.join(given);
    if given.contains("://") {
        let why = "manifests are files and folders, not URLs. Download it, and name the file";
        return Err(SourceError::Broken(why.into()));
    }
    let broken = |error: std::io::Error| SourceError::Broken(format!("{given} cannot be read: {error}"));
    match files::if_present(path.metadata()).map_err(broken)? {
        None => Err(SourceError::Missing(format!("{given} does not exist"))),
        Some(found) if found.is_dir() => {
            let mut paths = files::entries(&path).map_err(broken)?;
            let is_manifest = |end: &std::ffi::OsStr| end == "yaml" || end == "yml" || end == "json";
            paths.retain(|path| path.is_file() && path.extension().is_some_and(is_manifest));
            paths.sort();
            Ok(paths)
        }
        Some(_) => Ok(vec![path]),
    }
}
