//! A graph made ready to run.

use crate::{
    Arguments, Build, CompileOptions, Diagnostic, Fault, Gpu, Graph, Name, ProfileEntry, Result, Target, Timing,
};
use offlow_core::Sdfg;
use offlow_runtime::{Backend, Costs, Executable, Runs};
use std::collections::BTreeMap;
use std::time::Instant;

/// What a build and its runs cost. The counts are those of one run.
#[derive(Clone, Debug, Default, serde::Serialize)]
pub struct Report {
    pub target: Target,
    /// The processor's name.
    pub device: String,
    /// For each run, the time from the call until the device is idle.
    pub run_ms: Vec<f64>,
    /// Reading the graph, passes, compiling and loading the code.
    pub build_s: f64,
    /// Starting the driver, and making the context and the libraries' handles. Part of it overlaps the build.
    pub setup_s: f64,
    /// Whether all the code came from the cache.
    pub cache_hit: bool,
    /// The labels of the maps that run on the host.
    pub host_maps: Vec<String>,
    /// Kernels and library calls on the device.
    pub launches: u64,
    /// Transfers between host and device that move more than one element.
    pub array_copies: u64,
    pub scalar_copies: u64,
    pub bytes_copied: u64,
    /// To other ranks.
    pub bytes_sent: u64,
    pub peak_device_bytes: u64,
    /// If it was asked for; the slowest comes first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub profile: Option<Vec<ProfileEntry>>,
}

enum Code {
    Compiled(Box<Executable>),
    Interpreted(Box<Sdfg>),
}

/// A compiled graph. It keeps its temporary memory from call to call.
pub struct Program {
    code: Code,
    target: Target,
    device: String,
    constants: BTreeMap<Name, i64>,
    profile: bool,
    communicates: bool,
    build: Build,
    costs: Costs,
}

impl Graph {
    /// Validates a copy of the graph, offloads it if the target is a GPU, compiles it and loads it.
    pub fn compile(&self, options: &CompileOptions) -> Result<Program> {
        let (mut build, started) = (Build::default(), Instant::now());
        let (target, backend) = resolve(options, &mut build)?;
        let device = backend.as_ref().map_or_else(offlow_runtime::processor_name, Backend::name);
        let (driver_s, started) = (started.elapsed().as_secs_f64(), Instant::now());
        let (code, passes_s, mut costs) = match backend {
            None => {
                let sdfg = build.time("validate", || self.for_interpreter(options.offload.validation))?;
                (Code::Interpreted(sdfg.into()), started.elapsed(), Costs::default())
            }
            Some(backend) => {
                let (before, machine) = (build.clone(), crate::machine::of_backend(&backend, options)?);
                let mut sources = crate::with_deep_stack(|| self.sources(target, machine, options, &mut build))?;
                if let Some(strategy) = crate::tune::remembered(&sources, options, &backend) {
                    let note = format!("kernels follow the tuned strategy {strategy}");
                    let tuned = CompileOptions { strategy: Some(strategy), ..options.clone() };
                    build = before;
                    sources = crate::with_deep_stack(|| self.sources(target, machine, &tuned, &mut build))?;
                    build.explanation.push(note);
                }
                crate::ranks::prepare(self.sdfg(), target, &mut build)?;
                offlow_runtime::check_interrupt()?;
                sources.host = offlow_codegen_cpu::with_headers(&sources.host);
                let passes_s = started.elapsed();
                let (executable, costs) = Executable::build(sources, backend, &options.toolchain)?;
                (Code::Compiled(executable.into()), passes_s, costs)
            }
        };
        costs.build_s += self.read_s + passes_s.as_secs_f64();
        costs.setup_s += driver_s;
        build.timings.append(&mut costs.timings);
        build.timings.push(Timing { stage: "whole build".into(), seconds: costs.build_s });
        let (constants, profile) = (options.constants.clone(), options.profile);
        Ok(Program { code, target, device, constants, profile, communicates: self.sdfg().communicates(), build, costs })
    }
}

/// Settles what `Auto` means here. The interpreter has no back end.
pub(crate) fn resolve(options: &CompileOptions, build: &mut Build) -> Result<(Target, Option<Backend>)> {
    let backend = match options.target {
        Target::Interpret => None,
        Target::Cpu => Some(Backend::Host),
        Target::Emulated => Some(Backend::Emulator),
        Target::Cuda => Some(Backend::Cuda(Gpu::choose(options.gpu)?)),
        Target::Auto => {
            let gpu = Gpu::choose(options.gpu).and_then(|gpu| match options.toolchain.nvrtc_for(&gpu.arch) {
                Ok(_) => Ok(gpu),
                Err(fault) => {
                    build.warnings.push(format!("{} is not used: {fault}", gpu.name));
                    Err(fault)
                }
            });
            return match gpu {
                Ok(gpu) => Ok((Target::Cuda, Some(Backend::Cuda(gpu)))),
                Err(fault) if fault.fault == Fault::Missing => Ok((Target::Cpu, Some(Backend::Host))),
                Err(fault) => Err(fault),
            };
        }
    };
    Ok((options.target, backend))
}

impl Program {
    /// Never [`Target::Auto`].
    pub fn target(&self) -> Target {
        self.target
    }

    /// The name of the processor that it runs on.
    pub fn device(&self) -> &str {
        &self.device
    }

    pub fn build(&self) -> &Build {
        &self.build
    }

    /// Runs `repeat` times, each from the arguments as they were given, and leaves the results in them.
    ///
    /// Arrays that the program takes on the device are put there before the clock starts, and read back after it stops.
    pub fn run(&mut self, arguments: &mut Arguments, repeat: usize) -> Result<Report> {
        for (name, constant) in &self.constants {
            if let Some(given) = arguments.integer(name).filter(|given| given != constant) {
                let message = format!("`{name}` is {given}, but the program was compiled for {constant}");
                return Err(Diagnostic::new(Fault::Argument, message));
            }
        }
        offlow_runtime::announce("running");
        let end_job = |fault: &Diagnostic| {
            if self.communicates {
                crate::ranks::end_job(fault)
            }
        };
        let runs = match &mut self.code {
            Code::Compiled(executable) => executable.run(arguments, repeat, self.profile).inspect_err(end_job)?,
            Code::Interpreted(sdfg) => Runs { run_ms: interpret(sdfg, arguments, repeat)?, ..Runs::default() },
        };
        Ok(self.report(runs))
    }

    pub(crate) fn executable(&mut self) -> Result<&mut Executable> {
        match &mut self.code {
            Code::Compiled(executable) => Ok(executable),
            Code::Interpreted(_) => Err(Diagnostic::new(Fault::Internal, "an interpreted program has no code to call")),
        }
    }

    pub(crate) fn last_call(&self) -> Report {
        self.report(match &self.code {
            Code::Compiled(code) => {
                Runs { counters: code.counters(), peak_device_bytes: code.peak_device_bytes(), ..Runs::default() }
            }
            Code::Interpreted(_) => Runs::default(),
        })
    }

    fn report(&self, Runs { run_ms, counters, peak_device_bytes, profile }: Runs) -> Report {
        Report {
            target: self.target,
            device: self.device.clone(),
            run_ms,
            build_s: self.costs.build_s,
            setup_s: self.costs.setup_s,
            cache_hit: self.costs.cache_hit,
            host_maps: self.build.host_maps.clone(),
            launches: counters.launches,
            array_copies: counters.array_copies,
            scalar_copies: counters.scalar_copies,
            bytes_copied: counters.bytes_copied,
            bytes_sent: counters.bytes_sent,
            peak_device_bytes,
            profile,
        }
    }
}

/// The milliseconds of each run.
fn interpret(sdfg: &Sdfg, arguments: &mut Arguments, repeat: usize) -> Result<Vec<f64>> {
    let timed = |arguments: &mut Arguments| {
        let started = Instant::now();
        offlow_runtime::interpret(sdfg, arguments).map(|()| started.elapsed().as_secs_f64() * 1e3)
    };
    (1..=repeat).map(|round| if round < repeat { timed(&mut arguments.clone()) } else { timed(arguments) }).collect()
}
