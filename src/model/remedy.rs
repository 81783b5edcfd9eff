//! The next thing to do about a problem. The CLI words it as a command, and the console as a key.

use super::plan::Subject;
use super::plan::options::PlanOptions;

pub const TO_KEEP: &str = "To keep it, follow \"A cluster that is being deleted\" in docs/runbooks.md";

/// One of Quorate's own operations on a cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Next {
    Apply,
    Replace(PlanOptions),
    Recover,
    ClearNoSpace,
    Renew,
    Destroy,
    Doctor,
    Startup,
}

impl Next {
    pub fn command(&self, cluster: &str) -> String {
        let verb = match self {
            Self::Replace(options) => return options.command(cluster),
            Self::Apply => "apply",
            Self::Recover => "etcd recover",
            Self::ClearNoSpace => "etcd repair",
            Self::Renew => "certs renew",
            Self::Destroy => "destroy",
            Self::Doctor => "doctor",
            Self::Startup => "startup",
        };
        format!("quorate {verb} {cluster}")
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Remedy {
    pub next: Option<Next>,
    /// Whole sentences that follow the command, or stand alone. The last has no full stop.
    pub advice: String,
    /// A clause that says what to do if the command does not help.
    pub otherwise: Option<String>,
}

impl Remedy {
    pub fn run(next: Next) -> Self {
        Self { next: Some(next), advice: String::new(), otherwise: None }
    }

    pub fn by_hand(advice: impl Into<String>) -> Self {
        Self { next: None, advice: advice.into(), otherwise: None }
    }

    pub fn and(self, advice: impl Into<String>) -> Self {
        Self { advice: advice.into(), ..self }
    }

    pub fn or_else(self, clause: String) -> Self {
        Self { otherwise: Some(clause), ..self }
    }

    pub fn text(&self, cluster: &str) -> String {
        let mut sentences =
            Vec::from_iter(self.next.iter().map(|next| format!("Run `{}`", next.command(cluster))));
        sentences.extend(Some(self.advice.clone()).filter(|advice| !advice.is_empty()));
        sentences.extend(self.otherwise.iter().map(|clause| format!("If that does not help, {clause}")));
        sentences.join(". ")
    }
}

/// Commands that advice may give without the name of what they are to act on.
const NAMELESS: [&str; 7] = ["startup", "apply", "plan", "schedule", "destroy", "status", "doctor"];
const NAMELESS_OF_ETCD: [&str; 4] = ["etcd members", "etcd backups", "etcd restore", "etcd recover"];

/// Makes each of Quorate's commands that `advice` has between backticks one that can be pasted. It gets its subject's
/// name, and the namespace unless that is the context's own, where another cluster may have the same name.
pub fn complete(advice: &str, subject: &Subject, context_namespace: &str) -> String {
    let name = match subject {
        Subject::Cluster(id) | Subject::Sip(id) => Some(id.name.clone()),
        Subject::Components(id) => Some(format!("components/{}", id.name)),
        Subject::LogSet(_) | Subject::Host(_) => None,
    };
    let parts = advice.split('`').enumerate().map(|(place, part)| {
        let mut words = vec![part];
        if place % 2 == 1
            && let Some(command) = part.strip_prefix("quorate ")
        {
            if NAMELESS.contains(&command) || NAMELESS_OF_ETCD.contains(&command) {
                words.extend(name.as_deref());
            }
            if subject.namespace() != context_namespace && !command.contains(" -n ") {
                words.extend(["-n", subject.namespace()]);
            }
        }
        words.join(" ")
    });
    Vec::from_iter(parts).join("`")
}
