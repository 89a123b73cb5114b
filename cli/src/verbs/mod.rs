//! The verbs, each in a file of its own.

mod convert;
mod info;
mod passes;
mod run;
mod transform;
mod validate;

use crate::output::Output;
use offlow::Result;
use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum Verb {
    /// Summarise a graph: its arguments, its symbols and what it holds
    Info(info::Info),
    /// Report every fault in a graph, with its place
    Validate(validate::Validate),
    /// Save a graph with another compression, or for another DaCe generation
    Convert(convert::Convert),
    /// Run passes by name
    Transform(transform::Transform),
    /// List the passes and their options
    Passes,
    /// Compile a graph and run it
    Run(run::Run),
}

impl Verb {
    pub fn run(self, output: Output) -> Result<ExitCode> {
        match self {
            Self::Info(verb) => verb.run(output),
            Self::Validate(verb) => verb.run(output),
            Self::Convert(verb) => verb.run(),
            Self::Transform(verb) => verb.run(output),
            Self::Passes => passes::run(output),
            Self::Run(verb) => verb.run(output),
        }
    }
}
