//! A loop whose trips do not depend on each other, as a map.
//!
//! ```text
//! for k in 0..j                                  part = 0
//!     A[i, j] -= A[i, k] * A[k, j]    =>         map k in 0..j: part -= A[i, k] * A[k, j]
//!                                                A[i, j] += part
//! ```

use super::nest::{Nest, as_assignment};
use crate::analysis::{Dependences, Memory, Mode, incoming_variables, walk};
use crate::edit::walk_mut;
use crate::ir::{Axis, Combine, Expr, Map, Program, Side, Stmt, Target, Update, Var};
use crate::reduction::{Accumulated, accumulate};
use crate::schedule::guarded;
use std::collections::BTreeSet;

/// Also says whether iterations update the same elements.
pub fn as_map(program: &mut Program, side: Side, nest: &Nest, strict_fp: bool) -> Option<(Vec<Stmt>, bool)> {
    let (reduced, last_values): (BTreeSet<_>, BTreeSet<_>) =
        nest.states(program).into_iter().partition(|var| nest.reduces(program, *var, strict_fp));
    last_values.iter().all(|var| is_assigned_in_each_trip(program, nest, *var)).then_some(())?;
    let dependences = Dependences::of(program, &nest.axes, &nest.body);
    dependences.carried(&nest.vars(), strict_fp).next().is_none().then_some(())?;
    let (body, totals) = with_atomics(program, nest, &dependences);
    let has_contention = crate::analysis::any(&body, |stmt| matches!(stmt, Stmt::Update(update) if update.atomic));

    let axis = &nest.axes[0];
    let (var, last) = (program.add_var_like(axis.var), (axis.end.clone() - 1).simplified());
    let end = if last_values.is_empty() { axis.end.clone() } else { last.clone() };
    let own = Nest::copy(program, &body, &reduced, [(axis.var, var.into())]);
    let map = Map::new(vec![Axis { var, start: axis.start.clone(), end }], own, side, nest.origin.clone());
    let mut code = accumulate(program, Stmt::Map(map), totals);
    if !last_values.is_empty() {
        let last_trip = Nest::copy(program, &body, &(&reduced | &last_values), [(axis.var, last)]);
        code.extend(guarded(axis.start.clone().less(axis.end.clone()), last_trip));
    }
    Some((code, has_contention))
}

fn is_assigned_in_each_trip(program: &Program, nest: &Nest, var: Var) -> bool {
    let then_read = [&nest.body[..], &[Stmt::set(var, var)]].concat();
    !incoming_variables(program, &then_read).contains(&var)
}

/// The body, with `atomic` on the updates that meet and the others as assignments. Also the elements that all the
/// iterations update while they read others of the same buffer, which no later pass could tell from a dependence.
pub fn with_atomics(program: &Program, nest: &Nest, dependences: &Dependences<'_>) -> (Vec<Stmt>, Vec<Accumulated>) {
    let (axes, mut contended) = (nest.vars(), vec![]);
    for (_, first, second) in dependences.pairs().filter(|(_, first, second)| first.mode == second.mode) {
        if matches!(first.mode, Mode::Update(_)) && dependences.across(first, second, &axes).next().is_some() {
            contended.extend([first, second]);
        }
    }
    let mut totals: Vec<Accumulated> = vec![];
    for site in &contended {
        let (Some(element), Stmt::Update(Update { combine: Combine::Known(reduction), .. })) =
            (site.element, site.stmt)
        else {
            continue;
        };
        let is_fixed = |index: &Expr| dependences.effects.is_steady(program, index);
        let is_undisturbed = dependences.sites.get(&Memory::Buffer(element.buffer)).is_some_and(|all| {
            let others = || all.iter().filter(|other| other.mode != site.mode);
            others().next().is_some() && others().all(|other| !dependences.meeting(site, other).may_happen())
        });
        if element.indices.iter().all(is_fixed)
            && is_undisturbed
            && totals.iter().all(|known| known.element != *element)
        {
            let is_conditional = !nest.body.iter().any(|outermost| std::ptr::eq(outermost, site.stmt));
            totals.push(Accumulated { element: element.clone(), reduction: *reduction, is_conditional });
        }
    }
    let mut is_contended = vec![];
    walk(&nest.body, &mut |stmt| is_contended.push(contended.iter().any(|site| std::ptr::eq(site.stmt, stmt))));
    let (mut body, mut is_contended) = (nest.body.clone(), is_contended.into_iter());
    walk_mut(&mut body, &mut |stmt| match (is_contended.next(), &mut *stmt) {
        (Some(true), Stmt::Update(update)) => update.atomic = true,
        (_, Stmt::Update(update @ Update { to: Target::Element(_), atomic: false, .. })) => {
            *stmt = as_assignment(update)
        }
        _ => {}
    });
    (body, totals)
}
