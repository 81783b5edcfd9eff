//! The logs of a lab host, which are plain files. Their times are those that the programs wrote.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};

use jiff::civil::DateTime;
use jiff::{Timestamp, ToSpan, Zoned};
use serde_json::{Value, json};

use super::supervisor::Unit;
use crate::drivers::files;
use crate::model::host::figures::HostService;
use crate::model::host::log::{LogBatch, LogEntry, LogRequest};
use crate::model::program::Program;

const MOST_BYTES: u64 = 4 << 20;

/// etcd writes JSON. The others start a line with a letter and the local time, without the year.
fn written_at(line: &str, now: &Zoned) -> Option<Timestamp> {
    if line.starts_with('{') {
        return serde_json::from_str::<Value>(line).ok()?["ts"].as_str()?.parse().ok();
    }
    let in_year = |year: i16| {
        let time = DateTime::strptime("%Y %m%d %H:%M:%S%.f", format!("{year} {}", line.get(1..21)?)).ok()?;
        now.time_zone().to_timestamp(time).ok()
    };
    let tomorrow = now.timestamp().checked_add(24.hours()).ok()?;
    in_year(now.year()).filter(|at| *at < tomorrow).or_else(|| in_year(now.year() - 1))
}

pub fn read(units: &[Unit], request: &LogRequest) -> io::Result<LogBatch> {
    let after = request.after.as_deref().map(serde_json::from_str).transpose()?;
    let (mut ends, mut batch): (BTreeMap<Program, u64>, _) = (after.unwrap_or_default(), LogBatch::default());
    let now = Zoned::now();
    for unit in units {
        let service = HostService::Own(unit.program);
        let file = files::if_present(File::open(unit.log_file()))?;
        let Some(mut file) = file.filter(|_| request.services.contains(&service)) else { continue };
        let metadata = file.metadata()?;
        let start = match request.after {
            // A file that has become shorter was set aside, and this is the next.
            Some(_) => ends.get(&unit.program).copied().filter(|end| *end <= metadata.len()).unwrap_or(0),
            None => metadata.len().saturating_sub(MOST_BYTES.min(request.tail as u64 * 2048)),
        };
        let mut bytes = Vec::new();
        file.seek(SeekFrom::Start(start))?;
        file.take(MOST_BYTES).read_to_end(&mut bytes)?;
        // Half a line could be half a secret, which nothing would recognise.
        bytes.truncate(bytes.iter().rposition(|byte| *byte == b'\n').map_or(0, |last| last + 1));
        ends.insert(unit.program, start + bytes.len() as u64);
        let (text, words) = (String::from_utf8_lossy(&bytes), unit.secret_words()?);
        let lines = || text.lines().skip(usize::from(request.after.is_none() && start > 0));

        // A line without a time belongs with the one before it.
        let modified = Timestamp::try_from(metadata.modified()?).unwrap_or_default();
        let mut at = lines().find_map(|line| written_at(line, &now)).unwrap_or(modified);
        for line in lines() {
            at = written_at(line, &now).unwrap_or(at);
            batch.entries.push(LogEntry { at, service, text: words.mask(line) });
        }
    }
    batch.entries.sort_by_key(|entry| entry.at);
    if request.after.is_none() {
        batch.entries.drain(..batch.entries.len().saturating_sub(request.tail));
    }
    Ok(LogBatch { end: Some(json!(ends).to_string()), ..batch })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_from_december_is_last_years_in_january() {
        let now: Zoned = "2027-01-01T00:05:00+00:00[UTC]".parse().unwrap();
        let at = |line| written_at(line, &now).map(|at| at.to_string());
        assert_eq!(at("I1231 23:59:58.500000 7 run.go:72] x").unwrap(), "2026-12-31T23:59:58.5Z");
        assert_eq!(at("E0101 00:04:00.000000 7 run.go:72] x").unwrap(), "2027-01-01T00:04:00Z");
        assert_eq!(at(r#"{"ts":"2027-01-01T01:04:00.25+0100"}"#).unwrap(), "2027-01-01T00:04:00.25Z");
        assert_eq!(at("Usage: 宽宽宽宽宽宽宽宽"), None);
    }
}
