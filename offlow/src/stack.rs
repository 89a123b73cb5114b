//! Room for recursion.

use crate::{Diagnostic, Fault, Result};
use std::cell::Cell;

/// Pages that are never touched cost nothing.
const STACK_BYTES: usize = 256 << 20;

/// Runs `work` on a stack that is deep enough for any graph that can be read. Graphs and expressions are walked
/// recursively, and may nest deeper than an ordinary thread allows. Reading and compiling do this by themselves.
pub fn with_deep_stack<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    thread_local!(static IS_DEEP: Cell<bool> = const { Cell::new(false) });
    if IS_DEEP.get() {
        return work();
    }
    std::thread::scope(|scope| {
        let worker = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, || {
            IS_DEEP.set(true);
            work()
        });
        let worker = worker.map_err(|error| Diagnostic::new(Fault::Run, format!("cannot start a thread: {error}")))?;
        worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
