//! `inline`: puts the contents of nested graphs in their place.
//!
//! Needs nothing, and does more after `simplify`. Outside maps any nested graph with straight control flow around it
//! can go, and inside a map one that is a single state. Each one that stays has a reason in the notes.

mod adopt;
mod splice;
mod split;

use super::steps::{Step, edit_chains, into_steps};
use super::{declare_symbols, homes, remove_unused_declarations};
use crate::{Notes, Options, Pass};
use adopt::adopt;
use offlow_core::graph::{Block, BlockKind, NodeId, NodeKind, State};
use offlow_core::{Result, Sdfg};
use std::collections::BTreeSet;
use std::mem::take;

pub(crate) const INLINE: Pass = Pass {
    name: "inline",
    summary: "Replaces nested graphs by their contents",
    options: &[("in_maps", "also those inside maps (default true)")],
    run,
};

fn run(sdfg: &mut Sdfg, options: &Options, notes: &mut Notes) -> Result<bool> {
    if offlow_core::sides::mentions_device(sdfg) {
        notes.decline("the graph is already scheduled for the GPU");
        return Ok(false);
    }
    Ok(Inliner { in_maps: options.flag("in_maps", true)?, notes }.graph(sdfg))
}

struct Inliner<'a> {
    in_maps: bool,
    notes: &'a mut Notes,
}

impl Inliner<'_> {
    /// Innermost first.
    fn graph(&mut self, sdfg: &mut Sdfg) -> bool {
        let changed = sdfg.nested_mut().fold(false, |changed, nested| changed | self.graph(&mut nested.sdfg));
        if sdfg.nested().next().is_none() {
            return false;
        }
        declare_symbols(sdfg);
        let inlined = homes::preserving(sdfg, |sdfg| {
            let mut taken = sdfg.body.names();
            taken.extend(sdfg.body.states().flat_map(State::nodes).flat_map(|(_, node)| node.bound_names()).cloned());
            let (mut body, mut inlined) = (take(&mut sdfg.body), false);
            let mut outer = adopt::Outer { assigned: body.assigned_symbols(), sdfg, taken };
            if self.in_maps {
                body.states_mut().into_iter().for_each(|state| inlined |= self.inside_maps(state, &mut outer));
            }
            edit_chains(&mut body, &mut |steps| {
                (steps.into_iter().flat_map(|step| self.outside_maps(step, &mut outer, &mut inlined)).collect(), false)
            });
            sdfg.body = body;
            inlined
        });
        if inlined {
            remove_unused_declarations(sdfg, &BTreeSet::new());
        }
        changed || inlined
    }

    fn decline(&mut self, state: &State, id: NodeId, reason: &str) {
        let note = format!("nested graph `{}` stays: {reason}", state[id].label());
        if !self.notes.declined.contains(&note) {
            self.notes.decline(note);
        }
    }

    fn inside_maps(&mut self, state: &mut State, outer: &mut adopt::Outer<'_>) -> bool {
        let mut changed = false;
        for id in nested_nodes(state, true) {
            match splice::splice(state, id, outer) {
                Ok(()) => changed = true,
                Err(reason) => self.decline(state, id, &reason),
            }
        }
        changed
    }

    fn outside_maps(&mut self, step: Step, outer: &mut adopt::Outer<'_>, inlined: &mut bool) -> Vec<Step> {
        let Step::Run(Block { kind: BlockKind::State(state), label, .. }) = &step else { return vec![step] };
        for id in nested_nodes(state, false) {
            let parts = split::around(state, id, outer.sdfg).and_then(|parts| Ok((parts, adopt(state, id, outer)?)));
            let Ok(([before, after], adopted)) = parts.map_err(|reason| self.decline(state, id, &reason)) else {
                continue;
            };
            *inlined = true;
            let (sets, body) = adopted.declare_in(outer);
            let mut steps = self.outside_maps(Step::state(label.clone(), before), outer, inlined);
            steps.extend(sets.into_iter().chain(into_steps(body)));
            steps.extend(self.outside_maps(Step::state(format!("{label}_after"), after), outer, inlined));
            return steps;
        }
        vec![step]
    }
}

fn nested_nodes(state: &State, in_maps: bool) -> Vec<NodeId> {
    let mut nodes: Vec<_> =
        state.nodes().filter(|(_, node)| matches!(node.kind, NodeKind::Nested(_))).map(|(id, _)| id).collect();
    if !nodes.is_empty() {
        let scopes = state.scopes().unwrap_or_default();
        nodes.retain(|&id| scopes.parent(id).is_some() == in_maps);
    }
    nodes
}
