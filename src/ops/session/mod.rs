//! Turns the shared flags and the environment into an engine and a namespace.

mod contexts;
mod output;
mod target;

use std::env::{self, VarError};
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Result, bail};
use secrecy::SecretString;

use super::Global;
use super::frontend::Frontend;
use crate::drivers::access::Access;
use crate::drivers::artifacts::Sources;
use crate::drivers::files;
use crate::drivers::home::Home;
use crate::drivers::kube::{Api, ApiChoice, EMBEDDED_CONTEXT, Scope};
use crate::drivers::machine::DefaultConnector;
use crate::drivers::ssh::Ssh;
use crate::engine::backups::BackupSettings;
use crate::engine::import::{read_input, shown};
use crate::engine::state::check_passphrase;
use crate::engine::{Engine, Error, LocalSources, Stop};
use crate::lab::{self, Embedded, Lab};
use crate::model::ids::{ClusterId, HostId, PlanId};
use crate::spec::settings::Settings;

pub const NO_API: &str = "That needs a management API. Name one with --kubeconfig.";
const BACKUP_VARIABLE: &str = "QUORATE_BACKUP_PASSPHRASE";

#[derive(Clone)]
pub struct Session {
    global: Global,
    pub frontend: Arc<dyn Frontend>,
    pub home: Home,
    pub settings: Arc<Settings>,
    pub stop: Stop,
    pub ssh: Ssh,
    pub backups: BackupSettings,
    local_sources: Arc<LocalSources>,
    /// The API that the operator chose, kept so that they are asked only once.
    chosen: OnceLock<ApiChoice>,
    /// For a command in the console: the console's engine, if it has one, and the scope on screen.
    console: Option<(Option<Engine>, Scope)>,
}

impl Session {
    pub async fn new(global: Global, frontend: Arc<dyn Frontend>) -> Result<Self> {
        if let Some(folder) = global.binaries.as_ref().filter(|folder| !folder.is_dir()) {
            let why = format!("{} is not a folder. Check --binaries and QUORATE_BINARIES", folder.display());
            bail!(Error::BadInput(why));
        }
        let home = Home::locate()?;
        home.sweep();
        let path = home.config.join("config.toml");
        let read = files::if_present(std::fs::read(&path)).map_err(|error| error.to_string());
        let settings = read.and_then(|bytes| Settings::parse(&bytes.unwrap_or_default())).map_err(|why| {
            Error::BadInput(format!("{} cannot be used. Fix or remove it: {why}", path.display()))
        })?;
        if let Some(file) = global.ssh_config.as_ref().filter(|file| !file.exists()) {
            let why = format!("{} does not exist. Check --ssh-config and QUORATE_SSH_CONFIG", file.display());
            bail!(Error::BadInput(why));
        }
        Ok(Self {
            ssh: Ssh::new(global.ssh_config.clone()),
            backups: backup_settings(&global).await?,
            global,
            frontend,
            home,
            settings: settings.into(),
            stop: Stop::default(),
            local_sources: Arc::default(),
            chosen: OnceLock::new(),
            console: None,
        })
    }

    /// The shared flags that a command in the console may set. The others are fixed when the console starts.
    pub const PER_COMMAND: [&str; 6] =
        ["ignore_window", "namespace", "all_namespaces", "target_cluster", "target_secret", "karmada_crds"];

    /// The session for one command in the console, with the shared flags that were `typed` after it.
    pub fn in_console(
        &self,
        frontend: Arc<dyn Frontend>,
        engine: Option<Engine>,
        scope: Scope,
        typed: Global,
    ) -> Self {
        let ignore_window = typed.ignore_window || self.global.ignore_window;
        let Global { namespace, all_namespaces, target_cluster, target_secret, karmada_crds, output, .. } =
            typed;
        let base = self.global.clone();
        let global = Global {
            namespace,
            all_namespaces,
            target_cluster,
            target_secret,
            karmada_crds,
            output,
            ignore_window,
            ..base
        };
        Self { global, frontend, console: Some((engine, scope)), ..self.clone() }
    }

    pub fn is_console(&self) -> bool {
        self.console.is_some()
    }

    /// For a flag that makes no sense in the console.
    pub fn require_shell(&self, flag: &str) -> Result<()> {
        if self.is_console() {
            bail!(Error::BadInput(format!("{flag} does not work inside the console. Use it in a shell.")));
        }
        Ok(())
    }

    /// A read-only console shows plans that it cannot approve. A read-only command is refused at once.
    pub fn require_planning(&self) -> Result<()> {
        if !self.is_console() {
            self.access().writable()?;
        }
        Ok(())
    }

    /// Whether writes are allowed. With two APIs still to choose from, it is enough that one allows them, because
    /// the chosen API's client checks again.
    pub fn access(&self) -> Access {
        if let Some((engine, _)) = &self.console {
            return engine.as_ref().map_or(Access::ReadOnly, |engine| engine.api.access());
        }
        let each: Vec<Access> =
            self.api_choices().iter().map(|choice| self.access_to(Some(choice))).collect();
        match each.as_slice() {
            [] => self.access_to(None),
            each if each.contains(&Access::ReadWrite) => Access::ReadWrite,
            _ => Access::ReadOnly,
        }
    }

    fn access_to(&self, choice: Option<&ApiChoice>) -> Access {
        if let Some(ApiChoice::Embedded(_)) = choice {
            return self.embedded_access();
        }
        self.access_in(self.global.context.clone().or_else(|| choice?.current_context()).as_deref())
    }

    pub fn lab_access(&self) -> Access {
        self.access_in(Some(lab::CONTEXT))
    }

    pub fn embedded_access(&self) -> Access {
        self.access_in(Some(EMBEDDED_CONTEXT))
    }

    fn access_in(&self, context: Option<&str>) -> Access {
        // A read-only console stays so, whatever a command in it is about.
        let in_console = self.is_console() && self.access() == Access::ReadOnly;
        let is_read_only = in_console || self.global.read_only || self.settings.is_read_only(context);
        if is_read_only { Access::ReadOnly } else { Access::ReadWrite }
    }

    pub fn lab(&self) -> Lab {
        Lab::new(self.home.clone(), self.lab_access())
    }

    pub fn embedded(&self) -> Embedded {
        Embedded::new(&self.home, self.embedded_access())
    }

    /// For a command that is about the embedded API alone, and must not seem to act on another.
    pub fn only_embedded(&self) -> Result<Embedded> {
        let (embedded, Global { kubeconfig, context, .. }) = (self.embedded(), &self.global);
        if kubeconfig.as_ref().is_some_and(|path| !is_same_file(path, &embedded.kubeconfig()))
            || context.as_ref().is_some_and(|context| context != EMBEDDED_CONTEXT)
        {
            let why = "this command is only for this machine's embedded API. Drop --kubeconfig and --context";
            bail!(Error::BadInput(why.into()));
        }
        Ok(embedded)
    }

    pub fn named_namespace(&self) -> Option<&str> {
        self.global.namespace.as_deref()
    }

    pub fn sources(&self) -> Sources {
        Sources {
            folder: self.global.binaries.clone(),
            cache: self.home.cache.clone(),
            path: env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect(),
            kubernetes_releases: self.global.kubernetes_releases.clone(),
            etcd_releases: self.global.etcd_releases.clone(),
            runtime_releases: self.global.runtime_releases.clone(),
            helm_releases: self.global.helm_releases.clone(),
        }
    }

    /// The flags, then `KUBECONFIG`, then this home's embedded API or lab, then `~/.kube/config`, then the
    /// pod's identity. There are two if the home has both and nothing says which.
    pub fn api_choices(&self) -> Vec<ApiChoice> {
        if let Some(chosen) = self.chosen.get() {
            return vec![chosen.clone()];
        }
        let (lab, embedded, context) = (self.lab(), self.embedded(), self.global.context.as_deref());
        let is_embedded = |path: &Path| is_same_file(path, &embedded.kubeconfig());
        if let Some(path) = &self.global.kubeconfig {
            return vec![if *path == lab.kubeconfig() {
                ApiChoice::Lab(path.clone())
            } else if is_embedded(path) {
                embedded.choice()
            } else {
                ApiChoice::File(path.clone())
            }];
        }
        let own = [
            (EMBEDDED_CONTEXT, embedded.exists(), embedded.choice()),
            (lab::CONTEXT, lab.exists(), ApiChoice::Lab(lab.kubeconfig())),
        ];
        // Any other context is one of the user's own, which these kubeconfigs do not have.
        let fits = |name: &str| context.is_none_or(|context| context == name);
        let fitting = own.into_iter().filter(|(name, exists, _)| *exists && fits(name));
        let own: Vec<ApiChoice> = fitting.map(|(.., choice)| choice).collect();
        let has_the_context = || context.is_none_or(|name| ApiChoice::Environment.has_context(name));
        match env::var_os("KUBECONFIG").filter(|paths| !paths.is_empty()) {
            Some(paths) if is_embedded(Path::new(&paths)) && context != Some(lab::CONTEXT) => {
                vec![embedded.choice()]
            }
            Some(_) if own.is_empty() || has_the_context() => vec![ApiChoice::Environment],
            _ if own.is_empty() => ApiChoice::fallback().into_iter().collect(),
            _ => own,
        }
    }

    pub async fn api_choice(&self) -> Result<Option<ApiChoice>> {
        let choices = self.api_choices();
        let [embedded, lab] = choices.as_slice() else { return Ok(choices.into_iter().next()) };
        let question = "This home has an embedded API and a lab. Which do you mean? [embedded/lab]";
        let chosen = match self.frontend.ask(question).await?.to_lowercase().as_str() {
            "e" | EMBEDDED_CONTEXT => embedded,
            "l" | lab::CONTEXT => lab,
            _ => {
                let why = "this home has both an embedded API and a lab. Choose with --context embedded or --context lab";
                bail!(Error::BadInput(why.into()));
            }
        };
        Ok(Some(self.chosen.get_or_init(|| chosen.clone()).clone()))
    }

    pub async fn engine(&self) -> Result<Engine> {
        if let Some((engine, _)) = &self.console {
            let engine = engine.clone().ok_or(Error::Refused(NO_API.into()))?;
            return Ok(Engine { ignores_window: self.global.ignore_window, ..engine });
        }
        let none = "no management API was found. Name one with --kubeconfig, start one with `quorate init --embedded`, or try `quorate lab`";
        self.engine_for(&self.api_choice().await?.ok_or(Error::BadInput(none.into()))?).await
    }

    pub async fn engine_for(&self, choice: &ApiChoice) -> Result<Engine> {
        if matches!(choice, ApiChoice::Embedded(_)) && self.embedded_access() == Access::ReadWrite {
            self.embedded().ensure(&self.sources(), &self.progress()).await?;
        }
        if let Some(context) = &self.global.target_context {
            self.load_context(context).await?;
        }
        Ok(Engine {
            local_sources: self.local_sources.clone(),
            api: Api::connect(choice, self.global.context.clone(), self.access_to(Some(choice))).await?,
            home: self.home.clone(),
            sources: self.sources(),
            ssh: self.ssh.clone(),
            connector: Arc::new(DefaultConnector { home: self.home.clone(), ssh: self.ssh.clone() }),
            backup_settings: self.backups.clone(),
            timeout: Duration::from_secs(self.global.step_timeout),
            plan_lifetime: self.global.expires_in,
            ignores_window: self.global.ignore_window,
            stop: self.stop.clone(),
        })
    }

    /// Connects to a cluster of the caller's own, for components to go to.
    async fn load_context(&self, context: &str) -> Result<()> {
        if self.local_sources.context.get().is_some() {
            return Ok(());
        }
        let listed =
            env::var_os("KUBECONFIG").filter(|paths| !paths.is_empty()).map(|_| ApiChoice::Environment);
        let candidates = match &self.global.target_kubeconfig {
            Some(given) => vec![Some(ApiChoice::File(given.clone()))],
            None => vec![self.global.kubeconfig.clone().map(ApiChoice::File), listed, ApiChoice::fallback()],
        };
        let Some(choice) = candidates.into_iter().flatten().find(|choice| choice.has_context(context)) else {
            let advice = "Name the file with --target-kubeconfig";
            bail!(Error::BadInput(format!("no kubeconfig of yours has the context {context}. {advice}")));
        };
        let access =
            if self.access() == Access::ReadOnly { Access::ReadOnly } else { self.access_in(Some(context)) };
        let _ =
            self.local_sources.context.set(Api::connect(&choice, Some(context.to_owned()), access).await?);
        Ok(())
    }

    pub fn scope(&self, engine: &Engine) -> Scope {
        match (&self.global.namespace, &self.console) {
            _ if self.global.all_namespaces => Scope::All,
            (Some(namespace), _) => Scope::Namespace(namespace.clone()),
            (None, Some((_, shown))) => shown.clone(),
            (None, None) => Scope::Namespace(engine.api.namespace.clone()),
        }
    }

    pub fn namespace(&self, engine: &Engine) -> Result<String> {
        match self.scope(engine) {
            Scope::Namespace(namespace) => Ok(namespace),
            Scope::All if !self.global.all_namespaces => Ok(engine.api.namespace.clone()),
            Scope::All => bail!(Error::BadInput("-A is for lists; name one namespace with -n".into())),
        }
    }

    /// `name` may be `NAMESPACE/NAME`.
    pub fn host_id(&self, engine: &Engine, name: &str) -> Result<HostId> {
        name.parse().or_else(|_| self.namespace(engine).map(|within| HostId::new(within, name)))
    }

    pub async fn host(&self, name: &str) -> Result<(Engine, HostId)> {
        let engine = self.engine().await?;
        let id = self.host_id(&engine, name)?;
        Ok((engine, id))
    }

    pub async fn cluster(&self, name: &str) -> Result<(Engine, ClusterId)> {
        let engine = self.engine().await?;
        let id = ClusterId::new(self.namespace(&engine)?, name);
        Ok((engine, id))
    }

    pub async fn plan(&self, name: &str) -> Result<(Engine, PlanId)> {
        let engine = self.engine().await?;
        let id = PlanId::new(self.namespace(&engine)?, name);
        Ok((engine, id))
    }

    pub fn all_namespaces(&self) -> bool {
        self.global.all_namespaces
    }
}

fn is_same_file(a: &Path, b: &Path) -> bool {
    a.canonicalize().is_ok_and(|a| b.canonicalize().is_ok_and(|b| a == b))
}

/// The passphrase of backups is never asked for, since they are also taken with nobody there.
async fn backup_settings(global: &Global) -> Result<BackupSettings> {
    let store = global.backups.as_deref().filter(|text| !text.is_empty()).map(str::parse).transpose();
    let store =
        store.map_err(|why| Error::BadInput(format!("--backups or QUORATE_BACKUPS is wrong: {why}")))?;
    let passphrase = given_passphrase(global.backup_passphrase_file.as_deref(), BACKUP_VARIABLE).await?;
    if let Some(Err(why)) = passphrase.as_ref().map(check_passphrase) {
        bail!(Error::BadInput(format!("{why} in --backup-passphrase-file or {BACKUP_VARIABLE}")));
    }
    Ok(BackupSettings { store, passphrase })
}

/// A passphrase comes from a file or the environment, and never from a flag.
pub async fn given_passphrase(file: Option<&Path>, variable: &str) -> Result<Option<SecretString>> {
    let Some(path) = file else {
        return match env::var(variable) {
            Err(VarError::NotUnicode(_)) => {
                bail!(Error::BadInput(format!("{variable} is not UTF-8 text. Set it again")))
            }
            text => Ok(text.ok().filter(|text| !text.is_empty()).map(Into::into)),
        };
    };
    let text =
        read_input(path, 4096).await?.and_then(|bytes| String::from_utf8(bytes).ok()).unwrap_or_default();
    let line = text.trim_end_matches(['\r', '\n']);
    if line.is_empty() || line.contains('\n') {
        let why = format!("{} is not a passphrase. It should hold one line of text", shown(path));
        bail!(Error::BadInput(why));
    }
    Ok(Some(line.into()))
}
