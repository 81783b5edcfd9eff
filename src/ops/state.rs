//! `quorate state export` and `import`.

use secrecy::SecretString;

use super::hosts_import::ImportFlags;
use super::prelude::*;
use super::session::given_passphrase;
use crate::drivers::kube::Scope;
use crate::engine::state::{LockedState, StateImport, check_passphrase, new_file};
use crate::model::ids::HostId;
use crate::planner::state_import::ImportOutcome;

const VARIABLE: &str = "QUORATE_PASSPHRASE";

#[derive(Args)]
struct StateFile {
    file: PathBuf,
    /// A file that has the passphrase [default: QUORATE_PASSPHRASE, then ask]
    #[arg(long, value_name = "FILE")]
    passphrase_file: Option<PathBuf>,
}

impl StateFile {
    async fn passphrase(&self, session: &Session, purpose: &str, is_new: bool) -> Result<SecretString> {
        match given_passphrase(self.passphrase_file.as_deref(), VARIABLE).await? {
            Some(given) => Ok(given),
            None => session.frontend.passphrase(format!("{purpose} {}", self.file.display()), is_new).await,
        }
    }
}

/// Write the hosts, clusters, keys and history of every namespace, or of -n, to an encrypted file
#[derive(Args)]
pub struct Export {
    #[command(flatten)]
    to: StateFile,
}

impl Op for Export {
    fn writing(&self) -> Option<&'static str> {
        Some("exporting")
    }

    async fn run(self, session: &Session) -> Result<Exit> {
        let path = new_file(&self.to.file, "An export")?;
        let engine = session.engine().await?;
        engine.api.access().writable()?;
        let passphrase = self.to.passphrase(session, "Export the state to", true).await?;
        check_passphrase(&passphrase)?;
        let scope =
            session.named_namespace().map_or(Scope::All, |namespace| Scope::Namespace(namespace.to_owned()));
        let exported = engine.state().export_to(path, &scope, passphrase).await?;
        session.warn(&exported.warnings);
        session.done(exported.summary(&self.to.file));
        let [hosts, clusters, secrets, plans] = exported.counts;
        session.json(json!({
    "file": self.to.file.display().to_string(), "hosts": hosts, "clusters": clusters, "secrets": secrets, "plans": plans, "warnings": exported.warnings,
}));
        Ok(Exit::Done)
    }
}

/// Put an export into the management API, replacing nothing
#[derive(Args)]
pub struct Import {
    #[command(flatten)]
    from: StateFile,
    #[command(flatten)]
    flags: ImportFlags,
}

impl Op for Import {
    async fn run(self, session: &Session) -> Result<Exit> {
        if session.named_namespace().is_some() {
            let why = "an import keeps every object in its namespace, which the hosts' disks record. Drop -n";
            bail!(Error::BadInput(why.into()));
        }
        let locked = LockedState::read(&self.from.file).await?;
        let state = locked.open(self.from.passphrase(session, "Import the state in", false).await?).await?;
        let engine = session.engine().await?;
        let import = engine.state().plan_state_import(&state, self.flags.running).await?;
        let write = proposal(&import, &engine.api.server);
        let result = match self.flags.review(session, "Import this state?", write).await {
            Ok(false) if session.is_console() => return Ok(Exit::Done),
            Ok(_) => engine.state().import_state(&import).await.map_err(Into::into),
            Err(error) => Err(error),
        };

        let objects = import.items.iter().map(|item| {
let failure = result.iter().flatten().find(|(failed, _)| std::ptr::eq(*failed, item));
json!({"kind": item.kind.kind, "name": item.id(), "action": item.fate, "error": failure.map(|(_, error)| error.to_string())})
});
        let applied = result.as_ref().is_ok_and(Vec::is_empty);
        let objects = Vec::from_iter(objects);
        session.json(json!({"objects": objects, "applied": applied, "warnings": import.warnings}));
        for (item, error) in result? {
            session.print(Text::Error, format!("{} {} was not imported: {error}", item.kind.kind, item.id()));
        }
        if !applied {
            bail!(Error::Failed("the import is not complete. Fix that, and import the file again".into()));
        }
        if import.writes().next().is_some() {
            let advice = "See `quorate status -A`, and run no more plans from the old API.";
            session.done(format!("Imported into namespace {}. {advice}", import.namespaces()));
        }
        Ok(Exit::Done)
    }
}

pub fn proposal(import: &StateImport, server: &str) -> Write {
    let wiped =
        import.with(ImportOutcome::CreateAndWipe).map(|item| HostId::new(&item.namespace, &item.name));
    let (lines, has_work) = (import.lines(server), import.writes().next().is_some());
    Write { verb: "import", lines, has_work, refusal: import.refusal(), wiped: wiped.collect() }
}
