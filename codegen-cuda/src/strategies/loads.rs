//! Puts several loads in flight at once. A compiler will not move a load ahead of a division or a function, which
//! branch, so the loads are written first.

use crate::kernel::Builder;
use offlow_loops::analysis::{Effects, Memory, Uses, size};
use offlow_loops::edit::{fresh_like, instance};
use offlow_loops::ir::{Axis, BinaryOp, Element, Expr, Stmt, Target, Type};

/// Loads that a thread can hold in registers without crowding out other threads.
const MOST_IN_FLIGHT: f64 = 12.0;
/// A longer body has enough to do while it waits.
pub const LIGHT_SIZE: usize = 60;

impl Builder<'_> {
    /// Splits off the loads that the body is sure to make and can make first, with the subscripts that they need.
    pub fn loads_first(&mut self, body: Vec<Stmt>, is_allowed: &dyn Fn(&Element) -> bool) -> (Vec<Stmt>, Vec<Stmt>) {
        let uses = Uses::of(self.program, &body);
        let (mut first, mut rest, mut earlier) = (vec![], vec![], Effects::default());
        for mut stmt in body {
            if !earlier.jumps && matches!(stmt, Stmt::Assign(..) | Stmt::Update(_)) {
                stmt.exprs_mut().into_iter().for_each(|expr| self.take_loads(expr, &earlier, is_allowed, &mut first));
                if let Stmt::Assign(Target::Var(var), value) = &stmt
                    && (var.ty == Type::INDEX || matches!(value, Expr::Var(_)))
                    && uses.counts(Memory::Var(*var)).1 == 1
                    && !earlier.touches(Memory::Var(*var))
                    && earlier.keeps(self.program, value)
                    && !value.has_load()
                {
                    first.push(stmt);
                    continue;
                }
            }
            earlier.add(&Effects::of_one(self.program, &stmt));
            rest.push(stmt);
        }
        (first, rest)
    }

    fn take_loads(
        &mut self,
        expr: &mut Expr,
        earlier: &Effects,
        is_allowed: &dyn Fn(&Element) -> bool,
        first: &mut Vec<Stmt>,
    ) {
        let is_conditional = matches!(expr, Expr::Select(..) | Expr::Binary(BinaryOp::And | BinaryOp::Or, ..));
        for child in expr.children_mut().into_iter().take(if is_conditional { 1 } else { usize::MAX }) {
            self.take_loads(child, earlier, is_allowed, first);
        }
        if let Expr::Load(element) = &*expr
            && !element.indices.is_empty()
            && is_allowed(element)
            && earlier.keeps(self.program, expr)
        {
            let known = first.iter().find_map(|stmt| match stmt {
                Stmt::Assign(Target::Var(var), value) if value == expr => Some(*var),
                _ => None,
            });
            let var = known.unwrap_or_else(|| {
                self.program.add_var(format!("{}_at", self.program[element.buffer].name), expr.ty())
            });
            let load = std::mem::replace(expr, var.into());
            first.extend(known.is_none().then(|| Stmt::set(var, load)));
        }
    }

    /// The body for several points of a strided loop at once, and how many. A point past the end loads what the first
    /// one does, and does no more.
    pub fn in_flight(&mut self, axis: &Axis, step: &Expr, body: Vec<Stmt>, rounds: f64) -> (Vec<Stmt>, i64) {
        if rounds <= 1.0 || size(&body) > LIGHT_SIZE || body.iter().any(|stmt| !stmt.axes().is_empty()) {
            return (body, 1);
        }
        let (first, rest) = self.loads_first(body, &|_| true);
        let moves = |stmt: &&Stmt| {
            stmt.exprs().iter().any(|value| value.has_load() && (value.uses(axis.var) || first.len() > 4))
        };
        let most = (MOST_IN_FLIGHT / first.iter().filter(moves).count().max(1) as f64).floor().max(1.0);
        let copies = (rounds / (rounds / most).ceil()).ceil() as i64;
        let (split, whole) = (first.len(), [first, rest].concat());
        if copies == 1 || split == 0 {
            return (whole, 1);
        }
        let (mut loads, mut work) = (vec![], vec![]);
        for copy in 0..copies {
            let (point, at) = (fresh_like(self.program, axis.var), (step.clone() * copy + axis.var).simplified());
            let exists = if copy == 0 { Expr::bool(true) } else { at.clone().less(axis.end.clone()) };
            loads.push(Stmt::set(point, Expr::select(exists.clone(), at, axis.var.into()).simplified()));
            let mut own = instance(self.program, &whole, [(axis.var, point.into())]);
            let rest = own.split_off(split);
            loads.extend(own);
            work.extend(if copy == 0 { rest } else { vec![Stmt::when(exists, rest)] });
        }
        ([loads, work].concat(), copies)
    }
}
