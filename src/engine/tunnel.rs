//! Brings a cluster's API to this machine's loopback, through whatever SSH needs to reach its hosts.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;

use secrecy::ExposeSecret;
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use super::{Engine, Error, Founded, Result};
use crate::drivers::access::Access;
use crate::drivers::pki::Person;
use crate::drivers::scratch::Scratch;
use crate::hostconf::kubeconfig::https;
use crate::model::ids::ClusterId;
use crate::render::kubectl_line::KubectlLine;

pub struct Tunnel {
    pub address: SocketAddr,
    /// An admin kubeconfig for it, which goes when the tunnel does.
    pub kubeconfig: PathBuf,
    _file: Scratch,
    listener: TcpListener,
    founded: Arc<Founded>,
}

impl Engine {
    /// Port 0 takes any that is free.
    pub async fn tunnel(&self, id: &ClusterId, port: u16) -> Result<Tunnel> {
        self.api.access().writable()?;
        let founded = self.require_founded(&self.cluster(id).await?).await?;
        let silent = |why| {
            Error::Failed(format!("no API server of {} is ready: {why}. See `quorate status`", id.name))
        };
        founded.api_server(Access::ReadOnly).await.map_err(silent)?;
        let taken = |error| {
            Error::BadInput(format!("port {port} cannot be used: {error}. Choose another with --port"))
        };
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.map_err(taken)?;
        let address = listener.local_addr()?;
        let kubeconfig = self.home.tunnels().join(format!("{}.kubeconfig", address.port()));
        let contexts = vec![(id.name.clone(), https(address.ip(), address.port()))];
        let config = founded.kubeconfig(&id.name, &Person::admin(), contexts)?;
        let _file = Scratch::file(kubeconfig.clone(), config.expose_secret().as_bytes())?;
        Ok(Tunnel { address, kubeconfig, _file, listener, founded: Arc::new(founded) })
    }
}

impl Tunnel {
    pub fn kubectl_command(&self) -> KubectlLine {
        KubectlLine::getting("nodes", "kubectl".as_ref(), &self.kubeconfig)
    }

    /// Each connection goes to an API server that is ready at that moment. It returns only if it cannot accept.
    pub async fn serve(&self) -> std::io::Error {
        let mut connections = JoinSet::new();
        loop {
            let mut client = match self.listener.accept().await {
                Ok((client, _)) => client,
                Err(error) => return error,
            };
            while connections.try_join_next().is_some() {}
            let founded = self.founded.clone();
            // The client sees a failure as a closed connection, and says so itself.
            connections.spawn(async move {
                let way_in = founded.api_server(Access::ReadOnly).await.ok()?.way_in;
                copy_bidirectional(&mut client, &mut TcpStream::connect(way_in).await.ok()?).await.ok()
            });
        }
    }
}
