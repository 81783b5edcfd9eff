//! Small pieces of wording that the CLI and the console share.

use std::borrow::Cow;
use std::fmt::Display;

use jiff::SignedDuration;

/// Control characters other than a line break, and those that reorder text.
pub fn is_unprintable(c: char) -> bool {
    (c.is_control() && c != '\n') || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Makes text from elsewhere safe for a terminal: what [`is_unprintable`] becomes `�`.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unprintable) {
        return Cow::Borrowed(text);
    }
    Cow::Owned(text.replace('\t', " ").replace(is_unprintable, "\u{fffd}"))
}

/// At most 200 characters of a text that is said again for each of many things.
pub fn abridged(text: &str) -> String {
    match text.char_indices().nth(200) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// `1 host`, `2 hosts`.
pub fn count(n: usize, noun: &str) -> String {
    format!("{n} {noun}{}", if n == 1 { "" } else { "s" })
}

/// Joins items with commas, naming at most eight.
pub fn list<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    let mut items = items.into_iter();
    let named: Vec<String> = items.by_ref().take(8).map(|item| item.to_string()).collect();
    match items.count() {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
    }
}

/// How long something took: `0.4s`, `2m05s`.
pub fn took(duration: SignedDuration) -> String {
    match duration.as_secs() {
        ..60 => format!("{:.1}s", duration.as_secs_f64().max(0.0)),
        seconds => format!("{}m{:02}s", seconds / 60, seconds % 60),
    }
}

/// How old something is, in its largest unit: `12s`, `5m`, `3h`, `2d`.
pub fn age(duration: SignedDuration) -> String {
    match duration.as_secs().max(0) {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7_200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3_600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

/// A size in binary units: `20K`, `2.1M`.
pub fn size(bytes: u64) -> String {
    match bytes {
        ..0x10_0000 => format!("{}K", bytes.div_ceil(1024)),
        0x10_0000..0x4000_0000 => format!("{:.1}M", bytes as f64 / f64::from(1 << 20)),
        _ => format!("{:.1}G", bytes as f64 / f64::from(1 << 30)),
    }
}

/// A value for a table cell, with a dash for none.
pub fn or_dash(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}

/// Quotes one word of a command that a person will paste into a shell.
pub fn shell_word(word: &str) -> String {
    if !word.is_empty() && word.bytes().all(|b| b.is_ascii_alphanumeric() || b"/._-+:@".contains(&b)) {
        word.to_owned()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

/// The innermost cause of an error, which is where network libraries put the useful part.
pub fn root_cause(mut error: &dyn std::error::Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}

/// The candidate that `word` is most likely a slip for.
pub fn closest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    candidates
        .into_iter()
        .map(|candidate| (strsim::jaro_winkler(&word, &candidate.to_lowercase()), candidate))
        .filter(|(likeness, _)| *likeness > 0.8)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, candidate)| candidate)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escape_sequences_never_survive() {
        assert_eq!(printable("a\x1b[2Jb\r\u{9b}\u{202e}\tc\n"), "a�[2Jb��� c\n");
    }

    #[test]
    fn pasted_words_stay_words() {
        assert_eq!(shell_word("/home/a/lab"), "/home/a/lab");
        assert_eq!(shell_word("/it's $(x)"), r"'/it'\''s $(x)'");
    }

    #[test]
    fn units() {
        assert_eq!(took(SignedDuration::from_secs(125)), "2m05s");
        assert_eq!(age(SignedDuration::from_secs(-3)), "0s");
        assert_eq!(age(SignedDuration::from_hours(49)), "2d");
        assert_eq!([size(20_480), size(2_202_010), size(1 << 31)], ["20K", "2.1M", "2.0G"]);
        assert_eq!(list(1..=10), "1, 2, 3, 4, 5, 6, 7, 8 and 2 more");
    }
}
