//! Masks what a host's programs quote of a file that came from a Secret.
//!
//! A log outlives the file that it quotes, and a Secret keeps no old versions. So each host keeps checksums of the
//! words of every such file that it has had, and whoever reads its logs masks the words that match.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use super::redact::{self, HIDDEN, pattern};
use crate::model::ids::Digest;

/// A shorter word is masked only beside its neighbour in the file.
const SHORTEST: usize = 4;
/// The same for the letters and digits within a word, such as one part of a URL.
const SHORTEST_PART: usize = 6;
/// These are no secret. They name the programs, or mark the line of a log that says why one failed.
const ORDINARY: &str = "apiserver cluster command config containerd default error etcd failed false fatal https info \
    kubelet kubernetes level panic quorate server true";
/// Go's YAML parser quotes this many bytes of a long value, and then three dots.
const YAML_QUOTES: usize = 7;

/// An escape or a colour, which separate words, or else a word. Quoting text as Go or JSON does leaves its words alone.
static WORD: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"\\+(?:[nrt]|x[0-9a-f]{2}|u[0-9a-f]{4})|\x1b\[[0-9;]*m|([^\x00-\x20\x7f\u{feff}\u{fffd}"'`\\,:;=&@?<>()\[\]{}]+)"#,
    )
});
static PART: LazyLock<Regex> = LazyLock::new(|| pattern("[A-Za-z0-9]+"));
/// The name of a field in YAML, JSON, TOML or an environment file, and then what must follow it.
static FIELD: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"(?m)(?:^[ -]*|")[A-Za-z][A-Za-z_-]*(?:":|:(?: |\r?$)| =|=([^=\s"]))"#));

/// Each without the full stop that may end its sentence.
fn words(text: &str) -> impl Iterator<Item = (Range<usize>, &str)> {
    let found = WORD.captures_iter(text).filter_map(|found| found.get(1));
    found.map(|word| (word.range(), word.as_str().trim_end_matches('.')))
}

fn is_ordinary(word: &str) -> bool {
    ORDINARY.split(' ').any(|ordinary| ordinary.eq_ignore_ascii_case(word))
}

/// It is short, so that it does not confirm a guess by itself.
fn checksum(words: &[&str]) -> String {
    Digest::of(words.join(" ").as_bytes()).short()[..8].to_owned()
}

/// Checksums of each value in a file, and of each two words that follow one another.
#[derive(Default)]
pub struct SecretWords(BTreeSet<String>);

impl SecretWords {
    pub fn of(content: &[u8]) -> Self {
        let mut sums = BTreeSet::new();
        for text in content.utf8_chunks().map(|chunk| chunk.valid()) {
            let all = Vec::from_iter(words(text).map(|(_, word)| word));
            sums.extend(all.windows(2).filter(|pair| !pair.iter().copied().all(is_ordinary)).map(checksum));
            // The names of fields are ordinary words, which every log is full of.
            let values = FIELD.replace_all(text, " $1");
            for (_, word) in words(&values).filter(|(_, word)| word.len() >= SHORTEST) {
                let parts =
                    PART.find_iter(word).map(|part| part.as_str()).filter(|part| part.len() >= SHORTEST_PART);
                sums.extend(parts.chain([word]).filter(|it| !is_ordinary(it)).map(|it| checksum(&[it])));
                sums.extend(word.get(..YAML_QUOTES).map(|start| checksum(&[start, "..."])));
            }
        }
        Self(sums)
    }

    /// As a host keeps them: one on each line.
    pub fn stored(&self) -> String {
        Vec::from_iter(self.0.iter().map(String::as_str)).join("\n")
    }

    pub fn from_stored(text: &str) -> Self {
        Self(text.split_whitespace().map(str::to_owned).collect())
    }

    pub fn mask(&self, text: &str) -> String {
        if self.0.is_empty() {
            return text.to_owned();
        }
        // This comes first, since a masked word may be the one that marks another secret.
        redact::text(text).split_inclusive('\n').map(|line| self.mask_line(line)).collect()
    }

    fn mask_line(&self, line: &str) -> String {
        let has = |words: &[&str]| self.0.contains(&checksum(words));
        let (mut hidden, mut previous) = (Vec::<Range<usize>>::new(), None);
        for (at, word) in words(line) {
            let is_cut_off = line[at.clone()].ends_with("...");
            match previous.replace((at.start, word)).filter(|(_, before)| has(&[before, word])) {
                Some((mut start, _)) => {
                    while let Some(earlier) = hidden.pop_if(|earlier| earlier.end > start) {
                        start = start.min(earlier.start);
                    }
                    hidden.push(start..at.end);
                }
                None if has(&[word]) || (is_cut_off && has(&[word, "..."])) => hidden.push(at),
                None => {
                    let parts = PART.find_iter(word).filter(|part| has(&[part.as_str()]));
                    hidden.extend(parts.map(|part| at.start + part.start()..at.start + part.end()));
                }
            }
        }
        let mut masked = line.to_owned();
        for range in hidden.into_iter().rev() {
            masked.replace_range(range, HIDDEN);
        }
        masked
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn masked(file: impl AsRef<[u8]>, log: &str) -> String {
        SecretWords::from_stored(&SecretWords::of(file.as_ref()).stored()).mask(log)
    }

    #[test]
    fn a_whole_file_is_masked_however_it_is_quoted() {
        let file = "\u{feff}users:\r\n- name: ann\r\n\tpin: p\"1<x\\n,é\r\n";
        let json = serde_json::json!(file).to_string().replace('<', "\\u003c");
        assert_eq!(
            masked(file, &format!("no kind in {json} now")),
            "no kind in \"\u{feff}(hidden)\\r\\n\" now"
        );
        let twice = masked(file, &serde_json::json!(json).to_string());
        assert!(!["ann", "1", "x", "é"].iter().any(|piece| twice.contains(piece)), "{twice}");
        assert_eq!(masked(file, file), "\u{feff}(hidden):\r\n(hidden)\r\n\t(hidden)\r\n");
    }

    #[test]
    fn a_value_is_masked_by_itself_and_a_fields_name_is_not() {
        let files: [&[u8]; 8] = [
            b"name: swordfishpie\n",
            b"  - name:\n      swordfishpie",
            b"{\"name\":\"swordfishpie\"}",
            b"name = 'swordfishpie'",
            b"name=swordfishpie",
            b"swordfishpie==\n",
            b"swordfishpie:x,ann,1",
            b"\xff\x00swordfishpie\xfe",
        ];
        for file in files {
            let log = "the name is bad: `swordfi...` is not swordfishpie. See swordfi";
            assert_eq!(
                masked(file, log),
                "the name is bad: `(hidden)` is not (hidden) See swordfi",
                "{file:?}"
            );
        }
    }

    #[test]
    fn a_value_is_masked_whatever_touches_it() {
        let url = "https://bot:pw@hooks.example/T0/swordfish";
        for (file, log) in [
            (url, url),
            ("server: https://a/swordfish", "Post \"https://a/swordfish?timeout=30s\""),
            ("pin: *swordfish", "yaml: unknown anchor 'swordfish' referenced"),
            ("pin: swordfish", "/etc/swordfish swordfish@host swordfish! \x1b[31mswordfish"),
            ("swordfish/swordfish a", "swordfish/swordfish a b/swordfish"),
        ] {
            assert!(!masked(file, log).contains("swordfish"), "{}", masked(file, log));
        }
    }

    #[test]
    fn the_words_that_mark_a_failure_stay() {
        let log = r#"kube-apiserver: {"level":"error"} "command failed" level=fatal"#;
        assert_eq!(
            masked("apiVersion: apiserver.config.k8s.io/v1\nlevel: error\n# command failed fatal", log),
            log
        );
    }

    #[test]
    fn a_masked_word_still_marks_another_secret() {
        assert_eq!(masked("scheme: Bearer", "sent Bearer hunter2"), "sent (hidden) (hidden)");
    }
}
