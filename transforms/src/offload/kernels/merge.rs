//! Merges neighbouring one-thread kernels.
//!
//! A run of states that hold nothing else becomes one kernel, in which the scalars between them are registers.

use super::outline::Outliner;
use super::{has_device_schedule, is_one_thread_kernel, schedule_kernel};
use crate::offload::OffloadOptions;
use crate::offload::flow::BlockRef;
use crate::offload::survey::{Item, Survey};
use crate::{Notes, Options, Pass};
use offlow_core::data::Ownership;
use offlow_core::graph::{NodeKind, Schedule, State};
use offlow_core::{Result, Sdfg};

pub(crate) const MERGE_KERNELS: Pass = Pass {
    name: "merge-kernels",
    summary: "Merges neighbouring kernels of one thread",
    options: &[],
    run: |sdfg, _: &Options, notes: &mut Notes| {
        let changed = run(sdfg, &OffloadOptions::default())?;
        if !changed {
            notes.decline("no two kernels of one thread follow each other with no other work in their states");
        }
        Ok(changed)
    },
};

pub(in crate::offload) fn run(sdfg: &mut Sdfg, options: &OffloadOptions) -> Result<bool> {
    let (survey, mut changed) = (Survey::of(sdfg)?, false);
    let flow = &survey.flow;
    let is_mergeable = |item: &Item| {
        let mut names = item.uses.iter().flat_map(|used| &used.names);
        survey.node(sdfg, item).is_some_and(is_one_thread_kernel)
            && survey.inside(item).into_iter().all(|id| !has_device_schedule(&survey.state(sdfg, item)[id]))
            && item.immovable.is_none()
            && names.all(|name| sdfg.containers.get(name).is_some_and(|data| data.ownership() != Ownership::Reference))
    };
    let follows = |before: BlockRef, block: BlockRef| {
        let region = flow.region(sdfg, block.region);
        before.region == block.region
            && region.start != Some(block.id)
            && region.blocks.predecessors(block.id).count() == 1
            && matches!(region.blocks.outgoing(before.id)[..], [jump] if jump.dst == block.id && jump.edge.is_unconditional() && jump.edge.assignments.is_empty())
    };
    // Each run with the number of its kernels.
    let mut runs: Vec<(Vec<BlockRef>, usize)> = vec![];
    for (point, block) in flow.states() {
        let items = &survey.items[survey.items_at(point, point)];
        match runs.last_mut() {
            _ if !items.iter().all(is_mergeable) => {}
            Some((run, kernels)) if follows(run[run.len() - 1], block) => {
                run.push(block);
                *kernels += items.len();
            }
            _ => runs.push((vec![block], items.len())),
        }
    }
    runs.retain(|(_, kernels)| *kernels > 1);
    for (_, block) in flow.states() {
        let state = flow.state_mut(sdfg, block);
        for &id in survey.scopes[&block].members(None) {
            if let NodeKind::Nested(nested) = &mut state[id].kind {
                changed |= run(&mut nested.sdfg, options)?;
            }
        }
    }
    if runs.is_empty() {
        return Ok(changed);
    }
    let mut outliner = Outliner::new(sdfg);
    for (run, _) in runs {
        for &block in &run {
            for node in State::nodes_mut(flow.state_mut(sdfg, block)).filter(|node| is_one_thread_kernel(node)) {
                if let NodeKind::MapEntry(map) = &mut node.kind {
                    (map.schedule, map.block_size) = (Schedule::Sequential, None);
                }
            }
        }
        let entry = outliner.outline(sdfg, flow, &run, &[], &[]);
        schedule_kernel(flow.state_mut(sdfg, run[0]), entry, options)?;
    }
    outliner.finish(sdfg);
    Ok(true)
}
