//! Copies between host and GPU.
//!
//! The driver copies ordinary memory at a tenth of the bus's speed. So a large copy is cut into pieces, which several
//! threads move through pinned buffers: while one fills its buffer, another's is on the bus.
//!
//! Each `unsafe` function requires a current context, and rows that lie in the memory of each side.

use super::api;
use super::driver::{Context, driver, pointer_attribute};
use super::streams::{Event, OwnStream, PER_THREAD};
use crate::parallel::{cores, map_in_parallel};
use crate::processor::Rows;
use crate::system::Address;
use cudarc::driver::sys::{self, CUmemorytype};
use offlow_core::Result;
use std::ptr::{copy_nonoverlapping, null_mut};

const PIECE_BYTES: usize = 2 << 20;
const MOST_LANES: usize = 8;
/// The driver takes an upload this small straight into its queue.
const SMALL_BYTES: usize = 64 << 10;
const MOST_PITCH: usize = i32::MAX as usize;

/// A pinned buffer, and an event that marks the end of its last use by the GPU.
struct Lane {
    buffer: Address,
    event: Event,
}

/// It is dropped while its context is current and the GPU is idle.
#[derive(Default)]
pub(super) struct Staging {
    lanes: Vec<Lane>,
    /// Stands in for the caller's per-thread stream, which other threads have no name for.
    proxy: Option<(OwnStream, Event)>,
}

impl Staging {
    pub unsafe fn copy(&mut self, context: Context, stream: usize, rows: Rows, upload: bool) -> Result<()> {
        let bytes = rows.width * rows.count;
        // SAFETY: the caller vouches for the rows, and each piece is a part of them that fits a lane.
        unsafe {
            // The driver has read ordinary memory by the time that it returns, but not pinned memory.
            if is_pinned(rows.host) {
                enqueue(stream, rows, upload)?;
                // No interrupt may leave the GPU at work on the caller's memory.
                return driver!(cuStreamSynchronize(stream), "work on the GPU");
            } else if upload && bytes <= SMALL_BYTES && rows.count == 1 {
                return enqueue(stream, rows, upload);
            }
            let pieces = pieces(rows);
            let threads = pieces.len().min(cores()).min(MOST_LANES);
            while self.lanes.len() < threads {
                self.lanes.push(Lane::new()?);
            }
            let lanes = &self.lanes[..threads];
            if threads == 1 || stream != PER_THREAD {
                return share_out(context, lanes, stream, &pieces, upload);
            }
            let (proxy, fence) = match &mut self.proxy {
                Some(known) => known,
                absent => absent.insert((OwnStream::new()?, Event::new()?)),
            };
            fence.record(stream)?;
            fence.precede(proxy.0)?;
            let moved = share_out(context, lanes, proxy.0, &pieces, upload);
            fence.record(proxy.0)?;
            fence.precede(stream).and(moved)
        }
    }
}

/// Gives each lane a thread; the first gets this one.
unsafe fn share_out(context: Context, lanes: &[Lane], stream: usize, pieces: &[Rows], upload: bool) -> Result<()> {
    let moved = map_in_parallel(lanes.iter().enumerate(), |(thread, lane)| {
        let _entered = context.enter()?;
        let mut own = pieces.iter().skip(thread).step_by(lanes.len());
        // SAFETY: the caller vouches for the pieces.
        own.try_for_each(|&piece| unsafe { lane.copy(stream, piece, upload) })
    });
    moved.into_iter().collect()
}

impl Lane {
    unsafe fn new() -> Result<Self> {
        let (mut buffer, event) = (0, Event::new()?);
        // SAFETY: the driver writes one address.
        unsafe { driver!(cuMemHostAlloc(&mut buffer, PIECE_BYTES, 0), "pinning host memory")? };
        Ok(Self { buffer, event })
    }

    unsafe fn copy(&self, stream: usize, piece: Rows, upload: bool) -> Result<()> {
        let bytes = piece.width * piece.count;
        // SAFETY: the piece fits the buffer, which the host touches only after the GPU has done with it.
        unsafe {
            if upload {
                self.event.wait()?;
                copy_nonoverlapping(piece.host as *const u8, self.buffer as *mut u8, bytes);
            }
            enqueue(stream, Rows { host: self.buffer, ..piece }, upload)?;
            self.event.record(stream)?;
            if !upload {
                self.event.wait()?;
                copy_nonoverlapping(self.buffer as *const u8, piece.host as *mut u8, bytes);
            }
        }
        Ok(())
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        // SAFETY: the lane owns it.
        unsafe { api::cuMemFreeHost(self.buffer) };
    }
}

/// Parts that each fit a lane: several whole rows, or a stretch of one.
fn pieces(rows: Rows) -> Vec<Rows> {
    let together = (PIECE_BYTES / rows.width).max(1);
    let starts = (0..rows.count)
        .step_by(together)
        .flat_map(|row| (0..rows.width).step_by(PIECE_BYTES).map(move |byte| (row, byte)));
    let piece = |(row, byte): (usize, usize)| Rows {
        device: rows.device + row * rows.pitch + byte,
        host: rows.host + row * rows.width + byte,
        width: PIECE_BYTES.min(rows.width - byte),
        count: together.min(rows.count - row),
        pitch: rows.pitch,
    };
    starts.map(piece).collect()
}

/// Whether the driver knows this host memory.
fn is_pinned(address: Address) -> bool {
    pointer_attribute(sys::CUpointer_attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address).is_some_and(|kind| kind != 0)
}

unsafe fn enqueue(stream: usize, rows: Rows, upload: bool) -> Result<()> {
    let Rows { device, host, width, count, pitch } = rows;
    if count == 1 || pitch > MOST_PITCH {
        // SAFETY: the caller vouches for the rows.
        return (0..count).try_for_each(|row| unsafe {
            let (device, host) = (device + row * pitch, host + row * width);
            match upload {
                true => driver!(cuMemcpyHtoDAsync_v2(device, host, width, stream), "a copy to the GPU"),
                false => driver!(cuMemcpyDtoHAsync_v2(host, device, width, stream), "a copy from the GPU"),
            }
        });
    }
    let (on_host, on_device) = ((CUmemorytype::CU_MEMORYTYPE_HOST, width), (CUmemorytype::CU_MEMORYTYPE_DEVICE, pitch));
    let (from, to) = if upload { (on_host, on_device) } else { (on_device, on_host) };
    // Of each side's addresses, the driver reads the one that its memory type names.
    let copy = sys::CUDA_MEMCPY2D {
        srcXInBytes: 0,
        srcY: 0,
        srcMemoryType: from.0,
        srcHost: host as _,
        srcDevice: device as _,
        srcArray: null_mut(),
        srcPitch: from.1,
        dstXInBytes: 0,
        dstY: 0,
        dstMemoryType: to.0,
        dstHost: host as _,
        dstDevice: device as _,
        dstArray: null_mut(),
        dstPitch: to.1,
        WidthInBytes: width,
        Height: count,
    };
    // SAFETY: the caller vouches for the rows.
    unsafe { driver!(cuMemcpy2DAsync_v2(&copy, stream), "a strided copy between host and GPU") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_fit_a_lane_and_cover_the_rows_in_order() {
        for (width, count) in [(8, 600_000), (PIECE_BYTES * 2 + 5, 3), (PIECE_BYTES, 2), (1, 1)] {
            let (pitch, mut done) = (width + 16, 0);
            for piece in pieces(Rows { device: 0, host: 0, width, count, pitch }) {
                assert_eq!((piece.host, piece.device), (done, done / width * pitch + done % width));
                assert!(piece.width * piece.count <= PIECE_BYTES);
                done += piece.width * piece.count;
            }
            assert_eq!(done, width * count);
        }
    }
}
