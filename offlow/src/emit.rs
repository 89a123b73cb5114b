//! Source files that build with `make`.

use crate::{Build, CompileOptions, Diagnostic, Fault, Graph, Result, Target};
use offlow_codegen_cpu::{HostOptions, Kernels, Project};
use offlow_runtime::write_into;
use std::path::Path;

/// The generated code, for people to read.
#[derive(Clone, Debug)]
pub struct Source {
    /// Empty for the CPU.
    pub kernels: String,
    pub host: String,
}

impl Graph {
    /// The code for the target `Cuda` or `Cpu`, without the headers and the Makefile that [`Self::emit`] adds.
    pub fn source(&self, options: &CompileOptions) -> Result<Source> {
        let (sources, _) = self.generate(standalone_target(options)?, options, &mut Build::default())?;
        Ok(Source { kernels: sources.kernels.source(0..sources.kernels.list.len()), host: sources.host })
    }

    /// Writes a project for the target `Cuda` or `Cpu` into a folder. It needs no compiler and no GPU.
    pub fn emit(&self, options: &CompileOptions, folder: &Path) -> Result<Build> {
        let mut build = Build::default();
        let (sources, program) = self.generate(standalone_target(options)?, options, &mut build)?;
        let (source, list) = (&sources.kernels.source(0..sources.kernels.list.len()), &sources.kernels.list);
        let names = list.iter().map(|kernel| kernel.name.as_str()).collect();
        let kernels = (options.target == Target::Cuda).then_some(Kernels { source, names });
        let options = &HostOptions { strict_fp: options.strict_fp, ..HostOptions::default() };
        for (name, text) in offlow_codegen_cpu::project(&Project { program: &program, kernels, options })? {
            write_into(folder, &name, text.as_bytes())?;
            build.files.push(folder.join(name));
        }
        Ok(build)
    }
}

/// Code that is to run elsewhere must be told its target.
pub(crate) fn standalone_target(options: &CompileOptions) -> Result<Target> {
    match options.target {
        Target::Cuda | Target::Cpu => Ok(options.target),
        other => Err(Diagnostic::new(Fault::Option, format!("the target must be `cuda` or `cpu`, and not `{other}`"))),
    }
}
