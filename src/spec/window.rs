//! Checks a maintenance window.

use crate::model::spec::window::{length, time_of_day, time_zone, weekday};
use crate::parse::checker::{Checker, Field};

impl Checker {
    pub fn window(&mut self, at: &Field) {
        for day in self.items(&at.child("days")) {
            self.quoted_that(&day, |text| weekday(text).is_some(), "a day, such as Sat");
        }
        self.quoted_that(
            &at.child("start"),
            |text| time_of_day(text).is_some(),
            "a time of day, such as \"22:00\"",
        );
        let wanted = "a length of time from 1m to 168h, such as 4h";
        self.quoted_that(&at.child("duration"), |text| length(text).is_some(), wanted);
        let wanted = "an IANA time zone, such as Europe/Berlin";
        self.quoted_that(&at.child("timeZone"), |text| time_zone(text).is_some(), wanted);
    }
}
