//! One engine's process, and the network between it and the world. This is where faults strike.

use std::collections::BTreeMap;
use std::future::pending;
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use super::disk::Condition;
use super::fleet::Number;
use super::store::Key;
use super::weather::{Fault, Side, Weather};
use super::world::World;

/// How old a look at a member may be and still excuse what is done on the strength of it.
const FRESH: Duration = Duration::from_secs(15);

/// What the processes of one run share.
pub struct Scene {
    world: Mutex<World>,
    weather: Mutex<Weather>,
}

impl Scene {
    pub fn new(mut world: World, weather: Weather) -> Arc<Self> {
        world.start_clock();
        Arc::new(Self { world: world.into(), weather: weather.into() })
    }

    pub fn world(&self) -> MutexGuard<'_, World> {
        self.world.lock().unwrap()
    }

    pub fn weather(&self) -> MutexGuard<'_, Weather> {
        self.weather.lock().unwrap()
    }

    fn strike_a_host(self: Arc<Self>, condition: Condition, time: Duration) {
        let mut world = self.world();
        let sound = world.hosts.values().filter(|host| host.condition == Condition::Sound);
        let held = Vec::from_iter(
            sound.map(|host| host.number).filter(|number| world.holder(&number.key()).is_some()),
        );
        let Some(victim) = self.weather().rng.choice(held) else { return };
        world.set_condition(victim, condition);
        drop(world);
        tokio::spawn(async move {
            sleep(time).await;
            self.world().set_condition(victim, Condition::Sound);
        });
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Life {
    Running,
    Paused(Instant),
    Dead,
}

/// A call that changes something.
pub struct Effect {
    pub what: String,
    /// In the management API.
    pub object: Option<Key>,
}

pub struct Process {
    pub scene: Arc<Scene>,
    pub name: String,
    pub life: watch::Sender<Life>,
    /// When each member last served it a linearizable read, unless it has asked in vain since.
    pub looks: Mutex<BTreeMap<Number, Instant>>,
}

impl Process {
    pub fn new(scene: &Arc<Scene>, name: String) -> Arc<Self> {
        Arc::new(Self {
            scene: scene.clone(),
            name,
            life: watch::Sender::new(Life::Running),
            looks: Mutex::default(),
        })
    }

    pub fn seen_healthy(&self) -> Vec<Number> {
        self.looks
            .lock()
            .unwrap()
            .iter()
            .filter(|(_, at)| at.elapsed() < FRESH)
            .map(|(number, _)| *number)
            .collect()
    }

    /// `None` if the process dies first. While it is paused, `work` stands still.
    pub async fn live<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let (mut work, mut life) = (pin!(work), self.life.subscribe());
        loop {
            let now = *life.borrow_and_update();
            match now {
                Life::Dead => return None,
                Life::Paused(until) => sleep_until(until).await,
                Life::Running => {}
            }
            tokio::select! {
                biased;
                _ = life.changed() => {}
                result = &mut work => return Some(result),
            }
        }
    }

    async fn awake(&self) {
        let life = *self.life.borrow();
        match life {
            Life::Dead => pending().await,
            Life::Paused(until) if until > Instant::now() => sleep_until(until).await,
            _ => {}
        }
    }

    async fn travel(&self) {
        let latency = self.scene.weather().latency();
        sleep(latency).await;
    }

    /// `None` if the connection breaks. `serve` says the same for one that is never answered.
    pub async fn call<T: Send + 'static>(
        self: Arc<Self>,
        effect: Option<Effect>,
        serve: impl FnOnce(&mut World) -> T + Send + 'static,
    ) -> Option<T> {
        self.awake().await;
        self.travel().await;
        self.scene.world().let_time_pass();
        let Some(Effect { what, object }) = effect else {
            let reply = serve(&mut self.scene.world());
            self.travel().await;
            self.awake().await;
            return Some(reply);
        };
        let fault = self.scene.weather().next_effect();
        let (scene, what) = (self.scene.clone(), format!("{}: {what}", self.name));
        fault.inspect(|fault| scene.world().note(format_args!("{fault:?} at {what}")));
        let arrive = move || {
            let mut world = scene.world();
            world.note(what);
            serve(&mut world)
        };
        self.befall(fault, Side::Before, object.as_ref());
        let reply = match fault {
            Some(Fault::Crash(Side::Before) | Fault::Loss(Side::Before)) => None,
            // It is on its way, whatever becomes of its sender.
            Some(Fault::Delay(time) | Fault::Pause(Side::Before, time)) => tokio::spawn(async move {
                sleep(time).await;
                arrive()
            })
            .await
            .ok(),
            _ => Some(arrive()),
        };
        self.befall(fault, Side::After, None);
        self.travel().await;
        self.awake().await;
        reply.filter(|_| fault != Some(Fault::Loss(Side::After)))
    }

    fn befall(&self, fault: Option<Fault>, now: Side, object: Option<&Key>) {
        let (scene, clock) = (&self.scene, self.scene.world().now());
        match (fault, now) {
            (Some(Fault::Crash(side)), _) if side == now => _ = self.life.send_replace(Life::Dead),
            (Some(Fault::Pause(side, time)), _) if side == now && *self.life.borrow() != Life::Dead => {
                self.life.send_replace(Life::Paused(Instant::now() + time));
            }
            (Some(Fault::Conflict), _) => {
                object.into_iter().for_each(|key| scene.world().management.touch(key))
            }
            (Some(Fault::StaleReads(time)), Side::After) => scene.weather().stale_until = clock + time,
            (Some(Fault::ApiDown(time)), Side::After) => scene.weather().down_until = clock + time,
            (Some(Fault::Outage(condition, time)), Side::Before) => {
                scene.clone().strike_a_host(condition, time)
            }
            _ => {}
        }
    }
}
