//! A QuorateComponents, and a Karmada resource as one.

use serde_json::Value;

use super::{resources, schema};
use crate::interop::karmada;
use crate::model::components::set::{ComponentSet, Karmada, SetSpec, Site};
use crate::model::ids::{SetId, is_dns_label, is_object_name};
use crate::model::text::list;
use crate::parse::checker::{Checker, Field};
use crate::parse::object::{self, Unreadable, is_deleting, namespace_and_name};

/// Keeps a set from disappearing while its components are installed.
pub const FINALIZER: &str = "quorate.dev/components";
/// So that the name of its queue fits a label.
pub const LONGEST_NAME: usize = 52;

pub fn stored(object: &Value) -> Result<ComponentSet, Unreadable> {
    let (namespace, name) = namespace_and_name(object);
    let mut checker = Checker::default();
    Ok(ComponentSet {
        id: SetId::new(namespace, name),
        uid: object::uid(object),
        generation: object["metadata"]["generation"].as_i64().unwrap_or_default(),
        deleting: is_deleting(object),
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
    if target.json().is_object() && target.keys().len() != 1 {
        checker.wrong(&target, "give one of cluster, kubeconfigSecret, context and management");
    }
    checker.text_that(&target.child("cluster"), is_dns_label, "the name of a cluster in this namespace");
    let secret = "the name of a Secret in this namespace";
    checker.text_that(&target.child("kubeconfigSecret"), is_object_name, secret);
    checker.fields(&target.child("management"), &[], &[]);

    let embedded = at.child("karmada");
    checker.text_that(&embedded.child("namespace"), is_dns_label, "the name of a namespace");
    checker.rendered(&embedded.child("crds"));
    if embedded.value.is_some() {
        karmada::check_name(checker, &root.child("metadata").child("name"));
        karmada::check(checker, &embedded.child("spec"));
        if at.child("components").value.is_some() {
            checker.wrong(&at.child("components"), "cannot be given with karmada; put them in another set");
        }
    }
    checker.conforms(&at, &schema::SET);
    checker.dependencies(&at.child("components"), false);
    checker.finish(&at)
}

/// The resource's own `namespace` is where its pods go. It is replaced by that of the host cluster's Secret, which is
/// where the set is stored.
pub fn of_karmada(checker: &mut Checker, root: &Field, namespace: &mut Option<String>) -> Option<SetSpec> {
    check_name(checker, root);
    karmada::check_name(checker, &root.child("metadata").child("name"));
    karmada::check(checker, &root.child("spec"));
    let spec: Value = checker.finish(&root.child("spec"))?;
    let (stored_in, secret) = karmada::target_secret(&spec).unzip();
    let namespace = std::mem::replace(namespace, stored_in.flatten()).unwrap_or("default".into());
    let karmada = Some(Karmada { namespace, spec, crds: None });
    Some(SetSpec { target: secret.map(Site::KubeconfigSecret), karmada, ..SetSpec::default() })
}
