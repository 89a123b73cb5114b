//! Work on several threads.

use std::thread::{Scope, ScopedJoinHandle};

pub(crate) fn cores() -> usize {
    static CORES: std::sync::LazyLock<usize> =
        std::sync::LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    *CORES
}

/// Gives each item a thread; the first gets this one.
pub(crate) fn map_in_parallel<T: Send, R: Send>(
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> R + Sync,
) -> Vec<R> {
    let (mut items, work) = (items.into_iter(), &work);
    let first = items.next();
    std::thread::scope(|scope| {
        let others: Vec<_> = items.map(|item| spawn(scope, move || work(item))).collect();
        first.map(work).into_iter().chain(others.into_iter().map(joined)).collect()
    })
}

/// A thread that is interrupted along with this one.
pub(crate) fn spawn<'scope, T: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    work: impl FnOnce() -> T + Send + 'scope,
) -> ScopedJoinHandle<'scope, T> {
    let interrupt = crate::interrupt::heeded();
    scope.spawn(move || interrupt.heed(work))
}

pub(crate) fn joined<T>(thread: ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
