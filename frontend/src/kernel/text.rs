//! Places in a kernel's text, and errors that point at them.

use offlow_core::{Diagnostic, Fault, Name};
use std::ops::Range;
use std::sync::Arc;

/// How much of a line is shown on either side of a fault.
const CONTEXT: usize = 60;

#[derive(Clone, Debug)]
pub(super) struct Span {
    origin: Name,
    text: Arc<str>,
    range: Range<usize>,
}

impl Span {
    pub fn whole(origin: &str, text: &str) -> Self {
        Self { origin: origin.into(), text: text.into(), range: 0..text.len() }
    }

    pub fn part(&self, range: Range<usize>) -> Self {
        Self { range, ..self.clone() }
    }

    /// The first place in this span where `word` stands alone, or else the whole span.
    pub fn word(&self, word: &str) -> Self {
        let is_letter = |letter: char| letter.is_alphanumeric() || letter == '_';
        let places = self.text[self.range.clone()].match_indices(word).map(|(at, _)| self.range.start + at);
        let mut places = places.map(|start| start..start + word.len());
        let alone = places
            .find(|it| !self.text[..it.start].ends_with(is_letter) && !self.text[it.end..].starts_with(is_letter));
        self.part(alone.unwrap_or(self.range.clone()))
    }

    /// Where it is, and its first line with carets under it.
    pub fn excerpt(&self) -> String {
        let (before, after) = self.text.split_at(self.range.start);
        let (head, tail) = (before.rsplit('\n').next().unwrap_or_default(), after.lines().next().unwrap_or_default());
        let (line, column) = (before.matches('\n').count() + 1, head.chars().count() + 1);
        let head: Vec<_> = head.trim_start().replace('\t', " ").chars().collect();
        let head = &head[head.len().saturating_sub(CONTEXT)..];
        let carets = tail[..self.range.len().min(tail.len())].chars().count().clamp(1, 2 * CONTEXT);
        let shown: String = head.iter().copied().chain(tail.chars().take(carets + CONTEXT)).collect();
        format!(
            "\n  --> {}:{line}:{column}\n   | {shown}\n   | {}{}",
            self.origin,
            " ".repeat(head.len()),
            "^".repeat(carets)
        )
    }

    pub fn fault(&self, fault: Fault, message: impl std::fmt::Display) -> Diagnostic {
        Diagnostic::new(fault, format!("{message}{}", self.excerpt()))
    }

    pub fn invalid(&self, message: impl std::fmt::Display) -> Diagnostic {
        self.fault(Fault::Invalid, message)
    }
}

/// Says what there is, the likeliest first.
pub(super) fn choices<'a>(plural: &str, wanted: &str, known: impl IntoIterator<Item = &'a Name>) -> String {
    let mut known: Vec<_> = known.into_iter().collect();
    known.sort_by_key(|name| strsim::damerau_levenshtein(name, wanted));
    let listed: Vec<_> = known.iter().take(8).map(|name| format!("`{name}`")).collect();
    match listed.len() {
        0 => format!("the kernel has no {plural}"),
        shown => format!("its {plural} are {}{}", listed.join(", "), if shown < known.len() { ", ..." } else { "" }),
    }
}
