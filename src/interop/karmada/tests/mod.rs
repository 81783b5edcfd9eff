mod bundle;
mod check;
mod tarball;

use serde_json::{Value, json};

use super::*;
use crate::interop::tests::sample;
use crate::parse::checker::{Checker, Field};

fn mistakes(spec: &Value) -> Vec<String> {
    let mut checker = Checker::default();
    check(&mut checker, &Field::root(&json!({"spec": spec})).child("spec"));
    checker.mistakes.iter().map(ToString::to_string).collect()
}

fn crd(name: &str) -> Value {
    json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": name}, "spec": {}})
}

fn sample_text(file: &str) -> Option<String> {
    Some(std::fs::read_to_string(sample(file, "Karmada's own files")?).unwrap())
}
