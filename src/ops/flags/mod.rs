//! The list of commands, and the flags that several of them share.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::FalseyValueParser;
use clap::{Args, Parser, Subcommand, ValueEnum};

use super::access::AccessCommand;
use super::backups::BackupFlags;
use super::bundle::BundleArgs;
use super::certs::CertsArgs;
use super::components::TargetFlags;
use super::embedded::EmbeddedCommand;
use super::etcd::EtcdCommand;
use super::explain::ExplainArgs;
use super::hosts::HostsCommand;
use super::init::InitArgs;
use super::lab::LabCommand;
use super::log_set::LogSetCommand;
use super::names::{cluster_or_set, digest_prefix, label, object_name, target, target_name};
use super::outside::{EndpointArgs, SearchArgs};
use super::plan::PlanArgs;
use super::power::PowerCommand;
use super::replace::ReplaceArgs;
use super::state::StateCommand;
use crate::drivers::artifacts::{ETCD_RELEASES, KUBERNETES_RELEASES, RUNTIME_RELEASES};
use crate::drivers::deadline::USUAL_STEP_SECONDS;
use crate::drivers::machine::{agent, supervisor};
use crate::engine::requests::{PersonRequest, UpgradeRequest, duration};
use crate::model::plan::options::PlanOptions;
use crate::model::spec::selector::Selector;

const AFTER_HELP: &str = "With no command, the console opens. Each command's --help has examples.

Examples:
  quorate lab  # Try it without any hosts
  quorate bootstrap -f edge.yaml  # Build a cluster, once its plan is approved
  quorate --read-only  # Watch, with every write refused

Exit codes: 0 done, 1 failed, 2 bad usage or input, 3 blocked or refused, 4 waiting for someone else.";

/// Turns bare-metal hosts into highly available Kubernetes clusters.
#[derive(Parser)]
#[command(version, after_help = AFTER_HELP)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Option<Command>,
    #[command(flatten)]
    pub console: ConsoleArgs,
    #[command(flatten)]
    pub global: Global,
}

#[derive(Args, Default)]
pub struct ConsoleArgs {
    /// Open the console on a QuorateCluster or SIPCluster file
    #[arg(short, long, value_name = "FILE")]
    pub file: Option<PathBuf>,
    /// Open the console on saved hosts, and contact nothing
    #[arg(long, value_name = "FILE")]
    pub hosts: Vec<PathBuf>,
    /// dark, light, high-contrast, monochrome, or one of your own [default: QUORATE_THEME, then config.toml]
    #[arg(long, value_name = "NAME")]
    pub theme: Option<String>,
    #[command(flatten)]
    pub endpoints: EndpointArgs,
    #[command(flatten)]
    pub search: SearchArgs,
}

#[derive(Args)]
#[command(next_help_heading = "Options for every command")]
pub struct Global {
    /// The kubeconfig of the management API [default: KUBECONFIG, then the embedded API or the lab, then ~/.kube/config]
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig context to use; embedded and lab name this home's own
    #[arg(long, global = true, value_name = "NAME")]
    pub context: Option<String>,
    /// The namespace [default: the context's]
    #[arg(short, long, global = true, value_parser = label)]
    pub namespace: Option<String>,
    /// List across all namespaces
    #[arg(short = 'A', long, global = true)]
    pub all_namespaces: bool,
    /// Refuse every write
    #[arg(long, global = true, env = "QUORATE_READ_ONLY", value_parser = FalseyValueParser::new())]
    pub read_only: bool,
    /// How to print results
    #[arg(short, long, global = true, default_value = "text")]
    pub output: Format,
    /// A folder to look in first for etcd, the Kubernetes programs and image archives
    #[arg(long, global = true, env = "QUORATE_BINARIES", value_name = "DIR")]
    pub binaries: Option<PathBuf>,
    /// An ssh_config to use in place of your own and the system's
    #[arg(long, global = true, env = "QUORATE_SSH_CONFIG", value_name = "FILE")]
    pub ssh_config: Option<PathBuf>,
    #[command(flatten)]
    pub backups: BackupFlags,
    #[command(flatten)]
    pub targets: TargetFlags,
    /// Where Kubernetes releases are downloaded from
    #[arg(long, global = true, env = "QUORATE_KUBERNETES_RELEASES", value_name = "URL")]
    #[arg(default_value = KUBERNETES_RELEASES, hide_short_help = true, hide_env_values = true)]
    pub kubernetes_releases: String,
    /// Where etcd releases are downloaded from
    #[arg(long, global = true, env = "QUORATE_ETCD_RELEASES", value_name = "URL")]
    #[arg(default_value = ETCD_RELEASES, hide_short_help = true, hide_env_values = true)]
    pub etcd_releases: String,
    /// Where the releases of containerd, runc and the CNI plugins are downloaded from
    #[arg(long, global = true, env = "QUORATE_RUNTIME_RELEASES", value_name = "URL")]
    #[arg(default_value = RUNTIME_RELEASES, hide_short_help = true, hide_env_values = true)]
    pub runtime_releases: String,
    /// How long a step waits for a service to come up. A longer time also gives each call to a host or an API longer
    #[arg(long, global = true, value_name = "SECONDS", default_value_t = USUAL_STEP_SECONDS, hide_short_help = true)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=86_400))]
    pub step_timeout: u64,
    /// How long a new plan may wait for its approvals and its engine, up to 30d
    #[arg(long, global = true, value_name = "TIME", default_value = "24h", value_parser = |text: &str| duration(text, 30), hide_short_help = true)]
    pub expires_in: Duration,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Text,
    Json,
}

#[derive(Subcommand)]
pub enum Command {
    /// Start a lab of twelve hosts on this machine, and open the console on it
    Lab {
        #[command(subcommand)]
        command: Option<LabCommand>,
        /// The console's theme
        #[arg(long, value_name = "NAME")]
        theme: Option<String>,
    },
    /// Install Quorate's CRDs, RBAC roles and admission policy in the management API, or start an embedded one
    Init(InitArgs),
    /// Look at or stop the embedded management API
    Embedded {
        #[command(subcommand)]
        command: EmbeddedCommand,
    },
    /// Let other people use the embedded management API
    Access {
        #[command(subcommand)]
        command: AccessCommand,
    },
    /// Back up or move the management API's state, keys included
    State {
        #[command(subcommand)]
        command: StateCommand,
    },
    /// List hosts, or import some
    #[command(args_conflicts_with_subcommands = true)]
    Hosts {
        #[command(subcommand)]
        command: Option<HostsCommand>,
        /// List the hosts in a file instead, and contact nothing
        #[arg(long, value_name = "FILE")]
        hosts: Vec<PathBuf>,
        /// List only the hosts whose labels match, as in kubectl
        #[arg(short = 'l', long)]
        selector: Option<Selector>,
    },
    /// Say why a host is, or is not, picked
    Explain(ExplainArgs),
    /// Turn a SIPCluster or a Kairos cloud-config into a QuorateCluster
    Convert {
        /// The file, or - for standard input
        file: PathBuf,
        /// The new cluster's name
        #[arg(long, value_parser = label)]
        name: Option<String>,
    },
    /// Run the engine without a screen: propose plans, run approved ones and publish health
    Run {
        /// Where to serve /healthz and /metrics [default: 127.0.0.1:9847, if it is free]
        #[arg(long, value_name = "ADDRESS:PORT")]
        listen: Option<SocketAddr>,
    },
    /// Show what would be done, and change nothing
    Plan(PlanArgs),
    /// Claim hosts and give them roles
    Schedule(ChangeArgs),
    /// Schedule if need be, then build the cluster
    Bootstrap(ChangeArgs),
    /// Do all that brings a cluster to its spec
    Apply(ChangeArgs),
    /// Set a cluster's versions in its spec, and roll it to them
    Upgrade {
        #[arg(value_parser = label)]
        name: String,
        #[command(flatten)]
        versions: UpgradeRequest,
        #[command(flatten)]
        options: OptionArgs,
        #[command(flatten)]
        approval: ApprovalArgs,
    },
    /// Show when each certificate expires, on disk and as served, or renew them; exits with 1 if one needs attention
    Certs(CertsArgs),
    /// Check a whole cluster, and give each finding a remedy; exits with 1 if there is a problem
    Doctor {
        #[arg(value_parser = label)]
        name: String,
        /// Also save state, journals and service logs, without secrets, as a .tar.gz
        #[arg(long, value_name = "FILE")]
        bundle: Option<PathBuf>,
    },
    /// Give a host's place to a standby or a free host; an etcd member is replaced with its quorum kept
    Replace(ReplaceArgs),
    /// Reset and release a cluster's hosts, and delete it; their keys are deleted, and etcd's data is moved aside
    Destroy {
        /// A cluster. components/NAME and karmada/NAME uninstall that set
        #[arg(value_parser = cluster_or_set)]
        name: String,
        /// Also have Metal3 deprovision the hosts that it installed for Quorate; that loses their data, but does not overwrite it
        #[arg(long)]
        deprovision: bool,
        #[command(flatten)]
        options: OptionArgs,
        #[command(flatten)]
        approval: ApprovalArgs,
    },
    /// List plans, or show one with its journal
    Plans {
        #[arg(value_parser = object_name)]
        plan: Option<String>,
        /// Show one step: how it went, and its service's log and command line
        #[arg(long, value_name = "ID", requires = "plan")]
        step: Option<String>,
    },
    /// Have a running plan stop after the steps under way, to be resumed later
    Pause {
        #[arg(value_parser = object_name)]
        plan: String,
    },
    /// End a plan for good, after any steps under way; what it did stays done
    Cancel {
        #[arg(value_parser = object_name)]
        plan: String,
    },
    /// Approve a waiting plan, and run it once it has all its approvals
    Approve {
        #[arg(value_parser = object_name)]
        plan: String,
        /// Approve only if the plan's digest starts with this
        #[arg(long, value_parser = digest_prefix)]
        digest: Option<String>,
        /// Approve a dead member's replacement or a NOSPACE repair alone; takes the role quorate-emergency
        #[arg(long, value_name = "REASON")]
        emergency: Option<String>,
        /// The cluster's name, to approve a plan that destroys data
        #[arg(long, value_name = "NAME")]
        confirm: Option<String>,
        /// Do not ask
        #[arg(short, long)]
        yes: bool,
    },
    /// Reject a waiting plan
    Reject {
        #[arg(value_parser = object_name)]
        plan: String,
        /// Why, for the history
        #[arg(long, default_value = "", hide_default_value = true)]
        reason: String,
    },
    /// Run an approved plan, or carry on with one that was paused, interrupted or failed
    #[command(visible_alias = "retry")]
    Resume {
        #[arg(value_parser = object_name)]
        plan: String,
        /// The cluster's name, if the plan has yet to destroy data
        #[arg(long, value_name = "NAME")]
        confirm: Option<String>,
        /// Do not ask
        #[arg(short, long)]
        yes: bool,
    },
    /// Show the health of a cluster, or of all; exits with 1 if one is degraded or unknown
    Status {
        #[arg(value_parser = label)]
        name: Option<String>,
        /// Print a plain line whenever something changes
        #[arg(short, long)]
        watch: bool,
    },
    /// Print a kubeconfig for a cluster: its admin's, or a short-lived one for a person
    Kubeconfig {
        /// A cluster, or karmada/NAME
        #[arg(value_parser = cluster_or_set)]
        name: String,
        #[command(flatten)]
        person: PersonRequest,
    },
    /// Show how a cluster's or a set's components stand, drift included; with no name, list the sets
    Components {
        /// A cluster, sipcluster/NAME, components/NAME or karmada/NAME
        #[arg(value_parser = target)]
        name: Option<String>,
    },
    /// Bring a cluster's API to this machine through SSH, for kubectl
    Tunnel {
        #[arg(value_parser = label)]
        name: String,
        /// The port on 127.0.0.1 [default: any that is free]
        #[arg(long, default_value_t = 0, hide_default_value = true)]
        port: u16,
    },
    /// Print an HAProxy config for a balancer of your own
    Balancer(TargetArgs),
    /// Print an ssh_config for a cluster's hosts
    SshConfig(TargetArgs),
    /// Pack the programs, and any images, for a site with no internet
    Bundle(BundleArgs),
    /// Look at a cluster's etcd, and look after it
    Etcd {
        #[command(subcommand)]
        command: EtcdCommand,
    },
    /// Read or switch a host's power
    Power {
        #[command(subcommand)]
        command: PowerCommand,
    },
    /// Found MatrixOne log sets
    Logset {
        #[command(subcommand)]
        command: LogSetCommand,
    },
    /// Print a script that completes commands and flags
    Completions { shell: clap_complete::Shell },
    /// Print the man page, or write one for each command to a folder
    Man { folder: Option<PathBuf> },
    /// Print a JSON Schema of cluster and component files, for editors
    Schema,
    #[command(name = agent::COMMAND, hide = true)]
    LabHost { root: PathBuf },
    #[command(name = supervisor::COMMAND, hide = true)]
    LabService { root: PathBuf, name: String },
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct TargetArgs {
    /// A stored cluster, sipcluster/NAME, components/NAME or karmada/NAME
    #[arg(value_parser = target)]
    pub name: Option<String>,
    /// A QuorateCluster, QuorateComponents, SIPCluster or Karmada file, or - for standard input
    #[arg(short, long, value_name = "FILE")]
    pub file: Option<PathBuf>,
}

#[derive(Args)]
pub struct ChangeArgs {
    #[command(flatten)]
    pub target: TargetArgs,
    #[command(flatten)]
    pub options: OptionArgs,
    #[command(flatten)]
    pub approval: ApprovalArgs,
}

#[derive(Args, Clone)]
pub struct OptionArgs {
    /// Let a host that is leaving go as it is, because it cannot be reset
    #[arg(long, value_name = "HOST", value_parser = target_name)]
    pub abandon: Vec<String>,
    /// Let this plan put more hosts in one failure domain than maxPerDomain allows
    #[arg(long)]
    pub relax_spread: bool,
    /// Change or restart etcd's members even if the backup before that fails
    #[arg(long)]
    pub waive_backup: bool,
}

impl From<OptionArgs> for PlanOptions {
    fn from(OptionArgs { abandon, relax_spread, waive_backup }: OptionArgs) -> Self {
        Self { abandoned: abandon.into_iter().collect(), relax_spread, waive_backup, ..Self::default() }
    }
}

#[derive(Args, Clone)]
pub struct ApprovalArgs {
    /// Give your approval without being asked
    #[arg(short, long)]
    pub yes: bool,
    /// Only queue the plan, for others to approve
    #[arg(long, conflicts_with = "yes")]
    pub propose: bool,
    /// The cluster's name, to approve a plan that destroys data
    #[arg(long, value_name = "NAME")]
    pub confirm: Option<String>,
}
