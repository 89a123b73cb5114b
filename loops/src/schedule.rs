//! The loop transformations that the passes and the planners of both processors are built from.
//!
//! Each is mechanical. Whether it keeps a program's results, and whether it pays, is for its caller to know.

use crate::analysis::{Scope, axes_by_stride, escapes};
use crate::edit::{instance, substitute, walk_mut};
use crate::ir::{Axis, Element, Expr, Map, Program, Stmt, Target, Update, Var};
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

/// Loops with equal bounds become one loop.
fn jam(program: &mut Program, copies: Vec<Vec<Stmt>>) -> Vec<Stmt> {
    let bounds =
        |stmt: &Stmt| stmt.axes().iter().map(|axis| (axis.start.clone(), axis.end.clone())).collect::<Vec<_>>();
    let mut copies: Vec<_> = copies.into_iter().map(Vec::into_iter).collect();
    let mut merged = vec![];
    while let Some(mut alike) = copies.iter_mut().map(Iterator::next).collect::<Option<Vec<_>>>() {
        let shared_vars: Vec<_> = alike[0].axes().iter().map(|axis| Expr::from(axis.var)).collect();
        let jumps = alike[0].bodies().into_iter().flatten().any(escapes);
        if shared_vars.is_empty() || jumps || alike.iter().any(|stmt| bounds(stmt) != bounds(&alike[0])) {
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
