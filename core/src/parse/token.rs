//! Splits text into Python's tokens, with DaCe's `$N` and `5i64`, and C's spellings of the logical operators.

use super::MOST_BYTES;
use crate::expr::Float;
use crate::{Diagnostic, Expr, Fault, Result, Scalar};

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Kind {
    /// A name or a keyword.
    Word,
    /// A name after `$`.
    Symbol,
    Number(Expr),
    Quoted,
    Punctuation,
    End,
}

#[derive(Clone, Debug)]
pub(super) struct Token<'a> {
    pub kind: Kind,
    pub text: &'a str,
    pub offset: usize,
    /// The indentation, if this token is the first of a logical line.
    pub indent: Option<usize>,
}

/// Longer spellings come first.
const PUNCTUATION: [&str; 46] = [
    "**=", "//=", "<<=", ">>=", "**", "//", "<<", ">>", "<=", ">=", "==", "!=", "+=", "-=", "*=", "/=", "%=", "&=",
    "|=", "^=", "&&", "||", "->", "::", "(", ")", "[", "]", "{", "}", ",", ":", ";", ".", "+", "-", "*", "/", "%", "&",
    "|", "^", "~", "<", ">", "=",
];

pub(super) fn fault(text: &str, offset: usize, message: &str) -> Diagnostic {
    let line_start = text[..offset].rfind('\n').map_or(0, |newline| newline + 1);
    let start = text.ceil_char_boundary(offset.saturating_sub(40).max(line_start));
    let excerpt: String = text[start..].chars().take_while(|&c| c != '\n').take(80).collect();
    Diagnostic::new(Fault::Syntax, format!("{message} in `{}`", excerpt.trim()))
}

pub(super) fn tokens(text: &str) -> Result<Vec<Token<'_>>> {
    if text.len() > MOST_BYTES {
        return Err(fault(text, 0, &format!("more than {} MiB of code", MOST_BYTES >> 20)));
    }
    let mut tokens = vec![];
    let (mut offset, mut brackets, mut line_start) = (0, 0_usize, Some(0));
    while let Some(first) = text[offset..].chars().next() {
        let rest = &text[offset..];
        if first == '#' {
            offset += rest.find('\n').unwrap_or(rest.len());
        } else if let Some(joined) = ["\\\n", "\\\r\n"].iter().find(|joined| rest.starts_with(**joined)) {
            offset += joined.len();
        } else if first.is_whitespace() {
            offset += first.len_utf8();
            line_start = if first == '\n' && brackets == 0 { Some(offset) } else { line_start };
        } else {
            let (kind, length) = token(rest, first).map_err(|message| fault(text, offset, &message))?;
            let spelling = match &rest[..length] {
                "&&" => "and",
                "||" => "or",
                "->" | "::" => ".",
                other => other,
            };
            match spelling {
                "(" | "[" | "{" => brackets += 1,
                ")" | "]" | "}" => brackets = brackets.saturating_sub(1),
                _ => {}
            }
            tokens.push(Token { kind, text: spelling, offset, indent: line_start.take().map(|start| offset - start) });
            offset += length;
        }
    }
    tokens.push(Token { kind: Kind::End, text: "", offset, indent: Some(0) });
    Ok(tokens)
}

fn word_length(text: &str) -> usize {
    text.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(text.len())
}

fn token(rest: &str, first: char) -> Result<(Kind, usize), String> {
    let after = &rest[first.len_utf8()..];
    Ok(match first {
        '0'..='9' => number(rest)?,
        '.' if after.starts_with(|c: char| c.is_ascii_digit()) => number(rest)?,
        '$' if after.starts_with('?') => (Kind::Symbol, 2),
        '$' if word_length(after) > 0 => (Kind::Symbol, 1 + word_length(after)),
        '?' => (Kind::Symbol, 1),
        '!' if !after.starts_with('=') => (Kind::Punctuation, 1),
        '"' | '\'' => (Kind::Quoted, quoted(rest).ok_or("a string does not end")?),
        _ if word_length(rest) > 0 => (Kind::Word, word_length(rest)),
        _ => match PUNCTUATION.iter().find(|spelling| rest.starts_with(**spelling)) {
            Some(spelling) => (Kind::Punctuation, spelling.len()),
            None => return Err(format!("unexpected `{}`", first.escape_debug())),
        },
    })
}

fn quoted(rest: &str) -> Option<usize> {
    let quote = ["\"\"\"", "'''", "\"", "'"].into_iter().find(|quote| rest.starts_with(quote))?.as_bytes();
    let mut position = quote.len();
    loop {
        match rest.as_bytes().get(position..)? {
            tail if tail.starts_with(quote) => return Some(position + quote.len()),
            [b'\\', ..] => position += 2,
            _ => position += 1,
        }
    }
}

/// The type that a suffix such as `i64` or `c128` stands for.
pub(super) fn suffix_type(suffix: &str) -> Option<Scalar> {
    let family = match suffix.chars().next()? {
        'i' => "int",
        'u' => "uint",
        'f' => "float",
        'c' => "complex",
        _ => return None,
    };
    format!("{family}{}", &suffix[1..]).parse().ok()
}

fn integer(digits: &str, radix: u32) -> Option<Expr> {
    let value = u64::from_str_radix(&digits.replace('_', ""), radix).ok()?;
    Some(i64::try_from(value).map_or_else(|_| Expr::Int(value.cast_signed()).cast(Scalar::U64), Expr::Int))
}

fn number(rest: &str) -> Result<(Kind, usize), String> {
    let malformed = |length: usize| format!("`{:.30}` is not a number that fits 64 bits", &rest[..length]);
    if let Some((_, radix)) = [("0x", 16), ("0X", 16), ("0o", 8), ("0b", 2)].iter().find(|(p, _)| rest.starts_with(p)) {
        let length = word_length(rest);
        return Ok((Kind::Number(integer(&rest[2..length], *radix).ok_or_else(|| malformed(length))?), length));
    }
    let digits = |from: usize| from + rest[from..].bytes().take_while(|b| b.is_ascii_digit() || *b == b'_').count();
    let whole = digits(0);
    let mut end = if rest[whole..].starts_with('.') { digits(whole + 1) } else { whole };
    if rest[end..].starts_with(['e', 'E']) {
        end = digits(end + 1 + usize::from(rest[end + 1..].starts_with(['+', '-'])));
    }
    let length = end + word_length(&rest[end..]);
    let float = || rest[..end].replace('_', "").parse().ok().map(Float::new);
    let plain = || if end == whole { integer(&rest[..end], 10) } else { float().map(Expr::Float) };
    let value = match &rest[end..length] {
        "" => plain(),
        "j" | "J" => float().map(Expr::Imaginary),
        "jc64" | "jc128" => float().zip(suffix_type(&rest[end + 1..length])).map(|(v, ty)| Expr::Imaginary(v).cast(ty)),
        suffix => plain().zip(suffix_type(suffix)).map(|(value, ty)| value.cast(ty)),
    };
    Ok((Kind::Number(value.ok_or_else(|| malformed(length))?), length))
}
