//! Google's application default credentials.

use std::env;
use std::path::{Path, PathBuf};

use gcp_auth::{CustomServiceAccount, MetadataServiceAccount, TokenProvider};
use secrecy::SecretString;
use serde_json::{Value, json};

use crate::model::text::root_cause;

const SCOPE: &str = "https://www.googleapis.com/auth/compute.readonly";
const TOKEN_URL: &str = "https://oauth2.googleapis.com/token";
const TOKEN_VARIABLES: [&str; 2] = ["CLOUDSDK_AUTH_ACCESS_TOKEN", "GOOGLE_OAUTH_ACCESS_TOKEN"];
pub const ADVICE: &str = "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS or CLOUDSDK_AUTH_ACCESS_TOKEN";

pub enum Credentials {
    Token(SecretString),
    File(PathBuf),
    /// The identity of the virtual machine that this runs on.
    Metadata,
}

impl Credentials {
    /// Contacts nothing. The machine's own identity is never sent to an endpoint that is not Google's.
    pub fn locate(endpoint_is_googles: bool) -> Result<Self, String> {
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
        if let Some(token) = TOKEN_VARIABLES.into_iter().find_map(variable) {
            return Ok(Self::Token(token.to_string_lossy().trim().into()));
        }
        let usual = || Some(env::home_dir()?.join(".config/gcloud"));
        let gcloud = variable("CLOUDSDK_CONFIG").map(PathBuf::from).or_else(usual);
        let saved =
            gcloud.map(|dir| dir.join("application_default_credentials.json")).filter(|path| path.exists());
        match variable("GOOGLE_APPLICATION_CREDENTIALS").map(PathBuf::from).or(saved) {
            Some(path) => Ok(Self::File(path)),
            None if endpoint_is_googles => Ok(Self::Metadata),
            None => Err(format!("there are no Google credentials. {ADVICE}")),
        }
    }

    pub async fn token(&self, client: &reqwest::Client) -> Result<SecretString, String> {
        match self {
            Self::Token(token) => Ok(token.clone()),
            Self::File(path) => {
                from_file(path, client).await.map_err(|why| format!("{}: {why}", path.display()))
            }
            Self::Metadata => {
                let none = |_| "none are set up, and this is not a GCE machine".to_owned();
                ask(&MetadataServiceAccount::new().await.map_err(none)?).await
            }
        }
    }
}

async fn ask(provider: &impl TokenProvider) -> Result<SecretString, String> {
    Ok(provider.token(&[SCOPE]).await.map_err(|error| root_cause(&error))?.as_str().into())
}

/// No parser's message is passed on, since it could quote a key.
async fn from_file(path: &Path, client: &reqwest::Client) -> Result<SecretString, String> {
    let text = tokio::fs::read_to_string(path).await.map_err(|error| error.to_string())?;
    let file: Value = serde_json::from_str(&text).map_err(|_| "it is not JSON")?;
    match file["type"].as_str() {
        Some("service_account") => {
            ask(&CustomServiceAccount::from_json(&text).map_err(|_| "its key cannot be used")?).await
        }
        Some("authorized_user") => refresh(&file, client).await,
        _ => Err("only service-account keys and gcloud logins are supported".into()),
    }
}

/// The library reads such a login only from gcloud's own folder, so the exchange is made here.
async fn refresh(login: &Value, client: &reqwest::Client) -> Result<SecretString, String> {
    let grant = json!({
        "grant_type": "refresh_token",
        "client_id": login["client_id"],
        "client_secret": login["client_secret"],
        "refresh_token": login["refresh_token"],
    });
    let request = client.post(super::private_url(login["token_uri"].as_str().unwrap_or(TOKEN_URL))?);
    let sent = request.header("content-type", "application/json").body(grant.to_string()).send();
    let bytes = async { sent.await?.bytes().await }.await.map_err(|error| root_cause(&error))?;
    let reply: Value = serde_json::from_slice(&bytes).unwrap_or_default();
    let refusal =
        || format!("the login was refused: {}", reply["error"].as_str().unwrap_or("no token came back"));
    reply["access_token"].as_str().map(Into::into).ok_or_else(refusal)
}
