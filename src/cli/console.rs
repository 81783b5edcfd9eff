//! `quorate` with no command.

use std::io::{IsTerminal, stdin, stdout};

use anyhow::Result;

use super::args::{ConsoleArgs, TargetArgs};
use super::exit::Exit;
use super::output::{confirm, note, progress};
use super::session::Session;
use crate::console::{Management, Outside, Saved, Start, Themes};
use crate::drivers::access::Access;
use crate::drivers::kube::{ApiChoice, Scope};
use crate::engine::import::shown;
use crate::engine::{Error, };
use crate::model::ids::ClusterId;
use crate::model::text::list;

pub async fn run(session: &Session, args: ConsoleArgs) -> Result<Exit> {
    let mut start = start(session, args.theme)?;
    start.outside =
        Outside { endpoints: args.endpoints.open(&session.ssh).await?, search: args.search.open().await? };
    require_terminal("Use a command such as `quorate hosts`; `quorate --help` lists them")?;
    if !args.hosts.is_empty() {
        let (inventory, namespace, file) = session.offline(args.file.as_deref(), &args.hosts).await?;
        start.file = file.map(|file| Target::written(ClusterId::new(&namespace, file.name), file.written));
        start.saved =
            Some(Saved { name: list(args.hosts.iter().map(|path| shown(path))), namespace, inventory });
        return open(session, None, start).await;
    }
    if args.file.is_some() {
        start.file = Some(session.target(&TargetArgs { name: None, file: args.file }).await?.1);
    }
    if start.file.as_ref().is_some_and(|file| file.kind == TargetKind::Components) {
        let why = "the console opens on a cluster's file. For this one, open it without -f and use :components apply FILE";
        return Err(Error::BadInput(why.into()).into());
    }
    match session.api_choice().await? {
        None if start.outside.is_empty() => offer_lab(session, start).await,
        choice => open(session, choice, start).await,
    }
}

/// The theme is the flag's, else the variable's, else none under `NO_COLOR`, else the settings'.
pub fn start(session: &Session, theme: Option<String>) -> Result<Start> {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let chosen = theme
        .or_else(|| variable("QUORATE_THEME"))
        .or_else(|| variable("NO_COLOR").map(|_| "monochrome".to_owned()))
        .or_else(|| session.settings.theme.clone());
    let mut themes = Themes::load(&session.home.config.join("themes"))?;
    match chosen {
        Some(name) => themes.choose(&name).map_err(Error::BadInput)?,
        // A broken file of this name is reported on screen.
        None => drop(themes.choose(Themes::hinted())),
    }
    Ok(Start {
        api: None,
        file: None,
        saved: None,
        outside: Outside::default(),
        themes,
        sources: session.sources(),
        stop: session.stop.clone(),
    })
}

async fn offer_lab(session: &Session, start: Start) -> Result<Exit> {
    note("No management API was found: no --kubeconfig, KUBECONFIG or ~/.kube/config.");
    note("For real hosts, `quorate init --embedded` starts a lasting one on this machine.");
    if session.lab_access() == Access::ReadOnly
        || !confirm("Start a lab of twelve hosts on this machine?").await?
    {
        let advice = "nothing to show. Name an API with --kubeconfig, or run `quorate init --embedded` or `quorate lab`";
        return Err(Error::Refused(advice.into()).into());
    }
    open_lab(session, start).await
}

pub fn require_terminal(advice: &str) -> Result<()> {
    if stdin().is_terminal() && stdout().is_terminal() {
        return Ok(());
    }
    Err(Error::BadInput(format!("the console needs a terminal. {advice}")).into())
}

pub async fn open_lab(session: &Session, start: Start) -> Result<Exit> {
    let lab = session.lab();
    // Watching a lab that runs already takes no write.
    if session.lab_access() == Access::ReadWrite || !lab.is_running().await {
        lab.up(&session.sources(), &progress()).await?;
    }
    open(session, Some(ApiChoice::Lab(lab.kubeconfig())), start).await
}

async fn open(session: &Session, choice: Option<ApiChoice>, mut start: Start) -> Result<Exit> {
    let lab = Some(session.lab()).filter(|_| matches!(choice, Some(ApiChoice::Lab(_))));

    if let Some(choice) = choice {
        // Any login that the kubeconfig asks for happens here, before the console owns the terminal.
        let engine = session.engine_for(&choice).await?;
        let scope = start
            .file
            .as_ref()
            .map_or_else(|| session.scope(&engine), |file| Scope::Namespace(file.cluster.namespace.clone()));
        let embedded = matches!(choice, ApiChoice::Embedded(_)).then(|| session.embedded());
        start.api = Some(Management { engine, scope, lab: lab.clone(), embedded });
    }
    let _ending = session.stop.self_timed();
    let parting = crate::console::run(start).await;
    parting.iter().flatten().for_each(note);
    if lab.is_some() {
        // Asking whether it still runs could keep the operator waiting.
        note(format!("Quitting does not stop the lab.\n{}", super::lab::ways_to_stop()));
    }
    Ok(parting.map(|_| Exit::Done)?)
}
