//! Keeps a forked child usable. It has only the thread that forked, and no GPU.

use crate::host::openmp::dismiss_threads;
use std::sync::Once;
use std::sync::atomic::{AtomicU32, Ordering};

static FORKS: AtomicU32 = AtomicU32::new(0);

/// A number that differs in each child that is forked after this call. It costs far less than the process's id.
pub fn fork_count() -> u32 {
    watch();
    FORKS.load(Ordering::Relaxed)
}

/// GNU's OpenMP keeps a team of threads for each thread that calls it, and a child would wait for that team for ever. So the
/// team is dismissed before each fork. Both processes make a new one when they need it.
pub(crate) fn watch() {
    extern "C" fn in_child() {
        FORKS.fetch_add(1, Ordering::Relaxed);
    }
    static WATCHING: Once = Once::new();
    // SAFETY: the child's handler touches only an atomic.
    WATCHING.call_once(|| _ = unsafe { libc::pthread_atfork(Some(dismiss_threads), None, Some(in_child)) });
}
