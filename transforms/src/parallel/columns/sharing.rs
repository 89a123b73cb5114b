//! Proves that columns are independent, and says how they share each thing that the loop writes.

use super::Shifts;
use crate::parallel::effects::{Access, Counter, as_written, is_invariant, is_one_element};
use crate::parallel::plan::{Candidate, Plan, Sharing};
use crate::simplify::formula::{as_element, holds_any};
use offlow_core::dependence::both;
use offlow_core::expr::BinaryOp;
use offlow_core::{Expr, Name, Sdfg};
use std::collections::BTreeSet;

fn is_column(counter: &Counter, sites: &Shifts) -> bool {
    counter.site.is_some_and(|site| sites.contains_key(&site))
}

/// How many of an access's levels make up one trip of its loop over columns. `None` if it is in no such loop.
fn column_levels(access: &Access, sites: &Shifts) -> Option<usize> {
    let position = access.levels.iter().position(|level| level.counter.iter().any(|it| is_column(it, sites)))?;
    Some(position + 1)
}

impl Candidate<'_> {
    /// The plan, and what must hold for it to be right.
    pub(super) fn plan_columns(&self, sites: &Shifts) -> Result<(Plan, Option<Expr>), String> {
        let is_nested = |access: &Access| access.counters().filter(|counter| is_column(counter, sites)).count() > 1;
        if self.effects.changed.values().flatten().any(is_nested) {
            return Err("one loop over columns is inside another".into());
        }
        let (mut plan, mut provisos) = (Plan::new(), vec![]);
        for name in self.effects.changed.keys() {
            let sharing = match self.column_dimension(name, sites) {
                Some(dimension) => self.slice_or_shared(name, dimension),
                None if self.is_needed_later(name) => {
                    return Err(format!("several columns may write `{name}`, and the last value is needed afterwards"));
                }
                None => {
                    provisos.extend(self.rule_out_flow(name, sites)?);
                    self.privatise(name, sites)?
                }
            };
            plan.insert(name.clone(), sharing);
        }
        self.check_layouts(&plan)?;
        Ok((plan, provisos.into_iter().reduce(both).map(|proviso| as_written(proviso, self.sdfg))))
    }

    /// A dimension in which every access has its own column's index.
    fn column_dimension(&self, name: &Name, sites: &Shifts) -> Option<usize> {
        self.effects.own_dimension(name, &|access| {
            access.counters().find_map(|counter| Some((counter, sites.get(&counter.site?)?.clone())))
        })
    }

    /// Fails if one column may read what another wrote. Gives the proviso, if that is ruled out only under one.
    fn rule_out_flow(&self, name: &Name, sites: &Shifts) -> Result<Option<Expr>, String> {
        let trip = |access: &Access| column_levels(access, sites);
        let flows = |given: &Expr| self.effects.has_flow(name, self.sdfg, &trip, given);
        if !flows(&Expr::Bool(true)) {
            return Ok(None);
        }
        let proviso = self.some_write_is_enabled(name, sites).filter(|proviso| !flows(proviso));
        proviso.map(Some).ok_or_else(|| format!("one column may read the `{name}` that another wrote"))
    }

    /// Gives each column a copy of its own, if that costs little.
    fn privatise(&self, name: &Name, sites: &Shifts) -> Result<Sharing, String> {
        let (sharing, is_cheap) = if self.effects.is_exposed(name, self.sdfg) {
            (Sharing::CopiedIn, self.is_cheap_to_copy(name))
        } else {
            // Every column would repeat the filling of an array outside the loops over columns.
            let is_in_columns = |access| column_levels(access, sites).is_some();
            (Sharing::Private, self.is_scalar(name) || self.effects.accesses(name).iter().all(is_in_columns))
        };
        is_cheap.then_some(sharing).ok_or_else(|| format!("every column would need all of `{name}` to itself"))
    }

    /// Code such as `if mode == 0: x = ...; elif mode == 1: x = ...` leaves another column's `x` for any other mode.
    /// This gives the condition that each read that may see that has a mode that writes.
    fn some_write_is_enabled(&self, name: &Name, sites: &Shifts) -> Option<Expr> {
        let accesses = self.effects.accesses(name);
        let may_be_stale = |read: &&Access| read.reads() && read.defined_within < column_levels(read, sites);
        let enabled = |read: &Access| {
            let is_in_trip = |write: &&Access| Some(write.shared_levels(read)) >= column_levels(read, sites);
            let writes = accesses.iter().filter(|access| access.writes()).filter(is_in_trip);
            let guards: BTreeSet<_> = writes.filter_map(|write| self.invariant_guard(write, read)).collect();
            guards.into_iter().cloned().reduce(|a, b| Expr::binary(BinaryOp::Or, a, b))
        };
        accesses.iter().filter(may_be_stale).filter_map(enabled).collect::<BTreeSet<_>>().into_iter().reduce(both)
    }

    /// The innermost condition around the write, and not around the read, that can be tested before the loop.
    fn invariant_guard<'a>(&self, write: &'a Access, read: &Access) -> Option<&'a Expr> {
        let mut guards = write.levels[write.shared_levels(read)..].iter().map(|level| &level.condition);
        guards.rfind(|guard| is_invariant(guard) && is_safe_to_test(guard, self.sdfg))
    }
}

/// Whether a condition can be evaluated where the program would not have: it indexes no array and divides nothing.
fn is_safe_to_test(condition: &Expr, sdfg: &Sdfg) -> bool {
    use BinaryOp::{Div, FloorDiv, Mod, Rem};
    !holds_any(condition, |part| match part {
        Expr::Index(..) => as_element(part, sdfg).is_none_or(|(data, _)| !is_one_element(&sdfg.containers[data])),
        other => matches!(other, Expr::Binary(Div | FloorDiv | Rem | Mod, ..)),
    })
}
