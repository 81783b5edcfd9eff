//! A QuorateComponents, and a Karmada resource as one.

use serde_json::Value;

use super::{resources, schema};
use crate::interop::karmada;
use crate::model::components::set::{ComponentSet, Karmada, SetSpec, Site};
use crate::model::ids::{SetId, is_dns_label, is_object_name};
use crate::model::text::list;
use crate::parse::checker::{Checker, Field};
use crate::parse::object::{self, Unreadable, namespace_and_name};

/// Keeps a set from disappearing while its components are installed.
pub const FINALIZER: &str = "quorate.dev/components";
/// So that the name of its queue fits a label.
pub const LONGEST_NAME: usize = 52;

pub fn stored(object: &Value) -> Result<ComponentSet, Unreadable> {
    let (metadata, (namespace, name)) = (&object["metadata"], namespace_and_name(object));
    let mut checker = Checker::default();
    Ok(ComponentSet {
        id: SetId::new(namespace, name),
        uid: object::uid(object),
        generation: metadata["generation"].as_i64().unwrap_or_default(),
        deleting: !metadata["deletionTimestamp"].is_null(),
        spec: check(&mut checker, &Field::root(object)).ok_or_else(|| list(checker.mistakes)),
        status: resources::part(object, "components", "status")?,
    })
}

fn check_name(checker: &mut Checker, root: &Field) {
    let wanted = format!("a name of at most {LONGEST_NAME} characters");
    checker.text_that(&root.child("metadata").child("name"), |name| name.len() <= LONGEST_NAME, &wanted);
}

/// The spec, if neither it nor anything checked before it has a mistake.
pub fn check(checker: &mut Checker, root: &Field) -> Option<SetSpec> {
    check_name(checker, root);
    let at = root.child("spec");
    checker.components(&at.child("components"), "", false);

    let target = at.child("target");
    if target.value.and_then(Value::as_object).is_some_and(|given| given.len() != 1) {
        checker.wrong(&target, "give one of cluster, kubeconfigSecret, context and management");
    }
    checker.text_that(&target.child("cluster"), is_dns_label, "the name of a cluster in this namespace");
    checker.text_that(
        &target.child("kubeconfigSecret"),
        is_object_name,
        "the name of a Secret in this namespace",
    );
    checker.fields(&target.child("management"), &[], &[]);

    let embedded = at.child("karmada");
    checker.text_that(&embedded.child("namespace"), is_dns_label, "the name of a namespace");
    checker.rendered(&embedded.child("crds"));
    if embedded.value.is_some() {
        karmada::check_name(checker, &root.child("metadata").child("name"));
        karmada::check(checker, &embedded.child("spec"));
        if at.child("components").value.is_some() {
            checker.wrong(&at.child("components"), "a Karmada control plane has a set to itself");
        }
    }
    checker.conforms(&at, &schema::SET);
    checker.dependencies(&at.child("components"), false);
    checker.finish(&at)
}

/// The resource's own namespace is where its pods go. That of its host cluster's Secret is where the set is kept.
pub fn of_karmada(
    checker: &mut Checker,
    root: &Field,
    namespace: Option<String>,
) -> Option<(SetSpec, Option<String>)> {
    check_name(checker, root);
    karmada::check_name(checker, &root.child("metadata").child("name"));
    karmada::check(checker, &root.child("spec"));
    let spec: Value = checker.finish(&root.child("spec"))?;
    let (kept_in, target) = karmada::target_secret(&spec)
        .map(|(namespace, name)| (namespace, Site::KubeconfigSecret(name)))
        .unzip();
    let karmada = Karmada { namespace: namespace.unwrap_or("default".into()), spec, crds: None };
    Some((SetSpec { target, karmada: Some(karmada), ..SetSpec::default() }, kept_in.flatten()))
}
