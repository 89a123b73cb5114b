//! Passes that tidy a graph, so that its parallelism shows and placement has less to decide.

mod constants;
mod dead;
mod extrema;
pub(crate) mod formula;
pub(crate) mod homes;
mod inline;
mod raise;
mod relays;
mod specialize;
mod statements;
mod states;
pub(crate) mod steps;
mod viewed_reads;
mod views;

pub(crate) use dead::{Uses, remove_unused_declarations};
pub(crate) use inline::INLINE;
pub(crate) use raise::RAISE_CONTROL_FLOW;
pub(crate) use specialize::SPECIALIZE;
pub use specialize::decide_switches;
pub(crate) use states::fuse_states;

use crate::{Notes, Options, Pass};
use offlow_core::{Result, Sdfg};

pub(crate) const SIMPLIFY: Pass = Pass {
    name: "simplify",
    summary: "Raises control flow, propagates symbols, joins scalar statements and states, and drops what is dead",
    options: &[],
    run: simplify,
};

fn simplify(sdfg: &mut Sdfg, options: &Options, notes: &mut Notes) -> Result<bool> {
    let raised = (RAISE_CONTROL_FLOW.run)(sdfg, options, &mut Notes::default())?;
    // Once a graph is placed, a scalar temporary may be what carries a value from one side to the other.
    let placed = offlow_core::sides::mentions_device(sdfg);
    let tidied = !placed && tidy(sdfg, false);
    if placed && !raised {
        notes.decline("the graph is already scheduled for the GPU");
    }
    Ok(raised || tidied)
}

fn tidy(sdfg: &mut Sdfg, is_nested: bool) -> bool {
    let mut changed = homes::preserving(sdfg, |sdfg| {
        let assigned = sdfg.assigned_symbols();
        let edited = views::dissolve(sdfg)
            | viewed_reads::resolve(sdfg)
            | statements::join(sdfg, is_nested)
            | relays::bypass(sdfg)
            | extrema::recognise(sdfg)
            | (!is_nested && constants::read_bounds_into_symbols(sdfg))
            | constants::propagate(sdfg)
            | dead::remove(sdfg);
        edited | remove_unused_declarations(sdfg, &assigned)
    });
    for nested in sdfg.nested_mut() {
        changed |= tidy(&mut nested.sdfg, true);
    }
    changed
}

/// Applies `edit` to a graph and then to each graph inside it. Returns whether any call did.
pub(crate) fn each_graph(sdfg: &mut Sdfg, edit: &mut dyn FnMut(&mut Sdfg) -> bool) -> bool {
    let changed = edit(sdfg);
    sdfg.nested_mut().fold(changed, |changed, nested| changed | each_graph(&mut nested.sdfg, edit))
}

/// Declares the type of every symbol, so that moving or removing an assignment cannot change one.
pub(crate) fn declare_symbols(sdfg: &mut Sdfg) {
    if sdfg.body.assignments().iter().any(|(name, _)| !sdfg.symbols.contains_key(name)) {
        let mut types = sdfg.symbol_types();
        for name in sdfg.assigned_symbols() {
            sdfg.symbols.extend(types.swap_remove_entry(&name));
        }
    }
}
