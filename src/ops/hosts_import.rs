//! `quorate hosts import`.

use super::prelude::*;
use crate::engine::import::read_hosts;
use crate::model::text::count;
use crate::planner::import::Verdict;

/// Add hosts from BareMetalHost YAML or JSON, CSV or k0sctl.yaml
#[derive(Args)]
pub struct Import {
    /// The files, or - for standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    flags: ImportFlags,
}

#[derive(Args)]
pub struct ImportFlags {
    /// Treat every host as running an OS that must be kept, whatever the file says
    #[arg(long)]
    pub running: bool,
    /// Accept that Metal3 will clear the partition tables of this host, or of this namespace's imported free hosts
    #[arg(long, value_name = "NAME")]
    confirm: Vec<String>,
    /// Approve without being asked
    #[arg(short, long)]
    yes: bool,
}

impl ImportFlags {
    /// Whether the import is to go ahead.
    pub async fn review(self, session: &Session, question: &'static str, write: Write) -> Result<bool> {
        let consent = Consent { question, yes: self.yes, confirm: self.confirm, ..Consent::default() };
        Ok(session.frontend.review(Proposal::Write(write), &consent).await? == Answer::Approve)
    }
}

impl Op for Import {
    async fn run(self, session: &Session) -> Result<Exit> {
        session.require_planning()?;
        let reader = read_hosts(&self.files).await?;
        let engine = session.engine().await?;
        let inventory = reader.finish(&session.namespace(&engine)?);
        let import = engine.importer().plan_import(inventory, self.flags.running).await?;
        let (inventory, writes) = (&import.inventory, import.having(Verdict::writes).count());
        let wiped = import.having(|verdict| verdict == Verdict::CreateAndWipe).cloned().collect();
        let lines = import.lines(&engine.api.server);
        let write = Write { verb: "import", lines, has_work: writes > 0, refusal: None, wiped };
        let result = match self.flags.review(session, "Import these hosts?", write).await {
            Ok(true) => engine.importer().import(&import).await.map_err(Into::into),
            Ok(false) if session.is_console() => return Ok(Exit::Done),
            other => other.map(|_| Vec::new()),
        };

        let hosts = import.verdicts.iter().map(|(id, verdict)| {
let error = result.iter().flatten().find(|(failed, _)| failed == id).map(|(_, error)| error.to_string());
let error = error.or_else(|| import.refusals.get(id).cloned());
json!({"host": id, "action": verdict, "changes": import.changes.get(id), "destroysData": *verdict == Verdict::CreateAndWipe, "error": error})
});
        let applied = result.as_ref().is_ok_and(Vec::is_empty) && import.refusals.is_empty();
        session.json(json!({"hosts": Vec::from_iter(hosts), "applied": applied, "problems": inventory.problems, "warnings": inventory.warnings}));
        let failures = result?;
        for (id, error) in &failures {
            session.print(Text::Error, format!("{id} was not imported: {error}"));
        }
        if writes > failures.len() {
            session.done(format!("Imported {}.", count(writes - failures.len(), "host")));
        }
        if !import.refusals.is_empty() {
            let hosts = count(import.refusals.len(), "host");
            bail!(Error::Failed(format!(
                "{hosts} could not be imported, as marked above. Fix that and import the file again"
            )));
        }
        if failures.is_empty() && !inventory.problems.is_empty() {
            let mistakes = count(inventory.problems.len(), "mistake");
            bail!(Error::BadInput(format!(
                "{mistakes} left something out, as marked above. Fix the file and import it again"
            )));
        }
        Ok(Exit::of_check(failures.is_empty()))
    }
}
