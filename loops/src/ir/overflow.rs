//! Which integer arithmetic can overflow or divide by zero. All of it has a meaning, but only that needs guards in C++.

use super::{BinaryOp, Composite, Expr, Type, UnaryOp};

/// An index counts as this wide, so that the product of two fits in 64 bits.
const INDEX_BITS: u32 = 32;
const ANY_BITS: u32 = 65;

impl Expr {
    /// Whether the value is too small to have wrapped, and so equals that of the same formula over the integers.
    pub fn is_exact(&self) -> bool {
        self.ty() == Type::INDEX && self.magnitude_bits() < ANY_BITS
    }

    /// Whether the form alone shows an integer to be above zero.
    pub fn is_evidently_positive(&self) -> bool {
        match self {
            Self::Int(value, _) => *value > 0,
            Self::Binary(BinaryOp::Max, a, b) => a.is_evidently_positive() || b.is_evidently_positive(),
            Self::Binary(BinaryOp::Min | BinaryOp::Mul, a, b) => {
                self.is_exact() && a.is_evidently_positive() && b.is_evidently_positive()
            }
            _ => false,
        }
    }

    fn magnitude_bits(&self) -> u32 {
        use BinaryOp::*;
        match self {
            Self::Int(value, _) => 64 - value.unsigned_abs().leading_zeros(),
            _ if self.ty().bytes() <= 4 && !self.ty().is_inexact() => INDEX_BITS,
            Self::Var(var) if var.is_index => INDEX_BITS,
            Self::Builtin(_) | Self::Composite(Composite::SizeOf(_), ..) => INDEX_BITS,
            Self::Cast(_, a) if !a.ty().is_inexact() => a.magnitude_bits(),
            Self::Unary(UnaryOp::Neg, a) | Self::Binary(Div | FloorDiv | Rem, a, _) => a.magnitude_bits(),
            Self::Binary(Mod, _, divisor) => divisor.magnitude_bits(),
            Self::Binary(Mul, a, b) => (a.magnitude_bits() + b.magnitude_bits()).min(ANY_BITS),
            Self::Binary(Add | Sub | Min | Max, a, b) | Self::Select(_, a, b) => {
                let widest = a.magnitude_bits().max(b.magnitude_bits());
                let is_huge_literal = |part: &Self| part.as_int().is_some_and(|value| value.unsigned_abs() >= 1 << 62);
                if is_huge_literal(a) || is_huge_literal(b) { ANY_BITS } else { widest }
            }
            _ => ANY_BITS,
        }
    }
}
