use crate::flags::GraphFile;
use crate::output::{self, Output};
use offlow::{Diagnostic, Result};
use serde_json::{Value, json};
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Validate {
    #[command(flatten)]
    graph: GraphFile,
}

impl Validate {
    pub fn run(self, output: Output) -> Result<ExitCode> {
        let graph = self.graph.load()?;
        let (faults, races) = (graph.validate(), graph.races());
        if !output.json {
            faults.iter().for_each(output::error);
            output::warnings(&races);
        }
        let verdict = match faults.len() {
            0 => "valid".into(),
            1 => "invalid: 1 fault".into(),
            count => format!("invalid: {count} faults"),
        };
        let [listed, warnings] = [&faults, &races].map(|all| all.iter().map(fault_as_json).collect::<Vec<_>>());
        output.result(verdict, &json!({ "valid": faults.is_empty(), "faults": listed, "warnings": warnings }))?;
        Ok(if faults.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

fn fault_as_json(Diagnostic { fault, message, place, help }: &Diagnostic) -> Value {
    let path: Vec<_> = place.path.iter().map(|label| label.as_str()).collect();
    json!({ "code": fault.to_string(), "message": message, "place": path, "guid": place.guid.as_deref(), "help": help })
}
