//! One person at a built cluster, who gives commands as the CLI does and meets no fault but those of the story.

use std::sync::Arc;

use super::fleet::Site;
use super::operator::disrupted_by;
use super::process::{Process, Scene};
use super::stories::{BUILT, EDGE, home, simulate};
use super::weather::Weather;
use crate::engine::{Engine, Error, Report};
use crate::model::plan::options::PlanOptions;
use crate::model::plan::record::PlanRecord;
use crate::model::plan::{BlockerKind, Intent, Operation, PlanKind, Request};

pub struct Session {
    pub scene: Arc<Scene>,
    pub site: Site,
    home: tempfile::TempDir,
}

#[derive(Debug)]
pub enum Refusal {
    Blocked(BlockerKind),
    Error(Error),
}

pub fn in_session(site: Site, story: impl AsyncFnOnce(&Session) + Send) {
    let scene = simulate(BUILT[&site].clone(), Weather::calm(), async |scene| {
        story(&Session { scene, site, home: home() }).await
    });
    let world = scene.world();
    assert_eq!(world.promises.broken, None, "{}", world.trace.join("\n"));
}

pub fn named(intent: Intent, options: PlanOptions) -> Request {
    Request::named(intent, EDGE.name, options)
}

pub fn asking(operation: Operation) -> Request {
    Request::of(EDGE.name, operation)
}

pub fn backup() -> Request {
    asking(Operation::Backup(Default::default()))
}

impl Session {
    pub fn engine(&self) -> Engine {
        Process::new(&self.scene, "a".into()).engine(self.home.path())
    }

    /// `None` if there is nothing to do.
    pub async fn approve(&self, request: &Request) -> Result<Option<PlanRecord>, Refusal> {
        let engine = self.engine();
        if let Some(earlier) = engine.plans().earlier_plan(request, &|_| {}).await.map_err(Refusal::Error)? {
            let shown = engine.plans().stored_plan(&earlier).await.unwrap();
            return Ok(Some(engine.plans().confirm_again(earlier, &shown).await.unwrap()));
        }
        let plan = engine.observer().plan(request, &|_, _| {}).await.map_err(Refusal::Error)?;
        if let Some(blocker) = plan.blockers.first() {
            self.scene.world().note(blocker);
            return Err(Refusal::Blocked(blocker.reason));
        }
        self.scene.world().promises.disrupted.extend(disrupted_by(&plan));
        if !plan.has_work() {
            return Ok(None);
        }
        Ok(Some(engine.plans().submit(&plan).await.unwrap()))
    }

    /// Runs one plan, and says whether there was one.
    pub async fn run(&self, request: &Request) -> Result<bool, Refusal> {
        let Some(record) = self.approve(request).await? else { return Ok(false) };
        self.engine().run(&record, &|_| {}).await.map(|_| true).map_err(Refusal::Error)
    }

    pub async fn converge(&self, request: &Request) {
        for _ in 0..5 {
            let ran = self.run(request).await;
            let ran =
                ran.unwrap_or_else(|refusal| panic!("{refusal:?}\n{}", self.scene.world().trace.join("\n")));
            if !ran || request.operation.kind() != PlanKind::Change(Intent::Apply) {
                return;
            }
        }
        panic!("it does not converge:\n{}", self.scene.world().trace.join("\n"));
    }

    /// Presses Ctrl-C once a step whose id begins so has ended, and gives the plan as that leaves it.
    pub async fn interrupt(&self, request: &Request, after: &str) -> PlanRecord {
        let (engine, record) = (self.engine(), self.approve(request).await.unwrap().unwrap());
        let listener = |report: Report| {
            if matches!(report, Report::Event(entry) if entry.event.settles().is_some_and(|step| step.0.starts_with(after)))
            {
                engine.stop.request();
            }
        };
        engine.run(&record, &listener).await.unwrap_err();
        engine.plans().record(&record.id).await.unwrap()
    }
}
