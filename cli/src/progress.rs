//! A line on the terminal that says what is being done, once that has taken a second.

use std::io::{IsTerminal, Write};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

const PATIENCE: Duration = Duration::from_secs(1);
const TICK: Duration = Duration::from_millis(100);
const ERASE: &str = "\r\x1b[K";

/// Whether the line is on the screen. Whoever holds this may write to the terminal.
static SHOWN: Mutex<bool> = Mutex::new(false);

/// Shows progress for the rest of the process's life, if standard error is a terminal.
pub fn start() {
    if !std::io::stderr().is_terminal() || std::env::var_os("TERM").is_some_and(|kind| kind == "dumb") {
        return;
    }
    let started = Instant::now();
    std::thread::spawn(move || {
        std::thread::sleep(PATIENCE);
        loop {
            let stage = offlow::current_stage();
            if !stage.is_empty() {
                let mut shown = SHOWN.lock().unwrap_or_else(PoisonError::into_inner);
                *shown =
                    write!(std::io::stderr(), "{ERASE}{:5.1} s  {stage:.68}", started.elapsed().as_secs_f64()).is_ok();
            }
            std::thread::sleep(TICK);
        }
    });
}

/// Erases the line, and keeps it away for as long as the guard lives.
pub fn hide() -> MutexGuard<'static, bool> {
    let mut shown = SHOWN.lock().unwrap_or_else(PoisonError::into_inner);
    if std::mem::take(&mut *shown) {
        let _ = write!(std::io::stderr(), "{ERASE}");
    }
    shown
}
