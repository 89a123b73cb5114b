//! Splits a loop at the one trip that the others depend on.
//!
//! In Floyd and Warshall's algorithm every row reads row `k`, which trip `k` writes. The trips before that one are
//! independent of each other, and so are those after it.

use super::counted::Counted;
use super::effects::{Access, is_invariant, primed};
use super::plan::Candidate;
use crate::simplify::steps::{Escapes, Step, into_steps};
use offlow_core::dependence::{Facts, at_most, both, linear_in, not};
use offlow_core::expr::BinaryOp;
use offlow_core::graph::Region;
use offlow_core::{Expr, Name};

/// The body is written three times, so it must be short.
const MOST_ACCESSES: usize = 40;

impl Candidate<'_> {
    pub fn split_at_pivot(&self, label: &Name, counted: &Counted, body: &Region) -> Option<Vec<Step>> {
        let effects = self.effects;
        let is_short = effects.changed.values().map(Vec::len).sum::<usize>() <= MOST_ACCESSES;
        let is_fixed = self.is_fixed(&counted.start) && self.is_fixed(&counted.limit);
        if !is_short || !is_fixed || !counted.is_unit_upwards() || Escapes::of(body).any() {
            return None;
        }
        let is_obstacle = |name: &&Name| **name != counted.variable && self.sharing(name).is_err();
        let obstacles: Vec<_> = effects.changed.keys().filter(is_obstacle).collect();
        let is_reached = |pivot: &Expr| {
            both(at_most(counted.start.clone(), pivot.clone()), at_most(pivot.clone(), counted.limit.clone()))
        };
        let clears = |pivot: &Expr, name: &Name| {
            !effects.may_conflict(name, &|first, _| {
                let Some(counter) = first.counters().next() else { return vec![Expr::Bool(false)] };
                let (early, late) = (counter.value(), primed(&counter.value()));
                let straddles = both(at_most(early, pivot.clone()), at_most(pivot.clone(), late));
                vec![counter.precedes_primed(), not(straddles)]
            })
        };
        let pivot = (self.pivots(obstacles.first()?))
            .filter(|pivot| Facts::default().with(&is_reached(pivot), true).may_hold())
            .find(|pivot| obstacles.iter().all(|name| !self.is_scalar(name) && clears(pivot, name)))?;
        if self.is_needed_later(&counted.variable) {
            return None;
        }
        let Counted { variable, start, limit, .. } = counted.clone();
        let part = |role: &str, start: Expr, limit: Expr| {
            let trips = Counted::upwards(variable.clone(), start.simplified(), limit.simplified());
            let may_run = Facts::default().with(&trips.runs(), true).may_hold();
            may_run.then(|| trips.into_step(format!("{label}_{role}").into(), into_steps(body.clone())))
        };
        let is_reached = is_reached(&pivot);
        let own_trip = [Step::Set(variable.clone(), pivot.clone())].into_iter().chain(into_steps(body.clone()));
        let before =
            part("before", start.clone(), Expr::binary(BinaryOp::Min, limit.clone(), pivot.clone() - Expr::Int(1)));
        let after = part("after", Expr::binary(BinaryOp::Max, start, pivot + Expr::Int(1)), limit);
        Some(
            [before, Some(Step::only_if(&format!("{label}_pivot"), is_reached, own_trip.collect())), after]
                .into_iter()
                .flatten()
                .collect(),
        )
    }

    /// The trips on which a write's subscript meets a fixed subscript of a read.
    fn pivots(&self, name: &Name) -> impl Iterator<Item = Expr> {
        let accesses = self.effects.accesses(name);
        let meeting = move |write: &Access, read: &Access, dimension: usize| {
            let (factor, rest) = linear_in(write.index(dimension)?, &write.counters().next()?.name)?;
            Some((read.index(dimension)?.clone() - rest).simplified())
                .filter(|trip| factor == 1 && is_invariant(trip) && self.is_fixed(trip))
        };
        let pairs = accesses
            .iter()
            .filter(|write| write.writes())
            .flat_map(move |write| accesses.iter().map(move |read| (write, read)));
        pairs.flat_map(move |(write, read)| {
            (0..write.ranges.len()).filter_map(move |dimension| meeting(write, read, dimension))
        })
    }
}
