//! Checks the components of a spec as far as that can be done with no cluster and no network.

use std::collections::BTreeMap;
use std::path::Path;

use super::charts::Renderer;
use super::loading::SourceReader;
use super::reading::SourceError;
use super::{release_in, wrong};
use crate::drivers::artifacts::Sources;
use crate::drivers::helm::Helm;
use crate::engine::{Error, Result};
use crate::manifests::{parts, stored};
use crate::model::components::owner::ComponentOwner;
use crate::model::components::release::{LiveRelease, ReleaseId};
use crate::model::components::spec::Placed;
use crate::model::components::spec::{Chart, Payload, Rendered, Source, find_mut, flatten};
use crate::model::components::work::Setting;
use crate::model::plan::{Plan, Work};
use crate::planner::components::arrange::arrange;
use crate::planner::components::remedies::{misnamed, misnamed_store};

/// Adds what a later plan would refuse to this one. `sources` start from the folder of the spec at `path`.
pub async fn check_offline(
    plan: &mut Plan,
    sources: &[Source],
    path: &Path,
    programs: &Sources,
) -> Result<()> {
    let Work::Cluster(cluster) = &plan.content.inputs.work else { return Ok(()) };
    let (owner, spec) = (ComponentOwner::Cluster(cluster), &cluster.subject.spec);
    let (mut reader, all) = (SourceReader::new(path, spec), flatten(&spec.components));
    if sources.iter().any(|source| source.chart.is_some())
        && let Ok((_, helm)) = programs.helm_at_hand().await
    {
        reader.helm = Ok(Helm(helm));
    }
    let (mut components, mut payloads) = (spec.components.clone(), BTreeMap::new());
    let by_path = BTreeMap::from_iter(sources.iter().map(|source| (&*source.component, source)));
    for placed in all.iter().filter(|placed| placed.disabled.is_none()) {
        let read = match by_path.get(&*placed.path) {
            Some(source) if source.chart.as_ref().is_none_or(Chart::is_local) => {
                read(&reader, source, placed, !parts::needs(placed, &all).is_empty()).await
            }
            Some(_) => Err(SourceError::Missing("its chart would have to be fetched".into())),
            None if placed.spec.rendered.is_some() => {
                Err(SourceError::Missing("its objects are stored in the API".into()))
            }
            None => continue,
        };
        let Some(component) = find_mut(&mut components, &placed.path) else { continue };
        match read {
            Ok((from, payload)) => {
                let sha256 = stored::checksum(&payload);
                payloads.insert(sha256, payload);
                component.rendered = Some(Rendered { from, sha256 });
            }
            Err(SourceError::Missing(why)) => {
                plan.warnings.push(format!("the component {} is not checked: {why}", placed.path).into());
                component.missing = Some(why);
            }
            Err(SourceError::Broken(why)) => return Err(Error::BadInput(format!("{}: {why}", placed.field))),
        }
    }
    let bundle =
        parts::bundle(&components, &payloads, &BTreeMap::new(), None).map_err(|why| wrong(owner, why))?;
    for part in arrange(bundle, &Setting::default()).map_err(|why| wrong(owner, why))?.parts {
        let release = Some(release_in(cluster));
        let faults = part.objects.iter().filter_map(|object| misnamed(&part, object, false, release));
        for blocker in faults.chain(misnamed_store(&part)) {
            if part.optional {
                plan.warnings.push(blocker.detail.into())
            } else {
                plan.blockers.push(blocker)
            }
        }
    }
    if plan.is_blocked() {
        plan.content.steps.clear();
    }
    Ok(())
}

async fn read(
    reader: &SourceReader<'_>,
    source: &Source,
    placed: &Placed<'_>,
    has_needs: bool,
) -> Result<(String, Payload), SourceError> {
    let (from, mut payload) = reader.read(source, placed).await?;
    if let Some(chart) = &mut payload.chart {
        let (id, live) = (
            &ReleaseId { namespace: placed.namespace.into(), name: chart.release.clone() },
            &LiveRelease::default(),
        );
        let renderer = Renderer {
            helm: reader.helm()?,
            target: reader.target,
            id,
            chart,
            live,
            is_own: true,
            is_upgrade: false,
        };
        // It may need what its dependencies install.
        let fault = |why: SourceError| if has_needs { SourceError::Missing(why.to_string()) } else { why };
        chart.rendering = Some(renderer.once().await.map_err(fault)?);
    }
    reader.count(&payload).map(|()| (from, payload))
}
