//! Redfish: a ComputerSystem's power state, and its Reset action.

use std::error::Error;
use std::io;
use std::sync::Arc;

use reqwest::redirect::Policy;
use reqwest::{Client, ClientBuilder, Response, StatusCode, Url, header};
use secrecy::ExposeSecret;
use serde_json::{Value, json};

use super::tls::Pinning;
use super::{BmcError, DEADLINE, Login, Switch, Trust, failed, silent};
use crate::drivers::access::Fence;
use crate::drivers::deadline;
use crate::model::host::power::Power;
use crate::model::ids::Digest;
use crate::model::text::root_cause;

const ROOT: &str = "/redfish/v1/";
const SYSTEMS: &str = "/redfish/v1/Systems";
const REPLY_LIMIT: usize = 1 << 20;
const MOST_REDIRECTS: usize = 4;

pub struct Redfish {
    client: Client,
    origin: Url,
    system: Option<String>,
    pinning: Option<Arc<Pinning>>,
}

/// The login goes to the BMC and nowhere else: not to a proxy, and not wherever a redirect points.
fn builder() -> ClientBuilder {
    Client::builder().no_proxy().redirect(Policy::none()).timeout(deadline::of(DEADLINE)).http1_only()
}

fn pinning_client(pinning: &Arc<Pinning>) -> Result<Client, String> {
    let config = pinning.config().map_err(|error| error.to_string())?;
    builder().tls_backend_preconfigured(config).build().map_err(|error| root_cause(&error))
}

fn unreachable(error: reqwest::Error) -> BmcError {
    if error.is_timeout() {
        silent()
    } else {
        failed(format!("the BMC cannot be reached: {}", root_cause(&error)))
    }
}

fn is_about_certificate(error: &(dyn Error + 'static)) -> bool {
    // An I/O error's `source` skips the error that it wraps.
    match error.downcast_ref::<io::Error>() {
        Some(error) => error.get_ref().is_some_and(|inner| is_about_certificate(inner)),
        None => {
            matches!(error.downcast_ref(), Some(rustls::Error::InvalidCertificate(_)))
                || error.source().is_some_and(is_about_certificate)
        }
    }
}

/// The certificate that the BMC shows, whoever signed it. No login is sent. `None` without TLS.
pub async fn certificate(origin: &str) -> Result<Option<Digest>, BmcError> {
    if !origin.starts_with("https:") {
        return Ok(None);
    }
    let pinning = Pinning::to(None);
    pinning_client(&pinning)
        .map_err(failed)?
        .get(format!("{origin}{ROOT}"))
        .send()
        .await
        .map_err(unreachable)?;
    Ok(pinning.shown())
}

impl Redfish {
    pub fn new(origin: &str, system: Option<String>, trust: Trust) -> Result<Self, String> {
        let origin = Url::parse(origin).map_err(|error| error.to_string())?;
        let pinning = if let Trust::Pinned(pinned) = trust { Some(Pinning::to(Some(pinned))) } else { None };
        let client = match &pinning {
            Some(pinning) => pinning_client(pinning)?,
            None => {
                let accepts_any = trust == Trust::Any || origin.scheme() == "http";
                builder()
                    .tls_danger_accept_invalid_certs(accepts_any)
                    .build()
                    .map_err(|error| root_cause(&error))?
            }
        };
        Ok(Self { client, origin, system, pinning })
    }

    pub async fn power(&self, login: &Login) -> Result<Power, BmcError> {
        match self.system(login).await?["PowerState"].as_str() {
            Some("On" | "Paused") => Ok(Power::On),
            Some("Off") => Ok(Power::Off),
            Some("PoweringOn" | "PoweringOff") => Ok(Power::Changing),
            _ => Err(failed("the BMC reports no PowerState. End its address with the path of a system")),
        }
    }

    pub async fn switch(&self, login: &Login, fence: &Fence, switch: Switch) -> Result<(), BmcError> {
        let system = self.system(login).await?;
        let reset = &system["Actions"]["#ComputerSystem.Reset"];
        let target = reset["target"].as_str().ok_or_else(|| failed("the BMC offers no Reset action"))?;
        let kinds: &[&str] = match switch {
            Switch::On => &["On", "ForceOn"],
            // iLO 4 has only the button, which would switch on a host that is off.
            Switch::Shutdown if system["PowerState"] == "On" => &["GracefulShutdown", "PushPowerButton"],
            Switch::Shutdown => &["GracefulShutdown"],
            Switch::Cut => &["ForceOff"],
        };
        let allowed = reset["ResetType@Redfish.AllowableValues"].as_array();
        let kind = kinds.iter().find(|kind| allowed.is_none_or(|allowed| allowed.contains(&json!(kind))));
        let kind = kind.ok_or_else(|| BmcError::Declined(format!("the BMC does not offer {}", kinds[0])))?;
        match self.call(target, Some((json!({"ResetType": kind}), fence)), login).await {
            // A BMC also declines when the host is on its way down already. That must be given its time.
            Err(BmcError::Declined(_)) if switch == Switch::Shutdown => Ok(()),
            other => other.map(drop),
        }
    }

    async fn system(&self, login: &Login) -> Result<Value, BmcError> {
        let get = async |path: &str| self.call(path, None, login).await;
        if let Some(path) = &self.system {
            return get(path).await;
        }
        match get(SYSTEMS).await?["Members"].as_array().map(Vec::as_slice) {
            Some([only]) => get(only["@odata.id"].as_str().unwrap_or(SYSTEMS)).await,
            _ => Err(failed(format!(
                "the BMC does not have exactly one system; end its address in {SYSTEMS}/ID"
            ))),
        }
    }

    /// Only the path of a link counts, so no answer can send the next request to another host.
    fn url(&self, link: &str) -> Url {
        let mut url = self.origin.clone();
        url.set_path(Url::parse(link).as_ref().map_or(link, Url::path));
        url
    }

    /// A GET, or with an `action` a POST. Redirects are followed here, as the client would turn some POSTs into GETs.
    async fn call(
        &self,
        link: &str,
        action: Option<(Value, &Fence)>,
        login: &Login,
    ) -> Result<Value, BmcError> {
        let mut url = self.url(link);
        for _ in 0..=MOST_REDIRECTS {
            let request = match &action {
                None => self.client.get(url.clone()),
                Some((body, fence)) => {
                    fence.check()?;
                    let request = self.client.post(url.clone()).body(body.to_string());
                    request.header(header::CONTENT_TYPE, "application/json")
                }
            };
            let request = request.basic_auth(&login.user, Some(login.password.expose_secret()));
            let sent = request.header(header::ACCEPT, "application/json").send().await;
            let response = sent.map_err(|error| self.explain(error))?;
            let location =
                response.headers().get(header::LOCATION).and_then(|to| url.join(to.to_str().ok()?).ok());
            match (response.status().as_u16(), location) {
                // The action was taken, and its result is elsewhere.
                (303, _) if action.is_some() => return Ok(Value::Null),
                (301..=303 | 307 | 308, Some(to)) if to.origin() == self.origin.origin() => {
                    url.set_path(to.path());
                    url.set_query(to.query());
                }
                (301..=303 | 307 | 308, Some(to)) => {
                    return Err(failed(format!(
                        "the BMC redirects to {}, which is not given the login. If that is the same BMC, name it in spec.bmc.address",
                        to.origin().ascii_serialization()
                    )));
                }
                _ => return read(response, action.is_some()).await,
            }
        }
        Err(failed(format!(
            "the BMC redirects more than {MOST_REDIRECTS} times. Check the path in its address"
        )))
    }

    fn explain(&self, error: reqwest::Error) -> BmcError {
        let compared = self.pinning.as_ref().and_then(|pinning| pinning.pinned.zip(pinning.shown()));
        match compared {
            Some((pinned, shown)) if pinned != shown => BmcError::Distrusted(format!(
                "the BMC's certificate has changed: SHA-256 {pinned} is pinned, and it shows {shown}"
            )),
            None if is_about_certificate(&error) => BmcError::Distrusted(format!(
                "the BMC's certificate is not trusted by this machine's CAs ({}), and the host does not set disableCertificateVerification",
                root_cause(&error)
            )),
            _ => unreachable(error),
        }
    }
}

async fn read(mut response: Response, is_of_action: bool) -> Result<Value, BmcError> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(unreachable)? {
        body.extend(chunk);
        if body.len() > REPLY_LIMIT {
            return Err(failed("the BMC's response is larger than 1 MiB"));
        }
    }
    let reply: Value = serde_json::from_slice(&body).unwrap_or_default();
    match response.status() {
        status if status.is_success() => Ok(reply),
        StatusCode::UNAUTHORIZED => Err(failed("the BMC refused the login in the host's Secret")),
        status => {
            let error = &reply["error"];
            let detail = error["@Message.ExtendedInfo"][0]["Message"].as_str().or(error["message"].as_str());
            let why = format!("the BMC answered {status}: {}", detail.unwrap_or("no reason given"));
            let is_unsupported = is_of_action && [400, 405, 501].contains(&status.as_u16());
            Err(if is_unsupported { BmcError::Declined(why) } else { failed(why) })
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_link_leaves_the_bmc() {
        let bmc = Redfish::new("http://127.0.0.1:8000", None, Trust::Authorities).unwrap();
        for link in ["/x", "x", "//127.0.0.2/x", "https://127.0.0.2/x", "@127.0.0.2/x"] {
            assert!(bmc.url(link).as_str().starts_with("http://127.0.0.1:8000/"), "{link}");
        }
    }
}
