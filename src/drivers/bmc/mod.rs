//! A host's BMC, by Redfish or IPMI. It knows nothing of plans: any caller with a `Fence` may switch the power.
//!
//! A BMC cannot refuse an old epoch, so the fence is checked just before each request, and deadlines are short.

mod ipmi;
mod redfish;
mod tls;

use std::time::Duration;

use secrecy::{ExposeSecret, SecretString};

use self::ipmi::Ipmi;
use self::redfish::Redfish;
use super::access::{Fence, Fenced};
use super::deadline;
use super::trace::Call;
use crate::interop::metal3::bmc::{self, BmcAddress};
use crate::model::host::power::Power;
use crate::model::ids::Digest;

const DEADLINE: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum BmcError {
    #[error(transparent)]
    Fenced(#[from] Fenced),
    #[error("{0}")]
    Failed(String),
    /// It answered that it cannot switch the power in that way.
    #[error("{0}")]
    Declined(String),
    /// Its certificate was refused, so it was sent nothing.
    #[error("{0}")]
    Distrusted(String),
}

/// Which certificates a Redfish BMC may show.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trust {
    /// Those that this machine's CAs have signed.
    Authorities,
    Pinned(Digest),
    Any,
}

pub struct Login {
    pub user: String,
    pub password: SecretString,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Switch {
    On,
    /// Presses the power button, which an OS may ignore.
    Shutdown,
    Cut,
}

enum Protocol {
    Ipmi(Ipmi),
    Redfish(Redfish),
}

pub struct Bmc {
    protocol: Protocol,
    login: Login,
    /// Its host and port.
    at: String,
}

impl Bmc {
    /// Contacts nothing.
    pub fn new(address: &str, login: Login, trust: Trust) -> Result<Self, BmcError> {
        let protocol = match bmc::parse(address).map_err(unusable)? {
            BmcAddress::Ipmi { host, port, privilege } => Protocol::Ipmi(Ipmi::new(host, port, privilege)),
            BmcAddress::Redfish { origin, system } => {
                Protocol::Redfish(Redfish::new(&origin, system, trust).map_err(unusable)?)
            }
        };
        Ok(Self { protocol, login, at: bmc::authority(address).to_owned() })
    }

    pub async fn power(&self) -> Result<Power, BmcError> {
        Call::start("BMC power status", &self.at).end(self.scrubbed(match &self.protocol {
            Protocol::Ipmi(ipmi) => ipmi.power(&self.login).await,
            Protocol::Redfish(redfish) => redfish.power(&self.login).await,
        }))
    }

    /// Returns once the BMC has taken the request, which may be well before the power changes.
    pub async fn switch(&self, fence: &Fence, switch: Switch) -> Result<(), BmcError> {
        Call::start(format!("BMC power {switch:?}"), &self.at).end(self.scrubbed(match &self.protocol {
            Protocol::Ipmi(ipmi) => ipmi.switch(&self.login, fence, switch).await,
            Protocol::Redfish(redfish) => redfish.switch(&self.login, fence, switch).await,
        }))
    }

    /// Errors quote the BMC and go into journals, and a BMC may quote what it was sent.
    fn scrubbed<T>(&self, result: Result<T, BmcError>) -> Result<T, BmcError> {
        let scrub =
            |why: String| why.replace(self.login.password.expose_secret(), "***").chars().take(400).collect();
        result.map_err(|error| match error {
            BmcError::Failed(why) => BmcError::Failed(scrub(why)),
            BmcError::Declined(why) => BmcError::Declined(scrub(why)),
            BmcError::Fenced(_) | BmcError::Distrusted(_) => error,
        })
    }
}

/// The certificate that a BMC shows, whoever signed it. No login is sent. `None` for one that is not reached by TLS.
pub async fn certificate(address: &str) -> Result<Option<Digest>, BmcError> {
    match bmc::parse(address).map_err(unusable)? {
        BmcAddress::Ipmi { .. } => Ok(None),
        BmcAddress::Redfish { origin, .. } => {
            Call::start("BMC certificate", bmc::authority(address)).end(redfish::certificate(&origin).await)
        }
    }
}

fn unusable(why: String) -> BmcError {
    failed(format!("its BMC address cannot be used: {why}"))
}

fn failed(why: impl Into<String>) -> BmcError {
    BmcError::Failed(why.into())
}

fn silent() -> BmcError {
    failed(format!("the BMC did not respond within {}s", deadline::of(DEADLINE).as_secs()))
}
