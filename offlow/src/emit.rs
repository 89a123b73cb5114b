//! Source files that build with `make`.

use crate::{Build, CompileOptions, Diagnostic, Fault, Graph, Result, Target};
use offlow_codegen_cpu::{HostOptions, Interface, InterfaceParts, Project};
use offlow_runtime::{Sources, write_stamped};
use std::path::Path;

impl Graph {
    /// Writes a project for the target `Cuda` or `Cpu` into a folder. It needs no compiler and no GPU.
    ///
    /// It replaces only files that offlow wrote and no one has edited. If another is in the way, nothing is written.
    pub fn emit(&self, options: &CompileOptions, folder: &Path) -> Result<Build> {
        self.write_project(options, folder, |project, Sources { kernels, .. }, _| {
            let files = project.files(&kernels.source(0..kernels.list.len()))?;
            Ok(files.into_iter().map(|(name, text)| (name, text.into())).collect())
        })
    }

    /// Writes the files that `make` gives, once it has given them all. Their names are paths within the folder.
    pub(crate) fn write_project(
        &self,
        options: &CompileOptions,
        folder: &Path,
        make: impl FnOnce(&Project<'_>, &Sources, &mut Build) -> Result<Vec<(String, Vec<u8>)>> + Send,
    ) -> Result<Build> {
        let (target, mut build) = (standalone_target(options)?, Build::default());
        let files = crate::with_deep_stack(|| {
            let (mut sources, program) =
                self.generate(target, crate::machine::portable(options)?, options, &mut build)?;
            if !sources.libraries.is_empty() {
                sources.kernels.list.extend(offlow_runtime::copy_kernel().list);
            }
            sources.kernels.separable = false;
            let (signature, constants) = (&sources.signature, &options.constants);
            let interface =
                &Interface::new(&InterfaceParts { graph: self.sdfg(), signature, program: &program, constants })?;
            build.warnings.extend_from_slice(&interface.warnings);
            let names = sources.kernels.list.iter().map(|kernel| kernel.name.as_str()).collect();
            let options = &HostOptions { strict_fp: options.strict_fp, ..HostOptions::default() };
            let (kernels, tuned_blas) = ((target == Target::Cuda).then_some(names), &offlow_runtime::TUNED_BLAS);
            make(&Project { program: &program, interface, kernels, options, tuned_blas }, &sources, &mut build)
        })?;
        let moved = write_stamped(folder, &files)?;
        let note = |path: &std::path::PathBuf| format!("an earlier release's file is kept as `{}`", path.display());
        build.warnings.extend(moved.iter().map(note));
        build.files.extend(files.iter().map(|(name, _)| folder.join(name)));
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
