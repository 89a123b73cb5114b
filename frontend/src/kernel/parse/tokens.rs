//! Splits a kernel's text into tokens.

use crate::kernel::text::Span;
use offlow_core::expr::Float;
use offlow_core::{Expr, Fault, Result, Scalar};

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Kind {
    Word,
    Number(Expr),
    Punctuation,
    /// A semicolon, or a line's end outside brackets.
    Break,
    End,
}

#[derive(Clone, Debug)]
pub(super) struct Token<'a> {
    pub kind: Kind,
    pub text: &'a str,
    pub start: usize,
}

const LONG_PUNCTUATION: [&str; 14] =
    ["...", "**", "//", "<=", ">=", "==", "!=", ":=", "->", "<<", ">>", "+=", "-=", "*="];

/// The last is always [`Kind::End`].
pub(super) fn tokens<'a>(text: &'a str, whole: &Span) -> Result<Vec<Token<'a>>> {
    let (mut tokens, mut start, mut brackets) = (vec![], 0, 0_usize);
    while let Some(first) = text[start..].chars().next() {
        let rest = &text[start..];
        let fault = |length, message: &str| whole.part(start..start + length).fault(Fault::Syntax, message);
        let (kind, length) = match first {
            '#' => (None, rest.find('\n').unwrap_or(rest.len())),
            '\\' if rest[1..].trim_start_matches([' ', '\r']).starts_with('\n') => {
                (None, rest.find('\n').unwrap_or(0) + 1)
            }
            '\n' | ';' if brackets == 0 => (Some(Kind::Break), 1),
            _ if first.is_whitespace() || first == '\u{feff}' => (None, first.len_utf8()),
            _ if first.is_ascii_alphabetic() || first == '_' => {
                (Some(Kind::Word), rest.find(|it: char| !it.is_ascii_alphanumeric() && it != '_').unwrap_or(rest.len()))
            }
            _ if rest.strip_prefix('.').unwrap_or(rest).starts_with(|it: char| it.is_ascii_digit()) => {
                let (value, length) = number(rest);
                (Some(Kind::Number(value.ok_or_else(|| fault(length, "this number is too large"))?)), length)
            }
            _ if let Some(long) = LONG_PUNCTUATION.iter().find(|it| rest.starts_with(**it)) => {
                (Some(Kind::Punctuation), long.len())
            }
            _ if "()[]{},:=<>+-*/%&|^~.?".contains(first) => (Some(Kind::Punctuation), 1),
            _ => return Err(fault(first.len_utf8(), "this character has no meaning here")),
        };
        brackets = (brackets + usize::from("([{".contains(first))).saturating_sub(usize::from(")]}".contains(first)));
        tokens.extend(kind.map(|kind| Token { kind, text: &rest[..length], start }));
        start += length;
    }
    tokens.push(Token { kind: Kind::End, text: "", start: text.trim_end().len() });
    Ok(tokens)
}

/// The value at the start of `text`, and its length. A fraction may end in `f` or `d` to fix its type.
fn number(text: &str) -> (Option<Expr>, usize) {
    let digits_from =
        |at: usize| text[at..].find(|it: char| !it.is_ascii_digit()).map_or(text.len(), |count| at + count);
    let whole = digits_from(0);
    let mut end = if text[whole..].starts_with('.') { digits_from(whole + 1) } else { whole };
    if text[end..].starts_with(['e', 'E']) {
        let digits = end + 1 + usize::from(text[end + 1..].starts_with(['+', '-']));
        end = Some(digits_from(digits)).filter(|&past| past > digits).unwrap_or(end);
    }
    if end == whole {
        return (text[..end].parse().ok().map(Expr::Int), end);
    }
    let value = text[..end].parse::<f64>().ok().filter(|value| value.is_finite());
    match text[end..].chars().next() {
        Some('f') => (value.map(|value| Expr::float(value).cast(Scalar::F32)), end + 1),
        Some('d') => (value.map(|value| Expr::float(value).cast(Scalar::F64)), end + 1),
        Some('j') => (value.map(|value| Expr::Imaginary(Float::new(value))), end + 1),
        _ => (value.map(Expr::float), end),
    }
}
