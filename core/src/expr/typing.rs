//! The types of tasklet expressions. They are C++'s, since that is what DaCe runs, but integers are compared by value.
//!
//! The interpreter and the code generators both take their rules from here. Map parameters are `int64`.

use super::{BinaryOp, Function, UnaryOp};
use crate::Scalar;

/// How an operation is carried out: every operand is converted to `operands`, and the outcome is a `result`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Typing {
    pub operands: Scalar,
    pub result: Scalar,
}

impl Typing {
    fn uniform(ty: Scalar) -> Self {
        Self { operands: ty, result: ty }
    }
}

pub fn integer_literal(value: i64) -> Scalar {
    if i32::try_from(value).is_ok() {
        Scalar::I32
    } else if u32::try_from(value).is_ok() {
        Scalar::U32
    } else {
        Scalar::I64
    }
}

pub fn unary(op: UnaryOp, operand: Scalar) -> Typing {
    Typing::uniform(if op == UnaryOp::Not { Scalar::Bool } else { operand.promoted() })
}

/// A power with a literal exponent has rules of its own: see [`literal_power`].
pub fn binary(op: BinaryOp, left: Scalar, right: Scalar) -> Typing {
    match op {
        BinaryOp::And | BinaryOp::Or => Typing::uniform(Scalar::Bool),
        BinaryOp::Shl | BinaryOp::Shr => Typing::uniform(left.promoted()),
        _ if op.is_comparison() => {
            let loses_sign =
                left.common(right) == Scalar::U32 && (left.is_signed_integer() || right.is_signed_integer());
            Typing { operands: if loses_sign { Scalar::I64 } else { left.common(right) }, result: Scalar::Bool }
        }
        _ => Typing::uniform(left.common(right)),
    }
}

/// For a comparison of a signed integer with a `uint64`, which no type holds both of: the position of the signed
/// operand, and the outcome if that is negative.
pub fn outcome_if_negative(op: BinaryOp, left: Scalar, right: Scalar) -> Option<(usize, bool)> {
    use BinaryOp::{Ge, Gt, Le, Lt, Ne};
    match (left, right) {
        _ if !op.is_comparison() => None,
        (signed, Scalar::U64) if signed.is_signed_integer() => Some((0, matches!(op, Lt | Le | Ne))),
        (Scalar::U64, signed) if signed.is_signed_integer() => Some((1, matches!(op, Gt | Ge | Ne))),
        _ => None,
    }
}

/// The type of a conditional expression with these two values.
pub fn select(then: Scalar, otherwise: Scalar) -> Scalar {
    if then == otherwise { then } else { then.common(otherwise) }
}

/// A power that is not computed with `pow`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LiteralPower {
    /// A repeated product in the base's type, or one over that for a negative count.
    Product(i32),
    SquareRoot,
}

pub fn literal_power(exponent: &super::Expr) -> Option<LiteralPower> {
    use super::Expr;
    let value = match exponent {
        Expr::Int(value) => *value as f64,
        Expr::Float(value) => value.get(),
        Expr::Unary(UnaryOp::Neg, positive) => match literal_power(positive)? {
            LiteralPower::Product(count) => -f64::from(count),
            LiteralPower::SquareRoot => return None,
        },
        _ => return None,
    };
    if value == 0.5 {
        return Some(LiteralPower::SquareRoot);
    }
    (value.fract() == 0.0 && value.abs() <= 64.0).then_some(LiteralPower::Product(value as i32))
}

/// `None` for an unknown function, or the wrong number of arguments.
pub fn call(function: &Function, arguments: &[Scalar]) -> Option<Typing> {
    use Function::*;
    let arity = match function {
        Other(_) => return None,
        Atan2 | Hypot | Fmin | Fmax | Copysign | Nextafter | Ldexp | Heaviside | Gcd | Lcm => 2,
        _ => 1,
    };
    if arguments.len() != arity {
        return None;
    }
    let floating = |ty: Scalar| if ty < Scalar::F16 { Scalar::F64 } else { ty.promoted() };
    let (first, last) = (arguments[0], arguments[arity - 1]);
    Some(match function {
        Abs | Real | Imag => Typing { operands: first.promoted(), result: first.promoted().real() },
        Conj | Sign | Gcd | Lcm => Typing::uniform(first.common(last)),
        Isnan | Isinf | Isfinite | Signbit => Typing { operands: floating(first), result: Scalar::Bool },
        Ldexp => Typing::uniform(floating(first)),
        _ => Typing::uniform(floating(first).common(floating(last))),
    })
}
