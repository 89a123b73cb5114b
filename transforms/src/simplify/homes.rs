//! Keeps the values of transients alive while the states that use them are merged.

use crate::parallel::effects::{Effects, Part, written_in};
use offlow_core::allocation::{Allocations, Home};
use offlow_core::{ContainerKind, Lifetime, Sdfg};
use std::cell::LazyCell;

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
        let effects = LazyCell::new(|| Effects::of_part(state, Part::Whole, written_in(state, sdfg).collect(), sdfg));
        for name in state.accesses().into_keys() {
            if home(&before, name) == Some(Home::Graph) && home(&after, name) != Some(Home::Graph) {
                let is_scalar = sdfg.containers[name].kind == ContainerKind::Scalar;
                if !is_scalar || effects.is_exposed(name, sdfg) {
                    kept.push(name.clone());
                }
            }
        }
    }
    kept.iter().for_each(|name| sdfg.containers[name].lifetime = Lifetime::Sdfg);
    true
}
