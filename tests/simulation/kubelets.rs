//! The control plane of a built cluster, and the kubelets that report to it. They run no pods.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::disk::{Condition, Flaw};
use super::fleet::Number;
use super::store::{Reply, Request, key, refusal};
use super::world::World;
use crate::drivers::kube::Kind;
use crate::hostconf::node::{BOOTSTRAP_KUBECONFIG, CA_CERTIFICATE};
use crate::model::host::installed::KUBELET_CLIENT;
use crate::model::ids::Uid;
use crate::model::program::Program;
use crate::parse::object::{namespace_and_name, text};

impl World {
    /// `None` for a call that is never answered.
    pub fn call_kubernetes(&mut self, number: Number, program: Program, request: &Request) -> Option<Reply> {
        let host = Some(&self.hosts[&number]).filter(|host| host.answers())?;
        // The only certificate that anyone revokes here is the API server's.
        let etcd = host.services.get(&Program::Etcd);
        let is_revoked =
            etcd.is_some_and(|etcd| etcd.definition.arguments.concat().contains("--client-crl-file="));
        if !host.runs(program) || (program == Program::KubeApiserver && (is_revoked || !self.serves(number)))
        {
            return Some(refusal(503, "it is not ready", &request.key));
        }
        let (uid, (plural, _, name)) = (host.cluster_uid()?.clone(), &request.key);
        let store = self.workloads.entry(uid.clone()).or_default();
        if [Kind::NODE.plural, Kind::LEASE.plural].contains(&plural.as_str()) && !request.writes() {
            let known = || store.all(Kind::NODE).map(|node| namespace_and_name(node).1).collect();
            for name in if name.is_empty() { known() } else { vec![name.clone()] } {
                self.report(&uid, Number::named(number.0, &name));
            }
        }
        Some(self.workloads.get_mut(&uid)?.serve(request))
    }

    /// Brings a Node up to date, which is put off until someone looks.
    pub fn report(&mut self, cluster: &Uid, number: Number) {
        let (beat, name) = (Timestamp::now() + self.now(), number.name());
        let (store, host) = (self.workloads.get_mut(cluster).unwrap(), self.hosts.get_mut(&number).unwrap());
        let runs = host.runs(Program::Kubelet)
            && host.condition == Condition::Sound
            && host.owner.as_ref() == Some(cluster);
        if runs && !host.files.contains_key(KUBELET_CLIENT) {
            let config: Value = serde_json::from_str(&host.files[BOOTSTRAP_KUBECONFIG].text).unwrap();
            let token = format!("bootstrap-token-{}", &text(&config["users"][0]["user"]["token"])[..6]);
            if store.get(&key(Kind::SECRET, "kube-system", &token)).is_some() {
                // Any certificate that is valid will do.
                let valid = host.files[CA_CERTIFICATE].clone();
                host.files.insert(KUBELET_CLIENT.to_owned(), valid);
            }
        }
        let is_known = store.get(&key(Kind::NODE, "", &name)).is_some();
        let is_barred =
            store.get(&key(Kind::POLICY_BINDING, "", &format!("quorate-removed-{name}"))).is_some();
        let status = if runs && host.files.contains_key(KUBELET_CLIENT) && (is_known || !is_barred) {
            store.put(Kind::LEASE, json!({"metadata": {"namespace": "kube-node-lease", "name": name}, "spec": {"renewTime": beat}}));
            let version = host.services[&Program::Kubelet].definition.version;
            let ready =
                if host.ails(Flaw::NewKubeletIsNotReady, Program::Kubelet) { "False" } else { "True" };
            json!({"conditions": [{"type": "Ready", "status": ready}], "nodeInfo": {"kubeletVersion": version, "bootID": host.patching.boot_id()}})
        } else if is_known {
            json!({"conditions": [{"type": "Ready", "status": "Unknown"}]})
        } else {
            return;
        };
        store.put(Kind::NODE, json!({"metadata": {"name": name}, "status": status}));
    }
}
