//! Integer polynomials: the normal form behind [`Expr::simplified`].
//!
//! Whatever is not a sum or a product is an atom. Arithmetic that would overflow, or swell, leaves its operands as
//! one atom too, so the form is always exact.

use super::{BinaryOp, Expr, UnaryOp, floor_div, floor_mod};
use crate::Scalar;

const MOST_TERMS: usize = 256;

/// A sum of terms, each a coefficient times a sorted product of atoms. The terms are sorted too, and none is zero.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Polynomial<Atom>(Vec<(Vec<Atom>, i64)>);

impl<Atom: Ord + Clone> Polynomial<Atom> {
    pub fn constant(value: i64) -> Self {
        Self((value != 0).then_some((vec![], value)).into_iter().collect())
    }

    pub fn atom(atom: Atom) -> Self {
        Self(vec![(vec![atom], 1)])
    }

    pub fn terms(&self) -> impl DoubleEndedIterator<Item = (&[Atom], i64)> {
        self.0.iter().map(|(atoms, coefficient)| (atoms.as_slice(), *coefficient))
    }

    pub fn as_constant(&self) -> Option<i64> {
        self.terms().map(|(atoms, coefficient)| atoms.is_empty().then_some(coefficient)).sum()
    }

    fn add_term(&mut self, atoms: Vec<Atom>, coefficient: i64) -> Option<()> {
        let found = self.0.binary_search_by(|(own, _)| own.cmp(&atoms));
        let (Ok(place) | Err(place)) = found;
        match found.map_or(0, |place| self.0.remove(place).1).checked_add(coefficient)? {
            0 => {}
            i64::MIN => return None,
            sum => self.0.insert(place, (atoms, sum)),
        }
        Some(())
    }

    /// `self + factor × other`
    pub fn plus_scaled(&self, factor: i64, other: &Self) -> Option<Self> {
        let mut sum = self.clone();
        for (atoms, coefficient) in other.terms() {
            sum.add_term(atoms.to_vec(), coefficient.checked_mul(factor)?)?;
        }
        Some(sum)
    }

    pub fn times(&self, other: &Self) -> Option<Self> {
        if self.0.len() * other.0.len() > MOST_TERMS {
            return None;
        }
        let mut product = Self::constant(0);
        for (left, a) in self.terms() {
            for (right, b) in other.terms() {
                let mut atoms = [left, right].concat();
                atoms.sort();
                product.add_term(atoms, a.checked_mul(b)?)?;
            }
        }
        Some(product)
    }

    /// The terms that a one-term `divisor` divides exactly, divided, and the other terms.
    pub fn divide(&self, divisor: &Self) -> (Self, Self) {
        let (mut quotient, mut rest) = (Self::constant(0), Self::constant(0));
        let single = divisor.terms().next().filter(|_| divisor.0.len() == 1);
        for (atoms, coefficient) in self.terms() {
            let divided = single.filter(|(_, by)| coefficient.checked_rem(*by) == Some(0)).and_then(|(factors, by)| {
                let mut left = atoms.to_vec();
                for factor in factors {
                    left.remove(left.iter().position(|atom| atom == factor)?);
                }
                Some((left, coefficient.checked_div(by)?))
            });
            match divided {
                Some((atoms, coefficient)) => quotient.0.push((atoms, coefficient)),
                None => rest.0.push((atoms.to_vec(), coefficient)),
            }
        }
        quotient.0.sort();
        (quotient, rest)
    }

    /// Terms in the order that people write them: added before subtracted, and the constant last among its kind.
    pub fn terms_for_printing(&self) -> Vec<(&[Atom], i64)> {
        let mut terms: Vec<_> = self.terms().collect();
        let any_added = terms.iter().any(|(atoms, coefficient)| !atoms.is_empty() && *coefficient > 0);
        terms.sort_by_key(|(atoms, coefficient)| {
            (atoms.is_empty() && (any_added || *coefficient < 0), *coefficient < 0)
        });
        terms
    }
}

impl Polynomial<Expr> {
    pub fn to_expr(&self) -> Expr {
        let term = |atoms: &[Expr], coefficient: i64| {
            let scale = (coefficient != 1).then_some(Expr::Int(coefficient));
            scale.into_iter().chain(atoms.iter().cloned()).reduce(|a, b| a * b).unwrap_or(Expr::Int(1))
        };
        let sum = self.terms_for_printing().into_iter().fold(None, |sum, (atoms, coefficient)| {
            Some(match sum {
                None if coefficient == -1 && !atoms.is_empty() => Expr::unary(UnaryOp::Neg, term(atoms, 1)),
                None => term(atoms, coefficient),
                Some(sum) if coefficient < 0 => sum - term(atoms, -coefficient),
                Some(sum) => sum + term(atoms, coefficient),
            })
        });
        sum.unwrap_or(Expr::Int(0))
    }

    fn of_binary(op: BinaryOp, a: &Self, b: &Self) -> Option<Self> {
        let opaque = |a: &Self| Self::atom(Expr::binary(op, a.to_expr(), b.to_expr()));
        let constants = a.as_constant().zip(b.as_constant());
        let difference = || a.plus_scaled(-1, b)?.as_constant();
        let truth = |holds: bool| Some(Self::constant(holds.into()));
        let fold = |operation: fn(i64, i64) -> Option<i64>| operation(constants?.0, constants?.1).map(Self::constant);
        match op {
            BinaryOp::Add => a.plus_scaled(1, b),
            BinaryOp::Sub => a.plus_scaled(-1, b),
            BinaryOp::Mul => a.times(b),
            BinaryOp::FloorDiv | BinaryOp::Mod => {
                let (quotient, rest) = a.divide(b);
                let operation = if op == BinaryOp::Mod { floor_mod } else { floor_div };
                let rest = match (rest.as_constant(), b.as_constant()) {
                    (Some(rest), Some(divisor)) => Self::constant(operation(rest, divisor)?),
                    (Some(0), None) => rest,
                    _ => opaque(&rest),
                };
                if op == BinaryOp::Mod { Some(rest) } else { quotient.plus_scaled(1, &rest) }
            }
            BinaryOp::Pow => match b.as_constant()? {
                count @ 0..=8 => (0..count).try_fold(Self::constant(1), |power, _| power.times(a)),
                _ => fold(|a, b| a.checked_pow(b.try_into().ok()?)),
            },
            BinaryOp::Min => Some(if difference()? < 0 { a } else { b }.clone()),
            BinaryOp::Max => Some(if difference()? < 0 { b } else { a }.clone()),
            BinaryOp::Eq => truth(difference()? == 0),
            BinaryOp::Ne => truth(difference()? != 0),
            BinaryOp::Lt => truth(difference()? < 0),
            BinaryOp::Le => truth(difference()? <= 0),
            BinaryOp::Gt => truth(difference()? > 0),
            BinaryOp::Ge => truth(difference()? >= 0),
            BinaryOp::And => fold(|a, b| Some((a != 0 && b != 0).into())),
            BinaryOp::Or => fold(|a, b| Some((a != 0 || b != 0).into())),
            BinaryOp::Div => fold(i64::checked_div),
            BinaryOp::Rem => fold(i64::checked_rem),
            BinaryOp::BitAnd => fold(|a, b| Some(a & b)),
            BinaryOp::BitOr => fold(|a, b| Some(a | b)),
            BinaryOp::BitXor => fold(|a, b| Some(a ^ b)),
            BinaryOp::Shl => fold(|a, b| a.checked_mul(2_i64.checked_pow(b.try_into().ok()?)?)),
            BinaryOp::Shr => fold(|a, b| a.checked_shr(b.try_into().ok()?)),
        }
    }
}

impl From<&Expr> for Polynomial<Expr> {
    fn from(expr: &Expr) -> Self {
        let simplified = match expr {
            Expr::Int(value) if *value != i64::MIN => Some(Self::constant(*value)),
            Expr::Bool(value) => Some(Self::constant((*value).into())),
            Expr::Unary(UnaryOp::Neg, a) => Self::constant(0).plus_scaled(-1, &Self::from(&**a)),
            Expr::Unary(UnaryOp::Not, a) => Self::from(&**a).as_constant().map(|a| Self::constant((a == 0).into())),
            Expr::Cast(ty @ (Scalar::I32 | Scalar::I64), a) => {
                let fits = |value: &i64| *ty == Scalar::I64 || i32::try_from(*value).is_ok();
                Self::from(&**a).as_constant().filter(fits).map(Self::constant)
            }
            Expr::Binary(op, a, b) => {
                let (a, b) = (Self::from(&**a), Self::from(&**b));
                let opaque = || Self::atom(Expr::binary(*op, a.to_expr(), b.to_expr()));
                Some(Self::of_binary(*op, &a, &b).unwrap_or_else(opaque))
            }
            Expr::Select(condition, a, b) => {
                Self::from(&**condition).as_constant().map(|holds| Self::from(&**if holds != 0 { a } else { b }))
            }
            Expr::Call(super::Function::Abs, arguments) if arguments.len() == 1 => {
                Self::from(&arguments[0]).as_constant().map(|value| Self::constant(value.abs()))
            }
            Expr::Index(base, indices) => {
                Some(Self::atom(Expr::Index(base.clone(), indices.iter().map(Expr::simplified).collect())))
            }
            _ => None,
        };
        simplified.unwrap_or_else(|| Self::atom(expr.clone()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn n() -> Expr {
        Expr::name("N")
    }

    #[test]
    fn equal_polynomials_get_equal_trees() {
        let square = (n() + 1.into()) * (n() - 1.into());
        assert_eq!(square.simplified(), (n() * n() - 1.into()).simplified());
        assert_eq!(square.simplified().to_string(), "N * N - 1");
    }

    #[test]
    fn floor_division_takes_out_what_divides() {
        assert_eq!((n() * 4.into() - 3.into()).floor_div(2.into()).simplified().to_string(), "2 * N - 2");
        assert_eq!((n() + 4.into()).floor_div(2.into()).simplified().to_string(), "N // 2 + 2");
    }

    #[test]
    fn overflow_is_left_alone() {
        let huge = Expr::Int(i64::MAX) * Expr::Int(2);
        assert_eq!(huge.simplified(), huge);
    }
}
