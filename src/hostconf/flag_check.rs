//! A command line that makes a program parse flags and never start, and what its answer means.
//!
//! `--help` will not do: Kubernetes leaves hidden and deprecated flags out of it, and etcd's is written by hand.

use std::sync::LazyLock;

use regex::Regex;

use crate::model::spec::flag_value::is_reserved;
use crate::model::text::closest;

/// No program has it, so parsing ends in an error there at the latest.
const LAST: &str = "quorate-checks-flags";

static UNKNOWN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?:unknown flag: |flag provided but not defined: )--?([\w-]+)").expect("it is valid")
});
/// The kubelet logs the error, with its quotes escaped.
static BAD_VALUE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"invalid (?:argument|value) \\?"0\\?" for (?:flag )?\\?"?(?:-\w, )?--?([\w-]+)"#)
        .expect("it is valid")
});

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnknownFlag {
    pub name: String,
    pub nearest: Option<String>,
}

/// Whether it is one word that a parser takes for a flag and goes on from. etcd stops at `help`, and prints that.
pub fn is_askable(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_lowercase())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
        && !["h", "help", LAST].contains(&name)
}

/// Every flag gets the value 0, which is a number, a duration, a truth value and a text. No real value is passed.
pub fn question(names: &[&str]) -> Vec<String> {
    names.iter().chain([&LAST]).map(|name| format!("--{name}=0")).collect()
}

/// A parser stops at the first flag that it objects to, and so knows all before that.
#[derive(Debug, PartialEq, Eq)]
pub enum Answer {
    KnowsAll,
    /// It has the flag at this index, and 0 is no value for it.
    KnowsUpTo(usize),
    Lacks(usize),
}

/// `None` if the program said something else.
pub fn answer(names: &[&str], said: &str) -> Option<Answer> {
    let named = |pattern: &Regex| Some(pattern.captures(said)?.get(1)?.as_str());
    let index = |found: &str| names.iter().position(|name| *name == found);
    match named(&UNKNOWN) {
        Some(LAST) => Some(Answer::KnowsAll),
        Some(name) => index(name).map(Answer::Lacks),
        None => index(named(&BAD_VALUE)?).map(Answer::KnowsUpTo),
    }
}

/// The flag in a program's help that `name` most likely stands for.
pub fn nearest(name: &str, help: &str) -> Option<String> {
    let listed = help.lines().filter_map(|line| {
        line.split_whitespace().take(2).find_map(|word| word.strip_prefix("--")?.split(['=', '[']).next())
    });
    let listed =
        Vec::from_iter(listed.filter(|listed| *listed != name && is_askable(listed) && !is_reserved(listed)));
    // etcd drops this prefix as a flag matures.
    let bare = |name| str::trim_start_matches(name, "experimental-");
    let renamed = listed.iter().copied().find(|listed| bare(listed) == bare(name));
    renamed.or_else(|| closest(name, listed)).map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_renamed_or_mistyped_flag_has_a_nearest() {
        let help = "  --watch-progress-notify-interval '10m'\n    See --other.\n  -v, --v Level\n      --max-pods int32\n  --data-dir\n";
        for (name, expected) in [
            ("experimental-watch-progress-notify-interval", Some("watch-progress-notify-interval")),
            ("max-pod", Some("max-pods")),
            ("othe", None),
            // No spec may set it.
            ("data-dri", None),
        ] {
            assert_eq!(nearest(name, help).as_deref(), expected);
        }
    }

    #[test]
    fn what_is_no_parsers_answer_says_nothing_of_the_flags() {
        for said in ["", "it is broken", "unknown flag: --another"] {
            assert_eq!(answer(&["name"], said), None);
        }
    }
}
