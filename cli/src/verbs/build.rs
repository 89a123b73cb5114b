use super::emit::Emit;
use crate::output::Output;
use offlow::Result;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Build {
    /// Compile kernels for this GPU, such as `sm_90` (repeats); others compile them at first use [default: this machine's]
    #[arg(long, value_name = "sm_NN", value_parser = architecture)]
    arch: Vec<String>,
    #[command(flatten)]
    common: Emit,
}

fn architecture(text: &str) -> Result<String, &'static str> {
    let is_real = text
        .strip_prefix("sm_")
        .is_some_and(|rest| !rest.is_empty() && rest.chars().all(|c| c.is_ascii_alphanumeric()));
    is_real.then(|| text.into()).ok_or("write `sm_` and a number, such as `sm_90`")
}

impl Build {
    pub fn run(self, output: Output) -> Result<ExitCode> {
        self.common.write(output, |graph, options, folder| graph.build_library(options, &self.arch, folder))
    }
}
