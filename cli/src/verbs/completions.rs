use crate::output::Output;
use offlow::Result;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Completions {
    shell: clap_complete::Shell,
}

impl Completions {
    pub fn run(self, output: Output) -> Result<ExitCode> {
        let mut script = vec![];
        clap_complete::generate(self.shell, &mut crate::command(), "offlow", &mut script);
        let script = String::from_utf8_lossy(&script);
        output.result(&script, &script)
    }
}
