//! A QuorateCluster, a QuorateComponents, a SIPCluster or a Karmada, as a file that a person wrote.

use super::component_set;
use crate::interop::{karmada, sip};
use crate::model::components::set::KIND as SET_KIND;
use crate::model::host::CLUSTER_KIND;
use crate::model::ids::{DNS_LABEL_RULE, is_dns_label};
use crate::model::spec::Written;
use crate::model::text::closest;
use crate::parse::checker::{Checker, Field};
use crate::parse::file_error::SpecFileError;
use crate::parse::object::API_VERSION;
use crate::parse::yaml::{self, Document};

pub const SIZE_LIMIT: u64 = 1 << 20;

#[derive(Debug, PartialEq)]
pub struct SpecFile {
    pub name: String,
    pub namespace: Option<String>,
    pub written: Written,
}

pub fn parse(file: &str, bytes: &[u8]) -> Result<SpecFile, SpecFileError> {
    check(file, &only_document(file, bytes)?)
}

pub fn only_document(file: &str, bytes: &[u8]) -> Result<Document, SpecFileError> {
    let mut documents = yaml::documents(bytes).map_err(|error| error.in_file(file))?;
    if let Some(second) = documents.get(1) {
        let why = "a second document starts here; give one cluster at a time";
        return Err(SpecFileError::at(file, Some(second.line("")), why.into()));
    }
    documents.pop().ok_or_else(|| SpecFileError::whole(file, "is empty; it should hold one cluster"))
}

pub fn check(file: &str, document: &Document) -> Result<SpecFile, SpecFileError> {
    let mut checker = Checker { is_a_file: true, ..Checker::default() };
    let root = Field::root(&document.value);
    let at = root.child("kind");
    let given = checker.text(&at).unwrap_or(CLUSTER_KIND);
    let kind = closest(given, [CLUSTER_KIND, SET_KIND, sip::KIND, karmada::KIND]);
    if kind != Some(given) {
        let kinds = format!("{CLUSTER_KIND}, {SET_KIND}, {} or {}", sip::KIND, karmada::KIND);
        checker.wrong(&at, format!("expected {kinds}, found {given:?}"));
    }
    // The fields of some other kind are not mistakes worth listing.
    let Some(kind) = kind else { return Err(SpecFileError::of(file, document, &checker.mistakes)) };

    // `status` and the server's metadata are allowed, so that `kubectl get -o yaml` can be edited and applied.
    let fields = ["apiVersion", "kind", "metadata", "spec", "status"];
    checker.fields(&root, &fields, &fields[..if kind == karmada::KIND { 3 } else { 4 }]);
    let expected = match kind {
        sip::KIND => sip::API_VERSION,
        karmada::KIND => karmada::API_VERSION,
        _ => API_VERSION,
    };
    let at = root.child("apiVersion");
    if let Some(other) = checker.text(&at).filter(|version| *version != expected) {
        checker.wrong(&at, format!("expected {expected}, found {other:?}"));
    }
    let metadata = root.child("metadata");
    checker.fields(&metadata, &METADATA_FIELDS, &["name"]);
    let mut label = |key| {
        checker.quoted_that(&metadata.child(key), is_dns_label, &format!("a valid name: {DNS_LABEL_RULE}"));
        metadata.child(key).json().as_str().map(str::to_owned)
    };
    let mut namespace = label("namespace");
    let sip_name = metadata.json()["name"].as_str().map(str::to_owned);
    let name = if kind == sip::KIND { sip_name } else { label("name") };
    let of_set = |set| Written { set: Some(set), ..Written::default() };
    let written = match kind {
        sip::KIND => sip::check(&mut checker, &root),
        SET_KIND => component_set::check(&mut checker, &root).map(of_set),
        karmada::KIND => component_set::of_karmada(&mut checker, &root, &mut namespace).map(of_set),
        _ => checker.spec(&root.child("spec")).map(|spec| Written { spec, ..Written::default() }),
    };
    let sources = std::mem::take(&mut checker.sources);
    let file_with = |(name, written)| SpecFile { name, namespace, written: Written { sources, ..written } };
    name.zip(written).map(file_with).ok_or_else(|| SpecFileError::of(file, document, &checker.mistakes))
}

const METADATA_FIELDS: [&str; 11] = [
    "name",
    "namespace",
    "labels",
    "annotations",
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "finalizers",
    "managedFields",
    "ownerReferences",
];

#[cfg(test)]
mod tests {
    use super::*;

    const HEAD: &str = "apiVersion: quorate.dev/v1alpha1\nkind: QuorateCluster\nmetadata: {name: edge}\n";

    fn mistakes(text: &str) -> Vec<String> {
        parse("c.yaml", text.as_bytes()).unwrap_err().to_string().lines().skip(1).map(str::to_owned).collect()
    }

    #[test]
    fn a_file_of_another_kind_is_not_printed() {
        let key = format!("-----BEGIN PRIVATE KEY-----\n{}\n-----END PRIVATE KEY-----\n", "A".repeat(64));
        for text in [&key, "hunter2", "123456"] {
            assert_eq!(mistakes(text), ["c.yaml:1: expected a map of fields, found plain text"]);
        }
    }

    #[test]
    fn only_the_control_plane_count_is_required() {
        let text = format!("{HEAD}spec:\n  roles: {{controlPlane: {{active: 3}}, worker: }}");
        let SpecFile { name, namespace, written } = parse("c", text.as_bytes()).unwrap();
        assert_eq!((name.as_str(), namespace), ("edge", None));
        assert_eq!((written.spec.roles.control_plane.count(false), written.spec.approvals()), (3, 1));
    }

    #[test]
    fn every_mistake_comes_with_its_line_and_field() {
        let text = format!(
            "{HEAD}spec:
  roles:
    controlPlane:
      active: 9
      spreadby: rack
      selector:
        matchLabels: {{tier: 1, class: }}
        matchExpressions:
          - {{key: a, operator: In}}
          - {{key: a b, operator: Is}}
    worker: {{active: two, standby: -1}}
  hostNetwork: 192.0.2.0/33
  versions: {{kubernetes: 1.34, etcd: 3.3.1}}
  colour: red
"
        );
        let not_a_key = "Expressions[1].key: \"a b\" is not a label key, such as rack or example.org/rack";
        let selector = |line, rest| format!("c.yaml:{line}: spec.roles.controlPlane.selector.match{rest}");
        assert_eq!(
            mistakes(&text),
            [
                "c.yaml:7: spec.roles.controlPlane.active: must be from 1 to 7, not 9",
                "c.yaml:8: spec.roles.controlPlane.spreadby: unknown field; did you mean \"spreadBy\"?",
                &selector(10, "Labels.class: expected text, found null"),
                &selector(10, "Labels.tier: expected text, found 1; put it in quotes"),
                &selector(12, "Expressions[0].values: this operator needs at least one value"),
                &selector(13, not_a_key),
                &selector(13, "Expressions[1].operator: \"Is\" is not In, NotIn, Exists or DoesNotExist"),
                "c.yaml:14: spec.roles.worker.active: expected a whole number or all, found \"two\"",
                "c.yaml:14: spec.roles.worker.standby: must be from 0 to 100000, not -1",
                "c.yaml:15: spec.hostNetwork: \"192.0.2.0/33\" is not a CIDR, such as 192.0.2.0/24",
                "c.yaml:16: spec.versions.etcd: 3.3.1 is not supported; use 3.4 to 3.7",
                "c.yaml:16: spec.versions.kubernetes: \"1.34\" is not a version of three numbers, such as 1.34.3",
                "c.yaml:17: spec.colour: unknown field; the fields here are approvals, audit, backups, components, dynamicRoles, endpoint, exclude, extraFlags, extraSans, files, gracePeriod, hostNetwork, image, kubeProxy, kubelet, maintenanceWindow, minimumHosts, network, oidc, registryMirror, restoreFrom, roles, ssh, versions",
            ]
        );
    }

    #[test]
    fn what_would_end_up_in_roots_files_is_checked() {
        let checksum = "ssh: {user: a, authorizedKeys: [a AAAA]}\n  image: {url: 'https://a.example/i', checksum: 'https://me:hunter2@a.example/s'}";
        for (setting, expected) in [
            ("endpoint: {}", "either virtualAddress or balancer"),
            ("endpoint: {virtualAddress: 192.0.2.1/24}", "an IP address"),
            ("endpoint: {balancer: \"a\\nb\"}", "a DNS name"),
            ("network: {podRange: 10.96.0.0/16}", "overlap"),
            ("network: {serviceRange: 10.0.0.0/30}", "/12 to /27"),
            ("ssh: {user: -oProxyCommand=x}", "a user name"),
            ("ssh: {authorizedKeys: [\"-----BEGIN hunter2\"]}", "never put a private key"),
            ("image: {url: \"oci://images.example/os\"}", "needs ssh.user"),
            ("extraFlags: {etcd: {force-new-cluster: \"true\"}}", "is set by Quorate"),
            ("extraFlags: {max-pods: 250}", "the fields here are etcd, kube-apiserver"),
            ("extraFlags: {kubelet: {--v: \"2\"}}", "without its dashes"),
            ("extraFlags: {kubelet: {v: \"2\\nUser=x\"}}", "on one line"),
            ("registryMirror: https://me:hunter2@mirror.example", "no login"),
            (checksum, "no login"),
        ] {
            let text = format!("{HEAD}spec:\n  roles: {{controlPlane: {{active: 1}}}}\n  {setting}");
            let [found] = mistakes(&text).try_into().unwrap();
            assert!(found.contains(expected) && !found.contains("hunter2"), "{found}");
        }
    }

    #[test]
    fn a_misspelt_required_field_is_one_mistake() {
        let found = mistakes(&format!("{HEAD}spec:\n  roles:\n    control_plane: {{active: 3}}"));
        assert_eq!(
            found,
            ["c.yaml:6: spec.roles.control_plane: unknown field; did you mean \"controlPlane\"?"]
        );
    }

    #[test]
    fn files_that_are_not_one_cluster_say_what_they_are() {
        let spec = format!("{HEAD}spec: {{roles: {{controlPlane: {{active: 1}}}}}}\n");
        let wrong_kind = "c.yaml:1: kind: expected QuorateCluster, QuorateComponents, SIPCluster or Karmada, found \"Secret\"";
        for (text, expected) in [
            ("# nothing\n".to_owned(), "c.yaml: is empty"),
            ("kind: Secret\ndata: {a: b}".to_owned(), wrong_kind),
            ("- a\n- b".to_owned(), "c.yaml:1: expected a map of fields, found a list"),
            (format!("{spec}---\n{spec}"), "c.yaml:6: a second document"),
            (format!("{spec}spec: {{}}"), "c.yaml:5: "),
            (format!("{HEAD}spec: [\n"), "c.yaml:"),
            ("[".repeat(100_000), "c.yaml:"),
            (spec.replacen(": ", ":\u{a0}", 1), "c.yaml:1: a no-break space"),
        ] {
            let found = mistakes(&text);
            assert!(found.len() == 1 && found[0].starts_with(expected), "{expected}: {found:?}");
        }
    }

    #[test]
    fn windows_encodings_read_like_utf8() {
        let text = include_str!("../../assets/examples/lab.yaml");
        let expected = parse("c", text.as_bytes()).unwrap();
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(parse("c", windows.as_bytes()).unwrap(), expected);
        assert_eq!(parse("c", &utf16).unwrap(), expected);
    }
}
