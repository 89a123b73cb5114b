//! Spells out two things that placement could not move as they are.
//!
//! Afterwards every value that passes between two pieces of work goes through an access node, and no transient relies
//! on being zeroed anew on each visit to a state, which may be split.

use super::flow::{Flow, Site};
use super::kernels::{assignment, wrap_in_map};
use offlow_core::allocation::{Allocations, Home};
use offlow_core::graph::{Block, BlockKind, Edge, Map, Memlet, Node, NodeKind, State};
use offlow_core::{Container, Expr, Name, Result, Sdfg, Subset};

pub(super) fn run(sdfg: &mut Sdfg) -> Result<bool> {
    let (flow, allocations) = (Flow::of(sdfg), Allocations::of(sdfg));
    let (mut changed, mut fills) = (false, vec![]);
    for (point, block) in flow.states() {
        let state = flow.state_mut(sdfg, block);
        let scopes = state.scopes()?;
        let mut zeroed = allocations.locals(state, &scopes).remove(&None).unwrap_or_default();
        let is_rezeroed = |name: &Name| allocations.get(name).is_some_and(|own| own.zeroed && own.home != Home::Graph);
        zeroed.retain(|name| flow.points[point].nest.loops > 0 && is_rezeroed(name));
        for node in state.nodes_mut() {
            if let NodeKind::Access(access) = &mut node.kind {
                access.setzero &= !zeroed.contains(&access.data);
            }
        }
        let ends_work = |id| state[id].data().is_none() && !state[id].is_entry() && scopes.parent(id).is_none();
        let direct = state.links().into_iter().filter(|link| ends_work(link.src) && state[link.dst].data().is_none());
        let direct: Vec<_> =
            direct.filter_map(|link| Some((link.id, link.src, link.dst, link.edge.memlet.clone()?))).collect();
        for (edge, src, dst, memlet) in direct {
            let between = state.add_node(Node::access(memlet.data.clone()));
            let connector = state.edge_mut(edge).dst_connector.take();
            state.reconnect(edge, src, between);
            state.add_edge(between, dst, Edge::new(None, connector.as_deref(), Memlet { wcr: None, ..memlet }));
            changed = true;
        }
        for &id in scopes.members(None) {
            if let NodeKind::Nested(nested) = &mut state[id].kind {
                changed |= run(&mut nested.sdfg)?;
            }
        }
        fills.extend(zeroed.iter().map(|name| (Site::Before(block), zeroing(name, &sdfg.containers[name]))));
    }
    changed |= !fills.is_empty();
    flow.insert(sdfg, fills);
    Ok(changed)
}

fn zeroing(name: &Name, container: &Container) -> Block {
    let label = format!("zero_{}", name.replace('.', "_"));
    let index = |(dimension, range)| (Name::from(format!("__zero_{dimension}")), range);
    let params: Vec<_> = container.whole().0.into_iter().enumerate().map(index).collect();
    let mut state = State::default();
    let tasklet = state.add_node(assignment(&label, Expr::Int(0)));
    let target = state.add_node(Node::access(name.clone()));
    let element = Subset::point(params.iter().map(|(index, _)| Expr::Name(index.clone())));
    state.add_edge(tasklet, target, Edge::new(Some("__out"), None, Memlet::new(name.clone(), element)));
    let (_, exit) = wrap_in_map(&mut state, &[tasklet], Map { label: label.as_str().into(), params, ..Map::default() });
    let outer = state.outgoing(exit)[0].id;
    state.edge_mut(outer).memlet = Some(Memlet::new(name.clone(), container.whole()));
    Block::new(label, BlockKind::State(state))
}
