use crate::flags::{GraphFile, GraphOutput};
use crate::output::{self, Output};
use crate::toolchain::seconds;
use offlow::shell::{Trial, Verdict};
use offlow::{Diagnostic, Fault, Graph, Result};
use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Duration;

#[derive(clap::Args)]
pub struct Reduce {
    #[command(flatten)]
    graph: GraphFile,
    #[command(flatten)]
    destination: GraphOutput,
    /// Stop the command after this long, which counts as a way to fail
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    time_limit: Option<Duration>,
    /// Only a failure whose output holds this text counts
    #[arg(long, value_name = "TEXT")]
    message: Option<String>,
    /// The command that fails, with `{}` where the graph goes
    #[arg(last = true, required = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

impl Reduce {
    pub fn run(self, output: Output) -> Result<ExitCode> {
        let graph = self.graph.load()?;
        let trial = Trial::new(self.command, self.time_limit, self.message)?;
        let wanted = trial.run(&graph)?;
        if wanted == Verdict::Passed {
            return Err(Diagnostic::new(
                Fault::Option,
                "the command does not fail on this graph, so there is nothing to keep",
            )
            .help("with `--message`, its output must also hold that text"));
        }
        output::note(format_args!("keeping: {wanted}"));
        let mut trials = 1;
        let reduced = graph.reduce(|candidate| {
            trials += 1;
            let is_kept = trial.run(candidate)? == wanted;
            if is_kept {
                // An interrupted reduction leaves the best graph so far.
                self.destination.save(candidate)?;
            }
            Ok(is_kept)
        })?;
        self.destination.save(&reduced)?;
        let [before, after] = [&graph, &reduced].map(size);
        let text = format!("reduced from {before} to {after} states, maps, tasklets and calls in {trials} trials");
        output.result(text, &serde_json::json!({ "before": before, "after": after, "trials": trials }))
    }
}

fn size(graph: &Graph) -> usize {
    let counts = graph.summary().counts;
    ["states", "maps", "tasklets", "library_nodes", "nested_graphs"].iter().map(|kind| counts[kind]).sum()
}
