//! Several iterations side by side in one thread. Their loads are in flight together, and those that they have in
//! common are made once: a stencil marches along its slow axis in registers.

use super::loads::LIGHT_SIZE;
use crate::kernel::Builder;
use crate::plan::{MULTIPROCESSORS, power_of_two};
use offlow_loops::Team;
use offlow_loops::analysis::{Effects, Memory, Scope, accesses, any, escapes, has_map, size, walk};
use offlow_loops::edit::{fresh_like, instance, reduced_vars, substitute};
use offlow_loops::ir::{Axis, Combine, Element, Expr, For, Map, Origin, Stmt, Var};
use std::collections::{BTreeSet, HashMap};

/// Beyond this size, the compiler's time and the use of registers cost more than the rows gain.
const MOST_SIZE: f64 = 2400.0;

impl Builder<'_> {
    /// Needs the axes ordered by stride. Also gives the axis that the rows lie along.
    pub fn with_rows(&mut self, scope: &Scope, mut map: Map, team: Team) -> (Map, Option<usize>) {
        let is_awkward = |stmt: &Stmt| matches!(stmt, Stmt::While(..) | Stmt::Raw(_) | Stmt::Label(_) | Stmt::Scan(_));
        if map.axes.is_empty() || any(&map.body, is_awkward) {
            return (map, None);
        }
        let slow_axes = if team == Team::Thread { map.axes.len() - 1 } else { map.axes.len() };
        let candidates = (0..slow_axes).filter(|&axis| scope.trips(&map.axes[axis]) >= 4.0);
        let best = candidates.map(|axis| (axis, self.reuse(&map, axis))).rev().max_by(|a, b| a.1.total_cmp(&b.1));
        let (axis, reuse) = match best {
            Some((_, 0.0)) => (slow_axes - 1, 0.0),
            Some(best) => best,
            None => (map.axes.len() - 1, 0.0),
        };
        let rows = self.options.strategy.rows.unwrap_or_else(|| self.best_rows(scope, &map, team, axis, reuse));
        if rows == 1 {
            return (map, None);
        }
        self.note(format!("{rows} iterations side by side"));
        if !self.options.strict_fp {
            self.put_sliding_loop_innermost(&mut map.body, map.axes[axis].var);
        }
        // Along the fastest axis, a thread's iterations are a block apart, so that neighbours still read side by side.
        let spacing = if team == Team::Thread && axis == map.axes.len() - 1 { self.threads() } else { 1 };
        (self.side_by_side(map, axis, rows.into(), spacing.into()), Some(axis))
    }

    /// The share of the loads that the next iteration along the axis makes too.
    pub fn reuse(&self, map: &Map, axis: usize) -> f64 {
        let var = map.axes[axis].var;
        let usual = usual_path(&map.body).1;
        let has_loops = usual.iter().any(|stmt| !stmt.axes().is_empty());
        let body: Vec<_> = usual.iter().filter(|stmt| !has_loops || !stmt.axes().is_empty()).cloned().collect();
        let effects = Effects::of(self.program, &map.body);
        let loads: BTreeSet<_> = (accesses(self.program, &body).into_iter())
            .filter_map(|access| access.element.filter(|element| access.reads() && !element.indices.is_empty()))
            .collect();
        // Only loops with the same bounds in every row can merge.
        let mut loop_vars = vec![];
        let is_common = |bound: &Expr| effects.keeps(self.program, bound) && !bound.uses(var);
        walk(&body, &mut |stmt| {
            loop_vars.extend(
                stmt.axes().iter().filter(|axis| is_common(&axis.start) && is_common(&axis.end)).map(|axis| axis.var),
            );
        });
        let is_shared = |element: &&&Element| {
            let is_computed = |expr: &Expr| matches!(expr, Expr::Var(own) if effects.writes.contains(&Memory::Var(*own)) && !loop_vars.contains(own));
            let mut next = (**element).clone();
            for index in &mut next.indices {
                index.substitute(&|own| (own == var).then(|| Expr::from(var) + 1));
                index.simplify();
            }
            let is_known = !element.indices.iter().any(|index| index.any(&is_computed));
            (is_known && loads.contains(&next)) || loop_vars.iter().any(|other| slides(element, var, *other))
        };
        // What a loop does not change is loaded once, ahead of it.
        let moves = |element: &&&Element| {
            let is_inner = |part: &Expr| matches!(part, Expr::Var(own) if effects.writes.contains(&Memory::Var(*own)));
            !has_loops || element.indices.iter().any(|index| index.any(&is_inner))
        };
        loads.iter().filter(moves).filter(is_shared).count() as f64 / loads.iter().filter(moves).count().max(1) as f64
    }

    fn best_rows(&self, scope: &Scope, map: &Map, team: Team, axis: usize, reuse: f64) -> u32 {
        let size = size(usual_path(&map.body).1) as f64;
        let has_loops = any(&map.body, |stmt| !stmt.axes().is_empty());
        let elements: Vec<_> = accesses(self.program, &map.body).iter().filter_map(|access| access.element).collect();
        let narrow = elements.iter().all(|element| element.buffer.ty.bytes() <= 4);
        let wanted: f64 = match team {
            _ if any(&map.body, |stmt| matches!(stmt, Stmt::Declare(_))) => 1.0,
            // Gathers have many addresses to hold.
            Team::Thread if elements.iter().any(|at| at.indices.iter().any(Expr::has_load)) => 2.0,
            Team::Thread if reuse >= 0.9 => 16.0,
            Team::Thread if reuse >= 0.5 && (size < 70.0 || narrow) => 8.0,
            Team::Thread if reuse > 0.0 || (size <= LIGHT_SIZE as f64 && !has_loops) => 4.0,
            Team::Lanes(_) | Team::Block if reuse > 0.8 => 4.0,
            _ => 1.0,
        };
        let teams_wanted = MULTIPROCESSORS * if team == Team::Thread { 2048.0 } else { 16.0 };
        let spare = scope.count(&map.axes) / teams_wanted;
        power_of_two(wanted.min(spare).min(MOST_SIZE / size).min(scope.trips(&map.axes[axis]) / 4.0), 1, 16)
    }

    fn side_by_side(&mut self, mut map: Map, axis: usize, rows: i64, spacing: i64) -> Map {
        let Axis { var, start, end } = map.axes[axis].clone();
        let (extent, tile) = (map.axes[axis].extent(), self.index_var("tile"));
        map.axes[axis] = Axis::upto(tile, extent.clone().at_least(0).ceil_div(rows * spacing));
        let mut position = start + Expr::from(tile) * (rows * spacing);
        if spacing > 1 {
            let lane = self.index_var("lane");
            map.axes.push(Axis::upto(lane, spacing));
            position = position + lane;
        }
        let first = fresh_like(self.program, var);
        let at = |row: Expr| (Expr::from(first) + row * spacing).simplified();
        let (condition, usual) = usual_path(&map.body);
        let mut usual = usual.to_vec();
        if size(&usual) <= LIGHT_SIZE {
            let (first, rest) = self.loads_first(usual, &|_| true);
            usual = [first, rest].concat();
        }
        let copies = (0..rows).map(|row| instance(self.program, &usual, [(var, at(row.into()))])).collect();
        let mut body = self.interleaved(copies);
        offlow_loops::tidy_body(self.program, &mut body);
        let is_ragged = extent.as_int().is_none_or(|extent| extent % (rows * spacing) != 0);
        let exists = |point: Expr| if is_ragged { point.less(end.clone()) } else { Expr::bool(true) };
        let all_usual = (0..rows).fold(exists(at((rows - 1).into())), |all, row| {
            let mut condition = condition.clone();
            condition.substitute(&|own| (own == var).then(|| at(row.into())));
            all.and(condition).simplified()
        });
        if !all_usual.is_number(1) {
            let row = self.index_var("row");
            let one = vec![Stmt::set(var, at(row.into())), Stmt::when(exists(var.into()), map.body)];
            let one_by_one = For { axis: Axis::upto(row, rows), body: one, origin: Origin::default(), unroll: Some(1) };
            body = vec![Stmt::If(all_usual, body, vec![Stmt::For(one_by_one)])];
        }
        body.insert(0, Stmt::set(first, position.simplified()));
        Map { body, ..map }
    }

    /// Merges copies of one list, statement by statement. Loops with equal bounds become one loop.
    fn interleaved(&mut self, copies: Vec<Vec<Stmt>>) -> Vec<Stmt> {
        let mut copies: Vec<_> = copies.into_iter().map(Vec::into_iter).collect();
        let mut merged = vec![];
        while let Some(mut alike) = copies.iter_mut().map(Iterator::next).collect::<Option<Vec<_>>>() {
            let bounds =
                |stmt: &Stmt| stmt.axes().iter().map(|axis| (axis.start.clone(), axis.end.clone())).collect::<Vec<_>>();
            let shared_vars: Vec<_> = alike[0].axes().iter().map(|axis| Expr::from(axis.var)).collect();
            let jumps = alike[0].bodies().into_iter().flatten().any(escapes);
            if shared_vars.is_empty() || jumps || alike.iter().any(|stmt| bounds(stmt) != bounds(&alike[0])) {
                merged.extend(alike);
                continue;
            }
            let mut bodies = vec![];
            for stmt in &mut alike {
                let values: HashMap<_, _> = stmt.axes().iter().map(|axis| axis.var).zip(shared_vars.clone()).collect();
                let mut body = stmt.bodies_mut().into_iter().flat_map(std::mem::take).collect::<Vec<_>>();
                substitute(self.program, &mut body, &values);
                bodies.push(body);
            }
            let mut joint = alike.swap_remove(0);
            *joint.bodies_mut()[0] = self.interleaved(bodies);
            merged.push(joint);
        }
        merged
    }

    /// In a nest of two loops that only sum, unrolls the one that slides along the rows, and makes it the inner one.
    /// The rows then share its loads through a window of a few registers.
    fn put_sliding_loop_innermost(&self, body: &mut [Stmt], rows: Var) {
        for stmt in body {
            let Stmt::For(outer) = stmt else { continue };
            let [Stmt::For(inner)] = outer.body.as_mut_slice() else { continue };
            let elements: Vec<_> =
                accesses(self.program, &inner.body).iter().filter_map(|access| access.element.cloned()).collect();
            let slides = |axis: &Axis| elements.iter().any(|element| slides(element, rows, axis.var));
            let is_short = |axis: &Axis| axis.extent().as_int().is_some_and(|extent| (1..=32).contains(&extent));
            if slides(&outer.axis) && is_short(&outer.axis) && is_short(&inner.axis) && self.only_sums(&inner.body) {
                let is_box = !inner.axis.start.uses(outer.axis.var);
                if is_box {
                    std::mem::swap(&mut outer.axis, &mut inner.axis);
                    (outer.unroll, inner.unroll) = (Some(1), inner.axis.extent().as_int().map(|extent| extent as u32));
                }
            }
        }
    }

    /// Whether the iterations of a loop with this body can run in any order: it is one update of a variable.
    fn only_sums(&self, body: &[Stmt]) -> bool {
        let [(var, update)] = reduced_vars(body)[..] else { return false };
        body.len() == 1
            && !has_map(body)
            && matches!(body[0], Stmt::Update(_))
            && matches!(update.combine, Combine::Known(_))
            && !update.value.uses(var)
    }
}

/// The condition for the first branch of a body that is one branch, and that branch. Any other body is its own path.
fn usual_path(body: &[Stmt]) -> (Expr, &[Stmt]) {
    match body {
        [Stmt::If(condition, then, _)] if !condition.has_load() => (condition.clone(), then),
        _ => (Expr::bool(true), body),
    }
}

/// Whether one subscript moves with both variables.
fn slides(element: &Element, a: Var, b: Var) -> bool {
    element.indices.iter().any(|index| index.uses(a) && index.uses(b))
}
