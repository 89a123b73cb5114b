//! Two ways to write a graph directly: loop [`kernel`]s and [`array`] expressions. Neither has a back end of its own.

pub mod array;
pub mod kernel;
mod mapped;

use offlow_core::expr::Reduction;
use offlow_core::{Expr, Scalar};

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

fn is_identifier(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_')
}
