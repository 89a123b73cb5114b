//! The one shape of state that the front ends make: a map around a single node.

use offlow_core::graph::{Block, BlockKind, Edge, Map, Memlet, Node, NodeKind, State};
use offlow_core::{Container, DataType, Expr, Extra, Name, Sdfg};
use std::collections::BTreeMap;

/// A connector of the node in the map.
pub(crate) struct Port {
    pub connector: Name,
    pub dtype: Option<DataType>,
    pub memlet: Memlet,
    pub is_output: bool,
    /// Each iteration has a container of its own.
    pub is_private: bool,
}

impl Port {
    /// A pointer to a whole array, through which the code picks its elements.
    pub fn pointer(connector: Name, data: &Name, is_output: bool, sdfg: &Sdfg) -> Self {
        let container = &sdfg.containers[data];
        Self {
            dtype: Some(DataType::Pointer(Box::new(container.dtype.clone()))),
            ..Self::new(connector, Memlet { dynamic: true, ..Memlet::new(data.clone(), container.whole()) }, is_output)
        }
    }

    pub fn new(connector: Name, memlet: Memlet, is_output: bool) -> Self {
        Self { connector, dtype: None, memlet, is_output, is_private: false }
    }
}

/// An element behind a [`Port::pointer`]. DaCe wants no subscripts for axes of one element.
pub(crate) fn element(connector: Name, subscripts: Vec<Expr>, container: &Container) -> Expr {
    let wide = subscripts.into_iter().zip(&container.shape).filter(|(_, extent)| **extent != Expr::Int(1));
    match wide.map(|(subscript, _)| subscript).collect::<Vec<_>>() {
        none if none.is_empty() => Expr::Name(connector),
        subscripts => Expr::Index(Box::new(Expr::Name(connector)), subscripts),
    }
}

/// `extra` is saved with the map. `sdfg` has the containers.
pub(crate) fn mapped(map: Map, extra: Extra, work: NodeKind, ports: Vec<Port>, sdfg: &Sdfg) -> Block {
    let (label, mut state) = (map.label.clone(), State::default());
    let entry = state.add_node(Node { extra, ..Node::new(NodeKind::MapEntry(map)) });
    let [work, exit] = [work, NodeKind::Exit(entry)].map(|kind| state.add_node(Node::new(kind)));
    let mut accesses = BTreeMap::new();
    for Port { connector, dtype, memlet, is_output, is_private } in ports {
        let (border, mut is_first) = (if is_output { exit } else { entry }, false);
        let access = *accesses.entry((memlet.data.clone(), is_output)).or_insert_with(|| {
            is_first = true;
            state.add_node(Node::access(memlet.data.clone()))
        });
        let [inward, outward] = ["IN", "OUT"].map(|side| Name::from(format!("{side}_{}", memlet.data)));
        if !is_private {
            state[border].inputs.insert(inward.clone(), None);
            state[border].outputs.insert(outward.clone(), None);
        }
        let node = &mut state[work];
        if is_output { &mut node.outputs } else { &mut node.inputs }.insert(connector.clone(), dtype);
        // Edges are given from the work outwards, and turned round for an input.
        let mut link = |inner, outer, [own, other]: [Option<&str>; 2], memlet: Option<Memlet>| {
            let (from, to, [src, dst]) =
                if is_output { (inner, outer, [own, other]) } else { (outer, inner, [other, own]) };
            state.add_edge(from, to, memlet.map(|memlet| Edge::new(src, dst, memlet)).unwrap_or_default());
        };
        if is_private {
            link(work, access, [Some(&connector), None], Some(memlet));
            link(access, border, [None, None], None);
            continue;
        }
        let (inside, outside) = if is_output { (&inward, &outward) } else { (&outward, &inward) };
        let summary = Memlet { subset: sdfg.containers[&memlet.data].whole(), ..memlet.clone() };
        link(work, border, [Some(&connector), Some(inside)], Some(memlet));
        if is_first {
            link(border, access, [Some(outside), None], Some(summary));
        }
    }
    if state.predecessors(work).next().is_none() {
        state.add_edge(entry, work, Edge::default());
    }
    if state.successors(work).next().is_none() {
        state.add_edge(work, exit, Edge::default());
    }
    Block::new(label, BlockKind::State(state))
}
