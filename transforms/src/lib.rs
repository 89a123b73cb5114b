//! Graph passes: simplification, parallelisation and offload.

mod catalog;
pub mod cost;
mod driver;
mod expand_library_nodes;
mod extract;
mod flatten_structures;
mod implied;
mod maps;
mod offload;
mod parallel;
mod pass;
mod pipeline;
mod simplify;

pub use catalog::PASSES;
pub use driver::{PassReport, Validation, run_passes};
pub use extract::{Cutout, cutout, reduce};
pub use offload::{
    CopyReason, DataReason, Explanation, OffloadOptions, Offloaded, Offloader, Residence, WorkReason, offload,
    prepare_for_host,
};
pub use parallel::sequential::{BlockPart, Dependence, Origin, SequentialLoop, Touch};
pub use pass::{Notes, Options, Pass, Step, no_such};
pub use pipeline::flattened;
pub use simplify::decide_switches;
