//! `map-collapse`: makes one map of a map and the one directly inside it.
//!
//! Needs a perfect nest whose inner range does not depend on the outer parameters. The outer map keeps its label and
//! schedule, and gains the inner one's parameters.

use super::{MAP_OPTION, Selection, map_at, perfectly_nested, scopes};
use crate::{Notes, Options, Pass};
use offlow_core::graph::{Edge, NodeId, State};
use offlow_core::{Result, Sdfg};
use std::mem::take;

pub(crate) const MAP_COLLAPSE: Pass =
    Pass { name: "map-collapse", summary: "Merges perfectly nested maps into one", options: &[MAP_OPTION], run };

fn run(sdfg: &mut Sdfg, options: &Options, notes: &mut Notes) -> Result<bool> {
    Ok(Selection::of(options, sdfg)?.apply(sdfg, notes, &mut |state, outer, _| {
        collapse(state, outer)?;
        while collapse(state, outer).is_ok() {}
        Ok(())
    }))
}

fn collapse(state: &mut State, outer: NodeId) -> Result<(), String> {
    let scopes = scopes(state)?;
    let inner = perfectly_nested(state, &scopes, outer)?;
    let (inner_exit, outer_exit) = (scopes.exit(inner), scopes.exit(outer));
    let mut joined = vec![];
    for link in state.outgoing(inner) {
        let src_connector = state.edges_before(link.id).first().and_then(|before| before.edge.src_connector.clone());
        let dst = if link.dst == inner_exit { outer_exit } else { link.dst };
        joined.push((outer, dst, Edge { src_connector, ..link.edge.clone() }));
    }
    for link in state.incoming(inner_exit).into_iter().filter(|link| link.src != inner) {
        let dst_connector = state.edges_after(link.id).first().and_then(|after| after.edge.dst_connector.clone());
        joined.push((link.src, outer_exit, Edge { dst_connector, ..link.edge.clone() }));
    }
    let params = take(&mut map_at(state, inner).params);
    map_at(state, outer).params.extend(params);
    [inner, inner_exit].into_iter().for_each(|id| _ = state.remove_node(id));
    joined.into_iter().for_each(|(src, dst, edge)| _ = state.add_edge(src, dst, edge));
    Ok(())
}
