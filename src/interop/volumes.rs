//! Lists of cloud volumes, as the clouds' APIs and command lines give them.

use serde_json::Value;

use super::kops;
use crate::model::etcd::discovery::{Disks, Location};
use crate::model::spec::selector::Labels;
use crate::model::text::list;
use crate::parse::yaml;

pub const SIZE_LIMIT: u64 = 256 << 20;
const ADVICE: &str =
    "Save it with `gcloud compute disks list --format=json` or `aws ec2 describe-volumes --output json`";
const LABELS: [&str; 4] = ["labels", "Tags", "tags", "metadata"];
const NEXT_PAGE: [&str; 4] = ["nextPageToken", "NextToken", "nextLink", "volumes_links"];

/// One or more JSON or YAML documents. They are taken as pages of one list.
pub fn parse(file: &str, bytes: &[u8]) -> Result<Disks, String> {
    let wrong = |why: String| format!("{file} is not a list of volumes: {why}. {ADVICE}");
    let documents = documents(bytes).map_err(wrong)?;
    let last = documents.last().ok_or_else(|| wrong("it is empty".into()))?;
    let mut found = Disks::default();
    documents.iter().try_for_each(|document| read_page(document, &mut found)).map_err(wrong)?;
    let is_set = |value: &Value| !value.is_null() && *value != "" && *value != serde_json::json!([]);
    if NEXT_PAGE.iter().any(|key| is_set(&last[key])) {
        let gap = format!("{file} ends with a pointer to another page; save the list without a page limit");
        found.gaps.push(gap);
    }
    Ok(found)
}

fn documents(bytes: &[u8]) -> Result<Vec<Value>, String> {
    let text = yaml::decode(bytes);
    let as_json = match serde_json::Deserializer::from_str(&text).into_iter().collect() {
        Ok(documents) => return Ok(documents),
        Err(error) => error,
    };
    match yaml::documents(bytes) {
        Ok(documents) => Ok(documents.into_iter().map(|document| document.value).collect()),
        Err(_) if text.trim_start().starts_with(['[', '{']) => Err(as_json.to_string()),
        Err(error) => Err(format!("{}, at line {}", error.message, error.line.unwrap_or(1))),
    }
}

/// Adds a page's volumes, and whatever it admits to having left out.
pub fn read_page(page: &Value, found: &mut Disks) -> Result<(), String> {
    if let Some(message) = page["error"]["message"].as_str() {
        return Err(format!("it is an error reply: {message}"));
    }
    if let Some(places) = page["unreachables"].as_array().filter(|places| !places.is_empty()) {
        found.gaps.push(format!("GCE could not reach {}", list(places.iter().filter_map(last_segment))));
    }
    note_warning(page, found);
    let inner = ["items", "Volumes", "volumes", "value"].iter().find_map(|key| page.get(key));
    match inner.unwrap_or(page) {
        Value::Array(items) => read_items(items, found),
        Value::Object(scopes) if inner.is_some() => scopes.values().try_for_each(|scope| {
            note_warning(scope, found);
            match (&scope["disks"], &scope["warning"]) {
                (Value::Array(items), _) => read_items(items, found),
                (Value::Null, Value::Object(_)) => Ok(()),
                _ => Err("its items are not disks".to_owned()),
            }
        }),
        // GCE leaves `items` out of an empty list.
        _ if page["kind"] == "compute#diskList" || page["kind"] == "compute#diskAggregatedList" => Ok(()),
        Value::Object(_) => read_items(std::slice::from_ref(page), found),
        _ => Err("it is neither JSON nor YAML, and a table has no labels".into()),
    }
}

fn note_warning(scope: &Value, found: &mut Disks) {
    let warning = &scope["warning"];
    if let Some(code @ ("UNREACHABLE" | "PARTIAL_SUCCESS")) = warning["code"].as_str() {
        found.gaps.push(format!("GCE warns: {}", warning["message"].as_str().unwrap_or(code)));
    }
}

fn read_items(items: &[Value], found: &mut Disks) -> Result<(), String> {
    for (index, item) in items.iter().enumerate() {
        let location = location(item).map_err(|why| format!("item {} {why}", index + 1))?;
        match labels(first(item, &LABELS)) {
            Some(labels) => found.disks.push(kops::disk(location, &labels)),
            None => found.gaps.push(format!("the labels of {location} cannot be read")),
        }
    }
    Ok(())
}

/// Links name a host that may not be the API's, so only their last part is used.
pub fn last_segment(link: &Value) -> Option<String> {
    Some(link.as_str()?.rsplit('/').next()?.to_owned())
}

fn first<'a>(item: &'a Value, keys: &[&str]) -> &'a Value {
    keys.iter().map(|key| &item[key]).find(|value| !value.is_null()).unwrap_or(&Value::Null)
}

fn location(item: &Value) -> Result<Location, String> {
    let first = |keys| first(item, keys);
    if let Some(kind) = item["kind"].as_str().filter(|kind| *kind != "compute#disk") {
        return Err(format!("is a {kind}"));
    }
    // OpenStack knows a volume by its UUID, and its name is only a remark.
    let id = if item["metadata"].is_object() { first(&["id", "name"]) } else { first(&["VolumeId", "name"]) };
    let instance =
        |entry: &Value| [entry, &entry["InstanceId"], &entry["server_id"]].into_iter().find_map(last_segment);
    let attachments = first(&["users", "Attachments", "attachments", "managedBy"]);
    let attachments = attachments.as_array().map_or(std::slice::from_ref(attachments), Vec::as_slice);
    let zone = first(&["zone", "region", "AvailabilityZone", "availability_zone"]);
    let location = Location {
        volume_id: id.as_str().filter(|id| !id.is_empty()).ok_or("has no name or VolumeId")?.to_owned(),
        zone: last_segment(zone).or_else(|| last_segment(&item["zones"][0])),
        state: first(&["status", "State", "diskState"]).as_str().map(|state| state.trim().to_lowercase()),
        attached_to: attachments.iter().filter_map(instance).collect(),
    };
    // A name alone could be anything's, and a summary list never has the labels.
    if location.zone.is_none() && location.state.is_none() && first(&LABELS).is_null() {
        return Err("has no zone, state or labels, so it does not describe a whole volume".into());
    }
    Ok(location)
}

fn labels(given: &Value) -> Option<Labels> {
    // YAML may have taken a value for a number.
    let text = |value: &Value| match value {
        Value::String(text) => Some(text.clone()),
        Value::Null => Some(String::new()),
        Value::Array(_) | Value::Object(_) => None,
        other => Some(other.to_string()),
    };
    match given {
        Value::Null => Some(Labels::new()),
        Value::Object(map) => map.iter().map(|(key, value)| Some((key.clone(), text(value)?))).collect(),
        Value::Array(tags) => {
            tags.iter().map(|tag| Some((text(tag.get("Key")?)?, text(&tag["Value"])?))).collect()
        }
        _ => None,
    }
}
