//! The variables that statements read before they assign them.

use super::{Memory, own_accesses, walk};
use crate::ir::{Program, Stmt, Var};
use rustc_hash::FxHashSet;
use std::collections::BTreeSet;

/// Those that some way through the statements reads first. For the body of a loop: those that it carries or is given.
pub fn incoming_variables(program: &Program, body: &[Stmt]) -> BTreeSet<Var> {
    Flow::through(program, body, [], Ways::All)
}

/// Those that are read where no way leads from an assignment, if only these have values at the start.
pub fn unset_variables(program: &Program, body: &[Stmt], given: impl IntoIterator<Item = Var>) -> BTreeSet<Var> {
    Flow::through(program, body, given, Ways::Some)
}

/// The ways to a statement on which a variable must be assigned, to count as set there.
#[derive(Clone, Copy, PartialEq)]
enum Ways {
    All,
    Some,
}

struct Flow<'a> {
    program: &'a Program,
    ways: Ways,
    set: FxHashSet<Var>,
    /// The same, in the order in which they were set.
    log: Vec<Var>,
    read_unset: BTreeSet<Var>,
}

impl Flow<'_> {
    fn through(program: &Program, body: &[Stmt], given: impl IntoIterator<Item = Var>, ways: Ways) -> BTreeSet<Var> {
        let mut flow =
            Flow { program, ways, set: given.into_iter().collect(), log: vec![], read_unset: BTreeSet::new() };
        flow.list(body);
        flow.read_unset
    }

    fn list(&mut self, list: &[Stmt]) {
        let start = self.log.len();
        for stmt in list {
            if matches!(stmt, Stmt::Label(_)) && self.ways == Ways::All {
                self.forget_since(start);
            }
            self.statement(stmt);
        }
    }

    fn statement(&mut self, stmt: &Stmt) {
        self.reads(stmt);
        stmt.assigned().into_iter().for_each(|var| self.assign(var));
        let start = self.log.len();
        match stmt {
            Stmt::If(_, then, otherwise) => {
                self.list(then);
                let mut assigned = self.forget_since(start);
                self.list(otherwise);
                if self.ways == Ways::All {
                    assigned.retain(|var| self.set.contains(var));
                    self.forget_since(start);
                }
                assigned.into_iter().for_each(|var| self.assign(var));
            }
            Stmt::Map(_) => {
                let (body, mut hidden) = (stmt.bodies()[0], vec![]);
                walk(body, &mut |inner| hidden.extend(inner.assigned().into_iter().filter(|var| self.set.remove(var))));
                stmt.axes().iter().for_each(|axis| self.assign(axis.var));
                self.list(body);
                self.forget_since(start);
                self.set.extend(hidden);
            }
            Stmt::For(_) | Stmt::While(..) => {
                stmt.axes().iter().for_each(|axis| self.assign(axis.var));
                self.list(stmt.bodies()[0]);
                if self.ways == Ways::All {
                    self.forget_since(start);
                }
                stmt.axes().iter().for_each(|axis| _ = self.set.remove(&axis.var));
            }
            _ => {}
        }
    }

    fn reads(&mut self, stmt: &Stmt) {
        own_accesses(self.program, stmt, &mut |access| match access.memory {
            Memory::Var(var) if access.reads() && !self.set.contains(&var) => _ = self.read_unset.insert(var),
            _ => {}
        });
    }

    fn assign(&mut self, var: Var) {
        if self.set.insert(var) {
            self.log.push(var);
        }
    }

    /// Returns those that were still set.
    fn forget_since(&mut self, position: usize) -> Vec<Var> {
        self.log.drain(position..).filter(|var| self.set.remove(var)).collect()
    }
}
