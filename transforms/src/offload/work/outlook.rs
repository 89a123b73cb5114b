//! Where a sequential loop would take the least time, by asking the loop optimiser what it would make of it.

use crate::OffloadOptions;
use offlow_core::graph::{Block, BlockKind, NodeKind, Region};
use offlow_core::{Name, Sdfg};
use offlow_loops::{Forecast, Forecaster};
use std::cell::{OnceCell, RefCell};

/// Estimates are rough, so work leaves its data only if it would otherwise take this many times as long.
const MARGIN: f64 = 2.0;
/// In microseconds. A loop that loses less than this is not worth a wait for the device.
const NEGLIGIBLE: f64 = 50.0;
/// The same for a loop that will be parallel, whose graph may yet be run at other sizes.
const NEGLIGIBLE_IF_PARALLEL: f64 = 1000.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Verdict {
    /// One core takes much less time than the device would, with the copies counted.
    Host,
    /// The device shares it among threads.
    Parallel,
    /// The transfers decide.
    Either,
}

pub(super) struct Outlook<'a> {
    whole: &'a Sdfg,
    options: &'a OffloadOptions,
    /// Most graphs have no sequential loop, and never pay for it.
    forecaster: OnceCell<Option<RefCell<Forecaster>>>,
}

impl<'a> Outlook<'a> {
    pub fn of(whole: &'a Sdfg, options: &'a OffloadOptions) -> Self {
        Self { whole, options, forecaster: OnceCell::new() }
    }

    /// `None` if the block has no counted loop, or nothing can be told.
    pub fn of_block(&self, block: &Block) -> Option<Verdict> {
        let mut loops = vec![];
        loops_in_block(block, &mut loops);
        self.of_loops(&loops)
    }

    pub fn of_graph(&self, sdfg: &Sdfg) -> Option<Verdict> {
        let mut loops = vec![];
        loops_in_region(&sdfg.body, &mut loops);
        self.of_loops(&loops)
    }

    fn of_loops(&self, loops: &[&Block]) -> Option<Verdict> {
        loops.first()?;
        let make = || Forecaster::of(self.whole, &self.options.sizes, self.options.strict_fp).map(RefCell::new);
        let is_wanted = |label: &Name, guid: &Name| loops.iter().any(|own| own.label == *label && own.guid == *guid);
        let forecast = self.forecaster.get_or_init(make).as_ref()?.borrow_mut().forecast(&is_wanted)?;
        let Forecast { host, device, copies, is_parallel } = forecast;
        let negligible = if is_parallel { NEGLIGIBLE_IF_PARALLEL } else { NEGLIGIBLE };
        Some(match is_parallel {
            _ if device > MARGIN * (host + copies) + negligible => Verdict::Host,
            true => Verdict::Parallel,
            false => Verdict::Either,
        })
    }
}

fn loops_in_region<'a>(region: &'a Region, loops: &mut Vec<&'a Block>) {
    region.blocks.nodes().for_each(|(_, block)| loops_in_block(block, loops));
}

fn loops_in_block<'a>(block: &'a Block, loops: &mut Vec<&'a Block>) {
    loops.extend(matches!(block.kind, BlockKind::Loop(_)).then_some(block));
    block.regions().into_iter().for_each(|region| loops_in_region(region, loops));
    for (_, node) in block.state().into_iter().flat_map(|state| state.nodes()) {
        if let NodeKind::Nested(nested) = &node.kind {
            loops_in_region(&nested.sdfg.body, loops);
        }
    }
}
