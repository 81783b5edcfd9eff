//! Checks that the members reach a new host on its ports, and that no other machine has the virtual address.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use futures::future::join_all;

use super::BuildSteps;
use crate::drivers::deadline;
use crate::drivers::machine::Change;
use crate::drivers::wait::{self, NotYet, WaitError};
use crate::engine::run::{Notes, Outcome};
use crate::engine::{Error, Result};
use crate::model::etcd::founding::FoundingMember;
use crate::model::host::machine::{API_PORT, ETCD_PEER_PORT, KUBELET_PORT};
use crate::model::ids::HostId;
use crate::model::spec::Role;
use crate::model::text::list;

/// Long enough for a lost packet, and for a second try after it.
const TO_CONNECT: Duration = Duration::from_secs(8);

impl BuildSteps {
    pub async fn check_ports(&self, host: &HostId, notes: &Notes) -> Result<Outcome> {
        let (reached, is_free) =
            tokio::join!(self.await_reach(host, notes), self.check_virtual_address(host));
        is_free.and(reached)
    }

    async fn await_reach(&self, host: &HostId, notes: &Notes) -> Result<Outcome> {
        let (place, address) = (self.place(host)?, self.hosts.address(host)?);
        let mut peers = Vec::from_iter(self.build.members.iter().filter(|member| member.host != *host));
        let mut ports = vec![KUBELET_PORT];
        if place.role == Role::ControlPlane {
            ports.extend([ETCD_PEER_PORT, API_PORT]);
            ports.extend(self.layout()?.virtual_port().filter(|port| *port != API_PORT));
        } else {
            // There may be hundreds of workers, so only one member checks each.
            peers.truncate(1);
        }
        if peers.is_empty() {
            return Ok(Outcome::Done);
        }
        let listeners = self.hosts.facts(host).await?.listeners;
        let is_own = |at: &&SocketAddr| at.ip() == address || at.ip().is_unspecified();
        let is_free = |port: &&u16| listeners.iter().filter(is_own).all(|at| at.port() != **port);
        let sockets =
            Vec::from_iter(ports.iter().filter(is_free).map(|port| SocketAddr::new(address, *port)));
        if !sockets.is_empty() {
            self.hosts.change(host, Change::BeginPortCheck(sockets)).await?;
        }
        let tries = peers.iter().map(|peer| self.try_from(peer, (host, address), &ports, notes));
        let tried = join_all(tries.collect::<Vec<_>>()).await;
        self.hosts.change(host, Change::EndPortCheck).await?;

        let blocked = list(tried.iter().filter_map(|tried| tried.as_ref().ok()?.as_ref()));
        if !blocked.is_empty() {
            return Err(Error::Failed(format!(
                "{blocked}. Quorate opens ports only in firewalld and ufw; open these in the host's own rules, or in the network"
            )));
        }
        // A member that cannot be asked is for its own steps to report.
        Ok(match tried.into_iter().find_map(Result::err) {
            Some(error) => Outcome::Warned(format!("not tried from every member: {error}")),
            None => Outcome::Done,
        })
    }

    /// Says what `peer` does not reach, if anything.
    async fn try_from(
        &self,
        peer: &FoundingMember,
        (host, address): (&HostId, IpAddr),
        ports: &[u16],
        notes: &Notes,
    ) -> Result<Option<String>> {
        let machine = self.hosts.machine(&peer.host).await?;
        let describe =
            |closed| format!("{} does not reach TCP port {} of {}", peer.host.name, list(closed), host.name);
        let mut closed = machine.closed_ports(address, ports).await?;
        if !closed.is_empty() {
            // The listener may only just have started.
            let again = || async {
                match machine.closed_ports(address, ports).await {
                    Ok(closed) if closed.is_empty() => Ok(()),
                    Ok(closed) => Err(NotYet::Because(describe(closed))),
                    Err(error) => Err(NotYet::Never(error.to_string())),
                }
            };
            match wait::until("the ports", deadline::of(TO_CONNECT), |why| notes.say(why), again).await {
                Ok(()) => closed.clear(),
                Err(WaitError::TimedOut { .. }) => closed = machine.closed_ports(address, ports).await?,
                Err(error) => return Err(error.into()),
            }
        }
        Ok((!closed.is_empty()).then(|| describe(closed)))
    }

    /// The first member asks, before the founding.
    async fn check_virtual_address(&self, host: &HostId) -> Result<()> {
        let build = &self.build;
        let asks = !build.founded && build.members.first().is_some_and(|first| first.host == *host);
        let Some(address) = self.layout()?.virtual_address().filter(|_| asks) else { return Ok(()) };
        match self.hosts.machine(host).await?.neighbour(address).await? {
            Some(holder) => Err(Error::Failed(format!(
                "the machine with the MAC address {holder} has the virtual address {address} already. Take it from that machine, or choose another endpoint.virtualAddress"
            ))),
            None => Ok(()),
        }
    }
}
