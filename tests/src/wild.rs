//! Graphs from public repositories. They are other people's work, so they lie beside the repository, if anywhere.

use std::path::{Path, PathBuf};

/// The files of at most this size, by name. A test that calls this has `public_graph` in its name.
pub fn files(most_bytes: u64) -> Vec<PathBuf> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/wild");
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let is_small = |entry: &std::fs::DirEntry| entry.metadata().is_ok_and(|file| file.len() <= most_bytes);
    let mut paths: Vec<_> = entries.filter(is_small).map(|entry| entry.path()).collect();
    paths.retain(|path| path.extension().is_some_and(|suffix| suffix == "sdfg" || suffix == "sdfgz"));
    paths.sort();
    assert!(!paths.is_empty(), "there are no public graphs in ../shared/wild");
    paths
}
