//! `quorate init`.

use std::net::SocketAddr;

use anyhow::Result;
use clap::Args;
use serde_json::json;

use super::embedded::listen_address;
use super::exit::Exit;
use super::output::{self, confirm, is_interactive};
use super::session::Session;
use crate::drivers::kube::ApiError;
use crate::drivers::kube::install::{MANIFESTS, built_in};
use crate::engine::Error;
use crate::parse::object::namespace_and_name;

#[derive(Args)]
pub struct InitArgs {
    /// Print the manifests instead, and contact nothing
    #[arg(long)]
    pub print: bool,
    /// Run a lasting management API on this machine. With -n, that namespace becomes its default
    #[arg(long, conflicts_with = "print")]
    pub embedded: bool,
    /// Serve the embedded API to other machines, at this address of this one
    #[arg(long, requires = "embedded", value_name = "ADDRESS[:PORT]", value_parser = listen_address)]
    pub listen: Option<SocketAddr>,
    /// Do not ask
    #[arg(short, long)]
    pub yes: bool,
}

pub async fn run(session: &Session, args: &InitArgs) -> Result<Exit> {
    if args.embedded {
        return super::embedded::init(session, args.listen).await;
    }
    if args.print {
        if session.json() {
            output::json(&json!({"apiVersion": "v1", "kind": "List", "items": built_in(MANIFESTS)}));
        } else {
            output::data(MANIFESTS);
        }
        return Ok(Exit::Done);
    }
    session.access().writable()?;
    let api = session.engine().await?.api;
    let objects = api.installation().await.map_err(needs_an_admin)?;
    let names: Vec<String> = objects
        .iter()
        .map(|(kind, object)| format!("{}/{}", kind.kind, namespace_and_name(object).1))
        .collect();
    session.tell(format!("Install or update in the API {}:", api.server));
    names.iter().for_each(|name| session.tell(format!("  {name}")));
    if !args.yes && is_interactive() && !confirm("Install these?").await? {
        return Err(Error::Refused("not approved, so nothing was changed".into()).into());
    }
    api.install(&objects).await.map_err(needs_an_admin)?;
    session.tell("Installed.");
    if session.json() {
        output::json(&json!({"installed": names}));
    }
    Ok(Exit::Done)
}

fn needs_an_admin(error: ApiError) -> Error {
    match error {
        ApiError::Forbidden(why) => {
            Error::Refused(format!("{why}. Ask an admin to apply what `quorate init --print` prints"))
        }
        other => other.into(),
    }
}
