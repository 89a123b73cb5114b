//! Moves a strided box between host and device in as few copies as its layout on the device allows.

use crate::processor::{Device, Rows};
use crate::system::Address;
use offlow_core::Result;
use std::ptr::copy_nonoverlapping;

/// Strides are in bytes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Axis {
    pub extent: usize,
    pub device: isize,
    pub host: isize,
}

pub(crate) struct Transfer {
    pub device: Address,
    pub host: Address,
    /// None has an extent of zero.
    pub axes: Vec<Axis>,
    pub element_bytes: usize,
    pub upload: bool,
}

impl Transfer {
    /// # Safety
    /// The box must lie in the memory of each side.
    pub unsafe fn run(mut self, device: &mut dyn Device) -> Result<()> {
        self.order_by_device();
        let mut gathered = vec![];
        // The runs that are contiguous on the host, in the device's order.
        let (host_run, host_axes) = contiguous(self.element_bytes, &self.axes, |axis| axis.host);
        let host_runs = || offsets(host_axes, |axis| axis.host).map(|offset| self.host.wrapping_add_signed(offset));
        if !host_axes.is_empty() {
            gathered.resize(host_run * host_axes.iter().map(|axis| axis.extent).product::<usize>(), 0_u8);
        }
        // SAFETY: the caller vouches for the box, and `gathered` has room for all of it.
        unsafe {
            if self.upload {
                for (run, from) in gathered.chunks_mut(host_run).zip(host_runs()) {
                    copy_nonoverlapping(from as *const u8, run.as_mut_ptr(), host_run);
                }
            }
            let mut host = if gathered.is_empty() { self.host } else { gathered.as_mut_ptr() as Address };
            let (width, outer) = contiguous(self.element_bytes, &self.axes, |axis| axis.device);
            let (count, pitch, outer) = match outer {
                [rows, outer @ ..] if rows.device as usize >= width => (rows.extent, rows.device as usize, outer),
                _ => (1, width, outer),
            };
            for offset in offsets(outer, |axis| axis.device) {
                let rows = Rows { device: self.device.wrapping_add_signed(offset), host, width, count, pitch };
                if self.upload { device.upload(rows) } else { device.download(rows) }?;
                host += width * count;
            }
            if !self.upload {
                for (run, to) in gathered.chunks(host_run).zip(host_runs()) {
                    copy_nonoverlapping(run.as_ptr(), to as *mut u8, host_run);
                }
            }
        }
        Ok(())
    }

    /// Leaves axes that run forwards on the device, the fastest first, with neighbours merged where both sides allow.
    fn order_by_device(&mut self) {
        self.axes.retain(|axis| axis.extent > 1);
        for axis in self.axes.iter_mut().filter(|axis| axis.device < 0) {
            let last = axis.extent as isize - 1;
            self.device = self.device.wrapping_add_signed(last * axis.device);
            self.host = self.host.wrapping_add_signed(last * axis.host);
            (axis.device, axis.host) = (-axis.device, -axis.host);
        }
        self.axes.sort_by_key(|axis| (axis.device == 0, axis.device));
        self.axes.dedup_by(|outer, inner| {
            let extent = inner.extent as isize;
            let continues = outer.device == inner.device * extent && outer.host == inner.host * extent;
            inner.extent *= if continues { outer.extent } else { 1 };
            continues
        });
    }
}

/// The bytes that the first axes cover with no gap, and the other axes.
fn contiguous(mut bytes: usize, mut axes: &[Axis], stride: fn(&Axis) -> isize) -> (usize, &[Axis]) {
    while let [first, rest @ ..] = axes
        && stride(first) == bytes as isize
    {
        (bytes, axes) = (bytes * first.extent, rest);
    }
    (bytes, axes)
}

/// The offset of each point, with the first axis varying fastest.
fn offsets(axes: &[Axis], stride: fn(&Axis) -> isize) -> impl Iterator<Item = isize> {
    (0..axes.iter().map(|axis| axis.extent).product()).map(move |mut point: usize| {
        let terms = axes.iter().map(|axis| {
            let index = point % axis.extent;
            point /= axis.extent;
            index as isize * stride(axis)
        });
        terms.sum()
    })
}
