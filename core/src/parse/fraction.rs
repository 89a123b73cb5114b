//! In symbolic strings `/` is exact. An integer expression is put over one denominator, and divided once.

use super::{MOST_GROWTH, size};
use crate::expr::{BinaryOp, Function, UnaryOp};
use crate::{Diagnostic, Expr, Fault, Result, Scalar};

const ONE: Expr = Expr::Int(1);

pub(super) fn integer(expr: Expr) -> Result<Expr> {
    let mut growth_left = MOST_GROWTH / 100;
    let expr = fraction(expr, &mut growth_left).map(|(above, below)| quotient(above, below));
    expr.map(tidy).ok_or_else(|| Diagnostic::new(Fault::Syntax, "too many fractions in one expression"))
}

pub(super) fn real(mut expr: Expr) -> Expr {
    expr.rewrite(&mut |expr| {
        if let Expr::Binary(BinaryOp::Div, above, _) = expr
            && !matches!(**above, Expr::Float(_) | Expr::Cast(Scalar::F64, _))
        {
            **above = match std::mem::replace(&mut **above, ONE) {
                Expr::Int(value) => Expr::float(value as f64),
                other => Expr::float(1.0) * other,
            };
        }
    });
    expr
}

/// The normal form, unless that is longer or moves terms across a division.
fn tidy(mut expr: Expr) -> Expr {
    expr.rewrite(&mut |part| {
        let Expr::Binary(op @ BinaryOp::Add, _, term) = part else { return };
        match &mut **term {
            Expr::Int(value @ ..0) if *value != i64::MIN => (*op, *value) = (BinaryOp::Sub, -*value),
            Expr::Unary(UnaryOp::Neg, positive) => {
                (*op, **term) = (BinaryOp::Sub, std::mem::replace(&mut **positive, ONE))
            }
            _ => {}
        }
    });
    let mut keep = false;
    expr.walk(&mut |part| {
        keep |= matches!(part, Expr::Binary(BinaryOp::FloorDiv, ..) | Expr::Float(_) | Expr::Bool(_));
    });
    let simple = expr.simplified();
    if simple.as_int().is_some() || (!keep && size(&simple) <= size(&expr)) { simple } else { expr }
}

fn quotient(above: Expr, below: Expr) -> Expr {
    if below == ONE { above } else { tidy(above).floor_div(tidy(below)) }
}

fn times(a: Expr, b: Expr) -> Expr {
    match (a, b) {
        (ONE, other) | (other, ONE) => other,
        (a, b) => a * b,
    }
}

/// A numerator and a denominator, or `None` if they would swell.
fn fraction(expr: Expr, growth_left: &mut usize) -> Option<(Expr, Expr)> {
    match expr {
        Expr::Binary(op, a, b) => {
            let (left, right) = (fraction(*a, growth_left)?, fraction(*b, growth_left)?);
            combine(op, left, right, growth_left)
        }
        Expr::Unary(UnaryOp::Neg, a) => fraction(*a, growth_left).map(|(a, b)| (Expr::unary(UnaryOp::Neg, a), b)),
        other => Some((whole(other, growth_left)?, ONE)),
    }
}

fn combine(op: BinaryOp, (a, b): (Expr, Expr), (c, d): (Expr, Expr), growth_left: &mut usize) -> Option<(Expr, Expr)> {
    Some(match op {
        BinaryOp::Mul => (times(a, c), times(b, d)),
        BinaryOp::Div => (times(a, d), times(b, c)),
        BinaryOp::FloorDiv => (times(a, d).floor_div(times(b, c)), ONE),
        BinaryOp::Pow => {
            let power = |base: Expr, by: Expr| match base == ONE || by == ONE {
                true => base,
                false => Expr::binary(op, base, by),
            };
            match quotient(c, d) {
                Expr::Int(by @ -64..0) => (power(b, Expr::Int(-by)), power(a, Expr::Int(-by))),
                by => (power(a, by.clone()), power(b, by)),
            }
        }
        BinaryOp::Add | BinaryOp::Sub | BinaryOp::Min | BinaryOp::Max if b == d => (Expr::binary(op, a, c), b),
        _ if b == ONE && d == ONE => (Expr::binary(op, a, c), ONE),
        _ => {
            *growth_left = growth_left.checked_sub(size(&b) + size(&d))?;
            let across = Expr::binary(op, times(a, d.clone()), times(c, b.clone()));
            (across, if op.is_comparison() { ONE } else { times(b, d) })
        }
    })
}

/// An expression that is no sum or product, and so has no denominator.
fn whole(mut expr: Expr, growth_left: &mut usize) -> Option<Expr> {
    let mut is_float = false;
    expr.walk(&mut |part| {
        is_float |= matches!(part, Expr::Float(_) | Expr::Call(Function::Sqrt | Function::Log | Function::Log2, _));
    });
    match expr {
        Expr::Call(Function::Floor | Function::Ceil, _) if is_float => Some(real(expr).cast(Scalar::I64)),
        Expr::Call(function @ (Function::Floor | Function::Ceil), mut arguments) if arguments.len() == 1 => {
            let (above, below) = fraction(arguments.pop()?, growth_left)?;
            *growth_left = growth_left.checked_sub(size(&below))?;
            Some(match function {
                Function::Ceil if below.simplified().as_int().is_some_and(|below| below < 0) => {
                    quotient(above + below.clone() + ONE, below)
                }
                Function::Ceil if below != ONE => quotient(above + below.clone() - ONE, below),
                _ => quotient(above, below),
            })
        }
        Expr::Cast(ty, value) if ty.is_integer() && value.as_int().is_some() => Some(*value),
        _ if is_float => Some(real(expr)),
        _ => {
            for child in expr.children_mut() {
                let (above, below) = fraction(std::mem::replace(child, ONE), growth_left)?;
                *child = quotient(above, below);
            }
            Some(expr)
        }
    }
}
