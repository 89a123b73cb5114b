//! Runs dependent steps in *panels*, as the blocked forms of triangular solves and factorisations do.
//!
//! ```text
//! for j                                      for panel, from J
//!     map k in 0..j: s += L[j, k] * x[k]         map j, k in 0..J: early[j] += L[j, k] * x[k]
//!     x[j] = f(s)                        =>      one block, with its part of L and x in shared memory
//!                                                    for j: s = early[j]; map k in J..j: s += ...; x[j] = f(s)
//! ```
//!
//! Needs a host loop around device maps, with sums that grow from step to step. The terms that earlier panels have
//! settled are summed for all the steps at once ([`early`]), rows far from the panel's own are put off until after it
//! ([`rows`]), and what is left fits one block ([`tiles`]). The dependence test allows each of these moves.

mod early;
mod rows;
mod scalars;
mod tiles;

use crate::analysis::{Effects, Memory, Scope, any, size};
use crate::edit::{each_list, instance, reduced_vars};
use crate::ir::{Axis, Expr, For, Map, Program, Side, Stmt};
use crate::reduction::is_shareable;
use crate::schedule::split;
use crate::{Context, Pass, Rewrite};

/// Steps in a panel. Far rows take them one by one on one thread each, so with those it is half as wide.
const WIDTH: i64 = 64;
/// A shorter loop gains less than the launches of its panels cost.
const FEWEST_STEPS: f64 = 512.0;
/// The dependence tests grow with the square of the body.
const LARGEST_STEP: usize = 400;

pub const PASS: Pass = Pass { name: "panels", run: run_in_panels };

/// One run of consecutive steps.
struct Panel {
    /// Over the loop's own variable.
    steps: Axis,
    width: i64,
    /// Around its steps.
    scope: Scope,
    /// Of the whole loop.
    effects: Effects,
}

/// The rows and terms that belong to a panel, with one to spare at each end.
struct Window {
    first: Expr,
    len: i64,
}

impl Window {
    fn end(&self) -> Expr {
        (self.first.clone() + self.len).simplified()
    }
}

fn run_in_panels(program: &mut Program, context: &mut Context) {
    let forced = context.strategy.panel.map(i64::from);
    each_list(program, &mut |program, site, list| {
        for stmt in list.iter_mut().filter(|_| !site.in_map && forced != Some(0)) {
            let Stmt::For(repeated) = &*stmt else { continue };
            if forced.is_none() && site.scope.trips(&repeated.axis) < FEWEST_STEPS {
                continue;
            }
            let step = scalars::with_scalars_in_variables(program, &repeated.body);
            let repeated = step.map(|step| For::new(repeated.axis.clone(), step, repeated.origin.clone()));
            let Some(repeated) = &repeated.filter(|repeated| is_regular(program, repeated)) else { continue };
            let has_rows = repeated.body.iter().any(|map| !map.axes().is_empty() && !early::is_sum(map));
            let width = forced.unwrap_or(if has_rows { WIDTH / 2 } else { WIDTH });
            if let Some(panels) = in_panels(program, &site.scope, repeated, width) {
                context.remark(&repeated.origin, Rewrite::Panels(width));
                context.note_progress(true);
                *stmt = Stmt::For(panels);
            }
        }
    });
}

fn is_regular(program: &Program, For { axis, body, .. }: &For) -> bool {
    let is_kernel = |stmt: &Stmt| matches!(stmt, Stmt::Map(map) if map.side == Side::Device && map.block_size.is_none() && reduced_vars(&map.body).is_empty() && is_shareable(&map.body));
    let mut assigned = Effects::default();
    crate::analysis::walk(body, &mut |stmt| assigned.writes.extend(stmt.assigned().into_iter().map(Memory::Var)));
    let is_affine = |bound: &Expr| !bound.has_load() && assigned.keeps(program, bound);
    let is_plain = |stmt: &Stmt| {
        matches!(stmt, Stmt::Assign(..) | Stmt::Update(_) | Stmt::Map(_) | Stmt::For(_) | Stmt::If(..))
            && stmt.axes().iter().all(|axis| is_affine(&axis.start) && is_affine(&axis.end))
    };
    !axis.start.has_load()
        && !axis.end.has_load()
        && body.iter().all(is_kernel)
        && size(body) <= LARGEST_STEP
        && !any(body, |stmt| !is_plain(stmt))
        && !Effects::of(program, body).touches(Memory::World)
}

fn in_panels(program: &mut Program, scope: &Scope, For { axis, body, origin, .. }: &For, width: i64) -> Option<For> {
    let (panels, mut body) = (split(program, axis, width), instance(program, body, []));
    let mut effects = Effects::of(program, &body);
    effects.writes.insert(Memory::Var(axis.var));
    let scope = scope.inside(program, std::slice::from_ref(&panels.tiles), &[]);
    let panel = Panel { steps: panels.points(), width, scope, effects };

    let (before, window) = early::take_settled_terms(program, &panel, &mut body)?;
    let after = rows::take_far_rows(program, &panel, &window, &mut body)?;
    let steps = Stmt::For(For::new(panel.steps.clone(), body, origin.clone()));
    let mut block =
        Map::new(vec![], tiles::in_shared_memory(program, &panel, &window, steps)?, Side::Device, origin.clone());
    block.block_size = Some([(2 * width as u32).next_multiple_of(program.machine.warp), 1, 1]);
    Some(For::new(panels.tiles, [before, vec![Stmt::Map(block)], after].concat(), origin.clone()))
}
