//! What is asked of the engine in each run, and how the world must stand at the end.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures::future::join_all;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::disk::Condition;
use super::drivers::{NEW, OLD};
use super::fleet::{NAMESPACE, Number, Site, VIRTUAL_ADDRESS};
use super::maintenance;
use super::process::Scene;
use super::session::backup;
use super::store::key;
use super::weather::Weather;
use super::world::World;
use crate::drivers::kube::Kind;
use crate::model::host::{ROLE_LABEL, STANDBY_LABEL};
use crate::model::plan::maintenance::MaintenanceRequest;
use crate::model::plan::options::PlanOptions;
use crate::model::plan::{Intent, Request};
use crate::model::program::Program;
use crate::parse::object::uid;
use crate::spec::resources;

/// Longer than any fault lasts.
const AFTERMATH: Duration = Duration::from_secs(45);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Story {
    /// Three clusters claim hosts from one pool.
    Rivals,
    Found,
    ReplaceDead,
    ReplaceHealthy,
    /// From three members to five.
    Grow,
    /// From three members to one.
    Shrink,
    Upgrade,
    /// From a backup, with one member gone for good.
    Restore,
    /// From the last member.
    Recover,
    /// A cluster is destroyed while another waits for its hosts.
    Succession,
    /// Every host is patched and rebooted. Lab hosts are only rebooted.
    Patch,
    /// A member is taken out of service, switched off and brought back.
    Maintenance,
    /// The cluster is shut down, loses its power, and is started again.
    Shutdown,
}

/// A cluster as it is asked for.
#[derive(Clone, Copy)]
pub struct Wanted<'a> {
    pub name: &'a str,
    pub members: usize,
    pub workers: usize,
    pub versions: [&'a str; 2],
}

pub const EDGE: Wanted = Wanted { name: "edge", members: 3, workers: 1, versions: OLD };

impl Wanted<'_> {
    pub fn request(self, site: Site, intent: Intent) -> Request {
        let role = |active, class| json!({"active": active, "selector": {"matchLabels": {"class": class}}});
        let mut spec = json!({
            "roles": {"controlPlane": role(self.members, "control"), "worker": role(self.workers, "compute")},
            "versions": {"kubernetes": self.versions[0], "etcd": self.versions[1]},
        });
        if site == Site::Rack {
            spec["endpoint"] = json!({"virtualAddress": VIRTUAL_ADDRESS});
            spec["components"] = json!([{"name": "dns", "enabled": false}]);
        }
        // The default range has room for no more.
        if self.members + self.workers > 256 {
            spec["network"] = json!({"podRange": "10.128.0.0/9"});
        }
        Request::file(intent, self.name, &spec)
    }

    /// Looks at the API, the hosts and etcd themselves, and asks no planner.
    pub fn check(self, world: &mut World, is_built: bool) -> Result<(), String> {
        let holds =
            |is_so: bool, otherwise: &str| is_so.then_some(()).ok_or(format!("{}: {otherwise}", self.name));
        let stored = world
            .management
            .get(&key(Kind::CLUSTER, NAMESPACE, self.name))
            .ok_or("the cluster is not stored")?;
        let cluster = uid(stored);
        holds(
            stored["status"]["phase"] == if is_built { "built" } else { "scheduled" },
            "it has another phase",
        )?;
        let with_role =
            |role: &str| {
                let has_it = |labels: &Value| labels[ROLE_LABEL] == role && labels[STANDBY_LABEL].is_null();
                let held = world
                    .hosts
                    .keys()
                    .copied()
                    .filter(|number| world.holder(&number.key()).as_ref() == Some(&cluster));
                BTreeSet::from_iter(held.filter(|number| {
                    has_it(&world.management.get(&number.key()).unwrap()["metadata"]["labels"])
                }))
            };
        let (members, workers) = (with_role("control-plane"), with_role("worker"));
        holds(
            (members.len(), workers.len()) == (self.members, self.workers),
            "it holds other hosts than it asks for",
        )?;
        if !is_built {
            return Ok(());
        }
        let history = world.promises.histories.get(&cluster).ok_or("etcd never started")?.clone();
        for number in &members {
            let (host, name) = (&world.hosts[number], number.name());
            let log = &host
                .member()
                .filter(|data| data.cluster == history.etcd)
                .ok_or(format!("{name} is no member"))?
                .log;
            let voters = BTreeSet::from_iter(log.voters().map(|peer| peer.host));
            holds(
                world.serves(*number) && voters == members && log.peers.len() == members.len(),
                "etcd has other members",
            )?;
            holds(log.writes >= history.acknowledged && history.acknowledged > 0, "it lacks writes")?;
            holds(host.facts(world.now()).is_sealed(), &format!("{name} is not sealed"))?;
            holds(
                host.etcd.as_ref().is_some_and(|etcd| etcd.version.to_string() == self.versions[1]),
                "etcd was not restarted",
            )?;
        }
        for number in members.union(&workers) {
            let (host, is_node) = (&world.hosts[number], !number.is_in_lab());
            let own = Program::SERVICES.into_iter().filter(|program| {
                match Program::NODE_SERVICES.contains(program) {
                    true => is_node,
                    false => members.contains(number) && (is_node || program.build().is_some()),
                }
            });
            for program in own {
                let wanted = program
                    .build()
                    .map(|build| self.versions[usize::from(build.is_etcds())].parse().unwrap());
                let is_right = host.runs(program) && host.services[&program].definition.version == wanted;
                holds(is_right, &format!("{} does not run {program} {wanted:?}", number.name()))?;
            }
            if is_node {
                world.report(&cluster, *number);
                let node = world.workloads[&cluster].get(&key(Kind::NODE, "", &number.name()));
                let takes_pods = |node: &Value| {
                    node["status"]["conditions"][0]["status"] == "True"
                        && node["spec"]["unschedulable"].is_null()
                };
                holds(node.is_some_and(takes_pods), &format!("{} takes no pods", number.name()))?;
            }
        }
        Ok(())
    }
}

/// Runs on a clock that jumps ahead whenever everything waits.
pub fn simulate<F: Future<Output = ()>>(
    world: World,
    weather: Weather,
    run: impl FnOnce(Arc<Scene>) -> F + Send,
) -> Arc<Scene> {
    super::with_large_stack(|| {
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        runtime.block_on(async {
            let scene = Scene::new(world, weather);
            run(scene.clone()).await;
            scene.world().stop_clock();
            scene
        })
    })
}

/// Backups are real files, so they go where syncing them costs nothing.
pub fn home() -> tempfile::TempDir {
    tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap()
}

fn bare(site: Site, control_planes: usize, workers: usize) -> World {
    World::new(site, [vec!["control"; control_planes], vec!["compute"; workers]].concat())
}

/// With `edge` built on the first three of five control planes, and its one worker.
pub static BUILT: LazyLock<BTreeMap<Site, World>> = LazyLock::new(|| {
    let build = |site| {
        let scene = simulate(bare(site, 5, 1), Weather::calm(), async |scene| {
            EDGE.request(site, Intent::Bootstrap).converge(scene, home().path().into(), "first".into()).await;
            sleep(AFTERMATH).await;
        });
        let mut world = scene.world().clone();
        assert_eq!(EDGE.check(&mut world, true), Ok(()), "{}", world.trace.join("\n"));
        (world.trace, world.promises.writes) = (Vec::new(), 0);
        (site, world)
    };
    [Site::Lab, Site::Rack].map(build).into()
});

impl Story {
    pub const ALL: [Self; 13] = {
        use Story::*;
        [
            Rivals,
            Found,
            ReplaceDead,
            ReplaceHealthy,
            Grow,
            Shrink,
            Upgrade,
            Restore,
            Recover,
            Succession,
            Patch,
            Maintenance,
            Shutdown,
        ]
    };

    fn wanted(self) -> Vec<Wanted<'static>> {
        match self {
            Self::Rivals => ["edge", "core", "far"].map(|name| Wanted { name, members: 1, ..EDGE }).into(),
            Self::Grow => vec![Wanted { members: 5, ..EDGE }],
            Self::Shrink => vec![Wanted { members: 1, ..EDGE }],
            Self::Upgrade => vec![Wanted { versions: NEW, ..EDGE }],
            Self::Succession => vec![Wanted { name: "core", members: 1, ..EDGE }],
            _ => vec![EDGE],
        }
    }

    /// The hosts that are gone for good, and the command that it takes beside applying the spec.
    fn trouble(self, site: Site) -> (Vec<Number>, Option<Request>) {
        let lost = Vec::from_iter((1..=2).map(|number| Number(site, number)).take(match self {
            Self::ReplaceDead | Self::Restore => 1,
            Self::Recover => 2,
            _ => 0,
        }));
        let abandoning = PlanOptions {
            abandoned: lost.iter().map(|number| number.name()).collect(),
            ..PlanOptions::default()
        };
        let (intent, options) = match self {
            Self::ReplaceDead | Self::ReplaceHealthy => {
                (Intent::Replace, PlanOptions::replacing([Number(site, 1).name()]))
            }
            Self::Restore => (Intent::Restore, abandoning),
            Self::Recover => (Intent::Recover, abandoning),
            Self::Succession => (Intent::Destroy, PlanOptions::default()),
            Self::Patch if site == Site::Lab => return (lost, Some(maintenance::reboot())),
            Self::Patch => return (lost, Some(maintenance::script("true"))),
            Self::Maintenance => return (lost, Some(maintenance::start(Number(site, 1)))),
            Self::Shutdown => return (lost, Some(maintenance::shutdown())),
            _ => return (lost, None),
        };
        (lost, Some(Request::named(intent, EDGE.name, options)))
    }

    /// The hosts that lose their power once that command is done, and the command that follows when they are back.
    fn sequel(self, site: Site) -> Option<(Vec<Number>, Request)> {
        match self {
            Self::Maintenance => Some((vec![Number(site, 1)], maintenance::end(Number(site, 1)))),
            Self::Shutdown => Some((
                [1, 2, 6].map(|number| Number(site, number)).into(),
                maintenance::maintaining(MaintenanceRequest::Startup),
            )),
            _ => None,
        }
    }

    /// With `crowded`, two people give each command at once.
    pub fn tell(self, site: Site, weather: Weather, crowded: bool) -> Arc<Scene> {
        let world = match self {
            Self::Rivals => bare(site, 3, 3),
            Self::Found => bare(site, 3, 1),
            _ => BUILT[&site].clone(),
        };
        let (home, (lost, command)) = (home(), self.trouble(site));
        let intent = if self == Self::Rivals { Intent::Schedule } else { Intent::Apply };
        let applying = || self.wanted().into_iter().map(|wanted| wanted.request(site, intent));
        let scene = simulate(world, Weather::calm(), async |scene| {
            let all =
                async |requests: Vec<Request>| {
                    let each = requests.into_iter().zip('a'..);
                    join_all(each.map(|(request, who)| {
                        request.converge(scene.clone(), home.path().into(), who.into())
                    }))
                    .await
                };
            if self == Self::Restore {
                all(vec![backup()]).await;
            }
            lost.iter().for_each(|number| scene.world().set_condition(*number, Condition::Off));
            *scene.weather() = weather;
            let mut requests = Vec::from_iter(command);
            if requests.is_empty() || self == Self::Succession {
                requests.extend(applying());
            }
            all(vec![requests; if crowded { 2 } else { 1 }].concat()).await;
            if let Some((hosts, request)) = self.sequel(site) {
                for condition in [Condition::Off, Condition::Sound] {
                    hosts.iter().for_each(|number| scene.world().set_condition(*number, condition));
                    sleep(AFTERMATH).await;
                }
                all(vec![request; if crowded { 2 } else { 1 }]).await;
            }
            // What was late lands, and the hosts return. Whatever is then left to do must need no more than an apply.
            scene.weather().clear();
            sleep(AFTERMATH).await;
            if scene.world().promises.broken.is_none() {
                all(applying().collect()).await;
            }
        });
        let mut world = scene.world();
        if let Err(why) = self.check(&mut world) {
            world.breaks(format_args!("it did not converge: {why}"));
        }
        drop(world);
        scene
    }

    fn check(self, world: &mut World) -> Result<(), String> {
        // A second plan may keep the member that a first one drained. The doctor then says to uncordon it.
        for store in world.workloads.values_mut().filter(|_| self == Self::Shrink) {
            let is_marked = |node: &&Value| node["metadata"]["annotations"]["quorate.dev/cordoned"] == "true";
            for mut node in Vec::from_iter(store.all(Kind::NODE).filter(is_marked).cloned()) {
                node["spec"]["unschedulable"] = Value::Null;
                store.put(Kind::NODE, node);
            }
        }
        self.wanted().into_iter().try_for_each(|wanted| wanted.check(world, self != Self::Rivals))?;
        let status = &world.management.all(Kind::CLUSTER).next().ok_or("no cluster is stored")?["status"];
        if !status["shutdown"].is_null()
            || status["maintenance"].as_object().is_some_and(|hosts| !hosts.is_empty())
        {
            return Err("something is still out of service".into());
        }
        let members = world.hosts.values().filter(|host| self == Self::Patch && host.member().is_some());
        for host in members {
            // A host that has lost its power since its patch needs no reboot.
            if host.patching.boots == 0 || (host.patching.patched_by.is_empty() && !host.number.is_in_lab()) {
                return Err(format!("{} has not had its turn", host.number.name()));
            }
        }
        if world.management.all(Kind::PLAN).any(|plan| resources::plan(plan).unwrap().phase().is_unfinished())
        {
            return Err("a plan is unfinished".into());
        }
        let mut free =
            world.hosts.values().filter(|host| host.answers() && world.holder(&host.number.key()).is_none());
        free.find(|host| !host.services.is_empty() || host.cluster_uid().is_some())
            .map_or(Ok(()), |host| Err(format!("{} is free, but not blank", host.number.name())))
    }
}
