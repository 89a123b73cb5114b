//! Stops a call from a signal handler. Compilers are killed, generated code returns early, and waits for the GPU end.

use offlow_core::{Diagnostic, Fault, Result};
use std::cell::Cell;
use std::sync::atomic::{AtomicI32, Ordering};

/// What generated code polls. It is not zero once the work is to stop.
#[derive(Default)]
#[repr(transparent)]
pub struct Interrupt(AtomicI32);

static NEVER: Interrupt = Interrupt::new();

thread_local!(static HEEDED: Cell<&'static Interrupt> = const { Cell::new(&NEVER) });

impl Interrupt {
    pub const fn new() -> Self {
        Self(AtomicI32::new(0))
    }

    /// Safe in a signal handler.
    pub fn request(&self) {
        self.0.store(1, Ordering::SeqCst);
    }

    pub fn withdraw(&self) {
        self.0.store(0, Ordering::SeqCst);
    }

    /// Compiles and calls within `work` fail soon after a request. Such a call leaves its arrays partly written, and work
    /// that the GPU has been given goes on to its end.
    pub fn heed<T>(&'static self, work: impl FnOnce() -> T) -> T {
        let outer = HEEDED.replace(self);
        let outcome = work();
        HEEDED.set(outer);
        outcome
    }
}

/// What this thread heeds.
pub(crate) fn heeded() -> &'static Interrupt {
    HEEDED.get()
}

pub(crate) fn is_heeded() -> bool {
    !std::ptr::eq(heeded(), &NEVER)
}

/// Fails if this thread's work is to stop.
pub fn check() -> Result<()> {
    match heeded().0.load(Ordering::SeqCst) {
        0 => Ok(()),
        _ => Err(Diagnostic::new(Fault::Run, "the call was interrupted")),
    }
}

/// For a callback that fails: asks the call that this thread is in to stop, if that heeds anything.
pub fn stop_this_call() {
    if is_heeded() {
        heeded().request();
    }
}
