//! Calls on arrays that stay in the caller's memory.

use super::{Backend, Executable};
use crate::processor::Address;
use crate::table::Counters;
use crate::{Bound, Stream, Value};
use offlow_core::signature::{Parameter, ParameterKind, Signature};
use offlow_core::{Diagnostic, Fault, Result};

/// For each parameter of an executable, its position among the arguments that were bound.
pub struct Order(Vec<usize>);

impl Executable {
    /// Passes may drop a symbol from a graph's signature, so the two are matched by name.
    pub fn order(&self, bound_to: &Signature) -> Result<Order> {
        let position = |Parameter { name, .. }: &Parameter| {
            let found = bound_to.parameters.iter().position(|parameter| parameter.name == *name);
            found.ok_or_else(|| Diagnostic::new(Fault::Internal, format!("a pass added the parameter `{name}`")))
        };
        self.signature.parameters.iter().map(position).collect::<Result<_>>().map(Order)
    }

    /// The arguments must have been bound to this program's graph, with the sizes that were compiled in.
    ///
    /// On a stream, the work on device arrays is only queued. Otherwise all earlier work on the GPU is waited for, and
    /// then the call's own.
    pub fn call(&mut self, bound: &Bound<'_>, order: &Order, stream: Option<Stream>) -> Result<()> {
        let address = |(&position, parameter)| match &bound.values[position] {
            Some(Value::Array(array)) => self.check_side(parameter, array.gpu).map(|()| array.address),
            _ => Ok(&raw const bound.numbers[position] as Address),
        };
        let addresses = order.0.iter().zip(&self.signature.parameters).map(address).collect::<Result<Vec<_>>>()?;
        let _entered = self.enter()?;
        if let Some(device) = &mut self.session.device {
            if stream.is_none() && bound.form.gpu.is_some() {
                device.processor.wait_for_all()?;
            }
            // SAFETY: whoever made the stream vouched for it.
            unsafe { device.processor.use_stream(stream.map_or(0, |stream| stream.0))? };
        }
        // SAFETY: binding checked each argument against its parameter.
        unsafe { self.session.call(self.entry, &addresses)? };
        if stream.is_some() { Ok(()) } else { self.wait() }
    }

    /// Of the last call.
    pub fn counters(&self) -> Counters {
        self.session.counters
    }

    pub fn peak_device_bytes(&self) -> u64 {
        self.session.device.as_ref().map_or(0, |device| device.peak_bytes as u64)
    }

    fn check_side(&self, Parameter { name, kind }: &Parameter, gpu: Option<u32>) -> Result<()> {
        let on_device = matches!(kind, ParameterKind::Array { container, .. } if container.storage.is_device());
        let problem = match (&self.backend, gpu) {
            (Backend::Host | Backend::Emulator, Some(_)) => "is on a GPU, but the program does not run on one",
            (Backend::Cuda(_) | Backend::Emulator, None) if on_device => {
                "is on the host, but the graph takes it on the device"
            }
            (Backend::Cuda(_), Some(_)) if !on_device => "is on a GPU, but the graph takes it on the host",
            _ => return Ok(()),
        };
        Err(Diagnostic::new(Fault::Argument, format!("`{name}` {problem}")))
    }
}
