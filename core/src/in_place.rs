//! Whether one array can be given for two arguments.
//!
//! It can if the graph then still has one meaning: each write through one name is ordered with each access through the
//! other, and the iterations of a map that holds both keep to an element of their own.

use crate::graph::{NodeId, NodeKind, Scopes, State};
use crate::{Expr, Name, Sdfg, Subset};
use std::collections::BTreeSet;

struct Access<'a> {
    /// What makes the access: code, or the access node at the other end of a copy.
    by: NodeId,
    subset: &'a Subset,
    writes: bool,
}

impl Sdfg {
    /// Whether two arguments of one layout may be the same array. It says no where it cannot tell.
    pub fn works_in_place(&self, [first, second]: &[Name; 2]) -> bool {
        self.body.states().all(|state| {
            let (Some(a), Some(b), Ok(scopes)) = (self.uses(state, first), self.uses(state, second), state.scopes())
            else {
                return false;
            };
            a.iter().all(|a| b.iter().all(|b| !(a.writes || b.writes) || are_ordered(state, &scopes, a, b)))
        })
    }

    /// `None` if the container is also reached under another name, or copied in a way that does not say where.
    fn uses<'a>(&self, state: &'a State, name: &Name) -> Option<Vec<Access<'a>>> {
        let mut accesses = vec![];
        for link in state.links().into_iter().filter(|link| !state.is_summary(*link)) {
            let Some(memlet) = &link.edge.memlet else { continue };
            let (from, to) = (state.path_start(link.id).src, state.path_end(link.id).dst);
            for (own, far, writes) in [(from, to, false), (to, from, true)] {
                if state[own].data() != Some(name) {
                    continue;
                }
                let other = state[far].data().and_then(|other| self.container(other));
                if other.is_some_and(|other| other.ownership() != crate::data::Ownership::Owned) {
                    return None;
                }
                let subset = if memlet.data == *name { &memlet.subset } else { memlet.other_subset.as_ref()? };
                accesses.push(Access { by: far, subset, writes });
            }
        }
        Some(accesses)
    }
}

fn are_ordered(state: &State, scopes: &Scopes, a: &Access<'_>, b: &Access<'_>) -> bool {
    let is_one_element = a.subset == b.subset && a.subset.is_point();
    let keeps_apart = |entry: NodeId| match &state[entry].kind {
        NodeKind::MapEntry(map) => {
            map.params.iter().all(|(param, _)| a.subset.starts().iter().any(|at| steps(at, param)))
        }
        _ => false,
    };
    let around_b: BTreeSet<_> = scopes.ancestors(b.by).collect();
    let mut shared = scopes.ancestors(a.by).filter(|entry| around_b.contains(entry));
    if !shared.all(|entry| is_one_element && keeps_apart(entry)) {
        return false;
    }
    if a.by == b.by {
        // A tasklet reads its inputs before it stores its outputs.
        return is_one_element && a.writes != b.writes && matches!(state[a.by].kind, NodeKind::Tasklet(_));
    }
    // A copy happens somewhere between its two ends, so only code has a place in the order.
    let is_code = |access: &Access<'_>| state[access.by].data().is_none();
    is_code(a) && is_code(b) && (leads_to(state, a.by, b.by) || leads_to(state, b.by, a.by))
}

/// Whether a subscript moves with this parameter of a map, and with nothing else.
fn steps(subscript: &Expr, param: &Name) -> bool {
    subscript.linear_in(param).is_some_and(|(factor, rest)| factor != 0 && rest.names().is_empty())
}

fn leads_to(state: &State, from: NodeId, to: NodeId) -> bool {
    let (mut seen, mut pending) = (BTreeSet::new(), vec![from]);
    while let Some(node) = pending.pop() {
        pending.extend(state.successors(node).filter(|next| seen.insert(*next)));
    }
    seen.contains(&to)
}
