//! The hours in which disruptive work may start.

use std::fmt;

use jiff::civil::{Time, Weekday};
use jiff::tz::{TimeZone, TimeZoneDatabase};
use jiff::{SignedDuration, Timestamp, ToSpan};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Window {
    /// The days on which it opens, such as `[Sat, Sun]`. Default: every day.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub days: Vec<String>,
    /// When it opens, such as `"22:00"`.
    pub start: String,
    /// How long it stays open, from `1m` to `168h`.
    pub duration: String,
    /// An IANA time zone, such as `Europe/Berlin`. Default: `UTC`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time_zone: Option<String>,
}

/// One occurrence of a window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Opening {
    pub start: Timestamp,
    pub end: Timestamp,
}

/// `Sat`, `sat` or `Saturday`.
pub fn weekday(text: &str) -> Option<Weekday> {
    let text = text.to_lowercase();
    let is_it = |day: &Weekday| text.len() >= 3 && format!("{day:?}").to_lowercase().starts_with(&text);
    Weekday::Monday.cycle_forward().take(7).find(is_it)
}

pub fn time_of_day(text: &str) -> Option<Time> {
    Time::strptime("%H:%M", text).ok()
}

pub fn length(text: &str) -> Option<SignedDuration> {
    text.parse().ok().filter(|time: &SignedDuration| (1..=7 * 24 * 60).contains(&time.as_mins()))
}

/// From the rules that are compiled in, so that every engine agrees.
pub fn time_zone(name: &str) -> Option<TimeZone> {
    TimeZoneDatabase::bundled().get(name).ok()
}

impl Window {
    fn zone_name(&self) -> &str {
        self.time_zone.as_deref().unwrap_or("UTC")
    }

    /// The opening that `now` is in, or else the next. `None` for a window that cannot be read, which never opens.
    pub fn opening(&self, now: Timestamp) -> Option<Opening> {
        let (zone, time, length) =
            (time_zone(self.zone_name())?, time_of_day(&self.start)?, length(&self.duration)?);
        let first = now.to_zoned(zone.clone()).date().checked_sub(8.days()).ok()?;
        let is_listed =
            |day| self.days.is_empty() || self.days.iter().any(|listed| weekday(listed) == Some(day));
        let dates = first.series(1.day()).take(17).filter(|date| is_listed(date.weekday()));
        let mut openings = dates.filter_map(|date| {
            let start = date.to_datetime(time).to_zoned(zone.clone()).ok()?.timestamp();
            Some(Opening { start, end: start.checked_add(length).ok()? })
        });
        openings.find(|opening| now < opening.end)
    }

    pub fn is_open(&self, now: Timestamp) -> bool {
        self.opening(now).is_some_and(|opening| opening.start <= now)
    }

    /// `opens on Sat 2027-01-09 at 02:00 CET`.
    pub fn state(&self, now: Timestamp) -> String {
        let (Some(Opening { start, end }), Some(zone)) = (self.opening(now), time_zone(self.zone_name()))
        else {
            return "cannot be read".to_owned();
        };
        let (verb, at) = if start <= now { ("closes", end) } else { ("opens", start) };
        format!("{verb} on {}", at.to_zoned(zone).strftime("%a %Y-%m-%d at %H:%M %Z"))
    }
}

/// `Sat, Sun from 02:00 Europe/Berlin, for 4h`.
impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let days = if self.days.is_empty() { "daily".to_owned() } else { self.days.join(", ") };
        write!(f, "{days} from {} {}, for {}", self.start, self.zone_name(), self.duration)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_window_spans_midnight_and_follows_its_zones_clock() {
        let window =
            json!({"days": ["saturday"], "start": "23:00", "duration": "4h", "timeZone": "Europe/Berlin"});
        let window: Window = serde_json::from_value(window).unwrap();
        for (now, is_open, state) in [
            ("2027-01-09T21:59:59Z", false, "opens on Sat 2027-01-09 at 23:00 CET"),
            ("2027-01-09T22:00:00Z", true, "closes on Sun 2027-01-10 at 03:00 CET"),
            ("2027-01-10T01:59:59Z", true, "closes on Sun 2027-01-10 at 03:00 CET"),
            ("2027-01-10T02:00:00Z", false, "opens on Sat 2027-01-16 at 23:00 CET"),
            ("2027-03-28T00:00:00Z", true, "closes on Sun 2027-03-28 at 04:00 CEST"),
            ("2027-07-03T21:00:00Z", true, "closes on Sun 2027-07-04 at 03:00 CEST"),
        ] {
            let now = now.parse().unwrap();
            assert_eq!((window.is_open(now), window.state(now).as_str()), (is_open, state), "{now}");
        }
        assert!(!Window { start: "late".into(), ..window }.is_open("2027-01-09T23:00:00Z".parse().unwrap()));
    }
}
