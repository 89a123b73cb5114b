//! Where to declare the transients whose sizes are not known when their graph starts.

use super::counted::written;
use offlow_core::graph::{Block, BlockKind, Region};
use offlow_core::{Expr, Name};
use std::collections::{BTreeSet, HashMap, HashSet};

#[derive(Default)]
pub(super) struct LatePlan {
    /// By the address of the block that they are declared before.
    before: HashMap<*const Block, Vec<Name>>,
    /// Those that are declared in several places, and keep their values from one to the next.
    repeated: HashSet<Name>,
}

/// A transient, and the names in its layout that change as the graph runs.
pub(super) type Late<'g> = (&'g Name, Vec<&'g Name>);

/// Of the names that matter, those that a block and the jumps from it use and change.
#[derive(Default)]
struct Summary {
    uses: BTreeSet<Name>,
    /// Those that the block's own conditions, or the jumps from it, read.
    steers: BTreeSet<Name>,
    changes_inside: BTreeSet<Name>,
    changes_after: BTreeSet<Name>,
}

struct Planner {
    summaries: HashMap<*const Block, Summary>,
    plan: LatePlan,
}

impl LatePlan {
    pub fn new(body: &Region, transients: &[Late<'_>]) -> Self {
        let mut planner = Planner { summaries: HashMap::new(), plan: Self::default() };
        if !transients.is_empty() {
            let matters = transients.iter().flat_map(|(name, sizes)| sizes.iter().chain([name])).copied().collect();
            planner.summarise(body, &matters);
            transients.iter().for_each(|transient| planner.place(body, transient));
        }
        planner.plan
    }

    pub fn before(&self, block: &Block) -> Vec<Name> {
        self.before.get(&std::ptr::from_ref(block)).cloned().unwrap_or_default()
    }

    pub fn is_repeated(&self, name: &Name) -> bool {
        self.repeated.contains(name)
    }
}

impl Planner {
    fn summarise(&mut self, region: &Region, matters: &HashSet<&Name>) {
        let kept = |names: &mut dyn Iterator<Item = &Name>| -> BTreeSet<Name> {
            names.filter(|name| matters.contains(name)).cloned().collect()
        };
        for (id, block) in region.blocks.nodes() {
            let jumps = region.blocks.outgoing(id);
            let steering = jumps.iter().flat_map(|link| link.edge.exprs()).chain(block.kind.exprs());
            let mut summary = Summary {
                steers: kept(&mut steering.flat_map(Expr::names)),
                changes_after: kept(&mut jumps.iter().flat_map(|link| &link.edge.assignments).map(|(name, _)| name)),
                ..Summary::default()
            };
            match &block.kind {
                BlockKind::State(state) => {
                    let accessed = state.nodes().filter_map(|(_, node)| node.data());
                    summary.uses = kept(&mut state.exprs().into_iter().flat_map(Expr::names).chain(accessed));
                    summary.changes_inside = kept(&mut written(state));
                }
                BlockKind::Loop(repeated) => {
                    summary.changes_inside =
                        kept(&mut repeated.init.iter().chain(&repeated.update).map(|(name, _)| name));
                }
                _ => {}
            }
            for inner in block.regions() {
                self.summarise(inner, matters);
                for inner in inner.blocks.nodes().map(|(_, inner)| &self.summaries[&std::ptr::from_ref(inner)]) {
                    summary.uses.extend(inner.uses.iter().cloned());
                    summary.changes_inside.extend(inner.changes_inside.union(&inner.changes_after).cloned());
                }
            }
            summary.uses.extend(summary.steers.iter().cloned());
            self.summaries.insert(block, summary);
        }
    }

    fn place(&mut self, region: &Region, transient @ (name, sizes): &Late<'_>) {
        let order = region.forward_order();
        let blocks: Vec<_> = order.iter().map(|&id| &region.blocks[id]).collect();
        let summary = |block: &Block| &self.summaries[&std::ptr::from_ref(block)];
        let users: Vec<_> = (0..blocks.len()).filter(|&at| summary(blocks[at]).uses.contains(*name)).collect();
        let (Some(&first), Some(&last)) = (users.first(), users.last()) else { return };
        let resizes = |changed: &BTreeSet<Name>| sizes.iter().any(|size| changed.contains(*size));
        let is_steady = (first..=last).all(|at| {
            let is_entered_in_turn = at == first
                || region.blocks.predecessors(order[at]).all(|before| order[first..=last].contains(&before));
            let summary = summary(blocks[at]);
            is_entered_in_turn && !resizes(&summary.changes_inside) && (at == last || !resizes(&summary.changes_after))
        });
        if is_steady {
            self.plan.before.entry(blocks[first]).or_default().push((*name).clone());
            return;
        }
        let mut inner_users = 0;
        for block in users.into_iter().map(|at| blocks[at]) {
            let summary = &self.summaries[&std::ptr::from_ref(block)];
            let uses = |inner: &&Region| {
                inner.blocks.nodes().any(|(_, inner)| self.summaries[&std::ptr::from_ref(inner)].uses.contains(*name))
            };
            let mut regions: Vec<_> = block.regions().into_iter().filter(uses).collect();
            if !resizes(&summary.changes_inside) {
                regions.clear();
            }
            if regions.is_empty() || summary.steers.contains(*name) {
                self.plan.before.entry(block).or_default().push((*name).clone());
                inner_users += 1;
            }
            inner_users += regions.len();
            regions.into_iter().for_each(|inner| self.place(inner, transient));
        }
        if inner_users > 1 {
            self.plan.repeated.insert((*name).clone());
        }
    }
}
