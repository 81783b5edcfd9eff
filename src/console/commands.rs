//! Parses the `:` commands that take flags.

use std::path::{Path, PathBuf};

use clap::{Parser, Subcommand};
use secrecy::SecretString;

use super::data::Data;
use crate::drivers::kube::Scope;
use crate::engine::bundle::BundleRequest;
use crate::engine::requests::{PersonRequest, RenewalRequest, UpgradeRequest};
use crate::engine::{Target, TargetKind};
use crate::lab::team::{self, Role};
use crate::model::components::set::{Site, named};
use crate::model::ids::{ClusterId, is_dns_label, is_object_name};
use crate::model::plan::Intent;
use crate::model::plan::options::PlanOptions;

pub const READ_ONLY: &str = "This console is read-only, by --read-only, QUORATE_READ_ONLY or config.toml.";
pub const NO_API: &str = "That takes a management API. Name one with --kubeconfig.";

pub const NOT_EMBEDDED: &str = "That works only in a console on this machine's embedded API.";

#[derive(Clone, Copy)]
pub enum Topic {
    Bundle,
    Access,
    State,
    Components,
    Upgrade,
    Certs,
    Renew,
    Doctor,
    Kubeconfig,
}

impl Topic {
    fn name(self) -> &'static str {
        match self {
            Self::Bundle => "bundle",
            Self::Access => "access",
            Self::State => "state",
            Self::Components => "components",
            Self::Upgrade => "upgrade",
            Self::Certs => "certs",
            Self::Renew => "renew",
            Self::Doctor => "doctor",
            Self::Kubeconfig => "kubeconfig",
        }
    }

    pub fn actions(self) -> &'static [&'static str] {
        match self {
            Self::Bundle | Self::Certs | Self::Kubeconfig => &[],
            Self::Upgrade => &["--etcd ", "--kubernetes "],
            Self::Renew => &["--valid-for "],
            Self::Doctor => &["--bundle "],
            Self::Access => &["add ", "list", "remove "],
            Self::State => &["export ", "import "],
            Self::Components => &["apply ", "destroy ", "kubeconfig ", "show "],
        }
    }

    fn usage(self) -> &'static str {
        match self {
            Self::Bundle => {
                ":bundle FILE [--architecture LIST] [--kubernetes VERSION] [--etcd VERSION] [--allow-old-etcd] [--no-runtime] [--image [ARCH=]FILE]"
            }
            Self::Access => {
                ":access list, add USER --role viewer|approver|emergency|operator [--to FILE], or remove USER"
            }
            Self::Upgrade => {
                ":upgrade [--kubernetes VERSION] [--etcd VERSION] [--waive-backup] [--relax-spread]"
            }
            Self::Certs => ":certs, or :renew to issue them anew",
            Self::Renew => ":renew [--valid-for TIME]",
            Self::Doctor => ":doctor [--bundle FILE]",
            Self::Kubeconfig => ":kubeconfig FILE [--user NAME] [--group GROUP] [--ttl TIME]",
            Self::State => ":state export FILE [-n NAMESPACE], or import FILE [--running]",
            Self::Components => {
                ":components, or with show SET, apply FILE [--target-cluster NAME | --target-secret NAME] [--karmada-crds FILE], apply components/SET, destroy SET [--abandon], or kubeconfig SET FILE"
            }
        }
    }
}

#[derive(Parser)]
#[command(
    no_binary_name = true,
    disable_help_flag = true,
    disable_help_subcommand = true,
    infer_subcommands = true
)]
enum Line {
    Bundle(BundleRequest),
    Access {
        #[command(subcommand)]
        action: Option<Access>,
    },
    #[command(subcommand, arg_required_else_help = false)]
    State(State),
    Components {
        #[command(subcommand)]
        action: Option<SetAction>,
    },
    #[command(flatten)]
    Cluster(ClusterRequest),
}

#[derive(Subcommand)]
enum Access {
    Add {
        #[arg(value_parser = team::user)]
        user: String,
        #[arg(long)]
        role: Role,
        #[arg(long, value_name = "FILE")]
        to: Option<String>,
    },
    List,
    Remove {
        #[arg(value_parser = team::user)]
        user: String,
    },
}

#[derive(Subcommand)]
enum State {
    Export {
        file: String,
        #[arg(short, long, value_parser = namespace)]
        namespace: Option<String>,
    },
    Import {
        file: String,
        #[arg(long)]
        running: bool,
    },
}

fn namespace(text: &str) -> Result<String, &'static str> {
    is_dns_label(text).then(|| text.to_owned()).ok_or("that is not a namespace's name")
}

/// What takes a passphrase.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Transfer {
    Export { file: PathBuf, scope: Scope },
    Import { file: PathBuf, running: bool },
}

pub enum Request {
    Bundle(BundleRequest),
    Components(Box<SetRequest>),
    Cluster(ClusterId, ClusterRequest),
    ListAccess,
    AddAccess {
        user: String,
        role: Role,
        scope: Scope,
        file: PathBuf,
    },
    RemoveAccess(String),
    /// Without a passphrase it only checks the file, so that none is typed in vain.
    Transfer(Transfer, Option<SecretString>),
}

impl Request {
    pub fn note(&self) -> &'static str {
        match self {
            Self::Bundle(_) => "packing the bundle",
            Self::Components(_) if self.writes() => "issuing the kubeconfig",
            Self::Components(_) => "reading the components",
            Self::Cluster(_, request) => request.note(),
            Self::ListAccess => "reading who has access",
            Self::AddAccess { .. } | Self::RemoveAccess(_) => "changing who has access",
            Self::Transfer(Transfer::Export { .. }, Some(_)) => "exporting",
            Self::Transfer(..) => "checking the file",
        }
    }

    /// Whether it saves a file or changes the API. A plan does neither until it is approved.
    pub fn writes(&self) -> bool {
        match self {
            Self::Bundle(_) | Self::AddAccess { .. } | Self::RemoveAccess(_) => true,
            Self::Components(request) => matches!(**request, SetRequest::Kubeconfig(..)),
            Self::Cluster(_, request) => request.writes(),
            Self::Transfer(Transfer::Export { .. }, passphrase) => passphrase.is_some(),
            Self::ListAccess | Self::Transfer(Transfer::Import { .. }, _) => false,
        }
    }
}

/// Splits at spaces that are not within quotes.
fn words(text: &str) -> Result<Vec<String>, String> {
    let (mut words, mut quote) = (vec![String::new()], None);
    for character in text.chars() {
        match (character, quote) {
            ('"' | '\'', None) => quote = Some(character),
            (_, Some(open)) if character == open => quote = None,
            (' ', None) => words.push(String::new()),
            _ => words.last_mut().into_iter().for_each(|word| word.push(character)),
        }
    }
    words.retain(|word| !word.is_empty());
    quote.map_or(Ok(words), |open| Err(format!("A {open} is not closed.")))
}

fn parse(topic: Topic, given: &str, data: &Data, no_cluster: Option<String>) -> Result<Request, String> {
    let shown = &data.place.scope;
    let line = Line::try_parse_from(words(&format!("{} {given}", topic.name()))?).map_err(|error| {
        let text = error.to_string();
        let cause = text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
        let cause = Vec::from_iter(cause.split_whitespace()).join(" ");
        format!("{}Use {}", if given.is_empty() { String::new() } else { cause + "\n" }, topic.usage())
    })?;
    Ok(match line {
        Line::Components { action: Some(action) } => {
            Request::Components(action.request(data.namespace())?.into())
        }
        Line::Components { action: None } => {
            let stored =
                data.cluster().filter(|cluster| cluster.generation > 0 || cluster.status.applied.is_some());
            Request::Components(SetRequest::Show(stored.map(Target::stored)).into())
        }
        Line::Cluster(request) => {
            no_cluster.map_or(Ok(()), Err)?;
            Request::Cluster(data.shown_cluster.clone().ok_or(NO_API)?, request)
        }
        Line::Bundle(request) => Request::Bundle(request),
        Line::Access { action: None | Some(Access::List) } => Request::ListAccess,
        Line::Access { action: Some(Access::Add { user, role, to }) } => {
            let file = import_path(&to.unwrap_or_else(|| format!("{user}.kubeconfig")));
            Request::AddAccess { user, role, scope: shown.clone(), file }
        }
        Line::Access { action: Some(Access::Remove { user }) } => Request::RemoveAccess(user),
        Line::State(State::Export { file, namespace }) => {
            let scope = namespace.map_or(Scope::All, Scope::Namespace);
            Request::Transfer(Transfer::Export { file: import_path(&file), scope }, None)
        }
        Line::State(State::Import { file, running }) => {
            Request::Transfer(Transfer::Import { file: import_path(&file), running }, None)
        }
    })
}

pub fn request(
    data: &mut Data,
    topic: Topic,
    given: &str,
    no_cluster: Option<String>,
) -> Result<Request, String> {
    let (request, place) = (parse(topic, given, data, no_cluster)?, &data.place);
    let why = match (topic, &request) {
        (Topic::Bundle, _) => return Ok(request),
        _ if !place.has_api => NO_API,
        (_, Request::Components(asked)) if !matches!(**asked, SetRequest::Kubeconfig(..)) => {
            if let SetRequest::Show(Some(target)) = &**asked {
                data.shown_queue = (target.kind == TargetKind::Components).then(|| target.cluster.clone());
            }
            return Ok(request);
        }
        (Topic::Upgrade | Topic::Certs | Topic::Renew | Topic::Doctor, _) => return Ok(request),
        _ if place.read_only && !matches!(request, Request::ListAccess) => READ_ONLY,
        (Topic::Access, _) if !place.in_embedded => NOT_EMBEDDED,
        _ => return Ok(request),
    };
    Err(why.into())
}

#[derive(Subcommand)]
pub enum ClusterRequest {
    Upgrade {
        #[command(flatten)]
        versions: UpgradeRequest,
        #[arg(long)]
        waive_backup: bool,
        #[arg(long)]
        relax_spread: bool,
    },
    Certs,
    Renew(RenewalRequest),
    Doctor {
        #[arg(long)]
        bundle: Option<String>,
    },
    Kubeconfig {
        file: String,
        #[command(flatten)]
        person: PersonRequest,
    },
}

impl ClusterRequest {
    pub fn note(&self) -> &'static str {
        match self {
            Self::Upgrade { .. } | Self::Renew(_) => "planning",
            Self::Certs => "reading the certificates",
            Self::Doctor { bundle: None } => "checking the cluster",
            Self::Doctor { .. } => "checking the cluster and saving the bundle",
            Self::Kubeconfig { .. } => "issuing the kubeconfig",
        }
    }

    pub fn writes(&self) -> bool {
        matches!(self, Self::Doctor { bundle: Some(_) } | Self::Kubeconfig { .. })
    }
}

#[derive(Subcommand)]
pub enum SetAction {
    Show {
        #[arg(value_parser = set)]
        set: String,
    },
    Apply {
        target: String,
        #[arg(long, value_parser = name, conflicts_with = "target_secret")]
        target_cluster: Option<String>,
        #[arg(long, value_parser = name)]
        target_secret: Option<String>,
        #[arg(long)]
        karmada_crds: Option<String>,
    },
    Destroy {
        #[arg(value_parser = set)]
        set: String,
        #[arg(long)]
        abandon: bool,
    },
    Kubeconfig {
        #[arg(value_parser = set)]
        set: String,
        file: String,
    },
}

fn set(text: &str) -> Result<String, &'static str> {
    let name = named(text).unwrap_or(text);
    is_dns_label(name).then(|| name.to_owned()).ok_or("that is not a set's name")
}

fn name(text: &str) -> Result<String, &'static str> {
    is_object_name(text).then(|| text.to_owned()).ok_or("that is not a name")
}

pub enum SetRequest {
    /// With the list of sets.
    Show(Option<Target>),
    Plan(Target, Intent),
    PlanFile {
        file: PathBuf,
        namespace: String,
        site: Option<Site>,
        crds: Option<PathBuf>,
    },
    Kubeconfig(ClusterId, PathBuf),
}

impl SetAction {
    pub fn request(self, namespace: &str) -> Result<SetRequest, String> {
        let id = |name: &str| ClusterId::new(namespace, name);
        Ok(match self {
            Self::Show { set } => SetRequest::Show(Some(Target::components(&id(&set)))),
            Self::Apply { target, target_cluster, target_secret, karmada_crds } => {
                let site = target_cluster.map(Site::Cluster).or(target_secret.map(Site::KubeconfigSecret));
                let crds = karmada_crds.as_deref().map(import_path);
                match named(&target).filter(|name| is_dns_label(name)) {
                    Some(_) if site.is_some() || crds.is_some() => {
                        return Err("Those flags are for a file.".into());
                    }
                    Some(name) => SetRequest::Plan(Target::components(&id(name)), Intent::Apply),
                    None => SetRequest::PlanFile {
                        file: import_path(&target),
                        namespace: namespace.to_owned(),
                        site,
                        crds,
                    },
                }
            }
            Self::Destroy { set, abandon } => {
                let mut target = Target::components(&id(&set));
                target.options.abandoned.extend(abandon.then_some(set));
                SetRequest::Plan(target, Intent::Destroy)
            }
            Self::Kubeconfig { set, file } => SetRequest::Kubeconfig(id(&set), import_path(&file)),
        })
    }
}

/// The flags that a `:` command takes for a plan of this intent.
pub fn flags(intent: Intent) -> &'static [&'static str] {
    match intent {
        Intent::Replace => &["--with", "--abandon", "--relax-spread", "--waive-backup"],
        Intent::Restore => &["--abandon", "--from-cluster", "--relax-spread"],
        Intent::Recover => &["--abandon", "--from"],
        _ => &["--abandon", "--relax-spread", "--waive-backup"],
    }
}

/// Reads what follows the command as the command line would.
pub fn options(intent: Intent, text: &str) -> Result<PlanOptions, String> {
    let (mut options, mut words) = (PlanOptions::default(), text.split_whitespace());
    while let Some(word) = words.next() {
        let (word, joined) = match word.split_once('=') {
            Some((flag, value)) if flag.starts_with('-') => (flag, Some(value)),
            _ => (word, None),
        };
        let mut value = || {
            let given =
                joined.or_else(|| words.next()).filter(|name| !name.is_empty() && !name.starts_with('-'));
            given.map(str::to_owned).ok_or_else(|| format!("{word} takes a name."))
        };
        match (word, intent) {
            (flag, _) if flag.starts_with('-') && !flags(intent).contains(&flag) => {
                return Err(format!(":{intent} has no flag {flag}. It takes {}.", flags(intent).join(", ")));
            }
            ("--with", _) => options.with = Some(value()?),
            ("--from", _) => options.survivor = Some(value()?),
            ("--abandon", _) => options.abandoned.extend(value()?.split(',').map(str::to_owned)),
            ("--from-cluster", _) => options.from_cluster = Some(value()?),
            (flag, _) if joined.is_some() => {
                return Err(format!("{flag} takes no value. Leave it out to have it off."));
            }
            ("--relax-spread", _) => options.relax_spread = true,
            ("--waive-backup", _) => options.waive_backup = true,
            (host, Intent::Replace) => _ = options.replaced.insert(host.to_owned()),
            (name, Intent::Restore) if options.backup.is_none() => options.backup = Some(name.parse()?),
            _ => {
                return Err(format!(
                    ":{intent} does not take {word:?}. It acts on the cluster that is shown."
                ));
            }
        }
    }
    Ok(options)
}

/// Joined to the working folder, `-` is a file and not the keyboard.
pub fn import_path(typed: &str) -> PathBuf {
    Path::new(".").join(typed.trim())
}
