//! Lets a tasklet write straight to where its result is only passed on.
//!
//! Needs nothing. It is for states that also hold maps or library nodes, whose scalar work is not joined: there
//! `t = s + x; s = t` becomes `s = s + x`, which shows as a reduction.

use super::dead::Uses;
use super::formula::{Formula, element};
use offlow_core::graph::{Edge, NodeId, State};
use offlow_core::{ContainerKind, Expr, Lifetime, Sdfg};
use std::mem::take;

pub fn bypass(sdfg: &mut Sdfg) -> bool {
    let (uses, mut body, mut changed) = (Uses::of(sdfg), take(&mut sdfg.body), false);
    for state in body.states_mut() {
        for id in state.node_ids() {
            changed |= state.contains(id) && bypass_one(state, id, &uses, sdfg).is_some();
        }
    }
    sdfg.body = body;
    changed
}

/// `relay` is the access node of the temporary.
fn bypass_one(state: &mut State, relay: NodeId, uses: &Uses, sdfg: &Sdfg) -> Option<()> {
    let name = state[relay].data()?;
    let container = sdfg.containers.get(name)?;
    let is_temporary =
        container.transient && container.kind == ContainerKind::Scalar && container.lifetime == Lifetime::Scope;
    if !is_temporary || uses.reads(name) != 1 || uses.writes(name) != 1 {
        return None;
    }
    let only = |mut links: Vec<_>| links.pop().filter(|_| links.is_empty());
    let (written, read) = (only(state.incoming(relay))?, only(state.outgoing(relay))?);
    let (producer, forwarder) =
        (Formula::of_tasklet(state, written.src, sdfg)?, Formula::of_tasklet(state, read.dst, sdfg)?);
    let onward = only(state.outgoing(read.dst))?;
    let is_done_by_then =
        |before: NodeId| before == relay || state.predecessors(written.src).any(|other| other == before);
    if !state.predecessors(read.dst).all(is_done_by_then) {
        return None;
    }
    let is_plain = producer.wcr.is_none() && forwarder.value == element(name, vec![Expr::Int(0)]);
    let is_update = producer.value.names().contains(&forwarder.data);
    if !is_plain || !is_update || sdfg.containers[&forwarder.data].dtype != container.dtype {
        return None;
    }
    let edge = Edge { src_connector: written.edge.src_connector.clone(), ..onward.edge.clone() };
    let (source, passer, target) = (written.src, read.dst, onward.dst);
    state.add_edge(source, target, edge);
    [relay, passer].into_iter().for_each(|id| _ = state.remove_node(id));
    Some(())
}
