//! The reads that only the console needs.

use std::time::Duration;

use tokio::sync::{mpsc, watch};

use crate::console::message::{Appendix, Call, Msg};
use crate::engine::Engine;
use crate::engine::queue::run_view::RunReader;
use crate::model::plan::record::PlanRecord;

const RETRY: Duration = Duration::from_secs(2);

pub async fn answer(engine: Engine, call: Call) -> Msg {
    match call {
        Call::Append(ticket, appendix) => {
            let lines = match appendix {
                Appendix::HostYaml(id) => engine.watcher().host_yaml(&id).await,
                Appendix::Service(record, action) => engine.watcher().service_trace(&record, &action).await,
            };
            Msg::Appendix(ticket, lines.map_err(|error| error.to_string()))
        }
        Call::Inspect(hosts) => {
            let hosts = Vec::from_iter(hosts.iter().map(AsRef::as_ref));
            Msg::Secrets(engine.api.host_secrets(&hosts).await.0)
        }
        // They are only for completion.
        Call::Namespaces => Msg::Namespaces(engine.watcher().namespaces().await.unwrap_or_default()),
        Call::Shell(ticket, host) => Msg::ShellReady(
            ticket,
            engine.shell(&host).await.map(Box::new).map_err(|error| error.to_string()),
        ),
    }
}

/// Asking who one is takes a POST, so a read-only console goes without a name.
pub async fn identify(engine: Engine, inbox: mpsc::Sender<Msg>) {
    loop {
        match engine.api.user().await {
            Ok(user) => return drop(inbox.send(Msg::User(user)).await),
            Err(error) if error.is_transient() => tokio::time::sleep(RETRY).await,
            Err(_) => return,
        }
    }
}

/// Reads only the newest version of the followed plan, however fast it changes.
pub async fn follow_runs(
    engine: Engine,
    mut records: watch::Receiver<Option<PlanRecord>>,
    inbox: mpsc::Sender<Msg>,
) {
    let mut reader = RunReader::default();
    while records.changed().await.is_ok() {
        let Some(record) = records.borrow_and_update().clone() else { continue };
        let view = reader.read(&engine.api, record).await.map_err(|error| error.to_string());
        let failed = view.is_err();
        let _ = inbox.send(Msg::Run(Box::new(view))).await;
        if failed {
            tokio::time::sleep(RETRY).await;
            records.mark_changed();
        }
    }
}
