//! Cost analysis: the operations, bytes and depth of a graph as it is drawn.
//!
//! [`survey`] reduces the graph to [`work`]; [`domain`] counts loop nests; [`report`] adds it all up. What only the data
//! can tell comes from a run of the graph with probes in it.

mod domain;
mod formula;
mod report;
mod survey;
mod table;
mod work;

pub use report::{Amount, Analysis, Bounds, Costs, Intermediate, MapCosts, OperationCount, Price};
pub use table::CostTable;

use crate::{Validation, flatten_structures, run_passes, simplify};
use offlow_core::graph::LibraryOp;
use offlow_core::{Name, Result, Sdfg, expand};
use std::collections::BTreeMap;
use survey::{Probing, Survey};

/// The array of `int64` that a probed graph adds its counts to.
pub const COUNTERS: &str = "__offlow_visits";

/// Formulas in the symbols, and numbers as far as `sizes` go. It needs a valid graph.
pub fn analyze(sdfg: &Sdfg, table: &CostTable, sizes: &BTreeMap<Name, i64>) -> Result<Analysis> {
    let sdfg = prepared(sdfg)?;
    let analysis = Survey::of(&mut sdfg.clone(), table, sizes, Probing::Nothing)?.report(None);
    with_formulas(analysis, sdfg, table, sizes)
}

/// As [`analyze`], with exact counts too. If the data has a say in them, `run` is given a graph to run, and returns what
/// that left in [`COUNTERS`], which must start as zeros.
pub fn analyze_exactly(
    sdfg: &Sdfg,
    table: &CostTable,
    sizes: &BTreeMap<Name, i64>,
    run: impl FnOnce(Sdfg) -> Result<Vec<i64>>,
) -> Result<Analysis> {
    let sdfg = prepared(sdfg)?;
    let probe = |probing| {
        let mut probed = sdfg.clone();
        Survey::of(&mut probed, table, sizes, probing).map(|survey| (survey, probed))
    };
    let (mut survey, mut probed) = probe(Probing::Uncertain)?;
    if !survey.knows_unprobed_visits() {
        (survey, probed) = probe(Probing::Everything)?;
    }
    let counters = if probed.containers.contains_key(COUNTERS) { run(probed)? } else { vec![] };
    with_formulas(survey.report(Some(&counters)), sdfg, table, sizes)
}

fn prepared(sdfg: &Sdfg) -> Result<Sdfg> {
    let mut sdfg = sdfg.clone();
    run_passes(&mut sdfg, &[flatten_structures::PASS.step(), simplify::RAISE_CONTROL_FLOW.step()], Validation::Never)?;
    expand::library_nodes(&mut sdfg, &|op| !matches!(op, LibraryOp::Fft { .. }))?;
    Ok(sdfg)
}

fn with_formulas(
    analysis: Analysis,
    mut sdfg: Sdfg,
    table: &CostTable,
    sizes: &BTreeMap<Name, i64>,
) -> Result<Analysis> {
    if sizes.is_empty() {
        return Ok(analysis);
    }
    let formulas = Survey::of(&mut sdfg, table, &BTreeMap::new(), Probing::Nothing)?.report(None);
    Ok(Analysis { formulas: Some(Box::new(formulas)), ..analysis })
}
