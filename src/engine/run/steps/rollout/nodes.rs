//! Updates a node: its kubelet, kube-proxy and the pod routes.

use std::sync::Mutex;
use std::time::Duration;

use futures::future::try_join_all;
use jiff::Timestamp;
use secrecy::ExposeSecret;
use serde_json::Value;

use super::{RolloutContext, RolloutSteps};
use crate::drivers::kube::Kind;
use crate::drivers::machine::{Change, HostFile, Swap};
use crate::drivers::workload::{ClusterClient, Cordon};
use crate::engine::run::steps::teardown::evict;
use crate::engine::run::{Notes, Outcome};
use crate::engine::{Error, Result, lock, on_conflict};
use crate::hostconf::node;
use crate::hostconf::reservation::{Resources, has_ended, most_pods};
use crate::model::host::installed::{KUBELET_CLIENT, KUBELET_CONFIG};
use crate::model::host::machine::{Service, ports};
use crate::model::ids::HostId;
use crate::model::plan::rollout::Cause;
use crate::model::program::Program;
use crate::model::program::Program::{KubeProxy, Kubelet};
use crate::model::spec::setup::PodNetwork;

/// A kubelet renews its lease before it has tried most of its settings, and systemd counts an exit two seconds late.
const PROBATION: Duration = Duration::from_secs(5);

impl RolloutSteps {
    pub async fn update_node(&self, host: &HostId, notes: &Notes) -> Result<Outcome> {
        let (context, server) = tokio::try_join!(self.context(host), self.cluster.api_server(notes))?;
        let uncordon =
            || on_conflict(|| async { Ok(server.uncordon(&host.name, Cordon::Plan).await.map(drop)?) });
        // The kubelet comes last, so that the first renewal of its lease is not over before it is looked for.
        let mut programs = Vec::from_iter(Program::NODE_SERVICES.into_iter().rev());
        programs.retain(|program| !context.causes(*program).is_empty());
        let unwanted =
            context.facts.definition(KubeProxy).filter(|_| context.causes(KubeProxy) == [Cause::Unwanted]);
        let removed = unwanted.and_then(Service::build_path);
        if let Some(binary) = removed {
            context.change(Change::RemoveProxy(binary.to_owned())).await?;
            programs.retain(|program| *program != KubeProxy);
        }
        if programs.is_empty() {
            return uncordon().await.map(|()| Outcome::of(removed.is_some()));
        }
        // A Node's status outlasts its kubelet, and after an expiry none can have told the API anything.
        let login = context.installed.certificates.get(KUBELET_CLIENT);
        let has_expired = login.is_none_or(|own| own.not_after < Timestamp::now());
        let was_ready = !has_expired && server.check_node(&host.name, true).await.is_ok();
        let needs_ready = was_ready || context.has_pod_network();
        let was_healthy = !has_expired && server.check_node(&host.name, needs_ready).await.is_ok();
        if context.work.drains && programs.contains(&Kubelet) {
            on_conflict(|| async { Ok(server.cordon(&host.name, Cordon::Plan).await?) }).await?;
            evict(self.ctx.engine.timeout, &server, host, false, notes).await.map_err(|error| match error {
                Error::Wait(error) => Error::Failed(format!(
                    "{error}\nMake room for the pods or relax their budget. The node stays cordoned until it is updated"
                )),
                other => other,
            })?;
        }

        if programs.contains(&Kubelet) && !context.renews() {
            context.check_room(&server).await?;
        }
        for prep in context.work.preps_when_drained() {
            self.prepare(host, *prep, notes).await?;
        }

        let (mut swaps, mut token) = (Vec::new(), None);
        for program in &programs {
            swaps.push(context.node_swap(*program, &server, &mut token).await?);
        }
        let rolled = async {
            for swap in swaps {
                context.change(Change::Swap(swap)).await?;
            }
            context.await_node(&programs, needs_ready, &server, notes).await
        };
        let rolled = rolled.await;
        if let Some(secret) = token {
            // It expires by itself if this fails.
            let _ = server.api.delete(Kind::SECRET, &secret).await;
        }
        match rolled {
            Ok(()) => {
                uncordon().await?;
                context.settle(&programs).await.map(|()| Outcome::Done)
            }
            Err(Error::Wait(error)) if context.renews() && !was_healthy => {
                context.accept_unhealthy(&programs, &error).await
            }
            Err(error) => {
                let recovers = async {
                    context.await_node(&programs, needs_ready, &server, notes).await?;
                    uncordon().await
                };
                Err(context.roll_back(&programs, error, recovers).await)
            }
        }
    }
}

impl RolloutContext<'_> {
    /// Without one a node may never have been Ready, and need only report.
    fn has_pod_network(&self) -> bool {
        self.target.layout.as_ref().is_some_and(|layout| layout.pod_network == PodNetwork::Bridge)
    }

    /// A kubelet admits its pods again as it starts, and kills those that no longer fit.
    async fn check_room(&self, server: &ClusterClient) -> Result<()> {
        let (name, now) = (&self.host.name, self.installed.texts.get(KUBELET_CONFIG));
        let wanted =
            self.desired_config().files(Kubelet).into_iter().find(|(path, _)| *path == KUBELET_CONFIG);
        let (old, new) = (self.facts.definition(Kubelet), self.desired_config().service(Kubelet));
        let both = [(now, old), (wanted.as_ref().map(|(_, text)| text), new.as_ref())]
            .map(|(config, kubelet)| (config.map_or("", String::as_str), kubelet));
        let [before, most] = both.map(|(config, kubelet)| most_pods(config, kubelet));
        if most < before {
            let running = server.api.pods_on(name).await?.iter().filter(|pod| !has_ended(pod)).count();
            if running as u64 > most {
                return Err(Error::Failed(format!(
                    "{name} runs {running} pods, and its kubelet would keep {most}, so it was not touched. \
                     Move some away and resume, or raise maxPods in the spec, or max-pods if extraFlags has it"
                )));
            }
        }
        let [now, wanted] = both.map(|(config, kubelet)| Resources::reserved_by(config, kubelet));
        let more = wanted.over(now);
        if more.is_zero() {
            return Ok(());
        }
        let Some(room) = server.room_on(name).await? else { return Ok(()) };
        match more.over(room) {
            lack if lack.is_zero() => Ok(()),
            lack => Err(Error::Failed(format!(
                "the pods on {name} request or use {lack} more than is left once its reservations hold, so its kubelet \
                 was not touched. Move some away and resume, or set a smaller kubelet.systemReserved in the spec"
            ))),
        }
    }

    /// `token` gets the Secret of the token that the kubelet is given, if it is.
    async fn node_swap(
        &self,
        program: Program,
        server: &ClusterClient,
        token: &mut Option<Value>,
    ) -> Result<Swap> {
        let causes = self.causes(program);
        let url = node::api_url(&self.target).ok_or_else(|| Error::Refused("the lab has no nodes".into()))?;
        match program {
            Kubelet => {
                // An unfinished renewal may have left it with neither a certificate nor a token that is good.
                let logs_in = causes.iter().any(|cause| cause.reissues() || *cause == Cause::Unfinished);
                let (name, keys) = (&self.host.name, &self.founded.keys);
                let (mut files, mut removes) = (Vec::new(), Vec::new());
                let becomes_signed = !self.installed.has_signed_kubelet()
                    && !node::has_own_serving_certificate(&self.run.spec.setup);
                if logs_in || becomes_signed {
                    files.extend(keys.kubelet_files(name, self.work.target.address, self.life()?)?);
                    removes.extend(node::KUBELET_OWN_SERVING.map(str::to_owned));
                }
                if logs_in {
                    let (text, secret) = server.mint_token(name).await?;
                    *token = Some(secret);
                    let config =
                        node::bootstrap_kubeconfig(&url, keys.cluster_ca.certificate(), text.expose_secret());
                    files.push(HostFile::new(node::BOOTSTRAP_KUBECONFIG, config));
                    removes.extend(node::KUBELET_LOGIN.map(str::to_owned));
                }
                Ok(Swap { removes, ..self.swap(program, files)? })
            }
            KubeProxy if causes.iter().any(Cause::reissues) => {
                self.swap(program, self.founded.keys.proxy_files(url, self.life()?)?)
            }
            _ => self.swap(program, Vec::new()),
        }
    }

    pub(super) async fn await_node(
        &self,
        programs: &[Program],
        needs_ready: bool,
        server: &ClusterClient,
        notes: &Notes,
    ) -> Result<()> {
        let name = &self.host.name;
        if programs.contains(&Kubelet) {
            let (before, facts) = (server.heartbeat(name).await?, self.machine.facts().await?);
            let version = facts.definition(Kubelet).and_then(|service| service.version);
            let reports = || async {
                let (beat, node) = tokio::try_join!(server.heartbeat(name), server.node(name))
                    .map_err(|error| error.to_string())?;
                if beat == before {
                    return Err("it has not renewed its lease".to_owned());
                }
                if node.is_some_and(|node| version.is_some() && node.version != version) {
                    return Err("the Node still has the other version".to_owned());
                }
                server.check_node(name, needs_ready).await
            };
            self.await_healthy(Kubelet, notes, reports).await?;
        }
        for &program in programs.iter().filter(|program| **program != Kubelet) {
            let runs = || async move {
                let facts = self.machine.facts().await.map_err(|error| error.to_string())?;
                let listens = |port: &u16| facts.listeners.iter().any(|at| at.port() == *port);
                let is_up = facts.is_running(program) && ports(program).first().is_none_or(listens);
                is_up.then_some(()).ok_or_else(|| "it is not up".to_owned())
            };
            self.await_healthy(program, notes, runs).await?;
        }
        let facts = self.machine.facts().await?;
        let stays =
            programs.iter().map(|program| self.await_staying_up(*program, facts.exits(*program), notes));
        try_join_all(stays.collect::<Vec<_>>()).await?;
        // Until now the Node's conditions may have been the old kubelet's.
        if programs.contains(&Kubelet) {
            self.await_healthy(Kubelet, notes, || server.check_node(name, needs_ready)).await?;
        }
        Ok(())
    }

    /// One that exits meanwhile gets another, longer probation, since a slow start can hide a crash loop.
    async fn await_staying_up(&self, program: Program, exits: u32, notes: &Notes) -> Result<()> {
        let last = Mutex::new((exits, PROBATION));
        let stays = || async {
            let (exits, probation) = *lock(&last);
            tokio::time::sleep(probation).await;
            let facts = self.machine.facts().await.map_err(|error| error.to_string())?;
            if facts.is_running(program) && facts.exits(program) == exits {
                return Ok(());
            }
            *lock(&last) = (facts.exits(program), PROBATION * 3);
            Err("it started, and then exited".to_owned())
        };
        self.await_healthy(program, notes, stays).await
    }
}
