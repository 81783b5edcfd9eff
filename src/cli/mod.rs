//! The command line: one file for each command, and what they share.

mod access;
mod approve;
mod args;
mod backups;
mod balancer;
mod bundle;
mod certs;
mod change;
mod components;
mod console;
mod convert;
mod doctor;
mod embedded;
mod etcd;
mod exit;
mod explain;
mod headless;
mod help;
mod hosts;
mod import;
mod init;
mod kubeconfig;
mod lab;
mod log_set;
mod monitoring;
mod names;
mod output;
mod outside;
mod passphrase;
mod plan;
mod plans;
mod power;
mod replace;
mod restore;
mod running;
mod session;
mod signals;
mod ssh_config;
mod state;
mod status;
mod status_lines;
mod tunnel;

use std::pin::pin;
use std::process::ExitCode;

use anyhow::Result;
use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{Arg, CommandFactory, FromArgMatches};

use self::args::{ChangeArgs, Cli, Command, ConsoleArgs, TargetArgs};
use self::etcd::EtcdCommand;
use self::exit::Exit;
use self::hosts::HostsCommand;
use self::session::Session;
use crate::drivers::deadline;
use crate::drivers::kube::install::{MANIFESTS, built_in};
use crate::drivers::machine::{agent, supervisor};
use crate::engine::Error;
use crate::model::plan::Intent;
use crate::model::plan::record::HaltAction;
use crate::spec::schema;

/// As large as the main thread's, since files from outside are parsed on these threads too.
const STACK: usize = 8 << 20;

pub fn main() -> ExitCode {
    let mut program = help::program();
    let matches = match program.try_get_matches_from_mut(std::env::args_os()) {
        Ok(matches) => matches,
        Err(error) if error.use_stderr() => error.exit(),
        // The help or the version.
        Err(answer) => {
            match answer.print() {
                Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => output::lose(error),
                _ => {}
            }
            return output::conclude(Exit::Done).into();
        }
    };
    let Cli { global, command, console } =
        Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let is_misplaced = |flag: &&Arg| {
        command.is_some()
            && !flag.is_global_set()
            && matches.value_source(flag.get_id().as_str()) == Some(ValueSource::CommandLine)
    };
    if let Some(flag) = Cli::command().get_arguments().find(is_misplaced).and_then(Arg::get_long) {
        program.error(ErrorKind::ArgumentConflict, format!("--{flag} goes after the command")).exit();
    }
    let result = match command {
        // These two are the lab's own processes. They stay small, with no runtime and no threads.
        Some(Command::LabHost { root }) => agent::main(&root).map(|()| Exit::Done).map_err(Into::into),
        Some(Command::LabService { root, name }) => {
            supervisor::main(&root, &name).map(|()| Exit::Done).map_err(Into::into)
        }
        Some(Command::Completions { shell }) => help::completions(shell),
        Some(Command::Man { folder }) => help::man(folder.as_deref()),
        Some(Command::Schema) => {
            output::json(&schema::of(&built_in(MANIFESTS)));
            Ok(Exit::Done)
        }
        command => with_runtime(global, command, console),
    };
    let exit = result.unwrap_or_else(|error| {
        output::note(format!("error: {error:#}"));
        Exit::of(&error)
    });
    output::conclude(exit).into()
}

fn with_runtime(global: args::Global, command: Option<Command>, console: ConsoleArgs) -> Result<Exit> {
    deadline::follow(global.step_timeout);
    // This fails only if a provider is installed already.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let runtime =
        tokio::runtime::Builder::new_multi_thread().enable_all().thread_stack_size(STACK).build()?;
    let result = runtime.block_on(Session::new(global)).and_then(|session| {
        let ending = signals::listen(&session.stop)?;
        runtime.block_on(async {
            let work = pin!(dispatch(&session, command, console));
            // It is dropped before the work is, which may take its time to tidy up.
            let _ending = ending.drop_guard();
            tokio::select! {
                biased;
                result = work => result,
                () = session.stop.wound_down() => Err(Error::Failed(signals::INTERRUPTED.into()).into()),
            }
        })
    });
    // A thread may still be waiting for an answer on standard input.
    runtime.shutdown_background();
    result
}

async fn dispatch(session: &Session, command: Option<Command>, console: ConsoleArgs) -> Result<Exit> {
    let Some(command) = command else { return console::run(session, console).await };
    match command {
        Command::Lab { command, theme } => lab::run(session, command, theme).await,
        Command::Init(args) => init::run(session, &args).await,
        Command::Embedded { command } => embedded::run(session, command).await,
        Command::Access { command } => access::run(session, command).await,
        Command::State { command } => state::run(session, command).await,
        Command::Hosts { command: None, hosts, selector } => {
            hosts::run(session, &hosts, &selector.unwrap_or_default()).await
        }
        Command::Hosts { command: Some(HostsCommand::Import(args)), .. } => import::run(session, &args).await,
        Command::Explain(args) => explain::run(session, &args).await,
        Command::Convert { file, name } => convert::run(session, &file, name.as_deref()).await,
        Command::Run { listen } => headless::run(session, listen).await,
        Command::Plan(args) => plan::run(session, &args).await,
        Command::Schedule(args) => change::run(session, Intent::Schedule, &args).await,
        Command::Bootstrap(args) => change::run(session, Intent::Bootstrap, &args).await,
        Command::Apply(args) => change::run(session, Intent::Apply, &args).await,
        Command::Destroy { name, deprovision, options, approval } => {
            let intent = if deprovision { Intent::Deprovision } else { Intent::Destroy };
            let target = TargetArgs { name: Some(name), file: None };
            change::run(session, intent, &ChangeArgs { target, options, approval }).await
        }
        Command::Upgrade { name, versions, options, approval } => {
            change::upgrade(session, &name, versions, options.into(), approval).await
        }
        Command::Certs(args) => certs::run(session, args).await,
        Command::Doctor { name, bundle } => doctor::run(session, &name, bundle.as_deref()).await,
        Command::Replace(args) => replace::run(session, args).await,
        Command::Tunnel { name, port } => tunnel::run(session, &name, port).await,
        Command::Balancer(target) => balancer::run(session, &target).await,
        Command::SshConfig(target) => ssh_config::run(session, &target).await,
        Command::Bundle(args) => bundle::run(session, args).await,
        Command::Plans { plan, step } => plans::run(session, plan.as_deref(), step.as_deref()).await,
        Command::Pause { plan } => approve::halt(session, &plan, HaltAction::Pause).await,
        Command::Cancel { plan } => approve::halt(session, &plan, HaltAction::Cancel).await,
        Command::Approve { plan, digest, emergency, confirm, yes } => {
            approve::approve(session, &plan, digest.as_deref(), emergency.as_deref(), confirm.as_deref(), yes)
                .await
        }
        Command::Reject { plan, reason } => approve::reject(session, &plan, &reason).await,
        Command::Resume { plan, confirm, yes } => {
            approve::resume(session, &plan, confirm.as_deref(), yes).await
        }
        Command::Status { name: Some(name), watch: false } => status::run(session, &name).await,
        Command::Status { name, watch } => status_lines::run(session, name.as_deref(), watch).await,
        Command::Components { name } => components::run(session, name).await,
        Command::Kubeconfig { name, person } => kubeconfig::run(session, &name, person).await,
        Command::Etcd { command: EtcdCommand::Members { name, endpoints } } => {
            etcd::members(session, name.as_deref(), endpoints).await
        }
        Command::Etcd { command: EtcdCommand::Backup(args) } => backups::take(session, args).await,
        Command::Etcd { command: EtcdCommand::Backups(args) } => backups::list(session, args).await,
        Command::Etcd { command: EtcdCommand::Discover { name, search } } => {
            etcd::discover(session, name.as_deref(), &search).await
        }
        Command::Etcd { command: EtcdCommand::Defrag(args) } => {
            etcd::etcd_maintenance(session, Intent::Defragment, args).await
        }
        Command::Etcd { command: EtcdCommand::Repair(args) } => {
            etcd::etcd_maintenance(session, Intent::Repair, args).await
        }
        Command::Etcd { command: EtcdCommand::Restore(args) } => restore::restore(session, args).await,
        Command::Etcd { command: EtcdCommand::Recover(args) } => restore::recover(session, args).await,
        Command::Power { command } => power::run(session, command).await,
        Command::Logset { command } => log_set::run(session, command).await,
        // `main` has dealt with these.
        Command::LabHost { .. }
        | Command::LabService { .. }
        | Command::Completions { .. }
        | Command::Man { .. }
        | Command::Schema => Ok(Exit::BadInput),
    }
}
