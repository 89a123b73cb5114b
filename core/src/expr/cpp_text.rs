//! Names in C++ text, which is never parsed.

use super::{BinaryOp, Expr, UnaryOp};
use std::ops::Range;

/// The identifiers that may name a variable: those outside comments and literals, and not after `.`, `->` or `::`.
pub fn identifiers(text: &str) -> impl Iterator<Item = &str> {
    spans(text).into_iter().map(|span| &text[span])
}

/// `text` with some of its [`identifiers`] replaced by expressions.
pub fn substituted(text: &str, value_of: &dyn Fn(&str) -> Option<Expr>) -> String {
    let (mut result, mut copied) = (String::new(), 0);
    for span in spans(text) {
        if let Some(value) = value_of(&text[span.clone()]) {
            result += &text[copied..span.start];
            result += &operand(&value);
            copied = span.end;
        }
    }
    result + &text[copied..]
}

/// The headers that DaCe's runtime would have included for the parts of the standard library that `text` names.
pub fn standard_headers(text: &str) -> impl Iterator<Item = &'static str> {
    const HEADERS: [(&str, &[&str]); 12] = [
        ("array", &["array"]),
        ("atomic", &["atomic"]),
        ("chrono", &["chrono"]),
        ("complex", &["complex"]),
        ("iostream", &["cout", "cerr", "cin", "endl"]),
        ("limits", &["numeric_limits"]),
        ("map", &["map"]),
        ("mutex", &["mutex", "lock_guard", "unique_lock"]),
        ("stdexcept", &["runtime_error", "invalid_argument"]),
        ("string", &["string", "to_string"]),
        ("thread", &["thread", "this_thread"]),
        ("vector", &["vector"]),
    ];
    let names =
        text.split("std::").skip(1).filter_map(|rest| rest.split(|c: char| !c.is_alphanumeric() && c != '_').next());
    names.filter_map(|name| HEADERS.iter().find(|(_, names)| names.contains(&name)).map(|(header, _)| *header))
}

fn spans(text: &str) -> Vec<Range<usize>> {
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    let (mut spans, mut at) = (vec![], 0);
    while let Some(first) = text[at..].chars().next() {
        let rest = &text[at..];
        let through = |end: &str| rest.find(end).map_or(rest.len(), |found| found + end.len());
        let length = match first {
            '/' if rest.starts_with("//") => through("\n"),
            '/' if rest.starts_with("/*") => through("*/"),
            '"' | '\'' => literal_length(rest, first),
            _ if is_word(first) => rest.find(|c| !is_word(c)).unwrap_or(rest.len()),
            _ => first.len_utf8(),
        };
        let is_qualified = || [".", "->", "::"].iter().any(|mark| text[..at].trim_end().ends_with(mark));
        if is_word(first) && !first.is_ascii_digit() && !is_qualified() {
            spans.push(at..at + length);
        }
        at += length;
    }
    spans
}

fn literal_length(text: &str, quote: char) -> usize {
    let mut escaped = false;
    for (at, c) in text.char_indices().skip(1) {
        if !escaped && (c == quote || c == '\n') {
            return at + 1;
        }
        escaped = !escaped && c == '\\';
    }
    text.len()
}

/// C++ for the value of a symbol, safe beside any operator.
fn operand(expr: &Expr) -> String {
    match expr {
        Expr::Name(name) => name.to_string(),
        Expr::Bool(value) => value.to_string(),
        Expr::Int(value) if *value >= 0 => value.to_string(),
        Expr::Unary(UnaryOp::Not, a) => format!("(!{})", operand(a)),
        Expr::Unary(UnaryOp::Neg, a) => format!("(-{})", operand(a)),
        Expr::Select(condition, a, b) => format!("({} ? {} : {})", operand(condition), operand(a), operand(b)),
        Expr::Cast(ty, a) if ty.is_integer() => format!("{ty}_t({})", operand(a)),
        Expr::Cast(crate::Scalar::F32, a) => format!("float({})", operand(a)),
        Expr::Cast(crate::Scalar::F64, a) => format!("double({})", operand(a)),
        Expr::Binary(op, left, right) => {
            let (a, b) = (operand(left), operand(right));
            match op {
                BinaryOp::Min => format!("({b} < {a} ? {b} : {a})"),
                BinaryOp::Max => format!("({a} < {b} ? {b} : {a})"),
                BinaryOp::Mod => format!("(({a} % {b} + {b}) % {b})"),
                BinaryOp::FloorDiv => format!("(({a} - ({a} % {b} + {b}) % {b}) / {b})"),
                BinaryOp::Rem => format!("({a} % {b})"),
                BinaryOp::Pow => format!("pow({a}, {b})"),
                BinaryOp::And => format!("({a} && {b})"),
                BinaryOp::Or => format!("({a} || {b})"),
                _ => format!("({})", Expr::binary(*op, Expr::name(a), Expr::name(b))),
            }
        }
        _ => format!("({expr})"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_variables_are_replaced() {
        let value_of = |name: &str| (name == "N").then(|| Expr::name("M") + 1.into());
        let text = r#"out = N * s.N + p->N + 2N; // N
            puts("N \" N"); /* N */ N1 = N;"#;
        assert_eq!(substituted(text, &value_of), text.replace("= N", "= (M + 1)"));
    }
}
