//! `quorate init`.

use std::net::{IpAddr, SocketAddr};

use super::prelude::*;
use crate::drivers::kube::install::{MANIFESTS, built_in};
use crate::drivers::kube::{ApiChoice, ApiError};
use crate::model::host::machine::API_PORT;
use crate::parse::object::namespace_and_name;
use crate::render::plan::Tone;

/// Set up a management API, or start an embedded one
///
/// It installs Quorate's CRDs, RBAC roles and admission policy.
#[derive(Args)]
pub struct Init {
    /// Print the manifests instead, and contact nothing
    #[arg(long)]
    print: bool,
    /// Run a permanent management API on this machine. With -n, that namespace becomes its default
    #[arg(long, conflicts_with = "print")]
    embedded: bool,
    /// Serve the embedded API to other machines, at this address of this one
    #[arg(long, requires = "embedded", value_name = "ADDRESS[:PORT]", value_parser = listen_address)]
    listen: Option<SocketAddr>,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
}

fn listen_address(text: &str) -> Result<SocketAddr, &'static str> {
    let address = text.parse().or_else(|_| text.parse::<IpAddr>().map(|ip| SocketAddr::new(ip, API_PORT)));
    let address =
        address.or(Err("give an IP address of this machine, such as 192.0.2.10 or 192.0.2.10:7443"))?;
    if address.ip().is_unspecified() || address.ip().is_multicast() || address.port() == 0 {
        return Err(
            "give the one address and port that people will connect to, as it goes into their kubeconfigs",
        );
    }
    Ok(address)
}

impl Op for Init {
    async fn run(self, session: &Session) -> Result<Exit> {
        if self.embedded {
            return start_embedded(session, self.listen).await;
        }
        if self.print {
            session.json(json!({"apiVersion": "v1", "kind": "List", "items": built_in(MANIFESTS)}));
            session.data(MANIFESTS);
            return Ok(Exit::Done);
        }
        session.access().writable()?;
        let api = session.engine().await?.api;
        let objects = api.installation().await.map_err(needs_an_admin)?;
        let names =
            objects.iter().map(|(kind, object)| format!("{}/{}", kind.kind, namespace_and_name(object).1));
        let names = Vec::from_iter(names);
        let mut lines = vec![(Tone::Heading, format!("Install or update in the API {}:", api.server))];
        lines.extend(names.iter().map(|name| (Tone::Plain, format!("  {name}"))));
        let write = Write { verb: "install", lines, has_work: true, ..Write::default() };
        let consent =
            Consent { question: "Install these?", ask: Ask::OnTerminal, yes: self.yes, ..Consent::default() };
        if session.frontend.review(Proposal::Write(write), &consent).await? == Answer::Approve {
            api.install(&objects).await.map_err(needs_an_admin)?;
            session.done("Installed.");
            session.json(json!({"installed": names}));
        }
        Ok(Exit::Done)
    }
}

async fn start_embedded(session: &Session, listen: Option<SocketAddr>) -> Result<Exit> {
    session.require_shell("--embedded")?;
    let embedded = session.only_embedded()?;
    embedded.init(listen, session.named_namespace(), &session.sources(), &session.progress()).await?;
    super::embedded::Status.run(session).await?;
    if !matches!(session.api_choices().as_slice(), [ApiChoice::Embedded(_)]) {
        session.note("If KUBECONFIG is set or there is a lab too, choose it with --context embedded.");
    }
    session.note("Add hosts with `quorate hosts import FILE`. Stop it with `quorate embedded stop`.");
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
