use crate::flags::{Definitions, GraphFile, one_of};
use crate::output::{Output, lines, table};
use offlow::shell::{Destination, Roofline};
use offlow::{
    Amount, Analysis, AnalyzeOptions, Arguments, Bounds, CompileOptions, CostTable, Diagnostic, Fault, Gpu, Graph,
    Result, Target, npz,
};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Analyze {
    #[command(flatten)]
    graph: GraphFile,
    /// Take sizes from these arguments, and count what they really do
    #[arg(long, value_name = "IN.npz")]
    inputs: Option<PathBuf>,
    #[command(flatten)]
    definitions: Definitions,
    /// Change one cost, such as `--cost div=4` or `--cost exp:float64=20` (repeats)
    #[arg(long, value_name = "OPERATION=COST", value_parser = cost)]
    cost: Vec<(String, u32)>,
    /// Replace the whole table with a JSON object of operations and costs
    #[arg(long, value_name = "TABLE.json")]
    costs: Option<PathBuf>,
    /// Profile a run, and draw its speed against its arithmetic intensity
    #[arg(long, value_name = "OUT.svg", requires = "inputs", help_heading = "Roofline")]
    roofline: Option<PathBuf>,
    /// Where to profile
    #[arg(long, default_value = "auto", value_parser = one_of::<Target>(&["auto", "cuda", "cpu", "emulated"]))]
    #[arg(help_heading = "Roofline")]
    target: Target,
    /// The slanted roof [default: the GPU's]
    #[arg(long, value_name = "GB/S", requires = "roofline", value_parser = rate, help_heading = "Roofline")]
    peak_bandwidth: Option<f64>,
    /// The flat roof
    #[arg(long, value_name = "GFLOP/S", requires = "roofline", value_parser = rate, help_heading = "Roofline")]
    peak_flops: Option<f64>,
}

fn cost(text: &str) -> Result<(String, u32), &'static str> {
    let (operation, cost) = text.rsplit_once('=').ok_or("write `OPERATION=COST`")?;
    Ok((operation.into(), cost.parse().map_err(|_| "a cost is a whole number, 0 or more")?))
}

fn rate(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|rate: &f64| rate.is_normal() && *rate > 0.0).ok_or("write a positive number")
}

impl Analyze {
    pub fn run(self, output: Output) -> Result<ExitCode> {
        let (graph, table) = (self.graph.load()?, self.table()?);
        let Some(path) = &self.inputs else {
            let analysis = graph.analyze(&AnalyzeOptions { sizes: self.definitions.integers(&graph)?, table })?;
            return output.result(describe(&analysis), &analysis);
        };
        let mut inputs = npz::read(path)?;
        inputs.extend(self.definitions.arrays(&graph)?);
        let arguments = Arguments::bind(&graph.signature(), inputs)?;
        let analysis = graph.analyze_exactly(&table, &arguments)?;
        if let Some(path) = &self.roofline {
            self.draw(&graph, &analysis, arguments, path)?;
        }
        output.result(describe(&analysis), &analysis)
    }

    fn table(&self) -> Result<CostTable> {
        let (mut table, mut entries) = (CostTable::default(), BTreeMap::<String, u32>::new());
        if let Some(path) = &self.costs {
            let fault = |kind, why: String| {
                Diagnostic::new(kind, format!("cannot read the costs in `{}`: {why}", path.display()))
            };
            let text = std::fs::read_to_string(path).map_err(|error| fault(Fault::Io, error.to_string()))?;
            let text = text.trim_start_matches('\u{feff}');
            (table, entries) = (
                CostTable::empty(),
                serde_json::from_str(text).map_err(|error| fault(Fault::Format, error.to_string()))?,
            );
        }
        entries.into_iter().chain(self.cost.clone()).try_for_each(|(key, cost)| table.set(&key, cost))?;
        Ok(table)
    }

    fn draw(&self, graph: &Graph, analysis: &Analysis, mut arguments: Arguments, path: &Path) -> Result<()> {
        const RUNS: usize = 3;
        let constants = graph.constants_for(&arguments);
        let mut options = CompileOptions { target: self.target, constants, profile: true, ..CompileOptions::default() };
        options.offload.device_args = true;
        let mut program = graph.compile(&options)?;
        let report = program.run(&mut arguments, RUNS)?;
        let gpu = (report.target == Target::Cuda).then(|| Gpu::choose(None)).transpose()?;
        let roofline = Roofline {
            peak_gb_per_s: self.peak_bandwidth.or(gpu.map(|gpu| gpu.peak_gb_per_s)),
            peak_gflops: self.peak_flops,
            ..Roofline::new(analysis, program.build(), &report)
        };
        Destination::Picture.write(path, roofline.svg().as_bytes())
    }
}

/// With commas between the thousands.
fn shown(amount: &Amount) -> String {
    let Some(digits) = amount.number().map(|number| number.to_string()) else { return amount.to_string() };
    let comma = |at: usize| (at > 0 && (digits.len() - at).is_multiple_of(3)).then_some(',');
    digits.chars().enumerate().flat_map(|(at, digit)| comma(at).into_iter().chain([digit])).collect()
}

fn range(Bounds { least, most, both_arms, exact }: &Bounds) -> String {
    let mut text = if least == most { shown(most) } else { format!("{} to {}", shown(least), shown(most)) };
    if both_arms != most {
        text += &format!("; both arms {}", shown(both_arms));
    }
    match exact {
        Some(exact) if least != most || most.number().is_none() => {
            format!("{text}; exactly {}", shown(&Amount::Number(*exact)))
        }
        _ => text,
    }
}

fn describe(analysis: &Analysis) -> String {
    let intensity = |ratio: Option<f64>| ratio.map(|ratio| format!("{ratio:.3}")).unwrap_or_default();
    let totals = |Analysis { total, .. }: &Analysis| {
        let [flops, integer, read, written] =
            [&total.flops, &total.integer_operations, &total.bytes_read, &total.bytes_written].map(range);
        [flops, integer, read, written, intensity(total.intensity), shown(&total.depth)]
    };
    let names = ["flops", "integer operations", "bytes read", "bytes written", "flops for each byte", "depth"];
    let formulas = analysis.formulas.as_deref().map(totals).unwrap_or_default();
    let rows = names.into_iter().zip(totals(analysis)).zip(formulas).filter(|((_, value), _)| !value.is_empty());
    let rows = rows.map(|((name, value), formula)| {
        [name.into(), value.clone(), if formula == value { String::new() } else { formula }]
    });

    let operations = analysis.total.operations.iter();
    let operations =
        operations.map(|it| [it.operation.clone(), it.dtype.clone(), it.cost.to_string(), range(&it.count)]);
    let maps = analysis.maps.iter().map(|map| {
        let (label, costs) = (format!("{}{}", if map.outermost { "" } else { "  " }, map.label), &map.costs);
        [label, range(&costs.flops), range(&costs.bytes), intensity(costs.intensity), shown(&costs.depth)]
    });
    let intermediates = analysis.intermediates.iter().map(|it| {
        [
            it.name.clone(),
            shown(&it.stored.flops),
            shown(&it.stored.bytes),
            shown(&it.recomputed.flops),
            shown(&it.recomputed.bytes),
        ]
    });
    [
        table("", &rows.collect::<Vec<_>>()),
        titled(["operation", "type", "cost", "count"], operations),
        titled(["map", "flops", "bytes", "flops/byte", "depth"], maps),
        titled(["intermediate", "flops if stored", "bytes", "flops if recomputed", "bytes"], intermediates),
        lines(&analysis.notes),
    ]
    .map(|section| if section.is_empty() { section } else { section + "\n" })
    .concat()
}

fn titled<const N: usize>(titles: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = [titles.map(String::from)].into_iter().chain(rows).collect();
    if rows.len() > 1 { table("", &rows) } else { String::new() }
}
