//! What it takes to write a pass: the [`Pass`] type, and the graph that a pass edits.
//!
//! Run one with [`Graph::transform`](crate::Graph::transform), alone or among the built-in [`PASSES`](crate::PASSES).
//! The driver validates the graph after each pass, and names the one that broke it.
//!
//! ```no_run
#![doc = include_str!("../examples/own_pass.rs")]
//! ```

pub use offlow_core::{Container, ContainerKind, Expr, Lifetime, Range, Sdfg, Storage, Subset, expr, graph};
pub use offlow_transforms::{Notes, Options, Pass};
