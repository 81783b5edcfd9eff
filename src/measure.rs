//! The two halves that the placement benchmark times apart. This is not an interface to build on.

use anyhow::Result;

use crate::interop::inventory::Reader;
use crate::model::ids::ClusterId;
use crate::model::plan::options::PlanOptions;
use crate::model::plan::{ClusterSubject, Intent};
use crate::planner::{self, Goal, Observed};
use crate::spec::spec_file;

pub struct Fleet(Observed);

impl Fleet {
    pub fn parse(dump: &[u8]) -> Result<Self> {
        let mut reader = Reader::default();
        reader.read("fleet.json", dump)?;
        let inventory = reader.finish("fleet");
        let hosts = inventory.to_hosts();
        Ok(Self(Observed { hosts, secrets: inventory.host_secrets(), ..Observed::default() }))
    }

    /// Plans for a spec, and gives how many hosts were placed and how many reasons were given for the rest.
    pub fn place(&self, spec: &[u8]) -> Result<(usize, usize)> {
        let file = spec_file::parse("spec", spec)?;
        let subject = ClusterSubject::written(ClusterId::new("fleet", file.name), file.written, None);
        let plan =
            planner::plan(Goal::new(&subject, Intent::Schedule, &PlanOptions::default(), &self.0), &self.0);
        Ok((plan.placements().len(), plan.passed_over.len()))
    }
}
