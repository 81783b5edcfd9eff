//! The parts of a plan's text, which the console folds and the CLI prints in full.

use super::{Lines, Tone};

/// The room for a topic's name beside its row.
pub const LABEL_WIDTH: usize = 10;
/// A text with more lines has pushed its top off a small terminal by the time that the prompt appears.
const SCREEN: usize = 22;
/// How many lines of one section or row are said again at the end.
const MOST_REPEATED: usize = 6;

#[derive(Clone)]
pub struct Outline {
    pub heading: Lines,
    /// Blockers, offers, the data that is destroyed and a script that is run. They never fold.
    pub lead: Vec<Section>,
    /// The risks come last, because only they can be any number, and none may be left out.
    pub summary: Vec<Row>,
    /// The standing warnings are the last of these.
    pub details: Vec<Section>,
    pub conclusion: (Tone, String),
}

#[derive(Clone)]
pub struct Section {
    pub title: String,
    /// How many hosts, steps or the like it lists.
    pub entries: usize,
    pub body: Lines,
}

#[derive(Clone)]
pub struct Row {
    pub topic: Topic,
    pub lines: Lines,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topic {
    Changes,
    Quorum,
    Pins,
    Time,
    Risks,
    /// Of a plan that does nothing, and so risks nothing.
    Warnings,
}

impl Topic {
    pub fn label(self) -> &'static str {
        match self {
            Self::Changes => "Changes",
            Self::Quorum => "Quorum",
            Self::Pins => "Pins",
            Self::Time => "Time",
            Self::Risks => "At risk",
            Self::Warnings => "Warnings",
        }
    }

    /// These lines, with the topic's name beside the first.
    fn beside(self, lines: Lines) -> impl Iterator<Item = (Tone, String)> {
        let labels = [self.label()].into_iter().chain(std::iter::repeat(""));
        labels.zip(lines).map(|(label, (tone, line))| (tone, format!("{label:LABEL_WIDTH$}{line}")))
    }
}

impl Outline {
    /// Everything. A long text ends by repeating its top, because a terminal shows only the end above the prompt.
    pub fn into_lines(self) -> Lines {
        let blank = || (Tone::Plain, String::new());
        let titled =
            |title: &str, body: Lines| [blank(), (Tone::Heading, title.to_owned())].into_iter().chain(body);
        let top = |text: &mut Lines, most: usize| {
            for Section { title, body, .. } in &self.lead {
                text.extend(titled(title, at_most(body, most, "  ")));
            }
            text.extend((!self.summary.is_empty()).then(blank));
            for Row { topic, lines } in &self.summary {
                text.extend(topic.beside(at_most(lines, most, "")));
            }
        };
        let mut text = self.heading.clone();
        top(&mut text, usize::MAX);
        for Section { title, body, .. } in self.details {
            text.extend(titled(&title, body));
        }
        if text.len() > SCREEN && !(self.lead.is_empty() && self.summary.is_empty()) {
            text.push(blank());
            text.extend(self.heading.first().map(|(tone, heading)| (*tone, format!("{heading}, in short"))));
            top(&mut text, MOST_REPEATED);
        }
        text.extend([blank(), self.conclusion]);
        text
    }
}

fn at_most(lines: &[(Tone, String)], most: usize, indent: &str) -> Lines {
    let mut kept = Lines::from_iter(lines.iter().take(most).cloned());
    if let Some((tone, _)) = lines.get(most) {
        kept.push((*tone, format!("{indent}and more: read all {} lines at the top", lines.len())));
    }
    kept
}
