//! `map-interchange`: changes the order of a map's parameters, or swaps a map with the one directly inside it.
//!
//! Needs ranges that do not depend on one another. Labels and schedules stay where they are; the parameters move.

use super::{MAP_OPTION, Selection, check_free_to_reshape, map_at, perfectly_nested, scopes, widen_between};
use crate::{Notes, Options, Pass};
use offlow_core::graph::{Map, NodeId, State};
use offlow_core::{Result, Sdfg};
use std::mem::take;

pub(crate) const MAP_INTERCHANGE: Pass = Pass {
    name: "map-interchange",
    summary: "Swaps a map with the one inside it, or reorders its parameters",
    options: &[
        MAP_OPTION,
        ("order", "parameters in their new order, joined by `+` (default: swap the nest, or else reverse)"),
    ],
    run,
};

fn run(sdfg: &mut Sdfg, options: &Options, notes: &mut Notes) -> Result<bool> {
    let order = options.list("order");
    Ok(Selection::of(options, sdfg)?.apply(sdfg, notes, &mut |state, entry, sdfg| {
        if !order.is_empty() {
            return reorder(map_at(state, entry), &order);
        }
        swap(state, entry, sdfg).or_else(|reason| {
            let map = map_at(state, entry);
            let reversed: Vec<_> = map.params.iter().rev().map(|(name, _)| name.to_string()).collect();
            if reversed.len() < 2 {
                return Err(format!("has one parameter, and {reason}"));
            }
            reorder(map, &reversed.iter().map(String::as_str).collect::<Vec<_>>())
        })
    }))
}

fn swap(state: &mut State, outer: NodeId, sdfg: &Sdfg) -> Result<(), String> {
    let scopes = scopes(state)?;
    let inner = perfectly_nested(state, &scopes, outer)?;
    let params = take(&mut map_at(state, outer).params);
    map_at(state, outer).params = std::mem::replace(&mut map_at(state, inner).params, params);
    widen_between(state, inner, scopes.exit(inner), sdfg);
    Ok(())
}

fn reorder(map: &mut Map, order: &[&str]) -> Result<(), String> {
    check_free_to_reshape(map)?;
    let position = |name: &str| order.iter().position(|wanted| *wanted == name);
    if order.len() != map.params.len() || map.params.iter().any(|(name, _)| position(name).is_none()) {
        let names: Vec<_> = map.params.iter().map(|(name, _)| name.as_str()).collect();
        return Err(format!("has the parameters {}", names.join("+")));
    }
    if map.params.is_sorted_by_key(|(name, _)| position(name)) {
        return Err("is in that order already".into());
    }
    for (name, range) in &map.params {
        let mut used = range.exprs().into_iter().flat_map(|bound| bound.names());
        if let Some(other) = used.find(|other| position(other).is_some()) {
            return Err(format!("has a range for `{name}` that depends on `{other}`"));
        }
    }
    map.params.sort_by_key(|(name, _)| position(name));
    Ok(())
}
