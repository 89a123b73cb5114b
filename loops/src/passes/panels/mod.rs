//! Turns steps that each sum over all that came before into steps that each update all that come after.
//!
//! ```text
//! for j                                      for panel, from J
//!     map k in 0..j: s += L[j, k] * x[k]         map j, k in 0..J: sums[j] += L[j, k] * x[k]
//!     x[j] = f(s)                        =>      for j
//!                                                    x[j] = f(sums[j])
//!                                                    map later in j + 1..: sums[later] += L[later, j] * x[j]
//! ```
//!
//! Needs a host loop around device maps, whose sums gain one term in each step, and whose terms do not change once they
//! have been gained. Those of earlier panels are one large sum, and often a matrix product. The loop that remains has no
//! sum left, and is blocked by [`pivots`].

pub(super) mod lines;
mod respelt;
mod sums;

use super::{atomics, pivots};
use crate::analysis::{Effects, Memory, Scope, any, size, walk};
use crate::edit::{instance, reduced_vars, walk_mut};
use crate::ir::{Axis, Expr, For, Map, Program, Side, Stmt, Target};
use crate::schedule::split;
use crate::{Context, Pass};

/// Steps in a panel: enough for a matrix product to run at full speed.
const WIDTH: i64 = 256;
/// The dependence tests grow with the square of the body.
const LARGEST_STEP: usize = 400;
/// Each may double the length of a term.
const MOST_FACTORS: usize = 4;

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

fn run_in_panels(program: &mut Program, context: &mut Context) {
    pivots::replace_long_loops(program, context, |program, context, scope, repeated| {
        is_regular(program, repeated).then_some(())?;
        in_any_spelling(program, context, scope, repeated).inspect(|_| context.note_progress(true))
    });
}

fn is_regular(program: &Program, For { axis, body, .. }: &For) -> bool {
    let mut assigned = Effects::default();
    walk(body, &mut |stmt| assigned.writes.extend(stmt.assigned().into_iter().map(Memory::Var)));
    let is_affine = |bound: &Expr| assigned.is_steady(program, bound);
    let is_plain = |stmt: &Stmt| {
        matches!(stmt, Stmt::Assign(..) | Stmt::Update(_) | Stmt::Map(_) | Stmt::Declare(_) | Stmt::If(..))
            && stmt.axes().iter().all(|axis| is_affine(&axis.start) && is_affine(&axis.end))
    };
    let is_sum = |stmt: &Stmt| matches!(stmt, Stmt::Map(map) if matches!(map.body.last(), Some(Stmt::Update(_))) && map.side == Side::Device);
    !axis.extent().has_load()
        && any(body, is_sum)
        && only_launches(body)
        && size(body) <= LARGEST_STEP
        && !any(body, |stmt| !is_plain(stmt))
        && !Effects::of(program, body).touches(Memory::World)
}

/// Whether the host has no work of its own in the list.
fn only_launches(list: &[Stmt]) -> bool {
    list.iter().all(|stmt| match stmt {
        Stmt::If(_, then, otherwise) => only_launches(then) && only_launches(otherwise),
        Stmt::Map(map) => map.side == Side::Device && map.block_size.is_none() && reduced_vars(&map.body).is_empty(),
        _ => stmt.declared().is_some(),
    })
}

fn in_any_spelling(program: &mut Program, context: &mut Context, scope: &Scope, repeated: &For) -> Option<For> {
    let narrow = respelt::with_narrow_maps(program, repeated);
    let rotated = respelt::rotated(program, &narrow);
    [Some(narrow), rotated].into_iter().flatten().find_map(|spelling| in_panels(program, context, scope, &spelling))
}

fn in_panels(
    program: &mut Program,
    context: &mut Context,
    scope: &Scope,
    For { axis, body, origin, .. }: &For,
) -> Option<For> {
    let width = context.strategy.panel.map_or(WIDTH, |inner| 2 * i64::from(inner) + 1);
    let panels = split(program, axis, width);
    let mut body = instance(program, body, []);
    walk_mut(&mut body, &mut inline_factors);
    let mut effects = Effects::of(program, &body);
    effects.writes.insert(Memory::Var(axis.var));
    let panel = Panel { steps: panels.points(), width, scope: scope.bounded_by(&panels.tiles), effects };

    let before = sums::take_sums(program, &panel, &mut body)?;
    atomics::clear_needless(program, &mut body);
    let steps = pivots::in_panels(program, context, &panel.scope, &For::new(panel.steps, body, origin.clone()))?;
    Some(For::new(panels.tiles, [before, vec![Stmt::For(steps)]].concat(), origin.clone()))
}

/// Leaves a sum one statement.
fn inline_factors(stmt: &mut Stmt) {
    let Stmt::Map(Map { body, axes, .. }) = stmt else { return };
    let ([factors @ .., Stmt::Update(update)], false) = (body.as_slice(), axes.is_empty()) else { return };
    if factors.len() > MOST_FACTORS {
        return;
    }
    let mut update = update.clone();
    for factor in factors.iter().rev() {
        let Stmt::Assign(Target::Var(var), value) = factor else { return };
        if update.to == Target::Var(*var) || update.to.indices().iter().any(|index| index.uses(*var)) {
            return;
        }
        update.value.substitute(&|used| (used == *var).then(|| value.clone()));
    }
    *body = vec![Stmt::Update(update)];
}
