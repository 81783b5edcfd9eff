//! The certificates, kubeconfigs and keys of one control-plane host, in kubeadm's layout.

use std::net::IpAddr;
use std::time::Duration;

use rcgen::KeyPair;
use secrecy::ExposeSecret;
use serde_json::json;

use super::{ADMIN_GROUP, ADMIN_USER, Keys, Leaf, MASTERS_GROUP, Result};
use crate::drivers::machine::HostFile;
use crate::hostconf::kubeconfig::{Credential, Kubeconfig, https};
use crate::hostconf::node::{NODES_GROUP, PROXY_KUBECONFIG, user_of};
use crate::hostconf::services::{certified_names, own_names};
use crate::model::host::installed::{KUBELET_SERVING, issue_record, issued_with};
use crate::model::host::machine::{API_PORT, CONFIG_DIR, CONFIG_STAMP};
use crate::model::ids::Digest;
use crate::model::program::Program;

/// A control-plane host that certificates are for.
pub struct Holder<'a> {
    pub name: &'a str,
    pub address: IpAddr,
    /// What else its API server answers to.
    pub api_names: &'a [String],
    pub life: Duration,
}

/// Lists the checksums of a program's files, so that an edit can be detected without reading any key.
fn record(program: Option<Program>, files: &[HostFile]) -> HostFile {
    let own = files.iter().filter(|file| issued_with(&file.path) == program);
    let lines = own.map(|file| format!("{}  {}\n", Digest::of(file.contents.as_bytes()), file.path));
    HostFile::new(issue_record(program), lines.collect::<String>())
}

impl Keys {
    /// All that a control plane needs, with the stamp last.
    pub fn host_files(&self, holder: &Holder) -> Result<Vec<HostFile>> {
        let mut files = self.credentials(holder)?;
        let records = Program::CONTROL_PLANE.map(Some).into_iter().chain([None]);
        let records: Vec<HostFile> = records.map(|program| record(program, &files)).collect();
        files.extend(records);
        files.push(HostFile::new(format!("{CONFIG_DIR}/{CONFIG_STAMP}"), ""));
        Ok(files)
    }

    /// The credentials of one program.
    pub fn files_of(&self, program: Program, holder: &Holder) -> Result<Vec<HostFile>> {
        let mut files = self.credentials(holder)?;
        files.retain(|file| issued_with(&file.path) == Some(program));
        files.push(record(Some(program), &files));
        Ok(files)
    }

    fn credentials(&self, holder: &Holder) -> Result<Vec<HostFile>> {
        let mut files = Vec::new();
        let mut add =
            |path: &str, contents: &str| files.push(HostFile::new(format!("{CONFIG_DIR}/{path}"), contents));

        for (path, credential) in self.leaves(holder)? {
            add(&format!("pki/{path}.crt"), &credential.certificate);
            add(&format!("pki/{path}.key"), credential.key.expose_secret());
        }
        // The controller manager signs with the cluster CA. Nothing on a host needs the other two keys.
        add("pki/ca.key", self.cluster_ca.0.key.expose_secret());
        add("pki/ca.crt", self.cluster_ca.certificate());
        add("pki/etcd/ca.crt", self.etcd.certificate());
        add("pki/front-proxy-ca.crt", self.front_proxy.certificate());
        add("pki/sa.key", self.service_account.expose_secret());
        add("pki/sa.pub", &KeyPair::from_pem(self.service_account.expose_secret())?.public_key_pem());
        add("encryption.yaml", &self.encryption_config());

        for (path, user, group) in [
            ("admin.conf", ADMIN_USER, Some(ADMIN_GROUP)),
            ("super-admin.conf", "kubernetes-super-admin", Some(MASTERS_GROUP)),
            ("controller-manager.conf", "system:kube-controller-manager", None),
            ("scheduler.conf", "system:kube-scheduler", None),
        ] {
            let context = (holder.name.to_owned(), https(holder.address, API_PORT));
            add(path, &self.kubeconfig(context, &Leaf::client(user, group), holder.life)?);
        }
        Ok(files)
    }

    /// Kubernetes binds this user to what kube-proxy needs.
    pub fn proxy_files(&self, server: String, life: Duration) -> Result<Vec<HostFile>> {
        let config =
            self.kubeconfig(("default".into(), server), &Leaf::client("system:kube-proxy", None), life)?;
        let mut files = vec![HostFile::new(PROXY_KUBECONFIG, config)];
        files.push(record(Some(Program::KubeProxy), &files));
        Ok(files)
    }

    /// A serving certificate for exactly the names that the kubelet would request, so it keeps it until rotation.
    pub fn kubelet_files(&self, name: &str, address: IpAddr, life: Duration) -> Result<Vec<HostFile>> {
        let names = &[name.to_owned(), address.to_string()];
        let leaf = Leaf { user: &user_of(name), group: Some(NODES_GROUP), names, client: false };
        let Credential { certificate, key } = self.cluster_ca.issue(&leaf, life)?;
        let key = HostFile::new(KUBELET_SERVING.replace(".crt", ".key"), key.expose_secret());
        let mut files = vec![key, HostFile::new(KUBELET_SERVING, certificate)];
        files.push(record(Some(Program::Kubelet), &files));
        Ok(files)
    }

    fn kubeconfig(&self, context: (String, String), leaf: &Leaf, life: Duration) -> Result<String> {
        let (ca, credential) = (self.cluster_ca.certificate(), &self.cluster_ca.issue(leaf, life)?);
        let contexts = vec![context];
        let config = Kubeconfig { contexts, namespace: "default", ca, user: leaf.user, credential };
        Ok(config.render().expose_secret().to_owned())
    }

    fn leaves(&self, holder: &Holder) -> Result<Vec<(&'static str, Credential)>> {
        let own = own_names(holder.name, holder.address);
        let api_names = certified_names(holder.name, holder.address, holder.api_names);
        let kubelet_client = Leaf::client("kube-apiserver-kubelet-client", Some(ADMIN_GROUP));
        let server = |user, names, client| Leaf { user, group: None, names, client };
        [
            ("apiserver", &self.cluster_ca, server("kube-apiserver", &api_names, false)),
            ("controllers", &self.cluster_ca, server("kube-controllers", &own, false)),
            ("apiserver-kubelet-client", &self.cluster_ca, kubelet_client),
            ("apiserver-etcd-client", &self.etcd, Leaf::client("kube-apiserver-etcd-client", None)),
            ("etcd/server", &self.etcd, server("kube-etcd", &own, true)),
            ("etcd/peer", &self.etcd, server("kube-etcd-peer", &own, true)),
            ("etcd/healthcheck-client", &self.etcd, Leaf::client("kube-etcd-healthcheck-client", None)),
            ("front-proxy-client", &self.front_proxy, Leaf::client("front-proxy-client", None)),
        ]
        .into_iter()
        .map(|(path, ca, leaf)| Ok((path, ca.issue(&leaf, holder.life)?)))
        .collect()
    }

    fn encryption_config(&self) -> String {
        let secretbox =
            json!({"secretbox": {"keys": [{"name": "key1", "secret": self.encryption.expose_secret()}]}});
        json!({
            "apiVersion": "apiserver.config.k8s.io/v1",
            "kind": "EncryptionConfiguration",
            "resources": [{"resources": ["secrets"], "providers": [secretbox]}],
        })
        .to_string()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use x509_parser::pem::parse_x509_pem;

    use super::*;
    use crate::drivers::pki::LEAF_LIFE;
    use crate::model::host::installed::{ISSUED_DIR, credential_paths};
    use crate::model::host::machine::CONFIG_FILES;

    fn files(keys: &Keys) -> BTreeMap<String, String> {
        let holder =
            Holder { name: "a", address: "192.0.2.1".parse().unwrap(), api_names: &[], life: LEAF_LIFE };
        let mut files = keys.host_files(&holder).unwrap();
        assert!(files.pop().unwrap().path.ends_with(CONFIG_STAMP));
        files.retain(|file| !file.path.starts_with(ISSUED_DIR));
        let is_watched = |file: &HostFile| credential_paths().contains(&file.path);
        assert!(files.iter().all(is_watched), "an edit to each would show");
        files.into_iter().map(|file| (file.path[CONFIG_DIR.len() + 1..].to_owned(), file.contents)).collect()
    }

    #[test]
    fn the_files_are_those_that_a_host_is_checked_for() {
        let mut expected = CONFIG_FILES[..CONFIG_FILES.len() - 1].to_vec();
        expected.sort_unstable();
        assert_eq!(Vec::from_iter(files(&Keys::generate().unwrap()).into_keys()), expected);
    }

    #[test]
    fn each_leaf_comes_from_its_own_ca_and_is_backdated() {
        let stored = Keys::generate().unwrap().expose();
        let files = files(&Keys::from_entries(&stored).unwrap());
        assert_eq!(files["pki/ca.crt"], stored["ca.crt"]);
        for (leaf, issuer) in [
            ("apiserver", "CN=kubernetes"),
            ("apiserver-etcd-client", "CN=etcd-ca"),
            ("etcd/peer", "CN=etcd-ca"),
            ("front-proxy-client", "CN=front-proxy-ca"),
        ] {
            let (_, pem) = parse_x509_pem(files[&format!("pki/{leaf}.crt")].as_bytes()).unwrap();
            let certificate = pem.parse_x509().unwrap();
            assert_eq!(certificate.issuer().to_string(), issuer);
            let latest = jiff::Timestamp::now().as_second() - 300;
            assert!(certificate.validity().not_before.timestamp() <= latest);
            assert!(!certificate.is_ca());
            assert_eq!(certificate.public_key().parsed().unwrap().key_size(), 256);
        }
    }

    #[test]
    fn debug_output_holds_no_key() {
        let keys = Keys::generate().unwrap();
        let shown = format!("{keys:?}");
        assert!(!shown.contains("PRIVATE KEY") && !shown.contains(keys.encryption.expose_secret()));
    }
}
