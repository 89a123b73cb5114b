//! Work that runs off the drawing thread.

use offlow_core::{Diagnostic, Fault, Result};
use std::sync::mpsc::{Receiver, TryRecvError, channel};

/// At most one piece of work. Starting another gives up the result of the first.
pub(super) struct Job<T>(Option<(String, Receiver<Result<T>>)>);

impl<T> Default for Job<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T: Send + 'static> Job<T> {
    /// `activity` is shown to the user meanwhile.
    pub fn start(
        ctx: &egui::Context,
        activity: impl Into<String>,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Self {
        let ((sender, receiver), ctx) = (channel(), ctx.clone());
        // If the thread cannot start, the sender is dropped, and `finished` reports that.
        _ = std::thread::Builder::new().spawn(move || {
            _ = sender.send(offlow::with_deep_stack(work));
            ctx.request_repaint();
        });
        Self(Some((activity.into(), receiver)))
    }

    pub fn activity(&self) -> Option<&str> {
        self.0.as_ref().map(|(activity, _)| &**activity)
    }

    /// The result, once.
    pub fn finished(&mut self) -> Option<Result<T>> {
        let (activity, receiver) = self.0.as_ref()?;
        let result = match receiver.try_recv() {
            Ok(result) => result,
            Err(TryRecvError::Empty) => return None,
            Err(TryRecvError::Disconnected) => Err(Diagnostic::new(Fault::Internal, format!("{activity} failed"))),
        };
        self.0 = None;
        Some(result)
    }
}
