//! Reads the CRDs out of a release's `crds.tar.gz`. Nothing is unpacked to a disk.

use std::collections::BTreeMap;
use std::io::Read;

use flate2::read::GzDecoder;
use serde_json::Value;

use crate::model::ids::is_object_name;
use crate::model::text::{printable, size};
use crate::parse::yaml;

/// A real one unpacks to about a megabyte.
const MOST_BYTES: u64 = 32 << 20;
const ADVICE: &str = "give the crds.tar.gz of a Karmada release";

/// Every CRD under a `bases` folder, by name. The patches beside that folder are templates, and are not read.
pub fn crds(tarball: &[u8]) -> Result<Vec<Value>, String> {
    let broken = |error: std::io::Error| {
        format!("it cannot be read as a .tar.gz ({}); {ADVICE}", printable(&error.to_string()))
    };
    let mut unpacked = Vec::new();
    GzDecoder::new(tarball).take(MOST_BYTES + 1).read_to_end(&mut unpacked).map_err(broken)?;
    if unpacked.len() as u64 > MOST_BYTES {
        return Err(format!("it unpacks to more than {}; {ADVICE}", size(MOST_BYTES)));
    }
    let mut found = BTreeMap::new();
    for entry in tar::Archive::new(unpacked.as_slice()).entries().map_err(broken)? {
        let mut entry = entry.map_err(broken)?;
        let path = printable(&String::from_utf8_lossy(&entry.path_bytes())).into_owned();
        if !entry.header().entry_type().is_file() || !is_base(&path) {
            continue;
        }
        let mut bytes = Vec::new();
        entry.read_to_end(&mut bytes).map_err(broken)?;
        let documents = yaml::manifests(&bytes, unpacked.len())
            .map_err(|error| format!("{path}:{}: {}", error.line.unwrap_or(1), error.message))?;
        for document in documents {
            let place = format!("{path}:{}", document.line(""));
            let (name, crd) = crd(document.value).ok_or_else(|| {
                format!("{place}: this is not a CustomResourceDefinition with a name and a spec")
            })?;
            if found.get(&name).is_some_and(|first| *first != crd) {
                return Err(format!("{place}: {name} is defined twice, differently; remove one"));
            }
            found.insert(name, crd);
        }
    }
    if found.is_empty() {
        return Err(format!("it has no CRDs under crds/bases; {ADVICE}"));
    }
    Ok(found.into_values().collect())
}

/// macOS's tar adds a `._` file beside each real one.
fn is_base(path: &str) -> bool {
    let (folders, file) = path.rsplit_once('/').unwrap_or_default();
    folders.split('/').any(|folder| folder == "bases")
        && !file.starts_with('.')
        && (file.ends_with(".yaml") || file.ends_with(".yml"))
}

/// Without the empty status and creation time that generators leave, which would look like drift.
fn crd(mut value: Value) -> Option<(String, Value)> {
    let name = value["metadata"]["name"].as_str().filter(|name| is_object_name(name))?.to_owned();
    value.get_mut("metadata")?.as_object_mut()?.remove("creationTimestamp");
    value.as_object_mut()?.remove("status");
    (value["kind"] == "CustomResourceDefinition" && value["spec"].is_object()).then_some((name, value))
}
