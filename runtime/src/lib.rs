//! Compiles, caches, loads and calls programs; the emulator and the graph interpreter.

mod arguments;
mod array;
pub mod npz;
mod number;

pub use arguments::{Arguments, Random};
pub use array::{Array, Arrays, Layout};
pub use number::Number;
