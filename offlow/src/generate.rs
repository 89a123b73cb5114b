//! The way from a graph to source text.

use crate::{CompileOptions, Diagnostic, Fault, Graph, PassReport, Result, Target, Timing};
use offlow_codegen_cpu::{DeviceLibrary, HostOptions};
use offlow_codegen_cuda::{CudaOptions, Module};
use offlow_core::Sdfg;
use offlow_loops::LowerOptions;
use offlow_loops::ir::{Program, Stmt};
use offlow_runtime::{CudaLibrary, Kernel, Kernels, Sources, file_stem};
use std::time::Instant;

/// What happened on the way from a graph to code.
#[derive(Clone, Debug, Default, serde::Serialize)]
pub struct Build {
    /// Lines that say what runs where and why, and what was fused or parallelised.
    pub explanation: Vec<String>,
    pub warnings: Vec<String>,
    /// The labels of the maps that run on the host.
    pub host_maps: Vec<String>,
    /// Each pass and each compile. Compiles run side by side.
    pub timings: Vec<Timing>,
    /// What was written for the caller.
    pub files: Vec<std::path::PathBuf>,
    /// The kernels that the host code starts, in its order.
    pub launches: Vec<Launch>,
}

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Launch {
    pub kernel: String,
    /// In the whole grid, if the sizes that decide it are compiled in.
    pub blocks: Option<i64>,
    pub block: [u32; 3],
    /// Those of the maps that it runs.
    pub guids: Vec<String>,
}

/// The source of a program, as it is compiled.
#[derive(Clone, Debug, serde::Serialize)]
pub struct Code {
    pub host: String,
    /// Empty for the CPU.
    pub device: String,
    pub build: Build,
}

impl Build {
    pub(crate) fn time<T>(&mut self, stage: &str, work: impl FnOnce() -> T) -> T {
        offlow_runtime::announce(stage);
        let (started, outcome) = (Instant::now(), work());
        self.timings.push(Timing { stage: stage.into(), seconds: started.elapsed().as_secs_f64() });
        outcome
    }

    fn add_passes(&mut self, passes: Vec<PassReport>, started: Instant) {
        let rest = started.elapsed().as_secs_f64() - passes.iter().map(|report| report.seconds).sum::<f64>();
        for PassReport { pass, seconds, notes, .. } in passes {
            self.timings.push(Timing { stage: format!("pass {pass}"), seconds });
            self.warnings.extend(notes.warnings);
        }
        self.timings.push(Timing { stage: "validate between passes".into(), seconds: rest });
    }
}

impl Graph {
    /// The source for the target `Cuda` or `Cpu`. It needs no compiler and no GPU.
    pub fn code(&self, options: &CompileOptions) -> Result<Code> {
        let mut build = Build::default();
        let (Sources { host, kernels, .. }, _) =
            self.generate(crate::emit::standalone_target(options)?, options, &mut build)?;
        Ok(Code { host, device: kernels.source(0..kernels.list.len()), build })
    }

    /// The sources for a target other than `Auto` and `Interpret`. The host's still includes offlow's own headers.
    pub(crate) fn generate(
        &self,
        target: Target,
        options: &CompileOptions,
        build: &mut Build,
    ) -> Result<(Sources, Program)> {
        let (host_only, strict_fp) = (target == Target::Cpu, options.strict_fp);
        build.timings.push(Timing { stage: "read".into(), seconds: self.read_s });
        let mut sdfg = build.time("validate", || self.valid_copy(options.offload.validation))?;
        place(&mut sdfg, host_only, options, build)?;

        let lowering = LowerOptions { constants: options.constants.clone(), host_only };
        let mut program = build.time("lower", || offlow_loops::lower(&sdfg, &lowering))?;
        let keep = |stage: &str, program: &Program| match options.toolchain.keep {
            Some(_) => {
                options.toolchain.keep_file(&format!("{}.{stage}.txt", file_stem(&program.name)), &program.to_string())
            }
            None => Ok(()),
        };
        keep("lowered", &program)?;
        if switch("OFFLOW_NO_OPTIMIZE").is_none() {
            let optimizing = offlow_loops::OptimizeOptions { strict_fp, strategy: cuda_options(options)?.strategy };
            let notes = build.time("optimize", || offlow_loops::optimize(&mut program, &optimizing));
            build.explanation.extend(notes);
            keep("optimized", &program)?;
        }

        let mut kernels = Kernels { strict_fp, ..Kernels::default() };
        if host_only {
            build.host_maps = map_labels(&program);
        } else {
            let cuda = cuda_options(options)?;
            let module = build.time("generate kernels", || offlow_codegen_cuda::generate(&mut program, &cuda))?;
            build.explanation.extend(module.notes.iter().cloned());
            build.launches = launches(&program, &module);
            // The graph's own device code may define variables that its kernels share.
            kernels = Kernels { separable: program.device_code.is_empty(), strict_fp, ..kernels_of(module) };
        }
        let always_threads = host_only && cuda_options(options)?.strategy.threads.is_some();
        let threading = HostOptions { strict_fp, always_threads };
        let host = build.time("generate host code", || offlow_codegen_cpu::generate(&program, &threading))?;
        let (name, libraries) = (program.name.clone(), device_libraries(&program));
        let has_graph_code = !program.host_code.is_empty();
        Ok((Sources { name, signature: sdfg.signature(), host, has_graph_code, kernels, libraries }, program))
    }
}

fn place(sdfg: &mut Sdfg, host_only: bool, options: &CompileOptions, build: &mut Build) -> Result<()> {
    offlow_runtime::announce("running passes");
    let started = Instant::now();
    let asked = crate::OffloadOptions { strict_fp: options.strict_fp, ..options.offload.clone() };
    let passes = if host_only {
        offlow_transforms::prepare_for_host(sdfg, &asked)?
    } else {
        let offloaded = offlow_transforms::offload(sdfg, &asked)?;
        build.explanation.extend(offloaded.explanation.to_string().lines().map(String::from));
        build.host_maps = offloaded.explanation.host_maps();
        offloaded.passes
    };
    build.add_passes(passes, started);
    Ok(())
}

/// A switch for tests, from the environment.
fn switch(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

pub(crate) fn forced_strategy(options: &CompileOptions) -> Option<String> {
    options.strategy.clone().or_else(|| switch("OFFLOW_STRATEGY"))
}

fn cuda_options(options: &CompileOptions) -> Result<CudaOptions> {
    let mut cuda =
        CudaOptions { block_size: options.offload.block_size, strict_fp: options.strict_fp, ..CudaOptions::default() };
    if let Some(name) = forced_strategy(options) {
        let unknown =
            |_| Diagnostic::new(Fault::Option, format!("OFFLOW_STRATEGY is `{name}`, which is no kernel strategy"));
        cuda.strategy = name.parse().map_err(unknown)?;
    }
    Ok(cuda)
}

fn kernels_of(module: Module) -> Kernels {
    let own = module.kernels.iter().map(|kernel| kernel.source.len() + 1).sum::<usize>().saturating_sub(1);
    let preamble = module.source[..module.source.len() - own].into();
    let list = module.kernels.into_iter().map(
        |offlow_codegen_cuda::Kernel { name, parameter_types, synchronises, source, bytes, .. }| Kernel {
            name,
            parameter_types,
            synchronises,
            source,
            bytes,
        },
    );
    Kernels { preamble, list: list.collect(), ..Kernels::default() }
}

fn statements(program: &Program) -> Vec<&Stmt> {
    let mut all = vec![];
    program.body.iter().for_each(|stmt| stmt.walk(&mut |stmt| all.push(stmt)));
    all
}

fn launches(program: &Program, module: &Module) -> Vec<Launch> {
    let launch = |stmt: &Stmt| {
        let Stmt::Launch(launch) = stmt else { return None };
        let guids = module.kernels[launch.kernel].origin.elements.iter().map(|(_, guid)| guid.to_string());
        Some(Launch {
            kernel: launch.name.to_string(),
            blocks: launch.grid.iter().map(|extent| extent.as_int()).product(),
            block: launch.block,
            guids: guids.filter(|guid| !guid.is_empty()).collect(),
        })
    };
    statements(program).into_iter().filter_map(launch).collect()
}

fn device_libraries(program: &Program) -> Vec<CudaLibrary> {
    let needed = offlow_codegen_cpu::device_libraries(program).into_iter().map(|library| match library {
        DeviceLibrary::Blas => CudaLibrary::Blas,
        DeviceLibrary::Solver => CudaLibrary::Solver,
        DeviceLibrary::Fft => CudaLibrary::Fft,
    });
    needed.collect()
}

fn map_labels(program: &Program) -> Vec<String> {
    let maps =
        statements(program).into_iter().filter_map(|stmt| if let Stmt::Map(map) = stmt { Some(map) } else { None });
    let labels = maps.flat_map(|map| &map.origin.elements).map(|(label, _)| label.to_string());
    labels.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
}
