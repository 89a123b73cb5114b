//! Finding faults: checked runs, comparison with the interpreter, and smaller graphs.

use crate::{Arguments, Array, Arrays, Diagnostic, Fault, Graph, Result, Scalar, Validation};
use offlow_core::Sdfg;
use offlow_runtime::{compare, interpret, values_before};

/// One map or state of a graph, as a graph of its own.
pub struct Cutout {
    pub graph: Graph,
    /// What its arguments hold when the whole graph first reaches it, if the whole graph's arguments were given.
    pub inputs: Option<Arrays>,
}

impl Graph {
    /// Runs the graph as it is in the interpreter, and returns its outputs.
    ///
    /// An access out of bounds is an error that names the memlet and the index.
    pub fn reference_outputs(&self, mut arguments: Arguments) -> Result<Arrays> {
        let sdfg = self.for_interpreter(Validation::End)?;
        interpret(&sdfg, &mut arguments)?;
        let mut outputs = arguments.into_outputs();
        let order = first_writes(&sdfg);
        outputs.sort_by_cached_key(|name, _| order.iter().position(|written| *written == name).unwrap_or(usize::MAX));
        Ok(outputs)
    }

    /// Flattening is what reads the init code that sets symbols from the members of structures.
    pub(crate) fn for_interpreter(&self, validation: Validation) -> Result<Sdfg> {
        Ok(offlow_transforms::flattened(&self.valid_copy(validation)?)?.into_owned())
    }

    /// Cuts out the map or state with this label or guid. With `arguments`, the graph is interpreted up to that point.
    pub fn cutout(&self, piece: &str, arguments: Option<&Arguments>) -> Result<Cutout> {
        let mut whole = self.for_interpreter(Validation::End)?;
        let cut = offlow_transforms::cutout(&mut whole, piece)?;
        let signature = cut.sdfg.signature();
        let capture = |arguments| {
            let names = signature.parameters.iter().map(|parameter| parameter.name.clone()).collect();
            let unreached =
                || Diagnostic::new(Fault::Run, format!("with these inputs, the graph never reaches `{piece}`"));
            let found = values_before(&whole, arguments, &cut.guid, names)?.ok_or_else(unreached)?;
            // What has no memory yet is about to be written, so any values serve.
            Arguments::made_up(&signature, found, 0).map(Arguments::into_inputs)
        };
        Ok(Cutout { inputs: arguments.map(capture).transpose()?, graph: self.derived(cut.sdfg) })
    }

    /// The smallest graph found by cutting parts away for as long as `interesting` holds. It has no new faults.
    pub fn reduce(&self, mut interesting: impl FnMut(&Self) -> Result<bool>) -> Result<Self> {
        let reduced = offlow_transforms::reduce(self.sdfg(), |candidate| interesting(&self.derived(candidate.clone())));
        reduced.map(|sdfg| self.derived(sdfg))
    }
}

/// The containers that states write, in the order that the graph lists its states.
fn first_writes(sdfg: &Sdfg) -> Vec<&offlow_core::Name> {
    let writes = sdfg.body.states().flat_map(|state| {
        let written = state.topological_order().unwrap_or_default().into_iter();
        written
            .filter(|&id| state.incoming(id).iter().any(|link| link.edge.memlet.is_some()))
            .filter_map(|id| state[id].data())
    });
    writes.collect()
}

/// Fails with the first array of `reference` that `outputs` does not match.
///
/// Integers must be equal. For other numbers `tolerance` is relative to the element plus the array's largest one; by
/// default it is 1e-9 in double precision, 1e-4 in single and 1e-2 in half.
pub fn verify(outputs: &Arrays, reference: &Arrays, tolerance: Option<f64>) -> Result<()> {
    let usual = |array: &Array| match array.dtype().real() {
        Scalar::F16 | Scalar::BF16 => 1e-2,
        Scalar::F8E4M3 | Scalar::F8E5M2 => 0.25,
        Scalar::F32 => 1e-4,
        _ => 1e-9,
    };
    compare(outputs, reference, |array| tolerance.unwrap_or_else(|| usual(array))).map_err(|mismatch| {
        Diagnostic::new(Fault::Run, format!("the results disagree with the unoptimised graph: {mismatch}")).help(
            "`--strict-fp` rules out reordered sums; a NaN or -1 that should be there means that the graph reads \
             memory that nothing wrote",
        )
    })
}
