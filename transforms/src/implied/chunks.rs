//! A consume scope may be handed fewer elements than its chunk holds, so one at a time is always right.

use offlow_core::graph::{NodeId, NodeKind, State};
use offlow_core::{DataType, Expr, Range, Result, Sdfg};

pub fn one_at_a_time(state: &mut State, id: NodeId, sdfg: &mut Sdfg) -> Result<bool> {
    let NodeKind::ConsumeEntry(consume) = &mut state[id].kind else { return Ok(false) };
    if std::mem::replace(&mut consume.chunk_size, 1) == 1 {
        return Ok(false);
    }
    let count = format!("__dace_{}_numelems", consume.label);
    state.substitute_inside(id, &|name| (*name == count).then_some(Expr::Int(1)));
    let chunks = state.outgoing(id).into_iter().filter(|link| link.edge.src_connector.as_deref() == Some("OUT_stream"));
    for (edge, reader) in chunks.map(|link| (link.id, link.dst)).collect::<Vec<_>>() {
        let edge = state.edge_mut(edge);
        let Some(memlet) = &mut edge.memlet else { continue };
        memlet.subset.0.iter_mut().for_each(|range| *range = Range::point(range.start.clone()));
        // Its code still subscripts the connector.
        let pointer = sdfg.container(&memlet.data).map(|stream| DataType::Pointer(stream.dtype.clone().into()));
        if let Some(connector) = edge.dst_connector.clone()
            && matches!(state[reader].kind, NodeKind::Tasklet(_))
        {
            state[reader].inputs.insert(connector, pointer);
        }
    }
    Ok(true)
}
