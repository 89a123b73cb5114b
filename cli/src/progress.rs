//! A line on the terminal that says what is being done, once that has taken a second.

use indicatif::{ProgressBar, ProgressState, ProgressStyle};
use std::fmt::Write;
use std::sync::OnceLock;
use std::time::Duration;

const PATIENCE: Duration = Duration::from_secs(1);
const TICK: Duration = Duration::from_millis(100);

static LINE: OnceLock<ProgressBar> = OnceLock::new();

/// Shows progress until [`finish`], if standard error is a terminal.
pub fn start() {
    let stage = |state: &ProgressState, line: &mut dyn Write| {
        let stage = offlow::shell::current_stage();
        if state.elapsed() >= PATIENCE && !stage.is_empty() {
            // With the seconds, it fits 80 columns.
            let _ = write!(line, "{:5.1} s  {stage:.68}", state.elapsed().as_secs_f64());
        }
    };
    let style = ProgressStyle::with_template("{stage}").expect("the template is well formed").with_key("stage", stage);
    let line = ProgressBar::no_length().with_style(style);
    if !line.is_hidden() {
        LINE.get_or_init(|| line).enable_steady_tick(TICK);
    }
}

/// Keeps the line off the terminal while `print` runs.
pub fn hidden<T>(print: impl FnOnce() -> T) -> T {
    match LINE.get() {
        Some(line) => line.suspend(print),
        None => print(),
    }
}

pub fn finish() {
    LINE.get().inspect(|line| line.finish_and_clear());
}
