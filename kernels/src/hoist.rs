//! Takes out of a block's sweep the index arithmetic that is the same in every step.
//!
//! ```text
//! for step                                       last = held(int(max(...)))
//!     if int(step) < int(max(...)): ...    =>    for step
//!     barrier                                        if int(step) < last: ...
//!                                                    barrier
//! ```
//!
//! The compiler would rather do it again in each step than spend a register, and a sweep waits for every instruction.

use offlow_core::{Name, Scalar};
use offlow_loops::analysis::{Effects, Memory, Uses};
use offlow_loops::edit::edit_elements;
use offlow_loops::ir::{Element, Expr, Function, Program, Space, Stmt, Target, Type, Var};
use std::collections::BTreeMap;
use std::slice::from_ref;

/// Gives its argument, which the compiler then knows nothing about. The back end defines it.
const HELD: Function = Function::Other(Name::new_static("held"));

pub fn hoist_from_sweeps(program: &mut Program, list: &mut Vec<Stmt>) {
    for mut stmt in std::mem::take(list) {
        stmt.bodies_mut().into_iter().for_each(|body| hoist_from_sweeps(program, body));
        let has_barrier = |body: &[Stmt]| body.iter().any(|inner| matches!(inner, Stmt::Barrier(_)));
        if matches!(&stmt, Stmt::For(sweep) if sweep.step.is_none() && has_barrier(&sweep.body)) {
            let (uses, effects) = (Uses::of(program, from_ref(&stmt)), Effects::of_one(program, &stmt));
            Hoisting { program, uses, effects, held: BTreeMap::new(), before: list }.list(stmt.bodies_mut()[0]);
        }
        list.push(stmt);
    }
}

struct Hoisting<'a> {
    program: &'a mut Program,
    /// Of the sweep. The variables that have left it are no longer among its writes.
    uses: Uses,
    effects: Effects,
    held: BTreeMap<Expr, Var>,
    before: &'a mut Vec<Stmt>,
}

impl Hoisting<'_> {
    fn is_fixed(&self, expr: &Expr) -> bool {
        !expr.is_opaque() && self.effects.is_steady(self.program, expr)
    }

    fn list(&mut self, list: &mut Vec<Stmt>) {
        for mut stmt in std::mem::take(list) {
            match &mut stmt {
                Stmt::Assign(Target::Var(var), value)
                    if var.is_index() && self.uses.counts(Memory::Var(*var)).1 == 1 && self.is_fixed(value) =>
                {
                    self.effects.writes.remove(&Memory::Var(*var));
                    self.before.push(stmt);
                    continue;
                }
                Stmt::If(condition, then, _) => {
                    self.limits(condition);
                    self.list(then);
                }
                _ => edit_elements(std::slice::from_mut(&mut stmt), &mut |element| self.address(element)),
            }
            list.push(stmt);
        }
    }

    /// Leaves an element of shared memory one subscript: a part that was worked out before, and what the step adds.
    fn address(&mut self, element: &mut Element) {
        let tile = &self.program[element.buffer];
        if !matches!(tile.space, Space::Shared(_)) || !tile.strides.last().is_some_and(|stride| stride.is_number(1)) {
            return;
        }
        let offset = tile.offset(&element.indices);
        let terms = offset.polynomial();
        let fixed =
            terms.terms().filter(|(atoms, _)| !atoms.is_empty() && atoms.iter().all(|atom| self.is_fixed(atom)));
        let base = fixed
            .fold(Expr::index(0), |sum, (atoms, factor)| sum + Expr::product(atoms.iter().cloned()) * factor)
            .simplified();
        if base.as_int().is_none() {
            let held = self.held(base.clone().cast(Scalar::I32)).cast(Scalar::I64);
            element.indices.fill(0.into());
            if let Some(last) = element.indices.last_mut() {
                *last = (offset - base + held).simplified();
            }
        }
    }

    fn held(&mut self, value: Expr) -> Expr {
        let var = *self.held.entry(value.clone()).or_insert_with(|| {
            let var = self.program.add_var("fixed", Scalar::I32);
            self.before.push(Stmt::set(var, Expr::Call(HELD, vec![value])));
            var
        });
        var.into()
    }

    fn limits(&mut self, expr: &mut Expr) {
        if expr.ty() != Type::from(Scalar::I32) || expr.as_int().is_some() || !self.is_fixed(expr) {
            return expr.children_mut().into_iter().for_each(|child| self.limits(child));
        }
        *expr = self.held(expr.clone());
    }
}
