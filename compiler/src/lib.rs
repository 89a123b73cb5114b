//! The way from a graph to source text. It starts no process and touches no file or device, so it also runs in a browser.

mod device;
mod report;
mod stack;

pub use report::{Build, Launch};
pub use stack::with_deep_stack;

use offlow_codegen_cpu::HostOptions;
use offlow_core::progress::{Instant, Timing, announce};
use offlow_core::signature::Signature;
use offlow_core::source::Kernels;
use offlow_core::{Fault, Name, Result, Sdfg};
use offlow_kernels::{KernelPlan, PlanOptions, plan_kernels};
use offlow_loops::ir::{Program, Stmt};
use offlow_loops::{LowerOptions, Machine, OptimizeOptions, PIPELINE, Strategies, run_steps};
use offlow_transforms::{OffloadOptions, Validation};
use std::collections::BTreeMap;
use std::time::Duration;

#[derive(Clone, Debug)]
pub struct Options {
    pub host_only: bool,
    pub machine: Machine,
    pub offload: OffloadOptions,
    /// Values of symbols to compile in.
    pub constants: BTreeMap<Name, i64>,
    pub strict_fp: bool,
    pub strategies: Strategies,
    /// Names of loop passes to leave out.
    pub skip: Vec<String>,
}

/// For a GPU like the default one, in code that may be taken to any.
impl Default for Options {
    fn default() -> Self {
        Self {
            host_only: false,
            machine: Machine::default().portable(),
            offload: OffloadOptions::default(),
            constants: BTreeMap::new(),
            strict_fp: false,
            strategies: Strategies::default(),
            skip: vec![],
        }
    }
}

impl Options {
    /// Debug builds, and so all tests, always do.
    fn verifies(&self) -> bool {
        self.offload.validation == Validation::Each || cfg!(debug_assertions)
    }
}

pub struct Generated {
    pub signature: Signature,
    /// It still includes offlow's own headers.
    pub host: String,
    pub kernels: Kernels,
    pub program: Program,
}

/// Is shown the loop form as it is lowered and after each of its passes, with the name of the pass.
pub type Watcher<'a> = &'a mut dyn FnMut(&str, &Program) -> Result<()>;

/// Work and data on different sides are no obstacle, since offload mends that.
pub fn valid_copy(sdfg: &Sdfg, validation: Validation) -> Result<Sdfg> {
    announce("validating");
    let faults = if validation == Validation::Never { vec![] } else { offlow_core::validate::validate(sdfg) };
    faults.into_iter().find(|fault| fault.fault != Fault::Placement).map_or_else(|| Ok(sdfg.clone()), Err)
}

pub fn generate(sdfg: &Sdfg, options: &Options, build: &mut Build, watcher: Watcher) -> Result<Generated> {
    let (&Options { host_only, machine, strict_fp, .. }, verify) = (options, options.verifies());
    let mut sdfg = build.time("validate", || valid_copy(sdfg, options.offload.validation))?;
    place(&mut sdfg, options, build)?;

    let lowering = LowerOptions { constants: options.constants.clone(), host_only, machine };
    let mut program = build.time("lower", || offlow_loops::lower(&sdfg, &lowering))?;
    optimize(&mut program, options, build, watcher)?;
    let mut kernels = Kernels { strict_fp, ..Kernels::default() };
    if host_only {
        build.host_maps = map_labels(&program);
    } else {
        let strategies = options.strategies.clone();
        let planning = PlanOptions { block_size: options.offload.block_size, strict_fp, strategies, verify };
        let plans = build.time("plan kernels", || plan_kernels(&mut program, &planning))?;
        build.explanation.extend(plans.iter().map(KernelPlan::to_string));
        build.launches = launches(&program, &plans);
        kernels = build.time("print kernels", || device::printed(&program, &plans, kernels))?;
        device::add_packer(&mut program, &mut kernels, build);
    }
    let always_threads = host_only && options.strategies.common.threads.is_some();
    let threading = HostOptions { strict_fp, always_threads, verify };
    let host = build.time("generate host code", || offlow_codegen_cpu::generate(&program, &threading))?;
    Ok(Generated { signature: sdfg.signature(), host, kernels, program })
}

fn place(sdfg: &mut Sdfg, options: &Options, build: &mut Build) -> Result<()> {
    announce("running passes");
    let started = Instant::now();
    let mut asked = OffloadOptions { strict_fp: options.strict_fp, ..options.offload.clone() };
    asked.sizes.extend(options.constants.clone());
    offlow_transforms::decide_switches(sdfg, &options.constants);
    let passes = if options.host_only {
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

fn optimize(program: &mut Program, options: &Options, build: &mut Build, watcher: Watcher) -> Result<()> {
    announce("optimising");
    watcher("lower", program)?;
    let verify = options.verifies();
    if verify {
        offlow_loops::verify(program, "lower")?;
    }
    let (strategy, skip) = (options.strategies.common, options.skip.clone());
    let optimizing = OptimizeOptions { strict_fp: options.strict_fp, strategy, skip, verify };
    let optimized = run_steps(program, PIPELINE, &optimizing, watcher)?;
    build.explanation.extend(optimized.remarks.iter().map(ToString::to_string));
    let timing =
        |(pass, time): (&str, Duration)| Timing { stage: format!("loop pass {pass}"), seconds: time.as_secs_f64() };
    build.timings.extend(optimized.times.into_iter().map(timing));
    Ok(())
}

fn statements(program: &Program) -> Vec<&Stmt> {
    let mut all = vec![];
    program.body.iter().for_each(|stmt| stmt.walk(&mut |stmt| all.push(stmt)));
    all
}

fn launches(program: &Program, plans: &[KernelPlan]) -> Vec<Launch> {
    let launch = |stmt: &Stmt| {
        let Stmt::Launch(launch) = stmt else { return None };
        let guids = plans[launch.kernel].origin.elements.iter().map(|(_, guid)| guid.to_string());
        Some(Launch {
            kernel: launch.name.to_string(),
            piece: plans[launch.kernel].piece,
            blocks: launch.grid.iter().map(|extent| extent.as_int()).product(),
            block: launch.block,
            parallelism: plans[launch.kernel].parallelism,
            guids: guids.filter(|guid| !guid.is_empty()).collect(),
        })
    };
    statements(program).into_iter().filter_map(launch).collect()
}

fn map_labels(program: &Program) -> Vec<String> {
    let maps =
        statements(program).into_iter().filter_map(|stmt| if let Stmt::Map(map) = stmt { Some(map) } else { None });
    let labels = maps.flat_map(|map| &map.origin.elements).map(|(label, _)| label.to_string());
    labels.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
}
