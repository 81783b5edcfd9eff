//! Turns an owner's spec and its stored payloads into the objects to install.

use std::collections::BTreeMap;

use super::{Components, PARALLEL_READS, wrong};
use crate::drivers::kube::ApiError;
use crate::engine::{Result, parallel};
use crate::interop::karmada;
use crate::manifests::kinds::{self, Class};
use crate::manifests::parts::{self, Renderings};
use crate::manifests::reading::identify;
use crate::model::components::owner::{ComponentOwner, SetWork};
use crate::model::components::part::Bundle;
use crate::model::components::spec::Payload;
use crate::model::components::work::{ComponentWork, Setting};
use crate::model::ids::Digest;
use crate::model::plan::ClusterWork;

/// The parts of a spec, with each chart as it was rendered when its file was applied.
#[derive(Default)]
pub struct Unarranged {
    pub bundle: Bundle,
    pub payloads: BTreeMap<Digest, Payload>,
}

impl Unarranged {
    /// The same parts, with these renderings of their charts.
    pub fn with(&self, owner: ComponentOwner, setting: &Setting, renderings: &Renderings) -> Result<Bundle> {
        if renderings.is_empty() {
            return Ok(self.bundle.clone());
        }
        parts::bundle(owner.specs(), &self.payloads, renderings, setting.addons.as_ref())
            .map_err(|why| wrong(owner, why))
    }
}

fn with_own_templates(mut bundle: Bundle) -> Unarranged {
    for part in &mut bundle.parts {
        part.own_templates = true;
    }
    Unarranged { bundle, ..Unarranged::default() }
}

impl Components<'_> {
    pub(in crate::engine) async fn render(
        self,
        owner: ComponentOwner<'_>,
        work: &ComponentWork,
    ) -> Result<Unarranged> {
        if owner.is_deleted() {
            return Ok(Unarranged::default());
        }
        if let ComponentOwner::Cluster(ClusterWork { subject, placements, .. }) = owner
            && subject.sip.is_some()
        {
            return self.engine.observer().sip_bundle(subject, placements).await.map(with_own_templates);
        }
        let mut payloads = self.payloads(owner).await?;
        if let ComponentOwner::Cluster(ClusterWork { subject, .. }) = owner {
            let backups = self.engine.backups();
            Box::pin(backups.add_backed_up(&subject.cluster, &subject.spec, &mut payloads)).await?;
        }
        if let ComponentOwner::Set(SetWork { id, spec, .. }) = owner
            && let Some(given) = &spec.karmada
        {
            let Some(crds) = given.crds.as_ref().and_then(|crds| payloads.get(&crds.sha256)) else {
                return Err(wrong(owner, "Karmada's CRDs are not stored. Apply its file with -f"));
            };
            let is_crd = |object| identify(object).is_ok_and(|id| kinds::class(&id) == Class::Definition);
            if !crds.objects.iter().all(is_crd) {
                let why =
                    "one of Karmada's CRDs is broken. Give the tarball of a release with --karmada-crds";
                return Err(wrong(owner, why));
            }
            let bundle = karmada::bundle(&id.name, &given.namespace, &given.spec, &crds.objects);
            return bundle.map(with_own_templates).map_err(|why| wrong(owner, why));
        }
        let bundle =
            parts::bundle(owner.specs(), &payloads, &Renderings::new(), work.setting.addons.as_ref());
        Ok(Unarranged { bundle: bundle.map_err(|why| wrong(owner, why))?, payloads })
    }

    /// The owner's payloads that the caller gave or that are stored.
    async fn payloads(self, owner: ComponentOwner<'_>) -> Result<BTreeMap<Digest, Payload>, ApiError> {
        let queue = &owner.queue();
        let fetch = async |sum| match self.engine.local_sources.payload(sum) {
            Some(payload) => Ok(Some((sum, payload))),
            None => self.api.payload(queue, sum).await.map(|found| found.map(|payload| (sum, payload))),
        };
        let found = parallel::try_all(PARALLEL_READS, owner.payloads().into_iter().map(fetch)).await?;
        Ok(found.into_iter().flatten().collect())
    }
}
