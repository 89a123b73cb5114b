//! The OpenMP library that compiled programs have brought into the process, if any has.

use crate::system::Address;
use libloading::Library;
use std::ffi::c_int;
use std::sync::OnceLock;

/// `omp_pause_resource_all`.
static PAUSE: OnceLock<unsafe extern "C" fn(c_int) -> c_int> = OnceLock::new();
/// `GOMP_parallel`, which LLVM's library has too.
static IN_PARALLEL: OnceLock<Address> = OnceLock::new();

/// Takes note of the one that a program is linked with. The program must never be unloaded.
pub(crate) fn adopt(program: &Library) {
    // SAFETY: that is its type in `omp.h`.
    if let Ok(pause) = unsafe { program.get("omp_pause_resource_all") } {
        PAUSE.get_or_init(|| *pause);
        crate::fork::watch();
    }
    // SAFETY: only its address is kept.
    if let Ok(in_parallel) = unsafe { program.get::<unsafe extern "C" fn()>("GOMP_parallel") } {
        IN_PARALLEL.get_or_init(|| *in_parallel as Address);
    }
}

pub(crate) fn in_parallel() -> Option<Address> {
    IN_PARALLEL.get().copied()
}

/// Ends the calling thread's team, if it has one.
pub(crate) extern "C" fn dismiss_threads() {
    const SOFT: c_int = 1;
    // SAFETY: it does nothing inside a parallel region, and is allowed anywhere else.
    PAUSE.get().map(|pause| unsafe { pause(SOFT) });
}
