//! Runs compilers as child processes, which, unlike threads, can be stopped.

use offlow_core::{Diagnostic, Fault, Result};
use std::ffi::OsString;
use std::io::Read;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::mpsc::RecvTimeoutError;
use std::sync::{OnceLock, mpsc};
use std::time::{Duration, Instant};

pub(super) enum Failure {
    /// It could not be started, or was interrupted.
    NotRun(Diagnostic),
    TimedOut,
    /// With what the compiler said.
    Refused(String),
}

/// The `offlow` command, if this process knows where it is.
static COMMAND: OnceLock<Vec<OsString>> = OnceLock::new();

/// The process groups of running compilers, where a signal handler can read them. A free place holds 0.
static RUNNING: [AtomicI32; 256] = [const { AtomicI32::new(0) }; 256];

/// Gives the words that start the `offlow` command. Without one, NVRTC runs in a thread, which a timeout can only abandon.
pub fn set_command(words: Vec<OsString>) {
    let _ = COMMAND.set(words);
}

pub(super) fn command() -> Option<&'static [OsString]> {
    COMMAND.get().map(Vec::as_slice).filter(|words| words.first().is_some_and(|program| Path::new(program).is_file()))
}

/// From now on, an interrupt stops the compilers and ends the process with a message.
pub(super) fn stop_on_signals() {
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
        // SAFETY: the handler calls only functions that are safe in one. An ignored signal stays ignored.
        unsafe {
            if libc::signal(signal, stop as *const () as libc::sighandler_t) == libc::SIG_IGN {
                libc::signal(signal, libc::SIG_IGN);
            }
        }
    }
}

extern "C" fn stop(signal: libc::c_int) {
    const MESSAGE: &[u8] = b"\nerror: interrupted\n";
    RUNNING.iter().map(|group| group.load(Ordering::SeqCst)).filter(|&group| group != 0).for_each(kill);
    // SAFETY: all three are safe in a signal handler. Dying of the signal lets a calling shell stop too.
    unsafe {
        libc::write(libc::STDERR_FILENO, MESSAGE.as_ptr().cast(), MESSAGE.len());
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}

fn kill(group: i32) {
    // SAFETY: it touches no memory. The group's leader has not been reaped, so the number is still ours.
    unsafe { libc::kill(-group, libc::SIGKILL) };
}

/// Runs a compiler.
pub(super) fn run(words: &[OsString], timeout: Duration) -> Result<(), Failure> {
    match run_command(words, timeout).map_err(Failure::NotRun)? {
        None => Err(Failure::TimedOut),
        Some((status, _)) if status.success() => Ok(()),
        Some((status, log)) if log.trim().is_empty() => Err(Failure::Refused(status.to_string())),
        Some((_, log)) => Err(Failure::Refused(log)),
    }
}

/// Runs a program to its end, and returns its status with all that it printed.
///
/// After `timeout` it is stopped, along with all that it started, and the result is `None`. An interrupt stops it too.
pub fn run_command(words: &[OsString], timeout: Duration) -> Result<Option<(ExitStatus, String)>> {
    let fault = |error| Diagnostic::new(Fault::Missing, format!("cannot start `{}`: {error}", words[0].display()));
    let start = || {
        let (reader, writer) = std::io::pipe()?;
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer).process_group(0);
        command.spawn().map(|child| (child, reader))
    };
    let (mut child, mut pipe) = start().map_err(fault)?;
    let group = child.id() as i32;
    let place =
        RUNNING.iter().find(|place| place.compare_exchange(0, group, Ordering::SeqCst, Ordering::SeqCst).is_ok());
    let log = within(timeout, move || {
        let mut log = vec![];
        let _ = pipe.read_to_end(&mut log);
        String::from_utf8_lossy(&log).into_owned()
    });
    if !matches!(log, Ok(Some(_))) {
        kill(group);
    }
    place.inspect(|place| place.store(0, Ordering::SeqCst));
    let status = child.wait().map_err(fault)?;
    Ok(log?.map(|log| (status, log)))
}

/// The result of `work`, unless it takes too long or is interrupted, in which case its thread is left to finish alone.
pub(super) fn within<T: Send + 'static>(
    timeout: Duration,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<Option<T>> {
    // As much as a compiler gets as a process's main thread, and more.
    const STACK_BYTES: usize = 64 << 20;
    const BETWEEN_CHECKS: Duration = Duration::from_millis(50);
    let ((sender, receiver), started) = (mpsc::channel(), Instant::now());
    let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(move || sender.send(work()));
    thread.map_err(|error| Diagnostic::new(Fault::Run, format!("cannot start a thread: {error}")))?;
    loop {
        match receiver.recv_timeout(timeout.saturating_sub(started.elapsed()).min(BETWEEN_CHECKS)) {
            Err(RecvTimeoutError::Timeout) if started.elapsed() < timeout => crate::check_interrupt()?,
            outcome => return Ok(outcome.ok()),
        }
    }
}
