//! A cluster's CAs, and the certificates that they issue.

mod host_files;
pub mod issue;
pub mod served;

use std::collections::BTreeMap;
use std::time::Duration;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyPair, KeyUsagePurpose,
};
use secrecy::{ExposeSecret, SecretString};
use time::OffsetDateTime;

pub use self::host_files::Holder;
use crate::hostconf::kubeconfig::Credential;
use crate::model::certificates::Certificate;
use crate::model::ids::Digest;
use crate::parse::certificate;

const DAY: Duration = Duration::from_hours(24);
const CA_LIFE: Duration = DAY.saturating_mul(3650);
pub const LEAF_LIFE: Duration = DAY.saturating_mul(365);
/// So that a host whose clock is a little behind accepts a fresh certificate.
const BACKDATE: Duration = Duration::from_mins(5);

/// Bound to `cluster-admin` by RBAC. Unlike `system:masters`, that binding can be taken away.
pub const ADMIN_GROUP: &str = "kubeadm:cluster-admins";
const ADMIN_USER: &str = "kubernetes-admin";
const MASTERS_GROUP: &str = "system:masters";

#[derive(Debug, thiserror::Error)]
pub enum PkiError {
    #[error("a certificate could not be issued: {0}. Check that the cluster's keys are not damaged")]
    Issue(#[from] rcgen::Error),
    #[error("{0} is missing from the cluster's keys. Restore them from a backup")]
    Incomplete(String),
}

type Result<T, E = PkiError> = std::result::Result<T, E>;

pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).expect("the library aborts rather than fail to give random bytes");
    bytes
}

/// Not the library's default, P-384: older Go has no fast code for that, and each API server opens
/// hundreds of connections to etcd as it starts.
fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

#[derive(Clone, Debug)]
pub struct Ca(Credential);

/// The subject of a certificate. With `names` it is a server's, and with `client` a client's.
struct Leaf<'a> {
    user: &'a str,
    group: Option<&'a str>,
    names: &'a [String],
    client: bool,
}

impl<'a> Leaf<'a> {
    fn client(user: &'a str, group: Option<&'a str>) -> Self {
        Self { user, group, names: &[], client: true }
    }
}

fn parameters(leaf: &Leaf, life: Duration) -> Result<CertificateParams, rcgen::Error> {
    let mut params = CertificateParams::new(leaf.names)?;
    params.distinguished_name = DistinguishedName::new();
    if let Some(group) = leaf.group {
        params.distinguished_name.push(DnType::OrganizationName, group);
    }
    params.distinguished_name.push(DnType::CommonName, leaf.user);
    let now = OffsetDateTime::now_utc();
    params.not_before = now - BACKDATE;
    params.not_after = now + life;
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    Ok(params)
}

impl Ca {
    fn generate(name: &str) -> Result<Self> {
        let mut params = parameters(&Leaf::client(name, None), CA_LIFE)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages.push(KeyUsagePurpose::KeyCertSign);
        let key = new_key()?;
        Ok(Self(Credential { certificate: params.self_signed(&key)?.pem(), key: key.serialize_pem().into() }))
    }

    pub fn certificate(&self) -> &str {
        &self.0.certificate
    }

    fn issue(&self, leaf: &Leaf, life: Duration) -> Result<Credential> {
        let mut params = parameters(leaf, life)?;
        params.is_ca = IsCa::ExplicitNoCa;
        params.use_authority_key_identifier_extension = true;
        if !leaf.names.is_empty() {
            params.extended_key_usages.push(ExtendedKeyUsagePurpose::ServerAuth);
        }
        if leaf.client {
            params.extended_key_usages.push(ExtendedKeyUsagePurpose::ClientAuth);
        }
        let issuer =
            Issuer::from_ca_cert_pem(&self.0.certificate, KeyPair::from_pem(self.0.key.expose_secret())?)?;
        let key = new_key()?;
        let certificate = params.signed_by(&key, &issuer)?.pem();
        Ok(Credential { certificate, key: key.serialize_pem().into() })
    }
}

/// Whom a kubeconfig is for. Kubernetes cannot revoke a certificate, so it is good for all of its `life`.
#[derive(Clone, Debug)]
pub struct Person {
    pub user: String,
    pub group: Option<String>,
    pub life: Duration,
}

impl Person {
    pub fn admin() -> Self {
        Self { user: ADMIN_USER.into(), group: Some(ADMIN_GROUP.into()), life: LEAF_LIFE }
    }
}

/// Everything secret that all of a cluster's control-plane hosts share.
#[derive(Clone, Debug)]
pub struct Keys {
    pub cluster_ca: Ca,
    /// It is separate, or every kubelet's certificate would give access to etcd.
    pub etcd: Ca,
    front_proxy: Ca,
    service_account: SecretString,
    encryption: SecretString,
}

impl Keys {
    pub fn generate() -> Result<Self> {
        Ok(Self {
            cluster_ca: Ca::generate("kubernetes")?,
            etcd: Ca::generate("etcd-ca")?,
            front_proxy: Ca::generate("front-proxy-ca")?,
            service_account: new_key()?.serialize_pem().into(),
            encryption: BASE64_STANDARD.encode(random::<32>()).into(),
        })
    }

    /// Tells one cluster's keys from another's, and gives none of them away.
    pub fn fingerprint(&self) -> Digest {
        Digest::of(self.cluster_ca.certificate().as_bytes())
    }

    /// The keys as the entries of a Secret.
    pub fn expose(&self) -> BTreeMap<String, String> {
        let mut entries = BTreeMap::new();
        for (name, ca) in self.named_cas() {
            issue::put(&mut entries, name.trim_end_matches(".crt"), &ca.0);
        }
        entries.insert("sa.key".into(), self.service_account.expose_secret().to_owned());
        entries.insert("encryption.key".into(), self.encryption.expose_secret().to_owned());
        entries
    }

    /// Each line of each key, to be looked for in text that is about to leave.
    pub fn secret_lines(&self) -> Vec<String> {
        let keys = self.expose().into_iter().filter(|(name, _)| name.ends_with(".key"));
        let lines = keys.flat_map(|(_, key)| Vec::from_iter(key.lines().map(str::to_owned)));
        lines.filter(|line| line.len() >= 16 && !line.starts_with("-----")).collect()
    }

    pub fn from_entries(entries: &BTreeMap<String, String>) -> Result<Self> {
        let entry =
            |name: &str| entries.get(name).cloned().ok_or_else(|| PkiError::Incomplete(name.to_owned()));
        let ca = |name| issue::credential(entries, name).map(Ca);
        Ok(Self {
            cluster_ca: ca("ca")?,
            etcd: ca("etcd-ca")?,
            front_proxy: ca("front-proxy-ca")?,
            service_account: entry("sa.key")?.into(),
            encryption: entry("encryption.key")?.into(),
        })
    }

    fn named_cas(&self) -> [(&'static str, &Ca); 3] {
        [("ca.crt", &self.cluster_ca), ("etcd-ca.crt", &self.etcd), ("front-proxy-ca.crt", &self.front_proxy)]
    }

    /// Each CA's certificate, under its name in the Secret.
    pub fn ca_certificates(&self) -> Vec<(&'static str, Option<Certificate>)> {
        self.named_cas().map(|(name, ca)| (name, certificate::in_file(ca.certificate()))).into()
    }

    /// Passes every check without RBAC, so it works before any binding exists.
    pub fn super_admin(&self, user: &str) -> Result<Credential> {
        self.cluster_ca.issue(&Leaf::client(user, Some(MASTERS_GROUP)), LEAF_LIFE)
    }

    pub fn person(&self, Person { user, group, life }: &Person) -> Result<Credential> {
        self.cluster_ca.issue(&Leaf::client(user, group.as_deref()), *life)
    }

    pub fn etcd_client(&self, user: &str) -> Result<Credential> {
        self.etcd.issue(&Leaf::client(user, None), LEAF_LIFE)
    }
}
