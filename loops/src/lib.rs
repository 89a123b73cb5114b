//! The loop form of a graph, its optimisations and its C++ printer.

pub mod cpp;
pub mod ir;
mod lower;

pub use lower::{LowerOptions, lower};
