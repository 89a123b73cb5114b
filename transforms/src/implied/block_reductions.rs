//! A reduction with the implementation `CUDA (block)` combines the inputs of all the threads of its block.
//!
//! ```text
//! map t                          map t:  x = ...; parts[t] = reduce(x)
//!     x = ...              =>    total = reduce(parts)
//!     y = reduce(x)              map t:  y = total; use(y)
//!     use(y)
//! ```

use super::threads::{as_map, position_in};
use crate::offload::wrap_in_map;
use offlow_core::graph::{Edge, LibraryOp, Memlet, Node, NodeId, NodeKind, State};
use offlow_core::{Container, Diagnostic, Expr, Result, Sdfg, Subset};
use std::collections::BTreeSet;

pub fn across_the_block(state: &mut State, id: NodeId, sdfg: &mut Sdfg) -> Result<bool> {
    if state[id].extra.get("implementation").is_none_or(|name| name != "CUDA (block)") {
        return Ok(false);
    }
    let refusal = || {
        Diagnostic::unsupported(
            "a block reduction must stand directly in a map of threads, with one result, and with inputs that serve it alone",
        )
    };
    let threads = state.scopes()?.parent(id).ok_or_else(refusal)?;
    let map = as_map(&state[threads]).cloned().ok_or_else(refusal)?;
    let members = with_inputs(state, id, threads);
    let [output] = state.outgoing(id)[..] else { return Err(refusal()) };
    let (output, result, memlet) = (output.id, output.dst, output.edge.memlet.clone().ok_or_else(refusal)?);
    let serves_others =
        |&member: &NodeId| member != id && state.successors(member).any(|next| !members.contains(&next));
    let has_range_inputs = state[threads].inputs.keys().any(|name| !name.starts_with("IN_"));
    if members.iter().any(serves_others)
        || has_range_inputs
        || state[result].data().is_none()
        || !memlet.subset.is_point()
    {
        return Err(refusal());
    }

    let dtype = sdfg.container(&memlet.data).ok_or_else(refusal)?.dtype.clone();
    let count = Expr::product(map.params.iter().map(|(_, range)| range.size()));
    let [parts, total] = [("parts", count), ("total", 1.into())].map(|(role, len)| {
        let name = sdfg.fresh_name(&format!("{}_{role}", memlet.data));
        sdfg.containers.insert(name.clone(), Container::array(dtype.clone(), vec![len]).transient());
        (state.add_node(Node::access(name.clone())), Memlet::new(name.clone(), sdfg.containers[&name].whole()))
    });
    state[id].extra.remove("implementation");
    let mut across = Node { guid: Default::default(), ..state[id].clone() };
    if let NodeKind::Library(library) = &mut across.kind
        && let LibraryOp::Reduce { axes, .. } = &mut library.op
    {
        *axes = None;
    }
    let [input_name, output_name] = [&across.inputs, &across.outputs].map(|names| names.keys().next().cloned());
    let across = state.add_node(across);
    state.add_edge(parts.0, across, Edge::new(None, input_name.as_deref(), parts.1.clone()));
    state.add_edge(across, total.0, Edge::new(output_name.as_deref(), None, total.1.clone()));

    members.iter().for_each(|&member| bypass(state, threads, member));
    let output = state.reconnect(output, id, parts.0);
    state.edge_mut(output).memlet = Some(Memlet::new(parts.1.data.clone(), Subset::point([position_in(&map)])));
    let (entry, exit) = wrap_in_map(state, &members.into_iter().collect::<Vec<_>>(), map);
    for outer in state.incoming(entry).into_iter().chain(state.outgoing(exit)).map(|link| link.id).collect::<Vec<_>>() {
        if let Some(memlet) = &mut state.edge_mut(outer).memlet {
            *memlet = Memlet::new(memlet.data.clone(), sdfg.container(&memlet.data).ok_or_else(refusal)?.whole());
        }
    }

    let [input, passed] = ["IN", "OUT"].map(|end| format!("{end}_{}", total.1.data));
    state[threads].inputs.insert(input.as_str().into(), None);
    state[threads].outputs.insert(passed.as_str().into(), None);
    state.add_edge(total.0, threads, Edge::new(None, Some(&input), total.1.clone()));
    state.add_edge(
        threads,
        result,
        Edge::new(Some(&passed), None, Memlet::copy(total.1.data, total.1.subset, memlet.subset)),
    );
    Ok(true)
}

/// The node, and all that leads to it inside a scope.
fn with_inputs(state: &State, id: NodeId, entry: NodeId) -> BTreeSet<NodeId> {
    let (mut found, mut pending) = (BTreeSet::new(), vec![id]);
    while let Some(next) = pending.pop() {
        if next != entry && found.insert(next) {
            pending.extend(state.predecessors(next));
        }
    }
    found
}

/// Connects a node to what is outside an entry, and no longer through it.
fn bypass(state: &mut State, entry: NodeId, node: NodeId) {
    for edge in state.incoming(node).iter().filter(|link| link.src == entry).map(|link| link.id).collect::<Vec<_>>() {
        let outer = state.edges_before(edge).first().map(|link| (link.id, link.src, link.edge.clone()));
        let Some((outer, source, Edge { src_connector, dst_connector, .. })) = outer else {
            state.remove_edge(edge);
            continue;
        };
        let edge = state.reconnect(edge, source, node);
        let passed = std::mem::replace(&mut state.edge_mut(edge).src_connector, src_connector);
        if state.edges_after(outer).is_empty() {
            state.remove_edge(outer);
            state[entry].inputs.retain(|name, _| Some(name) != dst_connector.as_ref());
            state[entry].outputs.retain(|name, _| Some(name) != passed.as_ref());
        }
    }
}
