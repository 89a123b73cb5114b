//! The `offlow` command: a thin shell over the `offlow` crate, with a file for each verb.

mod flags;
mod output;
mod profile;
mod toolchain;
mod verbs;

use clap::Parser;
use std::process::ExitCode;

/// Turns a DaCe dataflow graph (an SDFG) into a GPU program.
#[derive(Parser)]
#[command(name = "offlow", version)]
struct Command {
    #[command(subcommand)]
    verb: verbs::Verb,
    /// Print the result as JSON
    #[arg(long, global = true)]
    json: bool,
}

/// Graphs and expressions are walked recursively, and may nest deeply.
const STACK_BYTES: usize = 256 << 20;

fn main() -> ExitCode {
    offlow::act_as_command();
    let Command { verb, json } = Command::parse();
    let work = move || {
        verb.run(output::Output { json }).unwrap_or_else(|fault| {
            output::error(&fault);
            ExitCode::FAILURE
        })
    };
    match std::thread::Builder::new().stack_size(STACK_BYTES).spawn(work) {
        Ok(worker) => worker.join().unwrap_or(ExitCode::FAILURE),
        Err(error) => {
            output::note(format_args!("error: cannot start: {error}"));
            ExitCode::FAILURE
        }
    }
}
