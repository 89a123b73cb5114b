//! Runs a loop that updates an array from one of its rows and columns at a time as a blocked algorithm.
//!
//! ```text
//! for k                                          for panel
//!     map i, j                                       a block for each run of far positions, in shared memory
//!         A[i, j] = f(A[i, j],           =>              for k: the step, on the near positions and its own
//!                     A[i, k], A[k, j])                      column[k, i], row[k, j] = A[i, k], A[k, j]
//!                                                    map far i, far j
//!                                                        for k: A[i, j] = f(A[i, j], column[k, i], row[k, j])
//! ```
//!
//! Needs each subscript of a written array to follow either the step, as a *pivot* does, or an axis ([`positions`]). Those
//! of a panel's pivots are *near*, and the rest *far*. The iterations whose positions all lie in a set that includes the
//! near ones then depend on no others. So the [`border`] needs no barrier across the grid, and the [`bulk`] no barrier at
//! all. Every element sees the same values in the same order as before.
//!
//! Elimination, substitution and shortest paths have this form, and [`panels`](super::panels) brings others to it.

mod border;
mod bulk;
mod positions;

use super::flat_step::FlatStep;
use crate::analysis::Scope;
use crate::edit::each_list;
use crate::ir::{Axis, Expr, For, Map, Program, Stmt};
use crate::schedule::{hull, split};
use crate::{Context, Pass, Rewrite};
use positions::Positions;
use std::slice::from_ref;

/// Near positions, for steps over one axis and over two. Narrower panels follow if these do not fit.
const WIDTHS: [i64; 2] = [64, 32];
/// A shorter loop gains less than the launches of its panels cost.
const FEWEST_STEPS: f64 = 192.0;

pub const PASS: Pass = Pass { name: "pivots", run: |program, context| replace_long_loops(program, context, in_panels) };

/// Replaces each host loop that has enough steps for panels with its blocked form, if it has one.
pub fn replace_long_loops(
    program: &mut Program,
    context: &mut Context,
    blocked: fn(&mut Program, &mut Context, &Scope, &For) -> Option<For>,
) {
    each_list(program, &mut |program, site, list| {
        for stmt in list.iter_mut().filter(|_| !site.in_map) {
            if let Stmt::For(repeated) = stmt
                && context.strategy.panel.map_or(site.scope.trips(&repeated.axis) >= FEWEST_STEPS, |width| width > 0)
                && let Some(panels) = blocked(program, context, &site.scope, repeated)
            {
                *repeated = panels;
            }
        }
    });
}

pub fn in_panels(program: &mut Program, context: &mut Context, scope: &Scope, repeated: &For) -> Option<For> {
    let mut step = FlatStep::of(program, repeated)?;
    let positions = Positions::of(program, &mut step, repeated.axis.var)?;
    let widest = context.strategy.panel.map_or(WIDTHS[positions.depth - 1], i64::from);
    let (steps, panels) = [widest, widest / 2, widest / 4].into_iter().find_map(|width| {
        let steps = Some(width - (positions.pivots.end() - positions.pivots.start())).filter(|steps| *steps > 1)?;
        let panels = split(program, &repeated.axis, steps);
        let panel = Panel::new(scope.bounded_by(&panels.tiles), &step, &positions, panels.points(), (steps, width))?;
        let (history, bulk) = bulk::bulk(program, &panel, context.strict_fp)?;
        let (border, corner) = border::border(program, &panel, &history, context.strict_fp, &repeated.origin)?;
        let declarations = history.iter().map(|record| Stmt::Declare(record.buffer)).collect();
        Some((
            steps,
            For::new(panels.tiles, [declarations, border, vec![bulk], corner].concat(), repeated.origin.clone()),
        ))
    })?;
    context.remark(&repeated.origin, Rewrite::Panels(steps));
    Some(panels)
}

/// One run of consecutive steps.
struct Panel<'a> {
    step: &'a FlatStep,
    positions: &'a Positions,
    /// Over the loop's own variable, with `most_steps` points unless it is the last.
    steps: Axis,
    most_steps: i64,
    /// Inside `steps`.
    scope: Scope,
    /// The first near position, and how many there are.
    near: Expr,
    width: i64,
    /// From the least position of any iteration to the greatest.
    all: Axis,
}

impl<'a> Panel<'a> {
    fn new(
        scope: Scope,
        step: &'a FlatStep,
        positions: &'a Positions,
        steps: Axis,
        (most_steps, width): (i64, i64),
    ) -> Option<Self> {
        let near = (steps.start.clone() + *positions.pivots.start()).simplified();
        let (scope, all) = (scope.bounded_by(&steps), steps.clone());
        let panel = Self { step, positions, steps, most_steps, scope, near, width, all };
        Some(Self { all: panel.hull(step.stages.iter().flat_map(|stage| &stage.axes))?, ..panel })
    }

    /// The stages of the greatest depth, with their places in the step. They alone have iterations in the bulk.
    fn deep_stages(&self) -> impl Iterator<Item = (usize, &'a Map)> {
        self.step.stages.iter().enumerate().filter(|(_, stage)| stage.axes.len() == self.positions.depth)
    }

    /// One axis with all the points that these have in any step.
    fn hull<'x>(&self, axes: impl Iterator<Item = &'x Axis>) -> Option<Axis> {
        let widened = axes.map(|axis| Some(self.scope.settled_axis(hull(axis, from_ref(&self.steps))?)));
        widened.collect::<Option<Vec<_>>>()?.into_iter().reduce(|a, b| {
            self.scope.settled_axis(Axis { var: a.var, start: a.start.at_most(b.start), end: a.end.at_least(b.end) })
        })
    }

    fn step_in_panel(&self) -> Expr {
        (Expr::from(self.steps.var) - self.steps.start.clone()).simplified()
    }

    /// The first far position after the near ones.
    fn beyond(&self) -> Expr {
        self.scope.settled((self.near.clone() + self.width).at_least(self.all.start.clone()))
    }

    /// Whether no far position comes before the near ones.
    fn is_trailing(&self) -> bool {
        self.scope.proves_at_most(&self.near, &self.all.start)
    }

    /// How many far positions lie below this one.
    fn far_before(&self, position: &Expr) -> Expr {
        let leading = (position.clone().at_most(self.near.clone()) - self.all.start.clone()).at_least(0);
        let leading = if self.is_trailing() { 0.into() } else { leading };
        self.scope.settled(leading + (position.clone() - self.beyond()).at_least(0))
    }

    /// The inverse of [`Self::far_before`].
    fn far_position(&self, number: Expr) -> Expr {
        let leading = self.far_before(&self.near);
        let trailing = self.beyond() + number.clone() - leading.clone();
        let is_leading = if self.is_trailing() { Expr::bool(false) } else { number.clone().less(leading) };
        Expr::select(is_leading, self.all.start.clone() + number, trailing).simplified()
    }
}
