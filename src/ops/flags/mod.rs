//! The flags that several commands share.

pub mod names;
pub mod outside;

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::FalseyValueParser;
use clap::{Arg, Args, ValueEnum};

use self::names::{duration, label, target, target_name};
use self::outside::{EndpointArgs, SearchArgs};
use super::frontend::Consent;
use super::tree::Uses;
use crate::drivers::artifacts::{ETCD_RELEASES, HELM_RELEASES, KUBERNETES_RELEASES, RUNTIME_RELEASES};
use crate::drivers::deadline::USUAL_STEP_SECONDS;
use crate::model::plan::options::PlanOptions;

const API: &str = "API";
const SSH: &str = "SSH";
const TIMING: &str = "Timing";
const BINARIES: &str = "Binaries";
const BACKUPS: &str = "Backups";
const TARGETS: &str = "Targets";

/// Whether one of the flags in [`Global`] matters to a command.
pub fn is_used(flag: &Arg, uses: &[Uses]) -> bool {
    uses.contains(&match flag.get_help_heading() {
        _ if flag.get_id() == "all_namespaces" => Uses::Lists,
        Some(API) => Uses::Api,
        Some(SSH) => Uses::Ssh,
        Some(TIMING) => Uses::Timing,
        Some(BINARIES) => Uses::Binaries,
        Some(BACKUPS) => Uses::Backups,
        Some(TARGETS) => Uses::Targets,
        _ => return true,
    })
}

#[derive(Args, Clone)]
#[command(next_help_heading = "General")]
pub struct Global {
    /// The management API's kubeconfig
    #[arg(long, global = true, help_heading = API, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// A kubeconfig context, or embedded, or lab
    #[arg(long, global = true, help_heading = API, value_name = "NAME")]
    pub context: Option<String>,
    /// The namespace [default: the context's]
    #[arg(short, long, global = true, help_heading = API, value_name = "NAME", value_parser = label)]
    pub namespace: Option<String>,
    /// Cover all namespaces
    #[arg(short = 'A', long, global = true, help_heading = API)]
    pub all_namespaces: bool,
    /// Refuse every write
    #[arg(long, global = true, env = "QUORATE_READ_ONLY", value_parser = FalseyValueParser::new())]
    pub read_only: bool,
    /// Print results as text or json
    #[arg(short, long, global = true, default_value = "text", hide_possible_values = true)]
    pub output: Format,
    /// Log calls and plan steps to standard error
    #[arg(short, long, global = true)]
    pub verbose: bool,
    /// An ssh_config to use instead of yours and the system's
    #[arg(long, global = true, help_heading = SSH, env = "QUORATE_SSH_CONFIG", value_name = "FILE")]
    pub ssh_config: Option<PathBuf>,
    /// How long a step waits for a service to start. Raising it also gives each call to a host or API longer
    #[arg(long, global = true, help_heading = TIMING, value_name = "SECONDS")]
    #[arg(default_value_t = USUAL_STEP_SECONDS, value_parser = clap::value_parser!(u64).range(1..=86_400))]
    pub step_timeout: u64,
    /// How long a new plan may wait to be approved and started, up to 30d
    #[arg(long, global = true, help_heading = TIMING, value_name = "TIME", default_value = "24h")]
    #[arg(value_parser = |text: &str| duration(text, 30))]
    pub expires_in: Duration,
    /// Run the plan now, although its cluster's maintenance window is closed
    #[arg(long, global = true, help_heading = TIMING)]
    pub ignore_window: bool,
    /// A folder to search first for the binaries of etcd, Kubernetes and Helm, and for image archives
    #[arg(long, global = true, help_heading = BINARIES, env = "QUORATE_BINARIES", value_name = "DIR")]
    pub binaries: Option<PathBuf>,
    /// Where to download Kubernetes from
    #[arg(long, global = true, help_heading = BINARIES, env = "QUORATE_KUBERNETES_RELEASES")]
    #[arg(value_name = "URL", default_value = KUBERNETES_RELEASES, hide_env_values = true)]
    pub kubernetes_releases: String,
    /// Where to download etcd from
    #[arg(long, global = true, help_heading = BINARIES, env = "QUORATE_ETCD_RELEASES")]
    #[arg(value_name = "URL", default_value = ETCD_RELEASES, hide_env_values = true)]
    pub etcd_releases: String,
    /// Where to download containerd, runc and the CNI plugins from
    #[arg(long, global = true, help_heading = BINARIES, env = "QUORATE_RUNTIME_RELEASES")]
    #[arg(value_name = "URL", default_value = RUNTIME_RELEASES, hide_env_values = true)]
    pub runtime_releases: String,
    /// Where to download Helm from
    #[arg(long, global = true, help_heading = BINARIES, env = "QUORATE_HELM_RELEASES")]
    #[arg(value_name = "URL", default_value = HELM_RELEASES, hide_env_values = true)]
    pub helm_releases: String,
    /// The folder or s3://BUCKET/PREFIX to write backups to and search first [default: the spec's, then the home]
    #[arg(long, global = true, help_heading = BACKUPS, env = "QUORATE_BACKUPS")]
    #[arg(value_name = "STORE", hide_env_values = true)]
    pub backups: Option<String>,
    /// Encrypt and open backups with the passphrase in this file [default: QUORATE_BACKUP_PASSPHRASE]
    #[arg(long, global = true, help_heading = BACKUPS, value_name = "FILE")]
    pub backup_passphrase_file: Option<PathBuf>,
    /// Install a file's components in this Quorate cluster
    #[arg(long, global = true, help_heading = TARGETS, value_name = "NAME", value_parser = label)]
    #[arg(conflicts_with_all = ["target_secret", "target_context"])]
    pub target_cluster: Option<String>,
    /// Install them in the cluster whose kubeconfig is in this Secret
    #[arg(long, global = true, help_heading = TARGETS, value_name = "NAME", value_parser = target_name)]
    #[arg(conflicts_with = "target_context")]
    pub target_secret: Option<String>,
    /// Install them in this context. Its credentials are not stored, so whoever runs the plan uses their own
    #[arg(long, global = true, help_heading = TARGETS, value_name = "NAME")]
    pub target_context: Option<String>,
    /// The kubeconfig that has that context [default: --kubeconfig, KUBECONFIG, ~/.kube/config]
    #[arg(long, global = true, help_heading = TARGETS, value_name = "FILE")]
    pub target_kubeconfig: Option<PathBuf>,
    /// Use this copy of Karmada's crds.tar.gz instead of downloading it
    #[arg(long, global = true, help_heading = TARGETS, value_name = "FILE")]
    pub karmada_crds: Option<PathBuf>,
}

impl Global {
    pub fn is_json(&self) -> bool {
        self.output == Format::Json
    }
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Text,
    Json,
}

#[derive(Args)]
pub struct ConsoleFlags {
    /// Open the console on a cluster file
    #[arg(short, long, value_name = "FILE")]
    pub file: Option<PathBuf>,
    /// Open the console on saved hosts, with no API
    #[arg(long, value_name = "FILE")]
    pub hosts: Vec<PathBuf>,
    /// dark, light, high-contrast, monochrome or your own
    #[arg(long, value_name = "NAME")]
    pub theme: Option<String>,
    #[command(flatten)]
    pub endpoints: EndpointArgs,
    #[command(flatten)]
    pub search: SearchArgs,
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct Target {
    /// A stored cluster, sipcluster/NAME, components/NAME or karmada/NAME
    #[arg(value_parser = target, help_heading = "Subject")]
    pub name: Option<String>,
    /// A QuorateCluster, QuorateComponents, SIPCluster or Karmada file, or - for standard input
    #[arg(short, long, value_name = "FILE", help_heading = "Subject")]
    pub file: Option<PathBuf>,
}

#[derive(Args, Clone)]
pub struct Overrides {
    /// Release this host without resetting it, because it cannot be reached
    #[arg(long, value_name = "HOST", value_parser = target_name, help_heading = "Overrides")]
    abandon: Vec<String>,
    /// Let this plan put more hosts in one failure domain than maxPerDomain allows
    #[arg(long, help_heading = "Overrides")]
    relax_spread: bool,
    /// Change or restart etcd's members even if the backup before that fails
    #[arg(long, help_heading = "Overrides")]
    waive_backup: bool,
}

impl From<Overrides> for PlanOptions {
    fn from(Overrides { abandon, relax_spread, waive_backup }: Overrides) -> Self {
        Self { abandoned: abandon.into_iter().collect(), relax_spread, waive_backup, ..Self::default() }
    }
}

#[derive(Args, Default)]
pub struct Approval {
    /// Approve without being asked
    #[arg(short, long, help_heading = "Approval")]
    yes: bool,
    /// Only queue the plan, for others to approve
    #[arg(long, conflicts_with = "yes", help_heading = "Approval")]
    pub propose: bool,
    /// The cluster's name, to approve a plan that destroys data
    #[arg(long, value_name = "NAME", help_heading = "Approval")]
    confirm: Option<String>,
}

impl From<Approval> for Consent {
    fn from(Approval { yes, propose, confirm }: Approval) -> Self {
        Self { yes, propose, confirm: Vec::from_iter(confirm), ..Self::default() }
    }
}
