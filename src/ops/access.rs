//! `quorate access`: who may use the embedded management API.

use anyhow::Context;
use clap::ValueEnum;
use clap::builder::PossibleValue;
use secrecy::ExposeSecret;

use super::prelude::*;
use crate::drivers::kube::Grant;
use crate::lab::Embedded;
use crate::lab::team::{self, Role};

/// Give someone a role in a namespace, or with -A in all, and print their kubeconfig
#[derive(Args)]
pub struct Add {
    #[arg(value_parser = team::user)]
    user: String,
    #[arg(long)]
    role: Role,
    /// Save the kubeconfig to this new file instead of printing it
    #[arg(long, value_name = "FILE")]
    to: Option<PathBuf>,
}

impl ValueEnum for Role {
    fn value_variants<'a>() -> &'a [Self] {
        &[Self::Viewer, Self::Approver, Self::Emergency, Self::Operator]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        let (name, help) = match self {
            Self::Viewer => ("viewer", "Sees hosts, clusters and plans"),
            Self::Approver => ("approver", "Also approves and rejects plans"),
            Self::Emergency => ("emergency", "An approver who may also approve an urgent repair alone"),
            Self::Operator => ("operator", "Also proposes and runs plans, and can read the clusters' keys"),
        };
        Some(PossibleValue::new(name).help(help))
    }
}

impl Op for Add {
    fn writing(&self) -> Option<&'static str> {
        Some("changing who has access")
    }

    async fn run(self, session: &Session) -> Result<Exit> {
        let file = session.kubeconfig_file(self.to, &self.user)?;
        let (embedded, engine) = connect(session).await?;
        let added = team::add(&embedded, &engine.api, self.user, self.role, session.scope(&engine)).await?;
        session.print(Text::Announcement, added.summary);
        session.warn(added.warning);
        let mut document = document(&added.grant);
        if let Some(file) = file {
            session.save_kubeconfig(&file, added.kubeconfig).await.context("the role was given, but its kubeconfig was not saved. Add the user again, with another --to FILE")?;
        } else {
            document["kubeconfig"] = added.kubeconfig.expose_secret().into();
            session.data(added.kubeconfig.expose_secret());
        }
        session.json(document);
        Ok(Exit::Done)
    }
}

/// List who has access
#[derive(Args)]
pub struct List;

impl Op for List {
    async fn run(self, session: &Session) -> Result<Exit> {
        let grants = connect(session).await?.1.api.grants().await?;
        session.json(json!({"access": Vec::from_iter(grants.iter().map(document))}));
        if grants.is_empty() {
            session.say_none(
                "Only this machine has access. Add someone with `quorate access add USER --role ROLE`.",
            );
        } else {
            session.say_all(team::listing(&grants));
        }
        Ok(Exit::Done)
    }
}

/// Remove all of someone's rights. Their kubeconfigs never work again
#[derive(Args)]
pub struct Remove {
    #[arg(value_parser = team::user)]
    user: String,
}

impl Op for Remove {
    fn writing(&self) -> Option<&'static str> {
        Some("changing who has access")
    }

    async fn run(self, session: &Session) -> Result<Exit> {
        let removed = team::remove(&connect(session).await?.1.api, &self.user).await?;
        session.done(removed.summary);
        session.warn(removed.warning);
        session.json(json!({"removed": Vec::from_iter(removed.grants.iter().map(document))}));
        Ok(Exit::Done)
    }
}

async fn connect(session: &Session) -> Result<(Embedded, Engine)> {
    let embedded = session.only_embedded()?;
    embedded.endpoint()?;
    let engine = session.engine_for(&embedded.choice()).await?;
    Ok((embedded, engine))
}

fn document(grant: &Grant) -> Value {
    json!({"user": grant.user, "role": grant.role, "namespace": team::namespace(grant)})
}
