//! Puts the one state of a nested graph in its place inside a map.

use super::adopt::{Outer, adopt};
use crate::simplify::states::append;
use crate::simplify::steps::{Step, into_steps};
use offlow_core::graph::{Block, BlockKind, Edge, NodeId, NodeKind, State};
use offlow_core::{Lifetime, Name};
use std::collections::{BTreeMap, BTreeSet};

pub fn splice(state: &mut State, id: NodeId, outer: &mut Outer<'_>) -> Result<(), String> {
    let is_one_state = matches!(&state[id].kind, NodeKind::Nested(nested) if nested.sdfg.body.blocks.node_count() == 1 && nested.sdfg.body.blocks.edge_count() == 0 && nested.sdfg.body.blocks.nodes().all(|(_, block)| block.state().is_some()));
    if !is_one_state {
        return Err("it is inside a map, and has control flow".into());
    }
    let scopes = state.scopes().map_err(|fault| fault.message)?;
    let entry = scopes.parent(id).ok_or("it is outside maps")?;
    let mut adopted = adopt(state, id, outer)?;
    if !adopted.sets.is_empty() {
        return Err("it is inside a map, and a symbol of its must be computed first".into());
    }
    for (name, container) in &mut adopted.sdfg.containers {
        if !matches!(container.lifetime, Lifetime::Scope | Lifetime::State | Lifetime::Sdfg) {
            return Err(format!("`{name}` outlives its calls"));
        }
        container.lifetime = Lifetime::Scope;
    }
    let inner = match into_steps(adopted.sdfg.body.clone()).pop() {
        Some(Step::Run(Block { kind: BlockKind::State(inner), .. })) if inner.node_count() > 0 => inner,
        _ => return Err("it is empty".into()),
    };

    // For each container, the node and the connector that it comes from, and those that it goes to.
    let mut ports: [BTreeMap<&Name, (NodeId, Option<Name>)>; 2] = Default::default();
    let inputs = state
        .incoming(id)
        .into_iter()
        .map(|link| (0, link, &link.edge.dst_connector, (link.src, link.edge.src_connector.clone())));
    let outputs = state
        .outgoing(id)
        .into_iter()
        .map(|link| (1, link, &link.edge.src_connector, (link.dst, link.edge.dst_connector.clone())));
    for (side, link, connector, port) in inputs.chain(outputs) {
        let Some((root, memlet)) =
            connector.as_ref().map(|connector| &adopted.roots[connector]).zip(link.edge.memlet.as_ref())
        else {
            continue;
        };
        if memlet.data != *root || ports[side].insert(root, port).is_some() {
            return Err(format!("`{root}` reaches it through a view, or twice"));
        }
    }
    let mut boundary = BTreeMap::new();
    for (node, data) in inner
        .nodes()
        .filter_map(|(id, node)| Some((id, node.data().filter(|data| !adopted.sdfg.containers.contains_key(*data))?)))
    {
        let side = match (inner.predecessors(node).next(), inner.successors(node).next()) {
            (None, Some(_)) => 0,
            (Some(_), None) => 1,
            _ => return Err(format!("it reads the `{data}` that it writes")),
        };
        boundary.insert(
            node,
            (side, data, ports[side].get(data).ok_or_else(|| format!("`{data}` lacks a connector"))?.clone()),
        );
    }
    let used: BTreeSet<_> = boundary.values().map(|(side, data, _)| (*side, *data)).collect();
    let crosses = inner.links().iter().any(|link| {
        let ends = [link.src, link.dst].map(|end| boundary.contains_key(&end));
        ends == [true; 2] || (ends.contains(&true) && link.edge.memlet.is_none())
    });
    if used.len() < ports[0].len() + ports[1].len()
        || crosses
        || inner.free_names().iter().any(|name| outer.sdfg.container(name).is_some())
    {
        return Err("some data does not simply flow into or out of its work".into());
    }

    let neighbours =
        |ends: Vec<NodeId>, gate: NodeId| ends.into_iter().filter(|&end| end != gate).collect::<BTreeSet<_>>();
    let exit = scopes.exit(entry);
    let (before, after) =
        (neighbours(state.predecessors(id).collect(), entry), neighbours(state.successors(id).collect(), exit));
    let ids = append(state, &inner);
    for (node, (side, _, (end, connector))) in &boundary {
        for link in if *side == 0 { inner.outgoing(*node) } else { inner.incoming(*node) } {
            let edge = link.edge.clone();
            match side {
                0 => state.add_edge(*end, ids[&link.dst], Edge { src_connector: connector.clone(), ..edge }),
                _ => state.add_edge(ids[&link.src], *end, Edge { dst_connector: connector.clone(), ..edge }),
            };
        }
    }
    // What came before or after the whole graph still does so for each of its parts.
    for node in inner.node_ids().into_iter().filter(|node| !boundary.contains_key(node)) {
        let own = ids[&node];
        if inner.predecessors(node).all(|other| boundary.contains_key(&other)) {
            let missing: Vec<_> =
                before.iter().filter(|&&other| state.predecessors(own).all(|known| known != other)).copied().collect();
            missing.into_iter().for_each(|other| _ = state.add_edge(other, own, Edge::default()));
            if state.predecessors(own).next().is_none() {
                state.add_edge(entry, own, Edge::default());
            }
        }
        if inner.successors(node).all(|other| boundary.contains_key(&other)) {
            let missing: Vec<_> =
                after.iter().filter(|&&other| state.successors(own).all(|known| known != other)).copied().collect();
            missing.into_iter().for_each(|other| _ = state.add_edge(own, other, Edge::default()));
            if state.successors(own).next().is_none() {
                state.add_edge(own, exit, Edge::default());
            }
        }
    }
    boundary.keys().map(|node| ids[node]).chain([id]).for_each(|node| _ = state.remove_node(node));
    adopted.declare_in(outer);
    Ok(())
}
