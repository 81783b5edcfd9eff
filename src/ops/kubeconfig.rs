//! `quorate kubeconfig`.

use anyhow::Result;
use secrecy::ExposeSecret;

use super::exit::Exit;
use super::output;
use super::session::Session;
use crate::engine::Error;
use crate::engine::requests::PersonRequest;
use crate::model::components::set;
use crate::parse::yaml;

pub async fn run(session: &Session, name: &str, person: PersonRequest) -> Result<Exit> {
    session.access().writable()?;
    if set::named(name).is_some() && person != PersonRequest::default() {
        return Err(
            Error::BadInput("--user, --group and --ttl are for a cluster, not for a Karmada".into()).into()
        );
    }
    let (engine, id) = session.cluster(set::named(name).unwrap_or(name)).await?;
    let (kubeconfig, advice) = match set::named(name) {
        Some(_) => engine.karmada_kubeconfig(&id).await?,
        None => (engine.kubeconfig(&engine.cluster(&id).await?, &person.into()).await?, None),
    };
    advice.into_iter().for_each(output::note);
    let text = kubeconfig.expose_secret();
    match yaml::documents(text.as_bytes()).ok().and_then(|documents| documents.into_iter().next()) {
        Some(document) if session.json() => output::json(&document.value),
        _ => output::data(text),
    }
    Ok(Exit::Done)
}
