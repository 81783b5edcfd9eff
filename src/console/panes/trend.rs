//! The recent latency and size of each etcd member, drawn as sparklines.

use std::collections::{BTreeMap, VecDeque};

use jiff::Timestamp;

use crate::model::etcd::{EtcdReport, Member};
use crate::model::ids::MemberId;

pub const KEPT: usize = 60;

#[derive(Clone, Copy)]
pub struct Sample {
    at: Timestamp,
    pub latency: Option<u64>,
    pub size: Option<u64>,
}

#[derive(Default)]
pub struct Trends(BTreeMap<MemberId, VecDeque<Sample>>);

impl Trends {
    /// A report that has been seen before adds nothing.
    pub fn record(&mut self, report: &EtcdReport) {
        let at = report.observed_at;
        for member in &report.members {
            let Some(samples) = member.id.map(|id| self.0.entry(id).or_default()) else { continue };
            // After a long gap, the old samples would pass for recent ones.
            samples.retain(|sample| at.duration_since(sample.at).as_mins() < 6);
            if samples.back().is_none_or(|last| last.at != at) {
                samples.drain(..samples.len().saturating_sub(KEPT - 1));
                samples.push_back(Sample { at, latency: member.latency_micros, size: member.db_size });
            }
        }
    }

    /// From zero to the highest in view. A probe with no answer leaves a blank.
    pub fn line(&self, member: &Member, width: usize, pick: fn(&Sample) -> Option<u64>) -> String {
        // Taller bars would run into those of the row above.
        const BARS: [char; 6] = ['▁', '▂', '▃', '▄', '▅', '▆'];
        let samples = member.id.and_then(|id| self.0.get(&id)).into_iter().flatten();
        let newest_first: Vec<Option<u64>> = samples.rev().take(width).map(pick).collect();
        let highest = newest_first.iter().flatten().max().map_or(1, |highest| (*highest).max(1));
        let bar = |value: u64| BARS[(u128::from(value) * 5 / u128::from(highest)) as usize];
        let line = newest_first.iter().rev().map(|value| value.map_or(' ', bar)).collect::<String>();
        format!("{line:>width$}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_runs_from_zero_and_a_missed_probe_is_a_gap() {
        let (mut trends, mut member) =
            (Trends::default(), Member { id: Some(MemberId(1)), ..Member::default() });
        let probes = [(0, Some(0)), (1, None), (2, Some(u64::MAX / 2)), (2, Some(1)), (3, Some(u64::MAX))];
        for (second, latency) in probes {
            member.latency_micros = latency;
            let observed_at = Timestamp::from_second(second).unwrap();
            let members = vec![member.clone()];
            trends.record(&EtcdReport { members, observed_at, ..EtcdReport::default() });
        }
        assert_eq!(trends.line(&member, 5, |sample| sample.latency), " ▁ ▃▆");
    }
}
