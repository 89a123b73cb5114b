use crate::flags::GraphFile;
use crate::output::{Output, table};
use offlow::{Result, Summary};
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Info {
    #[command(flatten)]
    graph: GraphFile,
    /// Print the whole graph in text form
    #[arg(long)]
    text: bool,
}

impl Info {
    pub fn run(self, output: Output) -> Result<ExitCode> {
        let graph = self.graph.load()?;
        if self.text {
            let text = graph.text();
            return output.result(&text, &serde_json::json!({ "text": text }));
        }
        let summary = graph.summary();
        output.result(describe(&summary), &summary)
    }
}

fn describe(summary: &Summary) -> String {
    let arguments = summary.arguments.iter().map(|argument| {
        let shape = argument.shape.as_ref().map(|shape| format!("[{}]", shape.join(", "))).unwrap_or_default();
        let marks = [(argument.written, "written"), (argument.on_device, "on the device")];
        let marks: Vec<_> = marks.into_iter().filter_map(|(holds, mark)| holds.then_some(mark)).collect();
        [argument.name.clone(), format!("{}{shape}", argument.dtype), marks.join(", ")]
    });
    let symbols = summary.symbols.iter().map(|symbol| [symbol.name.clone(), symbol.dtype.clone()]);
    let counts = summary.counts.iter().filter(|(_, count)| **count > 0);
    let counts = counts.map(|(kind, count)| [kind.replace('_', " "), count.to_string()]);
    let sections = [
        ("arguments", table("  ", &arguments.collect::<Vec<_>>())),
        ("symbols", table("  ", &symbols.collect::<Vec<_>>())),
        ("counts", table("  ", &counts.collect::<Vec<_>>())),
    ];
    let sections = sections.iter().filter(|(_, rows)| !rows.is_empty()).map(|(title, rows)| format!("{title}\n{rows}"));
    format!("{} (DaCe {})\n{}", summary.name, summary.dace, sections.collect::<String>())
}
