//! The mistakes in a file, each with its line.

use std::fmt;

use super::checker::Mistake;
use super::yaml::{Document, SyntaxError};
use crate::model::text::count;

/// Everything that is wrong with a file, by line.
#[derive(Debug, thiserror::Error)]
pub struct SpecFileError {
    file: String,
    mistakes: Vec<(Option<u64>, String)>,
}

impl fmt::Display for SpecFileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} has {}; nothing was changed", self.file, count(self.mistakes.len(), "mistake"))?;
        for (line, message) in &self.mistakes {
            let line = line.map(|line| format!(":{line}")).unwrap_or_default();
            write!(f, "\n{}{line}: {message}", self.file)?;
        }
        Ok(())
    }
}

impl SyntaxError {
    pub fn in_file(self, file: &str) -> SpecFileError {
        SpecFileError::at(file, self.line, self.message)
    }
}

impl SpecFileError {
    pub fn whole(file: &str, message: &str) -> Self {
        Self::at(file, None, message.to_owned())
    }

    pub fn at(file: &str, line: Option<u64>, message: String) -> Self {
        Self { file: file.to_owned(), mistakes: vec![(line, message)] }
    }

    pub fn listing(file: &str, mistakes: Vec<(Option<u64>, String)>) -> Self {
        Self { file: file.to_owned(), mistakes }
    }

    pub fn of(file: &str, document: &Document, mistakes: &[Mistake]) -> Self {
        let with_line = |mistake: &Mistake| (Some(document.line(&mistake.field)), mistake.to_string());
        let mut mistakes = Vec::from_iter(mistakes.iter().map(with_line));
        mistakes.sort();
        Self { file: file.to_owned(), mistakes }
    }
}
