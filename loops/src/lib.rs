//! The loop form of a graph, its optimisations and its C++ printer.

pub mod analysis;
pub mod cpp;
pub mod edit;
pub mod ir;
mod lower;
mod passes;
pub mod reduction;
mod strategy;

pub use lower::{LowerOptions, lower};
pub use passes::{OptimizeOptions, optimize, tidy_body};
pub use strategy::{Strategy, Team};
