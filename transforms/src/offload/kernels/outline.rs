//! Moves a run of blocks into a nested graph inside a map of one iteration.

use super::wrap::{assignment, once, wrap_in_map};
use crate::offload::flow::{BlockRef, Flow, Site};
use indexmap::IndexMap;
use offlow_core::allocation::{Allocations, Home};
use offlow_core::graph::{Block, BlockKind, Edge, Memlet, Nested, Node, NodeId, NodeKind, Passing, Region, State};
use offlow_core::{Container, DataType, Expr, Lifetime, Name, Scalar, Sdfg, Subset};
use std::collections::BTreeSet;

/// What is known of a graph before anything is moved out of it.
pub(super) struct Outliner {
    allocations: Allocations,
    types: IndexMap<Name, DataType>,
    /// The transients and views that went inside.
    moved: BTreeSet<Name>,
}

impl Outliner {
    pub fn new(sdfg: &Sdfg) -> Self {
        Self { allocations: Allocations::of(sdfg), types: sdfg.symbol_types(), moved: BTreeSet::new() }
    }

    /// The blocks follow one another unconditionally, and use no references. Of the symbols that they assign,
    /// `imports` come in with their values, and `exports` go back out through scalars.
    /// The first becomes a state that holds the map, whose entry is returned.
    pub fn outline(
        &mut self,
        sdfg: &mut Sdfg,
        flow: &Flow,
        run: &[BlockRef],
        imports: &[Name],
        exports: &[Name],
    ) -> NodeId {
        let (first, last) = (run[0], run[run.len() - 1]);
        let region = flow.region_mut(sdfg, first.region);
        let label = region.blocks[first.id].label.clone();
        if last != first {
            for (jump, dst) in
                region.blocks.outgoing(last.id).iter().map(|link| (link.id, link.dst)).collect::<Vec<_>>()
            {
                region.blocks.reconnect(jump, first.id, dst);
            }
        }
        let holder = Block::new(label.clone(), BlockKind::State(State::default()));
        let mut blocks = vec![std::mem::replace(&mut region.blocks[first.id], holder)];
        blocks.extend(run[1..].iter().filter_map(|block| region.blocks.remove_node(block.id)));
        blocks.extend(self.export(sdfg, flow, first, exports));
        let mut inner = Sdfg {
            body: Region::sequence(blocks),
            generation: sdfg.generation,
            ..Sdfg::new(format!("{label}_serial"))
        };
        let read = self.declare_containers(sdfg, &mut inner);
        let symbol_mapping = self.declare_symbols(sdfg, &mut inner, imports);
        let written = inner.written_containers();
        let shared: Vec<_> = inner
            .containers
            .iter()
            .filter(|(_, own)| !own.transient)
            .map(|(name, own)| (name.clone(), own.whole()))
            .collect();
        let nested = Nested {
            label: inner.name.clone(),
            sdfg: inner,
            symbol_mapping,
            passing: Passing::Whole,
            no_inline: false,
        };
        let map = once(sdfg, &label);
        let state = flow.state_mut(sdfg, first);
        let call = state.add_node(Node::new(NodeKind::Nested(Box::new(nested))));
        for (name, whole) in shared {
            let mut access = Node::access(name.clone());
            if let NodeKind::Access(access) = &mut access.kind {
                access.setzero = self.allocations.get(&name).is_some_and(|allocation| allocation.zeroed);
            }
            let memlet = Memlet { dynamic: true, ..Memlet::new(name.clone(), whole) };
            if read.contains(&name) || !written.contains(&name) {
                state[call].inputs.insert(name.clone(), None);
                let source = state.add_node(access.clone());
                state.add_edge(source, call, Edge::new(None, Some(&name), memlet.clone()));
            }
            if written.contains(&name) {
                state[call].outputs.insert(name.clone(), None);
                let target = state.add_node(access);
                state.add_edge(call, target, Edge::new(Some(&name), None, memlet));
            }
        }
        wrap_in_map(state, &[call], map).0
    }

    /// Returns the state that stores the symbols, and adds the jump that loads them after the kernel.
    fn export(&self, sdfg: &mut Sdfg, flow: &Flow, kernel: BlockRef, symbols: &[Name]) -> Option<Block> {
        symbols.first()?;
        let (mut state, mut assignments) = (State::default(), vec![]);
        for symbol in symbols {
            let (name, dtype) = (sdfg.fresh_name(&format!("{symbol}_result")), self.types[symbol].clone());
            sdfg.containers.insert(name.clone(), Container::scalar(dtype.clone()).transient());
            sdfg.symbols.insert(symbol.clone(), dtype);
            let store = state.add_node(assignment(&format!("store_{symbol}"), Expr::Name(symbol.clone())));
            let target = state.add_node(Node::access(name.clone()));
            state.add_edge(
                store,
                target,
                Edge::new(Some("__out"), None, Memlet::new(name.clone(), Subset::point([Expr::Int(0)]))),
            );
            assignments.push((symbol.clone(), Expr::Name(name)));
        }
        flow.insert(sdfg, vec![(Site::After(kernel), Block::new("results", BlockKind::State(State::default())))]);
        let blocks = &mut flow.region_mut(sdfg, kernel.region).blocks;
        let jump = blocks.outgoing(kernel.id)[0].id;
        blocks.edge_mut(jump).assignments = assignments;
        Some(Block::new("store_results", BlockKind::State(state)))
    }

    /// Returns the names that are read.
    fn declare_containers(&mut self, sdfg: &mut Sdfg, inner: &mut Sdfg) -> BTreeSet<Name> {
        let mut read = inner.body.names();
        let mut used = read.clone();
        for state in inner.body.states() {
            for (id, name) in state.nodes().filter_map(|(id, node)| Some((id, node.data()?))) {
                used.insert(name.clone());
                let combines =
                    state.incoming(id).iter().flat_map(|link| &link.edge.memlet).any(|memlet| memlet.wcr.is_some());
                read.extend((combines || state.successors(id).next().is_some()).then(|| name.clone()));
            }
        }
        for name in used {
            let Some(outer) = sdfg.containers.get_mut(&name) else { continue };
            let home = self.allocations.get(&name).map(|allocation| allocation.home);
            let mut own = outer.clone();
            own.transient = outer.is_view()
                || sdfg.constants.contains_key(&name)
                || matches!(home, Some(Home::Scope | Home::State));
            if own.transient {
                self.moved.insert(name.clone());
            } else {
                own.lifetime = Lifetime::Scope;
            }
            // With all its uses in one state, it would no longer keep its value from one visit to the next.
            if home == Some(Home::Graph) {
                outer.lifetime = Lifetime::Sdfg;
            }
            inner.constants.extend(sdfg.constants.get(&name).map(|constant| (name.clone(), constant.clone())));
            inner.containers.insert(name, own);
        }
        for node in inner.body.states_mut().into_iter().flat_map(State::nodes_mut) {
            if let NodeKind::Access(access) = &mut node.kind {
                access.setzero &= self.moved.contains(&access.data);
            }
        }
        read
    }

    fn declare_symbols(&self, sdfg: &Sdfg, inner: &mut Sdfg, imports: &[Name]) -> IndexMap<Name, Expr> {
        let named = inner.body.names().into_iter().chain(inner.assigned_symbols());
        inner.symbols = named.filter_map(|name| Some((name.clone(), self.types.get(&name)?.clone()))).collect();
        let mut free = inner.free_symbols();
        free.extend(imports.iter().cloned());
        free.retain(|name| !sdfg.constants.contains_key(name));
        for name in &free {
            inner.symbols.insert(name.clone(), self.types.get(name).cloned().unwrap_or(Scalar::I64.into()));
        }
        free.into_iter().map(|name| (name.clone(), Expr::Name(name))).collect()
    }

    /// Drops the declarations that only the moved blocks needed.
    pub fn finish(mut self, sdfg: &mut Sdfg) {
        sdfg.body
            .states()
            .flat_map(State::nodes)
            .filter_map(|(_, node)| node.data())
            .for_each(|name| _ = self.moved.remove(name));
        sdfg.containers.retain(|name, _| !self.moved.contains(name) || sdfg.constants.contains_key(name));
    }
}
