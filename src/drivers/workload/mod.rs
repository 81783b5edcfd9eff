//! Calls to the control plane of a cluster that Quorate built.

mod draining;
mod evicted;
mod marks;
mod node_details;
mod nodes;
mod view;

use std::net::{IpAddr, SocketAddr};

use secrecy::ExposeSecret;

pub use self::draining::Cordon;
pub use self::nodes::NodeNews;
pub use self::view::{Resource, View};
use super::access::Access;
use super::kube::{Api, ApiError, Kind, binding};
use super::pki::{ADMIN_GROUP, Keys, Person, PkiError};
use super::route::Route;
use crate::hostconf::kubeconfig::{Credential, Kubeconfig, https};
use crate::model::host::machine::{API_PORT, ports};
use crate::model::program::Program;
use crate::model::spec::setup::Endpoint;
use crate::parse::object::metadata;

const USER: &str = "quorate";

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error(transparent)]
    Pki(#[from] PkiError),
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error("{0}")]
    NoRoute(String),
}

/// The API server, controller manager or scheduler of one host.
pub struct ClusterClient {
    pub api: Api,
    program: Program,
    /// Its address, or the near end of the tunnel to it.
    pub way_in: SocketAddr,
}

impl ClusterClient {
    /// The client certificate is issued for this process, and never stored.
    pub async fn through(
        route: &Route,
        keys: &Keys,
        address: IpAddr,
        program: Program,
        access: Access,
    ) -> Result<Self, ConnectError> {
        let port = ports(program).first().copied().unwrap_or_default();
        let server = ((address, port).into(), https(address, port));
        Self::at(route, keys, server, program, access, || keys.super_admin(USER)).await
    }

    /// An API server, with the rights of the admin's kubeconfig.
    pub async fn as_admin(route: &Route, keys: &Keys, address: IpAddr) -> Result<Self, ConnectError> {
        let person = Person { user: USER.into(), ..Person::admin() };
        let server = ((address, API_PORT).into(), https(address, API_PORT));
        Self::at(route, keys, server, Program::KubeApiserver, Access::ReadOnly, || keys.person(&person)).await
    }

    /// Whichever API server the endpoint leads to, for reading.
    pub async fn endpoint(
        route: &Route,
        keys: &Keys,
        endpoint: &Endpoint,
        address: SocketAddr,
    ) -> Result<Self, ConnectError> {
        let (server, credential) = ((address, endpoint.to_string()), || keys.super_admin(USER));
        Self::at(route, keys, server, Program::KubeApiserver, Access::ReadOnly, credential).await
    }

    /// The server's certificate must be for `url`.
    async fn at(
        route: &Route,
        keys: &Keys,
        (address, url): (SocketAddr, String),
        program: Program,
        access: Access,
        credential: impl FnOnce() -> Result<Credential, PkiError>,
    ) -> Result<Self, ConnectError> {
        #[cfg(test)]
        if let Some(ports) = route.simulated() {
            return Ok(Self { api: ports.kubernetes(program), program, way_in: address });
        }
        let way_in = route.to(address).await.map_err(ConnectError::NoRoute)?;
        let (user, ca) = (USER, keys.cluster_ca.certificate());
        let contexts = vec![(user.to_owned(), url)];
        let config = Kubeconfig { contexts, namespace: "default", ca, user, credential: &credential()? };
        let server = https(way_in.ip(), way_in.port());
        let api = Api::direct(config.render().expose_secret(), &server, access).await?;
        Ok(Self { api, program, way_in })
    }

    pub fn health_path(&self) -> &'static str {
        if self.program == Program::KubeApiserver { "/readyz" } else { "/healthz" }
    }

    /// Says in a few words why the service is not ready, if it is not.
    pub async fn check(&self) -> Result<(), String> {
        self.api.ping(self.health_path()).await.map_err(|error| match error {
            ApiError::Unreachable { cause, .. } => cause,
            ApiError::Rejected { message, .. } if message.contains("[-]") => {
                let failing =
                    message.split("[-]").skip(1).filter_map(|check| check.split_whitespace().next());
                format!("not ready: {}", crate::model::text::list(failing))
            }
            other => other.to_string(),
        })
    }

    /// Binds the admin group to `cluster-admin`, and says whether that was still to do.
    pub async fn grant_admin(&self) -> Result<bool, ApiError> {
        if self.api.get(Kind::CLUSTER_ROLE_BINDING, "", ADMIN_GROUP).await?.is_some() {
            return Ok(false);
        }
        let binding = binding(metadata(ADMIN_GROUP, None), "cluster-admin", ADMIN_GROUP);
        Ok(self.api.create_if_absent(Kind::CLUSTER_ROLE_BINDING, "", binding).await?.is_some())
    }
}
