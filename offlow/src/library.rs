//! A shared library that C, Fortran and DaCe can call, and that needs nothing of offlow.

use crate::{Build, CompileOptions, Generation, Gpu, Graph, Name, Result, Timing, Toolchain};
use offlow_codegen_cpu::Project;
use offlow_core::graph::{Block, BlockKind, Jump, State};
use offlow_core::{Expr, Scalar, Sdfg, file};
use offlow_runtime::{Binary, HostFlags, Sources};
use std::io::Write;
use std::path::Path;

/// The oldest that every supported NVRTC compiles for. The driver of any later GPU can finish its code.
const PORTABLE_ARCH: &str = "compute_75";
/// The label by which a `program.sdfg` is known to be ours to replace.
const MARK: &str = "compiled_by_offlow";

impl Graph {
    /// Writes a shared library for the target `Cuda` or `Cpu` into a folder, with its C header, its Fortran module and
    /// what DaCe's `load_precompiled_sdfg` looks for. It needs no GPU and no CUDA toolkit.
    ///
    /// Kernels are compiled for the `architectures`, such as `sm_90`, or if there are none, for this machine's GPUs.
    /// They are optimised for the first.
    /// On any other GPU the driver compiles them when they are first used.
    pub fn build_library(&self, options: &CompileOptions, architectures: &[String], folder: &Path) -> Result<Build> {
        let present = || Some(Gpu::choose(options.gpu).ok()?.arch);
        let architecture = options.architecture.as_ref().or(architectures.first()).cloned().or_else(present);
        let options = &CompileOptions { architecture, ..options.clone() };
        let (toolchain, strict_fp) = (&options.toolchain, options.strict_fp);
        let mut shell = None;
        let mut build = self.write_project(options, folder, |project, sources, build| {
            let (interface, images) = (project.interface, kernel_images(sources, architectures, toolchain)?);
            let found: Vec<_> = sources.libraries.iter().filter_map(|library| library.find().ok()).collect();
            let folders: Vec<_> =
                found.iter().filter_map(|path| Some(path.parent()?.as_os_str().as_encoded_bytes())).collect();
            let source =
                project.one_file(&images.iter().map(|image| &image.bytes[..]).collect::<Vec<_>>(), &folders)?;
            let library = toolchain.shared_object(&interface.name, &source, HostFlags::Portable { strict_fp })?;
            let timing =
                |binary: &Binary| Timing { stage: format!("compile {}", binary.file), seconds: binary.seconds };
            build.timings.extend(images.iter().chain([&library]).map(timing));

            let mut files = vec![(format!("lib{}.so", interface.name), library.bytes.clone())];
            files.extend(project.declarations().map(|(name, text)| (name, text.into())));
            if let Some(name) = &interface.dace_name {
                let stub = toolchain.shared_object("dace_stub", include_str!("dace_stub.cpp"), HostFlags::Quick)?;
                // DaCe 1 looks only in `build`, and DaCe 2 does in this mode.
                files.extend([
                    ("FOLDER_MODE".into(), "development\n".into()),
                    (format!("build/lib{name}.so"), library.bytes),
                    (format!("build/libdacestub_{name}.so"), stub.bytes),
                ]);
                let is_users = |name: &&str| {
                    std::fs::read(folder.join(name)).is_ok_and(|text| !String::from_utf8_lossy(&text).contains(MARK))
                };
                match ["program.sdfgz", "program.sdfg"].into_iter().find(is_users) {
                    Some(kept) => build
                        .warnings
                        .push(format!("`{kept}` in the folder is kept, so DaCe derives the arguments from it")),
                    None => shell = Some(self.as_dace_calls_it(project, sources)?),
                }
            }
            Ok(files)
        })?;
        if let Some(shell) = shell {
            // JSON has no room for a stamp, so `MARK` stands for one.
            let path = folder.join("program.sdfg");
            crate::shell::write_whole(&path, |file| file.write_all(shell.as_bytes()))?;
            build.files.push(path);
        }
        Ok(build)
    }

    /// A file from which DaCe derives the very arguments that the library takes: it has the arrays on their sides, and
    /// one jump that mentions each symbol. Nothing would check a difference, so none is left to chance.
    fn as_dace_calls_it(&self, project: &Project<'_>, sources: &Sources) -> Result<String> {
        let (graph, symbols) = (self.sdfg(), &project.interface.dace_symbols);
        let mut shell = Sdfg {
            arg_names: graph.arg_names.clone(),
            constants: graph.constants.clone(),
            ..Sdfg::new(graph.name.clone())
        };
        shell.containers = graph.containers.clone();
        shell.containers.retain(|_, container| !container.transient);
        for parameter in &sources.signature.parameters {
            if let (crate::ParameterKind::Array { container, .. }, Some(own)) =
                (&parameter.kind, shell.containers.get_mut(&parameter.name))
            {
                own.storage = if project.kernels.is_some() { container.storage.clone() } else { Default::default() };
            }
        }
        for name in shell.free_symbols().iter().chain(symbols) {
            shell.symbols.insert(name.clone(), graph.symbols.get(name).cloned().unwrap_or(Scalar::I64.into()));
        }
        let reading = |name: &Name| (shell.fresh_name(&format!("uses_{name}")), Expr::Name(name.clone()));
        let jump = Jump { assignments: symbols.iter().map(reading).collect(), ..Jump::default() };
        let [first, last] = ["arguments", MARK]
            .map(|label| shell.body.blocks.add_node(Block::new(label, BlockKind::State(State::default()))));
        shell.body.blocks.add_edge(first, last, jump);
        shell.body.start = Some(first);
        // Both generations read this one.
        file::to_json(&shell, Some(Generation::Dace1))
    }
}

/// Machine code for each architecture, and then code that suits any.
fn kernel_images(sources: &Sources, architectures: &[String], toolchain: &Toolchain) -> Result<Vec<Binary>> {
    if sources.kernels.list.is_empty() {
        return Ok(vec![]);
    }
    let mut wanted = architectures.to_vec();
    if wanted.is_empty() {
        wanted.extend(Gpu::all().into_iter().flatten().map(|gpu| gpu.arch));
        wanted.dedup();
    }
    let mut images = vec![];
    for arch in wanted.iter().map(String::as_str).chain([PORTABLE_ARCH]) {
        images
            .extend(toolchain.device_code(&sources.name, &sources.kernels, arch)?.into_iter().map(|(_, image)| image));
    }
    Ok(images)
}
