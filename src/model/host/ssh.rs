//! How a host is reached over SSH. These types hold nothing that could pass for an option or for shell code.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::Host;
use crate::model::ids::stored_as_text;
use crate::model::spec::setup::SshDefaults;

/// Holds the [`Reach`] that an approved plan used, as JSON. Only such hosts are contacted unasked.
pub const PIN_ANNOTATION: &str = "quorate.dev/ssh-pin";
/// In place of a pin: the host stays installed, and the next plan shows its key again.
pub const RENEW: &str = "renew";

/// What is left out is for ssh_config to say.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Login {
    user: Option<String>,
    host: Option<String>,
    port: Option<u16>,
}

pub fn is_ssh_word(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}

impl Login {
    pub fn user(&self) -> Option<&str> {
        self.user.as_deref()
    }

    pub fn host(&self) -> Option<&str> {
        self.host.as_deref()
    }

    pub fn port(&self) -> Option<u16> {
        self.port
    }

    /// The host's own `ssh` column wins over the spec.
    pub fn of(host: &Host, defaults: &SshDefaults) -> Result<Self, String> {
        let own: Self = host.ssh.as_deref().unwrap_or_default().parse()?;
        let user = own.user.or_else(|| defaults.user.clone().filter(|user| is_ssh_word(user)));
        Ok(Self { user, host: own.host, port: own.port.or(defaults.port) })
    }
}

impl FromStr for Login {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // The text is not repeated, since a password may be what is wrong with it.
        let wrong = || "its SSH destination is not of the form user@host:port, with no password".to_owned();
        let text = text.strip_prefix("ssh://").unwrap_or(text);
        let (user, place) = text.split_once('@').map_or((None, text), |(user, place)| (Some(user), place));
        let (host, port) = match place.rsplit_once(':') {
            Some((host, port)) if !host.contains(':') || host.ends_with(']') => {
                (host, Some(port.parse().ok().filter(|port| *port > 0).ok_or_else(wrong)?))
            }
            _ => (place, None),
        };
        let host = match host.trim_start_matches('[').trim_end_matches(']').parse::<Ipv6Addr>() {
            Ok(address) => Some(address.to_string()),
            Err(_) if host.is_empty() => None,
            Err(_) => Some(is_ssh_word(host).then(|| host.to_owned()).ok_or_else(wrong)?),
        };
        if !user.is_none_or(is_ssh_word) {
            return Err(wrong());
        }
        Ok(Self { user: user.map(str::to_owned), host, port })
    }
}

impl fmt::Display for Login {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.user.iter().try_for_each(|user| write!(f, "{user}@"))?;
        match self.host() {
            Some(host) if host.contains(':') => write!(f, "[{host}]")?,
            host => f.write_str(host.unwrap_or_default())?,
        }
        self.port.iter().try_for_each(|port| write!(f, ":{port}"))
    }
}

stored_as_text!(Login);

/// A key's type and fingerprint, as OpenSSH prints them: `ssh-ed25519 SHA256:…`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostKey(String);

impl HostKey {
    pub fn kind(&self) -> &str {
        self.0.split(' ').next().unwrap_or_default()
    }
}

impl FromStr for HostKey {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let made_of = |part: &str, more: &str| {
            !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric() || more.contains(c))
        };
        match text.split_once(" SHA256:") {
            Some((kind, sum)) if made_of(kind, "-@.") && made_of(sum, "+/") => Ok(Self(text.to_owned())),
            _ => Err(format!("{text:?} is not a key type and a SHA256 fingerprint")),
        }
    }
}

impl fmt::Display for HostKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

stored_as_text!(HostKey);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reach {
    pub login: Login,
    pub address: IpAddr,
    /// `None` until the host has shown one.
    pub host_key: Option<HostKey>,
}

impl Host {
    /// A pin that cannot be read is an error: taking it for none would let any key in.
    pub fn pin(&self) -> Result<Option<Reach>, String> {
        let read = |text: &String| match serde_json::from_str::<Reach>(text) {
            Ok(reach) if reach.host_key.is_some() => Ok(reach),
            _ => Err(format!("its annotation {PIN_ANNOTATION} cannot be read")),
        };
        self.ssh_pin.as_ref().filter(|text| *text != RENEW).map(read).transpose()
    }

    /// How a plan would reach it at `address`, with the key that it must show.
    pub fn reach(&self, address: IpAddr, defaults: &SshDefaults) -> Result<Reach, String> {
        let login = Login::of(self, defaults)?;
        Ok(Reach { login, address, host_key: self.pin()?.and_then(|pin| pin.host_key) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn destinations_are_taken_apart_and_written_back() {
        for (given, written) in [
            ("node-1", "node-1"),
            ("ssh://core@192.0.2.1:2222", "core@192.0.2.1:2222"),
            ("core@2001:db8:0::1", "core@[2001:db8::1]"),
            ("ssh://[2001:db8::1]:22", "[2001:db8::1]:22"),
            ("core@:22", "core@:22"),
            ("", ""),
        ] {
            let login: Login = given.parse().unwrap();
            assert_eq!(login.to_string(), written);
            assert_eq!(written.parse(), Ok(login));
        }
    }

    #[test]
    fn nothing_becomes_an_option_or_a_command() {
        for bad in
            ["-oProxyCommand=x", "a@-b", "-a@b", "a b", "$(id)", "a;b", "%h", "a:hunter2@b", "b:0", "a\nb"]
        {
            assert!(!bad.parse::<Login>().unwrap_err().contains("hunter2"), "{bad}");
        }
        assert!("ssh-rsa,x SHA256:a".parse::<HostKey>().is_err());
    }
}
