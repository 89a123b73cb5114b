use crate::flags::{Definitions, GraphFile, GraphOutput, OffloadFlags};
use crate::output::{self, Output};
use offlow::Result;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Offload {
    #[command(flatten)]
    graph: GraphFile,
    #[command(flatten)]
    destination: GraphOutput,
    #[command(flatten)]
    definitions: Definitions,
    #[command(flatten)]
    flags: OffloadFlags,
}

impl Offload {
    pub fn run(self, output: Output) -> Result<ExitCode> {
        let mut graph = self.graph.load()?;
        self.definitions.specialize(&mut graph)?;
        let offloaded = graph.offload(&self.flags.options())?;
        output::warnings(offloaded.warnings());
        self.destination.save(&graph)?;
        let text = if self.flags.explain { offloaded.explanation.to_string() } else { String::new() };
        output.result(text, &offloaded.explanation)
    }
}
