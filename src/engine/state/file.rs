//! The export as a file: its path, its passphrase, and reading it back.

use std::path::{self, Path, PathBuf};

use secrecy::zeroize::Zeroizing;
use secrecy::{ExposeSecret, SecretString};

use super::StateTransfer;
use crate::drivers::files;
use crate::drivers::kube::Scope;
use crate::drivers::sealed::{self, Sealed, Unopenable};
use crate::engine::input::{read_input, shown};
use crate::engine::{Error, Result};
use crate::model::text::{count, list};
use crate::spec::state::State;

const SHORTEST_PASSPHRASE: usize = 12;

pub fn check_passphrase(passphrase: &SecretString) -> Result<()> {
    if passphrase.expose_secret().chars().count() < SHORTEST_PASSPHRASE {
        return Err(Error::BadInput(format!(
            "the passphrase is too short to protect keys. Use at least {SHORTEST_PASSPHRASE} characters"
        )));
    }
    Ok(())
}

/// A typo in the passphrase would make the export useless.
pub fn check_repeated(first: &SecretString, second: &SecretString) -> Result<()> {
    if first.expose_secret() != second.expose_secret() {
        return Err(Error::BadInput("the two passphrases differ, so nothing was written. Try again".into()));
    }
    Ok(())
}

/// The whole path of a file that `what` may create.
pub fn new_file(file: &Path, what: &str) -> Result<PathBuf> {
    let path = path::absolute(file)?;
    if file == Path::new("-") || path.symlink_metadata().is_ok() || !path.parent().is_some_and(Path::is_dir) {
        return Err(Error::BadInput(format!(
            "{} is not a new file in a folder that exists. {what} replaces nothing, so give another name",
            file.display()
        )));
    }
    Ok(path)
}

pub struct Exported {
    /// Of hosts, clusters, Secrets and plans.
    pub counts: [usize; 4],
    pub warnings: Vec<String>,
    server: String,
}

impl Exported {
    pub fn summary(&self, file: &Path) -> String {
        let held = self.counts.into_iter().zip(["host", "cluster", "Secret", "plan"]);
        format!(
            "Exported {} from {} to {}.\nKeep it on another machine, and the passphrase apart from it.",
            list(held.map(|(number, what)| count(number, what))),
            self.server,
            file.display()
        )
    }
}

impl StateTransfer<'_> {
    pub async fn export_to(self, path: PathBuf, scope: &Scope, passphrase: SecretString) -> Result<Exported> {
        // An export hands out every key, which read-only mode refuses as it does `kubeconfig`.
        self.api.access().writable()?;
        let (state, mut warnings) = self.export_state(scope).await?;
        let plain = Zeroizing::new(serde_json::to_vec(&state).map_err(std::io::Error::from)?);
        files::blocking(move || files::write_new(&path, &sealed::seal(&plain, &passphrase)?)).await?;
        if let Err(error) = self.note_exported(&state).await {
            warnings.push(format!(
                "the export is complete, but plans may go on saying that the keys have one copy: {error}"
            ));
        }
        let counts = [&state.hosts, &state.clusters, &state.secrets, &state.plans].map(Vec::len);
        Ok(Exported { counts, warnings, server: state.server })
    }
}

/// An export that is still encrypted. It is checked for damage before the passphrase is asked for.
pub struct LockedState {
    name: String,
    bytes: Vec<u8>,
}

impl LockedState {
    pub async fn read(file: &Path) -> Result<Self> {
        let name = shown(file);
        let refuse = |why: Unopenable| Error::BadInput(format!("{name} {why}"));
        let bytes = read_input(file, sealed::SIZE_LIMIT).await?.ok_or_else(|| refuse(Unopenable::Foreign))?;
        Sealed::read(&bytes).map_err(refuse)?;
        Ok(Self { name, bytes })
    }

    pub async fn open(self, passphrase: SecretString) -> Result<State> {
        let Self { name, bytes } = self;
        let open = move || {
            let plain = Sealed::read(&bytes).and_then(|sealed| sealed.open(&passphrase));
            State::parse(&plain.map_err(|why| format!("{name} {why}"))?)
                .map_err(|why| format!("{name} cannot be used: {why}. Use the version that wrote it"))
        };
        files::blocking(move || Ok(open())).await?.map_err(Error::BadInput)
    }
}
