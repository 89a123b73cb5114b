//! The order in which DaCe generates code for the nodes of a state.

use crate::graph::{NodeId, State};
use petgraph::unionfind::UnionFind;
use std::collections::{HashMap, HashSet};

/// DaCe takes the parts of a state that share no more than their inputs one after another, each depth first.
///
/// Gives the turn of each node's part, and the node's place in the walk.
pub fn times(state: &State) -> HashMap<NodeId, (usize, usize)> {
    let is_source = |id: &NodeId| state.predecessors(*id).next().is_none();
    let is_input = |id: NodeId| is_source(&id) && state[id].data().is_some();
    let ids = state.node_ids();
    let mut parts = UnionFind::new(ids.last().map_or(0, |last| last.index() + 1));
    for link in state.links().into_iter().filter(|link| !is_input(link.src)) {
        parts.union(link.src.index(), link.dst.index());
    }
    let sources: Vec<_> = ids.into_iter().filter(is_source).collect();

    // A part takes its turn when the last of its first nodes is met.
    let (mut turns, mut met) = (HashMap::new(), HashSet::new());
    let firsts = sources.iter().flat_map(|&id| if is_input(id) { children(state, id) } else { vec![id] });
    for (turn, first) in firsts.filter(|first| met.insert(*first)).enumerate() {
        turns.insert(parts.find(first.index()), turn);
    }

    let turn = |id: NodeId| turns.get(&parts.find(id.index())).copied().unwrap_or_default();
    depth_first(state, &sources).into_iter().enumerate().map(|(place, id)| (id, (turn(id), place))).collect()
}

/// Each node comes as soon as the last of its predecessors has.
fn depth_first(state: &State, sources: &[NodeId]) -> Vec<NodeId> {
    let (mut order, mut visited) = (vec![], HashSet::new());
    let mut stack: Vec<_> = sources.iter().rev().copied().collect();
    while let Some(id) = stack.pop() {
        if state.predecessors(id).all(|before| visited.contains(&before)) && visited.insert(id) {
            order.push(id);
            stack.extend(children(state, id).into_iter().rev());
        }
    }
    order
}

/// DaCe follows edges in the order that they were made. A file sorts them by connector, but keeps the nodes in that
/// order.
fn children(state: &State, id: NodeId) -> Vec<NodeId> {
    let mut children: Vec<_> = state.successors(id).collect();
    children.sort_unstable();
    children.dedup();
    children
}
