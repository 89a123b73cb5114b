//! What the tests across crates share.

pub mod build;
pub mod corpus;
pub mod program;
pub mod random;
pub mod wild;

use std::io::Write;

/// Says that the calling test cannot run here. The harness does not capture this, so it shows.
pub fn skip(reason: impl std::fmt::Display) {
    let test = std::thread::current().name().unwrap_or("a test").to_owned();
    let _ = writeln!(std::io::stderr(), "SKIPPED {test}: {reason}");
}

/// A failed check, in words.
pub type Outcome<T = ()> = Result<T, Box<dyn std::error::Error + Send + Sync>>;
