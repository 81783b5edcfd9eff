//! What a Karmada resource is refused for.

use super::*;
use crate::parse::yaml;

#[test]
fn each_mistake_has_its_place() {
    let external = json!({"endpoints": ["a:1"], "secretRef": {"name": "s"}});
    let (affinity, volume) = (json!({"nodeAffinity": 1}), json!({"name": "karmada-certs"}));
    for (key, settings, expected) in [
        ("karmadaSerch", json!({}), ": unknown field; did you mean \"karmadaSearch\"?"),
        ("karmadaSearch", json!(true), ": expected a map of fields"),
        ("karmadaSearch", json!({"replicas": -1}), ".replicas: must be from 0"),
        ("karmadaSearch", json!({"featureGates": {}}), ".featureGates: unknown field"),
        ("karmadaSearch", json!({"imageTag": 1.5}), ".imageTag: expected text, found 1.5; put it in quotes"),
        ("karmadaSearch", json!({"imageRepository": "a/b:1"}), ".imageRepository: \"a/b:1\" is not"),
        ("karmadaSearch", json!({"extraArgs": {"--v": "4"}}), ".extraArgs.--v: this is not a flag's name"),
        ("karmadaSearch", json!({"tolerations": [{"efect": "x"}]}), ".tolerations[0].efect: unknown field"),
        ("karmadaSearch", json!({"affinity": affinity}), ".affinity: a field in here has an invalid type"),
        ("karmadaSearch", json!({"podDisruptionBudgetConfig": {}}), ".podDisruptionBudgetConfig: is empty"),
        ("karmadaAPIServer", json!({"serviceType": "Ingress"}), ".serviceType: \"Ingress\" is not one of"),
        ("karmadaAPIServer", json!({"certSANs": ["a b"]}), ".certSANs[0]: \"a b\" is not"),
        ("karmadaAPIServer", json!({"extraVolumes": [volume]}), ".extraVolumes[0].name: the pod"),
        ("etcd", json!({}), ": is empty; give local or external"),
        ("etcd", json!({"local": {}, "external": external}), ".external: cannot be given with local"),
        ("etcd", json!({"external": {"endpoints": ["a:1"]}}), ".external.secretRef: required"),
        ("etcd", json!({"local": {"replicas": 0}}), ".local.replicas: the API server cannot run"),
    ] {
        let [found] = mistakes(&json!({"components": {key: settings}})).try_into().unwrap();
        assert!(found.starts_with(&format!("spec.components.{key}{expected}")), "{found}");
    }
    assert_eq!(mistakes(&json!({"crdTarball": {"httpSource": {"url": "file:///etc/passwd"}}})).len(), 1);
    let login = "https://me:hunter2@crds.example";
    let found =
        mistakes(&json!({"crdTarball": {"httpSource": {"url": login, "proxy": {"proxyURL": login}}}}));
    assert!(found.len() == 2 && !format!("{found:?}").contains("hunter2"), "{found:?}");
}

#[test]
fn a_name_must_leave_room_for_the_services() {
    let (longest, too_long) = ("a".repeat(34), "a".repeat(35));
    for (name, is_valid) in [(&*longest, true), (&too_long, false), ("1st", false), ("a.b", false)] {
        let mut checker = Checker::default();
        check_name(&mut checker, &Field::root(&name.into()));
        assert_eq!(checker.mistakes.is_empty(), is_valid, "{name}");
    }
}

/// A value of the schema's type, with every field that it has.
fn filled(schema: &Value) -> Value {
    match (schema["properties"].as_object(), schema["type"].as_str()) {
        (Some(fields), _) => fields.iter().map(|(key, field)| (key.clone(), filled(field))).collect(),
        (_, Some("object")) => json!({}),
        (_, Some("array")) => json!([filled(&schema["items"])]),
        (_, Some("integer")) => 1.into(),
        (_, Some("boolean")) => true.into(),
        _ => "a".into(),
    }
}

#[test]
fn every_field_of_the_operators_schema_is_known() {
    let Some(text) = sample_text("crds/operator.karmada.io_karmadas.yaml") else { return };
    let crd = yaml::documents(text.as_bytes()).unwrap().remove(0).value;
    let mut found =
        mistakes(&filled(&crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]));
    found.retain(|mistake| ["unknown field", ", found "].iter().any(|text| mistake.contains(text)));
    assert_eq!(found, [""; 0]);
}
