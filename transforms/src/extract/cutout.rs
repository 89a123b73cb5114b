//! Takes one map or one state out as a graph of its own.
//!
//! Needs a valid graph without structures. Whatever the piece shares with the rest becomes an argument, and so do the
//! variables of the loops and maps around it.

use super::drop_unused;
use crate::no_such;
use offlow_core::allocation::{Allocations, Home};
use offlow_core::graph::{Block, BlockKind, Edge, Node, NodeId, NodeKind, Region, Schedule, State};
use offlow_core::{Container, ContainerKind, Diagnostic, Fault, Lifetime, Name, Result, Scalar, Sdfg, Storage};
use std::collections::{BTreeMap, BTreeSet};

pub struct Cutout {
    pub sdfg: Sdfg,
    /// The guid of the piece in the whole graph.
    pub guid: Name,
}

/// A map or a state that can be cut out.
struct Piece<'a> {
    /// The graphs around it, outermost first.
    graphs: Vec<&'a Sdfg>,
    block: &'a Block,
    state: &'a State,
    map: Option<NodeId>,
}

impl Piece<'_> {
    fn label_and_guid(&self) -> (&str, &Name) {
        self.map.map_or((&self.block.label, &self.block.guid), |map| (self.state[map].label(), &self.state[map].guid))
    }
}

/// `wanted` is a label or a guid. Maps and states that have no guid are given one.
pub fn cutout(sdfg: &mut Sdfg, wanted: &str) -> Result<Cutout> {
    name_pieces(&mut sdfg.body, &mut 0);
    let mut pieces = vec![];
    find_pieces(vec![sdfg], &mut pieces);
    let names = || pieces.iter().map(Piece::label_and_guid);
    let matching: Vec<_> =
        pieces.iter().zip(names()).filter(|(_, (label, guid))| *label == wanted || *guid == wanted).collect();
    match matching[..] {
        [] => Err(no_such("map or state", wanted, names().map(|(label, _)| label))),
        [(piece, (_, guid))] => Ok(Cutout { sdfg: graph_of(piece)?, guid: guid.clone() }),
        _ => {
            let guids =
                matching.iter().take(5).map(|(piece, (_, guid))| format!("`{guid}` (in `{}`)", piece.block.label));
            Err(Diagnostic::new(Fault::Option, format!("{} maps and states are called `{wanted}`", matching.len()))
                .help(format!("give a guid instead: {}", guids.collect::<Vec<_>>().join(", "))))
        }
    }
}

fn name_pieces(region: &mut Region, count: &mut usize) {
    fn name(guid: &mut Name, count: &mut usize) {
        *count += 1;
        if guid.is_empty() {
            *guid = format!("00000000-0000-4000-8000-{count:012}").into();
        }
    }
    for block in region.blocks.nodes_mut() {
        name(&mut block.guid, count);
        block.regions_mut().into_iter().for_each(|inner| name_pieces(inner, count));
        let BlockKind::State(state) = &mut block.kind else { continue };
        for node in state.nodes_mut() {
            match &mut node.kind {
                NodeKind::MapEntry(_) => name(&mut node.guid, count),
                NodeKind::Nested(nested) => name_pieces(&mut nested.sdfg.body, count),
                _ => {}
            }
        }
    }
}

fn find_pieces<'a>(graphs: Vec<&'a Sdfg>, pieces: &mut Vec<Piece<'a>>) {
    let blocks = graphs[graphs.len() - 1].body.all_blocks().into_iter();
    for (block, state) in blocks.filter_map(|block| Some((block, block.state()?))) {
        pieces.push(Piece { graphs: graphs.clone(), block, state, map: None });
        for (id, node) in state.nodes() {
            match &node.kind {
                NodeKind::MapEntry(_) => pieces.push(Piece { graphs: graphs.clone(), block, state, map: Some(id) }),
                NodeKind::Nested(nested) => find_pieces([&graphs[..], &[&nested.sdfg]].concat(), pieces),
                _ => {}
            }
        }
    }
}

fn graph_of(piece: &Piece<'_>) -> Result<Sdfg> {
    let (root, owner) = (piece.graphs[0], piece.graphs[piece.graphs.len() - 1]);
    let allocations = Allocations::of(owner);
    let (state, mut shared) =
        piece.map.map_or_else(|| Ok((piece.state.clone(), BTreeSet::new())), |map| isolate(piece.state, map))?;
    let outlives_state =
        |name: &&Name| allocations.get(name).is_some_and(|found| !matches!(found.home, Home::Scope | Home::State));
    shared.extend(owner.containers.keys().filter(outlives_state).cloned());

    let name: String =
        piece.label_and_guid().0.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect();
    let mut sdfg = Sdfg {
        containers: owner.containers.clone(),
        symbols: owner.symbol_types(),
        constants: piece.graphs.iter().flat_map(|graph| graph.constants.clone()).collect(),
        body: Region::sequence([Block::new(piece.block.label.clone(), BlockKind::State(state))]),
        snippets: root.snippets.clone(),
        generation: root.generation,
        ..Sdfg::new(format!("{}_{name}", root.name))
    };
    drop_unused(&mut sdfg);
    let written = sdfg.written_containers();
    for (name, container) in &mut sdfg.containers {
        if (shared.contains(name) || !container.transient) && !sdfg.constants.contains_key(name) {
            make_argument(name, container, written.contains(name))?;
        }
    }
    for name in sdfg.free_symbols() {
        sdfg.symbols.entry(name).or_insert(Scalar::I64.into());
    }
    if !offlow_core::sides::check(&sdfg).is_empty() {
        forget_placement(&mut sdfg);
    }
    Ok(sdfg)
}

/// A piece from inside a kernel has lost the kernel that its schedules and storage refer to.
fn forget_placement(sdfg: &mut Sdfg) {
    sdfg.containers.values_mut().for_each(|container| container.storage = Storage::Default);
    for node in sdfg.body.states_mut().into_iter().flat_map(State::nodes_mut) {
        match &mut node.kind {
            NodeKind::MapEntry(map) if map.schedule.is_device() => map.schedule = Schedule::Default,
            NodeKind::Library(library) => library.schedule = Schedule::Default,
            NodeKind::Nested(nested) => forget_placement(&mut nested.sdfg),
            _ => {}
        }
    }
}

fn make_argument(name: &Name, container: &mut Container, is_written: bool) -> Result<()> {
    container.kind = match container.kind {
        ContainerKind::Scalar if !is_written => ContainerKind::Scalar,
        ContainerKind::Scalar | ContainerKind::Array | ContainerKind::View | ContainerKind::Reference => {
            ContainerKind::Array
        }
        _ => return Err(Diagnostic::unsupported(format!("the piece shares `{name}`, which cannot be an argument"))),
    };
    (container.transient, container.lifetime, container.start_offset) = (false, Lifetime::Scope, 0);
    if container.storage != Storage::GpuGlobal || container.kind == ContainerKind::Scalar {
        container.storage = Storage::Default;
    }
    Ok(())
}

/// A state that holds only this map, and the containers that cross its border.
fn isolate(state: &State, entry: NodeId) -> Result<(State, BTreeSet<Name>)> {
    let scopes = state.scopes()?;
    let exit = scopes.exit(entry);
    let kept: BTreeSet<_> = scopes.inside(entry).into_iter().chain([entry, exit]).collect();
    let (mut alone, mut ends) = (state.clone(), BTreeMap::new());
    let mut shared: BTreeSet<_> =
        state.nodes().filter(|(id, _)| !kept.contains(id)).filter_map(|(_, node)| node.data().cloned()).collect();
    for link in state.incoming(entry).into_iter().chain(state.outgoing(exit)) {
        let Some(memlet) = &link.edge.memlet else { continue };
        let is_input = link.dst == entry;
        let end = if is_input { state.path_start(link.id).src } else { state.path_end(link.id).dst };
        let data = state[end].data().unwrap_or(&memlet.data);
        let access = *ends.entry((is_input, data)).or_insert_with(|| alone.add_node(Node::access(data.clone())));
        match is_input {
            true => alone.add_edge(access, entry, Edge { src_connector: None, ..link.edge.clone() }),
            false => alone.add_edge(exit, access, Edge { dst_connector: None, ..link.edge.clone() }),
        };
        shared.insert(data.clone());
    }
    state.node_ids().into_iter().filter(|id| !kept.contains(id)).for_each(|id| _ = alone.remove_node(id));
    Ok((alone, shared))
}
