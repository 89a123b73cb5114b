//! Buffers, and the windows through which containers see them. Addresses count bytes.

use super::program::{Origin, WindowId};
use super::{Run, failure};
use offlow_core::{Diagnostic, Fault};
use std::collections::{BTreeMap, VecDeque};

/// What memory holds before anything is written to it.
pub const POISON: u8 = 0xff;

#[derive(Clone, Copy, PartialEq)]
pub struct Dimension {
    pub extent: i64,
    /// In bytes.
    pub stride: i64,
    pub offset: i64,
}

#[derive(Clone, Default)]
pub struct Window {
    /// `None` until it is allocated or aimed.
    pub buffer: Option<usize>,
    pub base: i64,
    pub dimensions: Vec<Dimension>,
}

#[derive(Default)]
pub struct Buffer {
    pub bytes: Vec<u8>,
    /// The contents of the stream at each address.
    pub queues: BTreeMap<usize, VecDeque<u8>>,
}

#[derive(Default)]
pub struct Memory {
    pub windows: Vec<Window>,
    pub buffers: Vec<Buffer>,
}

impl Memory {
    pub fn add_window(&mut self) -> WindowId {
        self.windows.push(Window::default());
        self.buffers.push(Buffer::default());
        WindowId(self.windows.len() - 1)
    }

    /// Gives a container memory with these contents.
    pub fn install(&mut self, window: WindowId, dimensions: Vec<Dimension>, bytes: Vec<u8>) {
        self.windows[window.0] = Window { buffer: Some(window.0), base: 0, dimensions };
        self.buffers[window.0].bytes = bytes;
    }

    pub fn bytes(&self, window: WindowId) -> &[u8] {
        &self.buffers[window.0].bytes
    }

    pub fn buffer_of(&self, window: WindowId, origin: &Origin) -> Run<usize> {
        self.windows[window.0].buffer.ok_or_else(|| {
            failure(format!("`{}` has no memory here: it was neither passed, allocated nor aimed", origin.data))
        })
    }
}

impl Origin {
    /// The fault of an access to these indices, of which some lie outside the window or outside its memory.
    pub fn out_of_bounds(&self, indices: &[i64], window: &Window) -> Box<Diagnostic> {
        let data = &self.data;
        let access = self.subset.as_ref().map_or("an expression".into(), |subset| format!("memlet `{data}[{subset}]`"));
        let is_outside = |(index, d): &(&i64, &Dimension)| !(0..d.extent).contains(&index.wrapping_add(d.offset));
        let reason = match indices.iter().zip(&window.dimensions).enumerate().find(|(_, pair)| is_outside(pair)) {
            Some((axis, (_, d))) if d.extent <= 0 => format!("dimension {axis} is empty"),
            Some((axis, (_, d))) => format!("dimension {axis} runs from {} to {}", -d.offset, d.extent - 1 - d.offset),
            None => "that lies outside the memory that it points into".into(),
        };
        Box::new(Diagnostic::new(Fault::OutOfBounds, format!("{access} reaches `{data}{indices:?}`, but {reason}")))
    }
}

/// Every sum of one multiple of each stride, the last varying fastest. Each axis is a count and a stride.
pub fn lattice(base: i64, axes: &[(usize, i64)]) -> Vec<usize> {
    let mut points = vec![base as usize];
    for &(count, stride) in axes.iter().filter(|(count, _)| *count != 1) {
        let mut finer = Vec::with_capacity(points.len() * count);
        for point in points {
            finer.extend((0..count as i64).map(|step| (point as i64 + step * stride) as usize));
        }
        points = finer;
    }
    points
}
