//! Which GPU a program is optimised for.

use crate::{CompileOptions, Diagnostic, Fault, Gpu, Result};
use offlow_loops::Machine;
use offlow_runtime::Backend;

/// For code that runs here.
pub(crate) fn of_backend(backend: &Backend, options: &CompileOptions) -> Result<Machine> {
    if let Backend::Cuda(gpu) = backend { queried(gpu) } else { named(options) }
}

/// For code that is tuned for one GPU, but may be taken to any.
pub(crate) fn portable(options: &CompileOptions) -> Result<Machine> {
    Ok(named(options)?.portable())
}

fn named(options: &CompileOptions) -> Result<Machine> {
    options.architecture.as_deref().map_or(Ok(Machine::default()), of_architecture)
}

fn of_architecture(name: &str) -> Result<Machine> {
    let unknown =
        || Diagnostic::new(Fault::Option, format!("`{name}` is no architecture")).help("write it like `sm_90`");
    Machine::of_architecture(name).ok_or_else(unknown)
}

fn queried(gpu: &Gpu) -> Result<Machine> {
    Ok(Machine {
        multiprocessors: gpu.multiprocessors,
        resident_threads: gpu.resident_threads / gpu.multiprocessors,
        shared_in_multiprocessor: gpu.shared_bytes[0],
        shared_in_block: gpu.shared_bytes[1],
        cache_bytes: gpu.cache_bytes.into(),
        ..of_architecture(&gpu.arch)?.with_peak_bandwidth(gpu.peak_gb_per_s)
    })
}
