use crate::flags::{GraphFile, GraphOutput};
use offlow::Result;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Convert {
    #[command(flatten)]
    graph: GraphFile,
    #[command(flatten)]
    destination: GraphOutput,
}

impl Convert {
    pub fn run(self) -> Result<ExitCode> {
        self.destination.save(&self.graph.load()?)?;
        Ok(ExitCode::SUCCESS)
    }
}
