//! The tests across crates, in one binary because linking is slow. Each subject has a module.

mod corpus;
mod interpreter;
mod loop_to_map;
mod random_loops;
