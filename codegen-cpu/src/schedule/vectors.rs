//! Maps on one thread: loops, with the shortest stride innermost, where it runs in vectors.

use super::team::{contested, is_apart};
use super::{Scheduler, host_map, in_role};
use offlow_loops::analysis::{Footprint, Scope, any};
use offlow_loops::edit::{nest_of_loops, reduced_vars, walk_mut};
use offlow_loops::ir::{Axis, Combine, Expr, Map, Origin, Reduction, Role, Stmt, Target, Var};
use offlow_loops::reduction::{accumulate, accumulated};
use std::collections::BTreeMap;

/// A loop of up to this many trips is unrolled, and so does not keep the loop around it from running in vectors.
const SHORT: i64 = 8;

pub(super) fn is_short(axis: &Axis) -> bool {
    axis.extent().as_int().is_some_and(|extent| extent <= SHORT)
}

/// Whether the statements are straight code, once their short loops are unrolled.
pub(super) fn is_leaf(body: &[Stmt]) -> bool {
    !any(body, |stmt| matches!(stmt, Stmt::While(..) | Stmt::Label(_)) || !stmt.axes().iter().all(is_short))
}

/// A short last axis is best unrolled within the vectors of a longer one, so it joins the body.
pub(super) fn sink_short_axis(map: &mut Map) {
    if !map.axes.iter().all(is_short)
        && let Some(short) = map.axes.pop_if(|axis| is_short(axis))
    {
        map.body = nest_of_loops(vec![short], std::mem::take(&mut map.body), &Origin::default());
    }
}

/// The variables that a loop in vectors reduces. `None` if OpenMP has no operator for one of them.
pub fn reductions(body: &[Stmt]) -> Option<BTreeMap<Var, Reduction>> {
    let mut found = BTreeMap::new();
    for (var, update) in reduced_vars(body) {
        let is_plain = var.ty.scalar().is_some_and(|ty| !ty.is_complex() && ty == ty.promoted());
        match update.combine {
            Combine::Known(reduction) if is_plain && *found.entry(var).or_insert(reduction) == reduction => {}
            _ => return None,
        }
    }
    Some(found)
}

impl Scheduler<'_> {
    /// The statements, with each map scheduled for one thread.
    pub(super) fn vectorised(&mut self, list: Vec<Stmt>, scope: &Scope) -> Vec<Stmt> {
        let mut scheduled = vec![];
        for mut stmt in list {
            if let Stmt::Map(mut map) = stmt {
                scheduled.extend(self.read_bounds(&mut map));
                scheduled.extend(self.one_thread(map, scope));
                continue;
            }
            let inner = scope.about(stmt.axes());
            stmt.bodies_mut().into_iter().for_each(|body| *body = self.vectorised(std::mem::take(body), &inner));
            scheduled.push(stmt);
        }
        scheduled
    }

    pub(super) fn one_thread(&mut self, mut map: Map, scope: &Scope) -> Vec<Stmt> {
        sink_short_axis(&mut map);
        if let Some(width) = self.lane_plan(&map, scope) {
            self.in_lanes(&mut map, width);
            return nest_of_loops(map.axes, map.body, &map.origin);
        }
        let body = self.vectorised(map.body, &scope.about(&map.axes));
        let Some(axis) = map.axes.pop_if(|axis| is_leaf(&body) && !is_short(axis)) else {
            return nest_of_loops(map.axes, body, &map.origin);
        };
        let origin = if map.axes.is_empty() { map.origin.clone() } else { Origin::default() };
        let totals = accumulated(self.program, std::slice::from_ref(&axis), &body, &[]);
        let accumulating = accumulate(self.program, host_map(vec![axis], body, origin), totals);
        let inner = accumulating.into_iter().flat_map(|stmt| match stmt {
            Stmt::Map(mut map) => self.innermost(map.axes.remove(0), map.body, map.origin),
            _ => vec![stmt],
        });
        nest_of_loops(map.axes, inner.collect(), &map.origin)
    }

    /// A loop whose iterations are independent, in vectors if it can be.
    pub(super) fn innermost(&mut self, axis: Axis, mut body: Vec<Stmt>, origin: Origin) -> Vec<Stmt> {
        if !self.may_vectorise(&axis, &body) {
            return nest_of_loops(vec![axis], body, &origin);
        }
        // OpenMP does not say what becomes of an extremum that starts as NaN, so the lanes get one that does not.
        let (mut before, mut after) = (vec![], vec![]);
        for (var, reduction) in reductions(&body).unwrap_or_default() {
            let picks = matches!(reduction, Reduction::Min | Reduction::Max);
            let Some(ty) = var.ty.scalar().filter(|ty| picks && ty.is_float()) else { continue };
            let part = self.program.add_var_like(var);
            walk_mut(&mut body, &mut |stmt| match stmt {
                Stmt::Update(update) if update.to == Target::Var(var) => update.to = Target::Var(part),
                _ => {}
            });
            before.push(Stmt::set(part, Expr::identity(reduction, ty)));
            after.push(Stmt::update(Target::Var(var), reduction, part, false));
        }
        [before, vec![in_role(Role::Vectorised, vec![axis], body, origin)], after].concat()
    }

    pub(super) fn may_vectorise(&self, axis: &Axis, body: &[Stmt]) -> bool {
        let footprint = Footprint::of_body(self.program, std::slice::from_ref(axis), body);
        let is_opaque = any(body, |stmt| match stmt {
            Stmt::Declare(buffer) => !crate::threads::fits_on_stack(*buffer, &self.program[*buffer]),
            _ => matches!(stmt, Stmt::Raw(_)),
        });
        is_leaf(body)
            && !is_opaque
            && reductions(body).is_some()
            && contested(&footprint, body).into_iter().all(|buffer| is_apart(&footprint, buffer, axis))
    }
}
