//! What the tests across crates share.
//!
//! A test that needs more than the repository is marked `#[ignore]`, and fails if it is run without that. `scripts/test`
//! runs those that the machine can, and tells them apart by words in their names.

pub mod build;
pub mod corpus;
pub mod program;
pub mod random;
pub mod wild;

/// A failed check, in words.
pub type Outcome<T = ()> = Result<T, Box<dyn std::error::Error + Send + Sync>>;
