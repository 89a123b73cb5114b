//! Streams and events, and the order of one program's calls.
//!
//! Calls share the program's memory, so each must follow the one before, on whatever stream that was. A handle cannot tell
//! whether the stream is the same: it may have been destroyed and reused, and the per-thread stream has one handle for all
//! threads. So a call ends by recording an event, and the next has its stream wait for that. The host never waits.
//!
//! Every function here requires a current context.

use super::api::{self, NOT_READY, Status};
use super::driver::{check, driver};
use crate::interrupt;
use offlow_core::Result;
use std::ffi::c_uint;
use std::ptr::null_mut;
use std::time::{Duration, Instant};

/// The handle that means another stream on each thread.
pub const PER_THREAD: usize = 2;
const NON_BLOCKING: c_uint = 1;
const UNTIMED: c_uint = 2;
/// In a capture, makes a wait or a record a node of the graph, which then orders its replays with work outside it.
const EXTERNAL: c_uint = 1;

/// Whoever owns an [`Event`] or an [`OwnStream`] drops it while its context is current.
pub struct Event(usize);

impl Event {
    pub fn new() -> Result<Self> {
        Self::with(UNTIMED)
    }

    pub fn timed() -> Result<Self> {
        Self::with(0)
    }

    fn with(flags: c_uint) -> Result<Self> {
        let mut event = 0;
        // SAFETY: the driver writes one handle.
        unsafe { driver!(cuEventCreate(&mut event, flags), "making an event")? };
        Ok(Self(event))
    }

    /// Marks all that is on the stream by now.
    pub unsafe fn record(&self, stream: usize) -> Result<()> {
        // SAFETY: the caller vouches for the stream.
        unsafe { self.record_with(stream, 0) }
    }

    /// Makes later work on the stream wait for what was last marked.
    pub unsafe fn precede(&self, stream: usize) -> Result<()> {
        // SAFETY: the caller vouches for the stream.
        unsafe { self.precede_with(stream, 0) }
    }

    unsafe fn record_with(&self, stream: usize, flags: c_uint) -> Result<()> {
        // SAFETY: the caller vouches for the stream.
        unsafe { driver!(cuEventRecordWithFlags(self.0, stream, flags), "work on the GPU") }
    }

    unsafe fn precede_with(&self, stream: usize, flags: c_uint) -> Result<()> {
        // SAFETY: the caller vouches for the stream.
        unsafe { driver!(cuStreamWaitEvent(stream, self.0, flags), "work on the GPU") }
    }

    pub fn wait(&self) -> Result<()> {
        // SAFETY: the event is alive.
        unsafe { wait(self.0, api::cuEventQuery, api::cuEventSynchronize) }
    }

    /// Both must be timed, and finished.
    pub fn seconds_since(&self, start: &Self) -> Result<f64> {
        let mut milliseconds = 0.0;
        // SAFETY: both events are alive, and the driver writes one number.
        unsafe { driver!(cuEventElapsedTime(&mut milliseconds, start.0, self.0), "timing work on the GPU")? };
        Ok(f64::from(milliseconds) / 1e3)
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: it is not used again.
        unsafe { api::cuEventDestroy_v2(self.0) };
    }
}

/// A stream that is ordered with no other.
pub struct OwnStream(pub usize);

impl OwnStream {
    pub fn new() -> Result<Self> {
        let mut stream = 0;
        // SAFETY: the driver writes one handle.
        unsafe { driver!(cuStreamCreate(&mut stream, NON_BLOCKING), "making a stream")? };
        Ok(Self(stream))
    }
}

impl Drop for OwnStream {
    fn drop(&mut self) {
        // SAFETY: it is not used again, and the driver finishes its work first.
        unsafe { api::cuStreamDestroy_v2(self.0) };
    }
}

pub unsafe fn wait_for(stream: usize) -> Result<()> {
    // SAFETY: the caller vouches for the stream.
    unsafe { wait(stream, api::cuStreamQuery, api::cuStreamSynchronize) }
}

/// The driver spins as it waits, and heeds no signal. A call that can be interrupted does the spinning itself.
unsafe fn wait(handle: usize, query: unsafe fn(usize) -> Status, block: unsafe fn(usize) -> Status) -> Result<()> {
    /// Asking without a pause would keep other threads out of the driver.
    const LONGEST_PAUSE: Duration = Duration::from_micros(10);
    let started = Instant::now();
    loop {
        // SAFETY: the caller vouches for the handle.
        match unsafe { if interrupt::is_heeded() { query(handle) } else { block(handle) } } {
            NOT_READY => interrupt::check()?,
            status => return check(status, "work on the GPU"),
        }
        let waited = started.elapsed();
        while started.elapsed() < waited + (waited / 16).min(LONGEST_PAUSE) {
            std::hint::spin_loop();
        }
    }
}

/// Where the present call queues its work.
pub struct Queue {
    pub stream: usize,
    /// The number of the CUDA graph capture that the stream is in.
    capture: Option<u64>,
    /// Whether this call has been put after the earlier ones.
    has_joined: bool,
    /// The end of the last call, or of the last replay of one.
    finished: Event,
    /// The end of the last call that was captured, with its capture. Branches of one graph are ordered by it.
    captured: (Event, Option<u64>),
}

impl Queue {
    pub fn new() -> Result<Self> {
        Ok(Self {
            stream: 0,
            capture: None,
            has_joined: false,
            finished: Event::new()?,
            captured: (Event::new()?, None),
        })
    }

    pub fn is_capturing(&self) -> bool {
        self.capture.is_some()
    }

    /// The stream must last until [`Self::end`].
    pub unsafe fn begin(&mut self, stream: usize) -> Result<()> {
        let (mut status, mut number) = (0, 0);
        // The legacy default stream cannot be captured.
        if stream >= PER_THREAD {
            // SAFETY: the caller vouches for the stream, and the driver writes nothing through a null pointer.
            unsafe {
                let asked = api::cuStreamGetCaptureInfo_v2(
                    stream,
                    &mut status,
                    &mut number,
                    null_mut(),
                    null_mut(),
                    null_mut(),
                );
                check(asked, "using the caller's stream")?;
            }
        }
        (self.stream, self.capture, self.has_joined) = (stream, (status != 0).then_some(number), false);
        Ok(())
    }

    /// Puts the rest of this call after the earlier ones. A call that shares nothing with them need not.
    pub fn join(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.has_joined, true) {
            return Ok(());
        }
        // SAFETY: the caller of `begin` vouched for the stream.
        unsafe {
            match self.capture {
                None => self.finished.precede(self.stream),
                same if same == self.captured.1 => self.captured.0.precede(self.stream),
                Some(_) => self.finished.precede_with(self.stream, EXTERNAL),
            }
        }
    }

    /// Leaves a mark for the next call, unless the host has waited for this one. Later work goes to the default stream.
    pub fn end(&mut self, was_waited_for: bool) -> Result<()> {
        let (stream, capture) = (std::mem::take(&mut self.stream), self.capture.take());
        if !std::mem::take(&mut self.has_joined) || was_waited_for {
            return Ok(());
        }
        // SAFETY: the caller of `begin` vouched for the stream.
        unsafe {
            if capture.is_none() {
                return self.finished.record(stream);
            }
            self.captured.1 = capture;
            self.finished.record_with(stream, EXTERNAL)?;
            self.captured.0.record(stream)
        }
    }
}
