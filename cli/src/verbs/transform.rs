use crate::flags::{Definitions, GraphFile, GraphOutput, ValidationFlag};
use crate::output::{Output, lines};
use offlow::{Result, Step};
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Transform {
    #[command(flatten)]
    graph: GraphFile,
    /// A pass to run (repeats); `offlow passes` lists them
    #[arg(long = "pass", value_name = "NAME[:KEY=VALUE,...]", required = true)]
    passes: Vec<Step>,
    #[command(flatten)]
    destination: GraphOutput,
    #[command(flatten)]
    definitions: Definitions,
    #[command(flatten)]
    validation: ValidationFlag,
}

impl Transform {
    pub fn run(self, output: Output) -> Result<ExitCode> {
        let mut graph = self.graph.load()?;
        self.definitions.specialize(&mut graph)?;
        let reports = graph.transform(&self.passes, self.validation.validate)?;
        self.destination.save(&graph)?;
        output.result(lines(&reports), &reports)
    }
}
