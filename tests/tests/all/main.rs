//! The tests across crates, in one binary because linking is slow. Each subject has a module.

mod corpus;
mod interpreter;
