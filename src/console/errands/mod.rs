//! Commands such as `:bundle` and `:doctor`: work that is asked for in the command line's own words.

mod cluster_commands;
mod components;
mod work;

use std::path::PathBuf;

use clap::{Parser, Subcommand};
use secrecy::SecretString;
use tui_input::Input;

pub use self::work::run;
use super::actions::{NO_API, READ_ONLY, refusal};
use super::dialog::{self, Dialog, Page, Proposal, Question, import_path};
use super::effects::Effect;
use super::keymap::Command;
use super::model::Model;
use crate::drivers::kube::Scope;
use crate::engine::bundle::BundleRequest;
use crate::engine::state::{check_passphrase, check_repeated};
use crate::lab::team::{self, Role};
use crate::model::ids::{ClusterId, is_dns_label};
use crate::render::plan::{Lines, Tone};

const NOT_EMBEDDED: &str = "That works only in a console on this machine's embedded API.";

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
        action: Option<components::Action>,
    },
    #[command(flatten)]
    EtcdMaintenance(cluster_commands::Errand),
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

pub enum Errand {
    Bundle(BundleRequest),
    Components(Box<components::Errand>),
    EtcdMaintenance(ClusterId, cluster_commands::Errand),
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

impl Errand {
    pub fn note(&self) -> &'static str {
        match self {
            Self::Bundle(_) => "packing the bundle",
            Self::Components(_) if self.writes() => "issuing the kubeconfig",
            Self::Components(_) => "reading the components",
            Self::EtcdMaintenance(_, errand) => errand.note(),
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
            Self::Components(errand) => matches!(**errand, components::Errand::Kubeconfig(..)),
            Self::EtcdMaintenance(_, errand) => errand.writes(),
            Self::Transfer(Transfer::Export { .. }, passphrase) => passphrase.is_some(),
            Self::ListAccess | Self::Transfer(Transfer::Import { .. }, _) => false,
        }
    }
}

pub enum Outcome {
    /// A title, what was done, and what was only read or can be done without.
    Report(&'static str, Lines, Lines),
    NeedsPassphrase(Transfer),
    Proposal(Box<Proposal>),
}

/// The question of a prompt whose answer is never drawn.
pub struct Passphrase {
    transfer: Transfer,
    first: Option<SecretString>,
}

impl Passphrase {
    pub fn title_and_label(&self) -> (String, String) {
        let title = match &self.transfer {
            Transfer::Export { file, .. } => format!("Export the state to {}", file.display()),
            Transfer::Import { file, .. } => format!("Import the state in {}", file.display()),
        };
        (title, if self.first.is_some() { "Once more: " } else { "Passphrase: " }.to_owned())
    }

    /// Gives the errand once all that it takes has been typed.
    pub fn take(&mut self, input: &mut Input) -> Result<Option<Errand>, String> {
        // Replaced rather than emptied, since a field remembers what was cut from it.
        let typed = SecretString::from(std::mem::take(input).value());
        match (&self.transfer, self.first.take()) {
            (Transfer::Import { .. }, _) => {}
            (_, Some(first)) => check_repeated(&first, &typed).map_err(|error| error.to_string())?,
            (_, None) => {
                check_passphrase(&typed).map_err(|error| error.to_string())?;
                self.first = Some(typed);
                return Ok(None);
            }
        }
        Ok(Some(Errand::Transfer(self.transfer.clone(), Some(typed))))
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

fn parse(topic: Topic, given: &str, model: &Model) -> Result<Errand, String> {
    let shown = &model.place.scope;
    let line = Line::try_parse_from(words(&format!("{} {given}", topic.name()))?).map_err(|error| {
        let text = error.to_string();
        let cause = text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
        let cause = Vec::from_iter(cause.split_whitespace()).join(" ");
        format!("{}Use {}", if given.is_empty() { String::new() } else { cause + "\n" }, topic.usage())
    })?;
    Ok(match line {
        Line::Components { action: Some(action) } => {
            Errand::Components(action.errand(model.namespace())?.into())
        }
        Line::Components { action: None } => {
            let stored =
                model.cluster().filter(|cluster| cluster.generation > 0 || cluster.status.applied.is_some());
            Errand::Components(components::Errand::Show(stored.map(Target::stored)).into())
        }
        Line::EtcdMaintenance(errand) => {
            refusal(model, Command::Backups).map_or(Ok(()), Err)?;
            Errand::EtcdMaintenance(model.shown_cluster.clone().ok_or(NO_API)?, errand)
        }
        Line::Bundle(request) => Errand::Bundle(request),
        Line::Access { action: None | Some(Access::List) } => Errand::ListAccess,
        Line::Access { action: Some(Access::Add { user, role, to }) } => {
            let file = import_path(&to.unwrap_or_else(|| format!("{user}.kubeconfig")));
            Errand::AddAccess { user, role, scope: shown.clone(), file }
        }
        Line::Access { action: Some(Access::Remove { user }) } => Errand::RemoveAccess(user),
        Line::State(State::Export { file, namespace }) => {
            let scope = namespace.map_or(Scope::All, Scope::Namespace);
            Errand::Transfer(Transfer::Export { file: import_path(&file), scope }, None)
        }
        Line::State(State::Import { file, running }) => {
            Errand::Transfer(Transfer::Import { file: import_path(&file), running }, None)
        }
    })
}

pub fn command(model: &mut Model, topic: Topic, given: &str) -> Result<Effect, String> {
    let (errand, place) = (parse(topic, given, model)?, &model.place);
    let why = match (topic, &errand) {
        (Topic::Bundle, _) => return Ok(start(model, errand)),
        _ if !place.has_api => NO_API,
        (_, Errand::Components(asked)) if !matches!(**asked, components::Errand::Kubeconfig(..)) => {
            if let components::Errand::Show(Some(target)) = &**asked {
                model.shown_queue = (target.kind == TargetKind::Components).then(|| target.cluster.clone());
            }
            return Ok(start(model, errand));
        }
        (Topic::Upgrade | Topic::Certs | Topic::Renew | Topic::Doctor, _) => return Ok(start(model, errand)),
        _ if place.read_only && !matches!(errand, Errand::ListAccess) => READ_ONLY,
        (Topic::Access, _) if !place.in_embedded => NOT_EMBEDDED,
        _ => return Ok(start(model, errand)),
    };
    Err(why.into())
}

pub fn start(model: &mut Model, errand: Errand) -> Effect {
    Effect::Errand(dialog::wait(model, errand.note()), Box::new(errand))
}

pub fn joined(lines: &Lines) -> String {
    Vec::from_iter(lines.iter().map(|(_, line)| line.as_str())).join("\n")
}

/// Closing the dialog does not stop the work, so what was done is then told in a notice.
pub fn finish(model: &mut Model, answering: u64, outcome: Result<Outcome, String>) {
    let waiting = model
        .dialogs
        .iter()
        .position(|dialog| matches!(dialog, Dialog::Waiting { ticket, .. } if *ticket == answering));
    match (outcome, waiting) {
        (Err(why), _) => {
            waiting.into_iter().for_each(|index| drop(model.dialogs.remove(index)));
            model.notice = Some((Tone::Bad, why));
        }
        (Ok(Outcome::Report(title, done, rest)), Some(index)) => {
            model.dialogs[index] = Dialog::Page(Page::new(title, [done, rest].concat()))
        }
        (Ok(Outcome::Report(_, done, _)), None) if !done.is_empty() => {
            model.notice = Some((Tone::Plain, joined(&done)));
        }
        (Ok(Outcome::NeedsPassphrase(transfer)), Some(index)) => {
            let question = Question::Passphrase(Passphrase { transfer, first: None });
            model.dialogs[index] = Dialog::Prompt(question, Input::default());
        }
        (Ok(Outcome::Proposal(proposal)), Some(index)) => {
            model.dialogs[index] = Dialog::Page(Page::proposing(*proposal, model))
        }
        (Ok(_), None) => {}
    }
}
