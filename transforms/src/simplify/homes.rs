//! Keeps the values of transients alive while the states that use them are merged.

use offlow_core::allocation::{Allocations, Home};
use offlow_core::graph::{NodeId, State};
use offlow_core::{ContainerKind, Lifetime, Sdfg};

/// Runs `edit`, which says whether it changed the graph.
///
/// A transient that is left in one state would be new on each visit. If it may read what an earlier visit wrote, it
/// is given the lifetime that it had.
pub fn preserving(sdfg: &mut Sdfg, edit: impl FnOnce(&mut Sdfg) -> bool) -> bool {
    let before = Allocations::of(sdfg);
    if !edit(sdfg) {
        return false;
    }
    let after = Allocations::of(sdfg);
    let home = |allocations: &Allocations, name: &str| allocations.get(name).map(|allocation| allocation.home);
    let mut kept = vec![];
    for state in sdfg.body.states() {
        for (name, nodes) in state.accesses() {
            if home(&before, name) == Some(Home::Graph) && home(&after, name) != Some(Home::Graph) {
                let is_scalar = sdfg.containers[name].kind == ContainerKind::Scalar;
                if !is_scalar || !nodes.iter().all(|&node| is_overwritten(state, node)) {
                    kept.push(name.clone());
                }
            }
        }
    }
    kept.iter().for_each(|name| sdfg.containers[name].lifetime = Lifetime::Sdfg);
    true
}

fn is_overwritten(state: &State, node: NodeId) -> bool {
    state.incoming(node).iter().any(|link| {
        let plain = link.edge.memlet.as_ref().is_some_and(|memlet| !memlet.dynamic && memlet.wcr.is_none());
        plain && !state[link.src].is_exit()
    })
}
