//! DaCe has no scan node, so one is saved as a loop, with a mark by which the reader makes it a scan again.
//!
//! DaCe drops the mark when it saves a graph, so a loop that it may have changed stays a loop.

use crate::Sdfg;
use crate::expr::Reduction;
use crate::graph::{Edge, Library, LibraryOp, Link, Node, NodeId, NodeKind, State};

const MARK: &str = "_meta_scan";

pub(super) fn mark(sdfg: &mut Sdfg) {
    for node in sdfg.body.states_mut().into_iter().flat_map(State::nodes_mut) {
        match &mut node.kind {
            NodeKind::Nested(nested) => mark(&mut nested.sdfg),
            NodeKind::Library(library) if let LibraryOp::Scan(reduction) = library.op => {
                node.extra.insert(MARK, reduction.to_string().into());
            }
            _ => {}
        }
    }
}

pub(super) fn restore(state: &mut State) {
    for id in state.node_ids() {
        if let Some(reduction) = state[id].extra.remove(MARK).and_then(|mark| mark.as_str()?.parse().ok()) {
            restore_node(state, id, reduction);
        }
    }
}

/// The loop is a graph of one state, in which one map holds one tasklet with the scan's own memlets.
fn restore_node(state: &mut State, id: NodeId, reduction: Reduction) -> Option<()> {
    let NodeKind::Nested(nested) = &state[id].kind else { return None };
    let inner = nested.sdfg.body.states().next().filter(|_| nested.sdfg.body.blocks.node_count() == 1)?;
    let map =
        inner.nodes().find_map(|(_, node)| if let NodeKind::MapEntry(map) = &node.kind { Some(map) } else { None })?;
    let (tasklet, _) = inner.nodes().find(|(_, node)| matches!(node.kind, NodeKind::Tasklet(_)))?;
    let pair = |outer: Vec<_>, inner: Vec<_>| {
        let carrying = |links: Vec<Link<'_, Node, Edge>>| {
            links.into_iter().find_map(|link| Some((link.id, link.edge.memlet.as_ref()?.subset.clone())))
        };
        Some((carrying(outer)?.0, carrying(inner)?.1))
    };
    let (input, read) = pair(state.incoming(id), inner.incoming(tasklet))?;
    let (output, written) = pair(state.outgoing(id), inner.outgoing(tasklet))?;
    let (label, schedule) = (nested.label.clone(), map.schedule.clone());
    let library = Library { label, op: LibraryOp::Scan(reduction), schedule, host_map: map.host_map };
    let mut node = Node { guid: state[id].guid.clone(), ..Node::new(NodeKind::Library(Box::new(library))) };
    node.inputs.insert("_in".into(), None);
    node.outputs.insert("_out".into(), None);
    state[id] = node;
    state.edge_mut(input).dst_connector = Some("_in".into());
    state.edge_mut(output).src_connector = Some("_out".into());
    state.edge_mut(input).memlet.as_mut()?.subset = read;
    state.edge_mut(output).memlet.as_mut()?.subset = written;
    Some(())
}
