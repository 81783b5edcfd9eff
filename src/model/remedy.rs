//! The next thing to do about a problem. The CLI words it as a command, and the console as a key.

use super::wishes::Wishes;

/// One of Quorate's own operations on a cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Next {
    Apply,
    Replace(Wishes),
    Recover,
    Repair,
    Renew,
    Destroy,
    Doctor,
}

impl Next {
    pub fn command(&self, cluster: &str) -> String {
        let verb = match self {
            Self::Replace(wishes) => return wishes.command(cluster),
            Self::Apply => "apply",
            Self::Recover => "etcd recover",
            Self::Repair => "etcd repair",
            Self::Renew => "certs renew",
            Self::Destroy => "destroy",
            Self::Doctor => "doctor",
        };
        format!("quorate {verb} {cluster}")
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Remedy {
    pub next: Option<Next>,
    /// Whole sentences that follow the command, or stand alone. The last has no full stop.
    pub advice: String,
}

impl Remedy {
    pub fn run(next: Next) -> Self {
        Self { next: Some(next), advice: String::new() }
    }

    pub fn by_hand(advice: impl Into<String>) -> Self {
        Self { next: None, advice: advice.into() }
    }

    pub fn and(self, advice: impl Into<String>) -> Self {
        Self { advice: advice.into(), ..self }
    }

    pub fn text(&self, cluster: &str) -> String {
        match &self.next {
            Some(next) if self.advice.is_empty() => format!("Run `{}`", next.command(cluster)),
            Some(next) => format!("Run `{}`. {}", next.command(cluster), self.advice),
            None => self.advice.clone(),
        }
    }
}
