//! What is known at a point of a program, and whether it can all be true.
//!
//! A condition here is made of `and`, `or`, `not` and comparisons of integers. Any other part is only known to equal
//! itself.

use crate::Expr;
use crate::affine::Constraints;
use crate::expr::polynomial::Polynomial;
use crate::expr::{BinaryOp, UnaryOp};

/// The most disjunctions that one question splits on. The latest ones are taken, and the rest ignored.
const MOST_SPLITS: usize = 10;

pub fn at_most(a: Expr, b: Expr) -> Expr {
    Expr::binary(BinaryOp::Le, a, b)
}

pub fn less(a: Expr, b: Expr) -> Expr {
    Expr::binary(BinaryOp::Lt, a, b)
}

pub fn equal(a: Expr, b: Expr) -> Expr {
    Expr::binary(BinaryOp::Eq, a, b)
}

pub fn both(a: Expr, b: Expr) -> Expr {
    Expr::binary(BinaryOp::And, a, b)
}

pub fn either(a: Expr, b: Expr) -> Expr {
    Expr::binary(BinaryOp::Or, a, b)
}

pub fn not(condition: Expr) -> Expr {
    Expr::unary(UnaryOp::Not, condition)
}

/// `(a, rest)` such that `expr` is `a × name + rest`, where `rest` does not mention the name.
pub fn linear_in(expr: &Expr, name: &str) -> Option<(i64, Expr)> {
    expr.linear_in(name)
}

#[derive(Clone, Default)]
pub struct Facts {
    linear: Constraints<Expr>,
    opaque: Vec<(Expr, bool)>,
    /// Of each pair, one condition has the given truth.
    choices: Vec<([Expr; 2], bool)>,
    /// The minima, maxima, quotients and remainders whose meaning is among the facts.
    defined: Vec<Expr>,
    contradictory: bool,
}

impl Facts {
    #[must_use]
    pub fn with(&self, condition: &Expr, truth: bool) -> Self {
        let mut facts = self.clone();
        facts.assume(condition, truth);
        facts
    }

    pub fn assume(&mut self, condition: &Expr, truth: bool) {
        use BinaryOp::{And, Eq, Ge, Gt, Le, Lt, Ne, Or};
        match condition {
            Expr::Bool(value) => self.contradictory |= *value != truth,
            Expr::Unary(UnaryOp::Not, inner) => self.assume(inner, !truth),
            Expr::Binary(op @ (And | Or), a, b) if (*op == And) == truth => {
                self.assume(a, truth);
                self.assume(b, truth);
            }
            Expr::Binary(And | Or, a, b) => self.choose([(**a).clone(), (**b).clone()], truth),
            Expr::Binary(op @ (Eq | Ne), a, b) if (*op == Ne) == truth => {
                let (a, b) = ((**a).clone(), (**b).clone());
                self.choose([less(a.clone(), b.clone()), less(b, a)], true);
            }
            Expr::Binary(op, a, b) if op.is_comparison() => {
                let (a, b) = (self.polynomial(a), self.polynomial(b));
                match (op, truth) {
                    (Lt, true) | (Ge, false) => self.linear.less(&a, &b),
                    (Le, true) | (Gt, false) => self.linear.at_most(&a, &b),
                    (Gt, true) | (Le, false) => self.linear.less(&b, &a),
                    (Ge, true) | (Lt, false) => self.linear.at_most(&b, &a),
                    _ => self.linear.equal(&a, &b),
                }
            }
            other => {
                self.contradictory |= self.opaque.iter().any(|(known, was)| known == other && *was != truth);
                self.opaque.push((other.clone(), truth));
            }
        }
    }

    fn choose(&mut self, sides: [Expr; 2], truth: bool) {
        let choice = (sides, truth);
        if !self.choices.contains(&choice) {
            self.choices.push(choice);
        }
    }

    /// `false` only if the facts contradict one another.
    pub fn may_hold(&self) -> bool {
        self.may_hold_within(MOST_SPLITS)
    }

    pub fn proves(&self, condition: &Expr) -> bool {
        !self.with(condition, false).may_hold()
    }

    fn may_hold_within(&self, splits: usize) -> bool {
        if self.contradictory || !self.linear.may_hold() {
            return false;
        }
        if splits == 0 || self.choices.is_empty() {
            return true;
        }
        let mut rest = self.clone();
        rest.choices
            .pop()
            .is_none_or(|(sides, truth)| sides.iter().any(|side| rest.with(side, truth).may_hold_within(splits - 1)))
    }

    fn polynomial(&mut self, expr: &Expr) -> Polynomial<Expr> {
        let polynomial = Polynomial::from(expr);
        polynomial.terms().flat_map(|(atoms, _)| atoms).for_each(|atom| self.define(atom));
        polynomial
    }

    fn define(&mut self, atom: &Expr) {
        use BinaryOp::{FloorDiv, Max, Min, Mod};
        let Expr::Binary(op @ (Min | Max | FloorDiv | Mod), a, b) = atom else { return };
        if self.defined.contains(atom) {
            return;
        }
        self.defined.push(atom.clone());
        let (a, b, atom) = ((**a).clone(), (**b).clone(), atom.clone());
        let meaning = match op {
            Min | Max => {
                let ordered = |x: &Expr, y: &Expr| {
                    Expr::binary(if *op == Min { BinaryOp::Le } else { BinaryOp::Ge }, x.clone(), y.clone())
                };
                self.choices.insert(0, ([ordered(&a, &atom), ordered(&b, &atom)], true));
                both(ordered(&atom, &a), ordered(&atom, &b))
            }
            Mod if b.as_int().is_none() => {
                either(at_most(b.clone(), Expr::Int(0)), both(at_most(Expr::Int(0), atom.clone()), less(atom, b)))
            }
            _ if b.as_int().is_none_or(|divisor| divisor <= 0) => return,
            FloorDiv => both(at_most(atom.clone() * b.clone(), a.clone()), less(a, (atom + Expr::Int(1)) * b)),
            _ => equal(atom, a.clone() - a.floor_div(b.clone()) * b),
        };
        self.assume(&meaning, true);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::parse::{expression, symbolic};

    fn given(conditions: &[&str]) -> Facts {
        conditions.iter().fold(Facts::default(), |facts, text| facts.with(&expression(text).unwrap(), true))
    }

    #[test]
    fn disjunctions_are_split() {
        assert!(!given(&["i != j", "i <= j", "j <= i"]).may_hold());
        assert!(!given(&["p or q", "not p", "not q"]).may_hold());
        assert!(given(&["p or q", "not p"]).may_hold());
    }

    #[test]
    fn minima_and_remainders_have_their_meaning() {
        let is_even = equal(symbolic("Mod(i, 2)").unwrap(), Expr::Int(0));
        assert!(given(&["i == 2 * k"]).proves(&is_even));
        assert!(!given(&["i == 3 * k"]).proves(&is_even));
        assert!(given(&["i < min(a, b)"]).proves(&expression("i < b").unwrap()));
        assert!(given(&["i < a", "i < b"]).proves(&expression("i < min(a, b)").unwrap()));
        assert!(!given(&["i < max(a, b)"]).proves(&expression("i < b").unwrap()));
    }
}
