//! The flags that name an etcd or its volumes directly. The console takes them too.

use std::env;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::builder::NonEmptyStringValueParser;
use clap::{ArgGroup, Args};

use crate::drivers::etcd::{Endpoints, TlsFiles};
use crate::drivers::gce::{self, Compute};
use crate::drivers::ssh::Ssh;
use crate::engine::Error;
use crate::engine::observe::discovery::{Search, Source};
use crate::model::host::ssh::Login;

#[derive(Args)]
#[command(next_help_heading = "Any etcd")]
pub struct EndpointArgs {
    /// The members to ask, separated by commas
    #[arg(long, value_name = "URLS", value_delimiter = ',')]
    pub endpoints: Vec<String>,
    /// The CA that signed their certificates [default: ETCDCTL_CACERT]
    #[arg(long, value_name = "FILE")]
    cacert: Option<PathBuf>,
    /// The client certificate [default: ETCDCTL_CERT]
    #[arg(long, value_name = "FILE")]
    cert: Option<PathBuf>,
    /// Its key [default: ETCDCTL_KEY]
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    /// Also ask every other member, at the address that it advertises
    #[arg(long)]
    all_members: bool,
    /// Reach a kubeadm cluster's etcd through this control-plane host, with the certificates there
    #[arg(long, value_name = "HOST", value_parser = login)]
    #[arg(conflicts_with_all = ["endpoints", "cacert", "cert", "key"])]
    ssh: Option<Login>,
}

fn login(text: &str) -> Result<Login, &'static str> {
    text.parse().ok().filter(|login: &Login| login.host().is_some()).ok_or("give [USER@]HOST[:PORT]")
}

fn etcdctl(setting: &str) -> Option<String> {
    env::var(format!("ETCDCTL_{setting}")).ok().filter(|value| !value.is_empty())
}

impl EndpointArgs {
    /// For a command that was given nothing else to look at.
    pub fn or_from_environment(mut self) -> Self {
        if self.endpoints.is_empty()
            && let Some(listed) = etcdctl("ENDPOINTS")
        {
            self.endpoints = listed.split(',').map(str::to_owned).collect();
        }
        self
    }

    /// `None` if no endpoint is named.
    pub async fn open(&self, ssh: &Ssh) -> Result<Option<Endpoints>> {
        if let Some(login) = &self.ssh {
            let advice =
                |error| Error::Failed(format!("{error}. Check that `ssh` reaches it, and that it runs etcd"));
            let endpoints = Endpoints::over_ssh(&login.to_string(), ssh.named(login.clone())).await;
            return Ok(Some(endpoints.map_err(advice)?));
        }
        if self.endpoints.is_empty() {
            if self.cacert.is_some() || self.cert.is_some() || self.key.is_some() || self.all_members {
                let why = "--cacert, --cert, --key and --all-members go with --endpoints";
                bail!(Error::BadInput(why.into()));
            }
            return Ok(None);
        }
        let file =
            |flag: &Option<PathBuf>, setting| flag.clone().or_else(|| etcdctl(setting).map(PathBuf::from));
        let (certificate, key) = (file(&self.cert, "CERT"), file(&self.key, "KEY"));
        if certificate.is_some() != key.is_some() {
            bail!(Error::BadInput("a client certificate takes both --cert and --key".into()));
        }
        let files = TlsFiles { ca: file(&self.cacert, "CACERT"), client: certificate.zip(key) };
        Ok(Some(Endpoints::new(&self.endpoints, &files, self.all_members).map_err(Error::BadInput)?))
    }
}

#[derive(Args)]
#[command(next_help_heading = "kOps volumes")]
#[command(group(ArgGroup::new("listing").args(["gce_project", "volumes"]).requires("cluster")))]
pub struct SearchArgs {
    /// The kOps cluster's name, such as prod.example.com
    #[arg(long, value_name = "NAME", requires = "listing", value_parser = NonEmptyStringValueParser::new())]
    pub cluster: Option<String>,
    /// A saved `gcloud compute disks list` or `aws ec2 describe-volumes`, or - for standard input
    #[arg(long, value_name = "FILE")]
    volumes: Option<PathBuf>,
    /// The Google Cloud project whose disks are listed
    #[arg(long, value_name = "PROJECT", requires = "region", value_parser = google_name)]
    gce_project: Option<String>,
    /// Its region, such as us-central1
    #[arg(long, requires = "gce_project", value_parser = google_name)]
    region: Option<String>,
    /// How long each zone has to answer [default: 30]
    #[arg(long, value_name = "SECONDS", requires = "gce_project", value_parser = clap::value_parser!(u64).range(1..=3600))]
    timeout: Option<u64>,
    /// Where the Compute API is
    #[arg(long, value_name = "URL", env = "CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE")]
    #[arg(hide_env_values = true)]
    gce_endpoint: Option<String>,
}

fn google_name(text: &str) -> Result<String, &'static str> {
    let valid = text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-.:".contains(c));
    valid.then(|| text.to_owned()).ok_or("give its id, of letters, digits and dashes")
}

impl SearchArgs {
    /// `None` if no listing is named. A file is read now, and a cloud is not yet contacted.
    pub async fn open(&self) -> Result<Option<Search>, Error> {
        let source = match (&self.volumes, self.gce_project.as_ref().zip(self.region.as_ref())) {
            (Some(file), _) => Source::file(file).await?,
            (_, Some((project, region))) => {
                let endpoint =
                    self.gce_endpoint.as_deref().filter(|url| !url.is_empty()).unwrap_or(gce::ENDPOINT);
                let timeout = Duration::from_secs(self.timeout.unwrap_or(30));
                Source::Gce(Box::new(Compute::new(endpoint, project, region, timeout)?))
            }
            _ => return Ok(None),
        };
        Ok(self.cluster.clone().map(|cluster| Search { cluster, source }))
    }
}
