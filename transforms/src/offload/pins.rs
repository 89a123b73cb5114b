//! Pins: marks on the graph that keep maps, library nodes and containers on the host.
//!
//! They are set before simplification, which respects them, and they are saved with the graph.

use super::OffloadOptions;
use super::marks::{HOST_DATA, is_host_data, is_within};
use super::survey::{Anchor, Survey, viewed};
use crate::{Notes, Options, Pass, no_such};
use offlow_core::graph::{Node, NodeId, NodeKind, State};
use offlow_core::{Container, Diagnostic, Fault, Name, Result, Sdfg};
use std::collections::BTreeSet;

pub(crate) const FORCE_ON_HOST: Pass = Pass {
    name: "force-on-host",
    summary: "Pins to the host the maps and library nodes that write these containers",
    options: &[("names", "the containers, joined by `+`"), ("readers", "`true` pins those that read them too")],
    run: force_on_host,
};

fn force_on_host(sdfg: &mut Sdfg, options: &Options, notes: &mut Notes) -> Result<bool> {
    let (names, readers) = (options.list("names"), options.flag("readers", false)?);
    if names.is_empty() {
        return Err(
            Diagnostic::new(Fault::Option, "`force-on-host` needs `names`").help("write `force-on-host:names=A+B`")
        );
    }
    // The marks go on a copy: this pass pins work, and leaves the data to follow it.
    let mut marked = sdfg.clone();
    each_graph(&mut marked, &mut |graph| {
        graph.containers.values_mut().for_each(|container| _ = container.extra.remove(HOST_DATA))
    });
    mark_data(&mut marked, &names)?;
    let changed = pin_users(sdfg, &marked, readers)?;
    if !changed {
        let verb = if readers { "uses" } else { "writes" };
        notes.decline(format!(
            "no unpinned map or library node {verb} `{}`; `wrap-free-tasklets` puts a map around free tasklets",
            names.join("` or `")
        ));
    }
    Ok(changed)
}

/// Sets the pins that the options name. Returns whether any is new.
pub(super) fn set(sdfg: &mut Sdfg, options: &OffloadOptions) -> Result<bool> {
    let mut changed = mark_maps(sdfg, &options.host_maps)?;
    if !options.host_data.is_empty() {
        changed |= mark_data(sdfg, &options.host_data.iter().map(Name::as_str).collect::<Vec<_>>())?;
        changed |= pin_users(sdfg, &sdfg.clone(), false)?;
    }
    Ok(changed)
}

fn each_graph(sdfg: &mut Sdfg, visit: &mut dyn FnMut(&mut Sdfg)) {
    visit(sdfg);
    sdfg.nested_mut().for_each(|nested| each_graph(&mut nested.sdfg, visit));
}

/// Returns whether the pin is new.
fn pin(node: &mut Node) -> bool {
    match &mut node.kind {
        NodeKind::MapEntry(map) => !std::mem::replace(&mut map.host_map, true),
        NodeKind::Library(library) => !std::mem::replace(&mut library.host_map, true),
        _ => false,
    }
}

fn mark_maps(sdfg: &mut Sdfg, wanted: &[Name]) -> Result<bool> {
    let (mut labels, mut guids, mut changed) = (BTreeSet::new(), BTreeSet::new(), false);
    each_graph(sdfg, &mut |graph| {
        for node in graph.body.states_mut().into_iter().flat_map(State::nodes_mut) {
            if matches!(node.kind, NodeKind::MapEntry(_) | NodeKind::Library(_)) {
                changed |= wanted.iter().any(|name| name == node.label() || *name == node.guid) && pin(node);
                labels.insert(Name::from(node.label()));
                guids.insert(node.guid.clone());
            }
        }
    });
    match wanted.iter().find(|name| name.is_empty() || !(labels.contains(*name) || guids.contains(*name))) {
        Some(name) => {
            let is_like_guid = name.len() >= 8 && name.chars().all(|c| c.is_ascii_hexdigit() || c == '-');
            let known = if is_like_guid { &guids } else { &labels };
            Err(no_such("map or library node", name, known.iter().map(Name::as_str).filter(|name| !name.is_empty())))
        }
        None => Ok(changed),
    }
}

/// Marks the containers of these names in every graph, and all that is the same memory under another name.
fn mark_data(sdfg: &mut Sdfg, wanted: &[&str]) -> Result<bool> {
    let (mut known, mut changed) = (BTreeSet::new(), false);
    each_graph(sdfg, &mut |graph| {
        for (name, container) in &mut graph.containers {
            changed |= wanted.iter().any(|wanted| is_within(name, wanted)) && mark(container);
            known.insert(name.clone());
        }
    });
    if let Some(name) = wanted.iter().find(|wanted| !known.iter().any(|name| is_within(name, wanted))) {
        return Err(no_such("container", name, known.iter().map(Name::as_str)));
    }
    while spread(sdfg) {}
    Ok(changed)
}

/// Returns whether the mark is new.
fn mark(container: &mut Container) -> bool {
    let is_new = !is_host_data(container);
    container.extra.insert(HOST_DATA, true.into());
    is_new
}

/// Carries marks from views to what they view, and both ways between a nested graph and its caller.
fn spread(sdfg: &mut Sdfg) -> bool {
    let is_marked = |graph: &Sdfg, name: &Name| graph.containers.get(name).is_some_and(is_host_data);
    let (mut here, mut calls) = (vec![], vec![]);
    for state in sdfg.body.states() {
        for (id, node) in state.nodes() {
            here.extend(
                node.data().filter(|name| is_marked(sdfg, name)).and_then(|_| viewed(sdfg, state, id)).cloned(),
            );
            if let NodeKind::Nested(nested) = &node.kind {
                let passed = arguments(sdfg, state, id);
                here.extend(
                    passed.iter().filter(|(inner, _)| is_marked(&nested.sdfg, inner)).map(|(_, outer)| outer.clone()),
                );
                calls.push(
                    passed.into_iter().filter(|(_, outer)| is_marked(sdfg, outer)).map(|(inner, _)| inner).collect(),
                );
            }
        }
    }
    let mark_all = |graph: &mut Sdfg, names: Vec<Name>| {
        names.iter().filter(|name| graph.containers.get_mut(*name).is_some_and(mark)).count() > 0
    };
    let mut changed = mark_all(sdfg, here);
    for (nested, names) in sdfg.nested_mut().zip(calls) {
        changed |= mark_all(&mut nested.sdfg, names) | spread(&mut nested.sdfg);
    }
    changed
}

/// Each connector of a nested graph, with the caller's container behind it.
pub(super) fn arguments(sdfg: &Sdfg, state: &State, id: NodeId) -> Vec<(Name, Name)> {
    let inputs = state.incoming(id).into_iter().map(|link| (&link.edge.dst_connector, state.path_start(link.id).src));
    let outputs = state.outgoing(id).into_iter().map(|link| (&link.edge.src_connector, state.path_end(link.id).dst));
    inputs
        .chain(outputs)
        .filter_map(|(connector, end)| Some((connector.clone()?, viewed(sdfg, state, end)?.clone())))
        .collect()
}

/// Pins the outermost maps and library nodes that write, or also read, what is marked in a copy of the same graph.
fn pin_users(sdfg: &mut Sdfg, marked: &Sdfg, readers: bool) -> Result<bool> {
    let (survey, mut changed) = (Survey::of(marked)?, false);
    for item in &survey.items {
        let Anchor::Node(id) = item.anchor else { continue };
        let state = survey.state(marked, item);
        let node = &mut survey.flow.state_mut(sdfg, item.block)[id];
        if let (NodeKind::Nested(nested), NodeKind::Nested(inner)) = (&mut node.kind, &state[id].kind) {
            changed |= pin_users(&mut nested.sdfg, &inner.sdfg, readers)?;
            continue;
        }
        let mut shared = item.uses.iter().filter(|used| readers || used.writes()).flat_map(|used| &used.roots);
        let is_user = shared.any(|root| is_host_data(&marked.containers[root]))
            || survey.inside(item).into_iter().any(|inner| owns_host_data(marked, &survey, &state[inner]));
        changed |= is_user && pin(node);
    }
    Ok(changed)
}

/// Whether a node inside a map is, or holds, a pinned transient of that map's own.
fn owns_host_data(sdfg: &Sdfg, survey: &Survey, node: &Node) -> bool {
    fn holds(sdfg: &Sdfg) -> bool {
        sdfg.containers.values().any(|own| own.transient && is_host_data(own))
            || sdfg.nested().any(|nested| holds(&nested.sdfg))
    }
    match &node.kind {
        NodeKind::Access(access) => {
            survey.private.contains(&access.data) && is_host_data(&sdfg.containers[&access.data])
        }
        NodeKind::Nested(nested) => holds(&nested.sdfg),
        _ => false,
    }
}
