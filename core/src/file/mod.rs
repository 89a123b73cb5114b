//! Graph files: every DaCe release from 0.13 to 2.x is read, and either generation is written.
//!
//! DaCe's JSON shapes, and the differences between its releases, end here.

mod json;
mod read;
mod unpack;

use crate::{Diagnostic, Fault, Result, Sdfg};
use std::io::Read;
use std::path::Path;

/// Marks a key of [`crate::Extra`] that stood beside an element's `attributes`, rather than among them.
const OUTER: &str = "^";

/// Reads a graph from a file, or from standard input if the path is `-`. The suffix plays no part.
pub fn load(path: &Path) -> Result<Sdfg> {
    let is_stdin = path == Path::new("-");
    let name = if is_stdin { "standard input".into() } else { format!("`{}`", path.display()) };
    let source: std::io::Result<Box<dyn Read>> = if is_stdin {
        Ok(Box::new(std::io::stdin()))
    } else {
        std::fs::File::open(path).map(|file| Box::new(file) as _)
    };
    let bytes = source.and_then(unpack::read_limited).map_err(|error| Diagnostic::new(Fault::Io, error.to_string()));
    bytes
        .and_then(|bytes| read::graph(&unpack::text(bytes.into())?))
        .map_err(|fault| Diagnostic { message: format!("cannot read {name}: {}", fault.message), ..fault })
}

/// Reads a graph from the contents of a file, compressed or not.
pub fn from_bytes(bytes: &[u8]) -> Result<Sdfg> {
    read::graph(&unpack::text(bytes.into())?)
}

fn malformed(message: impl Into<String>) -> Diagnostic {
    Diagnostic::new(Fault::Format, message)
}
