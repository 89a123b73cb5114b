//! A stream that is filled in a state and then copied to one array is, in DaCe, a cursor into that array.
//!
//! The memlet gives only the place where the elements start. If the array is then copied to another stream, just the
//! elements that arrived are passed on.

use offlow_core::graph::{Memlet, NodeId, State};
use offlow_core::{ContainerKind, Diagnostic, Name, Range, Result, Sdfg, Subset};

pub fn drained_into_array(state: &mut State, id: NodeId, sdfg: &mut Sdfg) -> Result<bool> {
    let container = |node: NodeId| state[node].data().and_then(|name| Some((name.clone(), sdfg.container(name)?)));
    let is_stream =
        |node: NodeId| container(node).is_some_and(|(_, own)| matches!(own.kind, ContainerKind::Stream { .. }));
    let Some((stream, queue)) = container(id).filter(|_| is_stream(id) && state.predecessors(id).next().is_some())
    else {
        return Ok(false);
    };
    let [link] = state.outgoing(id)[..] else { return Ok(false) };
    let (edge, target) = (link.id, state.path_end(link.id).dst);
    let Some(((name, array), memlet)) = container(target).zip(link.edge.memlet.clone()) else { return Ok(false) };
    if array.kind != ContainerKind::Array || !queue.whole().is_point() {
        return Ok(false);
    }

    let onward = state.outgoing(target).into_iter().find(|link| is_stream(state.path_end(link.id).dst));
    if let Some(onward) = onward {
        if !array.transient
            || link.dst != target
            || state.successors(target).count() > 1
            || state.predecessors(target).count() > 1
        {
            return Err(Diagnostic::unsupported(format!(
                "`{name}` passes a stream on to another, and has other uses too"
            )));
        }
        let (onward, next) = (onward.id, onward.dst);
        let (to, region) = container(state.path_end(onward).dst).map(|(to, own)| (to, own.whole())).unwrap_or_default();
        let onward = state.reconnect(onward, id, next);
        state.edge_mut(onward).memlet = Some(copy(queue.whole(), to, region));
        state.remove_node(target);
        return Ok(true);
    }

    let whole = array.whole();
    let given = memlet.ends(&stream, &name).1.unwrap_or(&whole);
    let starts_a_row = given.0.iter().zip(&whole.0).skip(1).all(|(own, all)| own.start == all.start);
    let Some((first, all)) = given.0.first().zip(whole.0.first()).filter(|_| starts_a_row) else { return Ok(false) };
    let mut rest = whole.clone();
    rest.0[0] = Range::inclusive(first.start.clone(), all.end.clone());
    let widened = Some(Memlet { wcr: memlet.wcr.clone(), ..copy(queue.whole(), name, rest) });
    let changed = widened != Some(memlet);
    state.edge_mut(edge).memlet = widened;
    Ok(changed)
}

/// A copy of however many elements there are. It names the destination, as edges through an exit must.
fn copy(from: Subset, destination: Name, to: Subset) -> Memlet {
    Memlet { other_subset: Some(from), data_is_source: false, dynamic: true, ..Memlet::new(destination, to) }
}
