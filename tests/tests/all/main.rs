//! The tests across crates, in one binary because linking is slow. Each subject has a module.

mod corpus;
mod dace;
mod files;
mod interpreter;
mod loop_to_map;
mod random_loops;
mod library_nodes;
mod structures;
mod validation;
