//! Makes small graphs out of large ones, for finding faults. Unlike passes, these change what a graph computes.

mod cutout;
mod reduce;

pub use cutout::{Cutout, cutout};
pub use reduce::reduce;

use offlow_core::{Container, Expr, Name, Sdfg};
use std::collections::BTreeSet;

/// Drops the containers, symbols and constants that nothing in this graph mentions.
fn drop_unused(sdfg: &mut Sdfg) {
    let mut used: BTreeSet<Name> = sdfg.body.names();
    used.extend(sdfg.assigned_symbols());
    used.extend(sdfg.body.states().flat_map(|state| state.accesses().into_keys().cloned()));
    loop {
        let in_use = sdfg.containers.iter().filter(|(name, _)| used.contains(*name));
        let in_layouts = in_use.flat_map(|(_, container)| Container::exprs(container)).flat_map(Expr::names);
        let owners = used.iter().filter_map(|name| Some(Name::from(name.split_once('.')?.0)));
        let more: Vec<_> = in_layouts.cloned().chain(owners).filter(|name| !used.contains(name)).collect();
        if more.is_empty() {
            break;
        }
        used.extend(more);
    }
    sdfg.containers.retain(|name, _| used.contains(name));
    sdfg.symbols.retain(|name, _| used.contains(name));
    sdfg.arg_names.retain(|name| used.contains(name));
    // Nested graphs see constants without naming them here.
    if sdfg.nested().next().is_none() {
        sdfg.constants.retain(|name, _| used.contains(name));
    }
}
