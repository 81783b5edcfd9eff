//! Lists the parts of a control plane in their order, and renders each from its templates.

use serde_json::Value;

use super::certificates::{self, ADMIN, CA};
use super::instance::{API_PORT, INSTANCE_LABEL, Instance, NAME_LABEL};
use super::workloads::{AGGREGATED_API_SERVER, API_SERVER, COMPONENTS, ETCD, Workload};
use super::{secret, warnings};
use crate::manifests::template::Templates;
use crate::model::components::part::{Absence, Bundle, InnerApi, Object, Part};
use crate::parse::object::{name_of, without_nulls};

macro_rules! templates {
    ($($name:literal),* $(,)?) => {
        Templates(&[$(($name, include_str!(concat!("../../../assets/karmada/", $name)))),*])
    };
}

const TEMPLATES: Templates = templates![
    "admin-config.yaml",
    "aggregated-apiserver.yaml",
    "api-services.yaml",
    "apiserver.yaml",
    "controller-manager.yaml",
    "conversion.yaml",
    "descheduler.yaml",
    "etcd.yaml",
    "kube-controller-manager.yaml",
    "metrics-adapter.yaml",
    "namespace.yaml",
    "rbac.yaml",
    "scheduler.yaml",
    "search.yaml",
    "shared.yaml",
    "webhook-configurations.yaml",
    "webhook.yaml",
    "workload.yaml",
];

/// `spec` has passed `check`, and `crds` are those of the tarball.
pub fn bundle(name: &str, namespace: &str, spec: &Value, crds: &[Value]) -> Result<Bundle, String> {
    let instance = Instance { name, namespace, spec: &without_nulls(spec) };
    if let Some((Some(other), secret)) = secret(&instance.external_etcd()["secretRef"])
        && other != namespace
    {
        return Err(format!(
            "spec.components.etcd.external.secretRef.namespace: pods in {namespace} cannot mount a Secret in \
             {other}; copy {secret} to {namespace}"
        ));
    }
    let values = instance.values();
    let render = |template| TEMPLATES.render(template, &values);
    let inside = |name, after, objects: Vec<Value>| Part {
        objects: objects.into_iter().map(|value| Object { value, inner: true, late: false }).collect(),
        ..part(&instance, name, &[after])
    };
    let mut parts = vec![
        Part {
            issue: Some(certificates::issue(&instance)),
            objects: render("admin-config.yaml")?.into_iter().map(Object::from).collect(),
            ..part(&instance, "certificates", &[])
        },
        workload(&instance, &ETCD)?,
        Part { serves_inner: true, ..workload(&instance, &API_SERVER)? },
        inside("resources/namespace", API_SERVER.part, render("namespace.yaml")?),
        workload(&instance, &AGGREGATED_API_SERVER)?,
        inside("resources/crds", AGGREGATED_API_SERVER.part, converted(crds, &render("conversion.yaml")?)),
        inside("resources/webhook-configurations", "resources/crds", render("webhook-configurations.yaml")?),
        inside("resources/rbac", "resources/crds", render("rbac.yaml")?),
    ];
    for component in &COMPONENTS {
        parts.push(workload(&instance, component)?);
    }
    if API_SERVER.replicas(instance.spec) == 0 {
        without_an_api(&mut parts);
    }
    let absent = Vec::from_iter(parts.iter().filter(|it| it.absent.is_some()).map(|it| it.name.clone()));
    for part in &mut parts {
        part.after.retain(|name| !absent.contains(name));
    }
    let inner = InnerApi {
        title: "the Karmada API".into(),
        namespace: namespace.into(),
        pods: format!("{NAME_LABEL}=karmada-apiserver,{INSTANCE_LABEL}={name}"),
        port: API_PORT,
        service: instance.named(API_SERVER.part),
        store: instance.store(),
        authority: CA.into(),
        admin: ADMIN.into(),
    };
    Ok(Bundle { parts, inner: Some(inner), warnings: warnings::about(&instance) })
}

fn part(instance: &Instance, name: &str, after: &[&str]) -> Part {
    Part {
        name: name.into(),
        after: after.iter().map(|name| (*name).into()).collect(),
        namespace: instance.namespace.into(),
        ..Part::default()
    }
}

fn workload(instance: &Instance, workload: &Workload) -> Result<Part, String> {
    if let Some(reason) = workload.unwanted(instance.spec) {
        return Ok(Part { absent: Some(Absence::Unwanted(reason)), ..part(instance, workload.part, &[]) });
    }
    let values = instance.values_for(workload);
    let render =
        |template| TEMPLATES.render(template, &values).map_err(|why| format!("{}: {why}", workload.key));
    let mut objects: Vec<_> = render(workload.template)?.into_iter().map(Object::from).collect();
    if workload.aggregated {
        let late = |value| Object { value, inner: true, late: true };
        objects.extend(render("api-services.yaml")?.into_iter().map(late));
    }
    Ok(Part { objects, ..part(instance, workload.part, workload.after) })
}

fn converted(crds: &[Value], conversions: &[Value]) -> Vec<Value> {
    let mut crds = crds.to_vec();
    for crd in &mut crds {
        let conversion = conversions.iter().find_map(|by_name| by_name.get(name_of(crd)));
        if let (Some(conversion), Some(Value::Object(spec))) = (conversion, crd.get_mut("spec")) {
            spec.insert("conversion".into(), conversion.clone());
        }
    }
    crds
}

/// Of the parts after a stopped API server, only those that are stopped too can be applied.
fn without_an_api(parts: &mut [Part]) {
    let later = parts.iter_mut().skip_while(|part| !part.serves_inner).skip(1);
    for part in later.filter(|part| part.absent.is_none()) {
        if part.objects.iter().any(|object| !object.inner && object.value["spec"]["replicas"] == 0) {
            part.after = vec![API_SERVER.part.into()];
        } else {
            part.absent = Some(Absence::Missing(format!("{} has no replicas", API_SERVER.key)));
            part.objects.clear();
        }
    }
}
