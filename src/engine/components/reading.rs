//! From a component's files, or its chart, to its objects.

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::drivers::files;
use crate::drivers::helm::{HelmError, Release};
use crate::engine::input::{read_at_most, shown};
use crate::engine::{Error, Result};
use crate::manifests::stored::LARGEST_PAYLOAD;
use crate::manifests::{generated, reading};
use crate::model::text::list;

/// Why a source gave no objects.
pub enum SourceError {
    Missing(String),
    Broken(String),
}

impl From<Error> for SourceError {
    fn from(error: Error) -> Self {
        Self::Broken(error.to_string())
    }
}

pub async fn whole(path: &Path) -> Result<Vec<u8>> {
    read_at_most(path, LARGEST_PAYLOAD, "64 MiB, the most that is read").await
}

/// These two give where the objects came from, in words, and the objects.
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
    Ok((list(given), parse(texts).await?))
}

/// `stored` is the last rendering. `kept` gets the generated fields that keep their stored values.
pub async fn chart(
    release: &Release<'_>,
    stored: &[Value],
    kept: &mut Vec<String>,
) -> Result<(String, Vec<Value>), SourceError> {
    let name = &release.chart.chart;
    let render = || async {
        let text = release.render(LARGEST_PAYLOAD).await.map_err(|error| match error {
            HelmError::Missing(why) => SourceError::Missing(why),
            HelmError::Broken(why) => SourceError::Broken(why),
        })?;
        parse(vec![(format!("what helm made of {name}"), text)]).await
    };
    let mut objects = render().await?;
    if !stored.is_empty() && objects != stored {
        *kept = generated::settle(&mut objects, &render().await?, stored);
    }
    let version = release.chart.version.as_ref().map(|version| format!(" {version}")).unwrap_or_default();
    Ok((format!("chart {name}{version}"), objects))
}

async fn parse(texts: Vec<(String, Vec<u8>)>) -> Result<Vec<Value>, SourceError> {
    let size = texts.iter().map(|(_, bytes)| bytes.len()).sum();
    let parse = move || {
        Ok(texts.iter().map(|(file, bytes)| reading::parse(file, bytes, size)).collect::<Result<Vec<_>, _>>())
    };
    let parsed = files::blocking(parse).await.map_err(Error::from)?;
    let mut objects = parsed.map_err(|error| SourceError::Broken(error.to_string()))?.concat();
    objects.retain(|object| !reading::is_other_hook(object));
    // An empty file, as after a failed download, would otherwise prune all that the component made.
    if objects.is_empty() {
        return Err(SourceError::Missing("there is no object in it".into()));
    }
    Ok(objects)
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
