//! A processor's memory that is kept from call to call.

use crate::processor::Processor;
use crate::system::Address;
use offlow_core::Result;
use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Slot {
    /// Numbered by the program, or if negative, by its library routines.
    Program(i32),
    /// For the argument at this position, when the program takes it on the device but the caller has it on the host.
    Argument(usize),
}

#[derive(Clone, Copy)]
struct Block {
    address: Address,
    bytes: usize,
    zeroed: bool,
}

/// A processor, with what has been reserved on it.
pub(crate) struct Memory<P: Processor + ?Sized> {
    blocks: BTreeMap<Slot, Block>,
    held_bytes: usize,
    pub peak_bytes: usize,
    pub processor: Box<P>,
}

impl<P: Processor + ?Sized> Memory<P> {
    pub fn new(processor: Box<P>) -> Self {
        Self { blocks: BTreeMap::new(), held_bytes: 0, peak_bytes: 0, processor }
    }

    /// The slot's memory, replaced if it is too small. If `zeroed`, it starts as zeros and keeps its contents.
    pub fn reserve(&mut self, slot: Slot, bytes: usize, zeroed: bool) -> Result<Address> {
        let bytes = bytes.max(1);
        if let Some(block) = self.blocks.get(&slot).filter(|block| block.bytes >= bytes) {
            if !zeroed {
                // SAFETY: the block is at least that long.
                unsafe { self.processor.discard(block.address, bytes) };
            }
            return Ok(block.address);
        }
        self.release(slot);
        let address = self.processor.allocate(bytes)?;
        self.blocks.insert(slot, Block { address, bytes, zeroed });
        self.held_bytes += bytes;
        self.peak_bytes = self.peak_bytes.max(self.held_bytes);
        if zeroed {
            // SAFETY: it has just been allocated at that size.
            unsafe { self.processor.zero(address, bytes)? };
        }
        Ok(address)
    }

    /// Forgets what earlier calls left for later ones.
    pub fn reset(&mut self) -> Result<()> {
        let mut kept = self.blocks.values().filter(|block| block.zeroed);
        // SAFETY: each block is one allocation.
        kept.try_for_each(|block| unsafe { self.processor.zero(block.address, block.bytes) })
    }

    pub fn release_all(&mut self) {
        while let Some((&slot, _)) = self.blocks.first_key_value() {
            self.release(slot);
        }
    }

    fn release(&mut self, slot: Slot) {
        if let Some(block) = self.blocks.remove(&slot) {
            self.held_bytes -= block.bytes;
            // SAFETY: the block is one allocation, and has just been forgotten.
            unsafe { self.processor.free(block.address, block.bytes) };
        }
    }
}
