//! C++ tasklets. Each is compiled, when it first runs, into a function that takes the addresses of what it names.

use super::machine::Machine;
use super::program::{Element, Foreign};
use super::{Run, failure};
use crate::{HostFlags, Toolchain};
use std::cell::OnceCell;
use std::rc::Rc;

/// The types and functions that a graph's C++ expects to find, as the generated programs have them.
const ENVIRONMENT: [&str; 2] =
    [include_str!("../../../loops/src/cpp/offlow_prelude.h"), include_str!("../../../loops/src/cpp/graph_code.h")];

impl Foreign {
    pub fn new(source: String, operands: Vec<Rc<Element>>) -> Self {
        Self { source, operands, library: OnceCell::new() }
    }

    pub fn run(&self, machine: &mut Machine) -> Run<()> {
        let library = match self.library.get() {
            Some(library) => library,
            None => {
                let source = ENVIRONMENT.concat() + &self.source;
                let library = Toolchain::default().host_library("tasklet", &source, HostFlags::Quick)?;
                self.library.get_or_init(|| library)
            }
        };
        let mut addresses = vec![];
        for operand in &self.operands {
            let (buffer, address) = machine.locate(operand)?;
            addresses.push(machine.memory.buffers[buffer].bytes.as_mut_ptr().wrapping_add(address));
        }
        // SAFETY: the source defines the function with this signature.
        let function = unsafe { library.get::<unsafe extern "C" fn(*const *mut u8)>(b"offlow_tasklet") };
        let function = function.map_err(|error| failure(error.to_string()))?;
        // SAFETY: each address lies in a live buffer. What the tasklet does from there, the caller has asked to run.
        unsafe { function(addresses.as_ptr()) };
        Ok(())
    }
}
