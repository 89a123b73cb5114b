//! Stops a run at one element of the graph, and keeps what its names hold there.

use super::failure;
use super::machine::Machine;
use super::program::Captured;
use crate::{Array, Layout};
use offlow_core::{Diagnostic, Name, Scalar};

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
