//! A client that writes to a cluster throughout a test, and remembers which writes were acknowledged.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use serde_json::json;

use super::{Lab, eventually};

/// One count for all writers, since a cluster may meet several in turn.
static WRITES: AtomicUsize = AtomicUsize::new(0);

/// What the client has met with so far.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub acknowledged: BTreeSet<String>,
    pub failures: Vec<String>,
    /// How often a server turned a write away unread, and said when to send it again.
    pub deferrals: usize,
    /// Between one acknowledgement and the next.
    pub longest_pause: Duration,
}

impl Tally {
    /// Checks that the cluster has every write that it acknowledged. The kubeconfig `admin` must lead to it.
    #[track_caller]
    pub fn assert_kept(&self, lab: &Lab) {
        let listed = eventually("a list", || {
            lab.kubectl("admin", "get configmaps -o jsonpath={.items[*].metadata.name}", "").succeeded()
        });
        let found: BTreeSet<String> = listed.stdout.split(' ').map(str::to_owned).collect();
        let lost = Vec::from_iter(self.acknowledged.difference(&found));
        assert_eq!(lost, [""; 0], "of {} writes", self.acknowledged.len());
    }
}

pub struct Writer {
    tally: Arc<Mutex<Tally>>,
    stops: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

/// A client that logs in as the kubeconfig `admin` does.
pub fn admin_client(lab: &Lab) -> reqwest::ClientBuilder {
    let config = lab.kubectl("admin", "config view --raw --minify -o json", "").exits(0).json();
    let pem = |value: &serde_json::Value| BASE64_STANDARD.decode(value.as_str().unwrap()).unwrap();
    let (user, authority) =
        (&config["users"][0]["user"], &config["clusters"][0]["cluster"]["certificate-authority-data"]);
    let identity = [pem(&user["client-key-data"]), pem(&user["client-certificate-data"])].concat();
    reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only([reqwest::Certificate::from_pem(&pem(authority)).unwrap()])
        .identity(reqwest::Identity::from_pem(&identity).unwrap())
}

impl Writer {
    /// Moves on to the next of `servers` whenever a write fails or is slow, as it is when a host loses power.
    pub fn start(lab: &Lab, servers: Vec<String>) -> Self {
        Self::with(admin_client(lab).http1_only().timeout(Duration::from_secs(3)), servers)
    }

    pub fn with(client: reqwest::ClientBuilder, servers: Vec<String>) -> Self {
        let (tally, stops): (Arc<Mutex<Tally>>, Arc<AtomicBool>) = Default::default();
        let (noted, stopped) = (tally.clone(), stops.clone());
        let write = async move {
            let (client, mut server, mut last) = (client.build().unwrap(), 0, Instant::now());
            let mut pace = tokio::time::interval(Duration::from_millis(50));
            pace.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
            while !stopped.load(Ordering::Relaxed) {
                pace.tick().await;
                let number = WRITES.fetch_add(1, Ordering::Relaxed);
                let (name, url) = (format!("written-{number}"), &servers[server % servers.len()]);
                let request = client.post(format!("{url}/api/v1/namespaces/default/configmaps"));
                let request = request
                    .header("content-type", "application/json")
                    .body(json!({"metadata": {"name": name}}).to_string());
                let mut reply = request.try_clone().unwrap().send().await;
                // Kubernetes' own clients do this much, and send no write again for any other reason.
                if let Some(seconds) =
                    reply.as_ref().ok().and_then(|reply| reply.headers().get("retry-after"))
                {
                    noted.lock().unwrap().deferrals += 1;
                    tokio::time::sleep(Duration::from_secs(seconds.to_str().unwrap().parse().unwrap())).await;
                    reply = request.send().await;
                }
                let failure = match reply {
                    Ok(reply) if reply.status() == 201 => {
                        let mut tally = noted.lock().unwrap();
                        tally.acknowledged.insert(name);
                        (tally.longest_pause, last) =
                            (tally.longest_pause.max(last.elapsed()), Instant::now());
                        continue;
                    }
                    Ok(reply) => format!("{} {:?}", reply.status(), reply.text().await),
                    Err(error) => format!("{error:?}"),
                };
                noted.lock().unwrap().failures.push(format!("{:.3} {failure}", jiff::Timestamp::now()));
                server += 1;
            }
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let writer = Self { tally, stops, thread: Some(std::thread::spawn(move || runtime.block_on(write))) };
        writer.goes_on();
        writer
    }

    /// Waits for a few more writes to be acknowledged.
    #[track_caller]
    pub fn goes_on(&self) {
        let count = || self.tally.lock().unwrap().acknowledged.len();
        let before = count();
        eventually("more writes", || {
            (count() > before + 2).then_some(()).ok_or_else(|| format!("{before} so far"))
        });
    }

    /// Stops, and checks that every write was kept.
    #[track_caller]
    pub fn lost_nothing(mut self, lab: &Lab) -> Tally {
        self.goes_on();
        self.stops.store(true, Ordering::Relaxed);
        self.thread.take().unwrap().join().unwrap();
        let tally = self.tally.lock().unwrap().clone();
        tally.assert_kept(lab);
        tally
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.stops.store(true, Ordering::Relaxed);
    }
}
