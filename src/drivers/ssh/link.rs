//! The SSH connection to one host. It logs in when first needed, and again when the connection is lost.

use std::collections::BTreeSet;
use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::net::TcpStream;
use tokio::sync::{Mutex, OnceCell, Semaphore};
use tokio::time::timeout;

use super::SshError;
use super::master::Master;
use super::target::{Resolved, Target};
use crate::drivers::deadline;
use crate::model::host::ssh::HostKey;

const LOOK_UP: Duration = Duration::from_secs(10);
const TRY_DIRECT: Duration = Duration::from_millis(800);
const OPEN_TUNNEL: Duration = Duration::from_secs(4);

#[derive(Default)]
struct State {
    master: Option<Arc<Master>>,
    /// Callers that waited for a login share its failure, so they do not each try again.
    failure: Option<(Instant, SshError)>,
}

pub struct Link {
    target: Target,
    resolved: OnceCell<Resolved>,
    logins: Arc<Semaphore>,
    state: Mutex<State>,
    /// The ports that have answered without a tunnel. A later failure is not blamed on the route.
    routed: Mutex<BTreeSet<u16>>,
}

impl Link {
    pub(super) fn new(target: Target, logins: Arc<Semaphore>, master: Option<Arc<Master>>) -> Self {
        let state = Mutex::new(State { master, failure: None });
        Self { target, resolved: OnceCell::new(), logins, state, routed: Mutex::default() }
    }

    pub(super) fn open_with(&self, key: &HostKey) -> Option<Arc<Master>> {
        self.state.try_lock().ok()?.master.clone().filter(|master| master.host_key == *key)
    }

    async fn resolved(&self) -> Result<&Resolved, SshError> {
        let late = |_| SshError::Unreachable("ssh timed out while reading its configuration".into());
        let resolving = self.resolved.get_or_try_init(|| self.target.resolve());
        timeout(deadline::of(LOOK_UP), resolving).await.map_err(late)?
    }

    /// The login is a task of its own, so that a probe with a short deadline does not keep cutting it off.
    async fn master(self: &Arc<Self>) -> Result<Arc<Master>, SshError> {
        let (link, asked) = (self.clone(), Instant::now());
        let login = tokio::spawn(async move {
            let mut state = link.state.lock().await;
            match (&state.master, &state.failure) {
                (Some(master), _) if master.is_open() => return Ok(master.clone()),
                (_, Some((at, error))) if *at > asked => return Err(error.clone()),
                _ => {}
            }
            let _turn = link.logins.acquire().await;
            let open = async || Master::open(&link.target, link.resolved().await?).await.map(Arc::new);
            let mut opened = open().await;
            if matches!(opened, Err(SshError::Slow(_))) {
                opened = open().await;
            }
            state.master = opened.clone().ok();
            state.failure = opened.clone().err().map(|error| (Instant::now(), error));
            opened
        });
        login.await.map_err(|error| SshError::Unreachable(error.to_string()))?
    }

    /// Logs in, and gives the key that the host shows.
    pub async fn host_key(self: &Arc<Self>) -> Result<HostKey, SshError> {
        self.master().await.map(|master| master.host_key.clone())
    }

    /// Runs a script as root, with `input` as its standard input. It must be safe to repeat: a connection to a
    /// host that has rebooted is found dead only by using it.
    pub async fn run(
        self: &Arc<Self>,
        script: &str,
        input: Option<&Path>,
        limit: Duration,
    ) -> Result<String, SshError> {
        let once = async |master: &Master| {
            let Some(path) = input else { return master.run(script, tokio::io::empty()).await };
            let unread =
                |error| SshError::Failed { code: None, said: format!("{}: {error}", path.display()) };
            let file = tokio::fs::File::open(path).await.map_err(unread)?;
            master.run(script, tokio::io::BufReader::with_capacity(1 << 18, file)).await
        };
        let first = self.master().await?;
        let attempts = async {
            match once(&first).await {
                Err(SshError::Unreachable(_)) => {
                    self.state.lock().await.master.take_if(|master| Arc::ptr_eq(master, &first));
                    once(&*self.master().await?).await
                }
                settled => settled,
            }
        };
        let limit = deadline::of(limit);
        let late = |_| SshError::Slow(format!("no answer within {}s", limit.as_secs()));
        timeout(limit, attempts).await.map_err(late)?
    }

    pub async fn tunnel(self: &Arc<Self>, to: SocketAddr) -> Result<SocketAddr, String> {
        let open = async { self.master().await?.forward(to).await };
        let limit = deadline::of(OPEN_TUNNEL);
        let late = |_| format!("there is no route, and no SSH tunnel opened within {}s", limit.as_secs());
        let opened = timeout(limit, open).await.map_err(late)?;
        opened.map_err(|error| format!("there is no route, and an SSH tunnel could not be opened: {error}"))
    }

    /// Behind a jump host, the same address here may be some other machine, so it is not tried.
    pub async fn is_direct(&self, to: SocketAddr) -> bool {
        if self.routed.lock().await.contains(&to.port()) {
            return true;
        }
        if self.resolved().await.is_ok_and(Resolved::is_proxied) {
            return false;
        }
        let answers = match timeout(TRY_DIRECT, TcpStream::connect(to)).await {
            Ok(Err(error)) => error.kind() == io::ErrorKind::ConnectionRefused,
            other => other.is_ok(),
        };
        if answers {
            self.routed.lock().await.insert(to.port());
        }
        answers
    }
}
