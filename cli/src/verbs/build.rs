use super::emit::{Project, architecture};
use crate::output::Output;
use offlow::Result;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Build {
    /// Compile kernels for this GPU, such as `sm_90` (repeats); others compile them at first use [default: this machine's]
    #[arg(long, value_name = "sm_NN", value_parser = architecture)]
    arch: Vec<String>,
    #[command(flatten)]
    project: Project,
}

impl Build {
    pub fn run(self, output: Output) -> Result<ExitCode> {
        self.project.write(output, |graph, options, folder| graph.build_library(options, &self.arch, folder))
    }
}
