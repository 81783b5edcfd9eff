//! Redfish: a ComputerSystem's power state, and its Reset action.

use reqwest::redirect::Policy;
use reqwest::{Client, RequestBuilder, StatusCode, Url, header};
use secrecy::ExposeSecret;
use serde_json::{Value, json};

use super::{BmcError, DEADLINE, Login, Switch, failed, silent};
use crate::drivers::access::Fence;
use crate::drivers::deadline;
use crate::model::host::power::Power;
use crate::model::text::root_cause;

const SYSTEMS: &str = "/redfish/v1/Systems";
const REPLY_LIMIT: usize = 1 << 20;

pub struct Redfish {
    client: Client,
    origin: Url,
    system: Option<String>,
}

fn unreachable(error: reqwest::Error) -> BmcError {
    match root_cause(&error) {
        _ if error.is_timeout() => silent(),
        cause if cause.contains("certificate") => failed(format!(
            "the BMC's certificate is not trusted ({cause}); add its CA to this machine's trusted CAs, or set spec.bmc.disableCertificateVerification"
        )),
        cause => failed(format!("the BMC cannot be reached: {cause}")),
    }
}

impl Redfish {
    pub fn new(origin: &str, system: Option<String>, verify_certificate: bool) -> Result<Self, String> {
        let origin = Url::parse(origin).map_err(|error| error.to_string())?;
        // The login goes to the BMC and nowhere else: not to a proxy, and not where a redirect points.
        let limit = deadline::of(DEADLINE);
        let client = Client::builder().no_proxy().redirect(Policy::none()).timeout(limit).http1_only();
        let client = client.tls_danger_accept_invalid_certs(!verify_certificate || origin.scheme() == "http");
        Ok(Self { client: client.build().map_err(|error| root_cause(&error))?, origin, system })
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
            Switch::Shutdown => &["GracefulShutdown"],
            Switch::Cut => &["ForceOff"],
        };
        let allowed = reset["ResetType@Redfish.AllowableValues"].as_array();
        let kind = kinds.iter().find(|kind| allowed.is_none_or(|allowed| allowed.contains(&json!(kind))));
        let kind = kind.ok_or_else(|| failed(format!("the BMC does not offer {}", kinds.join(" or "))))?;
        let request = self.client.post(self.url(target)).header(header::CONTENT_TYPE, "application/json");
        fence.check()?;
        self.send(request.body(json!({"ResetType": kind}).to_string()), login).await.map(drop)
    }

    async fn system(&self, login: &Login) -> Result<Value, BmcError> {
        let get = |path: &str| self.send(self.client.get(self.url(path)), login);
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

    async fn send(&self, request: RequestBuilder, login: &Login) -> Result<Value, BmcError> {
        let request = request.basic_auth(&login.user, Some(login.password.expose_secret()));
        let mut response =
            request.header(header::ACCEPT, "application/json").send().await.map_err(unreachable)?;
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
                let detail =
                    error["@Message.ExtendedInfo"][0]["Message"].as_str().or(error["message"].as_str());
                Err(failed(format!("the BMC answered {status}: {}", detail.unwrap_or("no reason given"))))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_link_leaves_the_bmc() {
        let bmc = Redfish::new("http://127.0.0.1:8000", None, true).unwrap();
        for link in ["/x", "x", "//127.0.0.2/x", "https://127.0.0.2/x", "@127.0.0.2/x"] {
            assert!(bmc.url(link).as_str().starts_with("http://127.0.0.1:8000/"), "{link}");
        }
    }
}
