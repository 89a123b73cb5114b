//! Passes that reshape maps, for users who schedule by hand. The default pipeline leaves this to the loop form.

mod collapse;
mod fusion;
mod interchange;
mod tiling;

pub(crate) use collapse::MAP_COLLAPSE;
pub(crate) use fusion::MAP_FUSION;
pub(crate) use interchange::MAP_INTERCHANGE;
pub(crate) use tiling::MAP_TILING;

use crate::{Notes, Options, no_such};
use offlow_core::graph::{Map, Node, NodeId, NodeKind, Schedule, Scopes, State};
use offlow_core::{Name, Result, Sdfg};
use std::mem::take;

const MAP_OPTION: (&str, &str) = ("map", "labels or guids of the maps to change, joined by `+` (default: all)");

/// The maps that a pass was asked to change.
struct Selection<'a>(Vec<&'a str>);

impl<'a> Selection<'a> {
    fn of(options: &'a Options, sdfg: &Sdfg) -> Result<Self> {
        let mut maps = vec![];
        collect_maps(sdfg, &mut maps);
        let wanted = options.list(MAP_OPTION.0);
        match wanted.iter().find(|name| !maps.iter().any(|node| Self(vec![name]).holds(node))) {
            Some(missing) => Err(no_such("map", missing, maps.iter().map(|node| node.label()))),
            None => Ok(Self(wanted)),
        }
    }

    fn holds(&self, node: &Node) -> bool {
        as_map(node).is_some()
            && (self.0.is_empty() || self.0.iter().any(|name| node.label() == *name || node.guid == *name))
    }

    /// Offers each selected map to `change`, outer maps first. `Err` is the reason why it stays, if one is worth giving.
    fn apply(
        &self,
        sdfg: &mut Sdfg,
        notes: &mut Notes,
        change: &mut dyn FnMut(&mut State, NodeId, &mut Sdfg) -> Result<(), String>,
    ) -> bool {
        crate::simplify::each_graph(sdfg, &mut |sdfg| {
            let (mut body, mut changed) = (take(&mut sdfg.body), false);
            for state in body.states_mut() {
                let mut entries = state.topological_order().unwrap_or_default();
                entries.retain(|&id| self.holds(&state[id]));
                for entry in entries {
                    if state.contains(entry) && as_map(&state[entry]).is_some() {
                        let label = state[entry].label().to_owned();
                        let outcome = change(state, entry, sdfg);
                        changed |= outcome.map_err(|reason| notes.decline(format!("map `{label}` {reason}"))).is_ok();
                    }
                }
            }
            sdfg.body = body;
            changed
        })
    }
}

fn collect_maps<'a>(sdfg: &'a Sdfg, maps: &mut Vec<&'a Node>) {
    maps.extend(sdfg.body.states().flat_map(State::nodes).map(|(_, node)| node).filter(|node| as_map(node).is_some()));
    sdfg.nested().for_each(|nested| collect_maps(&nested.sdfg, maps));
}

fn as_map(node: &Node) -> Option<&Map> {
    if let NodeKind::MapEntry(map) = &node.kind { Some(map) } else { None }
}

/// The entry must be a map's.
fn map_at(state: &mut State, entry: NodeId) -> &mut Map {
    match &mut state[entry].kind {
        NodeKind::MapEntry(map) => map,
        _ => unreachable!("only maps are selected"),
    }
}

fn scopes(state: &State) -> Result<Scopes, String> {
    state.scopes().map_err(|fault| format!("is in a faulty state: {}", fault.message))
}

/// Blocks and threads that the user laid out, and their shared memory, depend on a map's exact shape.
fn check_free_to_reshape(map: &Map) -> Result<(), String> {
    match map.schedule {
        Schedule::Default | Schedule::Sequential | Schedule::CpuMulticore => Ok(()),
        ref other => Err(format!("is bound to the schedule {other}")),
    }
}

/// The map that is all there is inside another, if the ranges of the two are independent.
fn perfectly_nested(state: &State, scopes: &Scopes, outer: NodeId) -> Result<NodeId, String> {
    let inner = match scopes.members(Some(outer)) {
        [inner] if as_map(&state[*inner]).is_some() => *inner,
        members if members.iter().any(|&id| matches!(state[id].kind, NodeKind::Nested(_))) => {
            return Err("holds a nested graph rather than one map; `inline` may help".into());
        }
        _ => return Err("does not hold exactly one map".into()),
    };
    let label = state[inner].label();
    let (defined, own) = (state[outer].bound_names(), state[inner].bound_names());
    [outer, inner].into_iter().filter_map(|id| as_map(&state[id])).try_for_each(check_free_to_reshape)?;
    if let Some(name) = state[inner].free_names().iter().find(|name| defined.contains(name)) {
        Err(format!("defines `{name}`, on which the range of `{label}` depends"))
    } else if state[inner].inputs.keys().any(|name| !name.starts_with("IN_")) {
        Err(format!("holds `{label}`, whose range is read from data"))
    } else if let Some(name) =
        own.iter().find(|name| defined.contains(*name) || state[outer].free_names().contains(**name))
    {
        Err(format!("and `{label}` both use the name `{name}`"))
    } else if as_map(&state[inner]).is_some_and(|map| map.host_map) {
        Err(format!("holds `{label}`, which is pinned to the host"))
    } else {
        Ok(inner)
    }
}

/// Makes the memlets between two nested maps summaries that mention the parameters of neither.
fn widen_between(state: &mut State, inner: NodeId, inner_exit: NodeId, sdfg: &Sdfg) {
    let between = state.incoming(inner).into_iter().chain(state.outgoing(inner_exit));
    for edge in between.map(|link| link.id).collect::<Vec<_>>() {
        let Some(memlet) = &mut state.edge_mut(edge).memlet else { continue };
        if let Some(container) = sdfg.container(&memlet.data) {
            (memlet.subset, memlet.other_subset, memlet.volume, memlet.dynamic) = (container.whole(), None, None, true);
        }
    }
}

/// Adds a pair of connectors for a path through an entry or an exit.
fn new_passage(node: &mut Node) -> [Option<Name>; 2] {
    let names = |number: usize| ["IN", "OUT"].map(|side| Name::from(format!("{side}_{number}")));
    let is_free =
        |[inward, outward]: &[Name; 2]| !node.inputs.contains_key(inward) && !node.outputs.contains_key(outward);
    let [inward, outward] = (node.inputs.len()..).map(names).find(is_free).unwrap_or_default();
    node.inputs.insert(inward.clone(), None);
    node.outputs.insert(outward.clone(), None);
    [Some(inward), Some(outward)]
}
