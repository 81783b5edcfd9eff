//! A patch, a host's maintenance, a shutdown or a startup, as its approver reads it.

use super::plan::{Lines, Tone, named};
use super::rollout::backup_first;
use super::table::align;
use crate::model::host::power::Route;
use crate::model::plan::maintenance::{
    MaintainedHost, MaintenanceRequest, MaintenanceWork, Patch, Update, When,
};
use crate::model::text::{count, list, took};

pub fn heading(work: &MaintenanceWork, cluster: &str) -> (Tone, String) {
    let what = match &work.request {
        MaintenanceRequest::Patch(Patch { update: Some(_), .. }) => format!("patch cluster {cluster}"),
        MaintenanceRequest::Patch(_) => format!("reboot the hosts of cluster {cluster}"),
        MaintenanceRequest::Start { host, .. } => {
            format!("start maintenance on {} in cluster {cluster}", host.name)
        }
        MaintenanceRequest::End { host } => format!("end maintenance on {} in cluster {cluster}", host.name),
        MaintenanceRequest::Shutdown { .. } => format!("shut down cluster {cluster}"),
        MaintenanceRequest::Startup => format!("start cluster {cluster}"),
    };
    if work.is_disruptive() {
        (Tone::Bad, format!("Plan to {what} (DISRUPTIVE)"))
    } else {
        (Tone::Heading, format!("Plan to {what}"))
    }
}

pub fn changes(work: &MaintenanceWork) -> Vec<String> {
    let hosts = named(work.hosts.keys()).unwrap_or_default();
    match &work.request {
        MaintenanceRequest::Patch(patch) => patch_changes(patch, work, &hosts),
        MaintenanceRequest::Start { reason, .. } => {
            let why = (!reason.is_empty()).then(|| format!("the reason: {reason}"));
            [format!("takes {hosts} out of service, and silences its alerts")]
                .into_iter()
                .chain(why)
                .collect()
        }
        MaintenanceRequest::End { .. } => {
            vec![format!("brings {hosts} back into service, once it is healthy")]
        }
        MaintenanceRequest::Shutdown { waive_backup, .. } => {
            let off = named(work.hosts.iter().filter(|(_, host)| work.powers_off(host)).map(|(id, _)| id));
            let mut lines = vec![format!("stops everything on {hosts}, and silences the cluster's alerts")];
            lines.extend(off.map(|hosts| format!("switches off {hosts}")));
            lines.extend((!work.is_down).then(|| backup_first(*waive_backup)));
            lines
        }
        MaintenanceRequest::Startup => vec![format!("starts {hosts}, the control planes first")],
    }
}

fn patch_changes(patch: &Patch, work: &MaintenanceWork, hosts: &str) -> Vec<String> {
    let first = match &patch.update {
        Some(Update::Packages) => format!("updates the packages of {hosts}"),
        Some(Update::Script(text)) => {
            format!("runs a script of {} as root on {hosts}", count(text.lines().count(), "line"))
        }
        None => format!("reboots {hosts}"),
    };
    let reboots = patch.update.as_ref().map(|_| match patch.reboot {
        When::Auto => "reboots each host that needs it".to_owned(),
        When::Always => "reboots each host".to_owned(),
        When::Never => "reboots no host".to_owned(),
    });
    let order = work.in_order().next().filter(|_| work.batches.len() > 1).map(|(canary, _)| {
        let pause =
            patch.pause.map(|pause| format!(", {} apart", took(pause.try_into().unwrap_or_default())));
        format!(
            "in {} batches{}; {} goes first, alone",
            work.batches.len(),
            pause.unwrap_or_default(),
            canary.name
        )
    });
    [first].into_iter().chain(reboots).chain(order).collect()
}

/// `None` if no member is concerned.
pub fn quorum(work: &MaintenanceWork) -> Option<String> {
    let (members, voters) = (Some(work.members().len()).filter(|members| *members > 0)?, work.voters);
    Some(match &work.request {
        MaintenanceRequest::Patch(_) if voters == 1 => {
            "the only member is taken out, and the cluster is down meanwhile".into()
        }
        MaintenanceRequest::Patch(_) => {
            format!(
                "{} of {voters} taken out, one at a time and the leader last, each only while all others are healthy",
                count(members, "member")
            )
        }
        MaintenanceRequest::Start { .. } => "its etcd runs on, but no plan counts on it".into(),
        MaintenanceRequest::Shutdown { .. } => "every etcd member is stopped, the leader last".into(),
        MaintenanceRequest::End { .. } | MaintenanceRequest::Startup => "no etcd member is stopped".into(),
    })
}

pub fn risks(work: &MaintenanceWork) -> Vec<String> {
    if matches!(work.request, MaintenanceRequest::Shutdown { .. }) {
        return vec!["the API and every workload are down until `quorate startup`, whatever their disruption budgets say".into()];
    }
    let may_reboot = work.patch().is_some_and(|patch| patch.reboot != When::Never);
    let is_lab = |host: &MaintainedHost| host.power == Some(Route::Lab);
    let cycled = work.hosts.iter().filter(|(_, host)| may_reboot && host.power.is_some() && !is_lab(host));
    Vec::from_iter(
        named(cycled.map(|(id, _)| id))
            .map(|hosts| format!("if a reboot hangs, the BMC cuts the power of {hosts}")),
    )
}

/// Every line, because the approval is for this very text.
pub fn script(work: &MaintenanceWork) -> Lines {
    let Some(Update::Script(text)) = work.patch().and_then(|patch| patch.update.as_ref()) else {
        return Lines::new();
    };
    text.lines().map(|line| (Tone::Plain, format!("│ {}", line.replace('\t', "    ")))).collect()
}

pub fn batches(work: &MaintenanceWork) -> Vec<String> {
    let rows = work.batches.iter().zip(1..).filter_map(|(hosts, number): (_, usize)| {
        let first = work.hosts.get(hosts.first()?).filter(|_| work.patch().is_some())?;
        let rank = format!("{}{}", first.target.group(), if first.standby { " standby" } else { "" });
        Some([
            number.to_string(),
            list(hosts.iter().map(|host| &host.name)),
            first.target.domain.clone(),
            rank,
        ])
    });
    align(rows)
}
