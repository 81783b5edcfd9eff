//! A rack with a management API beside it, and ways to look at hosts that do not go through Quorate.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::support::writer::admin_client;
use crate::support::{Background, Lab, Output, Writer, eventually, items};

pub const ENDPOINT: &str = "https://192.0.2.100:6443";
pub const IMAGE: &str = "rack.example/busybox:1";

pub struct Rack {
    pub lab: Lab,
    dir: PathBuf,
}

pub type Stage = fn(&Rack);

pub fn example(name: &str) -> String {
    fs::read_to_string(format!("{}/assets/examples/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

pub fn cluster(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "quorate.dev/v1alpha1", "kind": "QuorateCluster", "metadata": {"name": name}, "spec": spec})
}

pub fn host(arguments: &[&str]) -> Output {
    let mut command = Command::new("host");
    command.args(arguments);
    Output::of(command, "")
}

/// Runs a script on a host, as root.
#[track_caller]
pub fn on(name: &str, script: &str) -> String {
    host(&["run", name, script]).exits(0).stdout.trim().to_owned()
}

/// Does the same for several hosts at once.
pub fn each<T: Sync>(hosts: &[T], action: impl Fn(&T) + Sync) {
    std::thread::scope(|scope| hosts.iter().for_each(|host| drop(scope.spawn(|| action(host)))));
}

/// Uploads and apt take the longest, so only `node-3` and `node-5` come without the programs and packages.
pub fn boot(name: &str, addresses: &[&str]) {
    if ["node-3", "node-5"].contains(&name) {
        start(&[("IMAGE", "debian-13")], name, addresses);
    } else {
        boot_image("debian-13-installed", name, addresses);
    }
}

/// A host with the programs, from one of the images in `pieces/`.
pub fn boot_image(image: &str, name: &str, addresses: &[&str]) {
    start(&[("IMAGE", image), ("STAGED", "1")], name, addresses);
}

/// The same, with a disk that `host fill` can fill.
pub fn boot_fillable(image: &str, name: &str, addresses: &[&str]) {
    start(&[("IMAGE", image), ("STAGED", "1"), ("FILLABLE", "1")], name, addresses);
}

fn start(settings: &[(&str, &str)], name: &str, addresses: &[&str]) {
    let mut make = Command::new("host");
    make.args(["make", name]).args(addresses).envs(settings.iter().copied());
    Output::of(make, "").exits(0);
    host(&["on", name]).exits(0);
}

/// The folder of one of `pieces/`, such as `programs` or `older`.
pub fn supplied(piece: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("RACK_SUPPLIES").unwrap()).join(piece)
}

/// The version of the etcd in `programs`, which follows Debian unstable.
pub fn etcd_version() -> String {
    let mut etcd = Command::new(supplied("programs").join("etcd"));
    etcd.arg("--version");
    Output::of(etcd, "").exits(0).stdout.split_whitespace().nth(2).unwrap().to_owned()
}

/// `node-1` is at 192.0.2.11, and so on.
pub fn boot_nodes(numbers: &[u8]) {
    each(numbers, |number| boot(&format!("node-{number}"), &[&format!("192.0.2.{}/24", 10 + number)]));
}

impl Rack {
    pub fn new() -> Self {
        let dir = PathBuf::from(std::env::var_os("RACK").expect("these tests run only under tests/rack/run"));
        let rack = Self { lab: Lab::home(None), dir };
        rack.ssh_config("");
        rack.run("lab up").exits(0);
        rack.lab.manage("delete bmh,quoratecluster --all --wait=false");
        rack
    }

    pub fn go_through(&self, stages: &[(&str, Stage)]) {
        for (name, stage) in stages {
            let start = Instant::now();
            stage(self);
            println!("{name}: {:.0?}", start.elapsed());
        }
    }

    /// Puts these lines before the rack's own, which name its key.
    pub fn ssh_config(&self, lines: &str) {
        let known = format!("Host *\n  UserKnownHostsFile {}\n", self.known_hosts().display());
        self.write(
            "ssh_config",
            &format!("{lines}\n{known}{}", fs::read_to_string(self.dir.join("ssh_config")).unwrap()),
        );
    }

    pub fn known_hosts(&self) -> PathBuf {
        self.dir.join("known_hosts")
    }

    pub fn dir(&self) -> PathBuf {
        self.dir.clone()
    }

    pub fn write(&self, file: &str, contents: &str) {
        fs::write(self.lab.path(file), contents).unwrap();
    }

    pub fn command(&self, arguments: &str) -> Command {
        let mut command = self.lab.command(arguments);
        command.env("QUORATE_SSH_CONFIG", "ssh_config").env("QUORATE_BINARIES", supplied("programs"));
        command
    }

    pub fn run(&self, arguments: &str) -> Output {
        Output::of(self.command(arguments), "")
    }

    pub fn start(&self, arguments: &str) -> Background {
        Background::start(self.command(arguments), "")
    }

    pub fn run_file(&self, arguments: &str, file: &Value) -> Output {
        Output::of(self.command(&format!("{arguments} -f -")), &file.to_string())
    }

    #[track_caller]
    pub fn import(&self, csv: &str) {
        self.write("hosts.csv", csv);
        self.run("hosts import hosts.csv --yes").exits(0);
    }

    #[track_caller]
    pub fn save_kubeconfig(&self, cluster: &str) {
        self.write("admin", &self.run(&format!("kubeconfig {cluster}")).exits(0).stdout);
    }

    /// kubectl against the built cluster.
    pub fn kubectl(&self, arguments: &str) -> Output {
        self.lab.kubectl("admin", arguments, "")
    }

    /// On a busy machine a controller may be restarting, and until it is back, `apply` does not call the cluster done.
    #[track_caller]
    pub fn has_nothing_to_do(&self, apply: &str) {
        eventually("a healthy cluster with nothing to do", || self.run(apply).succeeded())
            .says("Nothing to do");
    }

    #[track_caller]
    pub fn create(&self, object: &Value) {
        self.lab.kubectl("admin", "create --validate=false -f -", &object.to_string()).exits(0);
    }

    pub fn ready_nodes(&self) -> Vec<String> {
        let nodes = self.kubectl("get nodes -o json").exits(0).json();
        let is_ready = |node: &&Value| {
            items(&node["status"]["conditions"])
                .iter()
                .any(|found| found["type"] == "Ready" && found["status"] == "True")
        };
        let ready = items(&nodes["items"]).iter().filter(is_ready);
        ready.map(|node| node["metadata"]["name"].as_str().unwrap().to_owned()).collect()
    }

    /// Web servers that answer with their node's name, behind a Service of the same name. It waits for them.
    #[track_caller]
    pub fn deploy(&self, name: &str, replicas: usize, node: Option<&str>) {
        let (metadata, labels) = (json!({"name": name}), json!({"app": name}));
        let container = json!({
            "name": name,
            "image": IMAGE,
            "args": ["sh", "-c", "echo $NODE >/tmp/index.html; exec busybox httpd -f -h /tmp"],
            "env": [{"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}],
        });
        let on_node = node.map(|node| json!({"kubernetes.io/hostname": node}));
        let pod =
            json!({"containers": [container], "nodeSelector": on_node, "terminationGracePeriodSeconds": 1});
        let template = json!({"metadata": {"labels": labels}, "spec": pod});
        let spec = json!({"replicas": replicas, "selector": {"matchLabels": labels}, "template": template});
        self.create(
            &json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec}),
        );
        let spec = json!({"selector": labels, "ports": [{"port": 80}]});
        self.create(&json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}));
        eventually("the pods to run", || {
            self.kubectl(&format!("rollout status deployment/{name} --timeout=15s")).succeeded()
        });
    }

    /// What a pod of `from` gets from the Service `to`, by its DNS name.
    #[track_caller]
    pub fn fetch(&self, from: &str, to: &str) -> String {
        let wget = format!(
            "exec deployment/{from} -- busybox timeout 5 busybox wget -qO- http://{to}.default.svc.cluster.local"
        );
        eventually("an answer from the Service", || self.kubectl(&wget).succeeded()).stdout.trim().to_owned()
    }

    /// Speaks HTTP/2 to the endpoint and waits for its answers, as Kubernetes' own clients do.
    pub fn patient_writer(&self) -> Writer {
        Writer::with(admin_client(&self.lab).timeout(Duration::from_secs(60)), vec![ENDPOINT.to_owned()])
    }
}

impl Drop for Rack {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for name in self
                .dir
                .read_dir()
                .unwrap()
                .flatten()
                .filter_map(|entry| entry.file_name().into_string().ok())
            {
                let tails = "cd /etc/quorate/services; for unit in *; do journalctl -q -n 2 -u $unit | cut -c-250; done";
                eprint!("{}", host(&["run", &name, tails]).stdout);
            }
        }
        host(&["remove-all"]);
        let _ = fs::remove_file(self.known_hosts());
    }
}

/// For each of the hosts' services, what changes whenever it starts again.
pub fn invocations(names: &[&str]) -> BTreeMap<String, String> {
    let script = "cd /etc/quorate/services; for unit in *; do echo $unit $(systemctl show -P InvocationID $unit); done";
    let each = names.iter().flat_map(|name| {
        let named = |line: &str| {
            line.replace("quorate-", &format!("{name}/"))
                .split_once(".service ")
                .map(|(unit, id)| (unit.to_owned(), id.to_owned()))
        };
        Vec::from_iter(on(name, script).lines().filter_map(named))
    });
    each.collect()
}

/// Changes whenever a service on the host is restarted, or one of Quorate's files is written.
pub fn fingerprint(name: &str) -> String {
    // pod-routes starts again by itself if it finds the API down.
    on(
        name,
        "systemctl show -p Id -p InvocationID 'quorate-[!p]*' containerd | sort
        find /etc/kubernetes /etc/quorate /opt/quorate /etc/systemd/system -type f -printf '%p %T@\\n' | sort",
    )
}
