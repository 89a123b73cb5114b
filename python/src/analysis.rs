//! What a graph costs, and the code that it gives.

use crate::graph::Graph;
use crate::{detached, plain};
use offlow::{AnalyzeOptions, Arguments, Array, CompileOptions, CostTable, Diagnostic, Fault, Layout, Name};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use std::collections::BTreeMap;

/// The type, shape and row-major bytes of an array.
type Packed = (String, Vec<usize>, PyBackedBytes);

fn unpacked((name, (dtype, shape, bytes)): (String, Packed)) -> offlow::Result<(Name, Array)> {
    let mut array = Array::zeros(crate::kernels::scalar(&dtype)?, Layout::row_major(&shape))?;
    let too_long = || Diagnostic::new(Fault::Argument, format!("`{name}` has more bytes than its shape"));
    array.bytes_mut().get_mut(..bytes.len()).ok_or_else(too_long)?.copy_from_slice(&bytes);
    Ok((name.into(), array))
}

fn named(values: BTreeMap<String, i64>) -> BTreeMap<Name, i64> {
    values.into_iter().map(|(name, value)| (name.into(), value)).collect()
}

#[pyfunction]
pub fn analyze<'py>(
    py: Python<'py>,
    graph: &Graph,
    sizes: BTreeMap<String, i64>,
    inputs: Option<BTreeMap<String, Packed>>,
    costs: BTreeMap<String, u32>,
    replaces_table: bool,
) -> PyResult<Bound<'py, PyAny>> {
    let analysis = || {
        let (mut table, signature) =
            (if replaces_table { CostTable::empty() } else { CostTable::default() }, graph.0.signature());
        costs.iter().try_for_each(|(key, cost)| table.set(key, *cost))?;
        let known =
            || signature.parameters.iter().map(|it| &it.name).chain(graph.0.sdfg().symbols.keys()).map(Name::as_str);
        if let Some(unknown) = sizes.keys().find(|name| !known().any(|known| known == *name)) {
            return Err(offlow::shell::no_such("symbol", unknown, known()));
        }
        match inputs {
            Some(inputs) => {
                let arrays = inputs.into_iter().map(unpacked).collect::<offlow::Result<_>>()?;
                graph.0.analyze_exactly(&table, &Arguments::bind(&signature, arrays)?)
            }
            None => graph.0.analyze(&AnalyzeOptions { sizes: named(sizes), table }),
        }
    };
    plain(py, &detached(py, analysis)?)
}

#[pyfunction]
pub fn code<'py>(
    py: Python<'py>,
    graph: &Graph,
    target: &str,
    constants: BTreeMap<String, i64>,
    device_args: bool,
) -> PyResult<Bound<'py, PyAny>> {
    let code = || {
        let target = target.parse().map_err(|_| offlow::shell::no_such("target", target, ["cuda", "cpu"]))?;
        let mut options = CompileOptions { target, constants: named(constants), ..CompileOptions::default() };
        options.offload.device_args = device_args;
        graph.0.code(&options)
    };
    plain(py, &detached(py, code)?)
}
