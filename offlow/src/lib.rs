//! Load a dataflow graph, offload it, compile it and call it.

mod graph;
mod program;
mod summary;

pub use graph::Graph;
pub use offlow_core::graph::Generation;
pub use offlow_core::signature::{Parameter, ParameterKind, Signature};
pub use offlow_core::{Diagnostic, Fault, Name, Result, Scalar, write_whole};
pub use offlow_runtime::{Arguments, Array, Arrays, Number, npz};
pub use offlow_transforms::{OffloadOptions, PASSES, PassReport, Step, Validation, no_such};
pub use program::{Build, CompileOptions, Program, Report, Target};
pub use summary::{ParameterSummary, Summary};
