//! Splits text into Python's tokens, with DaCe's `$N` and `5i64`, and C's spellings of the logical operators.

use super::{Dialect, MOST_BYTES};
use crate::expr::Float;
use crate::{Diagnostic, Expr, Fault, Result, Scalar};
use std::ops::Range;

/// Makes the fault that a message is about these bytes of the text.
pub type Locate<'a> = Box<dyn Fn(Range<usize>, &str) -> Diagnostic + 'a>;

#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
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
pub struct Token<'a> {
    pub kind: Kind,
    pub text: &'a str,
    pub offset: usize,
    /// The indentation, if this token is the first of a logical line. In a kernel, the end of one is a `;` instead.
    pub indent: Option<usize>,
}

impl Token<'_> {
    pub fn range(&self) -> Range<usize> {
        self.offset..self.offset + self.text.len()
    }
}

/// Longer spellings come first.
const PUNCTUATION: [&str; 46] = [
    "**=", "//=", "<<=", ">>=", "**", "//", "<<", ">>", "<=", ">=", "==", "!=", "+=", "-=", "*=", "/=", "%=", "&=",
    "|=", "^=", "&&", "||", "->", "::", "(", ")", "[", "]", "{", "}", ",", ":", ";", ".", "+", "-", "*", "/", "%", "&",
    "|", "^", "~", "<", ">", "=",
];

const KERNEL_PUNCTUATION: [&str; 2] = ["...", ":="];

/// A fault that quotes the text around its place.
pub(super) fn fault(text: &str, offset: usize, message: &str) -> Diagnostic {
    let line_start = text[..offset].rfind('\n').map_or(0, |newline| newline + 1);
    let start = text.ceil_char_boundary(offset.saturating_sub(40).max(line_start));
    let excerpt: String = text[start..].chars().take_while(|&c| c != '\n').take(80).collect();
    Diagnostic::new(Fault::Syntax, format!("{message} in `{}`", excerpt.trim()))
}

pub(super) fn tokens<'a>(text: &'a str, dialect: Dialect, locate: &Locate<'_>) -> Result<Vec<Token<'a>>> {
    if text.len() > MOST_BYTES {
        return Err(locate(0..0, &format!("more than {} MiB of code", MOST_BYTES >> 20)));
    }
    let is_kernel = dialect == Dialect::Kernel;
    let mut tokens = vec![];
    let (mut offset, mut brackets, mut line_start) = (0, 0_usize, Some(0));
    while let Some(first) = text[offset..].chars().next() {
        let rest = &text[offset..];
        if first == '#' {
            offset += rest.find('\n').unwrap_or(rest.len());
        } else if let Some(next_line) =
            rest.strip_prefix('\\').and_then(|it| it.trim_start_matches([' ', '\r']).strip_prefix('\n'))
        {
            offset = text.len() - next_line.len();
        } else if is_kernel && first == '\n' && brackets == 0 {
            tokens.push(Token { kind: Kind::Punctuation, text: ";", offset, indent: None });
            offset += 1;
        } else if first.is_whitespace() || first == '\u{feff}' {
            offset += first.len_utf8();
            line_start = if first == '\n' && brackets == 0 { Some(offset) } else { line_start };
        } else {
            let here = offset..offset + first.len_utf8();
            let (kind, length) = token(rest, first, is_kernel).map_err(|message| locate(here, &message))?;
            let spelling = match &rest[..length] {
                as_written if is_kernel => as_written,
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
            let indent = line_start.take().filter(|_| !is_kernel).map(|start| offset - start);
            tokens.push(Token { kind, text: spelling, offset, indent });
            offset += length;
        }
    }
    tokens.push(Token { kind: Kind::End, text: "", offset: text.trim_end().len(), indent: Some(0) });
    Ok(tokens)
}

fn word_length(text: &str) -> usize {
    text.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(text.len())
}

fn token(rest: &str, first: char, is_kernel: bool) -> Result<(Kind, usize), String> {
    let after = &rest[first.len_utf8()..];
    Ok(match first {
        '0'..='9' => number(rest, is_kernel)?,
        '.' if after.starts_with(|c: char| c.is_ascii_digit()) => number(rest, is_kernel)?,
        _ if is_kernel && let Some(own) = KERNEL_PUNCTUATION.iter().find(|it| rest.starts_with(**it)) => {
            (Kind::Punctuation, own.len())
        }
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

/// The value of a string as Python writes it.
pub(super) fn unquoted(text: &str) -> Option<String> {
    let quotes = if text.len() >= 6 && (text.starts_with("\"\"\"") || text.starts_with("'''")) { 3 } else { 1 };
    let (mut letters, mut value) = (text.get(quotes..text.len() - quotes)?.chars(), String::new());
    while let Some(letter) = letters.next() {
        if letter != '\\' {
            value.push(letter);
            continue;
        }
        let escape = letters.next()?;
        let mut coded =
            |digits| char::from_u32(u32::from_str_radix(&letters.by_ref().take(digits).collect::<String>(), 16).ok()?);
        value.push(match escape {
            'n' => '\n',
            'r' => '\r',
            't' => '\t',
            'x' => coded(2)?,
            'u' => coded(4)?,
            'U' => coded(8)?,
            '\\' | '\'' | '"' => escape,
            _ => return None,
        });
    }
    Some(value)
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

/// In a kernel, a fraction may end in `f` or `d` to fix its type, and any other letter starts a name, as in `2i`.
fn number(rest: &str, is_kernel: bool) -> Result<(Kind, usize), String> {
    let malformed = |length: usize| format!("`{:.30}` is not a number that fits 64 bits", &rest[..length]);
    if let Some((_, radix)) = [("0x", 16), ("0X", 16), ("0o", 8), ("0b", 2)].iter().find(|(p, _)| rest.starts_with(p)) {
        let length = word_length(rest);
        return Ok((Kind::Number(integer(&rest[2..length], *radix).ok_or_else(|| malformed(length))?), length));
    }
    let digits = |from: usize| from + rest[from..].bytes().take_while(|b| b.is_ascii_digit() || *b == b'_').count();
    let whole = digits(0);
    let mut end = if rest[whole..].starts_with('.') { digits(whole + 1) } else { whole };
    if rest[end..].starts_with(['e', 'E']) {
        let exponent = end + 1 + usize::from(rest[end + 1..].starts_with(['+', '-']));
        end = if rest[exponent..].starts_with(|it: char| it.is_ascii_digit()) { digits(exponent) } else { end };
    }
    let is_marked = end > whole && rest[end..].starts_with(['f', 'd', 'j']);
    let length = end + if is_kernel { usize::from(is_marked) } else { word_length(&rest[end..]) };
    let float = || rest[..end].replace('_', "").parse().ok().map(Float::new);
    let plain = || if end == whole { integer(&rest[..end], 10) } else { float().map(Expr::Float) };
    let value = match &rest[end..length] {
        "" => plain(),
        "f" if is_kernel => plain().map(|value| value.cast(Scalar::F32)),
        "d" if is_kernel => plain().map(|value| value.cast(Scalar::F64)),
        "j" | "J" => float().map(Expr::Imaginary),
        "jc64" | "jc128" => float().zip(suffix_type(&rest[end + 1..length])).map(|(v, ty)| Expr::Imaginary(v).cast(ty)),
        suffix => plain().zip(suffix_type(suffix)).map(|(value, ty)| value.cast(ty)),
    };
    Ok((Kind::Number(value.ok_or_else(|| malformed(length))?), length))
}
