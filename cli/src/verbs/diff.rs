use crate::output::{self, Output};
use offlow::{Graph, Result};
use serde_json::json;
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Diff {
    /// The graph before
    old: PathBuf,
    /// The graph after
    new: PathBuf,
}

impl Diff {
    pub fn run(self, output: Output) -> Result<ExitCode> {
        let differences = Graph::load(&self.old)?.diff(&Graph::load(&self.new)?);
        output.result(output::lines(&differences), &json!({ "differences": differences }))?;
        Ok(if differences.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}
