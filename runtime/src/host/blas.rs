//! Finds the system's tuned BLAS, if it has one.

use crate::system::{Address, Loaded, variable};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

/// The reference `libblas.so.3` is left out, being slower than `matrixmultiply`.
pub const TUNED_BLAS: [&str; 7] = [
    "libopenblas.so.0",
    "libmkl_rt.so.3",
    "libmkl_rt.so.2",
    "libmkl_rt.so",
    "libblis.so.4",
    "libflexiblas.so.3",
    "libnvpl_blas_lp64_gomp.so.0",
];

static SYSTEM: LazyLock<Option<(PathBuf, Loaded)>> = LazyLock::new(|| {
    let names = variable("OFFLOW_BLAS").map_or_else(|| TUNED_BLAS.map(PathBuf::from).into(), |name| vec![name.into()]);
    names.into_iter().find_map(|name| Loaded::open(&name).ok().map(|library| (name, library)))
});

/// The library that multiplies matrices on the host, if it is not offlow's own.
pub fn system_blas() -> Option<&'static Path> {
    SYSTEM.as_ref().map(|(name, _)| name.as_path())
}

pub(crate) fn function(name: &str) -> Option<Address> {
    SYSTEM.as_ref()?.1.address(name).ok()
}

/// Clears the cores for a product of so many terms. OpenMP's idle threads spin for milliseconds, and would halve the speed
/// of a library that has threads of its own. OpenBLAS is called on OpenMP's instead.
pub(crate) fn make_way(terms: f64) {
    /// A smaller product is over in the time that new threads take to start.
    const FEWEST_TERMS: f64 = 2e8;
    let shares_threads = || function("omp_get_num_threads").or_else(|| function("openblas_get_parallel")).is_some();
    if terms >= FEWEST_TERMS && !shares_threads() {
        super::openmp::dismiss_threads();
    }
}
