//! Moves many elements at once: copies, fills, reductions and the traffic of streams.

use super::machine::Machine;
use super::memory::lattice;
use super::program::{Delivery, Element, Pairing, Slice, Transfer};
use super::{Run, failure};

/// The elements of a slice, all within bounds.
pub struct Span {
    pub buffer: usize,
    pub shape: Vec<usize>,
    /// In row-major order.
    pub addresses: Vec<usize>,
}

impl Machine {
    pub fn span(&self, slice: &Slice) -> Run<Span> {
        let window = &self.memory.windows[slice.window.0];
        let (mut shape, mut axes, mut base) = (vec![], vec![], window.base);
        let (mut lowest, mut highest) = (vec![], vec![]);
        for (bounds, dimension) in slice.ranges.iter().zip(&window.dimensions) {
            let (start, step, count) = self.progression(bounds)?;
            let tile = self.index(&bounds.tile)?.max(0);
            let last = start.saturating_add((count - 1).saturating_mul(step));
            lowest.push(start.min(last));
            highest.push(start.max(last).saturating_add(tile - 1));
            shape.push(count.saturating_mul(tile) as usize);
            axes.extend([(count as usize, step.wrapping_mul(dimension.stride)), (tile as usize, dimension.stride)]);
            base = base.wrapping_add(start.wrapping_add(dimension.offset).wrapping_mul(dimension.stride));
        }
        if shape.contains(&0) {
            return Ok(Span { buffer: slice.window.0, shape, addresses: vec![] });
        }
        let buffer = self.memory.buffer_of(slice.window, &slice.origin)?;
        let room = self.memory.buffers[buffer].bytes.len() as i64 - slice.element_bytes as i64;
        for corner in [lowest, highest] {
            let (mut address, mut is_inside) = (window.base, true);
            for (index, dimension) in corner.iter().zip(&window.dimensions) {
                let position = index.saturating_add(dimension.offset);
                is_inside &= slice.origin.allow_oob || (0..dimension.extent).contains(&position);
                address = address.saturating_add(position.saturating_mul(dimension.stride));
            }
            if !is_inside || !(0..=room).contains(&address) {
                return Err(slice.origin.out_of_bounds(&corner, window));
            }
        }
        let addresses = lattice(base, &axes);
        // With a negative stride, the corners are not the extremes.
        if addresses.iter().any(|&address| address > room as usize) {
            return Err(slice.origin.out_of_bounds(&[], window));
        }
        Ok(Span { buffer, shape, addresses })
    }

    /// The bytes of a span's elements, one after another.
    pub fn gather(&self, span: &Span, element_bytes: usize) -> Vec<u8> {
        let source = &self.memory.buffers[span.buffer].bytes;
        let mut bytes = Vec::with_capacity(span.addresses.len() * element_bytes);
        for &address in &span.addresses {
            bytes.extend_from_slice(&source[address..address + element_bytes]);
        }
        bytes
    }

    /// Writes the elements in `bytes` to the span's, as far as both reach.
    pub fn scatter(&mut self, bytes: Vec<u8>, size: usize, to: &Span, delivery: Option<&Delivery>) -> Run<()> {
        let Some(delivery) = delivery else {
            let target = &mut self.memory.buffers[to.buffer].bytes;
            for (element, &address) in bytes.chunks_exact(size).zip(&to.addresses) {
                target[address..address + size].copy_from_slice(element);
            }
            return Ok(());
        };
        let count = bytes.len() / size;
        self.memory.install(delivery.from, vec![], bytes);
        self.memory.windows[delivery.to.0].buffer = Some(to.buffer);
        for (position, &address) in to.addresses.iter().take(count).enumerate() {
            self.memory.windows[delivery.from.0].base = (position * size) as i64;
            self.memory.windows[delivery.to.0].base = address as i64;
            self.run(&delivery.steps)?;
        }
        Ok(())
    }

    pub fn transfer(&mut self, Transfer { from, to, pairing, delivery }: &Transfer) -> Run<()> {
        let (source, mut target, size) = (self.span(from)?, self.span(to)?, from.element_bytes);
        let mut bytes = if from.is_stream { self.drain(&source) } else { self.gather(&source, size) };
        let (count, room) = (bytes.len() / size, target.addresses.len());
        let mismatch = |count| {
            let (from, to) = (&from.origin.data, &to.origin.data);
            Err(failure(format!("{count} elements of `{from}` go to {room} elements of `{to}`")))
        };
        match pairing {
            _ if to.is_stream && room == 1 => target.addresses = target.addresses.repeat(count),
            _ if from.is_stream && count > room => return mismatch(count),
            Pairing::InOrder if count != room && !from.is_stream => return mismatch(count),
            Pairing::InOrder | Pairing::AtMost => {}
            Pairing::Repeated => bytes = bytes.repeat(room),
            Pairing::Reduced(reduced) => {
                let (mut axes, mut kept) = (vec![], 1);
                for (axis, &extent) in source.shape.iter().enumerate().rev() {
                    let is_reduced = reduced.contains(&axis);
                    axes.insert(0, (extent, if is_reduced { 0 } else { kept as i64 }));
                    kept *= if is_reduced { 1 } else { extent };
                }
                if kept != room {
                    return mismatch(kept);
                }
                target.addresses = lattice(0, &axes).into_iter().map(|position| target.addresses[position]).collect();
            }
        }
        self.scatter(bytes, size, &target, delivery.as_ref())
    }

    fn drain(&mut self, streams: &Span) -> Vec<u8> {
        let queues = &mut self.memory.buffers[streams.buffer].queues;
        streams.addresses.iter().filter_map(|address| queues.remove(address)).flatten().collect()
    }

    pub fn push(&mut self, stream: &Element) -> Run<()> {
        let (buffer, address) = self.locate(stream)?;
        let buffer = &mut self.memory.buffers[buffer];
        buffer.queues.entry(address).or_default().extend(&buffer.bytes[address..][..stream.bytes]);
        Ok(())
    }

    pub fn pop(&mut self, stream: &Element) -> Run<()> {
        let (buffer, address) = self.locate(stream)?;
        let buffer = &mut self.memory.buffers[buffer];
        let queue = buffer.queues.get_mut(&address).filter(|queue| queue.len() >= stream.bytes);
        let queue = queue.ok_or_else(|| failure(format!("the stream `{}` is read while empty", stream.origin.data)))?;
        buffer.bytes.splice(address..address + stream.bytes, queue.drain(..stream.bytes));
        Ok(())
    }
}
