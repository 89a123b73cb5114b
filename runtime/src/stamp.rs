//! Generated files in a folder of the user's. Each ends in a stamp with its checksum, by which a later run knows that
//! offlow wrote it and that no one has edited it. No other file is replaced.

use crate::system::io_fault;
use offlow_core::{Diagnostic, Fault, Result, write_whole};
use sha2::{Digest, Sha256};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

const STAMP: &str = "offlow wrote this file, and replaces it unless it has been edited. Checksum";

/// What the projects and libraries of the release before stamps say of themselves.
const UNSTAMPED_SIGNS: [&str; 9] = [
    "# `make` builds lib",
    "// Holds the memory that calls reuse. One thread may use it at a time",
    ".h, which describes them. An array with strides [N, 1] there",
    "// The interface between a generated host program and whatever runs it",
    "\nnamespace offlow {\n",
    "\nstatic int offlow_program(",
    "\n    bool has_failed = false;\n",
    "N6offlow12host_sessionE",
    "libgomp.so.1\0libomp.so\0",
];

/// What lies where a file is to go.
enum Occupant {
    Replaceable,
    /// Ours, but with no stamp to say whether it was edited.
    Unstamped,
    Edited,
    Foreign,
}

/// Writes files, whose names are paths within the folder. If any would replace one of the user's, none is written.
///
/// Returns where files of ours that had no stamp were moved to.
pub fn write_stamped(folder: &Path, files: &[(impl AsRef<Path>, impl AsRef<[u8]>)]) -> Result<Vec<PathBuf>> {
    let files: Vec<_> = files.iter().map(|(name, contents)| (folder.join(name), contents.as_ref())).collect();
    let (mut refusals, mut moves) = (vec![], vec![]);
    for (path, contents) in &files {
        let aside = path.with_added_extension("orig");
        match occupant(path, contents)? {
            Occupant::Replaceable => {}
            Occupant::Unstamped if !aside.exists() => moves.push((path, aside)),
            Occupant::Unstamped | Occupant::Edited => refusals.push(format!("`{}`, which was edited", path.display())),
            Occupant::Foreign => refusals.push(format!("`{}`, which offlow did not write", path.display())),
        }
    }
    if !refusals.is_empty() {
        let message = format!("nothing was written, since that would replace {}", refusals.join("; "));
        return Err(Diagnostic::new(Fault::Io, message).help("name another folder, or move those files away"));
    }
    for (path, aside) in &moves {
        std::fs::rename(path, aside).map_err(|error| io_fault("move", path, &error))?;
    }
    for (path, contents) in &files {
        let parent = path.parent().unwrap_or(folder);
        std::fs::create_dir_all(parent).map_err(|error| io_fault("create", parent, &error))?;
        write_whole(path, |file| file.write_all(&[contents, stamp(path, contents).as_bytes()].concat()))?;
    }
    Ok(moves.into_iter().map(|(_, aside)| aside).collect())
}

/// A last line in the file's language. The dynamic loader ignores what follows a library.
fn stamp(path: &Path, contents: &[u8]) -> String {
    let comment = match path.extension().or(path.file_name()).and_then(|kind| kind.to_str()) {
        Some("h" | "cpp" | "cu" | "txt" | "so") => "//",
        Some("Makefile" | "sh") => "#",
        Some("f90") => "!",
        _ => return String::new(),
    };
    format!("\n{comment} {STAMP} {:.16x}\n", Sha256::digest(contents))
}

fn occupant(path: &Path, wanted: &[u8]) -> Result<Occupant> {
    let found = match std::fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Occupant::Replaceable),
        found => found.map_err(|error| io_fault("replace", path, &error))?,
    };
    let (body, end) = found.split_at(found.len().saturating_sub(stamp(path, &[]).len()));
    if found.is_empty() || found == wanted || (!end.is_empty() && end == stamp(path, body).as_bytes()) {
        return Ok(Occupant::Replaceable);
    }
    let text = String::from_utf8_lossy(&found);
    Ok(if text.contains(STAMP) {
        Occupant::Edited
    } else if UNSTAMPED_SIGNS.iter().any(|sign| text.contains(sign)) {
        Occupant::Unstamped
    } else {
        Occupant::Foreign
    })
}
