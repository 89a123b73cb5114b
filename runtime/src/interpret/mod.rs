//! The graph interpreter: the oracle for every pass and back end, so it shares no code with them.
//!
//! It resolves the graph's names and types once ([`prepare`]), and then runs it on one thread ([`machine`]), checking
//! every access. Device memory is memory like any other. Transients start as all ones, which is NaN or -1.

mod arithmetic;
mod capture;
mod foreign;
mod library;
mod machine;
mod memory;
mod prepare;
mod program;
mod transfer;

use crate::{Arguments, Arrays};
use machine::{Machine, Watch};
use offlow_core::{Diagnostic, Fault, Name, Result, Sdfg};

/// Choices that leave the results of a sound graph as they are.
#[derive(Clone, Copy, Debug, Default)]
pub struct InterpretOptions {
    /// Maps run from their last iteration to their first, which shows iterations that depend on each other.
    pub backward_maps: bool,
    /// Transients start as zeros, which shows results that depend on memory that nothing wrote.
    pub zeroed_transients: bool,
    /// The run fails once loops and jumps have repeated this often.
    pub repeat_limit: Option<u64>,
}

/// Runs a valid graph, and leaves its results in the arguments.
pub fn interpret(sdfg: &Sdfg, arguments: &mut Arguments) -> Result<()> {
    interpret_with(sdfg, arguments, InterpretOptions::default())
}

pub fn interpret_with(sdfg: &Sdfg, arguments: &mut Arguments, options: InterpretOptions) -> Result<()> {
    let mut machine = Machine::new(options);
    let program = prepare::program(sdfg, arguments, &mut machine)?;
    machine.run_program(&program).map_err(|fault| *fault)?;
    for (name, window) in program.outputs {
        if let Some(array) = arguments.get_mut(&name) {
            array.bytes_mut().copy_from_slice(machine.memory.bytes(window));
        }
    }
    Ok(())
}

/// Runs the graph until it first reaches the block or node with this guid, and returns the values of `names` there.
/// Those that have none yet are left out. `None` means that the run never gets there.
pub fn values_before(sdfg: &Sdfg, arguments: &Arguments, guid: &str, names: Vec<Name>) -> Result<Option<Arrays>> {
    let mut machine = Machine::new(InterpretOptions { zeroed_transients: true, ..InterpretOptions::default() });
    machine.watch = Some(Watch { guid: guid.into(), names, found: None });
    let program = prepare::program(sdfg, arguments, &mut machine)?;
    let ended = machine.run_program(&program);
    match machine.watch.and_then(|watch| watch.found) {
        None => ended.map(|()| None).map_err(|fault| *fault),
        found => Ok(found),
    }
}

/// The fault is boxed to keep the values that every step returns small.
type Run<T> = std::result::Result<T, Box<Diagnostic>>;

fn failure(message: impl Into<String>) -> Box<Diagnostic> {
    Box::new(Diagnostic::new(Fault::Run, message))
}
