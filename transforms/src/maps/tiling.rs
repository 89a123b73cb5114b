//! `map-tiling`: splits a map into one over tiles around one over the points of a tile.
//!
//! Needs nothing. The outer map keeps the label, the schedule and any pin. The last tile may be short.

use super::{MAP_OPTION, Selection, check_free_to_reshape, map_at, scopes, widen_between};
use crate::{Notes, Options, Pass};
use offlow_core::expr::BinaryOp;
use offlow_core::graph::{Edge, Map, Node, NodeId, NodeKind, State};
use offlow_core::{Diagnostic, Expr, Fault, Name, Range, Result, Sdfg};
use std::collections::BTreeSet;

pub(crate) const MAP_TILING: Pass = Pass {
    name: "map-tiling",
    summary: "Splits maps into tiles",
    options: &[
        MAP_OPTION,
        ("sizes", "points of a tile along each parameter, joined by `+`; the last one repeats (default 32)"),
    ],
    run,
};

fn run(sdfg: &mut Sdfg, options: &Options, notes: &mut Notes) -> Result<bool> {
    let sizes: Vec<u32> = options.values("sizes")?;
    if sizes.contains(&0) {
        return Err(Diagnostic::new(Fault::Option, "a tile cannot have the size 0"));
    }
    let size = |dimension: usize| i64::from(*sizes.get(dimension).or(sizes.last()).unwrap_or(&32));
    Ok(Selection::of(options, sdfg)?.apply(sdfg, notes, &mut |state, entry, sdfg| tile(state, entry, &size, sdfg)))
}

fn tile(state: &mut State, outer: NodeId, size: &dyn Fn(usize) -> i64, sdfg: &Sdfg) -> Result<(), String> {
    check_free_to_reshape(map_at(state, outer))?;
    let outer_exit = scopes(state)?.exit(outer);
    let mut taken: BTreeSet<Name> = state.nodes().flat_map(|(_, node)| node.bound_names()).cloned().collect();
    taken.extend(state.free_names());
    let map = map_at(state, outer);
    let names: Vec<_> = map.params.iter().map(|(name, _)| name.clone()).collect();
    let bounds = map.params.iter().flat_map(|(_, range)| range.exprs());
    if let Some(name) = bounds.flat_map(Expr::names).find(|name| names.contains(name)) {
        return Err(format!("has a range that depends on `{name}`"));
    }
    if map.params.iter().any(|(_, range)| range.step.as_int().is_some_and(|step| step < 0)) {
        return Err("runs backwards".into());
    }
    let mut points = Map { label: format!("{}_tile", map.label).into(), ..Map::default() };
    for (dimension, (name, range)) in map.params.iter_mut().enumerate() {
        let mut corner = sdfg.fresh_name(&format!("tile_{name}"));
        while !taken.insert(corner.clone()) {
            corner = sdfg.fresh_name(&format!("{corner}_"));
        }
        let stride = Expr::product([range.step.clone(), size(dimension).into()]);
        let start = Expr::Name(corner.clone());
        let end = Expr::binary(BinaryOp::Min, range.end.clone(), start.clone() + stride.clone() - Expr::Int(1));
        let step = std::mem::replace(&mut range.step, stride);
        points
            .params
            .push((std::mem::replace(name, corner), Range { step, ..Range::inclusive(start, end.simplified()) }));
    }
    let inner = state.add_node(Node::new(NodeKind::MapEntry(points)));
    let inner_exit = state.add_node(Node::new(NodeKind::Exit(inner)));
    interpose(state, outer, inner, true);
    interpose(state, outer_exit, inner_exit, false);
    widen_between(state, inner, inner_exit, sdfg);
    Ok(())
}

/// Puts a new entry just after the old one, or a new exit just before the old one, with the same connectors.
fn interpose(state: &mut State, old: NodeId, new: NodeId, is_entry: bool) {
    let inside = if is_entry { state.outgoing(old) } else { state.incoming(old) };
    let inside: Vec<_> = inside.iter().map(|link| (link.id, link.src, link.dst, link.edge.clone())).collect();
    let (from, to) = if is_entry { (old, new) } else { (new, old) };
    for (id, src, dst, edge) in inside {
        let [src, dst] = [src, dst].map(|end| if end == old { new } else { end });
        state.reconnect(id, src, dst);
        let connector = if is_entry { &edge.src_connector } else { &edge.dst_connector };
        let Some((_, passage)) = connector.as_ref().and_then(|name| name.split_once('_')) else { continue };
        let [inward, outward] = ["IN", "OUT"].map(|side| Name::from(format!("{side}_{passage}")));
        state[new].outputs.insert(outward.clone(), None);
        if state[new].inputs.insert(inward.clone(), None).is_none() {
            let outside = if is_entry { state.incoming(old) } else { state.outgoing(old) };
            let continued = outside.iter().find(|link| {
                link.edge.dst_connector.as_ref() == Some(&inward) && is_entry
                    || link.edge.src_connector.as_ref() == Some(&outward) && !is_entry
            });
            let memlet = continued.map_or(edge.memlet, |link| link.edge.memlet.clone());
            state.add_edge(
                from,
                to,
                Edge { src_connector: Some(outward), dst_connector: Some(inward), memlet, ..Edge::default() },
            );
        }
    }
    if state[new].inputs.is_empty() {
        state.add_edge(from, to, Edge::default());
    }
}
