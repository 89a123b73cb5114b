//! Marks the maps whose iterations DaCe runs in sequence, because programs rely on that: `s = s + a[j]` works in one.
//!
//! Besides `Sequential` maps, they are those with no schedule inside a map for the CPU. Lowering still runs such a map
//! in parallel along each axis that it proves independent.

use offlow_core::Sdfg;
use offlow_core::graph::{NodeId, NodeKind, Schedule, State};

pub(crate) fn keep_order_of_inner_maps(sdfg: &mut Sdfg) {
    within(sdfg, None);
}

/// `around` is the schedule of the innermost map around the graph.
fn within(sdfg: &mut Sdfg, around: Option<&Schedule>) {
    for state in sdfg.body.states_mut() {
        let Ok(scopes) = state.scopes() else { continue };
        for id in state.node_ids() {
            let outer = scopes.parent(id).and_then(|entry| state[entry].schedule()).or(around).cloned();
            let runs_in_sequence = runs_in_sequence(state, id, outer.as_ref());
            match &mut state[id].kind {
                NodeKind::Nested(nested) => within(&mut nested.sdfg, outer.as_ref()),
                NodeKind::MapEntry(_) if runs_in_sequence => state[id].keep_order(),
                _ => {}
            }
        }
    }
}

fn runs_in_sequence(state: &State, map: NodeId, outer: Option<&Schedule>) -> bool {
    let shares_out =
        |outer: &Schedule| matches!(outer, Schedule::GpuDevice | Schedule::GpuPersistent | Schedule::CpuPersistent);
    state[map].schedule() == Some(&Schedule::Default) && outer.is_some_and(|outer| !shares_out(outer))
}
