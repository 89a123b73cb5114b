use crate::flags::{CompileFlags, Definitions, GraphFile, one_of};
use crate::output::{Output, lines};
use offlow::{Build, CompileOptions, Graph, Result, Target};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Emit {
    #[command(flatten)]
    graph: GraphFile,
    /// The processor to write code for
    #[arg(long, default_value = "cuda", value_parser = one_of::<Target>(&["cuda", "cpu"]))]
    target: Target,
    /// The folder to write into
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    #[command(flatten)]
    definitions: Definitions,
    #[command(flatten)]
    flags: CompileFlags,
}

impl Emit {
    pub fn run(self, output: Output) -> Result<ExitCode> {
        self.write(output, Graph::emit)
    }

    /// Has `make` fill the folder, and lists what it wrote.
    pub fn write(
        self,
        output: Output,
        make: impl FnOnce(&Graph, &CompileOptions, &Path) -> Result<Build>,
    ) -> Result<ExitCode> {
        let graph = self.graph.load()?;
        let options =
            CompileOptions { constants: self.definitions.integers(&graph)?, ..self.flags.options(self.target) };
        let build = make(&graph, &options, &self.output)?;
        self.flags.toolchain.report(&build);
        let explanation = if self.flags.offload.explain { &build.explanation[..] } else { &[] };
        output.result(lines(explanation) + &lines(build.files.iter().map(|file| file.display())), &build)
    }
}
