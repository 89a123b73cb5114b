//! What an instruction reads and writes.

use super::bounds::{self, Bound, implied};
use super::reductions::as_reduction;
use super::{Instruction, Kernel, Names, Role};
use crate::is_arithmetic;
use offlow_core::expr::BinaryOp;
use offlow_core::{Expr, Name};

#[derive(Clone, Debug)]
pub(super) struct Access {
    pub variable: Name,
    pub subscripts: Vec<Expr>,
    pub is_write: bool,
    /// The instruction's, and those of the reductions around it.
    pub inames: Names,
    /// What the conditions around it say of inames and parameters.
    pub facts: Vec<Bound>,
}

impl Kernel {
    pub(super) fn is_parameter(&self, name: &Name) -> bool {
        self.variables.get(name).is_some_and(|variable| variable.role == Role::Parameter)
    }

    /// Whether inames and parameters alone decide this integer.
    pub(super) fn is_index(&self, expr: &Expr) -> bool {
        is_arithmetic(expr, &|name| self.inames.contains_key(name) || self.is_parameter(name))
    }

    /// The variables that bound its loops count as read.
    pub(super) fn accesses(&self, instruction: &Instruction) -> Vec<Access> {
        let (variable, subscripts, facts) = Default::default();
        let mut around = Access { variable, subscripts, is_write: false, inames: instruction.inames.clone(), facts };
        let mut found = vec![];
        for condition in &instruction.conditions {
            self.reads(condition, &around, &mut found);
            around.facts.extend(implied(condition, true, &|expr| self.is_index(expr)));
        }
        if let Some((target, value)) = instruction.assignment() {
            let position = found.len();
            self.reads(target, &around, &mut found);
            found.iter_mut().skip(position).take(1).for_each(|access| access.is_write = true);
            self.reads(value, &around, &mut found);
        }
        let inames = &instruction.inames | &self.inames_in(instruction.exprs());
        let limiting = self.domain.iter().filter(|bound| self.is_within(bound, &inames)).flat_map(bounds::names);
        let limiting: Names =
            limiting.filter(|it| !self.inames.contains_key(*it) && !self.is_parameter(it)).cloned().collect();
        found.extend(limiting.into_iter().map(|variable| Access { variable, ..around.clone() }));
        found
    }

    fn reads(&self, expr: &Expr, around: &Access, found: &mut Vec<Access>) {
        let given = |condition: &Expr, truth| {
            let facts = [&around.facts[..], &implied(condition, truth, &|expr| self.is_index(expr))].concat();
            Access { facts, ..around.clone() }
        };
        match expr {
            Expr::Name(name) if self.inames.contains_key(name) => {}
            Expr::Name(name) => found.push(Access { variable: name.clone(), ..around.clone() }),
            Expr::Index(base, subscripts) => {
                let variable = base.as_name().cloned().unwrap_or_default();
                found.push(Access { variable, subscripts: subscripts.clone(), ..around.clone() });
                subscripts.iter().for_each(|subscript| self.reads(subscript, around, found));
            }
            Expr::Select(condition, then, otherwise) => {
                self.reads(condition, around, found);
                self.reads(then, &given(condition, true), found);
                self.reads(otherwise, &given(condition, false), found);
            }
            Expr::Binary(op @ (BinaryOp::And | BinaryOp::Or), a, b) => {
                self.reads(a, around, found);
                self.reads(b, &given(a, *op == BinaryOp::And), found);
            }
            _ if let Some((_, inames, body)) = as_reduction(expr) => {
                self.reads(body, &Access { inames: &around.inames | &inames, ..around.clone() }, found);
            }
            _ => expr.children().into_iter().for_each(|child| self.reads(child, around, found)),
        }
    }
}
