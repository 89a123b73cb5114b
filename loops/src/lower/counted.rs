//! Loops whose trips can be counted beforehand.

use super::Lowerer;
use super::control::Continuation;
use super::frame::Named;
use crate::ir::{Axis, Expr, Origin, Stmt, Type};
use offlow_core::data::Ownership;
use offlow_core::graph::{Block, BlockKind, Loop, Region, State};
use offlow_core::{Diagnostic, Name, Result, Scalar};

impl<'g> Lowerer<'g> {
    /// Lowers the loop as a `For`, if it is one.
    pub(super) fn counted_loop(&mut self, block: &Block, repeated: &'g Loop) -> Result<bool> {
        let Some(counting) = repeated.counting() else { return Ok(false) };
        let (name, next) = (counting.variable, counting.next);
        let Some((first, limit)) = counting.start.zip(counting.bound()) else { return Ok(false) };
        let Some(&Named::Variable(var)) = self.frame.get(name) else { return Ok(false) };
        if var.ty != Type::INDEX || breaks(&repeated.body) {
            return Ok(false);
        }
        let assigned = repeated.body.assigned_symbols();
        let is_steady = |this: &Self, other: &Name| !assigned.contains(other) && !this.may_write(&repeated.body, other);
        // `next` names the variable too.
        if !limit.names().union(&next.names()).all(|other| is_steady(self, other)) {
            return Ok(false);
        }
        let (limit, next_value) = (self.value(limit)?, self.value(next)?);
        if !limit.ty().scalar().is_some_and(Scalar::is_integer) || next_value.ty() != Type::INDEX {
            return Ok(false);
        }
        let step = (next_value - var).simplified();
        // Constants that are compiled in may only now show the step's sign.
        let goes_astray = step.as_int().is_some_and(|step| step == 0 || (step < 0) != counting.descending);
        if step.uses(var) || goes_astray {
            return Ok(false);
        }
        let mut start = self.value_as(first, Type::INDEX)?;
        if step.as_int() != Some(1) && !first.names().into_iter().all(|other| other != name && is_steady(self, other)) {
            start = self.hold("first", start).into();
        }
        let slack = i64::from(counting.is_strict) * if counting.descending { 1 } else { -1 };
        let (axis, value) = self.stepped_axis(name, start, limit.cast(Scalar::I64) + slack, step)?;
        let mut after = value.clone();
        after.substitute(&|other| (other == axis.var).then(|| axis.end.clone().at_least(axis.start.clone())));
        // The bounds mean the same after the loop only if its body leaves the start alone.
        let is_start_steady = first.names().into_iter().all(|other| is_steady(self, other));
        let after = if is_start_steady {
            after.simplified()
        } else {
            let held = self.hold(name.clone(), after.simplified());
            self.symbols.insert(held);
            held.into()
        };
        let body = self.capture(|this| {
            this.scoped(|this| {
                this.frame.bind(name, Named::Value(value));
                this.loop_body(&repeated.body, Continuation::Nothing)
            })
        })?;
        self.emit_loops(vec![axis], body, &Origin::new(block.label.clone(), block.guid.clone()));
        self.emit(Stmt::set(var, after));
        Ok(true)
    }

    /// An axis for `start`, `start + step`, ... up to and including `last`, with the value at each of its points.
    pub(super) fn stepped_axis(&mut self, name: &Name, start: Expr, last: Expr, step: Expr) -> Result<(Axis, Expr)> {
        let var = self.program.add_index(name.clone());
        match step.as_int() {
            Some(0) => Err(Diagnostic::invalid(format!("`{name}` has a step of 0"))),
            Some(1) => Ok((Axis { var, start, end: (last + 1).simplified() }, var.into())),
            _ => {
                let end = super::views::count(&start, &last, &step);
                Ok((Axis { var, start: 0.into(), end }, (start + step * var).simplified()))
            }
        }
    }

    /// Whether running the region may change what a container of this name holds.
    fn may_write(&self, region: &Region, name: &Name) -> bool {
        let ownership = |name: &Name| self.frame.sdfg.containers.get(name).map(|container| container.ownership());
        let Some(own) = ownership(name).filter(|_| !matches!(self.frame.get(name), Some(Named::Known(..)))) else {
            return false;
        };
        let clashes =
            |other: &Name| other == name || own != Ownership::Owned || ownership(other) == Some(Ownership::Reference);
        region.states().any(|state| written(state).any(clashes))
    }
}

/// The containers that have edges into them.
pub(super) fn written(state: &State) -> impl Iterator<Item = &Name> {
    state.links().into_iter().filter(|link| link.edge.memlet.is_some()).filter_map(|link| state[link.dst].data())
}

fn breaks(body: &Region) -> bool {
    body.blocks.nodes().any(|(_, block)| match block.kind {
        BlockKind::Break => true,
        BlockKind::Loop(_) => false,
        _ => block.regions().into_iter().any(breaks),
    })
}
