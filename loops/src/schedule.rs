//! The loop transformations that the passes and the planners of both processors are built from.
//!
//! Each is mechanical. Whether it keeps a program's results, and whether it pays, is for its caller to know.

use crate::analysis::{Effects, Scope, axes_by_stride, escapes, offset_from};
use crate::edit::{instance, substitute, walk_mut};
use crate::ir::{Axis, BinaryOp, Element, Expr, For, Map, Program, Stmt, Target, Update, Var};
use std::collections::HashMap;

/// An axis, cut into tiles.
pub struct Split {
    /// Numbers the tiles from 0.
    pub tiles: Axis,
    /// The first point of the current tile.
    pub first: Expr,
    size: i64,
    whole: Axis,
}

/// ```text
/// for i in a..b    =>    for tile in 0..ceil((b - a) / size)
///                            for i in a + size * tile..min(a + size * tile + size, b)
/// ```
pub fn split(program: &mut Program, axis: &Axis, size: i64) -> Split {
    let tile = program.add_index("tile");
    let first = (axis.start.clone() + Expr::from(tile) * size).simplified();
    Split { tiles: Axis::upto(tile, axis.extent().at_least(0).ceil_div(size)), first, size, whole: axis.clone() }
}

impl Split {
    /// Whether the last tile may be cut short.
    pub fn is_ragged(&self) -> bool {
        self.whole.extent().as_int().is_none_or(|extent| extent % self.size != 0)
    }

    /// The original axis, narrowed to the current tile.
    pub fn points(&self) -> Axis {
        let end = self.first.clone() + self.size;
        let end = if self.is_ragged() { end.at_most(self.whole.end.clone()) } else { end };
        Axis { var: self.whole.var, start: self.first.clone(), end: end.simplified() }
    }

    /// Whether a point of the current tile lies on the axis.
    pub fn holds(&self, point: impl Into<Expr>) -> Expr {
        if self.is_ragged() { point.into().less(self.whole.end.clone()) } else { Expr::bool(true) }
    }
}

/// Orders a map's axes so that memory lies closest together along the last.
pub fn reorder(program: &Program, scope: &Scope, map: &mut Map) {
    if map.axes.len() > 1 {
        let penalties = axes_by_stride(program, scope, &map.axes, &map.body);
        let mut axes: Vec<_> = penalties.into_iter().zip(map.axes.drain(..)).collect();
        axes.sort_by(|(a, _), (b, _)| b.total_cmp(a));
        map.axes = axes.into_iter().map(|(_, axis)| axis).collect();
    }
}

/// A bound on an index over all the points of an axis, from above or from below.
pub fn extreme(index: &Expr, axis: &Axis, is_upper: bool) -> Option<Expr> {
    let term = |(atoms, factor): (&[Expr], i64)| {
        let is_upper = is_upper == (factor > 0);
        let value = match atoms {
            _ if !atoms.iter().any(|atom| atom.uses(axis.var)) => Expr::product(atoms.iter().cloned()),
            [Expr::Var(_)] if is_upper => axis.end.clone() - 1,
            [Expr::Var(_)] => axis.start.clone(),
            [Expr::Binary(op @ (BinaryOp::Min | BinaryOp::Max), a, b)] => {
                Expr::binary(*op, extreme(a, axis, is_upper)?, extreme(b, axis, is_upper)?)
            }
            [Expr::Binary(BinaryOp::FloorDiv, a, b)] if b.is_evidently_positive() && !b.uses(axis.var) => {
                extreme(a, axis, is_upper)?.floor_div((**b).clone())
            }
            _ => return None,
        };
        Some(value * factor)
    };
    index.polynomial().terms().try_fold(Expr::index(0), |sum, part| Some(sum + term(part)?)).map(Expr::simplified)
}

/// Turns the guard around a loop's body into the loop's bounds, as far as it is linear in the loop's variable. A nest is
/// skewed by guarding its statements with `front == time`, and narrowing from the inside out.
///
/// ```text
/// for i in 0..N                      for i in max(0, f - M + 1)..min(N, f + 1)
///     for j in 0..M            =>        A[i, f - i] = 0
///         if f == i + j: A[i, j] = 0
/// ```
pub fn narrow(program: &mut Program, repeated: For) -> Vec<Stmt> {
    let For { mut axis, body, origin, .. } = repeated;
    let effects = Effects::of(program, &body);
    let is_fixed = |expr: &Expr| effects.is_steady(program, expr);
    let body = joined_guards(body, &is_fixed);
    let solved = |stmt: &Stmt| {
        let Stmt::If(guard, then, otherwise) = stmt else { return None };
        let (BinaryOp::Eq, 1, value) = bound_on(guard, axis.var)? else { return None };
        (otherwise.is_empty() && is_fixed(guard)).then(|| (value, then.clone()))
    };
    let has_fixed_bounds = is_fixed(&axis.start) && is_fixed(&axis.end);
    if let Some(mut trips) = body.iter().map(solved).collect::<Option<Vec<_>>>().filter(|_| has_fixed_bounds)
        && let Some(first) = trips.first().map(|(value, _)| value.clone())
        && trips.iter().all(|(value, _)| value.distance_from(&first).is_some())
    {
        trips.sort_by_key(|(value, _)| value.distance_from(&first));
        let only_trip = |(value, then): (Expr, Vec<Stmt>)| {
            let runs = axis.start.clone().less_or_equal(value.clone()).and(value.clone().less(axis.end.clone()));
            Stmt::when(runs.simplified(), trip(program, &then, axis.var, value))
        };
        return trips.into_iter().map(only_trip).collect();
    }
    let (guard, then) = match body.as_slice() {
        [Stmt::If(guard, then, otherwise)] if otherwise.is_empty() && is_fixed(guard) => (guard, then.clone()),
        _ => return vec![Stmt::For(For::new(axis, body, origin))],
    };
    let (mut outside, mut inside) = (Expr::bool(true), Expr::bool(true));
    for part in guard.conjuncts() {
        match bound_on(part, axis.var) {
            Some((BinaryOp::Le, 1, most)) => axis.end = axis.end.at_most(most + 1).simplified(),
            Some((BinaryOp::Le, scale, most)) => axis.end = axis.end.at_most(most.floor_div(scale) + 1).simplified(),
            Some((BinaryOp::Ge, scale, least)) => {
                axis.start = axis.start.at_least((least + (scale - 1)).floor_div(scale)).simplified();
            }
            _ if part.uses(axis.var) => inside = inside.and(part.clone()),
            _ => outside = outside.and(part.clone()),
        }
    }
    guarded(outside, vec![Stmt::For(For::new(axis, guarded(inside, then), origin))])
}

/// The statements, under the condition unless it always holds.
pub fn guarded(condition: Expr, body: Vec<Stmt>) -> Vec<Stmt> {
    let condition = condition.simplified();
    if condition.is_number(1) { body } else { vec![Stmt::when(condition, body)] }
}

/// Neighbours under the same guard come under one.
fn joined_guards(body: Vec<Stmt>, is_fixed: &impl Fn(&Expr) -> bool) -> Vec<Stmt> {
    let mut joined: Vec<Stmt> = vec![];
    for stmt in body {
        match (joined.last_mut(), stmt) {
            (Some(Stmt::If(guard, earlier, none)), Stmt::If(same, later, nor))
                if *guard == same && is_fixed(guard) && none.is_empty() && nor.is_empty() =>
            {
                earlier.extend(later);
            }
            (_, stmt) => joined.push(stmt),
        }
    }
    joined
}

/// A comparison as `scale × var op value`, with a positive scale, and `==`, `<=` or `>=` for the operator.
pub(crate) fn bound_on(comparison: &Expr, var: Var) -> Option<(BinaryOp, i64, Expr)> {
    let Expr::Binary(op, a, b) = comparison else { return None };
    let (a, b) = ((**a).clone(), (**b).clone());
    let (op, excess) = match op {
        _ if !a.is_exact() || !b.is_exact() => return None,
        BinaryOp::Eq | BinaryOp::Le => (*op, a - b),
        BinaryOp::Lt => (BinaryOp::Le, a - b + 1),
        BinaryOp::Ge => (BinaryOp::Le, b - a),
        BinaryOp::Gt => (BinaryOp::Le, b - a + 1),
        _ => return None,
    };
    let (scale, rest) = offset_from(&excess, var)?;
    let op = if scale < 0 && op == BinaryOp::Le { BinaryOp::Ge } else { op };
    Some((op, scale.abs(), (rest * -scale.signum()).simplified()))
}

/// The body with this value for the variable. Its own variables stay, so values pass from one such trip to the next.
pub fn trip(program: &mut Program, body: &[Stmt], var: Var, value: Expr) -> Vec<Stmt> {
    let mut trip = body.to_vec();
    substitute(program, &mut trip, &HashMap::from([(var, value)]));
    trip
}

/// One copy of a map's body for each value of the variable, merged statement by statement.
///
/// ```text
/// s = 0                       s0 = 0;  s1 = 0
/// for k: s += a[i, k]    =>   for k: s0 += a[i, k];  s1 += a[i + 1, k]
/// ```
pub fn unroll_jam(program: &mut Program, body: &[Stmt], var: Var, values: impl IntoIterator<Item = Expr>) -> Vec<Stmt> {
    let copies = values.into_iter().map(|value| instance(program, body, [(var, value)])).collect();
    jam(program, copies)
}

/// Loops with equal bounds become one loop, and so do branches on the same condition.
fn jam(program: &mut Program, copies: Vec<Vec<Stmt>>) -> Vec<Stmt> {
    let bounds =
        |stmt: &Stmt| stmt.axes().iter().map(|axis| (axis.start.clone(), axis.end.clone())).collect::<Vec<_>>();
    let mut copies: Vec<_> = copies.into_iter().map(Vec::into_iter).collect();
    let mut merged = vec![];
    while let Some(mut alike) = copies.iter_mut().map(Iterator::next).collect::<Option<Vec<_>>>() {
        let shared_vars: Vec<_> = alike[0].axes().iter().map(|axis| Expr::from(axis.var)).collect();
        let jumps = alike[0].bodies().into_iter().flatten().any(escapes);
        if matches!(alike[0], Stmt::If(..)) && !jumps && alike.iter().all(|stmt| stmt.exprs() == alike[0].exprs()) {
            let mut arm = |which: usize| {
                jam(program, alike.iter_mut().map(|stmt| std::mem::take(stmt.bodies_mut()[which])).collect())
            };
            let (then, otherwise) = (arm(0), arm(1));
            merged.push(Stmt::If(alike[0].exprs()[0].clone(), then, otherwise));
            continue;
        } else if shared_vars.is_empty() || jumps || alike.iter().any(|stmt| bounds(stmt) != bounds(&alike[0])) {
            merged.extend(alike);
            continue;
        }
        let mut bodies = vec![];
        for stmt in &mut alike {
            let values = stmt.axes().iter().map(|axis| axis.var).zip(shared_vars.clone()).collect();
            let mut body = std::mem::take(stmt.bodies_mut()[0]);
            substitute(program, &mut body, &values);
            bodies.push(body);
        }
        let mut joint = alike.swap_remove(0);
        *joint.bodies_mut()[0] = jam(program, bodies);
        merged.push(joint);
    }
    merged
}

/// Keeps values somewhere else: each variable or element for which `home` gives another place is read and written there.
/// `home` is also told whether the use reads the value. Filling and emptying the new places is up to the caller.
///
/// ```text
/// a[i] = a[i] * x    =>    a_value = a_value * x
/// ```
pub fn stage(body: &mut [Stmt], home: &mut impl FnMut(&Target, bool) -> Option<Target>) {
    walk_mut(body, &mut |stmt| {
        for expr in stmt.exprs_mut() {
            expr.rewrite(&mut |part| {
                let place = match part {
                    Expr::Var(var) => Target::Var(*var),
                    Expr::Load(element) => Target::Element(element.clone()),
                    _ => return,
                };
                if let Some(home) = home(&place, true) {
                    *part = home.value();
                }
            });
        }
        let is_read = matches!(stmt, Stmt::Update(_));
        if let Stmt::Assign(to, _) | Stmt::Update(Update { to, .. }) = stmt
            && let Some(home) = home(to, is_read)
        {
            *to = home;
        }
    });
}

/// [`stage`], for elements that move to variables.
pub fn stage_in_variables(body: &mut [Stmt], variable: &mut impl FnMut(&Element, bool) -> Option<Var>) {
    stage(body, &mut |place, is_read| match place {
        Target::Element(element) => variable(element, is_read).map(Target::Var),
        Target::Var(_) => None,
    });
}

/// [`stage`], for variables that move to elements.
pub fn stage_in_elements(body: &mut [Stmt], element: &impl Fn(Var) -> Option<Element>) {
    stage(body, &mut |place, _| if let Target::Var(var) = place { element(*var).map(Target::Element) } else { None });
}

/// The axis, widened to all the points that it has anywhere on the axes around it, which come outermost first.
pub fn hull(axis: &Axis, around: &[Axis]) -> Option<Axis> {
    let widest = |bound: &Expr, is_upper| {
        around.iter().rev().try_fold(bound.clone(), |bound, outer| extreme(&bound, outer, is_upper))
    };
    Some(Axis { var: axis.var, start: widest(&axis.start, false)?, end: widest(&axis.end, true)? })
}

/// `max(a, b) <= c` as `a <= c` and `b <= c`, and likewise for a minimum on the right.
pub(crate) fn plain_comparisons(condition: &Expr) -> Vec<Expr> {
    let Expr::Binary(op @ (BinaryOp::Le | BinaryOp::Lt), low, high) = condition else { return vec![condition.clone()] };
    if !low.is_exact() || !high.is_exact() {
        return vec![condition.clone()];
    }
    let with = |low: &Expr| {
        high.operands(BinaryOp::Min)
            .into_iter()
            .map(|high| Expr::binary(*op, low.clone(), high.clone()))
            .collect::<Vec<_>>()
    };
    low.operands(BinaryOp::Max).into_iter().flat_map(with).collect()
}

/// The hull of each axis over the `outer` ones, and the guard with the tests that keep to the axes' own points.
pub fn boxed(axes: &[Axis], outer: &[Axis], guard: Expr) -> Option<(Vec<Axis>, Expr)> {
    let hulls: Vec<_> = axes.iter().map(|axis| hull(axis, outer)).collect::<Option<_>>()?;
    let guard = axes.iter().zip(&hulls).flat_map(|(own, hull)| own.limits_within(hull)).fold(guard, Expr::and);
    Some((hulls, guard))
}
