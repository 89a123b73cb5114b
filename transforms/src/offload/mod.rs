//! Decides what runs where and when data moves.

mod options;

pub use options::OffloadOptions;

use crate::catalog::{NORMALIZATION, SIMPLIFICATION};
use crate::{PassReport, run_passes};
use offlow_core::{Result, Sdfg};

/// Readies a graph to be compiled for the CPU. Of the options, only `simplify` and `validation` count.
pub fn prepare_for_host(sdfg: &mut Sdfg, options: &OffloadOptions) -> Result<Vec<PassReport>> {
    let passes = NORMALIZATION.iter().chain(if options.simplify { SIMPLIFICATION } else { &[] });
    run_passes(sdfg, &passes.map(|pass| pass.step()).collect::<Vec<_>>(), options.validation)
}
