//! Asks one control-plane service whether it is up.

use crate::drivers::access::Access;
use crate::drivers::etcd::Prober;
use crate::drivers::pki::Keys;
use crate::drivers::route::Route;
use crate::drivers::workload::ClusterClient;
use crate::engine::Result;
use crate::model::etcd::MemberState;
use crate::model::etcd::founding::FoundingMember;
use crate::model::program::Program;

pub enum Probe {
    Etcd(Prober),
    Kubernetes(Box<ClusterClient>),
}

impl Probe {
    pub async fn new(route: Route, keys: &Keys, at: &FoundingMember, program: Program) -> Result<Self> {
        if program == Program::Etcd {
            return Ok(Self::Etcd(Prober::new(keys, &[(at.clone(), route)])?));
        }
        let client = ClusterClient::through(&route, keys, at.address, program, Access::ReadOnly).await?;
        Ok(Self::Kubernetes(Box::new(client)))
    }

    pub(super) fn awaited(&self) -> &'static str {
        match self {
            Self::Etcd(_) => "an answer",
            Self::Kubernetes(component) => component.health_path(),
        }
    }

    pub async fn check(&self) -> Result<(), String> {
        match self {
            Self::Etcd(prober) => {
                let members = prober.probe(None).await.members;
                let silent = members.iter().find(|member| member.state() == MemberState::Unreachable);
                silent.map_or(Ok(()), |member| Err(member.trouble()))
            }
            Self::Kubernetes(component) => component.check().await,
        }
    }
}
