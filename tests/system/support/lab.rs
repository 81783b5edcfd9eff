//! A lab in a home of its own, and ways to look at it that do not go through Quorate.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::{Value, json};

use super::{Background, Load, Output, Turn, eventually, items, quorate};

pub struct Lab {
    home: tempfile::TempDir,
    _turn: Option<Turn>,
}

impl Lab {
    /// A home with no lab in it yet. All homes share one cache, so that binaries are fetched once.
    pub fn home(turn: Option<Turn>) -> Self {
        let scratch = Path::new(env!("CARGO_TARGET_TMPDIR"));
        // The space and the quote are there to be handled.
        let home = tempfile::Builder::new().prefix("lab's home ").tempdir_in(scratch).unwrap();
        fs::create_dir_all(scratch.join("cache")).unwrap();
        std::os::unix::fs::symlink(scratch.join("cache"), home.path().join("cache")).unwrap();
        Self { home, _turn: turn }
    }

    /// A lab with the machine to itself.
    pub fn up() -> Self {
        Self::sharing(Load::Alone)
    }

    pub fn sharing(load: Load) -> Self {
        let lab = Self::home(Some(Turn::take(load)));
        lab.run("lab up").exits(0);
        lab
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.home.path().join(relative)
    }

    pub fn command(&self, arguments: &str) -> Command {
        quorate(self.home.path(), arguments)
    }

    pub fn run(&self, arguments: &str) -> Output {
        Output::of(self.command(arguments), "")
    }

    /// Runs a command with `-f -`, and this file as its input.
    pub fn run_file(&self, arguments: &str, file: &Value) -> Output {
        self.start(&format!("{arguments} -f -"), &file.to_string()).finish()
    }

    pub fn start(&self, arguments: &str, input: &str) -> Background {
        Background::start(self.command(arguments), input)
    }

    #[track_caller]
    pub fn json(&self, arguments: &str) -> Value {
        self.run(&format!("{arguments} -o json")).exits(0).json()
    }

    pub fn kubectl(&self, kubeconfig: &str, arguments: &str, input: &str) -> Output {
        let mut command = Command::new(self.path("lab/bin/kubectl"));
        command.current_dir(self.home.path()).env_clear().env("HOME", self.home.path());
        command
            .args(["--request-timeout=20s", "--kubeconfig", kubeconfig])
            .args(arguments.split_whitespace());
        Output::of(command, input)
    }

    /// kubectl against the management API.
    #[track_caller]
    pub fn manage(&self, arguments: &str) -> Output {
        self.kubectl("lab/kubeconfig", arguments, "").exits(0)
    }

    #[track_caller]
    pub fn create(&self, objects: impl IntoIterator<Item = Value>) {
        let list =
            json!({"apiVersion": "v1", "kind": "List", "items": objects.into_iter().collect::<Vec<_>>()});
        self.kubectl("lab/kubeconfig", "create --validate=false -f -", &list.to_string()).exits(0);
    }

    /// Fills `programs` with stand-ins, which a bundle asks only for their versions.
    pub fn put_programs_to_bundle(&self) {
        fs::create_dir(self.path("programs")).unwrap();
        for program in [
            "etcd",
            "etcdutl",
            "kube-apiserver",
            "kube-controller-manager",
            "kube-scheduler",
            "kubelet",
            "kube-proxy",
            "kubectl",
        ] {
            let version = if program.starts_with("etcd") { "3.6.99" } else { "1.34.3" };
            let path = self.path(&format!("programs/{program}"));
            fs::write(&path, format!("#!/bin/sh\necho Version: v{version}\n")).unwrap();
            fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
        }
    }

    /// Puts Metal3's, SIP's and MatrixOne's own CRDs in place, or else stand-ins that check nothing.
    pub fn install_foreign_crds(&self) {
        let real = super::samples("Metal3's, SIP's and MatrixOne's own CRDs (stand-ins were used)");
        for (group, version, kind, plural) in [
            ("metal3.io", "v1alpha1", "BareMetalHost", "baremetalhosts"),
            ("metal3.io", "v1alpha1", "HardwareData", "hardwaredata"),
            ("airship.airshipit.org", "v1", "SIPCluster", "sipclusters"),
            ("core.matrixorigin.io", "v1alpha1", "LogSet", "logsets"),
            ("infrastructure.cluster.x-k8s.io", "v1beta1", "Metal3Machine", "metal3machines"),
        ] {
            let schema =
                json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
            let versions = json!([{"name": version, "served": true, "storage": true, "subresources": {"status": {}}, "schema": schema}]);
            let spec = json!({"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": versions});
            let stand_in = json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": format!("{plural}.{group}")}, "spec": spec});
            let crd = match real.as_ref().filter(|_| kind != "Metal3Machine") {
                Some(folder) => {
                    fs::read_to_string(folder.join(format!("crds/{group}_{plural}.yaml"))).unwrap()
                }
                None if kind == "BareMetalHost" => continue,
                None => stand_in.to_string(),
            };
            self.kubectl("lab/kubeconfig", "apply --server-side --force-conflicts -f -", &crd).exits(0);
            eventually("the type to be served", || {
                self.kubectl("lab/kubeconfig", &format!("get --raw /apis/{group}/{version}/{plural}"), "")
                    .succeeded()
            });
        }
    }

    /// Makes the API refuse every change to one host or `logset/NAME`, as Metal3's webhook does with some old ones.
    pub fn refuse_changes_to(&self, host: &str) {
        let object = |kind, spec| json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": "frozen"}, "spec": spec});
        let name = host.trim_start_matches("logset/");
        let rule = json!({"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["UPDATE"], "resources": ["baremetalhosts", "logsets"]});
        let check = json!({"expression": format!("object.metadata.name != '{name}'"), "message": "frozen"});
        self.create([
            object(
                "ValidatingAdmissionPolicy",
                json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [check]}),
            ),
            object(
                "ValidatingAdmissionPolicyBinding",
                json!({"policyName": "frozen", "validationActions": ["Deny"]}),
            ),
        ]);
        self.await_changes_to(host, false);
    }

    pub fn allow_changes_to(&self, host: &str) {
        self.manage("delete validatingadmissionpolicybinding/frozen validatingadmissionpolicy/frozen");
        self.await_changes_to(host, true);
    }

    fn await_changes_to(&self, host: &str, allowed: bool) {
        let object = if host.contains('/') { host.to_owned() } else { format!("bmh/{host}") };
        eventually("the policy to take effect", || {
            let probe =
                self.kubectl("lab/kubeconfig", &format!("label {object} probe=1 --dry-run=server"), "");
            if (probe.code == Some(0)) == allowed { Ok(()) } else { Err(probe.stderr) }
        });
    }

    /// The names of the hosts that carry a label.
    pub fn labelled(&self, selector: &str) -> String {
        self.manage(&format!("get bmh -A -l {selector} -o jsonpath={{.items[*].metadata.name}}")).stdout
    }

    /// The flag that acts as `user`, who has been given `role` in the lab's namespace.
    pub fn as_user(&self, user: &str, role: Option<&str>) -> String {
        if let Some(role) = role {
            self.manage(&format!("create rolebinding {user} --clusterrole={role} --user={user}"));
            eventually("the role to take effect", || {
                self.kubectl("lab/kubeconfig", &format!("auth can-i list bmh --as={user}"), "").succeeded()
            });
        }
        let mut config = self.kubeconfig();
        config["users"][0]["user"]["as"] = user.into();
        fs::write(self.path(user), config.to_string()).unwrap();
        format!("--kubeconfig {user}")
    }

    /// The flag that logs in as a service account, with a token of its own. The kubeconfig has the account's name.
    pub fn as_account(&self, name: &str, role: Option<&str>) -> String {
        if let Some(role) = role {
            self.manage(&format!("create serviceaccount {name}"));
            self.manage(&format!(
                "create rolebinding {name} --clusterrole={role} --serviceaccount=fleet:{name}"
            ));
        }
        let mut config = self.kubeconfig();
        config["users"][0]["user"] =
            json!({"token": self.manage(&format!("create token {name}")).stdout.trim()});
        fs::write(self.path(name), config.to_string()).unwrap();
        eventually("the role to take effect", || self.kubectl(name, "auth can-i list bmh", "").succeeded());
        format!("--kubeconfig {name}")
    }

    pub fn kubeconfig(&self) -> Value {
        self.manage("config view --raw -o json").json()
    }

    /// Takes the first step out of a plan, as only an admin who removes the policy can.
    pub fn tamper_with(&self, plan: &str) {
        self.manage("delete validatingadmissionpolicybinding quorate-plans --ignore-not-found");
        let patch = format!(
            r#"patch quorateplan {plan} --type=json -p [{{"op":"remove","path":"/spec/content/steps/0"}}]"#
        );
        eventually("the policy to lapse", || self.kubectl("lab/kubeconfig", &patch, "").succeeded());
    }

    #[track_caller]
    pub fn propose(&self, command: &str) -> String {
        self.json(&format!("{command} --propose"))["name"].as_str().unwrap().to_owned()
    }

    /// Writes a ConfigMap through each of `hosts`' API servers, and reads it back through all of them.
    #[track_caller]
    pub fn write_and_read(&self, cluster: &str, hosts: &[&str], value: &str) {
        fs::write(self.path("admin"), self.run(&format!("kubeconfig {cluster}")).exits(0).stdout).unwrap();
        let through = |host: &str, arguments: &str, input: &str| {
            self.kubectl("admin", &format!("--context {cluster}-{host} {arguments}"), input)
        };
        for writer in hosts {
            let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": writer}, "data": {"value": value}});
            eventually("a write", || {
                through(writer, "apply --validate=false -f -", &object.to_string()).succeeded()
            });
            for reader in hosts {
                let read = eventually("a read", || {
                    through(reader, &format!("get configmap {writer} -o json"), "").succeeded()
                });
                assert_eq!(read.json()["data"]["value"], value);
            }
        }
    }

    #[track_caller]
    pub fn await_healthy(&self, cluster: &str) {
        eventually("a healthy cluster", || self.run(&format!("status {cluster}")).succeeded());
    }

    /// The version of every object in the lab's namespace that Quorate could write.
    pub fn objects(&self) -> BTreeMap<String, Value> {
        let all =
            self.manage("get bmh,quorateclusters,quorateplans,quoratechunks,secrets,leases -o json").json();
        let entry = |item: &Value| {
            (
                format!("{}/{}", item["kind"], item["metadata"]["name"]),
                item["metadata"]["resourceVersion"].clone(),
            )
        };
        items(&all["items"]).iter().map(entry).collect()
    }

    /// The objects, and when each file that Quorate manages on a host was last written.
    pub fn state(&self) -> BTreeMap<String, Value> {
        let mut state = self.objects();
        for path in self.files_and_links() {
            let name = path.strip_prefix(self.home.path()).unwrap().display().to_string();
            if !name.contains("/var/log/") && !name.contains("/etcd/member/") {
                state.insert(
                    name,
                    format!("{:?}", path.symlink_metadata().unwrap().modified().unwrap()).into(),
                );
            }
        }
        state
    }

    /// Leaves out the links that hold a host's epochs, which lead nowhere.
    pub fn files(&self) -> Vec<PathBuf> {
        self.files_and_links().into_iter().filter(|path| !path.is_symlink()).collect()
    }

    fn files_and_links(&self) -> Vec<PathBuf> {
        let (mut files, mut dirs) = (Vec::new(), vec![self.path("lab")]);
        while let Some(dir) = dirs.pop() {
            for path in dir.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
                if path.is_dir() { dirs.push(path) } else { files.push(path) }
            }
        }
        files
    }

    /// The processes whose command lines name `folder` of this home.
    pub fn processes(&self, folder: &str) -> Vec<PathBuf> {
        let folder = self.path(folder).display().to_string();
        let names_it = |process: &PathBuf| {
            fs::read(process.join("cmdline"))
                .is_ok_and(|line| String::from_utf8_lossy(&line).contains(&folder))
        };
        fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path()).filter(names_it).collect()
    }

    /// Kills one service of a host, and whatever would restart it. The host stays up.
    pub fn kill_service(&self, host: &str, service: &str) {
        self.signal_service(host, service, Signal::KILL);
    }

    pub fn signal_service(&self, host: &str, service: &str, signal: Signal) {
        let running = fs::read(self.path(&format!("lab/hosts/{host}/run/{service}.json"))).unwrap();
        let group = serde_json::from_slice::<Value>(&running).unwrap()["group"].as_i64().unwrap();
        kill_process_group(Pid::from_raw(group.try_into().unwrap()).unwrap(), signal).unwrap();
    }

    pub fn address(&self, host: &str) -> String {
        self.manage(&format!("get bmh {host} -o jsonpath={{.status.hardware.nics[0].ip}}")).stdout
    }

    /// An HTTPS request, with the client certificate `identity` from lab-01's PKI folder or with none.
    pub fn https(
        &self,
        url: &str,
        identity: Option<&str>,
        body: Option<Value>,
    ) -> Result<(u16, String), reqwest::Error> {
        let pem =
            |name: &str| fs::read(self.path(&format!("lab/hosts/lab-01/etc/kubernetes/pki/{name}"))).unwrap();
        let roots = ["ca.crt", "etcd/ca.crt"].map(|name| reqwest::Certificate::from_pem(&pem(name)).unwrap());
        let mut client = reqwest::Client::builder()
            .no_proxy()
            .http1_only()
            .tls_certs_only(roots)
            .timeout(std::time::Duration::from_secs(20));
        if let Some(name) = identity {
            client = client.identity(
                reqwest::Identity::from_pem(
                    &[pem(&format!("{name}.key")), pem(&format!("{name}.crt"))].concat(),
                )
                .unwrap(),
            );
        }
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            let client = client.build()?;
            let response = body
                .map_or_else(|| client.get(url), |body| client.post(url).body(body.to_string()))
                .send()
                .await?;
            Ok((response.status().as_u16(), response.text().await?))
        })
    }

    /// Asks etcd through its JSON gateway, which shares no code with Quorate's gRPC client.
    pub fn etcd(&self, call: &str, request: Value) -> Result<Value, String> {
        let url = format!("https://{}:2379/v3/{call}", self.address("lab-01"));
        match self
            .https(&url, Some("etcd/healthcheck-client"), Some(request))
            .map_err(|error| format!("{error:?}"))?
        {
            (200, text) => Ok(serde_json::from_str(&text).unwrap()),
            (_, text) => Err(text),
        }
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        let stop = self.path("embedded/embedded.json").exists().then(|| self.run("embedded stop"));
        let down = self.run("lab down");
        if !std::thread::panicking() {
            stop.map(|stop| stop.exits(0));
            assert_eq!(
                self.processes("embedded/"),
                Vec::<PathBuf>::new(),
                "the embedded API is still running"
            );
            down.exits(0);
            assert_eq!(self.processes("lab/"), Vec::<PathBuf>::new(), "`lab down` left processes behind");
            assert!(!self.path("lab").exists());
        }
    }
}
