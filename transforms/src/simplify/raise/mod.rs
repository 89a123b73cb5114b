//! `raise-control-flow`: recovers loops and branches from state machines.
//!
//! Needs nothing. Afterwards every region is a plain sequence, except where a cycle has two entries or paths cross;
//! those parts stay as jumps. Plain regions are merged into their parents, and unreachable blocks are gone.

mod branches;
mod flow;
mod loops;

use super::each_graph;
use super::steps::{Step, chain, edit_steps, into_steps, shortcut_in};
use crate::{Notes, Options, Pass};
use flow::Flow;
use offlow_core::graph::{Block, BlockKind, Region};
use offlow_core::{Name, Result, Scalar, Sdfg};
use std::collections::BTreeSet;

pub(crate) const RAISE_CONTROL_FLOW: Pass =
    Pass { name: "raise-control-flow", summary: "Recovers loops and branches from state machines", options: &[], run };

/// How much was recovered, and how much was not.
#[derive(Clone, Copy, Debug, Default)]
struct Raised {
    loops: usize,
    branches: usize,
    /// Regions that were merged into their parents or straightened.
    tidied: usize,
    /// Regions that still hold jumps.
    irreducible: usize,
}

fn run(sdfg: &mut Sdfg, _: &Options, notes: &mut Notes) -> Result<bool> {
    Ok(each_graph(sdfg, &mut |sdfg| {
        let mut raised = Raised::default();
        Raiser { integers: &integer_names(sdfg), raised: &mut raised }.region(&mut sdfg.body, Some(BlockKind::Return));
        if raised.irreducible > 0 {
            notes.decline(format!("some jumps in `{}` cross, or enter a cycle in the middle", sdfg.name));
        }
        raised.loops + raised.branches + raised.tidied > 0
    }))
}

/// The symbols and containers that hold no NaN. Only conditional jumps ask.
fn integer_names(sdfg: &Sdfg) -> BTreeSet<Name> {
    let inner = sdfg.body.all_blocks().into_iter().flat_map(Block::regions);
    if inner.chain([&sdfg.body]).all(|region| chain(region).is_some()) {
        return BTreeSet::new();
    }
    let containers = sdfg.containers.iter().map(|(name, container)| (name.clone(), container.dtype.clone()));
    let is_whole = |scalar: Scalar| scalar.is_integer() || scalar == Scalar::Bool;
    let typed = sdfg.symbol_types().into_iter().chain(containers);
    typed.filter(|(_, dtype)| dtype.scalar().is_some_and(is_whole)).map(|(name, _)| name).collect()
}

struct Raiser<'a> {
    integers: &'a BTreeSet<Name>,
    raised: &'a mut Raised,
}

impl Raiser<'_> {
    /// `shortcut` is a block that has the effect of reaching the region's end.
    fn region(&mut self, region: &mut Region, shortcut: Option<BlockKind>) {
        for block in region.blocks.nodes_mut() {
            let inner_shortcut = shortcut_in(block);
            block.regions_mut().into_iter().for_each(|inner| self.region(inner, inner_shortcut.clone()));
        }
        match chain(region) {
            Some(order) => {
                let whole = order.len() == region.blocks.node_count() && order.len() <= region.blocks.edge_count() + 1;
                if !whole || region.blocks.nodes().any(|(_, block)| is_plain_region(block)) {
                    self.raised.tidied += 1;
                    edit_steps(region, |steps| steps.into_iter().flat_map(flattened).collect());
                }
            }
            None => self.state_machine(region, shortcut),
        }
    }

    fn state_machine(&mut self, region: &mut Region, shortcut: Option<BlockKind>) {
        let found = self.raised.loops + self.raised.branches;
        let mut flow = Flow::new(region.clone(), self.integers);
        flow.recover_loops(shortcut == Some(BlockKind::Return), self.raised);
        let recovered = flow.into_region(shortcut, self.raised);
        if self.raised.loops + self.raised.branches > found {
            *region = recovered;
        } else if chain(&recovered).is_some() {
            self.raised.tidied += 1;
            *region = recovered;
        }
    }
}

fn is_plain_region(block: &Block) -> bool {
    matches!(&block.kind, BlockKind::Region(inner) if chain(inner).is_some())
}

fn flattened(step: Step) -> Vec<Step> {
    match step {
        Step::Run(Block { kind: BlockKind::Region(inner), .. }) if chain(&inner).is_some() => into_steps(inner),
        step => vec![step],
    }
}
