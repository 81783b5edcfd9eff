//! An engine whose every driver leads into the world.

use std::future::pending;
use std::io;
use std::net::IpAddr;
use std::path::Path;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use http_body_util::{BodyExt, Full};
use tokio::time::{Instant, sleep};

use super::disk::Host;
use super::fleet::{NAMESPACE, Number, Site};
use super::process::{Effect, Process};
use super::store::{Reply, Request};
use super::world::World;
use crate::drivers::access::{Access, Fence, Fenced};
use crate::drivers::artifacts::Sources;
use crate::drivers::etcd::wire;
use crate::drivers::files;
use crate::drivers::home::Home;
use crate::drivers::kube::Api;
use crate::drivers::machine::agent::Refusal;
use crate::drivers::machine::local::Identity;
use crate::drivers::machine::{Answer, Change, HostConnector, Machine, MachineError};
use crate::drivers::route::{Ports, Route};
use crate::drivers::ssh::Ssh;
use crate::engine::{Engine, Stop};
use crate::model::certificates::Certificate;
use crate::model::host::figures::{Activity, Figures, HostService, ServiceStatus};
use crate::model::host::installed::{Installed, KUBELET_PORT};
use crate::model::host::log::{LogBatch, LogRequest};
use crate::model::host::machine::{Facts, Volume};
use crate::model::host::patching::PatchState;
use crate::model::host::ssh::Reach;
use crate::model::ids::{Digest, HostId, Uid};
use crate::model::program::Program;
use crate::parse::object::uid;

/// Of Kubernetes and of etcd.
pub const OLD: [&str; 2] = ["1.33.4", "3.5.16"];
pub const NEW: [&str; 2] = ["1.34.3", "3.5.32"];
/// With the minor of etcd before theirs.
pub const OLDER: [&str; 2] = ["1.33.4", "3.4.37"];
const TIMEOUT: Duration = Duration::from_secs(20);
const SSH_GIVES_UP: Duration = Duration::from_secs(10);
const BROKEN: &str = "connection reset";

/// Beside the tests' binary.
pub fn scratch(name: &str) -> std::path::PathBuf {
    let folder = std::env::current_exe().unwrap().ancestors().nth(3).unwrap().join("tmp");
    std::fs::create_dir_all(&folder).unwrap();
    folder.join(name)
}

/// A cache of binaries that are only their own names. Nothing runs them, and nothing else is looked in.
static SOURCES: LazyLock<Sources> = LazyLock::new(|| {
    let cache = scratch("simulated-builds");
    for program in Program::CONTROL_PLANE.into_iter().chain(Program::NODE).chain([Program::Etcdutl]) {
        for version in [OLDER, OLD, NEW].map(|versions| versions[usize::from(program.is_etcds())]) {
            let build = format!("{program} {version}");
            let path = cache.join(format!("programs/{program}/{version}_{}", Digest::of(build.as_bytes())));
            if !path.exists() {
                files::write(&path, build.as_bytes()).unwrap();
            }
        }
    }
    let [kubernetes_releases, etcd_releases, runtime_releases, helm_releases] =
        ["nowhere"; 4].map(str::to_owned);
    Sources {
        folder: None,
        cache,
        path: Vec::new(),
        kubernetes_releases,
        etcd_releases,
        runtime_releases,
        helm_releases,
    }
});

impl Process {
    pub fn engine(self: &Arc<Self>, home: &Path) -> Engine {
        let scene = self.scene.clone();
        let api = self.client(true, move |world, request| {
            let (now, weather) = (world.now(), scene.weather());
            (now >= weather.down_until).then(|| match now < weather.stale_until {
                true if !request.writes() => world.management.serve_stale(request),
                _ => world.checking_claims(&request.key, |world| world.management.serve(request)),
            })
        });
        Engine {
            api,
            home: Home { data: home.into(), cache: home.into(), config: home.into() },
            sources: SOURCES.clone(),
            ssh: Ssh::new(None),
            connector: Arc::new(self.clone()),
            backup_settings: Default::default(),
            local_sources: Arc::default(),
            timeout: TIMEOUT,
            plan_lifetime: Duration::from_hours(24),
            ignores_window: false,
            stop: Stop::default(),
        }
    }

    fn client(
        self: &Arc<Self>,
        manages: bool,
        serve: impl Fn(&mut World, &Request) -> Option<Reply> + Clone + Send + 'static,
    ) -> Api {
        let process = self.clone();
        let service = tower::service_fn(move |request: http::Request<kube::client::Body>| {
            let (process, serve) = (process.clone(), serve.clone());
            let (head, body) = request.into_parts();
            async move {
                let request = Request::new(head.method, head.uri, body.collect().await.unwrap().to_bytes());
                // Nothing reads an Event, so a crash beside one is the same as a crash after the write before it.
                let effect = (request.writes() && request.key.0 != "events").then(|| Effect {
                    what: format!("{} {} {}", request.method, request.key.0, request.key.2),
                    object: manages.then(|| request.key.clone()),
                });
                let (code, body) = match process.call(effect, move |world| serve(world, &request)).await {
                    Some(Some(reply)) => reply,
                    Some(None) if !manages => pending().await,
                    _ => return Err(io::Error::other(BROKEN)),
                };
                Ok(http::Response::builder().status(code).body(Full::new(body)).unwrap())
            }
        });
        Api::simulated(kube::Client::new(service, NAMESPACE))
    }
}

impl HostConnector for Arc<Process> {
    fn lab(&self) -> io::Result<Vec<Identity>> {
        let world = self.scene.world();
        let identity = |number: &Number| {
            Some(Identity {
                id: number.id(),
                uid: uid(world.management.get(&number.key())?),
                address: number.address(),
            })
        };
        Ok(if world.site == Site::Lab {
            world.hosts.keys().filter_map(identity).collect()
        } else {
            Vec::new()
        })
    }

    fn in_lab(&self, _: &HostId, _: &Uid, address: IpAddr) -> io::Result<Option<Arc<dyn Machine>>> {
        Ok(address.is_loopback().then(|| Arc::new(Line(self.clone(), Number::at(address))) as _))
    }

    fn over_ssh(&self, _: &HostId, reach: &Reach) -> Arc<dyn Machine> {
        Arc::new(Line(self.clone(), Number::at(reach.address)))
    }

    fn bare_route(&self, address: IpAddr) -> Route {
        Line(self.clone(), Number::at(address)).route()
    }
}

/// From one process to one host.
#[derive(Clone)]
struct Line(Arc<Process>, Number);

impl Line {
    async fn ask<T: Send + 'static>(
        &self,
        effect: Option<Effect>,
        serve: impl FnOnce(&mut World) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, MachineError> {
        let (number, host) = (self.1, self.1.name());
        let serve = move |world: &mut World| world.hosts[&number].answers().then(|| serve(world));
        match self.0.clone().call(effect, serve).await {
            Some(Some(Ok(answer))) => Ok(answer),
            Some(Some(Err(Refusal::OldEpoch))) => Err(Fenced.into()),
            Some(Some(Err(Refusal::Failed(cause) | Refusal::Off(cause)))) => {
                Err(MachineError::Failed { host, cause })
            }
            Some(None) => {
                sleep(SSH_GIVES_UP).await;
                Err(MachineError::Unreachable { host, why: "no answer".into() })
            }
            None => Err(MachineError::Unreachable { host, why: BROKEN.into() }),
        }
    }

    fn look<T: Send + 'static>(&self, read: fn(&Host, Duration) -> T) -> Answer<'_, T> {
        let number = self.1;
        let serve = move |world: &mut World| {
            world.settle(number);
            Ok(read(&world.hosts[&number], world.now()))
        };
        self.ask(None, serve).boxed()
    }
}

fn describe(change: &Change) -> String {
    match change {
        Change::PutFiles(files) => format!("put {}", files.last().map_or("", |file| &file.path)),
        Change::Install(build) => format!("install {}", build.program),
        Change::EnsureService(service) => format!("ensure {}", service.program),
        Change::Swap(swap) => format!("swap {}", swap.program),
        Change::Reconfigure(program, _) => format!("reconfigure {program}"),
        Change::StageData(_) => "stage data".into(),
        Change::StartPatch { .. } => "start patch".into(),
        Change::SwapData { .. } => "swap data".into(),
        other => serde_json::to_string(other).unwrap(),
    }
}

impl Machine for Line {
    fn root(&self) -> &Path {
        Path::new("/")
    }

    fn route(&self) -> Route {
        Route::Simulated(Arc::new(self.clone()))
    }

    fn facts(&self) -> Answer<'_, Facts> {
        self.look(Host::facts)
    }

    fn survey(&self, _: Access) -> Answer<'_, Facts> {
        self.look(|host, now| Facts {
            system: (!host.number.is_in_lab()).then(|| host.system().into()),
            ..host.facts(now)
        })
    }

    fn volume(&self) -> Answer<'_, Volume> {
        self.look(|host, _| host.volume())
    }

    fn installed(&self) -> Answer<'_, Installed> {
        self.look(|host, _| host.installed())
    }

    fn figures(&self) -> Answer<'_, Figures> {
        self.look(|host, now| {
            let services = host.facts(now).services.into_iter().map(|(program, service)| {
                let state = if service.running { Activity::Running } else { Activity::Stopped };
                (HostService::Own(program), ServiceStatus { state, ..ServiceStatus::default() })
            });
            Figures { services: services.collect(), ..Figures::default() }
        })
    }

    fn patch_state(&self) -> Answer<'_, PatchState> {
        self.look(|host, _| host.patching.state())
    }

    fn log<'a>(&'a self, _: &'a LogRequest) -> Answer<'a, LogBatch> {
        self.look(|_, _| LogBatch::default())
    }

    fn raw_log(&self, _: Program, _: usize) -> Answer<'_, String> {
        self.look(|_, _| String::new())
    }

    fn change<'a>(&'a self, fence: &'a Fence, change: Change) -> Answer<'a, ()> {
        async move {
            fence.check()?;
            let (number, fence, seen) = (self.1, fence.clone(), self.0.seen_healthy());
            let effect = Effect { what: format!("{} {}", number.name(), describe(&change)), object: None };
            let title = move |world: &mut World| {
                let now = world.now();
                if world.hosts.get_mut(&number).unwrap().change(&fence, change, now)? {
                    world.check_owner(number, &fence.owner);
                    world.patching.insert(number);
                }
                Ok(())
            };
            self.ask(Some(effect), move |world| world.checking_etcd(number, &seen, title)).await
        }
        .boxed()
    }
}

impl Ports for Line {
    fn etcd(&self, method: &'static str, request: Vec<u8>) -> BoxFuture<'static, Result<Vec<u8>, String>> {
        let Self(process, number) = self.clone();
        let seen = process.seen_healthy();
        let reads = [wire::STATUS, wire::MEMBER_LIST, wire::RANGE].contains(&method);
        let effect = (!reads).then(|| Effect { what: format!("{} {method}", number.name()), object: None });
        let caller = process.clone();
        let serve = move |world: &mut World| {
            let reply = world.checking_etcd(number, &seen, |world| world.call_etcd(number, method, &request));
            let mut looks = caller.looks.lock().unwrap();
            match reply {
                Some(Ok(_)) if method == wire::RANGE => drop(looks.insert(number, Instant::now())),
                Some(Ok(_)) => {}
                _ => drop(looks.remove(&number)),
            }
            reply
        };
        async move {
            // A thread waits to write this, and the clock stands still while any does.
            if method == wire::SNAPSHOT {
                return serve(&mut process.scene.world()).unwrap_or_else(|| Err(BROKEN.into()));
            }
            match process.call(effect, serve).await {
                Some(Some(reply)) => reply,
                Some(None) => pending().await,
                None => Err(BROKEN.into()),
            }
        }
        .boxed()
    }

    fn served(&self, port: u16) -> Option<Certificate> {
        let world = self.0.scene.world();
        let host = Some(&world.hosts[&self.1]).filter(|host| host.answers() && host.runs(Program::Kubelet));
        if port != KUBELET_PORT {
            return None;
        }
        let mut installed = host?.installed();
        installed.certificates.remove(installed.kubelet_serving())
    }

    fn kubernetes(&self, program: Program) -> Api {
        let number = self.1;
        self.0.client(false, move |world, request| world.call_kubernetes(number, program, request))
    }
}
