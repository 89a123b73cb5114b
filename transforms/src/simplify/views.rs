//! Removes views that are only another name for a whole container.
//!
//! Needs nothing. Fortran front ends reach each member of a structure through such a view, also from control flow.
//! Afterwards that code names the container itself.

use super::formula::is_plain;
use super::states::merge_into;
use offlow_core::graph::{NodeId, State, ViewBinding};
use offlow_core::{Container, ContainerKind, Expr, Name, Sdfg};
use std::collections::BTreeMap;

pub fn dissolve(sdfg: &mut Sdfg) -> bool {
    let mut targets: BTreeMap<&Name, Option<&Name>> = BTreeMap::new();
    for state in sdfg.body.states() {
        for (id, name) in state.nodes().filter_map(|(id, node)| Some((id, node.data()?))) {
            if sdfg.containers.get(name).is_some_and(|container| container.kind == ContainerKind::View) {
                let found = whole_target(state, id, sdfg);
                let known = targets.entry(name).or_insert(found);
                *known = known.filter(|_| *known == found);
            }
        }
    }
    let targets: BTreeMap<Name, Name> =
        targets.into_iter().filter_map(|(view, target)| Some((view.clone(), target?.clone()))).collect();
    if targets.is_empty() {
        return false;
    }
    for state in sdfg.body.states_mut() {
        let views: Vec<_> =
            state.nodes().filter(|(_, node)| node.data().is_some_and(|data| targets.contains_key(data))).collect();
        let bindings: Vec<_> = views.into_iter().filter_map(|(id, _)| Some((id, state.view_binding(id)?))).collect();
        if !bindings.is_empty() {
            mark_copy_directions(state);
            bindings.iter().for_each(|(_, binding)| _ = state.remove_edge(binding.edge));
            bindings.into_iter().for_each(|(view, ViewBinding { target, .. })| merge_into(state, view, target));
            super::dead::remove_stranded_accesses(state);
        }
    }
    sdfg.containers.retain(|name, _| !targets.contains_key(name));
    sdfg.body.rename(&|name| targets.get(name).cloned());
    true
}

/// The container that this node of a view is all of, if the two nodes can become one.
fn whole_target<'a>(state: &'a State, view: NodeId, sdfg: &Sdfg) -> Option<&'a Name> {
    let binding = state.view_binding(view)?;
    let (link, name) = (state.link(binding.edge), state[binding.target].data()?);
    let (alias, target) = (&sdfg.containers[state[view].data()?], sdfg.containers.get(name)?);
    let is_only_way = match (link.src == binding.target, link.dst == binding.target) {
        (true, _) => state.predecessors(view).count() == 1,
        (_, true) => state.successors(view).count() == 1,
        _ => false,
    };
    let is_whole =
        binding.region.is_none_or(|region| simplified(&region.starts()) == simplified(&target.whole().starts()));
    (is_only_way
        && is_whole
        && is_plain(target)
        && target.kind == ContainerKind::Array
        && has_same_layout(alias, target))
    .then_some(name)
}

fn simplified(exprs: &[Expr]) -> Vec<Expr> {
    exprs.iter().map(Expr::simplified).collect()
}

pub fn has_same_layout(a: &Container, b: &Container) -> bool {
    let parts = |container: &Container| {
        [&container.shape, &container.strides, &container.offset].map(|exprs| simplified(exprs))
    };
    a.dtype == b.dtype && parts(a) == parts(b)
}

/// Two containers may become one, and then only a flag tells the ends of a copy apart.
pub fn mark_copy_directions(state: &mut State) {
    for id in state.links().iter().map(|link| link.id).collect::<Vec<_>>() {
        let ends = [state.path_start(id).src, state.path_end(id).dst].map(|end| state[end].data().cloned());
        if let ([Some(source), Some(destination)], Some(memlet)) = (ends, &mut state.edge_mut(id).memlet)
            && source != destination
        {
            memlet.data_is_source = memlet.data == source;
        }
    }
}
