//! One person at a built cluster, who gives commands as the CLI does and meets no fault but those of the story.

use std::sync::Arc;

use super::fleet::Site;
use super::operator::Errand;
use super::process::{Process, Scene};
use super::stories::{BUILT, EDGE, home, simulate};
use super::weather::Weather;
use crate::engine::{Engine, Error, Report, Target, TargetKind};
use crate::model::plan::options::PlanOptions;
use crate::model::plan::record::PlanRecord;
use crate::model::plan::{BlockerKind, Intent};

pub struct Desk {
    pub scene: Arc<Scene>,
    pub site: Site,
    home: tempfile::TempDir,
}

#[derive(Debug)]
pub enum Refusal {
    Blocked(BlockerKind),
    Error(Error),
}

pub fn at_desk(site: Site, story: impl AsyncFnOnce(&Desk) + Send) {
    let scene = simulate(BUILT[&site].clone(), Weather::calm(), async |scene| {
        story(&Desk { scene, site, home: home() }).await
    });
    let world = scene.world();
    assert_eq!(world.promises.broken, None, "{}", world.trace.join("\n"));
}

pub fn named(intent: Intent, options: PlanOptions) -> Errand {
    let mut errand = Errand::named(intent, EDGE.name, options);
    if intent == Intent::Backup {
        errand.target.kind = TargetKind::Backup(Default::default());
    }
    errand
}

impl Desk {
    pub fn engine(&self) -> Engine {
        Process::new(&self.scene, "a".into()).engine(self.home.path())
    }

    /// `None` if there is nothing to do.
    pub async fn approve(&self, target: &Target, intent: Intent) -> Result<Option<PlanRecord>, Refusal> {
        let engine = self.engine();
        if let Some(earlier) = engine.earlier_plan(target, intent, &|_| {}).await.map_err(Refusal::Error)? {
            let shown = engine.stored_plan(&earlier).await.unwrap();
            return Ok(Some(engine.confirm_again(earlier, &shown).await.unwrap()));
        }
        let plan = engine.plan(target, intent, &|_, _| {}).await.map_err(Refusal::Error)?;
        if let Some(blocker) = plan.blockers.first() {
            self.scene.world().note(blocker);
            return Err(Refusal::Blocked(blocker.reason));
        }
        let inputs = &plan.content.inputs;
        self.scene
            .world()
            .promises
            .disrupted
            .extend(inputs.subject.uid.clone().filter(|_| inputs.is_disruptive()));
        if !plan.has_work() {
            return Ok(None);
        }
        Ok(Some(engine.submit(&plan).await.unwrap()))
    }

    /// Runs one plan, and says whether there was one.
    pub async fn give(&self, Errand { intent, target }: &Errand) -> Result<bool, Refusal> {
        let Some(record) = self.approve(target, *intent).await? else { return Ok(false) };
        self.engine().run(&record, &|_| {}).await.map(|_| true).map_err(Refusal::Error)
    }

    pub async fn see_through(&self, errand: &Errand) {
        for _ in 0..5 {
            let ran = self.give(errand).await;
            let ran =
                ran.unwrap_or_else(|refusal| panic!("{refusal:?}\n{}", self.scene.world().trace.join("\n")));
            if !ran || errand.intent != Intent::Apply {
                return;
            }
        }
        panic!("it does not converge:\n{}", self.scene.world().trace.join("\n"));
    }

    /// Presses Ctrl-C once a step whose id begins so has ended, and gives the plan as that leaves it.
    pub async fn interrupt(&self, Errand { intent, target }: &Errand, after: &str) -> PlanRecord {
        let (engine, record) = (self.engine(), self.approve(target, *intent).await.unwrap().unwrap());
        let listener = |report: Report| {
            if matches!(report, Report::Event(entry) if entry.event.settles().is_some_and(|step| step.0.starts_with(after)))
            {
                engine.stop.request();
            }
        };
        engine.run(&record, &listener).await.unwrap_err();
        engine.record(&record.id).await.unwrap()
    }
}
