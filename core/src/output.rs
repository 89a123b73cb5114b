//! Files that are written whole or not at all.

use crate::{Diagnostic, Fault, Result};
use std::fs::{self, File};
use std::io::{self, Seek};
use std::path::Path;

/// Lets `fill` write a temporary file, which takes the place of `path` only if it succeeds.
pub fn write_whole(path: &Path, fill: impl FnOnce(&mut File) -> io::Result<()>) -> Result<()> {
    replace(path, fill)
        .map_err(|error| Diagnostic::new(Fault::Io, format!("cannot write `{}`: {error}", path.display())))
}

fn replace(path: &Path, fill: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
    let existing = fs::metadata(path).ok();
    if existing.as_ref().is_some_and(|found| !found.is_file()) {
        // A pipe or a device is written to, never replaced.
        let mut file = tempfile::tempfile()?;
        fill(&mut file)?;
        file.rewind()?;
        return io::copy(&mut file, &mut File::create(path)?).map(drop);
    }
    let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    let folder = path.parent().unwrap_or(&path);
    let create = |name: &Path| File::options().write(true).create_new(true).open(name);
    let mut file = tempfile::Builder::new().make_in(folder, create).map_err(|error| io::Error::from(error.kind()))?;
    fill(file.as_file_mut())?;
    if let Some(existing) = existing {
        file.as_file().set_permissions(existing.permissions())?;
    }
    file.persist(&path).map(drop).map_err(|failure| failure.error)
}
