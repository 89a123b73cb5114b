//! Calls of one function take turns, because they share temporary memory.

use crate::ctrl_c::stoppable;
use offlow::{CompileOptions, Diagnostic, Fault, Function, Graph, Result};
use parking_lot::{Mutex, MutexGuard};
use pyo3::prelude::*;
use std::sync::Arc;
use std::time::Duration;

const BETWEEN_CHECKS: Duration = Duration::from_millis(50);

pub struct Turns {
    /// With the [`offlow::shell::fork_count`] of its process. The outer lock is taken only under Python's, so never during a fork.
    function: std::sync::Mutex<(Arc<Mutex<Function>>, u32)>,
    pub graph: Graph,
    pub options: CompileOptions,
    pub keeps_state: bool,
}

/// The right to wait for a turn.
pub struct Ticket(Arc<Mutex<Function>>);

impl Turns {
    pub fn new(function: Function, graph: Graph, options: CompileOptions) -> Self {
        let (keeps_state, options) = (function.keeps_state(), CompileOptions { target: function.target(), ..options });
        Self { function: (Arc::new(function.into()), offlow::shell::fork_count()).into(), graph, options, keeps_state }
    }

    /// A forked child lacks the thread whose turn it was, and what that thread left is half done. It starts afresh.
    pub fn ticket(&self, _: Python<'_>) -> Result<Ticket> {
        let (function, process) = &mut *self.function.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
        if *process != offlow::shell::fork_count() && function.is_locked() {
            std::mem::forget(std::mem::replace(function, Arc::new(self.afresh()?.into())));
        }
        *process = offlow::shell::fork_count();
        Ok(Ticket(function.clone()))
    }

    fn afresh(&self) -> Result<Function> {
        if self.keeps_state {
            let message = "this process was forked during a call, so the function's state is half written";
            return Err(Diagnostic::new(Fault::Run, message).help("compile the graph again in this process"));
        }
        self.graph.function(&self.options)
    }
}

impl Ticket {
    /// Python's lock must not be held.
    pub fn wait(&self) -> Result<MutexGuard<'_, Function>> {
        loop {
            if let Some(function) = self.0.try_lock_for(BETWEEN_CHECKS) {
                return Ok(function);
            }
            offlow::shell::check_interrupt()?;
        }
    }

    /// For work too short to be worth letting other threads run, unless it has to wait.
    pub fn briefly<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut Function) -> Result<T> + Send,
    ) -> PyResult<T> {
        let Some(mut function) = self.0.try_lock() else { return stoppable(py, || work(&mut *self.wait()?)) };
        let outcome = work(&mut function);
        drop(function);
        outcome.map_err(|fault| crate::raised(py, fault))
    }
}
