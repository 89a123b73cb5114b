//! The loop form of a graph, its optimisations and its C++ printer.

pub mod ir;
