//! Replaces a symbol by its value where it only ever has one.
//!
//! Needs declared symbols. Afterwards no symbol is just a name for integer arithmetic on symbols that never change,
//! and loops are bounded by symbols where they were bounded by scalar arguments.

use super::dead::Uses;
use super::formula::{holds_any, is_index_arithmetic};
use super::steps::{Step, chain, edit_control, edit_steps, remove_assignments};
use indexmap::IndexMap;
use offlow_core::expr::BinaryOp;
use offlow_core::graph::{BlockKind, NodeKind, State};
use offlow_core::{ContainerKind, Expr, Name, Scalar, Sdfg};
use std::collections::{BTreeMap, BTreeSet, HashMap};

/// A longer value keeps its symbol. Chains of symbols would otherwise grow without bound, some of them exponentially.
const MOST_NODES: usize = 48;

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
    let settled = settled_symbols(sdfg);
    let mut values: HashMap<Name, Expr> = HashMap::new();
    for (&name, value) in &only_values {
        let Some(mut value) = value.cloned().filter(|_| !free.contains(name)) else { continue };
        let (own, found) = (sdfg.symbols.get(name).and_then(|ty| ty.scalar()), sdfg.type_of(&value, &sdfg.symbols));
        let is_index = |ty| matches!(ty, Some(Scalar::I32 | Scalar::I64));
        value.substitute(&|other| values.get(other).cloned());
        let is_fixed = value
            .names()
            .into_iter()
            .all(|other| !only_values.contains_key(other) || (settled.contains(other) && !free.contains(other)));
        // Symbols are computed with in 64 bits, and a small literal in 32.
        let is_wide = !value.names().is_empty() || sdfg.type_of(&value, &sdfg.symbols) == Some(Scalar::I64);
        let keeps_width = (is_wide && own == sdfg.type_of(&value, &sdfg.symbols)) || !typed.contains(name);
        let mut nodes = 0;
        value.walk(&mut |_| nodes += 1);
        if is_fixed && is_index(own) && is_index(found) && keeps_width && nodes <= MOST_NODES {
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

/// The symbols that are assigned in one place, which runs once.
fn settled_symbols(sdfg: &Sdfg) -> BTreeSet<&Name> {
    let jumps = chain(&sdfg.body).into_iter().flatten().filter_map(|(_, jump)| jump);
    let mut counts: HashMap<&Name, usize> = HashMap::new();
    sdfg.body.assignments().into_iter().for_each(|(name, _)| *counts.entry(name).or_default() += 1);
    jumps.flat_map(|jump| &jump.assignments).map(|(name, _)| name).filter(|name| counts[name] == 1).collect()
}

/// Reads each integer argument that bounds a loop into a symbol, once. Ranges and subsets can hold only symbols.
///
/// This is for the outermost graph, whose scalars are passed by value.
pub fn read_bounds_into_symbols(sdfg: &mut Sdfg) -> bool {
    let loops = sdfg.body.all_blocks().into_iter().filter(|block| matches!(block.kind, BlockKind::Loop(_)));
    let mut bounds: BTreeSet<&Name> = loops.flat_map(|block| block.kind.exprs()).flat_map(Expr::names).collect();
    let feeding =
        sdfg.body.assignments().into_iter().filter(|(name, value)| bounds.contains(name) && value.as_name().is_none());
    bounds.extend(feeding.flat_map(|(_, value)| value.names()).collect::<Vec<_>>());
    bounds.retain(|name| {
        sdfg.containers.get(*name).is_some_and(|container| {
            let is_index = matches!(container.dtype.scalar(), Some(Scalar::I32 | Scalar::I64));
            container.kind == ContainerKind::Scalar && !container.transient && is_index
        })
    });
    if bounds.is_empty() || chain(&sdfg.body).is_none() {
        return false;
    }
    let uses = Uses::of(sdfg);
    let unwritten = bounds.into_iter().filter(|name| uses.writes(name) == 0);
    let symbols: BTreeMap<Name, Name> =
        unwritten.map(|name| (name.clone(), sdfg.fresh_name(&format!("{}_value", name.replace('.', "_"))))).collect();
    edit_control(&mut sdfg.body, &mut |expr| {
        expr.rewrite(&mut |part| match part {
            Expr::Name(name) => *name = symbols.get(name).unwrap_or(name).clone(),
            Expr::Index(base, _) if symbols.values().any(|symbol| base.as_name() == Some(symbol)) => {
                *part = (**base).clone()
            }
            _ => {}
        });
    });
    sdfg.symbols.extend(symbols.iter().map(|(scalar, symbol)| (symbol.clone(), sdfg.containers[scalar].dtype.clone())));
    let reads = symbols.iter().map(|(scalar, symbol)| Step::Set(symbol.clone(), Expr::Name(scalar.clone())));
    edit_steps(&mut sdfg.body, |steps| reads.chain(steps).collect());
    !symbols.is_empty()
}

/// The names in tasklets, and in control flow that could overflow if they were narrower.
fn names_whose_width_counts(sdfg: &Sdfg) -> BTreeSet<Name> {
    let grows = |part: &Expr| matches!(part, Expr::Binary(BinaryOp::Mul | BinaryOp::Shl | BinaryOp::Pow, ..));
    let control = sdfg.body.control_exprs().into_iter().filter(|expr| holds_any(expr, grows));
    let tasklets =
        sdfg.body.states().flat_map(State::nodes).filter(|(_, node)| matches!(node.kind, NodeKind::Tasklet(_)));
    control.flat_map(Expr::names).cloned().chain(tasklets.flat_map(|(_, node)| node.free_names())).collect()
}
