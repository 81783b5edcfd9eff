//! `quorate kubeconfig`.

use std::time::Duration;

use secrecy::ExposeSecret;

use super::prelude::*;
use crate::drivers::pki::{LEAF_LIFE, Person};
use crate::model::components::set;
use crate::model::ids::SetId;
use crate::model::text::age;
use crate::parse::yaml;

const USER_LIFE: Duration = Duration::from_hours(8);

/// Print the admin's kubeconfig, or a short-lived one for a person
#[derive(Args)]
pub struct Kubeconfig {
    /// A cluster, or karmada/NAME
    #[arg(value_parser = cluster_or_set)]
    name: String,
    /// Save it to this new file instead of printing it
    file: Option<PathBuf>,
    /// Issue it to this user, who has only the rights that RBAC gives [default: the admin]
    #[arg(long, value_name = "NAME", value_parser = identity)]
    user: Option<String>,
    /// The user's group
    #[arg(long, requires = "user", value_parser = identity)]
    group: Option<String>,
    /// How long it lasts. It cannot be revoked [default: 8h for a user, 365d for the admin]
    #[arg(long, value_name = "TIME", value_parser = |text: &str| duration(text, 365))]
    ttl: Option<Duration>,
}

fn identity(text: &str) -> Result<String, &'static str> {
    if text.starts_with("system:") {
        return Err("names that start with system: are Kubernetes' own, and some pass every check");
    }
    let is_plain = (1..=64).contains(&text.len()) && text.trim() == text && !text.contains(char::is_control);
    let rule = "give 1 to 64 bytes, with no control characters or spaces around them";
    is_plain.then(|| text.to_owned()).ok_or(rule)
}

impl Op for Kubeconfig {
    fn writing(&self) -> Option<&'static str> {
        Some("issuing the kubeconfig")
    }

    async fn run(self, session: &Session) -> Result<Exit> {
        let Self { name, file, user, group, ttl } = self;
        let karmada = set::named(&name);
        if karmada.is_some() && (user.is_some() || ttl.is_some()) {
            bail!(Error::BadInput("--user, --group and --ttl are for a cluster, not for a Karmada".into()));
        }
        let (engine, id) = session.cluster(karmada.unwrap_or(&name)).await?;
        let file = session.kubeconfig_file(file, &id.name)?;
        let (kubeconfig, advice) = if let Some(name) = karmada {
            engine.components().karmada_kubeconfig(&SetId::new(id.namespace, name)).await?
        } else {
            let person = match user {
                Some(user) => Person { user, group, life: ttl.unwrap_or(USER_LIFE) },
                None => Person { life: ttl.unwrap_or(LEAF_LIFE), ..Person::admin() },
            };
            let life = age(person.life.try_into().unwrap_or_default());
            let advice = file.is_some().then(|| format!("It is for {}, and lasts {life}.", person.user));
            (engine.kubeconfig(&engine.cluster(&id).await?, &person).await?, advice)
        };
        if let Some(file) = file {
            session.save_kubeconfig(&file, kubeconfig).await?;
            session.json(json!({"file": file.display().to_string()}));
        } else {
            let text = kubeconfig.expose_secret();
            session.data(text);
            if let Some(document) = yaml::documents(text.as_bytes()).into_iter().flatten().next() {
                session.json(document.value);
            }
        }
        if let Some(advice) = advice {
            session.note(advice);
        }
        Ok(Exit::Done)
    }
}
