//! Steps that make a host a node.

use std::collections::BTreeSet;

use secrecy::ExposeSecret;
use serde_json::{Value, json};

use super::BuildSteps;
use crate::drivers::kube::Kind;
use crate::drivers::machine::{Change, Diagnoses, HostFile};
use crate::drivers::pki::LEAF_LIFE;
use crate::drivers::wait::WaitError;
use crate::drivers::workload::ClusterClient;
use crate::engine::run::{Notes, Outcome, diagnose};
use crate::engine::{Error, Result, on_conflict};
use crate::hostconf::node::{self, CONTROL_PLANE_ROLE, Node};
use crate::hostconf::resolver;
use crate::model::host::installed::KUBELET_CONFIG;
use crate::model::host::machine::{Facts, JOINED_STAMP, PROXY_HEALTH_PORT};
use crate::model::host::system::System;
use crate::model::ids::HostId;
use crate::model::plan::Placement;
use crate::model::program::Program;
use crate::model::spec::Role;
use crate::model::spec::setup::{Layout, PodNetwork, ProxyMode};

impl BuildSteps {
    pub fn layout(&self) -> Result<&Layout> {
        self.build.layout.as_ref().ok_or_else(|| Error::Refused("the lab has no nodes".into()))
    }

    pub async fn checked_survey(&self, host: &HostId) -> Result<(Facts, System)> {
        let mut facts = self.hosts.survey(host).await?;
        self.refuse_if_blocked(host, &facts).await?;
        let system = facts.system.take().map(|system| *system).unwrap_or_default();
        Ok((facts, system))
    }

    pub async fn join(&self, host: &HostId, notes: &Notes) -> Result<Outcome> {
        let Some(layout) = &self.build.layout else {
            return Ok(Outcome::Skipped("the lab has no kubelets"));
        };
        let (place, name) = (self.place(host)?, host.name.as_str());
        let (keys, (facts, system)) = (self.cluster.keys().await?, self.checked_survey(host).await?);
        let lacking = || Error::Refused(format!("the plan lacks an address or a binary for {name}"));
        let (spec, group) = (self.proven_spec().await?, place.group());
        let node = Node {
            name,
            address: place.address.ok_or_else(lacking)?,
            layout,
            setup: &spec.setup,
            pins: self.build.programs.get(&self.host_work(host)?.architecture).ok_or_else(lacking)?,
            role: place.role,
            system: &system,
            kubelet: &spec.kubelet(&group),
        };
        let server = self.cluster.api_server(notes).await?;
        let url = node::api_url(&self.founding().await?).ok_or_else(lacking)?;
        let has_joined = facts.files.contains(JOINED_STAMP);

        if has_joined && facts.has_moved_to(node.address) {
            return Ok(Outcome::Skipped("it is a node already, and the next plan moves its services"));
        }
        let has_proxy = spec.setup.kube_proxy != ProxyMode::None;
        let mut token = None;
        if !has_joined {
            // A Node that outlived a reset is still cordoned.
            if !facts.services.contains_key(&Program::Kubelet) {
                server.delete_node(name).await?;
            }
            server.unbar_node(name).await?;
            let marks = node::first_marks(&self.work.subject.spec, &group);
            if !marks.owned.is_empty() {
                server.create_node(name, &marks).await?;
            }
            let (text, secret) = server.mint_token(name).await?;
            let ca = keys.cluster_ca.certificate();
            let login = node::bootstrap_kubeconfig(&url, ca, text.expose_secret());
            let mut files = vec![
                HostFile::new(node::CA_CERTIFICATE, ca),
                HostFile::new(KUBELET_CONFIG, node.kubelet_config(&node::taints(&spec, &group))),
                HostFile::new(node::BOOTSTRAP_KUBECONFIG, login),
                HostFile::new(node::ROUTES_SCRIPT.0, node::ROUTES_SCRIPT.1),
            ];
            let resolv_conf = resolver::for_pods(&system.resolv_confs).copy();
            files.extend(resolv_conf.map(|(path, text)| HostFile::new(path, text)));
            if has_proxy {
                files.extend(keys.proxy_files(url.clone(), LEAF_LIFE)?);
            }
            files.extend(keys.kubelet_files(name, node.address, LEAF_LIFE)?);
            self.hosts.change(host, Change::PutFiles(files)).await?;
            // A kubelet that an earlier attempt started has a token that no longer exists.
            if facts.is_running(Program::Kubelet) {
                self.hosts.change(host, Change::StopService(Program::Kubelet)).await?;
            }
            token = Some(secret);
        } else if has_proxy && !facts.files.contains(node::PROXY_KUBECONFIG) {
            self.hosts.change(host, Change::PutFiles(keys.proxy_files(url.clone(), LEAF_LIFE)?)).await?;
        }
        let joined = async {
            for program in layout.node_services(self.setup()) {
                if !has_joined || !facts.is_running(program) {
                    let service = node.service(program).ok_or_else(lacking)?;
                    self.hosts.change(host, Change::EnsureService(service)).await?;
                }
            }
            self.await_node(host, &url, layout.pod_network == PodNetwork::Bridge, &facts, notes).await
        };
        let joined = joined.await;
        if let Some(secret) = token {
            // It expires by itself if this fails.
            let _ = server.api.delete(Kind::SECRET, &secret).await;
        }
        self.mark(&joined?, place).await?;
        self.hosts.change(host, Change::PutFiles(vec![HostFile::new(JOINED_STAMP, "")])).await
    }

    /// Without a pod network a node is never Ready, so then it need only report.
    async fn await_node(
        &self,
        host: &HostId,
        url: &str,
        ready: bool,
        before: &Facts,
        notes: &Notes,
    ) -> Result<ClusterClient> {
        let (machine, server) = (self.hosts.machine(host).await?, self.cluster.api_server(notes).await?);
        let watched = self
            .layout()?
            .node_services(self.setup())
            .into_iter()
            .map(|program| (program, before.exits(program)));
        let diagnoses = Diagnoses::among(machine.as_ref(), watched.collect());
        // A node is Ready without kube-proxy, although no Service works on it.
        let check = async || {
            server.check_node(&host.name, ready).await?;
            let listeners = machine.facts().await.map_err(|error| error.to_string())?.listeners;
            let is_set = |flag| self.setup().flag(Program::KubeProxy, flag).is_some();
            let is_moved = is_set("healthz-bind-address") || is_set("healthz-port");
            let listens = is_moved
                || self.setup().kube_proxy == ProxyMode::None
                || listeners.iter().any(|at| at.port() == PROXY_HEALTH_PORT);
            listens.then_some(()).ok_or_else(|| "kube-proxy is not up".to_owned())
        };
        let is_there = || async { diagnose(&diagnoses, check().await).await };
        let what = format!("{} to join through {url}", host.name);
        if let Err(error) = self.ctx.wait(&what, notes, is_there).await {
            // A kubelet that cannot reach the endpoint stays up, and says so only in its log.
            let log = machine.log_tail(Program::Kubelet).await.unwrap_or_default();
            let timed_out = matches!(error, Error::Wait(WaitError::TimedOut { .. }));
            return Err(Error::Failed(match log.lines().rfind(|line| line.starts_with('E')) {
                Some(line) if timed_out => format!("{error}. The last error in the kubelet's log:\n{line}"),
                _ => error.to_string(),
            }));
        }
        Ok(server)
    }

    /// A kubelet may not give itself a role, so labels are set from here.
    async fn mark(&self, server: &ClusterClient, place: &Placement) -> Result<bool> {
        let role = match place.role {
            Role::ControlPlane => CONTROL_PLANE_ROLE,
            Role::Worker => "node-role.kubernetes.io/worker",
        };
        let mut labels: Value = json!({role: ""});
        let (spec, name) = (&self.work.subject.spec, &place.host.name);
        let wanted = spec.marks(&place.group());
        if let Some(key) = spec.spread_by(&place.group()) {
            labels[key] = place.domain.clone().into();
            labels["topology.kubernetes.io/zone"] = place.domain.clone().into();
        }
        let is_tainted = (place.role == Role::ControlPlane).then(|| !spec.control_planes_take_workloads());
        // The spec's own value for the zone wins.
        for (key, value) in &wanted.labels {
            labels[key] = value.as_str().into();
        }
        on_conflict(|| async { Ok(server.set_marks(name, &wanted, &BTreeSet::new()).await?) }).await?;
        on_conflict(|| async { Ok(server.mark_node(name, &labels, is_tainted).await?) }).await
    }

    pub async fn mark_nodes(&self, notes: &Notes) -> Result<Outcome> {
        let server = self.cluster.api_server(notes).await?;
        for place in self.work.placements.iter().filter(|place| place.is_voter()) {
            self.mark(&server, place).await?;
        }
        self.cluster.approve_waiting_kubelets(notes).await;
        let schedulable = self.work.subject.spec.control_planes_take_workloads();
        self.cluster.change_status(|status| status.schedulable = Some(schedulable)).await
    }
}
