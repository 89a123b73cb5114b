//! Puts off the rows that lie far from a panel's own. Each then takes all the panel's steps on one thread.

use super::{Panel, Window};
use crate::analysis::{Dependences, Site};
use crate::edit::{instance, on_one_thread};
use crate::ir::{Axis, Expr, For, Map, Origin, Program, Side, Stmt};
use crate::schedule::hull;
use std::slice::from_ref;

/// Leaves each map of a step only the rows in the window. Returns the code that must run after the panel.
pub fn take_far_rows(program: &mut Program, panel: &Panel, window: &Window, body: &mut [Stmt]) -> Option<Vec<Stmt>> {
    let (row, scope) = (program.add_index("row"), panel.scope.inside(program, from_ref(&panel.steps), &[]));
    let near = Axis { var: row, start: window.first.clone(), end: window.end() };
    let is_far = Expr::from(row).less(near.start.clone()).or(near.end.clone().less_or_equal(row));
    let (mut far_work, mut hulls, mut both, mut origin) = (vec![], vec![], vec![], Origin::default());
    for stmt in body {
        let Stmt::Map(map) = stmt else { return None };
        let long: Vec<_> =
            (0..map.axes.len()).filter(|at| !super::tiles::is_short(&scope, window, &map.axes[*at])).collect();
        let at = match long[..] {
            [] => {
                both.push((stmt.clone(), false));
                continue;
            }
            [at] => at,
            _ => return None,
        };
        let mut rest = map.clone();
        let whole = rest.axes.remove(at);
        let work = Stmt::when(
            whole.holds(row),
            on_one_thread(instance(program, &[Stmt::Map(rest)], [(whole.var, row.into())])),
        );
        hulls.push(hull(&whole, from_ref(&panel.steps))?);
        origin.add(&map.origin);
        let far =
            map.with(vec![Axis { var: row, ..whole.clone() }], vec![Stmt::when(is_far.clone(), vec![work.clone()])]);
        far_work.push(work);
        let [start, end] =
            [whole.start.at_least(near.start.clone()), whole.end.at_most(near.end.clone())].map(Expr::simplified);
        map.axes[at] = Axis { var: whole.var, start, end };
        both.extend([(stmt.clone(), false), (Stmt::Map(far), true)]);
    }
    let wider = |a: Axis, b: Axis| Axis {
        start: a.start.at_most(b.start).simplified(),
        end: a.end.at_least(b.end).simplified(),
        ..a
    };
    let Some(rows) = hulls.into_iter().reduce(wider).map(|all| Axis { var: row, ..all }) else { return Some(vec![]) };
    let steps = Stmt::For(For::new(panel.steps.clone(), far_work, origin.clone()));
    let far = Map::new(vec![rows], vec![Stmt::when(is_far, vec![steps])], Side::Device, origin);
    let are_independent = Dependences::of(program, &far.axes, &far.body).carried(&[row], false).next().is_none();
    (are_independent && can_wait(program, panel, both)).then(|| instance(program, &[Stmt::Map(far)], []))
}

/// Whether none of the near work depends on the far. Each part of a step comes with whether it is far.
fn can_wait(program: &Program, panel: &Panel, parts: Vec<(Stmt, bool)>) -> bool {
    let (step, is_far): (Vec<_>, Vec<_>) = parts.into_iter().unzip();
    let (dependences, steps) = (Dependences::of(program, from_ref(&panel.steps), &step), [panel.steps.var]);
    let part_of =
        |site: &Site<'_>| step.iter().position(|part| part.any(&|stmt| std::ptr::eq(stmt, site.stmt))).unwrap_or(0);
    dependences.pairs().filter(|(_, first, second)| first.conflicts(second, false)).all(|(_, first, second)| {
        let (from, to) = (part_of(first), part_of(second));
        let depends = || {
            dependences.across(first, second, &steps).next().is_some()
                || (from < to && dependences.within(first, second, &steps).is_some())
        };
        !(is_far[from] && !is_far[to] && depends())
    })
}
