//! The tests across crates, in one binary because linking is slow. Each subject has a module.

mod corpus;
mod dace;
mod files;
mod dependence;
mod interpreter;
mod random_graphs;
mod library_nodes;
mod loop_to_map;
mod lowering;
mod offload;
mod random_loops;
mod structures;
mod validation;
