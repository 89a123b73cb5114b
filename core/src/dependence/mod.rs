//! The one dependence test: can two accesses touch the same element, and how far apart are their iterations then?
//!
//! The graph passes, validation, the kernel language and the loop form each describe an access as a [`Footprint`], and
//! ask their questions of a [`Meeting`]. Every answer errs towards a dependence: "no" is a proof, and "perhaps" is not.

mod facts;

pub use facts::{Facts, at_most, both, either, equal, less, linear_in, not};

use crate::expr::polynomial::Polynomial;
use crate::{Expr, Name, Range};
use std::collections::BTreeSet;

/// A distance beyond this counts as unbounded.
const LONGEST_DISTANCE: i64 = 16;

/// The elements that an access touches, in terms of the counters of the loops around it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Footprint {
    /// The first and the last index in each dimension. With no ranges, it may touch any element.
    pub ranges: Vec<[Expr; 2]>,
    /// What holds whenever the access is made.
    pub conditions: Vec<Expr>,
}

impl Footprint {
    pub fn of_element(subscripts: impl IntoIterator<Item = Expr>, conditions: Vec<Expr>) -> Self {
        Self { ranges: subscripts.into_iter().map(|index| [index.clone(), index]).collect(), conditions }
    }
}

/// That `value` is a point of the range. `steps` names the number of steps to it. A range whose step is not a constant,
/// or that has tiles, says nothing.
pub fn is_point_of(value: &Expr, range: &Range, steps: Name) -> Expr {
    let Some(step) = range.step.as_int().filter(|_| range.tile == Expr::Int(1)) else { return Expr::Bool(true) };
    if range.start == range.end {
        return equal(value.clone(), range.start.clone());
    }
    let (least, most) = if step < 0 { (&range.end, &range.start) } else { (&range.start, &range.end) };
    let is_between = both(at_most(least.clone(), value.clone()), at_most(value.clone(), most.clone()));
    let is_on_step = equal(value.clone(), range.start.clone() + Expr::Name(steps) * Expr::Int(step));
    if step.abs() == 1 { is_between } else { both(is_between, is_on_step) }
}

/// The bounds of a difference. `None` is no bound.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Distance {
    pub least: Option<i64>,
    pub most: Option<i64>,
}

impl Distance {
    pub fn constant(self) -> Option<i64> {
        self.least.filter(|_| self.least == self.most)
    }
}

/// All that is true when two accesses touch one element. The second speaks of the names that vary with a prime.
#[derive(Clone)]
pub struct Meeting<'a> {
    facts: Facts,
    /// Whether a name may have another value at each of the two.
    varies: &'a dyn Fn(&Name) -> bool,
}

impl<'a> Meeting<'a> {
    pub fn of(first: &Footprint, second: &Footprint, varies: &'a dyn Fn(&Name) -> bool) -> Self {
        let mut meeting = Self { facts: Facts::default(), varies };
        first.conditions.iter().for_each(|condition| meeting.assume(condition));
        second.conditions.iter().for_each(|condition| meeting.assume(&meeting.at_second(condition)));
        for (own, other) in first.ranges.iter().zip(&second.ranges) {
            let [low, high] = other.each_ref().map(|end| meeting.at_second(end));
            if own[0] == own[1] && low == high {
                meeting.assume_same_index(&own[0], &low);
            } else {
                meeting.assume_overlap(own, &[low, high]);
            }
        }
        meeting
    }

    /// The expression's value at the second access.
    pub fn at_second(&self, expr: &Expr) -> Expr {
        let mut primed = expr.clone();
        primed.substitute(&|name| (self.varies)(name).then(|| Expr::name(format!("{name}'"))));
        primed
    }

    pub fn assume(&mut self, condition: &Expr) {
        self.facts.assume(condition, true);
    }

    /// Assumes that one value at the first access equals another at the second.
    pub fn assume_same(&mut self, at_first: &Expr, at_second: &Expr) {
        self.assume(&equal(at_first.clone(), self.at_second(at_second)));
    }

    #[must_use]
    pub fn given(&self, condition: &Expr) -> Self {
        Self { facts: self.facts.with(condition, true), varies: self.varies }
    }

    pub fn may_happen(&self) -> bool {
        self.facts.may_hold()
    }

    /// Whether one value at the first access may be below another at the second.
    pub fn may_rise(&self, at_first: &Expr, at_second: &Expr) -> bool {
        self.given(&less(at_first.clone(), self.at_second(at_second))).may_happen()
    }

    pub fn may_fall(&self, at_first: &Expr, at_second: &Expr) -> bool {
        self.given(&less(self.at_second(at_second), at_first.clone())).may_happen()
    }

    pub fn may_differ(&self, at_first: &Expr, at_second: &Expr) -> bool {
        self.may_rise(at_first, at_second) || self.may_fall(at_first, at_second)
    }

    /// By how much a value at the second access exceeds one at the first.
    pub fn distance(&self, at_first: &Expr, at_second: &Expr) -> Distance {
        let (earlier, later) = (at_first.clone(), self.at_second(at_second));
        let least = self.least(&(later.clone() - earlier.clone()));
        Distance { least, most: self.least(&(earlier - later)).map(|least| -least) }
    }

    /// The lower bound of that alone.
    pub fn least_distance(&self, at_first: &Expr, at_second: &Expr) -> Option<i64> {
        self.least(&(self.at_second(at_second) - at_first.clone()))
    }

    fn least(&self, value: &Expr) -> Option<i64> {
        let is_bound = |bound: i64| self.facts.proves(&at_most(bound.into(), value.clone()));
        let bounds: Vec<_> = (-LONGEST_DISTANCE..=LONGEST_DISTANCE).collect();
        is_bound(-LONGEST_DISTANCE).then(|| bounds[bounds.partition_point(|bound| is_bound(*bound)) - 1])
    }

    /// Two flat indices such as `i * N + j` are equal only if their rows are, provided that `j` moves by less than `N`.
    fn assume_same_index(&mut self, a: &Expr, b: &Expr) {
        self.assume(&equal(a.clone(), b.clone()));
        for length in self.row_lengths(a) {
            let [(row, column), (other_row, other_column)] = [a, b].map(|index| row_and_column(index, &length));
            let are_near = |x: &Expr, y: &Expr| self.facts.proves(&less(x.clone(), y.clone() + length.clone()));
            if are_near(&column, &other_column) && are_near(&other_column, &column) {
                self.assume_same_index(&column, &other_column);
                return self.assume_same_index(&row, &other_row);
            }
        }
    }

    fn assume_overlap(&mut self, [low, high]: &[Expr; 2], [other_low, other_high]: &[Expr; 2]) {
        for (a, b) in [(low, other_high), (other_low, high), (low, high), (other_low, other_high)] {
            if a != b {
                self.assume(&self.row_order(a, b).unwrap_or(Expr::Bool(true)));
                self.assume(&at_most(a.clone(), b.clone()));
            }
        }
    }

    /// What `a <= b` says of the rows of two flat indices, if their columns are known to lie within a row.
    fn row_order(&self, a: &Expr, b: &Expr) -> Option<Expr> {
        let length = self.row_lengths(a).pop_first()?;
        let row = |index: &Expr| {
            let (row, column) = row_and_column(index, &length);
            self.facts.proves(&both(at_most(0.into(), column.clone()), less(column, length.clone()))).then_some(row)
        };
        Some(at_most(row(a)?, row(b)?))
    }

    /// The fixed factors that something which varies is multiplied by.
    fn row_lengths(&self, index: &Expr) -> BTreeSet<Expr> {
        let is_fixed = |atom: &&Expr| !atom.names().into_iter().any(|name| name.ends_with('\'') || (self.varies)(name));
        let polynomial = Polynomial::from(index);
        let mixed = polynomial.terms().filter(|(atoms, _)| !atoms.iter().all(|atom| is_fixed(&atom)));
        mixed.flat_map(|(atoms, _)| atoms.iter().filter(is_fixed).cloned()).collect()
    }
}

fn row_and_column(index: &Expr, length: &Expr) -> (Expr, Expr) {
    let (row, column) = Polynomial::from(index).divide(&Polynomial::atom(length.clone()));
    (row.to_expr(), column.to_expr())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::parse::expression;

    fn meeting(first: &str, second: &str) -> Meeting<'static> {
        let bounds = ["0 <= i", "i < N", "0 <= j", "j < M"].map(|text| expression(text).unwrap());
        let [first, second] = [first, second]
            .map(|text| Footprint::of_element(text.split(", ").map(|it| expression(it).unwrap()), bounds.to_vec()));
        Meeting::of(&first, &second, &|name| name == "i" || name == "j")
    }

    #[test]
    fn distances_are_found_where_they_are_bounded() {
        let [i, j] = ["i", "j"].map(Expr::name);
        let stencil = meeting("i, j", "i - 2, j + 1");
        assert_eq!([stencil.distance(&i, &i).constant(), stencil.distance(&j, &j).constant()], [Some(2), Some(-1)]);
        assert_eq!(meeting("i, j", "i, 0").distance(&j, &j), Distance { least: Some(0), most: None });
        assert!(!meeting("2 * i", "2 * i + 1").may_happen());
    }

    #[test]
    fn flat_indices_are_taken_apart() {
        let i = Expr::name("i");
        assert!(!meeting("i * M + j", "i * M + j").may_differ(&i, &i));
        assert!(meeting("i * N + j", "i * N + j").may_differ(&i, &i));
    }
}
