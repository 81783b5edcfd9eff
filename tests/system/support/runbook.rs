//! One section of `docs/runbooks.md`, for a test to follow. The test can run only what the text says, and must run all of it.

use std::collections::BTreeSet;

use super::Output;

const TEXT: &str = include_str!("../../../docs/runbooks.md");

pub struct Runbook<'a> {
    text: String,
    untried: BTreeSet<String>,
    quorate: Box<dyn Fn(&str) -> Output + 'a>,
}

/// The commands of Quorate's that a text has between backticks, or on lines of their own.
pub fn commands_in(text: &str) -> Vec<String> {
    let quoted = text.lines().flat_map(|line| line.split('`').skip(1).step_by(2));
    let all = quoted.chain(text.lines().map(str::trim));
    all.filter(|command| command.starts_with("quorate ")).map(str::to_owned).collect()
}

/// The arguments of the command that a remedy quotes.
#[track_caller]
pub fn quoted<'a>(remedy: &'a str, program: &str) -> &'a str {
    let command = remedy.split('`').find_map(|piece| piece.strip_prefix(program)?.strip_prefix(' '));
    command.unwrap_or_else(|| panic!("no {program} in {remedy}"))
}

impl<'a> Runbook<'a> {
    pub fn headings() -> impl Iterator<Item = &'static str> {
        TEXT.lines().filter_map(|line| line.strip_prefix("## "))
    }

    #[track_caller]
    pub fn open(heading: &str, quorate: impl Fn(&str) -> Output + 'a) -> Self {
        let (_, rest) = TEXT.split_once(&format!("\n## {heading}\n")).expect("there is no such runbook");
        let text = rest.split("\n## ").next().unwrap().to_owned();
        Self { untried: commands_in(&text).into_iter().collect(), text, quorate: Box::new(quorate) }
    }

    /// For a step that is not a command of Quorate's, or a symptom.
    #[track_caller]
    pub fn says<'t>(&self, text: &'t str) -> &'t str {
        assert!(self.text.contains(text), "the runbook does not say {text:?}");
        text
    }

    /// `NAME` is `edge`, and `values` stand for the other capitals in turn. `answers` are what a person would type.
    #[track_caller]
    pub fn run(&mut self, command: &str, values: &[&str], answers: &str) -> Output {
        assert!(
            commands_in(&self.text).iter().any(|own| own == command),
            "the runbook does not say {command:?}"
        );
        self.untried.remove(command);
        let mut values = values.iter();
        let mut fill = |word: &str| match word {
            "NAME" => "edge".to_owned(),
            _ if word.chars().all(|letter| letter.is_ascii_uppercase()) => {
                (*values.next().unwrap()).to_owned()
            }
            _ => word.to_owned(),
        };
        let words = command.split(' ').skip(1).take_while(|word| *word != ">");
        let words =
            Vec::from_iter(words.map(|word| Vec::from_iter(word.split(',').map(&mut fill)).join(",")));
        (self.quorate)(&format!("{} {answers}", words.join(" ")))
    }

    #[track_caller]
    pub fn was_followed(self) {
        assert_eq!(self.untried, BTreeSet::new(), "these commands of the runbook were not run");
    }
}
