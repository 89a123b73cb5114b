//! What a caller can ask of a build.

use crate::{Name, OffloadOptions, Toolchain};
use std::collections::BTreeMap;

/// What a graph is compiled for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, strum::Display, strum::EnumString)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Target {
    /// The GPU if there is one, and else the CPU.
    #[default]
    Auto,
    Cuda,
    Cpu,
    /// The program for the GPU, run on the CPU with checks. It is for testing.
    Emulated,
    /// The graph as it is, with every access checked. It needs no compiler.
    Interpret,
}

#[derive(Clone, Debug, Default)]
pub struct CompileOptions {
    pub target: Target,
    pub offload: OffloadOptions,
    /// Values of symbols to compile in. The program then takes no others.
    pub constants: BTreeMap<Name, i64>,
    /// Sums keep their order, and multiply-adds are not fused.
    pub strict_fp: bool,
    /// [`Program::run`](crate::Program::run) adds a run in which each kernel and copy is timed.
    pub profile: bool,
    /// Which GPU to use. By default, that of the calling thread's context, or else the one that the local rank picks.
    pub gpu: Option<u32>,
    /// Such as `sm_80`: the kind of GPU to optimise for, where no real one runs the code. By default, an H100.
    pub architecture: Option<String>,
    /// Forces choices of kernel strategy. By default, `OFFLOW_STRATEGY`, or else what tuning found.
    #[doc(hidden)]
    pub strategy: Option<String>,
    pub toolchain: Toolchain,
}
