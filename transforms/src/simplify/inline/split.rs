//! Cuts a state in two at one of its nodes.

use crate::simplify::dead::remove_stranded_accesses;
use offlow_core::graph::{Edge, Node, NodeId, State};
use offlow_core::{Container, Sdfg};
use std::collections::BTreeSet;

/// What can run before a node that is outside maps, and what must run after it. The node is in neither.
pub fn around(state: &State, cut: NodeId, sdfg: &Sdfg) -> Result<[State; 2], String> {
    let is_view = |state: &State, id: NodeId| {
        state[id].data().and_then(|data| sdfg.container(data)).is_some_and(Container::is_view)
    };
    let later = crate::simplify::states::descendants(state, cut);
    let mut rest = state.clone();
    rest.remove_node(cut);
    // The views that only led to the node go with it.
    let mut unused: Vec<_> =
        state.predecessors(cut).chain(state.successors(cut)).collect::<BTreeSet<_>>().into_iter().collect();
    while let Some(view) = unused.pop() {
        if !rest.contains(view) || !is_view(state, view) {
            continue;
        }
        let links =
            rest.incoming(view).into_iter().chain(rest.outgoing(view)).filter(|link| link.edge.memlet.is_some());
        let binding = state.view_binding(view).ok_or("a view next to it is not bound")?;
        if links.into_iter().all(|link| link.id == binding.edge)
            && rest.predecessors(view).count() + rest.successors(view).count() <= 1
        {
            rest.remove_node(view);
            unused.push(binding.target);
        } else if later.contains(&view) {
            return Err("other work shares a view with it".into());
        }
    }
    let mut parts = [rest.clone(), rest.clone()];
    for id in rest.node_ids() {
        let other_part = usize::from(!later.contains(&id));
        parts[other_part].remove_node(id);
    }
    for link in rest
        .links()
        .into_iter()
        .filter(|link| !later.contains(&link.src) && later.contains(&link.dst) && link.edge.memlet.is_some())
    {
        let edge: Edge = link.edge.clone();
        match (rest[link.src].data(), rest[link.dst].data()) {
            _ if is_view(&rest, link.src) || is_view(&rest, link.dst) => {
                return Err("a view is used before and after it".into());
            }
            (Some(source), _) => {
                let twin = parts[1].add_node(Node::access(source.clone()));
                parts[1].add_edge(twin, link.dst, edge);
            }
            (None, Some(destination)) => {
                let twin = parts[0].add_node(Node::access(destination.clone()));
                parts[0].add_edge(link.src, twin, edge);
            }
            (None, None) => return Err("a value passes by it with no container".into()),
        }
    }
    parts.iter_mut().for_each(remove_stranded_accesses);
    Ok(parts)
}
