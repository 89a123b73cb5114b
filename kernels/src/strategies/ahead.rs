//! Asks for the next level's inputs while a column's physics works on this one. Such a kernel has too few threads to hide
//! a wait for main memory, and no registers to load into early.
//!
//! ```text
//! for k                             for k
//!     ... t[k, i] ...         =>        if k + 1 < K: prefetch t[k + 1, i]
//!                                       ... t[k, i] ...
//! ```

use super::reuse::uses_any;
use crate::builder::Builder;
use crate::plan::Choice;
use offlow_loops::analysis::{Effects, Memory, Scope, own_accesses, size};
use offlow_loops::ir::{Axis, BufferKind, Element, Expr, For, Map, Side, Stmt, Var};
use std::collections::BTreeSet;

/// A lighter level is over before its successor's inputs could arrive, and leaves registers for many threads.
const LEAST_SIZE: usize = 250;
/// Trips of an inner loop, such as one over species, that each get their own request.
const MOST_SPECIES: i64 = 8;
/// A level with more inputs keeps the memory busy by itself, and requests only cost it time.
const MOST_REQUESTS: usize = 32;

impl Builder<'_> {
    pub fn load_ahead(&mut self, scope: &Scope, map: &mut Map) {
        let kernel = Effects::of(self.program, &map.body);
        let columns: Vec<_> = map.axes.iter().map(|axis| axis.var).collect();
        self.ahead_in(&scope.about(&map.axes), &mut map.body, &kernel, &columns);
    }

    fn ahead_in(&mut self, scope: &Scope, list: &mut [Stmt], kernel: &Effects, columns: &[Var]) {
        for stmt in list {
            match stmt {
                Stmt::For(levels)
                    if scope.trips(&levels.axis) > MOST_SPECIES as f64 && size(&levels.body) >= LEAST_SIZE =>
                {
                    let is_input = |element: &Element| {
                        let buffer = &self.program[element.buffer];
                        buffer.side == Side::Device
                            && matches!(buffer.kind, BufferKind::Argument { may_alias: false } | BufferKind::Temporary)
                            && !kernel.writes.contains(&Memory::Buffer(element.buffer))
                            && uses_any(element, |var| columns.contains(&var))
                    };
                    let requests: Vec<_> =
                        self.next_inputs(levels).into_iter().filter(is_input).map(Stmt::Prefetch).collect();
                    if (1..=MOST_REQUESTS).contains(&requests.len()) {
                        self.note(Choice::Ahead);
                        levels.body.insert(
                            0,
                            Stmt::when((Expr::from(levels.axis.var) + 1).less(levels.axis.end.clone()), requests),
                        );
                    }
                }
                Stmt::If(_, then, otherwise) => {
                    [then, otherwise].into_iter().for_each(|arm| self.ahead_in(scope, arm, kernel, columns))
                }
                _ => {}
            }
        }
    }

    /// What the next trip may read, and this one does not.
    fn next_inputs(&self, For { axis, body, .. }: &For) -> Vec<Element> {
        let effects = Effects::of(self.program, body);
        let is_known = |index: &Expr| effects.is_steady(self.program, index);
        let now: BTreeSet<_> =
            self.elements(body).into_iter().filter(|element| element.indices.iter().all(is_known)).collect();
        let next = now.iter().map(|element| element.at(axis.var, &(Expr::from(axis.var) + 1)));
        next.filter(|element| !now.contains(element) && is_known(&axis.end)).collect()
    }

    /// With a copy for each point of the short loops around it.
    fn elements(&self, list: &[Stmt]) -> BTreeSet<Element> {
        let mut elements = BTreeSet::new();
        for stmt in list {
            own_accesses(self.program, stmt, &mut |access| elements.extend(access.element.cloned()));
            let inner = stmt.bodies().into_iter().flat_map(|body| self.elements(body)).collect();
            let at_each_point = |inner: BTreeSet<Element>, Axis { var, start, end }: &Axis| {
                let Some((start, end)) =
                    start.as_int().zip(end.as_int()).filter(|(start, end)| end - start <= MOST_SPECIES)
                else {
                    return inner;
                };
                inner.iter().flat_map(|element| (start..end).map(|point| element.at(*var, &point.into()))).collect()
            };
            elements.extend(stmt.axes().iter().fold(inner, at_each_point));
        }
        elements
    }
}
