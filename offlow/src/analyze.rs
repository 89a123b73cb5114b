//! What a graph costs.

use crate::{
    Analysis, Arguments, Array, CompileOptions, CostTable, Fault, Graph, Layout, Name, Number, Result, Scalar,
};
use crate::{Signature, Target, Validation};
use offlow_core::Sdfg;
use offlow_core::signature::ParameterKind;
use offlow_transforms::cost;
use std::collections::BTreeMap;

#[derive(Clone, Debug, Default)]
pub struct AnalyzeOptions {
    /// Values of symbols and of integer scalars. The others stay in the formulas.
    pub sizes: BTreeMap<Name, i64>,
    pub table: CostTable,
}

impl Graph {
    /// Operations, bytes and depth, for each map and in total. Nothing is run.
    pub fn analyze(&self, options: &AnalyzeOptions) -> Result<Analysis> {
        cost::analyze(&self.valid_copy(Validation::End)?, &options.table, &options.sizes)
    }

    /// As [`Self::analyze`], with the exact counts of these arguments. Where the data has a say in them, a copy of the
    /// graph that counts is compiled and run on the CPU, on a copy of the arguments.
    pub fn analyze_exactly(&self, table: &CostTable, arguments: &Arguments) -> Result<Analysis> {
        let sizes = integers(&self.signature(), arguments);
        cost::analyze_exactly(&self.valid_copy(Validation::End)?, table, &sizes, |probed| count(probed, arguments))
    }
}

fn integers(signature: &Signature, arguments: &Arguments) -> BTreeMap<Name, i64> {
    let scalars = signature.parameters.iter().filter(|parameter| matches!(parameter.kind, ParameterKind::Scalar(_)));
    let integer = |name: &Name| match arguments.get(name)?.only_value()? {
        Number::Int(value) => Some((name.clone(), value)),
        _ => None,
    };
    scalars.filter_map(|parameter| integer(&parameter.name)).chain(arguments.symbols().clone()).collect()
}

fn count(probed: Sdfg, arguments: &Arguments) -> Result<Vec<i64>> {
    let length = probed.containers[cost::COUNTERS].total_size.as_int().unwrap_or_default() as usize;
    let (graph, mut inputs) = (Graph::from(probed), arguments.clone().into_inputs());
    inputs.insert(cost::COUNTERS.into(), Array::zeros(Scalar::I64, Layout::row_major(&[length]))?);
    let mut arguments = Arguments::bind(&graph.signature(), inputs)?;
    let options =
        |target| CompileOptions { target, constants: arguments.symbols().clone(), ..CompileOptions::default() };
    let mut program = match graph.compile(&options(Target::Cpu)) {
        Err(fault) if fault.fault == Fault::Missing => graph.compile(&options(Target::Interpret)),
        compiled => compiled,
    }?;
    program.run(&mut arguments, 1)?;
    Ok(arguments.get(cost::COUNTERS).into_iter().flat_map(Array::values).map(Number::int).collect())
}
