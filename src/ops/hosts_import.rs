//! `quorate hosts import`.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use serde_json::json;

use super::exit::Exit;
use super::output::{self, ask, note};
use super::session::Session;
use crate::engine::import::{Import, read_hosts};
use crate::engine::{Engine, Error};
use crate::model::ids::HostId;
use crate::model::text::{count, list};
use crate::planner::import::Verdict;

#[derive(Args)]
pub struct ImportArgs {
    /// The files, or - for standard input
    #[arg(required = true, value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// Take every host as running an OS that must be kept, whatever its file says
    #[arg(long)]
    pub running: bool,
    /// Accept that Metal3 will clear the partition tables of the new hosts of this namespace, or of the host of this name
    #[arg(long, value_name = "NAME")]
    pub confirm: Vec<String>,
    /// Give your approval without being asked
    #[arg(short, long)]
    pub yes: bool,
}

pub async fn run(session: &Session, args: &ImportArgs) -> Result<Exit> {
    session.access().writable()?;
    let reader = read_hosts(&args.files).await?;
    let engine = session.engine().await?;
    let import = engine.plan_import(reader.finish(&session.namespace(&engine)?), args.running).await?;
    import.lines(&engine.api.server).iter().for_each(|(_, line)| session.tell(line));

    let result = carry_out(&engine, &import, args).await;
    if session.json() {
        let failed = |id| {
            result.as_ref().ok()?.iter().find(|(failed, _)| failed == id).map(|(_, error)| error.to_string())
        };
        let hosts = import.verdicts.iter().map(|(id, verdict)| {
            json!({"host": id, "action": verdict, "changes": import.changes.get(id), "destroysData": *verdict == Verdict::CreateAndWipe, "error": failed(id)})
        });
        let (hosts, inventory) = (hosts.collect::<Vec<_>>(), &import.inventory);
        output::json(
            &json!({"hosts": hosts, "applied": result.as_ref().is_ok_and(Vec::is_empty), "problems": inventory.problems, "warnings": inventory.warnings}),
        );
    }
    let failures = result?;
    failures.iter().for_each(|(id, error)| note(format!("error: {id} was not imported: {error}")));
    if let written @ 1.. = import.having(Verdict::writes).count() - failures.len() {
        session.tell(format!("Imported {}.", count(written, "host")));
    }
    Ok(match (failures.is_empty(), import.inventory.problems.len()) {
        (false, _) => Exit::Failed,
        (_, 0) => Exit::Done,
        (_, left_out) => {
            note(format!(
                "error: {} left something out, as marked above. Mend the file and import it again",
                count(left_out, "mistake")
            ));
            Exit::BadInput
        }
    })
}

async fn carry_out(engine: &Engine, import: &Import, args: &ImportArgs) -> Result<Vec<(HostId, Error)>> {
    if import.having(Verdict::writes).next().is_none() {
        return Ok(Vec::new());
    }
    let wiped = || import.having(|verdict| verdict == Verdict::CreateAndWipe);
    if let Some(unconfirmed) =
        wiped().find(|id| !args.confirm.contains(&id.namespace) && !args.confirm.contains(&id.name))
    {
        let (hosts, namespace) = (list(wiped().map(|id| &id.name)), &unconfirmed.namespace);
        let why = format!(
            "this destroys the data on {hosts}, so nothing was changed. Pass --confirm {namespace} to accept that, or --running if they run an OS to keep"
        );
        return Err(Error::Refused(why).into());
    }
    ask(args.yes, "Import these hosts?", "Pass --yes to approve").await?;
    Ok(engine.import(import).await?)
}
