//! Skews a nest in which every loop is sequential, so that all but the outermost become parallel.
//!
//! The new outer loop counts *fronts*: the points where a weighted sum of the old variables is the same. The weights
//! are the smallest for which every dependence leads to a later front.

use super::counted::Counted;
use super::effects::{Access, primed};
use super::plan::Candidate;
use crate::simplify::steps::{Escapes, Step, chain, into_steps, is_empty_state};
use offlow_core::dependence::{at_most, both, equal};
use offlow_core::expr::BinaryOp;
use offlow_core::graph::{Block, BlockKind, Loop, Region};
use offlow_core::{Expr, Name, Scalar, Sdfg};

const LARGEST_WEIGHT: i64 = 4;
const DEEPEST: usize = 4;

/// The loops of a nest, outermost first, each with its weight. The innermost has the weight 1.
pub struct Wavefront(Vec<(Counted, i64)>);

impl Candidate<'_> {
    pub fn wavefront(&self, outermost: &Loop) -> Option<Wavefront> {
        let effects = self.effects;
        let nest: Vec<_> = std::iter::successors(Some(outermost), |around| only_loop(&around.body)).collect();
        let depth = nest.len();
        if !(2..=DEEPEST).contains(&depth) || nest.iter().any(|repeated| Escapes::of(&repeated.body).any()) {
            return None;
        }
        // Every loop is counted exactly if each write but those of the variables lies within all of the first sites.
        let loops: Vec<_> = effects.sites.get(..depth)?.iter().map(|site| site.counted.clone()).collect();
        let is_variable = |name: &Name| loops.iter().any(|counted| counted.variable == *name);
        let is_inside =
            |access: &Access| access.counters().take(depth).map(|counter| counter.site).eq((0..depth).map(Some));
        if !loops.iter().all(|counted| {
            counted.stride == Expr::Int(1) && self.is_fixed(&counted.start) && self.is_fixed(&counted.limit)
        }) {
            return None;
        }
        let mut shared = vec![];
        for (name, accesses) in &effects.changed {
            if !is_variable(name) && !accesses.iter().all(is_inside) {
                return None;
            }
            if !self.is_scalar(name) {
                shared.push(name);
            } else if self.is_needed_later(name)
                || !is_variable(name) && effects.has_flow(name, self.sdfg, &|_| Some(depth), &Expr::Bool(true))
            {
                return None;
            }
        }
        // A parallel loop in the nest is worth more than fronts, which start and end short.
        if !(0..depth).all(|level| shared.iter().any(|name| effects.is_carried(name, level))) {
            return None;
        }
        let weights = all_weights(depth).into_iter().find(|weights| {
            let is_broken =
                |name: &Name, level: usize| effects.may_conflict(name, &|first, _| not_later(first, level, weights));
            (0..depth).all(|level| !shared.iter().any(|name| is_broken(name, level)))
        })?;
        Some(Wavefront(loops.into_iter().zip(weights).collect()))
    }
}

/// That the primed access comes later by the loop at `level`, and yet not on a later front.
fn not_later(access: &Access, level: usize, weights: &[i64]) -> Vec<Expr> {
    let terms = access.counters().zip(weights).map(|(counter, weight)| counter.value() * Expr::Int(*weight));
    let front = terms.fold(Expr::Int(0), |sum, term| sum + term);
    let same = access.counters().take(level).map(|outer| equal(outer.value(), primed(&outer.value())));
    let later = access.counters().nth(level).map(|counter| counter.precedes_primed());
    same.chain(later).chain([at_most(primed(&front), front)]).collect()
}

/// Those that give the fewest fronts come first.
fn all_weights(depth: usize) -> Vec<Vec<i64>> {
    let mut all = vec![vec![1]];
    for _ in 1..depth {
        all = all
            .iter()
            .flat_map(|inner| (1..=LARGEST_WEIGHT).map(move |weight| [&[weight], inner.as_slice()].concat()))
            .collect();
    }
    all.sort_by_key(|weights| weights.iter().sum::<i64>());
    all
}

fn only_loop(region: &Region) -> Option<&Loop> {
    let order = chain(region)
        .filter(|order| order.iter().all(|(_, jump)| jump.is_none_or(|jump| jump.assignments.is_empty())))?;
    let mut blocks = order.into_iter().map(|(id, _)| &region.blocks[id]).filter(|block| !is_empty_state(block));
    match (blocks.next(), blocks.next()) {
        (Some(Block { kind: BlockKind::Loop(inner), .. }), None) => Some(inner),
        _ => None,
    }
}

impl Wavefront {
    /// A loop over fronts, around all the old loops but the innermost, whose variable follows from theirs.
    pub fn skew(mut self, label: &Name, outermost: &Loop, sdfg: &mut Sdfg) -> Option<Step> {
        let body = std::iter::successors(Some(outermost), |around| only_loop(&around.body)).last()?.body.clone();
        let front = sdfg.fresh_name("front");
        sdfg.symbols.insert(front.clone(), Scalar::I64.into());
        let weighted = |loops: &[(Counted, i64)], part: fn(&Counted) -> Expr| {
            let terms = loops.iter().map(|(counted, weight)| counted.oriented(part(counted)) * Expr::Int(*weight));
            terms.fold(Expr::Int(0), |sum, term| sum + term).simplified()
        };
        let (first, last) =
            (weighted(&self.0, |counted| counted.start.clone()), weighted(&self.0, |counted| counted.limit.clone()));
        let (innermost, _) = self.0.pop()?;
        let rest = Expr::Name(front.clone()) - weighted(&self.0, |counted| Expr::Name(counted.variable.clone()));
        let (own, range) = (Expr::Name(innermost.variable.clone()), innermost.range());
        let is_in_range = both(at_most(range.start, own.clone()), at_most(own, range.end));
        let mut steps = vec![
            Step::Set(innermost.variable.clone(), innermost.oriented(rest).simplified()),
            Step::only_if("on_front", is_in_range, into_steps(body)),
        ];
        for (counted, weight) in self.0.into_iter().rev() {
            // Only the values with which the other loops can still reach the front.
            let [low, high] = [&counted.start, &counted.limit].map(|bound| counted.oriented(bound.clone()));
            let steps_from = |distance: Expr| distance.floor_div(Expr::Int(weight));
            let start = Expr::binary(
                BinaryOp::Max,
                low.clone(),
                high.clone() - steps_from(last.clone() - Expr::Name(front.clone())),
            );
            let limit = Expr::binary(BinaryOp::Min, high, low + steps_from(Expr::Name(front.clone()) - first.clone()));
            let [start, limit] = [start, limit].map(|bound| counted.oriented(bound).simplified());
            let label = format!("{label}_{}", counted.variable).into();
            steps = vec![Counted { start, limit, ..counted }.into_step(label, steps)];
        }
        Some(Counted::upwards(front, first, last).into_step(format!("{label}_fronts").into(), steps))
    }
}
