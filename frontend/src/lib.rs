//! Ways to write a graph directly: loop [`kernel`]s, ordered loop [`nest`]s and [`array`] expressions. None has a back
//! end of its own.

pub mod array;
pub mod kernel;
mod mapped;
pub mod nest;

use offlow_core::expr::{BinaryOp, Reduction, UnaryOp};
use offlow_core::{Expr, Name, Scalar};

/// The most threads that a GPU runs in one block.
const MOST_THREADS: i64 = 1024;

/// The value that a reduction starts from.
fn identity(reduction: Reduction, dtype: Scalar) -> Expr {
    let unused_bits = 64 - 8 * dtype.bytes().min(8);
    let value = match reduction {
        Reduction::Min | Reduction::Max if dtype.is_float() => {
            Expr::float(if reduction == Reduction::Min { f64::INFINITY } else { f64::NEG_INFINITY })
        }
        Reduction::Min if dtype.is_signed_integer() => Expr::Int(i64::MAX >> unused_bits),
        Reduction::Max if dtype.is_signed_integer() => Expr::Int(-(i64::MAX >> unused_bits)) - 1.into(),
        Reduction::Min | Reduction::BitAnd => Expr::Int(-1),
        Reduction::Product | Reduction::And => Expr::Int(1),
        _ => Expr::Int(0),
    };
    value.cast(dtype)
}

/// Whether this is integer arithmetic on names that `is_known`.
fn is_arithmetic(expr: &Expr, is_known: &dyn Fn(&Name) -> bool) -> bool {
    use BinaryOp::{Add, FloorDiv, Max, Min, Mod, Mul, Sub};
    match expr {
        Expr::Name(name) => is_known(name),
        Expr::Int(_)
        | Expr::Unary(UnaryOp::Neg, _)
        | Expr::Binary(Add | Sub | Mul | FloorDiv | Mod | Min | Max, ..) => {
            expr.children().into_iter().all(|child| is_arithmetic(child, is_known))
        }
        _ => false,
    }
}

fn is_identifier(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_')
}
