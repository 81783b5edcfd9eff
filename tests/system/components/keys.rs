//! Issued certificates, and a Karmada whose pods are only said to be ready.

use std::fs::File;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::waits::{live, report};
use super::{ending, set};
use crate::support::{Lab, eventually};

pub fn c3_c13_an_authority_is_made_once_and_only_after_a_404(lab: &Lab) {
    let file = |service: &str| {
        let rule = json!({"apiGroups": ["example.org"], "apiVersions": ["*"], "operations": ["CREATE"], "resources": ["*"]});
        let client = json!({"service": {"namespace": "hooks", "name": service}});
        let hook = json!({"name": "a.example.org", "clientConfig": client, "rules": [rule], "sideEffects": "None", "admissionReviewVersions": ["v1"]});
        let objects = json!([
            {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration", "metadata": {"name": "hook"}, "webhooks": [hook]},
            {"apiVersion": "v1", "kind": "Service", "metadata": {"name": service}, "spec": {"type": "ExternalName", "externalName": "localhost"}},
        ]);
        set(
            "hooks",
            json!([{"name": "hook", "namespace": "hooks", "objects": objects, "certificates": [{"service": service, "secret": "tls"}]}]),
        )
    };
    let served = || {
        let data = live(lab, "secret/tls -n hooks")["data"].clone();
        let [authority, leaf] =
            ["ca.crt", "tls.crt"].map(|key| BASE64_STANDARD.decode(data[key].as_str().unwrap()).unwrap());
        let [authority, leaf] =
            [authority, leaf].map(|pem| x509_parser::pem::parse_x509_pem(&pem).unwrap().1);
        let (authority, leaf) = (authority.parse_x509().unwrap(), leaf.parse_x509().unwrap());
        assert_eq!(leaf.issuer(), authority.subject());
        assert_eq!(
            live(lab, "validatingwebhookconfiguration/hook")["webhooks"][0]["clientConfig"]["caBundle"],
            data["ca.crt"]
        );
        (data["ca.crt"].clone(), format!("{:?}", leaf.subject_alternative_name().unwrap().unwrap().value))
    };
    let run = lab.run_file("apply --yes -o json", &file("first")).exits(0);
    assert_eq!(ending(&run, "await-apis/hook"), "done");
    let (authority, names) = served();
    assert!(names.contains("\"first.hooks.svc\""), "{names}");
    lab.run_file("apply --yes", &file("second")).exits(0).says("- Service hooks/first");
    let (same, names) = served();
    assert!(same == authority && names.contains("\"second.hooks.svc\""), "{names}");

    // She may write every Secret, and read all but the one with the authority.
    let as_ida = lab.as_user("ida", Some("quorate-operator"));
    lab.manage("create clusterrole hooks --verb=* --resource=services,validatingwebhookconfigurations");
    lab.manage("create clusterrole write --verb=create,patch --resource=secrets");
    lab.manage("create clusterrole read --verb=get --resource=secrets --resource-name=tls");
    for role in ["hooks", "write", "read"] {
        lab.manage(&format!("create clusterrolebinding {role} --clusterrole={role} --user=ida"));
    }
    eventually("the roles", || lab.kubectl("ida", "auth can-i get secret/tls -n hooks", "").succeeded());
    lab.run_file(&format!("apply --yes {as_ida}"), &file("third"))
        .exits(3)
        .says("secrets \"hook.quorate-ca\" is forbidden");

    lab.manage(r#"patch secret hook.quorate-ca -n hooks -p {"data":{"ca.key":null}}"#);
    let before = lab.objects();
    lab.run_file("apply --yes", &file("third"))
        .exits(3)
        .says("Secret hooks/hook.quorate-ca has lost the CA ca");
    assert!(lab.objects() == before && served().0 == authority);
}

pub fn c14_karmadas_own_api_must_answer(lab: &Lab) {
    let version = json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}});
    let spec = json!({"group": "work.karmada.io", "scope": "Namespaced", "names": {"kind": "Work", "plural": "works"}, "versions": [version]});
    let crd = json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": "works.work.karmada.io"}, "spec": spec});
    let (crd, packed) = (
        crd.to_string(),
        flate2::write::GzEncoder::new(File::create(lab.path("crds.tar.gz")).unwrap(), Default::default()),
    );
    let (mut tarball, mut header) = (tar::Builder::new(packed), tar::Header::new_gnu());
    header.set_size(crd.len() as u64);
    tarball.append_data(&mut header, "crds/bases/work/works.yaml", crd.as_bytes()).unwrap();
    tarball.into_inner().unwrap().finish().unwrap();

    let karmada: Value = json!({"apiVersion": "operator.karmada.io/v1alpha1", "kind": "Karmada", "metadata": {"name": "karmada", "namespace": "multi"}});
    let mut run = lab.start("apply -f - --yes --karmada-crds crds.tar.gz", &karmada.to_string());
    report(lab, "statefulset/karmada-etcd -n multi", [1, 1, 1]);
    report(lab, "deployment/karmada-apiserver -n multi", [1, 1, 1]);
    run.signal_after("the Karmada API: none of its pods is ready", rustix::process::Signal::INT);
    let said = run.finish().exits(1).stderr;
    assert!(!said.contains("✓ apiserver: wait") && !said.contains("crds: deploy"), "{said}");
    lab.run("kubeconfig karmada/karmada")
        .exits(0)
        .says("tls-server-name: localhost")
        .says("port-forward service/karmada-apiserver 5443");
    super::remedies::a_karmada_makes_way_for_one_that_it_cannot_become(lab, &karmada);
}
