//! DaCe's rules for regions: a block to start from, one label for each block, and assignments that do not race.

use super::names::identifier;
use crate::graph::{Block, BlockId, BlockKind, Generation, Jump, JumpId, Region, State};
use crate::{Expr, Name};
use std::collections::{HashMap, HashSet};

pub(super) fn empty_state(region: &mut Region, label: impl Into<Name>) -> BlockId {
    region.blocks.add_node(Block::new(label, BlockKind::State(State::default())))
}

/// DaCe 1 runs one statement to start a loop and one to update it, and only if it has both.
pub(super) fn suits_dace1(body: &Region) -> bool {
    body.all_blocks().into_iter().all(|block| match &block.kind {
        BlockKind::Loop(repeated) => {
            let counts = (repeated.init.len(), repeated.update.len());
            counts == (0, 0) || (counts == (1, 1) && repeated.variable.is_some())
        }
        _ => true,
    })
}

pub(super) fn region(region: &mut Region, generation: Generation, is_outermost: bool) {
    for block in region.blocks.nodes_mut() {
        block.regions_mut().into_iter().for_each(|inner| self::region(inner, generation, false));
        if let BlockKind::Branch(arms) = &mut block.kind {
            let mut labels = Labels::default();
            arms.iter_mut().for_each(|arm| labels.claim(&mut arm.label));
        }
    }
    region.blocks.edges_mut().for_each(|jump| _ = jump.extra.remove(crate::file::LEFT_OPEN));
    for id in region.blocks.node_ids() {
        // DaCe 2 would try the jumps that follow one without a condition, which are never taken.
        let jumps = region.blocks.outgoing(id).into_iter().skip_while(|link| !link.edge.is_unconditional());
        for dead in jumps.skip(1).map(|link| link.id).collect::<Vec<_>>() {
            region.blocks.edge_mut(dead).condition = Expr::Bool(false);
        }
        // DaCe 1 would end the whole graph.
        if generation == Generation::Dace1 && !is_outermost && region.may_find_no_jump(id) {
            let end = empty_state(region, "end");
            region.blocks.add_edge(id, end, Jump::default());
        }
    }
    for jump in region.blocks.links().iter().map(|link| link.id).collect::<Vec<_>>() {
        split_racing(region, jump);
    }
    // A block that alone has no predecessor would override the start.
    let is_source = |id| region.blocks.predecessors(id).next().is_none();
    let sources: Vec<_> = region.blocks.node_ids().into_iter().filter(|&id| is_source(id)).collect();
    if region.start.is_none_or(|start| sources.len() == 1 && sources[0] != start) {
        let first = empty_state(region, "start");
        region.start.replace(first).into_iter().for_each(|old| _ = region.blocks.add_edge(first, old, Jump::default()));
    }
    let mut labels = Labels::default();
    region.blocks.nodes_mut().for_each(|block| labels.claim(&mut block.label));
}

/// Moves to a jump of its own each assignment that depends on the order.
fn split_racing(region: &mut Region, mut id: JumpId) {
    loop {
        let link = region.blocks.link(id);
        let (mut read, mut written) = (HashSet::new(), HashSet::new());
        let races = |(name, value): &(Name, Expr)| {
            let names = value.names();
            let races = read.contains(name) || names.iter().any(|name| written.contains(*name));
            read.extend(names.into_iter().cloned());
            races | !written.insert(name.clone())
        };
        let Some(position) = link.edge.assignments.iter().position(races) else { return };
        let (src, dst) = (link.src, link.dst);
        let assignments = region.blocks.edge_mut(id).assignments.split_off(position);
        let between = empty_state(region, "assign");
        region.blocks.reconnect(id, src, between);
        id = region.blocks.add_edge(between, dst, Jump { assignments, ..Jump::default() });
    }
}

/// The labels in use, each with the last number added to it.
#[derive(Default)]
struct Labels(HashMap<Name, usize>);

impl Labels {
    fn claim(&mut self, label: &mut Name) {
        let base = identifier(label);
        *label = base.clone();
        while self.0.contains_key(label) {
            let number = self.0.entry(base.clone()).or_default();
            *number += 1;
            *label = format!("{base}_{number}").into();
        }
        self.0.insert(label.clone(), 0);
    }
}
