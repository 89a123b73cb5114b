use crate::flags::{CompileFlags, Definitions, GraphFile, check_arrays_output, one_of};
use crate::output::{self, Output, lines, table, to_json};
use offlow::shell::Destination;
use offlow::{Arguments, Array, Arrays, CompileOptions, Graph, Report, Result, Target, npz};
use serde::Serialize;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Instant;

/// Where a graph's arguments come from.
#[derive(clap::Args)]
pub struct Inputs {
    /// Arrays by name, with scalars and symbols as 0-d arrays [default: made-up values]
    #[arg(long, value_name = "IN.npz")]
    inputs: Option<PathBuf>,
    /// The seed of made-up values
    #[arg(long, default_value_t = 0, conflicts_with = "inputs")]
    seed: u64,
    #[command(flatten)]
    definitions: Definitions,
}

impl Inputs {
    pub fn file(&self) -> Option<&Path> {
        self.inputs.as_deref()
    }

    pub fn bind(&self, graph: &Graph) -> Result<Arguments> {
        let defined = self.definitions.arrays(graph)?;
        let Some(path) = &self.inputs else { return Arguments::made_up(&graph.signature(), defined, self.seed) };
        let mut inputs = npz::read(path)?;
        inputs.extend(defined);
        Arguments::bind(&graph.signature(), inputs)
    }
}

#[derive(clap::Args)]
pub struct Run {
    #[command(flatten)]
    graph: GraphFile,
    /// Where to run; `auto` takes the GPU if there is one, else the CPU
    #[arg(long, default_value = "auto", value_parser = one_of::<Target>(&["auto", "cuda", "cpu", "emulated", "interpret"]))]
    target: Target,
    #[command(flatten)]
    inputs: Inputs,
    /// Save every non-transient array [default: print a summary of them]
    #[arg(long, value_name = "OUT.npz")]
    outputs: Option<PathBuf>,
    /// Save times, launches and copies as JSON
    #[arg(long, value_name = "R.json")]
    report: Option<PathBuf>,
    /// Run this many times, each from the same inputs
    #[arg(long, value_name = "N", default_value = "1")]
    repeat: NonZeroUsize,
    /// Compare the results with those of the unoptimised graph, and name the first array that differs
    #[arg(long)]
    verify: bool,
    /// The relative error that `--verify` allows [default: 1e-9, or 1e-4 in single precision]
    #[arg(long, requires = "verify")]
    tolerance: Option<f64>,
    /// First check every access in the interpreter, and name the memlet and the index of one out of bounds
    #[arg(long)]
    check_bounds: bool,
    /// First search for the fastest kernels on these inputs; later runs with the same sizes use them too
    #[arg(long)]
    tune: bool,
    /// Keep the sizes symbolic, as `emit` and `build` do, so that one build serves all sizes
    #[arg(long)]
    any_size: bool,
    /// Time each kernel and copy, in one more run
    #[arg(long)]
    profile: bool,
    #[command(flatten)]
    flags: CompileFlags,
}

impl Run {
    pub fn run(self, output: Output) -> Result<ExitCode> {
        // Before the run, which may be long.
        self.outputs.iter().try_for_each(|path| check_arrays_output(path, self.inputs.file()))?;
        self.report.iter().try_for_each(|path| Destination::Report.check(path))?;
        let graph = self.graph.load()?;
        if graph.sdfg().communicates() {
            crate::ranks::join()?;
        }
        self.outputs.iter().chain(&self.report).try_for_each(|path| crate::ranks::check_own(path))?;
        let started = Instant::now();
        let mut arguments = self.inputs.bind(&graph)?;
        let reading = started.elapsed();
        let reference =
            (self.verify || self.check_bounds).then(|| graph.reference_outputs(arguments.clone())).transpose()?;

        let mut options = CompileOptions {
            constants: if self.any_size { Default::default() } else { graph.constants_for(&arguments) },
            profile: self.profile,
            ..self.flags.options(self.target)
        };
        let tuning = self.tune.then(|| graph.tune(&options, &arguments)).transpose()?;
        if let Some(tuning) = &tuning {
            output::note(tuning);
            options.strategy = Some(tuning.strategy.clone());
        }
        let mut program = graph.compile(&options)?;
        self.flags.toolchain.report(program.build());
        if self.target == Target::Auto {
            let choice = if program.target() == Target::Cuda {
                "running on the GPU"
            } else {
                "no usable GPU, so running on the CPU"
            };
            output::note(format_args!("{choice} ({})", program.device()));
        }
        let mut report = program.run(&mut arguments, self.repeat.get())?;
        report.setup_s += reading.as_secs_f64();

        let arrays = arguments.into_outputs();
        if let Some(reference) = reference.filter(|_| self.verify) {
            offlow::shell::verify(&arrays, &reference, self.tolerance)?;
            output::note("the results agree with the unoptimised graph");
        }
        if let Some(path) = &self.outputs {
            npz::write(path, &arrays)?;
        }
        if let Some(path) = &self.report {
            Destination::Report.write(path, (to_json(&report)? + "\n").as_bytes())?;
        }
        let explanation = if self.flags.offload.explain { &program.build().explanation[..] } else { &[] };
        let fell_back = self.target == Target::Auto && program.target() != Target::Cuda;
        let on_a_gpu = if fell_back && self.flags.offload.explain { plan_for_a_gpu(&graph, &options) } else { vec![] };
        let outputs = if self.outputs.is_some() { vec![] } else { summarise(&arrays) };
        let outcome = Outcome { report: &report, explanation, on_a_gpu, outputs, tuning };
        output.result(outcome.text(), &outcome)
    }
}

/// Planning needs no GPU. The run has succeeded by now, so a graph that cannot be offloaded only gets a warning.
fn plan_for_a_gpu(graph: &Graph, options: &CompileOptions) -> Vec<String> {
    let mut options = CompileOptions { target: Target::Cuda, strategy: None, ..options.clone() };
    options.toolchain.keep = None;
    graph.code(&options).map(|code| code.build.explanation).unwrap_or_else(|fault| {
        output::warnings([format!("there is no plan for a GPU: {fault}")]);
        vec![]
    })
}

#[derive(Serialize)]
struct Outcome<'a> {
    #[serde(flatten)]
    report: &'a Report,
    explanation: &'a [String],
    /// The explanation that a GPU would have had, if `auto` found none.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    on_a_gpu: Vec<String>,
    outputs: Vec<ArraySummary<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tuning: Option<offlow::Tuning>,
}

/// The statistics are of the finite values, and for complex numbers of their magnitudes.
#[derive(Serialize)]
struct ArraySummary<'a> {
    name: &'a str,
    dtype: String,
    shape: &'a [usize],
    min: Option<f64>,
    mean: Option<f64>,
    max: Option<f64>,
    not_finite: usize,
}

fn summarise(arrays: &Arrays) -> Vec<ArraySummary<'_>> {
    let mut summaries: Vec<_> = arrays.iter().map(|(name, array)| ArraySummary::of(name, array)).collect();
    summaries.sort_by_key(|summary| summary.name);
    summaries
}

impl<'a> ArraySummary<'a> {
    fn of(name: &'a str, array: &'a Array) -> Self {
        let (dtype, mut count) = (array.dtype(), 0);
        let (mut min, mut sum, mut max) = (f64::INFINITY, 0.0, f64::NEG_INFINITY);
        for value in array.values().map(|value| value.convert(dtype, offlow::Scalar::C128).complex()) {
            let value = if dtype.is_complex() { value.norm() } else { value.re };
            if value.is_finite() {
                (min, sum, max, count) = (min.min(value), sum + value, max.max(value), count + 1);
            }
        }
        let [min, mean, max] = [min, sum / count as f64, max].map(|statistic| (count > 0).then_some(statistic));
        let not_finite = array.element_count() - count;
        Self { name, dtype: dtype.to_string(), shape: array.shape(), min, mean, max, not_finite }
    }

    fn row(&self) -> [String; 6] {
        let shown = |label: &str, value: Option<f64>| match value {
            Some(value) if value != 0.0 && !(1e-3..1e7).contains(&value.abs()) => format!("{label} {value:.4e}"),
            Some(value) => format!("{label} {}", format!("{value:.6}").trim_end_matches('0').trim_end_matches('.')),
            None => String::new(),
        };
        let odd = if self.not_finite > 0 { format!("{} not finite", self.not_finite) } else { String::new() };
        let form = format!("{}{:?}", self.dtype, self.shape);
        [self.name.into(), form, shown("min", self.min), shown("mean", self.mean), shown("max", self.max), odd]
    }
}

impl Outcome<'_> {
    fn text(&self) -> String {
        let mut text =
            lines(self.explanation) + &self.report.profile.as_deref().map(crate::profile::text).unwrap_or_default();
        if !self.outputs.is_empty() {
            let Report { build_s, run_ms, .. } = self.report;
            let fastest = run_ms.iter().copied().fold(f64::INFINITY, f64::min);
            text += &table("", &self.outputs.iter().map(ArraySummary::row).collect::<Vec<_>>());
            text += &format!("built in {build_s:.2} s, ran in {fastest:.3} ms");
        }
        if !self.on_a_gpu.is_empty() {
            let heading = if text.is_empty() { "" } else { "\nOn the CPU:\n" };
            text = format!("On a GPU, offlow would do this:\n{}{heading}{text}", lines(&self.on_a_gpu));
        }
        if text.is_empty() { text } else { crate::ranks::heading() + &text }
    }
}
