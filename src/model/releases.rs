//! What is known of upstream's releases, as `assets/versions.toml` has it.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::sync::LazyLock;

use jiff::civil::Date;
use serde::Deserialize;

use super::ids::stored_as_text;
use super::program::{Product, Version};
use super::runtime::RuntimePart;

static KNOWN: LazyLock<Known> = LazyLock::new(|| {
    toml::from_str(include_str!("../../assets/versions.toml")).expect("the tests read the same file")
});

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Known {
    kubernetes: Kubernetes,
    etcd: Etcd,
    runtime: BTreeMap<RuntimePart, Version>,
    images: Images,
    helm: Helm,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Helm {
    latest: Version,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Kubernetes {
    default: Minor,
    minors: BTreeMap<Minor, KubernetesMinor>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
struct KubernetesMinor {
    latest: Version,
    end_of_life: Date,
    coredns: String,
    containerd: Vec<Version>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Etcd {
    default: Minor,
    advisory: String,
    minors: BTreeMap<Minor, EtcdMinor>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
struct EtcdMinor {
    latest: Version,
    end_of_life: Option<Date>,
    floor: Option<Version>,
    bumps_revisions: Option<Version>,
    upgrades_from: Option<Version>,
    patched: Option<Version>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
struct Images {
    coredns: String,
    pause: String,
    pause_tags: BTreeMap<Minor, String>,
    karmada_tags: KarmadaTags,
}

/// What a Karmada control plane runs unless its spec names other tags.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KarmadaTags {
    pub karmada: String,
    pub kubernetes: String,
    pub etcd: String,
}

/// A minor release, such as 1.36.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Minor(pub u32, pub u32);

impl Minor {
    pub fn of(version: Version) -> Self {
        Self(version.major, version.minor)
    }
}

impl fmt::Display for Minor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

impl FromStr for Minor {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        format!("{text}.0").parse().map(Self::of)
    }
}

stored_as_text!(Minor);

/// The row of this version's minor, or of the nearest one before it, or else the first.
fn nearest<T>(rows: &BTreeMap<Minor, T>, version: Version) -> &T {
    let before = rows.range(..=Minor::of(version)).next_back();
    before.or(rows.first_key_value()).expect("no table is empty").1
}

/// What is downloaded when nothing names a version and no nearer source has one.
pub fn default_version(product: Product) -> Version {
    match product {
        Product::Kubernetes => KNOWN.kubernetes.minors[&KNOWN.kubernetes.default].latest,
        Product::Etcd => KNOWN.etcd.minors[&KNOWN.etcd.default].latest,
    }
}

/// The newest patch of this minor that Quorate knows of.
pub fn latest(product: Product, minor: Minor) -> Option<Version> {
    match product {
        Product::Kubernetes => Some(KNOWN.kubernetes.minors.get(&minor)?.latest),
        Product::Etcd => Some(etcd(minor)?.latest),
    }
}

pub fn default_runtime(part: RuntimePart) -> Version {
    KNOWN.runtime[&part]
}

/// The Helm that is downloaded. Only its minor is ever run.
pub fn helm() -> Version {
    KNOWN.helm.latest
}

/// The oldest and the newest minor whose flags and APIs Quorate knows.
pub fn known_minors(product: Product) -> [Minor; 2] {
    let minors: Vec<&Minor> = match product {
        Product::Kubernetes => KNOWN.kubernetes.minors.keys().collect(),
        Product::Etcd => KNOWN.etcd.minors.keys().collect(),
    };
    [*minors[0], *minors[minors.len() - 1]]
}

/// The last day on which this version's minor gets fixes, if one has been named.
pub fn end_of_life(product: Product, version: Version) -> Option<Date> {
    match product {
        Product::Kubernetes => Some(KNOWN.kubernetes.minors.get(&Minor::of(version))?.end_of_life),
        Product::Etcd => etcd(Minor::of(version))?.end_of_life,
    }
}

fn etcd(minor: Minor) -> Option<&'static EtcdMinor> {
    KNOWN.etcd.minors.get(&minor)
}

/// The etcd project's production floor for this minor release, if this version is under it.
pub fn etcd_floor_missed(version: Version) -> Option<Version> {
    nearest(&KNOWN.etcd.minors, version).floor.filter(|floor| version < *floor)
}

/// Whether this etcd can raise the revision as it restores.
pub fn etcd_bumps_revisions(version: Version) -> bool {
    nearest(&KNOWN.etcd.minors, version).bumps_revisions.is_none_or(|first| version >= first)
}

/// The first patch of this minor from which the next can be reached, if not all will do.
pub fn etcd_upgrades_from(minor: Minor) -> Option<Version> {
    etcd(minor)?.upgrades_from
}

/// The advisory for etcd's denial of service and the nearest release that fixes it, if this version has it.
pub fn etcd_denial_of_service(version: Version) -> Option<(&'static str, Version)> {
    let patched = KNOWN.etcd.minors.range(Minor::of(version)..).find_map(|(_, minor)| minor.patched)?;
    (version < patched).then_some((&KNOWN.etcd.advisory, patched))
}

/// Whether containerd lists this version of its own for that Kubernetes. A minor newer than any listed suits.
pub fn containerd_suits(containerd: Version, kubernetes: Version) -> bool {
    let listed = &nearest(&KNOWN.kubernetes.minors, kubernetes).containerd;
    listed.iter().any(|first| first.line() == containerd.line() && containerd >= *first)
        || listed.iter().all(|first| first.line() < containerd.line())
}

/// `1.7.28+, 2.1.5+ or 2.2.0 and later`.
pub fn suitable_containerds(kubernetes: Version) -> String {
    match nearest(&KNOWN.kubernetes.minors, kubernetes).containerd.as_slice() {
        [] => "any".to_owned(),
        [only] => format!("{only} and later"),
        [older @ .., newest] => {
            let older: Vec<String> = older.iter().map(|first| format!("{first}+")).collect();
            format!("{} or {newest} and later", older.join(", "))
        }
    }
}

pub fn coredns_image(kubernetes: Version) -> String {
    format!("{}:{}", KNOWN.images.coredns, nearest(&KNOWN.kubernetes.minors, kubernetes).coredns)
}

pub fn karmada_tags() -> &'static KarmadaTags {
    &KNOWN.images.karmada_tags
}

/// The sandbox image that this containerd asks for unless it is configured otherwise.
pub fn pause_image(containerd: Version) -> String {
    format!("{}:{}", KNOWN.images.pause, nearest(&KNOWN.images.pause_tags, containerd))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn v(text: &str) -> Version {
        text.parse().unwrap()
    }

    #[test]
    fn a_containerd_suits_if_it_is_listed_or_newer_than_all_that_are() {
        for (containerd, kubernetes, suits) in [
            ("1.6.20", "1.32.3", false),
            ("1.7.24", "1.33.4", true),
            ("1.7.24", "1.34.3", false),
            ("2.1.9", "1.34.3", true),
            ("2.3.0", "1.34.3", true),
            ("2.0.10", "1.35.8", false),
            ("2.1.9", "1.36.4", false),
            ("2.9.0", "1.37.0", true),
            ("1.7.33", "1.38.0", false),
            ("2.3.4", "1.38.0", true),
        ] {
            assert_eq!(containerd_suits(v(containerd), v(kubernetes)), suits, "{containerd} {kubernetes}");
        }
        assert_eq!(suitable_containerds(v("1.35.0")), "1.7.28+, 2.1.5+ or 2.2.0 and later");
    }

    #[test]
    fn the_defaults_go_together() {
        let [containerd, ..] = RuntimePart::ALL.map(default_runtime);
        for Minor(major, minor) in KNOWN.kubernetes.minors.keys() {
            assert!(containerd_suits(containerd, Version::new(*major, *minor, 0)), "{major}.{minor}");
        }
        assert_eq!(etcd_denial_of_service(default_version(Product::Etcd)), None);
        for product in Product::ALL {
            let [Minor(major, oldest), Minor(_, newest)] = known_minors(product);
            for minor in (oldest..=newest).map(|minor| Minor(major, minor)) {
                assert_eq!(latest(product, minor).map(Minor::of), Some(minor));
            }
        }
    }

    #[test]
    fn images_follow_the_minor() {
        for kubernetes in ["1.32.3", "1.33.4", "1.34.3"] {
            assert_eq!(coredns_image(v(kubernetes)), "registry.k8s.io/coredns/coredns:v1.12.1");
        }
        assert_eq!(coredns_image(v("1.99.0")), coredns_image(v("1.37.0")));
        assert_eq!(pause_image(v("1.7.24")), "registry.k8s.io/pause:3.8");
        assert_eq!(pause_image(v("2.2.7")), "registry.k8s.io/pause:3.10.1");
    }

    #[test]
    fn each_etcd_minor_has_its_own_floor_and_patch() {
        for (version, floor, patched) in [
            ("3.4.21", Some("3.4.22"), Some("3.5.33")),
            ("3.4.45", None, Some("3.5.33")),
            ("3.5.2", Some("3.5.6"), Some("3.5.33")),
            ("v3.5.6", None, Some("3.5.33")),
            ("3.5.33", None, None),
            ("3.6.0", None, Some("3.6.14")),
            ("3.7.1", None, None),
            ("3.8.0", None, None),
        ] {
            assert_eq!(etcd_floor_missed(v(version)), floor.map(v), "{version}");
            assert_eq!(etcd_denial_of_service(v(version)).map(|(_, to)| to), patched.map(v), "{version}");
        }
    }
}
