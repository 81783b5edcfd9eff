//! `quorate access`: who may use the embedded management API.

use anyhow::Result;
use clap::Subcommand;
use secrecy::ExposeSecret;
use serde_json::{Value, json};

use super::exit::Exit;
use super::output::{self, note, say};
use super::session::Session;
use crate::drivers::kube::Grant;
use crate::lab::team::{self, Role, user};

#[derive(Subcommand)]
pub enum AccessCommand {
    /// Give someone a role in a namespace, or with -A in all, and print their kubeconfig
    Add {
        #[arg(value_parser = user)]
        user: String,
        #[arg(long)]
        role: Role,
    },
    /// List who has access
    List,
    /// Take all of someone's rights away. Their kubeconfigs never work again
    Remove {
        #[arg(value_parser = user)]
        user: String,
    },
}

pub async fn run(session: &Session, command: AccessCommand) -> Result<Exit> {
    if !matches!(command, AccessCommand::List) {
        session.embedded_access().writable()?;
    }
    let embedded = session.only_embedded()?;
    embedded.endpoint()?;
    let engine = session.engine_for(&embedded.choice()).await?;
    let warn =
        |warning: Option<String>| warning.iter().for_each(|warning| note(format!("warning: {warning}")));
    match command {
        AccessCommand::Add { user, role } => {
            let added = team::add(&embedded, &engine.api, user, role, session.scope(&engine)).await?;
            note(added.summary);
            warn(added.warning);
            if session.json() {
                let mut document = document(&added.grant);
                document["kubeconfig"] = added.kubeconfig.expose_secret().into();
                output::json(&document);
            } else {
                output::data(added.kubeconfig.expose_secret());
            }
        }
        AccessCommand::Remove { user } => {
            let removed = team::remove(&engine.api, &user).await?;
            session.tell(removed.summary);
            warn(removed.warning);
            if session.json() {
                output::json(&json!({"removed": removed.grants.iter().map(document).collect::<Vec<_>>()}));
            }
        }
        AccessCommand::List => match engine.api.grants().await?.as_slice() {
            grants if session.json() => {
                output::json(&json!({"access": grants.iter().map(document).collect::<Vec<_>>()}))
            }
            [] => {
                note("Only this machine has access. Add someone with `quorate access add USER --role ROLE`.")
            }
            grants => team::listing(grants).iter().for_each(say),
        },
    }
    Ok(Exit::Done)
}

fn document(grant: &Grant) -> Value {
    json!({"user": grant.user, "role": grant.role, "namespace": team::namespace(grant)})
}
