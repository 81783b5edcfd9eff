//! Checks `backups` and `restoreFrom`. Neither may name anything on the engine's machine.

use super::{is_duration, is_web_url};
use crate::model::backup::{BackupName, NEVER, is_bucket, is_prefix};
use crate::model::ids::{is_dns_label, is_object_name};
use crate::parse::checker::{Checker, Field};

impl Checker {
    pub fn backups(&mut self, spec: &Field) {
        let source = spec.child("restoreFrom");
        if let Some(Err(why)) = self.text(&source).map(str::parse::<BackupName>) {
            self.wrong(&source, why);
        }
        let at = spec.child("backups");
        let is_schedule = |text: &str| text == NEVER || is_duration(text);
        self.text_that(&at.child("every"), is_schedule, "a length of time, such as 30m or 24h, or never");
        let opt_out = at.child("allowUnencrypted");
        if (self.flag(&at.child("encrypt")), self.flag(&opt_out)) == (Some(true), Some(true)) {
            self.wrong(&opt_out, "it contradicts `encrypt: true`. Keep one of them");
        }

        let s3 = at.child("s3");
        self.text_that(&s3.child("bucket"), is_bucket, "a bucket's name alone, with no s3:// or prefix");
        let prefix = "letters, digits, '-', '_' and '.', in parts joined by '/'";
        self.text_that(&s3.child("prefix"), is_prefix, prefix);
        self.text_that(&s3.child("endpoint"), is_web_url, "a URL with no login, such as https://s3.example");
        self.text_that(&s3.child("region"), is_dns_label, "a region, such as eu-west-1");
        let secret = "the name of a Secret in the cluster's namespace";
        self.text_that(&s3.child("credentials"), is_object_name, secret);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::spec::parse;

    fn object(backups: Value, source: &str) -> Value {
        json!({"spec": {"roles": {"controlPlane": {"active": 1}}, "backups": backups, "restoreFrom": source}})
    }

    #[test]
    fn a_valid_one_is_stored_as_it_was_written() {
        let backups = json!({"every": "6h", "s3": {"bucket": "etcd", "prefix": "a/b/", "credentials": "s3"}});
        let spec = parse(&object(backups.clone(), "edge-1")).unwrap();
        assert_eq!((spec.backups.every().unwrap().as_hours(), spec.backups.keep()), (6, 14));
        assert_eq!((&json!(spec)["backups"], &json!(spec)["restoreFrom"]), (&backups, &json!("edge-1")));
    }

    #[test]
    fn the_schedule_is_daily_unless_it_is_turned_off() {
        let every = |backups| parse(&object(backups, "edge-1")).unwrap().backups.every();
        assert_eq!(every(json!({})).unwrap().as_hours(), 24);
        assert_eq!(every(json!({"every": "never"})), None);
    }

    #[test]
    fn a_spec_cannot_both_demand_encryption_and_do_without() {
        let both = object(json!({"encrypt": true, "allowUnencrypted": true}), "edge-1");
        assert_eq!(parse(&both).unwrap_err()[0].field, "spec.backups.allowUnencrypted");
    }

    #[test]
    fn every_mistake_is_named() {
        let s3 = json!({"bucket": "s3://x", "prefix": "../x", "endpoint": "https://me:key@s3.example"});
        let mistakes =
            parse(&object(json!({"every": "0s", "keep": 0, "s3": s3}), "/srv/edge-1")).unwrap_err();
        let fields: Vec<_> = mistakes.iter().filter_map(|mistake| mistake.field.rsplit('.').next()).collect();
        assert_eq!(fields, ["restoreFrom", "every", "bucket", "prefix", "endpoint", "keep", "credentials"]);
        assert!(mistakes[0].message.contains("--backups"));
    }
}
