use crate::output::{Output, table};
use offlow::{PASSES, Result};
use serde_json::{Map, Value, json};
use std::process::ExitCode;

pub fn run(output: Output) -> Result<ExitCode> {
    let (mut rows, mut listed) = (vec![], vec![]);
    for pass in PASSES {
        rows.push([pass.name.into(), pass.summary.into()]);
        rows.extend(pass.options.iter().map(|(key, meaning)| [format!("  {key}="), format!("  {meaning}")]));
        let options: Map<_, _> =
            pass.options.iter().map(|&(key, meaning)| (key.into(), Value::from(meaning))).collect();
        listed.push(json!({ "name": pass.name, "summary": pass.summary, "options": options }));
    }
    output.result(table("", &rows), &listed)
}
