//! Puts the one state of a nested graph in its place inside a map.
//!
//! ```text
//! map i                                   map i
//!   nested (x = A[i]) -> (y = B[i])   =>    A[i] -> square -> t -> halve -> B[i]
//!     x -> square -> t -> halve -> y
//! ```
//!
//! The access nodes of the graph's arguments, here `x` and `y`, are its *boundary*. They go, and their edges are joined
//! to the edges that the nested node had. Needs: one state, in which each argument is only a source or only a sink.
//! Guarantees: what ran before or after the nested graph does so for each of its parts.

use super::adopt::{Adopted, Outer, adopt};
use crate::simplify::states::append;
use offlow_core::graph::{Edge, NodeId, NodeKind, Region, State};
use offlow_core::{Lifetime, Name, Sdfg};
use std::collections::{BTreeMap, BTreeSet, HashMap};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Direction {
    In,
    Out,
}

/// The far end of one of the nested node's edges.
#[derive(Clone)]
struct Port {
    node: NodeId,
    connector: Option<Name>,
}

/// The port by which each container arrives, and by which it leaves.
type Ports<'a> = BTreeMap<(Direction, &'a Name), Port>;

/// The inner access nodes of arguments, each with the port that takes its place.
type Boundary = BTreeMap<NodeId, (Direction, Port)>;

/// The error completes "the nested graph stays: ...".
pub fn splice(state: &mut State, id: NodeId, outer: &mut Outer<'_>) -> Result<(), String> {
    if !matches!(&state[id].kind, NodeKind::Nested(nested) if only_state(&nested.sdfg.body).is_some()) {
        return Err("it is inside a map, and has control flow".into());
    }
    let scopes = state.scopes().map_err(|fault| fault.message)?;
    let entry = scopes.parent(id).ok_or("it is outside maps")?;
    let mut adopted = adopt(state, id, outer)?;
    if !adopted.sets.is_empty() {
        return Err("it is inside a map, and a symbol of its must be computed first".into());
    }
    make_private(&mut adopted.sdfg)?;
    let inner = only_state(&adopted.sdfg.body).filter(|inner| inner.node_count() > 0).ok_or("it is empty")?;
    let boundary = boundary(inner, &adopted.sdfg, &ports(state, id, &adopted)?, outer.sdfg)?;

    let neighbours = Neighbours::of(state, id, [entry, scopes.exit(entry)]);
    let ids = append(state, inner);
    join_ports(state, inner, &boundary, &ids);
    for node in inner.node_ids().into_iter().filter(|node| !boundary.contains_key(node)) {
        if inner.predecessors(node).all(|other| boundary.contains_key(&other)) {
            neighbours.order_first(state, ids[&node]);
        }
        if inner.successors(node).all(|other| boundary.contains_key(&other)) {
            neighbours.order_last(state, ids[&node]);
        }
    }
    for replaced in boundary.keys().map(|node| ids[node]).chain([id]) {
        state.remove_node(replaced);
    }
    adopted.declare_in(outer);
    Ok(())
}

fn only_state(body: &Region) -> Option<&State> {
    let is_single = body.blocks.node_count() == 1 && body.blocks.edge_count() == 0;
    body.blocks.nodes().next().filter(|_| is_single).and_then(|(_, block)| block.state())
}

/// Each call had transients of its own, so now each iteration of the map has.
fn make_private(sdfg: &mut Sdfg) -> Result<(), String> {
    for (name, container) in &mut sdfg.containers {
        if !matches!(container.lifetime, Lifetime::Scope | Lifetime::State | Lifetime::Sdfg) {
            return Err(format!("`{name}` outlives its calls"));
        }
        container.lifetime = Lifetime::Scope;
    }
    Ok(())
}

fn ports<'a>(state: &State, id: NodeId, adopted: &'a Adopted) -> Result<Ports<'a>, String> {
    let mut ports = Ports::new();
    for link in state.incoming(id).into_iter().chain(state.outgoing(id)) {
        let Edge { src_connector, dst_connector, memlet, .. } = link.edge;
        let (direction, own, port) = match link.dst == id {
            true => (Direction::In, dst_connector, Port { node: link.src, connector: src_connector.clone() }),
            false => (Direction::Out, src_connector, Port { node: link.dst, connector: dst_connector.clone() }),
        };
        let (Some(own), Some(memlet)) = (own, memlet) else { continue };
        let root = &adopted.roots[own];
        if memlet.data != *root || ports.insert((direction, root), port).is_some() {
            return Err(format!("`{root}` reaches it through a view, or twice"));
        }
    }
    Ok(ports)
}

/// `own` declares the containers that are not arguments.
fn boundary(inner: &State, own: &Sdfg, ports: &Ports<'_>, outer: &Sdfg) -> Result<Boundary, String> {
    let (mut boundary, mut used) = (Boundary::new(), BTreeSet::new());
    for (id, node) in inner.nodes() {
        let Some(data) = node.data().filter(|data| !own.containers.contains_key(*data)) else { continue };
        let direction = match (inner.predecessors(id).next(), inner.successors(id).next()) {
            (None, Some(_)) => Direction::In,
            (Some(_), None) => Direction::Out,
            _ => return Err(format!("it reads the `{data}` that it writes")),
        };
        let port = ports.get(&(direction, data)).ok_or_else(|| format!("`{data}` lacks a connector"))?;
        boundary.insert(id, (direction, port.clone()));
        used.insert((direction, data));
    }
    // A connector of the map would be left with no edge.
    let has_idle_port = used.len() < ports.len();
    // Neither a copy between two arguments nor an edge that only orders can be joined to a port.
    let has_unjoinable_edge = inner.links().iter().any(|link| {
        let [from, to] = [link.src, link.dst].map(|end| boundary.contains_key(&end));
        (from && to) || ((from || to) && link.edge.memlet.is_none())
    });
    // No edge would bring in data that only an expression names.
    let names_data = || inner.free_names().iter().any(|name| outer.container(name).is_some());
    if has_idle_port || has_unjoinable_edge || names_data() {
        return Err("some data does not simply flow into or out of its work".into());
    }
    Ok(boundary)
}

/// `ids` gives the copy in `state` of each node of `inner`.
fn join_ports(state: &mut State, inner: &State, boundary: &Boundary, ids: &HashMap<NodeId, NodeId>) {
    for (&access, (direction, Port { node, connector })) in boundary {
        match direction {
            Direction::In => inner.outgoing(access).into_iter().for_each(|link| {
                state.add_edge(*node, ids[&link.dst], Edge { src_connector: connector.clone(), ..link.edge.clone() });
            }),
            Direction::Out => inner.incoming(access).into_iter().for_each(|link| {
                state.add_edge(ids[&link.src], *node, Edge { dst_connector: connector.clone(), ..link.edge.clone() });
            }),
        }
    }
}

/// What the nested node came after and before, inside its map.
struct Neighbours {
    entry: NodeId,
    before: BTreeSet<NodeId>,
    after: BTreeSet<NodeId>,
    exit: NodeId,
}

impl Neighbours {
    fn of(state: &State, id: NodeId, [entry, exit]: [NodeId; 2]) -> Self {
        let before = state.predecessors(id).filter(|&other| other != entry).collect();
        Self { entry, before, after: state.successors(id).filter(|&other| other != exit).collect(), exit }
    }

    /// Puts a node that starts the spliced work after all that came before it, and at least inside the map.
    fn order_first(&self, state: &mut State, node: NodeId) {
        let known: BTreeSet<_> = state.predecessors(node).collect();
        let entry = (known.is_empty() && self.before.is_empty()).then_some(&self.entry);
        for &earlier in self.before.difference(&known).chain(entry) {
            state.add_edge(earlier, node, Edge::default());
        }
    }

    /// The same for a node that ends it.
    fn order_last(&self, state: &mut State, node: NodeId) {
        let known: BTreeSet<_> = state.successors(node).collect();
        let exit = (known.is_empty() && self.after.is_empty()).then_some(&self.exit);
        for &later in self.after.difference(&known).chain(exit) {
            state.add_edge(node, later, Edge::default());
        }
    }
}
