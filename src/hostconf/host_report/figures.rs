//! What `assets/host/figures.sh` prints.

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::Report;
use crate::hostconf::unit;
use crate::model::host::figures::{Activity, Disk, Figures, HostService, ServiceStatus, Usage};
use crate::model::host::log::{LogBatch, LogEntry, LogRequest};
use crate::model::text::abridged;

/// The script asks about five folders.
const MOST_DISKS: usize = 5;
/// In seconds. A service that runs longer between its restarts is left to the doctor.
const LONGEST_CRASHING_RUN: u32 = 30;
const JUST_STARTED: u32 = 4;

fn usage(line: &str) -> Option<Usage> {
    let (used, total) = line.split_once(' ')?;
    Some(Usage { used: used.parse().ok()?, total: total.parse().ok()? })
}

fn in_bytes(kibibytes: Usage) -> Usage {
    Usage { used: kibibytes.used.saturating_mul(1024), total: kibibytes.total.saturating_mul(1024) }
}

fn disk(line: &str) -> Option<Disk> {
    let mut words = line.splitn(5, ' ');
    // A file system with no limit on inodes has a dash or a zero for them.
    let mut number = || words.next().map(|word| word.parse::<u64>().unwrap_or(0));
    let mut pair =
        || number().zip(number()).map(|(used, free)| Usage { used, total: used.saturating_add(free) });
    let (bytes, inodes) = (in_bytes(pair()?), pair()?);
    Some(Disk { mount: abridged(words.next()?), bytes, inodes })
}

/// Ages are counted from this machine's clock, so that a host's wrong clock does not matter.
fn before(now: Timestamp, seconds: &str) -> Option<Timestamp> {
    let age = SignedDuration::from_secs(seconds.parse::<u32>().ok()?.into());
    Timestamp::from_second(now.as_second()).ok()?.checked_sub(age).ok()
}

/// The journal gives text that is not printable UTF-8 as a list of bytes.
fn message(value: &Value) -> String {
    match serde_json::from_value::<Vec<u8>>(value.clone()) {
        Ok(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
        Err(_) => value.as_str().unwrap_or_default().to_owned(),
    }
}

impl Report<'_> {
    pub fn figures(&self, now: Timestamp) -> Figures {
        let ticks = Vec::from_iter(self.all("cpu").filter_map(usage));
        let (first, last) =
            (ticks.first().copied().unwrap_or_default(), ticks.last().copied().unwrap_or_default());
        Figures {
            os: abridged(self.text("os-name")),
            kernel: abridged(self.text("kernel")),
            booted_at: before(now, self.text("uptime")),
            needs_reboot: self.says("reboot-required"),
            cpus: self.text("cpus").parse().unwrap_or(0),
            cpu_percent: last.since(first).and_then(Usage::percent),
            cpu_ticks: last,
            memory: in_bytes(usage(self.text("memory")).unwrap_or_default()),
            disks: self.all("disk").filter_map(disk).take(MOST_DISKS).collect(),
            read_only: self.all("read-only").map(abridged).take(MOST_DISKS).collect(),
            services: self.all("state").filter_map(|line| self.service(line, now)).collect(),
        }
    }

    fn service(&self, line: &str, now: Timestamp) -> Option<(HostService, ServiceStatus)> {
        let [unit, active, restarts, age] = Vec::from_iter(line.split(' '))[..] else { return None };
        // Some services end and start again in their normal work, so one restart is no fault.
        let state = match active {
            "inactive" | "failed" => Activity::Stopped,
            _ if self.restarts(unit).is_some() && self.may_exit_again(unit, age) => Activity::Restarting,
            _ => Activity::Running,
        };
        let has_failed = active == "failed" || state == Activity::Restarting;
        let status = ServiceStatus {
            state,
            since: if state == Activity::Restarting { None } else { before(now, age) },
            restarts: restarts.parse().unwrap_or(0),
            cause: has_failed.then(|| abridged(&self.failure_cause(unit))),
        };
        Some((unit.parse().ok()?, status))
    }

    /// It has not yet run much longer than the last time. Once it has, whatever made it exit is taken to be fixed.
    fn may_exit_again(&self, unit: &str, age: &str) -> bool {
        let last_run =
            self.pairs("last-run").find(|(name, _)| *name == unit).and_then(|(_, run)| run.parse().ok());
        let longest = last_run.filter(|run| *run <= LONGEST_CRASHING_RUN).map_or(0, |run: u32| 2 * run);
        age.parse().is_ok_and(|age: u32| age <= longest.max(JUST_STARTED))
    }

    /// The answer to `request`, or else what journalctl said.
    pub fn journal(&self, request: &LogRequest) -> Result<LogBatch, String> {
        if self.says("journal-failed") {
            let is_complaint =
                |line: &&str| !["{", "secret-words ", "logs-since "].iter().any(|it| line.starts_with(it));
            let said = self.0.lines().find(is_complaint).unwrap_or_default();
            return Err(format!("the journal cannot be read: {}", abridged(said)));
        }
        let mut batch = LogBatch { end: request.after.clone(), ..LogBatch::default() };
        let (words, since) = (self.secret_words(), self.text("logs-since").parse().unwrap_or(0));
        // A line that was cut off is not valid JSON, and comes whole in the next batch.
        for fields in self.0.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok()) {
            let cursor = fields["__CURSOR"].as_str().map(str::to_owned);
            if cursor.is_none() || cursor == request.after {
                continue;
            }
            batch.end = cursor;
            let names = |service: &&HostService| {
                let unit = unit::of(**service);
                ["UNIT", "_SYSTEMD_UNIT", "COREDUMP_UNIT"].iter().any(|field| fields[field] == unit)
            };
            let micros = fields["__REALTIME_TIMESTAMP"].as_str().and_then(|text| text.parse().ok());
            let at = micros.and_then(|micros| Timestamp::from_microsecond(micros).ok());
            if let (Some(&service), Some(at)) = (request.services.iter().find(names), at)
                && at.as_second() >= since
            {
                batch.entries.push(LogEntry { at, service, text: words.mask(&message(&fields["MESSAGE"])) });
            }
        }
        Ok(batch)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::program::Program;

    #[test]
    fn a_stop_a_crash_loop_and_one_restart_are_told_apart() {
        let said = "state containerd.service inactive 0 120
state quorate-pod-routes.service activating 9 1
restarts quorate-pod-routes.service 1 1
state quorate-kubelet.service active 40 0
restarts quorate-kubelet.service 38 0
log quorate-kubelet.service Error: bad --token=hunter2
state quorate-haproxy.service active 5 18
restarts quorate-haproxy.service 5 18
last-run quorate-haproxy.service 20
state quorate-kube-proxy.service active 5 18
restarts quorate-kube-proxy.service 5 18
last-run quorate-kube-proxy.service 2
state quorate-etcd.service inactive 0 -1";
        let services = Report(said).figures(Timestamp::from_second(1000).unwrap()).services;
        let of = |name: &str| {
            let status = &services[&name.parse().unwrap()];
            (status.state, status.since.map(Timestamp::as_second), status.cause.as_deref())
        };
        assert_eq!(of("containerd"), (Activity::Stopped, Some(880), None));
        assert_eq!(of("pod-routes"), (Activity::Running, Some(999), None));
        assert_eq!(of("kubelet"), (Activity::Restarting, None, Some("Error: bad --token=(hidden)")));
        assert_eq!((of("haproxy").0, of("kube-proxy").0), (Activity::Restarting, Activity::Running));
        assert_eq!(of("etcd"), (Activity::Stopped, None, None));
    }

    #[test]
    fn a_disk_is_full_by_space_or_by_inodes_and_nonsense_is_unknown() {
        let said = "cpu 10 100\ncpu 15 120\nmemory 1 4\ndisk 50 50 - - /\ndisk 1 99 7 0 /var/my data\ndisk";
        let figures = Report(said).figures(Timestamp::UNIX_EPOCH);
        assert_eq!((figures.cpu_percent, figures.memory.percent()), (Some(25), Some(25)));
        let disks = Vec::from_iter(figures.disks.iter().map(|disk| (disk.mount.as_str(), disk.percent())));
        assert_eq!(disks, [("/", Some(50)), ("/var/my data", Some(100))]);
        let nonsense = Report("cpu x\nmemory 9 0\nuptime 99999999999999").figures(Timestamp::MIN);
        assert_eq!((nonsense.cpu_percent, nonsense.memory.percent(), nonsense.booted_at), (None, None, None));
    }

    #[test]
    fn the_journal_goes_on_after_the_last_whole_entry() {
        let said = r#"{"__CURSOR":"a","__REALTIME_TIMESTAMP":"1","UNIT":"quorate-etcd.service","MESSAGE":"seen"}
{"__CURSOR":"b","__REALTIME_TIMESTAMP":"2","_SYSTEMD_UNIT":"quorate-etcd.service","MESSAGE":[104,255,105]}
{"__CURSOR":"c","__REALTIME_TIMESTAMP":"3","_SYSTEMD_UNIT":"quorate-etcd.service","MESSAGE":"token=hun"#;
        let request =
            LogRequest { services: vec![HostService::Own(Program::Etcd)], tail: 9, after: Some("a".into()) };
        let LogBatch { entries, end, .. } = Report(said).journal(&request).unwrap();
        assert_eq!((entries.len(), entries[0].text.as_str(), end.as_deref()), (1, "h\u{fffd}i", Some("b")));
        assert!(
            Report("Failed to seek\njournal-failed")
                .journal(&request)
                .unwrap_err()
                .ends_with("Failed to seek")
        );
    }
}
