//! Turns the global flags and the environment into an engine and a namespace.

mod target;

use std::env;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::Result;

use super::args::{Format, Global};
use super::output::{is_interactive, note, progress, say, typed};
use crate::drivers::access::Access;
use crate::drivers::artifacts::Sources;
use crate::drivers::files;
use crate::drivers::home::Home;
use crate::drivers::kube::{Api, ApiChoice, EMBEDDED_CONTEXT, Scope};
use crate::drivers::machine::DefaultConnector;
use crate::drivers::ssh::Ssh;
use crate::engine::backups::BackupSettings;
use crate::engine::{Engine, Error, LocalSources, Stop};
use crate::lab::{self, Embedded, Lab};
use crate::model::ids::{ClusterId, PlanId};
use crate::model::plan::Plan;
use crate::render::plan;
use crate::spec::settings::Settings;

pub struct Session {
    global: Global,
    pub home: Home,
    pub settings: Settings,
    pub stop: Stop,
    pub ssh: Ssh,
    pub backups: BackupSettings,
    local_sources: Arc<LocalSources>,
    /// The answer to which API was meant, so that it is asked for once.
    chosen: OnceLock<ApiChoice>,
}

impl Session {
    pub async fn new(global: Global) -> Result<Self> {
        if let Some(folder) = global.binaries.as_ref().filter(|folder| !folder.is_dir()) {
            return Err(Error::BadInput(format!(
                "{} is not a folder. Check --binaries and QUORATE_BINARIES",
                folder.display()
            ))
            .into());
        }
        let home = Home::locate()?;
        home.sweep();
        let path = home.config.join("config.toml");
        let read = files::if_present(std::fs::read(&path)).map_err(|error| error.to_string());
        let settings = read.and_then(|bytes| Settings::parse(&bytes.unwrap_or_default()));
        let settings = settings.map_err(|why| {
            Error::BadInput(format!("{} cannot be used. Mend or remove it: {why}", path.display()))
        })?;
        if let Some(file) = global.ssh_config.as_ref().filter(|file| !file.exists()) {
            let why = format!("{} does not exist. Check --ssh-config and QUORATE_SSH_CONFIG", file.display());
            return Err(Error::BadInput(why).into());
        }
        Ok(Self {
            ssh: Ssh::new(global.ssh_config.clone()),
            backups: global.backups.settings().await?,
            global,
            home,
            settings,
            stop: Stop::default(),
            local_sources: Arc::default(),
            chosen: OnceLock::new(),
        })
    }

    /// Until one of two APIs is chosen, it is the more generous. The client of that API has the last word.
    pub fn access(&self) -> Access {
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
        if self.global.read_only || self.settings.is_read_only(context) {
            Access::ReadOnly
        } else {
            Access::ReadWrite
        }
    }

    pub fn json(&self) -> bool {
        self.global.output == Format::Json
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
            return Err(Error::BadInput(why.into()).into());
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
        }
    }

    /// The flags, then `KUBECONFIG`, then this home's embedded API or lab, then `~/.kube/config`, then the
    /// pod's identity. There are two if the home has both and nothing says which.
    pub fn api_choices(&self) -> Vec<ApiChoice> {
        if let Some(chosen) = self.chosen.get() {
            return vec![chosen.clone()];
        }
        let (lab, embedded, context) = (self.lab(), self.embedded(), self.global.context.as_deref());
        if let Some(path) = &self.global.kubeconfig {
            return vec![if *path == lab.kubeconfig() {
                ApiChoice::Lab(path.clone())
            } else if is_same_file(path, &embedded.kubeconfig()) {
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
        let fitting = own
            .into_iter()
            .filter(|(name, exists, _)| *exists && context.is_none_or(|context| context == *name));
        let own: Vec<ApiChoice> = fitting.map(|(.., choice)| choice).collect();
        match env::var_os("KUBECONFIG").filter(|paths| !paths.is_empty()) {
            Some(paths)
                if is_same_file(Path::new(&paths), &embedded.kubeconfig())
                    && context != Some(lab::CONTEXT) =>
            {
                vec![embedded.choice()]
            }
            Some(_)
                if own.is_empty() || context.is_none_or(|name| ApiChoice::Environment.has_context(name)) =>
            {
                vec![ApiChoice::Environment]
            }
            _ if own.is_empty() => ApiChoice::fallback().into_iter().collect(),
            _ => own,
        }
    }

    pub async fn api_choice(&self) -> Result<Option<ApiChoice>> {
        let choices = self.api_choices();
        let [embedded, lab] = choices.as_slice() else { return Ok(choices.into_iter().next()) };
        let question = "This home has an embedded API and a lab. Which is meant? [embedded/lab]";
        let reply = if is_interactive() { typed(question).await?.to_lowercase() } else { String::new() };
        let chosen = match reply.as_str() {
            "e" | EMBEDDED_CONTEXT => embedded,
            "l" | lab::CONTEXT => lab,
            _ => {
                let why = "this home has both an embedded API and a lab. Choose with --context embedded or --context lab";
                return Err(Error::BadInput(why.into()).into());
            }
        };
        Ok(Some(self.chosen.get_or_init(|| chosen.clone()).clone()))
    }

    pub async fn engine(&self) -> Result<Engine> {
        let none = || {
            Error::BadInput(
                "no management API was found. Name one with --kubeconfig, start one with `quorate init --embedded`, or try `quorate lab`".into(),
            )
        };
        self.engine_for(&self.api_choice().await?.ok_or_else(none)?).await
    }

    pub async fn engine_for(&self, choice: &ApiChoice) -> Result<Engine> {
        if matches!(choice, ApiChoice::Embedded(_)) && self.embedded_access() == Access::ReadWrite {
            self.embedded().ensure(&self.sources(), &progress()).await?;
        }
        if let Some(context) = &self.global.targets.target_context {
            self.load_context(context).await?;
        }
        Ok(Engine {
            local_sources: self.local_sources.clone(),
            api: Api::connect(choice, self.global.context.clone(), self.access_to(Some(choice))).await?,
            home: self.home.clone(),
            sources: self.sources(),
            ssh: self.ssh.clone(),
            connector: Arc::new(DefaultConnector { home: self.home.clone(), ssh: self.ssh.clone() }),
            backups: self.backup_settings.clone(),
            timeout: Duration::from_secs(self.global.step_timeout),
            plan_lifetime: self.global.expires_in,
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
        let given = self.global.targets.target_kubeconfig.clone().map(ApiChoice::File);
        let choice = match given {
            Some(given) => Some(given),
            None => [self.global.kubeconfig.clone().map(ApiChoice::File), listed, ApiChoice::fallback()]
                .into_iter()
                .flatten()
                .find(|choice| choice.has_context(context)),
        };
        let choice = choice.filter(|choice| choice.has_context(context)).ok_or_else(|| {
            Error::BadInput(format!(
                "no kubeconfig of yours has the context {context}. Name the file with --target-kubeconfig"
            ))
        })?;
        let access =
            if self.access() == Access::ReadOnly { Access::ReadOnly } else { self.access_in(Some(context)) };
        let _ =
            self.local_sources.context.set(Api::connect(&choice, Some(context.to_owned()), access).await?);
        Ok(())
    }

    pub fn scope(&self, engine: &Engine) -> Scope {
        if self.global.all_namespaces {
            return Scope::All;
        }
        Scope::Namespace(self.global.namespace.clone().unwrap_or_else(|| engine.api.namespace.clone()))
    }

    pub fn namespace(&self, engine: &Engine) -> Result<String> {
        match self.scope(engine) {
            Scope::Namespace(namespace) => Ok(namespace),
            Scope::All => Err(Error::BadInput("-A is for lists; name one namespace with -n".into()).into()),
        }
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

    /// Text for people. With `-o json` it goes to standard error, so that standard output is one document.
    pub fn tell(&self, text: impl AsRef<str>) {
        if self.json() { note(text) } else { say(text) }
    }

    pub fn show(&self, engine: &Engine, plan: &Plan) {
        plan::lines(plan, &format!("API {}", engine.api.server)).iter().for_each(|(_, line)| self.tell(line));
    }
}

fn is_same_file(a: &Path, b: &Path) -> bool {
    a.canonicalize().is_ok_and(|a| b.canonicalize().is_ok_and(|b| a == b))
}
