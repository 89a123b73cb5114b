//! Calls on arrays that stay in the caller's memory.

use super::{Backend, Executable};
use crate::processor::Rows;
use crate::system::Address;
use crate::table::{Counters, Slot};
use crate::{Bound, Stream, Value};
use offlow_core::signature::{Parameter, ParameterKind, Signature};
use offlow_core::{Diagnostic, Fault, Result};

/// For each parameter of an executable, its position among the arguments that were bound.
pub struct Order(Vec<usize>);

/// An array that the caller has on one side and the program takes on the other, with its copy there.
struct Moved {
    rows: Rows,
    to_device: bool,
    written: bool,
}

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
    ///
    /// An array on the other side than the program takes it on is copied there and back if the call `may_move` arrays.
    pub fn call(&mut self, bound: &Bound<'_>, order: &Order, stream: Option<Stream>, may_move: bool) -> Result<()> {
        let _entered = self.enter()?;
        if let Some(device) = &mut self.session.device {
            if stream.is_none() && bound.form.gpu.is_some() {
                device.processor.wait_for_all()?;
            }
            // SAFETY: whoever made the stream vouched for it.
            unsafe { device.processor.begin_call(stream.map_or(0, |stream| stream.0))? };
        }
        let queued = self.queue(bound, order, may_move);
        let outcome = queued.and_then(|()| if stream.is_some() { Ok(()) } else { self.wait() });
        let was_waited_for = stream.is_none() && outcome.is_ok();
        outcome.and(self.session.device.as_mut().map_or(Ok(()), |device| device.processor.end_call(was_waited_for)))
    }

    fn queue(&mut self, bound: &Bound<'_>, order: &Order, may_move: bool) -> Result<()> {
        let (mut addresses, mut moved) = (Vec::with_capacity(order.0.len()), vec![]);
        for (&position, parameter) in order.0.iter().zip(&self.signature.parameters) {
            let (Some(Value::Array(array)), ParameterKind::Array { container, written }) =
                (&bound.values[position], &parameter.kind)
            else {
                addresses.push(&raw const bound.numbers[position] as Address);
                continue;
            };
            let (to_device, bytes) = (container.storage.is_device(), bound.form.footprints[position].reach);
            if array.is_absent()
                || !must_move(&self.backend, &parameter.name, to_device, array.gpu, may_move)?
                || bytes == 0
            {
                addresses.push(array.address);
                continue;
            } else if bound.interleaves {
                let message = format!("`{}` has changed sides in a call whose arrays share memory", parameter.name);
                return Err(Diagnostic::new(Fault::Argument, message).help("keep it where the first call had it"));
            }
            let (slot, session) = (Slot::Argument(position), &mut self.session);
            let copy = if to_device {
                session.device()?.reserve(slot, bytes, false)
            } else {
                session.host.reserve(slot, bytes, false)
            }?;
            let rows =
                if to_device { Rows::one(copy, array.address, bytes) } else { Rows::one(array.address, copy, bytes) };
            addresses.push(copy);
            moved.push(Moved { rows, to_device, written: *written });
        }
        let before = moved.iter().map(|it| (it.rows, it.to_device));
        let after = moved.iter().filter(|it| it.written).map(|it| (it.rows, !it.to_device));
        // SAFETY: binding checked each argument against its parameter, and each copy is as long as its array.
        unsafe {
            before.clone().try_for_each(|(rows, upload)| self.transfer(rows, upload))?;
            self.session.call(self.entry, &addresses)?;
            after.clone().try_for_each(|(rows, upload)| self.transfer(rows, upload))?;
        }
        for (rows, _) in before.chain(after) {
            self.session.counters.array_copies += 1;
            self.session.counters.bytes_copied += rows.width as u64;
        }
        Ok(())
    }

    unsafe fn transfer(&mut self, rows: Rows, upload: bool) -> Result<()> {
        let device = &mut self.session.device()?.processor;
        // SAFETY: the caller vouches for the rows.
        unsafe { if upload { device.upload(rows) } else { device.download(rows) } }
    }

    /// Of the last call.
    pub fn counters(&self) -> Counters {
        self.session.counters
    }

    pub fn peak_device_bytes(&self) -> u64 {
        self.session.device.as_ref().map_or(0, |device| (device.peak_bytes + device.processor.own_bytes()) as u64)
    }
}

/// Whether an array on this `gpu`, or on the host, must be copied to where the program takes it.
fn must_move(backend: &Backend, name: &str, on_device: bool, gpu: Option<u32>, may_move: bool) -> Result<bool> {
    let problem = match (backend, gpu) {
        (Backend::Host | Backend::Emulator, Some(_)) => "is on a GPU, but the program does not run on one",
        (Backend::Cuda(own), Some(gpu)) if own.index != gpu => "is on another GPU than the program's state",
        (Backend::Cuda(_), _) if may_move => return Ok(on_device != gpu.is_some()),
        (Backend::Cuda(_) | Backend::Emulator, None) if on_device => {
            "is on the host, but the graph takes it on the device"
        }
        (Backend::Cuda(_), Some(_)) if !on_device => "is on a GPU, but the graph takes it on the host",
        _ => return Ok(false),
    };
    Err(Diagnostic::new(Fault::Argument, format!("`{name}` {problem}")))
}
