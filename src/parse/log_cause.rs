//! Finds the line of a service's log that says why it failed.

use serde_json::Value;

use super::redact;

/// Enough to reach past the longest usage text.
pub const LINES: usize = 600;
const LONGEST: usize = 400;

/// How programs begin or mark the line that they exit on.
const OPENINGS: [&str; 9] = [
    "Error: ",
    "error: ",
    "panic: ",
    "fatal error: ",
    "flag provided but not defined",
    "invalid value ",
    "invalid boolean ",
    "[ALERT]",
    "Disabling track script",
];
const MARKS: [&str; 4] = ["\"command failed\"", "level=fatal", "\"level\":\"fatal\"", "\"level\":\"panic\""];
/// HAProxy's summaries, which follow the line that they sum up.
const SUMMARIES: [&str; 4] =
    ["Fatal errors found", "Error(s) found in", "Some protocols failed", "exit-on-failure"];

/// klog starts a line with a letter for its severity, and the date.
fn severity(line: &str) -> Option<char> {
    line.get(1..5).filter(|date| date.bytes().all(|byte| byte.is_ascii_digit())).and(line.chars().next())
}

/// What the lab's supervisor writes before and after a service's name when it exits. That line gives no cause.
pub const EXIT_NOTE: [&str; 2] = ["quorate: ", " ended with "];

fn is_supervisors(line: &str) -> bool {
    line.starts_with(EXIT_NOTE[0]) && line.contains(EXIT_NOTE[1])
}

fn is_fatal(line: &str) -> bool {
    let is_marked = OPENINGS.iter().any(|opening| line.starts_with(opening))
        || MARKS.iter().any(|mark| line.contains(mark))
        || severity(line) == Some('F')
        // etcd gives up on its flags with only a warning.
        || line.contains("failed to verify flags");
    is_marked && !SUMMARIES.iter().any(|summary| line.contains(summary))
}

pub fn is_error(line: &str) -> bool {
    is_fatal(line)
        || severity(line) == Some('E')
        || line.contains("\"level\":\"error\"")
        || line.contains("level=error")
}

/// With secrets masked. `None` if the log is empty.
pub fn of(log: &str) -> Option<String> {
    // Usage text and stack traces are indented.
    let is_own = |line: &&str| !line.is_empty() && !line.starts_with([' ', '\t']) && !is_supervisors(line);
    let lines = Vec::from_iter(log.lines());
    let last = |is_it: fn(&str) -> bool| lines.iter().rposition(|line| is_own(line) && is_it(line));
    let at = last(is_fatal).or_else(|| last(is_error)).or_else(|| last(|_| true))?;
    // klog puts a value that has several lines below its key.
    let opening = lines[at].strip_suffix('<').filter(|opening| opening.ends_with('='));
    let value = lines[at + 1..].iter().map_while(|line| opening.and(line.strip_prefix('\t')));
    let mut mask = redact::LogMask::default();
    let first = mask.line(&plain(opening.unwrap_or(lines[at])));
    let line = first + &Vec::from_iter(value.map(|line| mask.line(line))).join(" ");
    Some(line[..line.floor_char_boundary(LONGEST)].trim_end().to_owned())
}

/// etcd writes JSON, with the error after much else.
fn plain(line: &str) -> String {
    let entry: Value = serde_json::from_str(line).unwrap_or_default();
    let parts = Vec::from_iter(["msg", "error"].into_iter().filter_map(|key| entry[key].as_str()));
    if parts.is_empty() { line.to_owned() } else { parts.join(": ") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cause_is_found_before_usage_text_summaries_and_a_new_start() {
        let usage = "Usage:\n\n  etcd [flags]\n    Start an etcd server.\n\nMember:\n  --name 'default'\nCAUTIOUS with unsafe flag!";
        let failed = "E1231 10:00:00.000000 7 run.go:72] \"command failed\" err=\"no such file\"";
        let alert = "[ALERT]    (7) : Binding [haproxy.cfg:7] for proxy api: cannot bind socket";
        for (cause, rest) in [
            ("flag provided but not defined: -no-such-flag", usage),
            ("Error: unknown flag: --no-such-flag", usage),
            (failed, "I1231 10:00:02.000000 9 options.go:263] starting"),
            (alert, "[ALERT]    (7) : [haproxy.main()] Some protocols failed to start"),
            ("/etc/quorate/pod-routes: 14: iptables: not found", ""),
        ] {
            assert_eq!(of(&format!("an earlier line\n{cause}\n{rest}\n")).unwrap(), cause);
        }
        let etcd = r#"{"level":"fatal","ts":"2026","msg":"discovery failed","error":"address in use","stacktrace":"a\nb"}"#;
        assert_eq!((of(etcd).unwrap(), of("\n")), ("discovery failed: address in use".into(), None));
    }

    #[test]
    fn a_cause_that_has_several_lines_is_given_whole() {
        let log = "\"command failed\" err=<\n\tno kind in 'a: b\n\ttoken: hunter2'\n >\n\tlater";
        assert_eq!(of(log).unwrap(), "\"command failed\" err=no kind in 'a: b token: (hidden)'");
    }

    #[test]
    fn a_secret_in_the_cause_is_masked() {
        let plain = "Error: cannot use HTTPS_PROXY=http://me:hunter2@proxy:3128";
        let json = r#"{"level":"fatal","msg":"cannot use","error":"Authorization: Bearer hunter2"}"#;
        for cause in [plain, json].map(|line| of(line).unwrap()) {
            assert!(cause.contains("cannot use") && !cause.contains("hunter2"), "{cause}");
        }
    }
}
