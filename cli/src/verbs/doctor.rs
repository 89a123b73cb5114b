use crate::output::Output;
use offlow::Result;
use std::process::ExitCode;

pub fn run(output: Output) -> Result<ExitCode> {
    let machine = offlow::shell::doctor();
    output.result(&machine, &machine)
}
