//! Reaches a port of a pod through its cluster's API server, as `kubectl port-forward` does.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use tokio::io::DuplexStream;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use super::objects::plainly;
use super::{Api, Kind, Scope};
use crate::drivers::deadline;
use crate::drivers::trace::Call;
use crate::manifests::readiness::is_serving;
use crate::parse::object::name_of;

const DEADLINE: Duration = Duration::from_secs(10);

/// It closes when this is dropped.
pub struct Forward {
    pub address: SocketAddr,
    _task: AbortOnDropHandle<()>,
}

impl Api {
    /// Each connection goes to a pod that is ready at the time.
    pub async fn forward(&self, namespace: &str, pods: &str, port: u16) -> Result<Forward, String> {
        // Try once now, since a client of the listener would see only a closed connection.
        drop(self.open_port(namespace, pods, port).await?);
        let listener =
            TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.map_err(|error| error.to_string())?;
        let address = listener.local_addr().map_err(|error| error.to_string())?;
        let to = (self.clone(), namespace.to_owned(), pods.to_owned());
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((mut near, _)) = listener.accept().await {
                let (api, namespace, pods) = to.clone();
                connections.spawn(async move {
                    if let Ok(mut far) = api.open_port(&namespace, &pods, port).await {
                        let _ = tokio::io::copy_bidirectional(&mut near, &mut far).await;
                    }
                });
            }
        });
        Ok(Forward { address, _task: AbortOnDropHandle::new(task) })
    }

    async fn open_port(&self, namespace: &str, pods: &str, port: u16) -> Result<DuplexStream, String> {
        let scope = Scope::Namespace(namespace.to_owned());
        let listed = self.list(Kind::POD, &scope, pods, |pod| is_serving(pod).then(|| name_of(pod))).await;
        let listed = listed.map_err(|error| plainly(error).to_string())?;
        let pod = listed.into_iter().flatten().next().ok_or("none of its pods is ready")?;
        let call = Call::start(format!("port-forward pod {namespace}/{pod}"), &self.server);
        let pods = kube::Api::<Pod>::namespaced(self.client.clone(), namespace);
        let stream = match tokio::time::timeout(deadline::of(DEADLINE), pods.portforward(&pod, &[port])).await
        {
            Ok(Ok(mut ports)) => ports.take_stream(port).ok_or("the port was not opened".to_owned()),
            Ok(Err(error)) => Err(crate::model::text::root_cause(&error)),
            Err(_) => Err("no answer".into()),
        };
        call.end(stream).map_err(|why| format!("no port can be forwarded to pod {pod}: {why}"))
    }
}
