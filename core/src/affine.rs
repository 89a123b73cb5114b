//! What the [dependence test](crate::dependence) rests on: can a set of linear constraints hold over the integers?
//!
//! It eliminates equalities exactly where it can, and variables by Fourier-Motzkin with integer tightening. The answer
//! errs on one side only: "no" is a proof, and "perhaps" may be wrong. A product of atoms counts as one more unknown.

use crate::expr::polynomial::Polynomial;
use std::collections::BTreeMap;

/// Beyond this many inequalities the answer is "perhaps".
const MOST_ROWS: usize = 400;

/// The constant, then one coefficient for each unknown. Missing ones are zero.
type Row = Vec<i128>;

#[derive(Clone, Debug)]
pub struct Constraints<Atom> {
    columns: BTreeMap<Vec<Atom>, usize>,
    zeros: Vec<Row>,
    non_negatives: Vec<Row>,
}

impl<Atom> Default for Constraints<Atom> {
    fn default() -> Self {
        Self { columns: BTreeMap::new(), zeros: vec![], non_negatives: vec![] }
    }
}

impl<Atom: Ord + Clone> Constraints<Atom> {
    /// Requires `a == b`.
    pub fn equal(&mut self, a: &Polynomial<Atom>, b: &Polynomial<Atom>) {
        let row = self.difference(a, b);
        self.zeros.push(row);
    }

    /// Requires `a <= b`.
    pub fn at_most(&mut self, a: &Polynomial<Atom>, b: &Polynomial<Atom>) {
        let row = self.difference(b, a);
        self.non_negatives.push(row);
    }

    /// Requires `a < b`.
    pub fn less(&mut self, a: &Polynomial<Atom>, b: &Polynomial<Atom>) {
        let mut row = self.difference(b, a);
        row[0] -= 1;
        self.non_negatives.push(row);
    }

    /// Whether `a <= b` wherever the constraints hold.
    pub fn proves_at_most(&self, a: &Polynomial<Atom>, b: &Polynomial<Atom>) -> bool {
        let mut contrary = self.clone();
        contrary.less(b, a);
        !contrary.may_hold()
    }

    /// `false` only if no integers satisfy every constraint.
    pub fn may_hold(&self) -> bool {
        let width = self.columns.len() + 1;
        let padded = |rows: &[Row]| -> Vec<Row> {
            rows.iter().map(|row| row.iter().copied().chain(std::iter::repeat(0)).take(width).collect()).collect()
        };
        solvable(padded(&self.zeros), padded(&self.non_negatives)).unwrap_or(true)
    }

    fn difference(&mut self, a: &Polynomial<Atom>, b: &Polynomial<Atom>) -> Row {
        let mut row = vec![0];
        for (sign, (atoms, coefficient)) in a.terms().map(|term| (1, term)).chain(b.terms().map(|term| (-1, term))) {
            let next = self.columns.len() + 1;
            let column = if atoms.is_empty() { 0 } else { *self.columns.entry(atoms.to_vec()).or_insert(next) };
            row.resize(row.len().max(column + 1), 0);
            row[column] += sign * i128::from(coefficient);
        }
        row
    }
}

fn divisor_of(row: &Row) -> i128 {
    fn gcd(a: i128, b: i128) -> i128 {
        if b == 0 { a } else { gcd(b, a % b) }
    }
    row[1..].iter().fold(0, |divisor, coefficient| gcd(coefficient.abs(), divisor))
}

/// `p × a + q × b`
fn combine(p: i128, a: &Row, q: i128, b: &Row) -> Option<Row> {
    a.iter().zip(b).map(|(a, b)| p.checked_mul(*a)?.checked_add(q.checked_mul(*b)?)).collect()
}

/// `None` when the numbers or the rows grow too large to tell.
fn solvable(mut zeros: Vec<Row>, mut rows: Vec<Row>) -> Option<bool> {
    while let Some(mut equation) = zeros.pop() {
        let divisor = divisor_of(&equation);
        if divisor == 0 && equation[0] == 0 {
            continue;
        }
        if divisor == 0 || equation[0] % divisor != 0 {
            return Some(false);
        }
        equation.iter_mut().for_each(|value| *value /= divisor);
        let column = (1..equation.len()).filter(|&c| equation[c] != 0).min_by_key(|&c| equation[c].abs())?;
        let pivot = equation[column];
        for row in zeros.iter_mut().chain(&mut rows).filter(|row| row[column] != 0) {
            *row = combine(pivot.abs(), row, -pivot.signum() * row[column], &equation)?;
        }
    }
    loop {
        rows = tightened(rows);
        if rows.iter().any(|row| divisor_of(row) == 0) {
            return Some(false);
        }
        let Some(width) = rows.first().map(Vec::len) else { return Some(true) };
        let count = |column: usize, sign: i128| rows.iter().filter(|row| row[column].signum() == sign).count();
        let used = (1..width).filter(|&column| count(column, 0) < rows.len());
        let column = used.min_by_key(|&column| count(column, 1) * count(column, -1))?;
        let (bounds, mut rest): (Vec<Row>, Vec<Row>) = rows.into_iter().partition(|row| row[column] != 0);
        for lower in bounds.iter().filter(|row| row[column] > 0) {
            for upper in bounds.iter().filter(|row| row[column] < 0) {
                rest.push(combine(-upper[column], lower, lower[column], upper)?);
            }
        }
        if rest.len() > MOST_ROWS {
            return None;
        }
        rows = rest;
    }
}

/// Rounds each bound to the integers, and drops those that always hold or that a parallel one implies.
fn tightened(rows: Vec<Row>) -> Vec<Row> {
    let mut tightest: BTreeMap<Row, i128> = BTreeMap::new();
    for row in rows {
        let divisor = divisor_of(&row);
        if divisor != 0 || row[0] < 0 {
            let divisor = divisor.max(1);
            let constant = row[0].div_euclid(divisor);
            let bound = tightest.entry(row[1..].iter().map(|value| value / divisor).collect()).or_insert(constant);
            *bound = constant.min(*bound);
        }
    }
    tightest.into_iter().map(|(coefficients, constant)| [vec![constant], coefficients].concat()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn linear(constant: i64, x: i64, y: i64) -> Polynomial<char> {
        let with_x = Polynomial::constant(constant).plus_scaled(x, &Polynomial::atom('x')).unwrap();
        with_x.plus_scaled(y, &Polynomial::atom('y')).unwrap()
    }

    #[test]
    fn never_denies_a_solution_that_enumeration_finds() {
        let zero = Polynomial::constant(0);
        let mut denied = 0;
        for code in 0..7_i64.pow(4) {
            let [a, b, c, d] = [0, 1, 2, 3].map(|digit| code / 7_i64.pow(digit) % 7 - 3);
            let mut constraints = Constraints::default();
            for unknown in [linear(0, 1, 0), linear(0, 0, 1)] {
                constraints.at_most(&zero, &unknown);
                constraints.less(&unknown, &Polynomial::constant(4));
            }
            constraints.equal(&linear(c, a, b), &zero);
            constraints.less(&linear(0, 1, 0), &linear(d, 0, 1));
            let exists = (0..4).any(|x| (0..4).any(|y| a * x + b * y + c == 0 && x < y + d));
            assert!(constraints.may_hold() || !exists, "{a}x + {b}y + {c} = 0 with x < y + {d}");
            denied += usize::from(!constraints.may_hold());
        }
        assert!(denied > 1000, "only {denied} systems were refuted");
    }
}
