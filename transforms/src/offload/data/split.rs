//! Splits each state in which one side uses what the other has just written, so that a copy can go in between.

use super::locate::Locations;
use super::regroup::{Regrouping, regroup};
use crate::offload::flow::Site;
use crate::offload::survey::{Anchor, Effect, Survey};
use offlow_core::data::Side;
use offlow_core::graph::{Block, BlockKind, EdgeId, NodeId, NodeKind, State};
use offlow_core::{Name, Sdfg};
use std::collections::HashMap;

/// `class` names the containers that may be the same memory by one of them. Returns whether any state was split.
pub(super) fn run(sdfg: &mut Sdfg, survey: &Survey, locations: &Locations, class: &dyn Fn(&Name) -> Name) -> bool {
    let mut later = vec![];
    for (point, block) in survey.flow.states() {
        let state = survey.flow.state(sdfg, block);
        let items = survey.items_at(point, point);
        let mut phases = Phases::default();
        let scopes = &survey.scopes[&block];
        let mut pending = items.peekable();
        for &id in scopes.members(None) {
            let phase = state.predecessors(id).map(|before| phases.nodes[&before]).max().unwrap_or(0);
            let phase = phase.max(phases.nodes.get(&id).copied().unwrap_or(0));
            phases.nodes.insert(id, phase);
            let is_here = |index: &usize| match survey.items[*index].anchor {
                Anchor::Node(node) => node == id,
                Anchor::Copy(edge) | Anchor::Aim(edge) => state.link(edge).src == id,
            };
            while let Some(index) = pending.next_if(is_here) {
                let item = &survey.items[index];
                let uses =
                    item.uses.iter().zip(&locations.uses[index]).filter(|(used, _)| used.effect != Effect::Address);
                let touches: Vec<_> = uses
                    .flat_map(|(used, side)| used.roots.iter().map(|root| (class(root), root, *side, used.writes())))
                    .collect();
                let phase = phases.place(phase, &touches);
                let nodes = match item.anchor {
                    Anchor::Node(_) if state[id].is_entry() => [scopes.inside(id), vec![id, scopes.exit(id)]].concat(),
                    Anchor::Node(_) => vec![id],
                    Anchor::Copy(edge) | Anchor::Aim(edge) => vec![state.link(edge).dst],
                };
                nodes.into_iter().for_each(|node| {
                    _ = phases.nodes.entry(node).and_modify(|own| *own = phase.max(*own)).or_insert(phase)
                });
                phases
                    .ports
                    .extend(item.uses.iter().filter_map(|used| Some((used.port?.edge, used.port?.access, phase))));
            }
        }
        let last = phases.nodes.values().copied().max().unwrap_or(0);
        if last > 0 {
            let mut whole = std::mem::take(survey.flow.state_mut(sdfg, block));
            let mut parts = phases.divide(sdfg, &mut whole, scopes.members(None), last).into_iter();
            *survey.flow.state_mut(sdfg, block) = parts.next().unwrap_or_default();
            let label = &survey.flow.block(sdfg, block).label;
            later.extend(parts.zip(2..).map(|(part, number)| {
                (Site::After(block), Block::new(format!("{label}_{number}"), BlockKind::State(part)))
            }));
        }
    }
    let changed = !later.is_empty();
    survey.flow.insert(sdfg, later);
    changed
}

/// The number of the part that each node goes to.
#[derive(Default)]
struct Phases<'a> {
    nodes: HashMap<NodeId, usize>,
    ports: Vec<(EdgeId, NodeId, usize)>,
    /// For each class of containers: its last write, and the latest part that uses it.
    history: HashMap<Name, (Option<Write<'a>>, usize)>,
}

type Write<'a> = (&'a Name, Side, usize);

impl<'a> Phases<'a> {
    /// Each touch is a class, a container, a side and whether it writes.
    fn place(&mut self, earliest: usize, touches: &[(Name, &'a Name, Side, bool)]) -> usize {
        let after = |(class, root, side, writes): &(Name, &Name, Side, bool)| {
            let (write, used) = self.history.get(class).copied().unwrap_or_default();
            let written = write.map_or(0, |(name, there, phase)| phase + usize::from((name, there) != (*root, *side)));
            if *writes { written.max(used) } else { written }
        };
        let phase = touches.iter().map(after).fold(earliest, usize::max);
        for (class, root, side, writes) in touches {
            let (write, used) = self.history.entry(class.clone()).or_default();
            *used = phase.max(*used);
            if *writes {
                *write = Some((root, *side, phase));
            }
        }
        phase
    }

    fn divide(mut self, sdfg: &Sdfg, state: &mut State, outermost: &[NodeId], last: usize) -> Vec<State> {
        let accesses =
            outermost.iter().filter(|&&id| state[id].data().is_some()).map(|id| (*id, self.nodes[id])).collect();
        let together = |a: &usize, b: &usize| a == b;
        let regrouping = Regrouping { ports: std::mem::take(&mut self.ports), accesses, views: vec![], together };
        self.nodes.extend(regroup(sdfg, state, regrouping));
        let mut parts = vec![State::default(); last + 1];
        let moved: HashMap<_, _> =
            state.nodes().map(|(id, node)| (id, parts[self.nodes[&id]].add_node(node.clone()))).collect();
        for link in state.links().into_iter().filter(|link| self.nodes[&link.src] == self.nodes[&link.dst]) {
            parts[self.nodes[&link.src]].add_edge(moved[&link.src], moved[&link.dst], link.edge.clone());
        }
        for part in &mut parts {
            for node in part.nodes_mut() {
                if let NodeKind::Exit(entry) = &mut node.kind {
                    *entry = moved[entry];
                }
            }
            let is_isolated = |id: &NodeId| {
                part[*id].data().is_some() && part.predecessors(*id).chain(part.successors(*id)).next().is_none()
            };
            part.node_ids()
                .into_iter()
                .filter(is_isolated)
                .collect::<Vec<_>>()
                .into_iter()
                .for_each(|id| _ = part.remove_node(id));
        }
        parts
    }
}
