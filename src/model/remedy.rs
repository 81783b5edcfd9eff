//! The next thing to do about a problem. The CLI words it as a command, and the console as a key.

use super::wishes::Wishes;

pub const TO_KEEP: &str = "To keep it, follow \"A cluster that is being deleted\" in docs/runbooks.md";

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

/// Adds the namespace to each of Quorate's commands that `advice` has between backticks. Pasted without it, a command
/// would act on a cluster of the same name in the context's namespace.
pub fn in_namespace(advice: &str, namespace: &str) -> String {
    let parts = advice.split('`').enumerate().map(|(place, part)| {
        let lacks_it = place % 2 == 1 && part.starts_with("quorate ") && !part.contains(" -n ");
        if lacks_it { format!("{part} -n {namespace}") } else { part.to_owned() }
    });
    Vec::from_iter(parts).join("`")
}
