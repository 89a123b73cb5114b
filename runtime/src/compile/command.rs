//! Lets a process stand for the `offlow` command.

use super::{nvrtc, process};
use std::ffi::OsString;

/// Makes this process the `offlow` command. Call it first in `main`, with the arguments, of which the first is its name.
///
/// If the process was started to run NVRTC, this does so and exits. Otherwise, kernels will be compiled by further
/// copies of this executable, and an interrupt will stop them and end the process with a message.
pub fn act_as_command(arguments: &[OsString]) {
    if arguments.get(1).is_some_and(|verb| verb == nvrtc::VERB) {
        std::process::exit(nvrtc::serve(&arguments[2..]));
    }
    if let Ok(path) = std::env::current_exe() {
        process::set_command(vec![path.into()]);
    }
    process::stop_on_signals();
}
