//! From the components of a spec to parts.

use std::collections::{BTreeMap, BTreeSet};

use jiff::SignedDuration;
use serde_json::{Value, json};

use super::kinds::{self, Class};
use super::template::Templates;
use super::{overrides, reading, release};
use crate::model::components::part::ObjectId;
use crate::model::components::part::{Absence, Bundle, CaRequest, ISSUED, Issue, LeafRequest, Object, Part};
use crate::model::components::release::{PartRelease, ReleaseId, Rendering, StoredChart};
use crate::model::components::spec::{
    Builtin, ComponentSpec, Payload, Placed, flatten, is_within, parent_of, resolve,
};
use crate::model::components::work::{Addons, OldDnsPort};
use crate::model::ids::Digest;
use crate::model::ids::is_dns_label;
use crate::parse::checker::Mistake;

const BUILT_IN: Templates = Templates(&[
    ("kubelet-bootstrap", include_str!("../../assets/cluster/kubelet-bootstrap.yaml")),
    ("dns", include_str!("../../assets/cluster/dns.yaml")),
]);
const LEAF_DAYS: u32 = 365;
pub const NO_KUBELETS: &str = "the lab has no kubelets";

pub type Renderings = BTreeMap<ReleaseId, Rendering>;

/// The components, and after them the built-in ones that they do not name.
pub fn with_addons(components: &[ComponentSpec]) -> Vec<ComponentSpec> {
    let all = flatten(components);
    let is_listed = |builtin: &Builtin| {
        all.iter().any(|placed| placed.path == builtin.name() || placed.spec.builtin == Some(*builtin))
    };
    let implied = Builtin::ALL.into_iter().filter(|builtin| !is_listed(builtin));
    let implied =
        implied.map(|builtin| ComponentSpec { name: builtin.name().into(), ..ComponentSpec::default() });
    components.iter().cloned().chain(implied).collect()
}

/// The paths of its parent, and of each component that it depends on, with all of that one's children.
pub fn needs(placed: &Placed, all: &[Placed]) -> Vec<String> {
    let paths: BTreeSet<&str> = all.iter().map(|other| other.path.as_str()).collect();
    let (mut needs, mut seen) = (Vec::from_iter(parent_of(&placed.path).map(str::to_owned)), BTreeSet::new());
    let resolved = |name: &String| resolve(name, &placed.path, |path| paths.contains(path));
    for path in placed.spec.depends_on.iter().filter_map(resolved).filter(|path| seen.insert(path.clone())) {
        // A child waits for its parents' own objects, and not for itself.
        let is_above = path != placed.path && is_within(&placed.path, &path);
        let is_needed = |other: &&Placed| other.path == path || (!is_above && is_within(&other.path, &path));
        needs.extend(all.iter().filter(is_needed).map(|other| other.path.clone()));
    }
    needs
}

/// What the built-in templates are given.
fn values(addons: &Addons, spec: &ComponentSpec) -> Value {
    // A lone pod could never be evicted, nor the second while the first has no node to go to.
    let can_spare_one = addons.has_third_node && spec.replicas.is_none_or(|replicas| replicas > 1);
    json!({
        "dnsAddress": addons.dns_address,
        "dnsReplicas": addons.dns_replicas,
        "dnsImage": addons.dns_image,
        "dnsMinAvailable": u8::from(can_spare_one),
        "hasBudget": !addons.has_other_dns_budget,
        "hasOldPort": addons.old_dns_port.is_some(),
    })
}

/// `payloads` must hold every one that the components name. `renderings` replace those that are stored with the charts.
pub fn bundle(
    components: &[ComponentSpec],
    payloads: &BTreeMap<Digest, Payload>,
    renderings: &Renderings,
    addons: Option<&Addons>,
) -> Result<Bundle, Mistake> {
    let components = if addons.is_some() { with_addons(components) } else { components.to_vec() };
    let all = flatten(&components);
    let parts = all.iter().map(|placed| {
        let spec = placed.spec;
        let wrong =
            |(field, message): (&str, _)| Mistake { field: format!("{}.{field}", placed.field), message };
        let has_no_source = spec.objects.is_empty() && spec.rendered.is_none() && spec.missing.is_none();
        let is_bare = has_no_source && spec.children.is_empty();
        let builtin = spec.builtin.or(if is_bare { Builtin::named(&placed.path) } else { None });
        let can_run = builtin.is_none() || addons.is_some_and(|addons| addons.has_pod_network);
        let timeout = spec.timeout.as_ref().and_then(|text| text.parse::<SignedDuration>().ok());
        let mut part = Part {
            name: placed.path.clone(),
            after: needs(placed, &all),
            optional: placed.optional,
            own_templates: builtin.is_some(),
            unawaited: !spec.wait.unwrap_or(can_run),
            timeout_seconds: timeout.and_then(|timeout| timeout.as_secs().try_into().ok()),
            namespace: if builtin.is_some() { "kube-system" } else { placed.namespace }.to_owned(),
            ..Part::default()
        };
        part.absent = match (&placed.disabled, &spec.missing) {
            (Some(path), _) if *path == placed.path => Some(Absence::Unwanted("it is disabled".into())),
            (Some(path), _) => Some(Absence::Unwanted(format!("{path} is disabled"))),
            (_, Some(why)) => Some(Absence::Missing(why.clone())),
            _ if builtin.is_some() && addons.is_none() => Some(Absence::Missing(NO_KUBELETS.into())),
            _ => None,
        };
        if part.absent.is_some() {
            return Ok(part);
        }
        let values = match (builtin, &spec.rendered) {
            (Some(builtin), _) => BUILT_IN
                .render(builtin.name(), &json!(addons.map(|addons| values(addons, spec))))
                .map_err(|why| wrong(("builtin", why)))?,
            (_, Some(rendered)) => {
                let lost = ("rendered", "its objects are not stored; apply the file again with -f".into());
                let payload = payloads.get(&rendered.sha256).ok_or_else(|| wrong(lost))?;
                match &payload.chart {
                    Some(chart) => of_chart(&mut part, rendered.sha256, chart, renderings)
                        .map_err(|why| wrong(("rendered", why)))?,
                    None => payload.objects.clone(),
                }
            }
            _ => spec.objects.clone(),
        };
        for value in &values {
            reading::identify(value).map_err(|(field, why)| wrong(("objects", format!("{field}: {why}"))))?;
            part.objects.push(reading::tidy(value).into());
        }
        if part.release.as_ref().is_none_or(|release| release.is_rendered) {
            let hooks = part.release.as_mut().map_or(&mut [][..], |release| &mut release.hooks);
            overrides::apply(spec, &mut part.objects, hooks).map_err(wrong)?;
        }
        let old_dns_port = addons.and_then(|addons| addons.old_dns_port);
        if builtin == Some(Builtin::Dns) && old_dns_port == Some(OldDnsPort::InUse) {
            part.unawaited = false;
            for object in &mut part.objects {
                object.late = object.value["kind"] == "Service";
            }
        }
        certify(placed, &mut part);
        Ok(part)
    });
    Ok(Bundle { parts: parts.collect::<Result<_, _>>()?, ..Bundle::default() })
}

/// Makes the part a release, and gives the chart's objects without its hooks.
fn of_chart(
    part: &mut Part,
    payload: Digest,
    chart: &StoredChart,
    renderings: &Renderings,
) -> Result<Vec<Value>, String> {
    let id = ReleaseId { namespace: part.namespace.clone(), name: chart.release.clone() };
    if !is_dns_label(&id.name) {
        return Err("no release can have the name that is stored; apply the file again with -f".into());
    }
    let rendering = renderings.get(&id).or(chart.rendering.as_ref());
    let (mut objects, mut hooks, mut templates) = (Vec::new(), Vec::new(), BTreeMap::new());
    for value in rendering.iter().flat_map(|rendering| &rendering.templates) {
        let ObjectId { kind, name, .. } =
            reading::identify(value).map_err(|(field, why)| format!("{field}: {why}"))?;
        let (template, value) = release::split_template(value);
        templates.insert((kind, name), template);
        if release::is_hook(&value) { hooks.push(reading::tidy(&value).into()) } else { objects.push(value) }
    }
    // Subcharts often bring the same CRDs, and Helm installs the first of each.
    let mut names = BTreeSet::from_iter(objects.iter().filter_map(kinds::defined_by));
    let crds = rendering.iter().flat_map(|rendering| &rendering.crds);
    objects.extend(crds.filter(|crd| kinds::defined_by(crd).is_none_or(|kind| names.insert(kind))).cloned());
    let inherited = rendering.iter().flat_map(|rendering| release::leaves(&rendering.inherited, ""));
    part.release = Some(PartRelease {
        id,
        payload,
        title: chart.title.clone(),
        checksum: chart.checksum(),
        inputs: chart.inputs(),
        rendered_after: chart.rendered_after.clone(),
        is_rendered: rendering.is_some(),
        is_upgrade: rendering.is_some_and(|rendering| rendering.is_upgrade),
        inherited: inherited.map(|(path, _)| path).collect(),
        hooks,
        templates,
    });
    Ok(objects)
}

/// Adds the serving certificates' Secrets, and has whatever calls their Services trust them.
fn certify(placed: &Placed, part: &mut Part) {
    let (namespace, store) = (placed.namespace, format!("{}.quorate-ca", placed.path.replace('/', ".")));
    let issued = |entry: &str| format!("{ISSUED}{store}/{entry}");
    let mut leaves = Vec::new();
    for serving in &placed.spec.certificates {
        let (service, leaf) = (&serving.service, format!("tls.{}", serving.secret));
        let host = format!("{service}.{namespace}.svc");
        for object in &mut part.objects {
            for pointer in kinds::clients(&object.value) {
                let is_ours = |client: &&mut Value| {
                    client["service"]["name"] == *service && client["service"]["namespace"] == namespace
                };
                let Some(Value::Object(client)) = object.value.pointer_mut(&pointer).filter(is_ours) else {
                    continue;
                };
                client.insert("caBundle".into(), issued("ca.crt").into());
                client.remove("insecureSkipTLSVerify");
                object.late = kinds::class(&object.id()) == Class::Registration;
            }
        }
        part.objects.push(Object::from(json!({
            "apiVersion": "v1", "kind": "Secret", "type": "kubernetes.io/tls",
            "metadata": {"name": serving.secret, "namespace": namespace},
            "data": {"ca.crt": issued("ca.crt"), "tls.crt": issued(&format!("{leaf}.crt")), "tls.key": issued(&format!("{leaf}.key"))},
        })));
        let names =
            vec![service.clone(), format!("{service}.{namespace}"), format!("{host}.cluster.local"), host];
        let user = service.clone();
        leaves.push(LeafRequest { name: leaf, signer: "ca".into(), user, names, ..LeafRequest::default() });
    }
    if !leaves.is_empty() {
        let ca = CaRequest { name: "ca".into(), common_name: placed.spec.name.clone(), from: None };
        part.issue =
            Some(Issue { store, authorities: vec![ca], leaves, days: LEAF_DAYS, ..Issue::default() });
    }
}
