//! A client that writes to a cluster throughout a test, and remembers which writes were acknowledged.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use serde_json::json;

use super::{Lab, eventually};

pub struct Writer {
    acknowledged: Arc<Mutex<BTreeSet<String>>>,
    stops: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Writer {
    /// Logs in as the kubeconfig `admin` does, and moves on to the next of `servers` whenever a write fails.
    pub fn start(lab: &Lab, servers: Vec<String>) -> Self {
        let config = lab.kubectl("admin", "config view --raw --minify -o json", "").exits(0).json();
        let pem = |value: &serde_json::Value| BASE64_STANDARD.decode(value.as_str().unwrap()).unwrap();
        let (user, authority) =
            (&config["users"][0]["user"], &config["clusters"][0]["cluster"]["certificate-authority-data"]);
        let identity = [pem(&user["client-key-data"]), pem(&user["client-certificate-data"])].concat();
        let client = reqwest::Client::builder()
            .no_proxy()
            .http1_only()
            .tls_certs_only([reqwest::Certificate::from_pem(&pem(authority)).unwrap()])
            .identity(reqwest::Identity::from_pem(&identity).unwrap())
            .timeout(Duration::from_secs(3));
        let (acknowledged, stops): (Arc<Mutex<BTreeSet<_>>>, Arc<AtomicBool>) = Default::default();
        let (noted, stopped) = (acknowledged.clone(), stops.clone());
        let write = async move {
            let (client, mut server) = (client.build().unwrap(), 0);
            let mut pace = tokio::time::interval(Duration::from_millis(50));
            pace.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
            for number in (0..).take_while(|_| !stopped.load(Ordering::Relaxed)) {
                pace.tick().await;
                let (name, url) = (format!("written-{number}"), &servers[server % servers.len()]);
                let request = client.post(format!("{url}/api/v1/namespaces/default/configmaps"));
                let request = request
                    .header("content-type", "application/json")
                    .body(json!({"metadata": {"name": name}}).to_string());
                match request.send().await {
                    Ok(reply) if reply.status() == 201 => drop(noted.lock().unwrap().insert(name)),
                    _ => server += 1,
                }
            }
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let writer =
            Self { acknowledged, stops, thread: Some(std::thread::spawn(move || runtime.block_on(write))) };
        writer.goes_on();
        writer
    }

    /// Waits for a few more writes to be acknowledged.
    #[track_caller]
    pub fn goes_on(&self) {
        let count = || self.acknowledged.lock().unwrap().len();
        let before = count();
        eventually("more writes", || {
            (count() > before + 2).then_some(()).ok_or_else(|| format!("{before} so far"))
        });
    }

    /// Stops, and checks that the cluster has every write that it acknowledged. `admin` must lead to it.
    #[track_caller]
    pub fn lost_nothing(mut self, lab: &Lab) {
        self.goes_on();
        self.stops.store(true, Ordering::Relaxed);
        self.thread.take().unwrap().join().unwrap();
        let listed = eventually("a list", || {
            lab.kubectl("admin", "get configmaps -o jsonpath={.items[*].metadata.name}", "").succeeded()
        });
        let found: BTreeSet<String> = listed.stdout.split(' ').map(str::to_owned).collect();
        let acknowledged = self.acknowledged.lock().unwrap();
        assert_eq!(
            Vec::from_iter(acknowledged.difference(&found)),
            [""; 0],
            "of {} writes",
            acknowledged.len()
        );
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.stops.store(true, Ordering::Relaxed);
    }
}
