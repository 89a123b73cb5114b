//! Flags that several verbs share.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use offlow::shell::Destination;
use offlow::{
    Array, Arrays, Diagnostic, Fault, Generation, Graph, Name, Number, OffloadOptions, ParameterKind, Result,
    Validation,
};
use std::path::{Path, PathBuf};

/// Accepts these spellings, and lists them in the help.
pub fn one_of<T>(names: &'static [&'static str]) -> impl TypedValueParser<Value = T>
where
    T: std::str::FromStr + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(names).try_map(|name| name.parse().map_err(|_| "not a known value"))
}

#[derive(clap::Args)]
pub struct GraphFile {
    /// A graph saved by DaCe, plain or compressed; `-` is standard input
    #[arg(value_name = "GRAPH")]
    pub path: PathBuf,
}

impl GraphFile {
    pub fn load(&self) -> Result<Graph> {
        Graph::load(&self.path)
    }
}

#[derive(clap::Args)]
pub struct GraphOutput {
    /// Where to save the graph; `.sdfgz` and `.gz` mean gzip, and `.zst` means zstd
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    /// The DaCe generation to write for [default: the input's]
    #[arg(long, value_name = "1|2", value_parser = clap::value_parser!(u8).range(1..=2))]
    dace: Option<u8>,
}

impl GraphOutput {
    pub fn path(&self) -> &Path {
        &self.output
    }

    pub fn save(&self, graph: &Graph) -> Result<()> {
        graph.save(&self.output, self.dace.map(|major| if major == 1 { Generation::Dace1 } else { Generation::Dace2 }))
    }
}

/// Fails if saving arrays at `path` would lose the `inputs`, whoever wrote those, or a file of the user's.
pub fn check_arrays_output(path: &Path, inputs: Option<&Path>) -> Result<()> {
    if inputs.is_some_and(|inputs| offlow::shell::is_same_file(inputs, path)) {
        let message = format!("that would replace `{}`, which holds the inputs", path.display());
        return Err(Diagnostic::new(Fault::Io, message).help("save the arrays under another name"));
    }
    Destination::Arrays.check(path)
}

#[derive(clap::Args)]
pub struct Definitions {
    /// Set a symbol, such as `-D N=512`
    #[arg(short = 'D', value_name = "NAME=VALUE", value_parser = definition)]
    values: Vec<(Name, Number)>,
}

fn definition(text: &str) -> Result<(Name, Number), String> {
    let (name, value) = text.split_once('=').filter(|(name, _)| !name.is_empty()).ok_or("write `NAME=VALUE`")?;
    let number = match value.to_lowercase().as_str() {
        "true" => Ok(Number::Int(1)),
        "false" => Ok(Number::Int(0)),
        _ => value.parse().map(Number::Int).or_else(|_| value.parse().map(Number::Float)),
    };
    Ok((name.into(), number.map_err(|_| format!("`{value}` is not a number"))?))
}

impl Definitions {
    /// As 0-d arrays. A name that the graph does not take by value is an error.
    pub fn arrays(&self, graph: &Graph) -> Result<Arrays> {
        let mut parameters = graph.signature().parameters;
        parameters.retain(|parameter| !matches!(parameter.kind, ParameterKind::Array { .. }));
        let known = || parameters.iter().map(|parameter| &parameter.name).chain(graph.sdfg().symbols.keys());
        let array = |(name, value): &(Name, Number)| match known().any(|known| known == name) {
            true => Ok((name.clone(), Array::scalar(value.widest_type(), *value))),
            false => Err(offlow::shell::no_such("symbol", name, known().map(Name::as_str))),
        };
        self.values.iter().map(array).collect()
    }

    pub fn integers<T: FromIterator<(Name, i64)>>(&self, graph: &Graph) -> Result<T> {
        let integer = |(name, array): (Name, Array)| match array.only_value() {
            Some(Number::Int(value)) => Ok((name, value)),
            _ => Err(Diagnostic::new(Fault::Option, format!("`{name}` must be an integer to be compiled in"))),
        };
        self.arrays(graph)?.into_iter().map(integer).collect()
    }

    /// Replaces the symbols by their values throughout the graph.
    pub fn specialize(&self, graph: &mut Graph) -> Result<()> {
        let pairs: Vec<_> =
            self.integers::<Vec<_>>(graph)?.iter().map(|(name, value)| format!("{name}={value}")).collect();
        if !pairs.is_empty() {
            graph.transform(&[format!("specialize:{}", pairs.join(",")).parse()?], Validation::End)?;
        }
        Ok(())
    }
}

#[derive(clap::Args)]
pub struct ValidationFlag {
    /// When to check the program: after each graph pass (auto), after each loop pass too, at the end, or never
    #[arg(long, value_name = "WHEN", default_value = "auto", value_parser = one_of::<Validation>(&["auto", "each", "end", "never"]))]
    pub validate: Validation,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Offload")]
pub struct OffloadFlags {
    /// Keep this map or library node on the host (repeats)
    #[arg(long, value_name = "LABEL_OR_GUID")]
    host_map: Vec<Name>,
    /// Keep this container, and the work that writes it, on the host (repeats)
    #[arg(long, value_name = "NAME")]
    host_data: Vec<Name>,
    /// The caller holds this argument on the device (repeats)
    #[arg(long, value_name = "NAME")]
    device_data: Vec<Name>,
    /// The caller holds every array on the device
    #[arg(long)]
    device_args: bool,
    /// Do not copy these arguments to the device on entry
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    exclude_copyin: Vec<Name>,
    /// Do not copy these arguments back on exit
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    exclude_copyout: Vec<Name>,
    /// Place the graph as it is, without simplifying it or turning loops into maps
    #[arg(long)]
    no_simplify: bool,
    /// Leave the storage of transients inside kernels at `Default`
    #[arg(long)]
    no_register_transients: bool,
    /// Leave the schedule of maps inside kernels at `Default`
    #[arg(long)]
    no_sequential_innermaps: bool,
    /// Keep what cannot be understood on the host, with a warning
    #[arg(long)]
    permissive: bool,
    /// The block size of kernels that have none
    #[arg(long, value_name = "X[,Y[,Z]]", value_parser = block_size)]
    block_size: Option<[u32; 3]>,
    #[command(flatten)]
    validation: ValidationFlag,
    /// Print the side of each map, tasklet and container with its reason, and the cause of each copy
    #[arg(long)]
    pub explain: bool,
}

fn block_size(text: &str) -> Result<[u32; 3], String> {
    const MOST_THREADS: u64 = 1024;
    let sizes =
        text.split(',').map(|size| size.trim().parse::<std::num::NonZeroU16>().ok()).collect::<Option<Vec<_>>>();
    let sizes = sizes.filter(|sizes| sizes.len() <= 3).ok_or("write one to three positive numbers, such as `32,8`")?;
    let block = std::array::from_fn(|axis| sizes.get(axis).map_or(1, |size| size.get().into()));
    let fits = block.iter().map(|&size| u64::from(size)).product::<u64>() <= MOST_THREADS;
    fits.then_some(block).ok_or(format!("a block holds at most {MOST_THREADS} threads"))
}

impl OffloadFlags {
    /// Whether any of them is given.
    pub fn any(&self) -> bool {
        self.explain || self.options() != OffloadOptions::default()
    }

    pub fn options(&self) -> OffloadOptions {
        OffloadOptions {
            host_maps: self.host_map.clone(),
            host_data: self.host_data.clone(),
            device_data: self.device_data.clone(),
            device_args: self.device_args,
            exclude_copyin: self.exclude_copyin.clone(),
            exclude_copyout: self.exclude_copyout.clone(),
            simplify: !self.no_simplify,
            register_transients: !self.no_register_transients,
            sequential_innermaps: !self.no_sequential_innermaps,
            permissive: self.permissive,
            block_size: self.block_size,
            validation: self.validation.validate,
            ..OffloadOptions::default()
        }
    }
}

/// What the verbs that generate code take.
#[derive(clap::Args)]
pub struct CompileFlags {
    /// Never reorder sums or fuse multiply-adds
    #[arg(long)]
    strict_fp: bool,
    #[command(flatten)]
    pub offload: OffloadFlags,
    #[command(flatten)]
    pub toolchain: crate::toolchain::ToolchainFlags,
}

impl CompileFlags {
    pub fn options(&self, target: offlow::Target) -> offlow::CompileOptions {
        offlow::CompileOptions {
            target,
            offload: self.offload.options(),
            strict_fp: self.strict_fp,
            toolchain: self.toolchain.toolchain(),
            ..Default::default()
        }
    }
}
