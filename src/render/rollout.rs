//! A rollout as its approver reads it.

use super::plan::{Lines, Tone};
use super::table::align;
use crate::model::ids::HostId;
use crate::model::plan::rollout::{Cause, Rollout};
use crate::model::program::Program;
use crate::model::text::{count, list};

const MOST_DIFF_LINES: usize = 40;

/// One entry for each service and change, however many hosts it is on.
pub fn changes(rollout: &Rollout) -> Lines {
    let mut lines = super::spec_files::on_hosts(rollout);
    for program in Program::SERVICES {
        let mut groups: Vec<(String, &[String], Vec<&HostId>)> = Vec::new();
        for (host, work) in &rollout.hosts {
            for cause in
                work.causes_of(program).iter().filter(|cause| !matches!(cause, Cause::SpecFile { .. }))
            {
                let said = cause.to_string();
                match groups.iter_mut().find(|(other, diff, _)| *other == said && *diff == cause.diff()) {
                    Some((.., hosts)) => hosts.push(host),
                    None => groups.push((said, cause.diff(), vec![host])),
                }
            }
        }
        for (said, diff, hosts) in groups {
            let hosts = list(hosts.iter().map(|host| &host.name));
            lines.push((Tone::Plain, format!("~ {program} on {hosts}: {said}")));
            let tone = |line: &str| if line.starts_with('-') { Tone::Warning } else { Tone::Good };
            lines.extend(diff.iter().take(MOST_DIFF_LINES).map(|line| (tone(line), format!("    {line}"))));
            if let more @ 1.. = diff.len().saturating_sub(MOST_DIFF_LINES) {
                lines.push((Tone::Quiet, format!("    and {more} more; -o json has them all")));
            }
        }
    }
    let verifiers = list(rollout.verifiers().into_iter().map(|host| &host.name));
    if !verifiers.is_empty() {
        let line =
            format!("~ kube-apiserver on {verifiers}: restarts after all nodes, to verify their kubelets");
        lines.push((Tone::Plain, line));
    }
    let causes = || rollout.hosts.values().flat_map(|work| work.causes.values().flatten());
    if causes().any(|cause| matches!(cause, Cause::Unit { .. } | Cause::File { .. } | Cause::DropIn { .. })) {
        let line = "The old units and configuration are kept in /etc/kubernetes/previous.";
        lines.push((Tone::Quiet, line.to_owned()));
    }
    lines
}

pub fn backup_first(is_waived: bool) -> String {
    let then = if is_waived { "goes on" } else { "stops" };
    format!("A backup is taken first; if that fails, the plan {then}.")
}

pub fn upgrade(rollout: &Rollout, waives_backup: bool) -> Vec<String> {
    let backup = rollout.backs_up().then(|| backup_first(waives_backup));
    rollout.upgrades.iter().map(ToString::to_string).chain(backup).collect()
}

pub fn batches(rollout: &Rollout) -> Vec<String> {
    align(rollout.batches().into_iter().zip(1..).map(|(hosts, number): (_, usize)| {
        let work = &rollout.hosts[hosts[0]];
        let drains = hosts.iter().any(|host| rollout.hosts[*host].drains);
        let pods = if drains { "drained first" } else { "pods keep running" };
        let names = list(hosts.iter().map(|host| &host.name));
        [number.to_string(), names, work.target.domain.clone(), pods.to_owned()]
    }))
}

/// `None` if no member is stopped.
pub fn quorum(rollout: &Rollout) -> Option<String> {
    Some(match (rollout.members().len(), rollout.voters) {
        (0, _) => return None,
        (_, 1) => "the only member is restarted, and the cluster is down meanwhile".to_owned(),
        (members, voters) => format!(
            "{} of {voters} restarted, one at a time and the leader last, each after a fresh quorum check",
            count(members, "member")
        ),
    })
}
