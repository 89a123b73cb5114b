//! Applies a table of sides: afterwards the schedules say where all work runs, though its data has yet to follow.
//!
//! Scalar work that goes to the device gets a map of one iteration, and a whole loop or branch of it gets just one.

pub(crate) mod merge;
mod outline;
mod wrap;

pub(super) use wrap::assignment;
pub(crate) use wrap::{WRAP_FREE_TASKLETS, wrap_in_map};

use super::OffloadOptions;
use super::survey::Anchor;
use super::work::{Nature, SerialBlock, Table};
use offlow_core::data::Side;
use offlow_core::graph::{LibraryOp, Node, NodeId, NodeKind, Schedule, State};
use offlow_core::{Result, Sdfg};
use outline::Outliner;
use std::collections::{BTreeMap, BTreeSet};

pub(super) fn apply(sdfg: &mut Sdfg, table: &Table, options: &OffloadOptions) -> Result<bool> {
    let (survey, flow) = (&table.survey, &table.survey.flow);
    let mut in_serial_kernel = vec![false; flow.points.len()];
    table.serial_kernels.iter().for_each(|block| in_serial_kernel[block.span.first..=block.span.last].fill(true));
    let (mut loose, mut changed) = (BTreeMap::<_, Vec<_>>::new(), false);
    for (item, row) in survey.items.iter().zip(&table.rows).filter(|(item, _)| !in_serial_kernel[item.point]) {
        let inside = survey.inside(item);
        let state = flow.state_mut(sdfg, item.block);
        match (item.anchor, row.side) {
            _ if matches!(row.nature, Nature::Kernel | Nature::Transfer) => {}
            (Anchor::Node(id), Side::Device) if state[id].schedule().is_some() => {
                schedule_on_device(state, id, &inside, options);
                changed = true;
            }
            (anchor, Side::Device) => loose.entry(item.block).or_default().push(anchor),
            (Anchor::Node(id), Side::Host) => match (&mut state[id].kind, &row.inner) {
                (NodeKind::Nested(nested), Some(inner)) => changed |= apply(&mut nested.sdfg, inner, options)?,
                _ => changed |= schedule_on_host(state, id, &inside, &row.nature),
            },
            (Anchor::Copy(_) | Anchor::Aim(_), Side::Host) => {}
        }
    }
    for (block, anchors) in &loose {
        let state = flow.state_mut(sdfg, *block);
        let node = |anchor: &Anchor| match *anchor {
            Anchor::Node(id) => Some(id),
            Anchor::Copy(edge) | Anchor::Aim(edge) => wrap::copy_as_tasklet(state, edge),
        };
        let work: BTreeSet<_> = anchors.iter().filter_map(node).collect();
        for chain in wrap::chains(sdfg, flow.state(sdfg, *block), &survey.allocations, work) {
            let map = wrap::once(sdfg, flow.state(sdfg, *block)[chain[0]].label());
            let state = flow.state_mut(sdfg, *block);
            let (entry, _) = wrap_in_map(state, &chain, map);
            schedule_on_device(state, entry, &chain, options);
        }
    }
    if !table.serial_kernels.is_empty() {
        let mut outliner = Outliner::new(sdfg);
        for SerialBlock { span, imports, exports } in &table.serial_kernels {
            let entry = outliner.outline(sdfg, flow, &[span.block], imports, exports);
            schedule_kernel(flow.state_mut(sdfg, span.block), entry, options)?;
        }
        outliner.finish(sdfg);
    }
    Ok(changed || !loose.is_empty() || !table.serial_kernels.is_empty())
}

fn runs_once(node: &Node) -> bool {
    matches!(&node.kind, NodeKind::MapEntry(map) if map.params.iter().all(|(_, range)| range.is_point()))
}

fn is_one_thread_kernel(node: &Node) -> bool {
    node.schedule() == Some(&Schedule::GpuDevice) && runs_once(node)
}

pub(super) fn has_device_schedule(node: &Node) -> bool {
    match &node.kind {
        NodeKind::Nested(nested) => {
            nested.sdfg.body.states().flat_map(State::nodes).any(|(_, inner)| has_device_schedule(inner))
        }
        _ => node.schedule().is_some_and(Schedule::is_device),
    }
}

/// Visits a node, or all those in a nested graph.
fn each_node(node: &mut Node, visit: &mut dyn FnMut(&mut Node)) {
    match &mut node.kind {
        NodeKind::Nested(nested) => {
            nested
                .sdfg
                .body
                .states_mut()
                .into_iter()
                .flat_map(State::nodes_mut)
                .for_each(|inner| each_node(inner, visit));
        }
        _ => visit(node),
    }
}

fn schedule_kernel(state: &mut State, entry: NodeId, options: &OffloadOptions) -> Result<()> {
    let inside = state.scopes()?.inside(entry);
    schedule_on_device(state, entry, &inside, options);
    Ok(())
}

fn schedule_on_device(state: &mut State, id: NodeId, inside: &[NodeId], options: &OffloadOptions) {
    let (is_serial, has_blocks) =
        (runs_once(&state[id]), inside.iter().any(|&inner| has_device_schedule(&state[inner])));
    for &inner in inside {
        each_node(&mut state[inner], &mut |node| match node.schedule_mut() {
            Some(schedule) if schedule.is_device() || *schedule == Schedule::Sequential => {}
            Some(schedule) if !options.sequential_innermaps && !is_serial => *schedule = Schedule::Default,
            _ => node.make_sequential(),
        });
    }
    let node = &mut state[id];
    if node.is_ordered() && !is_serial {
        node.keep_order();
    }
    node.schedule_mut().into_iter().for_each(|schedule| *schedule = Schedule::GpuDevice);
    match &mut node.kind {
        NodeKind::MapEntry(map) if !is_serial && !has_blocks => map.block_size = map.block_size.or(options.block_size),
        // DaCe reads this to expand the node. Its default is for either side, but for these it has only host libraries.
        NodeKind::Library(library) => match library.op {
            LibraryOp::Cholesky { .. } | LibraryOp::Solve | LibraryOp::Inverse => {
                node.extra.insert("implementation", "cuSolverDn".into())
            }
            _ => _ = node.extra.remove("implementation"),
        },
        _ => {}
    }
}

/// A `Default` schedule follows the data, so it must be spelled out for the work to stay.
fn schedule_on_host(state: &mut State, id: NodeId, inside: &[NodeId], nature: &Nature) -> bool {
    let keeps_kernels = *nature == Nature::Launcher;
    let own = if keeps_kernels || runs_once(&state[id]) { Schedule::Sequential } else { Schedule::CpuMulticore };
    let mut changed = false;
    if let Some(schedule) =
        state[id].schedule_mut().filter(|schedule| schedule.is_device() || **schedule == Schedule::Default)
    {
        (*schedule, changed) = (own, true);
    }
    for &inner in inside.iter().filter(|_| !keeps_kernels) {
        each_node(&mut state[inner], &mut |node| {
            if node.schedule().is_some_and(Schedule::is_device) {
                node.make_sequential();
                changed = true;
            }
        });
    }
    changed
}
