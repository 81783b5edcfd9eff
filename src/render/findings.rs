//! The doctor's findings as people read them.

use super::plan::{Lines, Tone};
use crate::model::finding::{Check, Finding, Severity};

/// Every check has a line, so that what was looked at shows too.
pub fn lines(findings: &[Finding]) -> Lines {
    let mut lines = Lines::new();
    for check in Check::ALL {
        let own: Vec<&Finding> = findings.iter().filter(|finding| finding.check == check).collect();
        let (tone, sign) = own.iter().map(|finding| finding.severity).min().map_or((Tone::Good, '✓'), mark);
        lines.push((tone, format!("{sign} {}", check.name())));
        for finding in own {
            let (tone, sign) = mark(finding.severity);
            lines.push((tone, format!("    {sign} {}", finding.detail.replace('\n', "; "))));
            lines.push((Tone::Plain, format!("      {}.", finding.remedy)));
        }
    }
    lines
}

pub fn mark(severity: Severity) -> (Tone, char) {
    (if severity == Severity::Problem { Tone::Bad } else { Tone::Warning }, severity.sign())
}
