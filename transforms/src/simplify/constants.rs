//! Replaces a symbol by its value where it only ever has one.
//!
//! Needs declared symbols. Afterwards no symbol is just a name for integer arithmetic on symbols that never change.

use super::formula::{holds_any, is_index_arithmetic};
use super::steps::remove_assignments;
use indexmap::IndexMap;
use offlow_core::expr::BinaryOp;
use offlow_core::graph::{BlockKind, NodeKind, State};
use offlow_core::{Expr, Name, Scalar, Sdfg};
use std::collections::{BTreeSet, HashMap};

pub fn propagate(sdfg: &mut Sdfg) -> bool {
    let mut only_values: IndexMap<&Name, Option<&Expr>> = IndexMap::new();
    for (name, value) in sdfg.body.assignments() {
        let only = only_values.entry(name).or_insert(Some(value));
        *only = only.filter(|other| *other == value && is_index_arithmetic(value, sdfg));
    }
    for block in sdfg.body.all_blocks() {
        if let BlockKind::Loop(repeated) = &block.kind {
            only_values.extend(repeated.init.iter().chain(&repeated.update).map(|(name, _)| (name, None)));
        }
    }
    if only_values.values().all(Option::is_none) {
        return false;
    }
    let (free, typed) = (sdfg.free_symbols(), names_whose_width_counts(sdfg));
    let mut values: HashMap<Name, Expr> = HashMap::new();
    for (&name, value) in &only_values {
        let Some(mut value) = value.cloned().filter(|_| !free.contains(name)) else { continue };
        let (own, found) = (sdfg.symbols.get(name).and_then(|ty| ty.scalar()), sdfg.type_of(&value, &sdfg.symbols));
        let is_index = |ty| matches!(ty, Some(Scalar::I32 | Scalar::I64));
        value.substitute(&|other| values.get(other).cloned());
        let is_fixed = value.names().into_iter().all(|other| !only_values.contains_key(other));
        let keeps_width = own == sdfg.type_of(&value, &sdfg.symbols) || !typed.contains(name);
        if is_fixed && is_index(own) && is_index(found) && keeps_width {
            values.insert(name.clone(), value);
        }
    }
    if values.is_empty() {
        return false;
    }
    remove_assignments(&mut sdfg.body, &|name| values.contains_key(name));
    sdfg.substitute(&|name| values.get(name).cloned());
    sdfg.symbols.retain(|name, _| !values.contains_key(name));
    true
}

/// The names in tasklets, and in control flow that could overflow if they were narrower.
fn names_whose_width_counts(sdfg: &Sdfg) -> BTreeSet<Name> {
    let grows = |part: &Expr| matches!(part, Expr::Binary(BinaryOp::Mul | BinaryOp::Shl | BinaryOp::Pow, ..));
    let control = sdfg.body.control_exprs().into_iter().filter(|expr| holds_any(expr, grows));
    let tasklets =
        sdfg.body.states().flat_map(State::nodes).filter(|(_, node)| matches!(node.kind, NodeKind::Tasklet(_)));
    control.flat_map(Expr::names).cloned().chain(tasklets.flat_map(|(_, node)| node.free_names())).collect()
}
