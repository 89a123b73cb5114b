//! The verbs, each in a file of its own.

mod cache;
mod convert;
mod diff;
mod doctor;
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
    /// Show what differs between two graphs, with old and new values
    Diff(diff::Diff),
    /// Run passes by name
    Transform(transform::Transform),
    /// List the passes and their options
    Passes,
    /// Compile a graph and run it
    Run(run::Run),
    /// List or clear the cache of compiled code
    #[command(subcommand)]
    Cache(cache::Cache),
    /// Say what this machine has, and which targets run on it
    Doctor,
}

impl Verb {
    pub fn run(self, output: Output) -> Result<ExitCode> {
        match self {
            Self::Info(verb) => verb.run(output),
            Self::Validate(verb) => verb.run(output),
            Self::Convert(verb) => verb.run(),
            Self::Diff(verb) => verb.run(output),
            Self::Transform(verb) => verb.run(output),
            Self::Passes => passes::run(output),
            Self::Run(verb) => verb.run(output),
            Self::Cache(verb) => verb.run(output),
            Self::Doctor => doctor::run(output),
        }
    }
}
