//! What the threads of a planned program say to each other. Only the planners of the two processors make these.

use super::{Element, Expr, Reduction, Var};

/// A value that the processor or the runtime supplies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::IntoStaticStr)]
pub enum Builtin {
    /// In a kernel: this thread's position in its block, that block's in the grid, and the number of blocks.
    Thread,
    Block,
    Blocks,
    /// On the host: those of the GPU.
    Multiprocessors,
    /// In a team of the host.
    HostThreads,
    /// On the host: whether the caller has asked the program to stop.
    MustStop,
}

/// Each thread waits for the others, and then sees what they wrote before. All of them must reach it.
#[derive(Clone, Debug, PartialEq)]
pub enum Barrier {
    /// Among this many neighbours in a warp.
    Lanes(u32),
    Block,
    /// With a counter that starts as zero, and that no other launch uses at the same time.
    Grid(Element),
}

/// `to = operation(value)`, over the values of several threads. All of them must reach it.
#[derive(Clone, Debug, PartialEq)]
pub struct Collective {
    pub to: Var,
    pub operation: Exchange,
    pub value: Expr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exchange {
    /// Each of this many neighbours in a warp gets the combination of all their values.
    ReduceLanes(u32, Reduction),
    /// The same for a block. It is a barrier too, and takes the start of shared memory.
    ReduceBlock(Reduction),
}

/// Neighbouring elements, moved by one instruction. The first is aligned to the size of them all.
#[derive(Clone, Debug, PartialEq)]
pub struct Wide {
    pub first: Element,
    /// One for each element, along the dimension whose stride is 1. Their number is the vector's width.
    pub values: Vec<Var>,
    pub is_store: bool,
}

/// How a map of the host uses its threads.
#[derive(Clone, Debug, PartialEq)]
pub enum Role {
    /// Each thread runs the body once, or only one thread if the condition fails.
    Team(Expr),
    /// The threads of the team divide the iterations among them, the same way each time.
    Shared {
        /// They take turns in short runs, because iterations differ in cost.
        interleaved: bool,
        vectorised: bool,
        /// No thread goes on until all have finished.
        waits: bool,
    },
    /// Each thread of the team runs the body once, in order.
    InTurn,
    /// One thread runs the iterations in the lanes of its vectors.
    Vectorised,
}

/// Where the elements of a buffer that a kernel declares are.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Space {
    /// With the thread that declares it. Outside kernels: in the main memory of its side.
    #[default]
    Own,
    /// From this byte of the block's shared memory.
    Shared(Expr),
    /// From this element of a buffer that the host reserves for all threads.
    Scratch(Element),
}

impl Wide {
    pub fn bytes(&self) -> usize {
        self.values.len() * self.first.buffer.ty.bytes()
    }
}
