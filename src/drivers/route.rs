//! How a host's ports are reached.

use std::net::SocketAddr;
use std::sync::Arc;

use super::ssh::Link;

#[derive(Clone, Default)]
pub enum Route {
    #[default]
    Direct,
    /// Directly if that works, and otherwise through SSH.
    Either(Arc<Link>),
    Tunnel(Arc<Link>),
    #[cfg(test)]
    Simulated(Arc<dyn Ports>),
}

/// The services of a host that is in memory.
#[cfg(test)]
pub trait Ports: Send + Sync {
    fn etcd(
        &self,
        method: &'static str,
        request: Vec<u8>,
    ) -> futures::future::BoxFuture<'static, Result<Vec<u8>, String>>;
    fn kubernetes(&self, program: crate::model::program::Program) -> super::kube::Api;
    fn served(&self, port: u16) -> Option<crate::model::certificates::Certificate>;
}

impl Route {
    /// What to connect to, to reach `to`.
    pub async fn to(&self, to: SocketAddr) -> Result<SocketAddr, String> {
        match self {
            Self::Direct => Ok(to),
            Self::Either(link) if link.is_direct(to).await => Ok(to),
            Self::Either(link) | Self::Tunnel(link) => link.tunnel(to).await,
            #[cfg(test)]
            Self::Simulated(_) => Err("a simulated host has no sockets".into()),
        }
    }

    /// The route through SSH, if this one may be direct.
    pub fn through_host(&self) -> Option<Self> {
        if let Self::Either(link) = self { Some(Self::Tunnel(link.clone())) } else { None }
    }

    #[cfg(test)]
    pub fn simulated(&self) -> Option<&dyn Ports> {
        if let Self::Simulated(ports) = self { Some(ports.as_ref()) } else { None }
    }
}
