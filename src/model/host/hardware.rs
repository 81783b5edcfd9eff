//! What a host has, and what a role needs of it.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::ids::stored_as_text;
use crate::model::text::size;

/// What inspection found. `None` is unknown.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Hardware {
    pub cpus: Option<u64>,
    pub memory: Option<u64>,
    /// The largest single disk.
    pub disk: Option<u64>,
    pub architecture: Option<String>,
}

impl Hardware {
    /// `64 CPU 256.0G`, for a table.
    pub fn brief(&self) -> String {
        let parts = [self.cpus.map(|cpus| format!("{cpus} CPU")), self.memory.map(size)];
        let known = Vec::from_iter(parts.into_iter().flatten());
        if known.is_empty() { "-".to_owned() } else { known.join(" ") }
    }

    /// Orders hosts from the smallest, with those of unknown size last.
    pub fn bulk(&self) -> [u64; 3] {
        [self.cpus, self.memory, self.disk].map(|amount| amount.unwrap_or(u64::MAX))
    }
}

impl fmt::Display for Hardware {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [
            self.cpus.map(|cpus| format!("{cpus} CPUs")),
            self.memory.map(|bytes| format!("{} memory", size(bytes))),
            self.disk.map(|bytes| format!("{} disk", size(bytes))),
            self.architecture.clone(),
        ];
        f.write_str(&parts.into_iter().flatten().collect::<Vec<_>>().join(", "))
    }
}

/// Kubernetes' name for an architecture. Metal3 uses the kernel's.
pub fn architecture(name: &str) -> &str {
    match name {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Needs {
    /// The minimum number of CPUs.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub cpus: Option<u64>,
    /// The minimum memory, with a unit, such as `64Gi`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<Quantity>,
    /// The minimum size of the largest disk, with a unit, such as `500G`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disk: Option<Quantity>,
    /// The CPU architecture, such as `amd64` or `arm64`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub architecture: Option<String>,
}

/// A size as Kubernetes writes it, such as `64Gi` or `1.5T`. A bare number would be a guess at the unit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Quantity {
    text: String,
    pub bytes: u64,
}

impl FromStr for Quantity {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let binary = |power| 1024_f64.powi(power);
        let units =
            [("Mi", binary(2)), ("Gi", binary(3)), ("Ti", binary(4)), ("M", 1e6), ("G", 1e9), ("T", 1e12)];
        let bytes = units
            .iter()
            .find_map(|(unit, factor)| Some(text.strip_suffix(unit)?.parse::<f64>().ok()? * factor));
        match bytes.filter(|bytes| (1.0..1e18).contains(bytes)) {
            Some(bytes) => Ok(Self { text: text.to_owned(), bytes: bytes as u64 }),
            None => Err(format!("{text:?} is not a size with a unit, such as 64Gi or 500G")),
        }
    }
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

stored_as_text!(Quantity);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_need_a_unit() {
        let bytes = |text: &str| text.parse::<Quantity>().ok().map(|size| size.bytes);
        let expected = [64 << 30, 1_500_000_000_000, 512 << 20];
        assert_eq!(["64Gi", "1.5T", "512Mi"].map(bytes), expected.map(Some));
        assert_eq!(["64", "64GB", "-1G", "infG", "Gi"].map(bytes), [None; 5]);
    }
}
