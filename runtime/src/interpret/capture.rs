//! Stops a run at one element of the graph, and keeps what its names hold there.

use super::machine::Machine;
use super::program::{Slice, Term};
use super::{InterpretOptions, failure, prepare};
use crate::{Arguments, Array, Arrays, Layout};
use offlow_core::{Diagnostic, Name, Result, Scalar, Sdfg};

pub struct Watch {
    pub guid: Name,
    pub names: Vec<Name>,
    found: Option<Arrays>,
}

pub enum Captured {
    Array(Slice),
    Value(Term),
}

/// Runs the graph until it first reaches the block or node with this guid, and returns the values of `names` there.
/// Those that have none yet are left out. `None` means that the run never gets there.
pub fn values_before(sdfg: &Sdfg, arguments: &Arguments, guid: &str, names: Vec<Name>) -> Result<Option<Arrays>> {
    let mut machine = Machine::new(InterpretOptions { zeroed_transients: true, ..InterpretOptions::default() });
    machine.watch = Some(Watch { guid: guid.into(), names, found: None });
    let program = prepare::program(sdfg, arguments, &mut machine)?;
    let ended = machine.run(&program.steps);
    match machine.watch.and_then(|watch| watch.found) {
        None => ended.map(|_| None).map_err(|fault| *fault),
        found => Ok(found),
    }
}

impl Machine {
    /// Returns the fault that unwinds the run.
    pub fn capture(&mut self, values: &[(Name, Scalar, Captured)]) -> Box<Diagnostic> {
        let found =
            values.iter().filter_map(|(name, ty, value)| Some((name.clone(), self.snapshot(*ty, value)?))).collect();
        if let Some(watch) = &mut self.watch {
            watch.found = Some(found);
        }
        failure("the run was stopped")
    }

    fn snapshot(&self, ty: Scalar, value: &Captured) -> Option<Array> {
        match value {
            Captured::Value(term) => Some(Array::scalar(ty, self.evaluate(term).ok()?)),
            Captured::Array(slice) => {
                let span = self.span(slice).ok()?;
                let mut array = Array::zeros(ty, Layout::row_major(&span.shape)).ok()?;
                array.bytes_mut().copy_from_slice(&self.gather(&span, ty.bytes()));
                Some(array)
            }
        }
    }
}
