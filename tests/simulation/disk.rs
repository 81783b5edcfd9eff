//! One host: what is on its disk and what runs there, and what the scripts in `assets/host` do to that.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::drivers::NEW;
use super::etcd::{Data, Running};
use super::fleet::{Number, VIRTUAL_ADDRESS};
use crate::drivers::access::Fence;
use crate::drivers::machine::agent::Refusal;
use crate::drivers::machine::{Change, HostFile, RuntimeChange, Swap};
use crate::hostconf::desired::text_paths;
use crate::hostconf::unit;
use crate::model::certificates::Certificate;
use crate::model::etcd::founding::Marker;
use crate::model::host::installed::{Installed, ROLLING_DIR, credential_paths};
use crate::model::host::machine::{
    CONFIG_DIR, ETCD_MARKER, Facts, JOINED_STAMP, PROGRAM_DIR, Service, ServiceState, Volume, ports,
    program_path,
};
use crate::model::host::system::{Family, Os, Package, Runtime, System};
use crate::model::ids::{Digest, Epoch, Uid};
use crate::model::program::{Architecture, Program, Version};
use crate::parse::certificate;

const CONTAINERD: Version = Version::new(2, 3, 0);

pub struct File {
    pub text: String,
    /// Parsing certificates would otherwise be most of the work.
    read: OnceLock<(Digest, Option<Certificate>)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Condition {
    #[default]
    Sound,
    /// An engine reaches it, and its peers do not.
    CutOff,
    /// It runs, and nothing reaches it.
    Isolated,
    Off,
}

/// A permanent fault of one host.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flaw {
    FullDisk,
    ClockBehind,
    /// It runs, and takes no call.
    NewEtcdIsMute,
    /// It reports to the API between its exits.
    NewKubeletExits,
    NewKubeletIsNotReady,
}

/// What a rollback would restore.
#[derive(Clone)]
struct Kept {
    service: Option<Service>,
    files: BTreeMap<String, Arc<File>>,
}

#[derive(Clone, Default)]
pub struct Host {
    pub number: Number,
    pub condition: Condition,
    pub flaw: Option<Flaw>,
    /// When that last changed.
    pub since: Duration,
    pub owner: Option<Uid>,
    pub files: BTreeMap<String, Arc<File>>,
    pub services: BTreeMap<Program, ServiceState>,
    pub marker: Option<Marker>,
    pub data: Option<Data>,
    pub etcd: Option<Running>,
    /// When etcd was last told to start.
    pub tried_since: Duration,
    pub patching: super::patching::Patching,
    staged: Option<(String, Data)>,
    kept: BTreeMap<Program, Kept>,
    epochs: BTreeMap<String, Epoch>,
    packages: BTreeSet<Package>,
    runtime_settings: Option<Digest>,
}

fn failed<T>(why: &str) -> Result<T, Refusal> {
    Err(Refusal::Failed(why.into()))
}

impl Host {
    pub fn new(number: Number) -> Self {
        Self { number, ..Self::default() }
    }

    pub fn answers(&self) -> bool {
        matches!(self.condition, Condition::Sound | Condition::CutOff)
    }

    /// Whether its service is kept running, and has a binary to run.
    pub fn runs(&self, program: Program) -> bool {
        let is_whole =
            |service: &Service| service.build_path().is_none_or(|path| self.files.contains_key(path));
        self.condition != Condition::Off
            && self.services.get(&program).is_some_and(|state| state.running && is_whole(&state.definition))
    }

    /// Whether it has this flaw, and the new binary of the program that shows it.
    pub fn ails(&self, flaw: Flaw, program: Program) -> bool {
        let new = || NEW[usize::from(program.is_etcds())].parse().ok();
        self.flaw == Some(flaw)
            && self.services.get(&program).is_some_and(|state| state.definition.version == new())
    }

    pub fn cluster_uid(&self) -> Option<&Uid> {
        self.marker.as_ref().map(|marker| &marker.cluster_uid).or(self.owner.as_ref())
    }

    pub fn set_condition(&mut self, condition: Condition, now: Duration) {
        let boots = self.condition == Condition::Off;
        self.condition = condition;
        self.since = now;
        if condition == Condition::Off {
            self.patching.lose_power();
            self.etcd = None;
        } else if boots {
            self.patching.boot();
            for program in Program::SERVICES {
                self.start(program, now);
            }
        }
    }

    pub fn volume(&self) -> Volume {
        match (self.marker.clone(), self.data.is_some()) {
            (Some(marker), has_data) => Volume::Marked { marker, has_data },
            (None, true) => Volume::Unmarked,
            (None, false) => Volume::Empty,
        }
    }

    pub fn facts(&self, now: Duration) -> Facts {
        let is_listed =
            |path: &&String| [CONFIG_DIR, PROGRAM_DIR, JOINED_STAMP].iter().any(|top| path.starts_with(top));
        let kept = self.kept.keys().map(|program| format!("{ROLLING_DIR}/{program}/unit"));
        let mut services = self.services.clone();
        if let Some(state) =
            services.get_mut(&Program::Etcd).filter(|state| state.running && self.etcd.is_none())
        {
            state.exits = ((now - self.tried_since).as_secs() / 2).try_into().unwrap();
        }
        if self.ails(Flaw::NewKubeletExits, Program::Kubelet) {
            services
                .entry(Program::Kubelet)
                .and_modify(|state| state.exits = (now.as_secs() / 4).try_into().unwrap());
        }
        let listener = |program| match program {
            Program::Haproxy => Some(SocketAddr::from((VIRTUAL_ADDRESS, 6443))),
            Program::Keepalived => Some(([0; 4], 112).into()),
            _ => Some((self.number.address(), *ports(program).first()?).into()),
        };
        let running = Program::SERVICES.into_iter().filter(|program| self.runs(*program));
        Facts {
            files: self.files.keys().filter(is_listed).cloned().chain(kept).collect(),
            volume: self.volume(),
            services,
            listeners: running.filter_map(listener).collect(),
            owner: self.owner.clone(),
            ..Facts::default()
        }
    }

    pub fn system(&self) -> System {
        System {
            host_key: "ssh-ed25519 SHA256:key".parse().ok(),
            machine: Architecture::NATIVE.to_string(),
            hostname: self.number.name(),
            machine_id: self.number.name(),
            has_systemd: true,
            // The later hosts are the smaller, so that a choice by size differs from one by name.
            cpus: 64 - u64::from(self.number.1 % 64),
            memory_bytes: 64_200 << 20,
            disk_bytes: 1 << 40,
            os: Os { family: Some(Family::Debian), ..Os::default() },
            bash: Some("/usr/bin/bash".into()),
            packages: self.packages.clone(),
            has_modules: true,
            has_sysctls: true,
            runtime: Runtime {
                version: self.packages.contains(&Package::Containerd).then_some(CONTAINERD),
                offered: Some(CONTAINERD),
                is_prepared: self.runtime_settings.is_some(),
                settings: self.runtime_settings,
                ..Runtime::default()
            },
            free_bytes: if self.flaw == Some(Flaw::FullDisk) { 300 << 20 } else { 1 << 40 },
            clock_offset: if self.flaw == Some(Flaw::ClockBehind) { -600 } else { 0 },
            addresses: vec![("eth0".into(), ipnet::IpNet::new(self.number.address(), 15).unwrap())],
            ..System::default()
        }
    }

    pub fn installed(&self) -> Installed {
        let mut installed = Installed { root: "/".into(), ..Installed::default() };
        let present = |path: String| Some((self.files.get(&path)?, path));
        installed.texts.extend(
            text_paths().into_iter().filter_map(present).map(|(file, path)| (path, file.text.clone())),
        );
        for (file, path) in credential_paths().into_iter().filter_map(present) {
            let (sum, found) = file
                .read
                .get_or_init(|| (Digest::of(file.text.as_bytes()), certificate::in_file(&file.text)));
            installed.certificates.extend(found.clone().map(|found| (path.clone(), found)));
            installed.sums.insert(path, *sum);
        }
        let kept = self.kept.get(&Program::Etcd).and_then(|kept| kept.service.as_ref());
        let [path, _] = unit::kept_definitions(Program::Etcd);
        installed.texts.extend(kept.map(|service| (path, serde_json::json!(service).to_string())));
        let path = if self.number.is_in_lab() { unit::lab_path } else { unit::path };
        installed.texts.extend(
            self.services.iter().map(|(program, state)| (path(*program), unit::render(&state.definition))),
        );
        installed
    }

    /// Says whether the change did anything beyond recording the epoch.
    pub fn change(&mut self, fence: &Fence, change: Change, now: Duration) -> Result<bool, Refusal> {
        let newest = self.epochs.entry(fence.owner.clone()).or_default();
        if *newest > fence.epoch {
            return Err(Refusal::OldEpoch);
        }
        *newest = fence.epoch;
        match change {
            Change::RaiseFence => return Ok(false),
            Change::Reset { owner, .. } if self.cluster_uid().is_some_and(|marked| *marked != owner) => {
                return Ok(false);
            }
            Change::Reset { .. } if self.owner.is_none() && !self.number.is_in_lab() => return Ok(false),
            Change::Reset { stays, .. } => self.reset(stays),
            Change::Claim(owner) if *self.owner.get_or_insert(owner.clone()) != owner => {
                return failed("it is claimed by another cluster");
            }
            Change::Disown(owner) => return Ok(self.owner.take_if(|marked| *marked == owner).is_some()),
            Change::PutFiles(files) => {
                for file in files {
                    self.put(file);
                }
            }
            Change::Reconfigure(_, file) => self.put(file),
            Change::Install(build) => self.put(HostFile::new(program_path(build.program, &build.pin), "")),
            Change::RemoveBuilds(paths) => self.files.retain(|path, _| !paths.contains(path)),
            Change::EnsureService(service) => {
                let program = service.program;
                self.define(service);
                self.start(program, now);
            }
            Change::StartService(program) => self.start(program, now),
            Change::StopService(program) => self.stop(program),
            Change::RemoveServices(programs) => {
                for program in programs {
                    self.remove(program);
                }
            }
            Change::Swap(swap) => self.swap(swap, now),
            Change::PutBack(program) => {
                let Some(Kept { service, files }) = self.kept.remove(&program) else { return Ok(false) };
                self.stop(program);
                self.files.extend(files);
                if let Some(service) = service {
                    self.define(service);
                }
                self.start(program, now);
            }
            Change::Settle(program) => return Ok(self.kept.remove(&program).is_some()),
            Change::StageData(staging) if !self.files.contains_key(&staging.tool) => {
                return failed("no such tool");
            }
            Change::StageData(staging) => {
                let data = Data::restored(&staging, self.data.as_ref()).map_err(Refusal::Failed)?;
                self.staged = Some((staging.token, data));
            }
            Change::SwapData { token, marker } => {
                let marker = serde_json::from_str(&marker).ok();
                if let Some((_, data)) = self.staged.take_if(|(staged, _)| *staged == token) {
                    self.data = Some(data);
                    self.marker = marker;
                    self.etcd = None;
                } else if self.data.is_none() || self.marker != marker {
                    return failed("the data that was staged for this restore is missing");
                }
            }
            Change::InstallPackages { packages, .. } => self.packages.extend(packages),
            Change::Runtime(RuntimeChange::Configure(settings)) => {
                self.runtime_settings = Some(settings.digest())
            }
            Change::Reboot(plan) => self.reboot(plan, now),
            Change::StartPatch { owner, .. } if self.owner.as_ref() != Some(&owner) => {
                return failed("it is not marked as this cluster's");
            }
            Change::StartPatch { plan, failures, script, .. } => {
                self.patching.start(plan, failures, &script, now)
            }
            Change::PowerOff => self.set_condition(Condition::Off, now),
            Change::StopContainers => {}
            Change::EditFiles(_) | Change::RecordFiles(_) | Change::PutFilesBack(_) => {
                return failed("the spec's files are not simulated");
            }
            Change::RemoveProxy(_) => self.remove(Program::KubeProxy),
            Change::BeginPortCheck(_) | Change::EndPortCheck => return Ok(false),
            Change::AllowBalancers | Change::HoldBackUnattended | Change::SetCniConfigsAside(_) => {}
            Change::Claim(_) | Change::RestartServices(_) => {}
            Change::SwapOff
            | Change::LoadModules
            | Change::SetSysctls
            | Change::OpenFirewall(_)
            | Change::Runtime(_) => {}
        }
        Ok(true)
    }

    fn put(&mut self, HostFile { path, contents }: HostFile) {
        if path == ETCD_MARKER {
            self.marker = serde_json::from_str(&contents).ok();
        } else {
            self.files.insert(path, Arc::new(File { text: contents, read: OnceLock::new() }));
        }
    }

    fn define(&mut self, definition: Service) {
        let running = self.services.get(&definition.program).is_some_and(|state| state.running);
        self.services.insert(definition.program, ServiceState { definition, running, exits: 0 });
    }

    fn start(&mut self, program: Program, now: Duration) {
        if let Some(state) = self.services.get_mut(&program) {
            if program == Program::Etcd && !state.running {
                self.tried_since = now;
            }
            state.running |= state.definition.requires.is_none() || self.data.is_some();
        }
    }

    fn stop(&mut self, program: Program) {
        self.services.entry(program).and_modify(|state| state.running = false);
        self.etcd.take_if(|_| program == Program::Etcd);
    }

    fn remove(&mut self, program: Program) {
        self.stop(program);
        self.services.remove(&program);
        self.kept.remove(&program);
    }

    fn swap(&mut self, Swap { program, service, files, edits, removes, reloads }: Swap, now: Duration) {
        assert!(edits.is_empty(), "the spec's files are not simulated");
        let before = self.services.get(&program).map(|state| state.definition.clone());
        let kept = self.kept.entry(program).or_insert(Kept { service: before, files: BTreeMap::new() });
        for path in files.iter().map(|file| &file.path).chain(&removes) {
            if let Some(file) = self.files.get(path) {
                kept.files.entry(path.clone()).or_insert_with(|| file.clone());
            }
        }
        for file in files {
            self.put(file);
        }
        if !reloads {
            if let Some(service) = service {
                self.define(service);
            }
            self.stop(program);
            self.files.retain(|path, _| !removes.contains(path));
            self.start(program, now);
        }
    }

    fn reset(&mut self, stays: bool) {
        for program in Program::SERVICES {
            self.remove(program);
        }
        self.marker = None;
        self.data = None;
        self.staged = None;
        self.files.retain(|path, _| stays && path.starts_with(PROGRAM_DIR));
        if !stays {
            self.owner = None;
            self.runtime_settings = None;
        }
    }
}
