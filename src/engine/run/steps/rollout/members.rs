//! Restarts etcd, one member at a time and each after a fresh quorum check.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};

use futures::FutureExt;

use super::{RolloutContext, RolloutSteps};
use crate::drivers::machine::Change;
use crate::drivers::pki::served;
use crate::drivers::wait::WaitError;
use crate::engine::run::{MemberChangeError, Notes, Outcome};
use crate::engine::{Error, Result};
use crate::hostconf::unit;
use crate::model::etcd::EtcdReport;
use crate::model::host::installed::LEAVES;
use crate::model::host::machine::Service;
use crate::model::ids::HostId;
use crate::model::program::Program::{Etcd, KubeApiserver};
use crate::model::program::Version;
use crate::parse::certificate;
use crate::planner::rollout::may_restart;

impl RolloutSteps {
    /// It needs no quorum, and may be what makes the members reachable again.
    pub async fn renew_member(&self, host: &HostId, notes: &Notes) -> Result<Outcome> {
        let context = self.context(host).await?;
        let files = context.fresh_credentials(Etcd)?;
        let ports = LEAVES.iter().filter_map(|leaf| {
            let file = files.iter().find(|file| file.path == leaf.path)?;
            Some((leaf.port?, certificate::in_file(&file.contents)?))
        });
        let expected: Vec<_> = ports.collect();
        context.change(Change::PutFiles(files)).await?;
        if !context.facts.is_running(Etcd) {
            return Ok(Outcome::Warned("etcd is not running there".into()));
        }
        let serves_them = || async {
            for (port, expected) in &expected {
                let address = SocketAddr::new(context.work.target.address, *port);
                if served::at(&context.machine.route(), address).await? != *expected {
                    return Err(format!("port {port} still serves the old certificate"));
                }
            }
            Ok(())
        };
        match context.await_healthy(Etcd, notes, serves_them).await {
            // One member that is down for some other reason must not leave the rest to expire.
            Err(Error::Wait(error)) => Ok(Outcome::Warned(error.to_string())),
            other => other.map(|()| Outcome::Done),
        }
    }

    pub async fn restart_follower(&self, host: &HostId, notes: &Notes) -> Result<Outcome> {
        self.context(host).await?.restart_member(self.rollout.members().len() > 1, notes).await
    }

    /// Leadership may have moved since, so this takes whichever members are left.
    pub async fn restart_leader(&self, notes: &Notes) -> Result<Outcome> {
        let mut outcome = Outcome::ALREADY_DONE;
        for host in self.rollout.members() {
            if let Outcome::Done = self.context(host).await?.restart_member(false, notes).await? {
                notes.say(format!("that was {}", host.name));
                outcome = Outcome::Done;
            }
        }
        Ok(outcome)
    }
}

impl RolloutContext<'_> {
    async fn restart_member(&self, spares_the_leader: bool, notes: &Notes) -> Result<Outcome> {
        // Its API server knows no other member. An earlier attempt may have stopped it.
        let was_away = !self.facts.is_running(KubeApiserver);
        if self.causes(Etcd).iter().all(|cause| cause.reissues()) {
            return self.resume_serving(was_away, notes).await.map(|()| Outcome::ALREADY_DONE);
        }
        if self.facts.lacks_data() {
            return Err(Error::Stale(format!("{} has lost etcd's data", self.host.name)));
        }
        if self.may_stop(false, notes).await? && spares_the_leader {
            self.resume_serving(was_away, notes).await?;
            return Ok(Outcome::Skipped("it leads, so it comes last"));
        }
        let was_serving = self.check(KubeApiserver).await.is_ok();
        if was_serving {
            self.await_another_api_server(notes).await?;
        }
        let (swap, before) = (self.swap(Etcd, Vec::new())?, self.before(was_serving, notes).await?);
        let rolled = async {
            notes.say(format!("{}: its API server leaves first", self.host.name));
            self.change(Change::StopService(KubeApiserver)).await?;
            self.may_stop(true, notes).await?;
            let to = swap.service.as_ref().and_then(|service| service.version);
            let has_answered = AtomicBool::new(false);
            let restarted = async {
                self.change(Change::Swap(swap)).await?;
                self.await_member(&has_answered, notes).await?;
                // A member that answers Quorate may still refuse its API server.
                if was_serving {
                    self.change(Change::StartService(KubeApiserver)).await?;
                    self.await_api_server(before.as_ref(), notes).await?;
                }
                Ok(())
            };
            let Err(error) = restarted.await else { return self.settle(&[Etcd]).await };
            // Silence alone does not show that it never ran: it may be this engine that is cut off.
            let keeps_exiting = matches!(error, Error::Wait(WaitError::Hopeless { .. }));
            let may_have_run = !keeps_exiting || has_answered.into_inner() || self.facts.is_rolling(Etcd);
            if may_have_run && !is_reversible(self.host, to, self.old_version(), &self.report().await) {
                let why = "since the new version may have converted the data";
                Err(Error::Failed(format!("{error}\nIt was not rolled back, {why}")))
            } else {
                Err(self.roll_back(&[Etcd], error, self.await_member(&AtomicBool::default(), notes)).await)
            }
        };
        let rolled = rolled.await;
        let serves = self.resume_serving(rolled.is_ok() && was_away, notes).await;
        rolled.and(serves).map(|()| Outcome::Done)
    }

    async fn resume_serving(&self, waits: bool, notes: &Notes) -> Result<()> {
        self.change(Change::StartService(KubeApiserver)).await?;
        if waits { self.await_program(KubeApiserver, notes).await } else { Ok(()) }
    }

    /// The version that a rollback would restore, if it is known. An earlier try, even of another plan, has saved it.
    fn old_version(&self) -> Option<Version> {
        let kept = unit::kept_definitions(Etcd).into_iter().find_map(|path| self.installed.texts.get(&path));
        match kept {
            Some(text) => serde_json::from_str::<Service>(text).ok()?.version,
            None => self.facts.definition(Etcd)?.version,
        }
    }

    async fn report(&self) -> EtcdReport {
        self.founded.prober.probe(self.founded.identity.as_ref()).await
    }

    /// Waits until the others can do without it, and says whether it leads them.
    pub(super) async fn may_stop(&self, hands_over: bool, notes: &Notes) -> Result<bool> {
        // A lone member that is down has no quorum to ask.
        if self.run.rollout.is_disruptive() && self.target.members.len() == 1 {
            return Ok(false);
        }
        let verdict = self.run.cluster.on_etcd("a quorum without it", &[], notes, |now| {
            let verdict = may_restart(self.host, &now.etcd, false);
            let own = now.etcd.report.member(self.host);
            async move {
                verdict?;
                let own = own.ok_or_else(|| MemberChangeError::Hopeless("etcd no longer lists it".into()))?;
                if own.leader && hands_over {
                    now.hand_over(own, |_| true).await?;
                }
                Ok(own.leader)
            }
            .boxed()
        });
        verdict.await
    }

    pub(super) async fn await_member(&self, has_answered: &AtomicBool, notes: &Notes) -> Result<()> {
        let serves = || async {
            let own = self.report().await.member(self.host).cloned().unwrap_or_default();
            has_answered.fetch_or(own.reachable == Some(true), Ordering::Relaxed);
            (own.healthy == Some(true)).then_some(()).ok_or_else(|| own.trouble())
        };
        self.await_healthy(Etcd, notes, serves).await
    }
}

/// A cluster moves to a new minor release once all of its members have run it, and never moves back.
fn is_reversible(host: &HostId, to: Option<Version>, from: Option<Version>, etcd: &EtcdReport) -> bool {
    let Some((from, to)) = from.zip(to) else { return false };
    let others = etcd.members.iter().filter(|member| member.host.as_ref() != Some(host));
    let mut versions = others.filter_map(|member| member.version.as_ref()?.parse::<Version>().ok());
    from.line() == to.line() || (from < to && versions.any(|version| version.line() == from.line()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::etcd::Member;

    #[test]
    fn a_member_goes_back_a_minor_only_while_another_still_runs_it() {
        let host = |name| HostId::new("fleet", name);
        for (from, other, expected) in [
            ("3.4.23", Some("3.4.23"), true),
            ("3.4.23", Some("3.5.16"), false),
            ("3.4.23", None, false),
            ("3.5.6", Some("3.5.16"), true),
            ("unknown", Some("3.5.16"), false),
        ] {
            let member = |name, version: Option<&str>| Member {
                host: Some(host(name)),
                version: version.map(str::to_owned),
                ..Member::default()
            };
            let members = vec![member("a", Some(from)), member("b", other)];
            let etcd = EtcdReport { members, ..EtcdReport::default() };
            let found = is_reversible(&host("a"), "3.5.16".parse().ok(), from.parse().ok(), &etcd);
            assert_eq!(found, expected, "{from} {other:?}");
        }
    }
}
