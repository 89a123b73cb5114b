//! Lets Ctrl-C stop a call.
//!
//! Python's own handler only notes the signal, for when the call has returned. So ours stands in front of it, and asks the
//! call to stop. That is right only where `KeyboardInterrupt` will follow: on the main thread, under Python's default handler.

use offlow::Interrupt;
use pyo3::prelude::*;
use std::cell::OnceCell;
use std::ffi::c_int;
use std::sync::OnceLock;

static INTERRUPT: Interrupt = Interrupt::new();
static PYTHONS_HANDLER: OnceLock<libc::sighandler_t> = OnceLock::new();

extern "C" fn on_signal(signal: c_int) {
    if let Some(&handler) = PYTHONS_HANDLER.get() {
        // SAFETY: `stand_in_front` took it from a handler of this type.
        unsafe { std::mem::transmute::<libc::sighandler_t, extern "C" fn(c_int)>(handler)(signal) };
    }
    INTERRUPT.request();
}

/// Does the work while other Python threads run. If Ctrl-C stopped it, `KeyboardInterrupt` is raised.
pub fn stoppable<T: Send>(py: Python<'_>, work: impl FnOnce() -> offlow::Result<T> + Send) -> PyResult<T> {
    let outcome = if is_main_thread(py)? && stand_in_front(py)? {
        INTERRUPT.withdraw();
        py.check_signals()?;
        py.detach(|| INTERRUPT.heed(work))
    } else {
        py.detach(work)
    };
    outcome.map_err(|fault| py.check_signals().err().unwrap_or_else(|| crate::raised(py, fault)))
}

/// As [`stoppable`], for a call that a callback may stop on any thread.
pub fn with_callbacks<T: Send>(py: Python<'_>, work: impl FnOnce() -> offlow::Result<T> + Send) -> PyResult<T> {
    thread_local!(static OWN: &'static Interrupt = Box::leak(Box::default()));
    if is_main_thread(py)? && stand_in_front(py)? {
        return stoppable(py, work);
    }
    let own = OWN.with(|own| *own);
    own.withdraw();
    py.detach(|| own.heed(work)).map_err(|fault| crate::raised(py, fault))
}

fn is_main_thread(py: Python<'_>) -> PyResult<bool> {
    thread_local!(static IS_MAIN: OnceCell<bool> = const { OnceCell::new() });
    if let Some(known) = IS_MAIN.with(|known| known.get().copied()) {
        return Ok(known);
    }
    let threading = py.import("threading")?;
    let is_main = threading.call_method0("main_thread")?.getattr("ident")?.eq(threading.call_method0("get_ident")?)?;
    Ok(IS_MAIN.with(|known| *known.get_or_init(|| is_main)))
}

/// Whether our handler is in place, or could be put there. Each `signal.signal` takes it away again.
fn stand_in_front(py: Python<'_>) -> PyResult<bool> {
    let ours = on_signal as *const () as libc::sighandler_t;
    // SAFETY: zeros are a valid action, and the system only writes it.
    let mut action = unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGINT, std::ptr::null(), &mut action);
        action
    };
    let present = action.sa_sigaction;
    if present == ours || [libc::SIG_DFL, libc::SIG_IGN].contains(&present) || action.sa_flags & libc::SA_SIGINFO != 0 {
        return Ok(present == ours);
    }
    let signal = py.import("_signal")?;
    let raises = signal.call_method1("getsignal", (libc::SIGINT,))?.is(signal.getattr("default_int_handler")?);
    // Another library's handler may lead back to ours.
    if !raises || *PYTHONS_HANDLER.get_or_init(|| present) != present {
        return Ok(false);
    }
    action.sa_sigaction = ours;
    // SAFETY: our handler calls Python's, and stores to an atomic.
    Ok(unsafe { libc::sigaction(libc::SIGINT, &action, std::ptr::null_mut()) } == 0)
}
