//! What is being done just now, for a caller that shows progress.

use std::sync::{Mutex, PoisonError};

static STAGE: Mutex<String> = Mutex::new(String::new());

/// Says what is starting, as in `compiling model.cu`.
pub fn announce(stage: impl Into<String>) {
    *STAGE.lock().unwrap_or_else(PoisonError::into_inner) = stage.into();
}

/// What was last begun, by any thread. It is empty at first.
pub fn current_stage() -> String {
    STAGE.lock().unwrap_or_else(PoisonError::into_inner).clone()
}
