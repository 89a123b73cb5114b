//! What the whole crate needs of the system: addresses, the environment, shared libraries, and words for faults.

use libloading::os::unix::Library;
use offlow_core::{Diagnostic, Fault, Result};
use std::path::Path;

/// Of a byte on either side.
pub type Address = usize;

/// A shared library that is never unloaded, so that its functions can be kept.
pub(crate) struct Loaded(Library);

impl Loaded {
    pub fn open(path: &Path) -> Result<Self> {
        Self::with(path, 0)
    }

    pub fn with(path: &Path, flags: libc::c_int) -> Result<Self> {
        // SAFETY: only libraries of numerical routines are opened, whose initialisers ask nothing of the caller.
        let library = unsafe { Library::open(Some(path), libc::RTLD_LAZY | libc::RTLD_NODELETE | flags) };
        library.map(Self).map_err(|error| Diagnostic::new(Fault::Missing, format!("cannot load {}", reason(&error))))
    }

    /// Of a function, for code that knows its type.
    pub fn address(&self, name: &str) -> Result<Address> {
        // SAFETY: any symbol is an address, and it is not called here.
        unsafe { self.function::<*const ()>(name) }.map(|address| address as Address)
    }

    /// # Safety
    /// `F` must be the type of a pointer to that function.
    pub unsafe fn function<F: Copy>(&self, name: &str) -> Result<F> {
        // SAFETY: the caller vouches for the type.
        let symbol = unsafe { self.0.get::<F>(name) };
        symbol.map(|symbol| *symbol).map_err(|error| Diagnostic::new(Fault::Missing, reason(&error)))
    }
}

/// What the dynamic loader said.
pub(crate) fn reason(error: &libloading::Error) -> String {
    std::error::Error::source(error).map_or_else(|| error.to_string(), ToString::to_string)
}

/// An environment variable that is set and not empty.
pub(crate) fn variable(name: &str) -> Option<std::ffi::OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

pub(crate) fn io_fault(verb: &str, path: &Path, error: &std::io::Error) -> Diagnostic {
    Diagnostic::new(Fault::Io, format!("cannot {verb} `{}`: {error}", path.display()))
}

pub(crate) fn run_fault(message: impl Into<String>) -> Diagnostic {
    Diagnostic::new(Fault::Run, message)
}

/// As in `1.5 GB`.
pub fn readable_bytes(bytes: u64) -> String {
    let units = [("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)];
    let unit = units.into_iter().find(|(_, size)| bytes as f64 >= *size);
    unit.map_or_else(|| format!("{bytes} B"), |(name, size)| format!("{:.1} {name}", bytes as f64 / size))
}
