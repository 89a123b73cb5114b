//! The variables whose values may still be read.

use super::{escapes, incoming_variables};
use crate::ir::{Program, Stmt, Var};
use std::collections::BTreeSet;
use std::slice::from_ref;

/// Those that are live at one point of a program. The default is its end.
#[derive(Clone, Default)]
pub struct Live {
    vars: BTreeSet<Var>,
    /// A jump leads to code that has not been looked at.
    is_unknown: bool,
}

impl Live {
    pub fn has(&self, var: Var) -> bool {
        self.is_unknown || self.vars.contains(&var)
    }

    pub fn add(&mut self, var: Var) {
        self.vars.insert(var);
    }

    /// Moves from after a statement to before it. `at_end` is for the end of its list.
    pub fn step_back(&mut self, program: &Program, stmt: &Stmt, at_end: &Self) {
        stmt.assigned().iter().for_each(|var| _ = self.vars.remove(var));
        self.vars.extend(incoming_variables(program, from_ref(stmt)));
        if escapes(stmt) {
            self.vars.extend(&at_end.vars);
            self.is_unknown |= at_end.is_unknown || has_goto(stmt);
        }
    }

    /// At the end of the bodies of a statement, given what is live after it.
    #[must_use]
    pub fn inside(&self, program: &Program, stmt: &Stmt) -> Self {
        let mut inner = match stmt {
            Stmt::Map(_) => return Self::default(),
            _ => self.clone(),
        };
        if let Stmt::For(_) | Stmt::While(..) = stmt {
            inner.vars.extend(incoming_variables(program, from_ref(stmt)));
        }
        inner.is_unknown |= has_goto(stmt);
        inner
    }
}

fn has_goto(stmt: &Stmt) -> bool {
    stmt.any(&|inner| matches!(inner, Stmt::Goto(_)))
}
