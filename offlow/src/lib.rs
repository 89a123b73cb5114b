//! Load a dataflow graph, offload it, compile it and call it.
//!
//! ```no_run
//! use offlow::{Arguments, CompileOptions, Graph, npz};
//!
//! let graph = Graph::load("model.sdfgz".as_ref())?;
//! let mut arguments = Arguments::bind(&graph.signature(), npz::read("inputs.npz".as_ref())?)?;
//! let options = CompileOptions { constants: graph.constants_for(&arguments), ..CompileOptions::default() };
//! let report = graph.compile(&options)?.run(&mut arguments, 1)?;
//! println!("{} ms on {}", report.run_ms[0], report.device);
//! # Ok::<(), offlow::Diagnostic>(())
//! ```

mod analyze;
mod debug;
mod destination;
mod doctor;
mod emit;
mod function;
mod generate;
mod generated;
mod graph;
pub mod kernels;
mod library;
mod machine;
mod options;
pub mod passes;
mod program;
pub mod ranks;
mod roofline;
mod summary;
mod switches;
mod trial;
mod tune;

/// Array expressions, which [`Program::to_sdfg`](arrays::Program::to_sdfg) turns into a graph.
pub mod arrays {
    pub use offlow_core::Expr;
    pub use offlow_core::expr::Reduction;
    pub use offlow_frontend::array::{ArrayId, Operation, Program, Selector, Tags};
}

/// What the command, the Python package and the viewer share. It is no part of the interface, and may change at any time.
#[doc(hidden)]
pub mod shell {
    pub use crate::debug::verify;
    pub use crate::destination::{Destination, is_same_file};
    pub use crate::doctor::{Check, Machine, doctor};
    pub use crate::roofline::{Roofline, RooflinePoint};
    pub use crate::trial::{Trial, Verdict};
    pub use offlow_core::file::load_with_text;
    pub use offlow_core::{Range, parse, write_whole};
    pub use offlow_frontend::nest;
    pub use offlow_runtime::{
        Cache, CacheEntry, check_interrupt, current_stage, fork_count, readable_bytes, set_python_path, stop_this_call,
    };
    pub use offlow_transforms::no_such;
}

pub use analyze::AnalyzeOptions;
pub use debug::Cutout;
pub use function::{Function, Returned};
pub use generate::Code;
pub use graph::Graph;
pub use offlow_compiler::{Build, Launch, with_deep_stack};
pub use offlow_core::graph::Generation;
pub use offlow_core::signature::{Parameter, ParameterKind, Signature};
pub use offlow_core::text::Difference;
pub use offlow_core::{Diagnostic, Fault, Name, Place, Result, Scalar};
#[cfg(feature = "cust")]
pub use offlow_runtime::cust;
pub use offlow_runtime::{
    Activity, Arguments, Array, ArrayRef, Arrays, Complex64, Element, Gpu, Interrupt, Layout, Number, ProfileEntry,
    Stream, Timing, Toolchain, Value, act_as_command, npz, set_command,
};
pub use offlow_transforms::cost::{
    Amount, Analysis, Bounds, CostTable, Costs, Intermediate, MapCosts, OperationCount, Price,
};
pub use offlow_transforms::{
    CopyReason, DataReason, Explanation, OffloadOptions, Offloaded, PASSES, PassReport, Residence, Step, Validation,
    WorkReason,
};
pub use options::{CompileOptions, Target};
pub use program::{Program, Report};
pub use summary::{ParameterSummary, Summary};
pub use tune::Tuning;
