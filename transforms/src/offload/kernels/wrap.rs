//! Puts maps of one iteration around work that stands outside any map.

use crate::offload::flow::Flow;
use crate::{Notes, Options, Pass};
use offlow_core::allocation::{Allocations, Home};
use offlow_core::expr::{Code, Statement};
use offlow_core::graph::{Edge, EdgeId, Map, Memlet, Node, NodeId, NodeKind, State, Tasklet};
use offlow_core::{ContainerKind, Expr, Name, Range, Result, Sdfg};
use petgraph::unionfind::UnionFind;
use std::collections::{BTreeMap, BTreeSet, HashMap};

pub(crate) const WRAP_FREE_TASKLETS: Pass = Pass {
    name: "wrap-free-tasklets",
    summary: "Puts a map of one iteration around each chain of tasklets outside a map",
    options: &[],
    run: wrap_free_tasklets,
};

fn wrap_free_tasklets(sdfg: &mut Sdfg, _: &Options, notes: &mut Notes) -> Result<bool> {
    let changed = wrap_within(sdfg)?;
    if !changed {
        notes.decline("every tasklet is inside a map");
    }
    Ok(changed)
}

fn wrap_within(sdfg: &mut Sdfg) -> Result<bool> {
    let (flow, allocations, mut changed) = (Flow::of(sdfg), Allocations::of(sdfg), false);
    for (_, block) in flow.states() {
        let state = flow.state_mut(sdfg, block);
        let mut tasklets = BTreeSet::new();
        for &id in state.scopes()?.members(None) {
            match &mut state[id].kind {
                NodeKind::Nested(nested) => changed |= wrap_within(&mut nested.sdfg)?,
                NodeKind::Tasklet(_) => changed |= tasklets.insert(id),
                _ => {}
            }
        }
        for chain in chains(sdfg, flow.state(sdfg, block), &allocations, tasklets) {
            let map = once(sdfg, flow.state(sdfg, block)[chain[0]].label());
            wrap_in_map(flow.state_mut(sdfg, block), &chain, map);
        }
    }
    Ok(changed)
}

/// A map of one iteration, named after the work in it.
pub(super) fn once(sdfg: &Sdfg, label: &str) -> Map {
    let params = vec![(sdfg.fresh_name("__once"), Range::point(Expr::Int(0)))];
    Map { label: format!("{label}_map").into(), params, ..Map::default() }
}

/// A tasklet that sets its output `__out`.
pub(in crate::offload) fn assignment(label: &str, value: Expr) -> Node {
    let mut node =
        Node::new(NodeKind::Tasklet(Tasklet::new(label, Code::Python(vec![Statement::assign("__out", value)]))));
    node.outputs.insert("__out".into(), None);
    node
}

/// Replaces a copy of one element by a tasklet, which a map can hold.
pub(super) fn copy_as_tasklet(state: &mut State, edge: EdgeId) -> Option<NodeId> {
    let link = state.link(edge);
    let (src, dst, memlet) = (link.src, link.dst, link.edge.memlet.as_ref()?);
    let (source, destination) = (state[src].data()?, state[dst].data()?);
    let (from, to) = memlet.ends(source, destination);
    let read = Memlet::new(source.clone(), from?.clone());
    let written = Memlet { wcr: memlet.wcr.clone(), ..Memlet::new(destination.clone(), to?.clone()) };
    let mut node = assignment(&format!("copy_to_{}", destination.replace('.', "_")), Expr::name("__in"));
    node.inputs.insert("__in".into(), None);
    let tasklet = state.add_node(node);
    state.remove_edge(edge);
    state.add_edge(src, tasklet, Edge::new(None, Some("__in"), read));
    state.add_edge(tasklet, dst, Edge::new(Some("__out"), None, written));
    Some(tasklet)
}

/// Groups `work` with the scalars that only pass values within a group. No path leaves a group and comes back.
pub(super) fn chains(
    sdfg: &Sdfg,
    state: &State,
    allocations: &Allocations,
    work: BTreeSet<NodeId>,
) -> Vec<Vec<NodeId>> {
    if work.is_empty() {
        return vec![];
    }
    let neighbours = |id: NodeId| state.predecessors(id).chain(state.successors(id));
    let is_link = |(name, nodes): &(&Name, Vec<NodeId>)| {
        matches!(nodes[..], [only] if state.predecessors(only).count() > 0 && neighbours(only).all(|next| work.contains(&next)))
            && allocations.get(name).is_some_and(|allocation| allocation.home == Home::Scope)
            && sdfg.containers[*name].kind == ContainerKind::Scalar
    };
    let mut links: BTreeSet<_> = state.accesses().into_iter().filter(is_link).map(|(_, nodes)| nodes[0]).collect();
    let order = state.topological_order().unwrap_or_default();
    // A node's level counts how often a path to it leaves the groups. A group keeps to one level.
    let mut levels: HashMap<NodeId, usize> = HashMap::new();
    loop {
        for &id in &order {
            let leaves = |before: NodeId| work.contains(&before) && !work.contains(&id) && !links.contains(&id);
            let level = state.predecessors(id).map(|before| levels[&before] + usize::from(leaves(before))).max();
            levels.insert(id, level.unwrap_or(0));
        }
        let before = links.len();
        links.retain(|&id| neighbours(id).all(|next| levels[&next] == levels[&id]));
        if links.len() == before {
            break;
        }
    }
    let is_member = |id: &NodeId| work.contains(id) || links.contains(id);
    let mut groups = UnionFind::new(order.iter().map(|id| id.index() + 1).max().unwrap_or(0));
    for link in state
        .links()
        .iter()
        .filter(|link| is_member(&link.src) && is_member(&link.dst) && levels[&link.src] == levels[&link.dst])
    {
        groups.union(link.src.index(), link.dst.index());
    }
    let mut chains: BTreeMap<_, Vec<_>> = BTreeMap::new();
    order.into_iter().filter(is_member).for_each(|id| chains.entry(groups.find(id.index())).or_default().push(id));
    chains.into_values().collect()
}

/// Returns the entry and the exit. The outer edges repeat the inner memlets.
pub(crate) fn wrap_in_map(state: &mut State, members: &[NodeId], map: Map) -> (NodeId, NodeId) {
    let entry = state.add_node(Node::new(NodeKind::MapEntry(map)));
    let exit = state.add_node(Node::new(NodeKind::Exit(entry)));
    let links = members.iter().flat_map(|&id| state.incoming(id).into_iter().chain(state.outgoing(id)));
    let crossing = links.filter(|link| members.contains(&link.src) != members.contains(&link.dst));
    for (edge, src, dst) in crossing.map(|link| (link.id, link.src, link.dst)).collect::<Vec<_>>() {
        let through = if members.contains(&dst) { entry } else { exit };
        let mut before = state.remove_edge(edge).unwrap_or_default();
        let mut after = Edge { src_connector: None, ..before.clone() };
        before.dst_connector = None;
        if before.memlet.is_some() {
            let number = state[through].inputs.len() + 1;
            let (input, output) = (Name::from(format!("IN_{number}")), Name::from(format!("OUT_{number}")));
            state[through].inputs.insert(input.clone(), None);
            state[through].outputs.insert(output.clone(), None);
            (before.dst_connector, after.src_connector) = (Some(input), Some(output));
        }
        state.add_edge(src, through, before);
        state.add_edge(through, dst, after);
    }
    for &id in members {
        if state.predecessors(id).next().is_none() {
            state.add_edge(entry, id, Edge::default());
        }
        if state.successors(id).next().is_none() {
            state.add_edge(id, exit, Edge::default());
        }
    }
    (entry, exit)
}
