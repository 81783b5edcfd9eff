//! What the drains of a plan would cost the pods that they evict.

use super::Observer;
use crate::drivers::access::Access;
use crate::engine::parallel;
use crate::model::ids::HostId;
use crate::model::plan::Plan;
use crate::model::text::list;

const PARALLEL_READS: usize = 8;
/// Warnings are stored with the plan, which has a limit on its size.
const MOST_PODS: usize = 200;

impl Observer<'_> {
    /// Pods come and go, so this is among the warnings, which no digest covers.
    pub(super) async fn warn_of_lost_volumes(self, plan: &mut Plan) {
        let (drained, subject) = (plan.content.inputs.drained(), plan.content.inputs.subject());
        let Some(id) = subject.cluster().filter(|_| !drained.is_empty() && plan.has_work()) else { return };
        let server = async {
            let cluster = self.engine.cluster(id).await.map_err(|error| error.to_string())?;
            let founded = self.engine.require_founded(&cluster).await.map_err(|error| error.to_string())?;
            founded.api_server(Access::ReadOnly).await
        };
        let server = &server.await;
        let read = async |host: &HostId| match server {
            Ok(server) => server.empty_dirs_on(&host.name).await.map_err(|error| error.to_string()),
            Err(why) => Err(why.clone()),
        };
        let each = parallel::all(PARALLEL_READS, drained.iter().map(read)).await;
        let (mut lost, mut unknown, mut cause) = (Vec::new(), Vec::new(), String::new());
        for (host, found) in drained.iter().zip(each) {
            let loss = |pod| format!("draining {} loses the emptyDir data of {pod}", host.name);
            match found {
                Ok(pods) => lost.extend(pods.into_iter().map(loss)),
                Err(why) => {
                    unknown.push(&host.name);
                    cause = why;
                }
            }
        }
        if let more @ 1.. = lost.len().saturating_sub(MOST_PODS) {
            lost.truncate(MOST_PODS);
            lost.push(format!("the drains lose the emptyDir data of {more} more pods"));
        }
        if !unknown.is_empty() {
            lost.push(format!(
                "draining {} loses all emptyDir data there, and whose that is could not be read: {cause}",
                list(unknown)
            ));
        }
        plan.warnings.splice(..0, lost.into_iter().map(Into::into));
    }
}
