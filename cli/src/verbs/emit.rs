use crate::flags::{CompileFlags, Definitions, GraphFile, one_of};
use crate::output::{Output, lines};
use offlow::{Build, CompileOptions, Graph, Result, Target};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Emit {
    /// Lay the kernels out for this GPU, such as `sm_80`; they still run on any [default: sm_90]
    #[arg(long, value_name = "sm_NN", value_parser = architecture)]
    arch: Option<String>,
    #[command(flatten)]
    project: Project,
}

/// The arguments of the verbs that fill a folder.
#[derive(clap::Args)]
pub struct Project {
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
        self.project.write(output, |graph, options, folder| {
            graph.emit(&CompileOptions { architecture: self.arch, ..options.clone() }, folder)
        })
    }
}

pub fn architecture(text: &str) -> Result<String, &'static str> {
    let is_real = text
        .strip_prefix("sm_")
        .is_some_and(|rest| !rest.is_empty() && rest.chars().all(|c| c.is_ascii_alphanumeric()));
    is_real.then(|| text.into()).ok_or("write `sm_` and a number, such as `sm_90`")
}

impl Project {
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
