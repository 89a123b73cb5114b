use crate::flags::{check_arrays_output, one_of};
use crate::output::{self, Output};
use clap::{ArgMatches, Args, FromArgMatches};
use offlow::kernels::{self, KernelText, Runner, Tag};
use offlow::{CompileOptions, Diagnostic, Fault, Graph, Result, Target, npz};
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(Args)]
pub struct Kernel {
    /// Domains such as `{[i]: 0 <= i < n}`, declarations and instructions; `-` is standard input
    #[arg(value_name = "FILE")]
    path: PathBuf,
    /// Its name in the graph and in code [default: `kernel`]
    #[arg(long)]
    name: Option<String>,
    /// A promise about the parameters, such as `n mod 128 = 0`
    #[arg(long, value_name = "CONSTRAINTS", default_value = "", hide_default_value = true)]
    assume: String,
    /// Print generated code in the place of the kernel
    #[arg(long, value_name = "PART", value_parser = ["device", "host", "all"])]
    code: Option<String>,
    /// What to generate code for [default: `cuda`], or where to run [default: `auto`]
    #[arg(long, value_parser = one_of::<Target>(&["auto", "cuda", "cpu", "emulated", "interpret"]))]
    target: Option<Target>,
    /// Save its graph, for any other verb
    #[arg(short, long, value_name = "OUT.sdfg")]
    output: Option<PathBuf>,
    /// Take the missing types from these arrays
    #[arg(long, value_name = "IN.npz")]
    inputs: Option<PathBuf>,
    /// Run it on the inputs, and save the arrays that it writes
    #[arg(long, value_name = "OUT.npz", requires = "inputs")]
    outputs: Option<PathBuf>,
    #[command(flatten)]
    steps: Steps,
}

type Transformation = fn(&kernels::Kernel, &str) -> Result<kernels::Kernel>;

/// The flag, the form of its value, its help, and what it does.
const TRANSFORMATIONS: [(&str, &str, &str, Transformation); 6] = [
    ("type", "NAME,...=TYPE", "Give variables a type, such as `a,b=float32`", add_dtypes),
    ("split", "INAME:SIZE[:OUTER_TAG[:INNER_TAG]]", "Split a loop, such as `i:128:g.0:l.0`", split),
    ("tag", "INAME:TAG,...", "Tag inames with `g.N`, `l.N` or `unr`", kernels::Kernel::tag_inames),
    ("prioritize", "INAME,...", "Nest serial loops in this order", kernels::Kernel::prioritize_loops),
    ("prefetch", "ARRAY:INAME,...", "Copy the part of an array that these inames sweep", prefetch),
    ("fix", "NAME=VALUE", "Put a value in the place of a parameter; `-D` is the same", fix),
];

/// Transformations, in the order that the command line gives them.
struct Steps(Vec<(Transformation, String)>);

impl Args for Steps {
    fn augment_args(command: clap::Command) -> clap::Command {
        command.next_help_heading("Transformations, which repeat and apply in order").args(TRANSFORMATIONS.map(
            |(flag, form, help, _)| {
                let argument =
                    clap::Arg::new(flag).long(flag).value_name(form).help(help).action(clap::ArgAction::Append);
                if flag == "fix" { argument.short('D') } else { argument }
            },
        ))
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Steps {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = TRANSFORMATIONS.into_iter().flat_map(|(flag, .., apply)| {
            let values =
                matches.get_many::<String>(flag).into_iter().flatten().map(move |value| (apply, value.clone()));
            matches.indices_of(flag).into_iter().flatten().zip(values)
        });
        Ok(Self(given.collect::<std::collections::BTreeMap<_, _>>().into_values().collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|steps| *self = steps)
    }
}

fn malformed(text: &str, example: &str) -> Diagnostic {
    Diagnostic::new(Fault::Option, format!("`{text}` is not of the form `{example}`"))
}

fn add_dtypes(kernel: &kernels::Kernel, text: &str) -> Result<kernels::Kernel> {
    let typed = text.split_once('=').and_then(|(names, dtype)| Some((names, dtype.parse().ok()?)));
    kernel.add_dtypes([typed.ok_or_else(|| malformed(text, "a,b=float32"))?])
}

fn split(kernel: &kernels::Kernel, text: &str) -> Result<kernels::Kernel> {
    let parts: Vec<_> = text.splitn(4, ':').collect();
    let size = parts.get(1).and_then(|size| size.parse().ok()).ok_or_else(|| malformed(text, "i:128:g.0:l.0"))?;
    let tag = |at: usize| parts.get(at).filter(|tag| !tag.is_empty()).map_or(Ok(Tag::Serial), |tag| tag.parse());
    kernel.split_iname(parts[0], size, tag(2)?, tag(3)?)
}

fn prefetch(kernel: &kernels::Kernel, text: &str) -> Result<kernels::Kernel> {
    let (array, sweep) = text.split_once(':').unwrap_or((text, ""));
    kernel.add_prefetch(array, sweep)
}

fn fix(kernel: &kernels::Kernel, text: &str) -> Result<kernels::Kernel> {
    let fixed = text.split_once('=').and_then(|(name, value)| Some((name, value.parse().ok()?)));
    kernel.fix_parameters([fixed.ok_or_else(|| malformed(text, "n=256"))?])
}

impl Kernel {
    pub fn run(self, output: Output) -> Result<ExitCode> {
        let (mut kernel, inputs) =
            (self.read()?, self.inputs.as_deref().map(npz::read).transpose()?.unwrap_or_default());
        for (apply, text) in &self.steps.0 {
            kernel = apply(&kernel, text)?;
        }
        let types = kernels::types_from(&kernel, &inputs);
        kernel = kernel.add_dtypes(types.iter().map(|(name, dtype)| (name.as_str(), *dtype)))?;
        let only_prints = self.output.is_none() && self.outputs.is_none() && self.code.is_none();
        match kernel.scheduled() {
            Err(fault) if only_prints && fault.fault == Fault::Argument => {
                output::note("note: there is no schedule until the inputs have types")
            }
            scheduled => kernel = scheduled?,
        }
        if let Some(path) = &self.output {
            Graph::from_kernel(&kernel)?.save(path, None)?;
        }
        let options = |default| CompileOptions { target: self.target.unwrap_or(default), ..CompileOptions::default() };
        let mut data =
            serde_json::json!({ "name": kernel.name(), "text": kernel.to_string(), "arguments": arguments(&kernel) });
        if let Ok(grids) = kernel.grids() {
            let grid = |grid: &kernels::Grid| serde_json::json!({ "grid": texts(&grid.blocks), "block": grid.threads });
            data["launches"] = grids.iter().map(grid).collect();
        }
        let mut text = if only_prints { kernel.to_string() } else { String::new() };
        if let Some(part) = &self.code {
            let code = Graph::from_kernel(&kernel)?.code(&options(Target::Cuda))?;
            for (name, source) in [("device", code.device), ("host", code.host)]
                .into_iter()
                .filter(|(name, _)| part == name || part == "all")
            {
                text += &source;
                data[format!("{name}_code")] = source.into();
            }
        }
        if let Some(path) = &self.outputs {
            check_arrays_output(path, self.inputs.as_deref())?;
            let (arrays, report) = Runner::new(kernel, options(Target::Auto)).call(inputs)?;
            npz::write(path, &arrays)?;
            data["report"] = serde_json::json!(report);
        }
        output.result(text, &data)
    }

    fn read(&self) -> Result<kernels::Kernel> {
        let origin = self.path.display().to_string();
        let text =
            if origin == "-" { std::io::read_to_string(std::io::stdin()) } else { std::fs::read_to_string(&self.path) };
        let text = text.map_err(|error| Diagnostic::new(Fault::Io, format!("cannot read `{origin}`: {error}")))?;
        let (name, origin) = (self.name.as_deref(), Some(origin.as_str()));
        kernels::Kernel::new(KernelText {
            name,
            origin,
            instructions: &text,
            assumptions: &self.assume,
            ..KernelText::default()
        })
    }
}

fn texts(items: &[impl ToString]) -> Vec<String> {
    items.iter().map(ToString::to_string).collect()
}

fn arguments(kernel: &kernels::Kernel) -> serde_json::Value {
    let describe = |argument: &kernels::Argument| {
        serde_json::json!({
            "name": argument.name.as_str(),
            "dtype": argument.dtype.map(|dtype| dtype.to_string()),
            "shape": argument.shape.as_deref().map(texts),
            "is_input": argument.is_input,
            "is_output": argument.is_output,
        })
    };
    kernel.arguments().iter().map(describe).collect()
}
