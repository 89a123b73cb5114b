//! Expressions as people read them, in Python's notation. Files have printers of their own.

use super::{BinaryOp, Expr, UnaryOp};
use std::fmt::{self, Display, Formatter};

const SELECT: u8 = 1;
const NOT: u8 = 4;
const COMPARISON: u8 = 5;
const SIGN: u8 = 12;
const ATOM: u8 = 14;

impl BinaryOp {
    /// Python's spelling and precedence, for the operators that are written between their operands.
    pub fn infix(self) -> Option<(&'static str, u8)> {
        Some(match self {
            Self::Or => ("or", 2),
            Self::And => ("and", 3),
            Self::Eq => ("==", COMPARISON),
            Self::Ne => ("!=", COMPARISON),
            Self::Lt => ("<", COMPARISON),
            Self::Le => ("<=", COMPARISON),
            Self::Gt => (">", COMPARISON),
            Self::Ge => (">=", COMPARISON),
            Self::BitOr => ("|", 6),
            Self::BitXor => ("^", 7),
            Self::BitAnd => ("&", 8),
            Self::Shl => ("<<", 9),
            Self::Shr => (">>", 9),
            Self::Add => ("+", 10),
            Self::Sub => ("-", 10),
            Self::Mul => ("*", 11),
            Self::Div => ("/", 11),
            Self::FloorDiv => ("//", 11),
            Self::Mod => ("%", 11),
            Self::Pow => ("**", 13),
            Self::Rem | Self::Min | Self::Max => return None,
        })
    }
}

impl Expr {
    fn precedence(&self) -> u8 {
        match self {
            Self::Select(..) => SELECT,
            Self::Unary(UnaryOp::Not, _) => NOT,
            Self::Unary(..) | Self::Int(i64::MIN..0) => SIGN,
            Self::Float(value) | Self::Imaginary(value) if value.get().is_sign_negative() => SIGN,
            Self::Binary(op, ..) => op.infix().map_or(ATOM, |(_, precedence)| precedence),
            _ => ATOM,
        }
    }

    fn at_least(&self, precedence: u8) -> String {
        if self.precedence() < precedence { format!("({self})") } else { self.to_string() }
    }
}

fn list(items: &[Expr]) -> String {
    items.iter().map(Expr::to_string).collect::<Vec<_>>().join(", ")
}

fn quoted(text: &str) -> String {
    let escaped = text.chars().map(|letter| match letter {
        '"' | '\\' => format!("\\{letter}"),
        '\n' => "\\n".into(),
        ' '..='~' => letter.into(),
        _ => format!("\\U{:08x}", u32::from(letter)),
    });
    format!("\"{}\"", escaped.collect::<String>())
}

impl Display for Expr {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => write!(f, "{name}"),
            Self::Bool(value) => write!(f, "{}", if *value { "True" } else { "False" }),
            Self::Int(value) => write!(f, "{value}"),
            Self::Float(value) => write!(f, "{value:?}"),
            Self::Imaginary(value) => write!(f, "{value:?}j"),
            Self::Text(text) => write!(f, "{}", quoted(text)),
            Self::None => write!(f, "None"),
            Self::Unary(UnaryOp::Not, a) => write!(f, "not {}", a.at_least(NOT)),
            Self::Unary(UnaryOp::Neg, a) => write!(f, "-{}", a.at_least(SIGN + 1)),
            Self::Unary(UnaryOp::BitNot, a) => write!(f, "~{}", a.at_least(SIGN)),
            Self::Binary(op, a, b) => match op.infix() {
                Some((spelling, level)) => {
                    let chains = level != COMPARISON && *op != BinaryOp::Pow;
                    write!(f, "{} {spelling} {}", a.at_least(level + u8::from(!chains)), b.at_least(level + 1))
                }
                None => write!(f, "{}({a}, {b})", format!("{op:?}").to_lowercase()),
            },
            Self::Select(condition, a, b) => {
                write!(f, "{} if {} else {b}", a.at_least(SELECT + 1), condition.at_least(SELECT + 1))
            }
            Self::Cast(ty, a) => write!(f, "{ty}({a})"),
            Self::Call(function, arguments) => match self.as_callback() {
                Some((callee, arguments)) => write!(f, "{callee}({})", list(arguments)),
                None => write!(f, "{function}({})", list(arguments)),
            },
            Self::Index(base, indices) => write!(f, "{}[{}]", base.at_least(ATOM), list(indices)),
            Self::Member(base, member) => write!(f, "{}.{member}", base.at_least(ATOM)),
            Self::Struct(name, fields) => {
                let fields: Vec<_> = fields.iter().map(|(field, value)| format!("{field}={value}")).collect();
                write!(f, "{name}({})", fields.join(", "))
            }
        }
    }
}
