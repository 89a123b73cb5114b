//! Decides what runs where and when data moves.

mod options;

pub use options::OffloadOptions;

use crate::catalog::{NORMALIZATION, simplification};
use crate::{PassReport, run_passes};
use offlow_core::data::Side;
use offlow_core::{Result, Sdfg};

/// Readies a graph to be compiled for the CPU. Of the options, only `simplify` and `validation` count.
pub fn prepare_for_host(sdfg: &mut Sdfg, options: &OffloadOptions) -> Result<Vec<PassReport>> {
    let mut steps: Vec<_> = NORMALIZATION.iter().map(|pass| pass.step()).collect();
    steps.extend(simplification(Side::Host, true).into_iter().filter(|_| options.simplify));
    run_passes(sdfg, &steps, options.validation)
}
