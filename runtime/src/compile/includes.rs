//! Finds the headers that NVRTC would read, which it has no way to list.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// What follows each `#include` in the text.
pub(super) fn directives(text: &str) -> impl Iterator<Item = &str> {
    text.lines().filter_map(|line| Some(line.trim().strip_prefix('#')?.trim_start().strip_prefix("include")?.trim()))
}

/// The name between quotes or angle brackets. `None` if a macro stands for it.
pub(super) fn header_name(directive: &str) -> Option<&str> {
    directive.strip_prefix(['"', '<'])?.split(['"', '>']).next()
}

/// The text of every file that an `#include` may mean, whichever conditions hold, by its path. `None` if there is no
/// telling.
pub(super) fn reachable(source: &str, flags: &[String]) -> Option<BTreeMap<PathBuf, String>> {
    let folders: Vec<_> = values(flags, &["--include-path", "-I"]).into_iter().chain(["."]).map(Path::new).collect();
    let wanted_by = |text: &str, folder: &Path| -> Option<Vec<PathBuf>> {
        let names = directives(text).map(header_name).collect::<Option<Vec<_>>>()?;
        Some(
            names
                .iter()
                .flat_map(|name| folders.iter().chain([&folder]).map(move |folder| folder.join(name)))
                .collect(),
        )
    };
    let first: String =
        values(flags, &["--pre-include", "-include"]).iter().map(|name| format!("#include \"{name}\"\n")).collect();
    let (mut pending, mut found) = (wanted_by(&(first + source), Path::new("."))?, BTreeMap::new());
    while let Some(path) = pending.pop() {
        let Some(real) = path.canonicalize().ok().filter(|real| !found.contains_key(real)) else { continue };
        let Ok(bytes) = std::fs::read(&real) else { continue };
        let text = String::from_utf8_lossy(&bytes).into_owned();
        pending.extend(wanted_by(&text, path.parent()?)?);
        found.insert(real, text);
    }
    Some(found)
}

/// The values of an option, which may be joined to it, follow an `=`, or be the next word.
pub(super) fn values<'a>(flags: &'a [String], spellings: &[&str]) -> Vec<&'a str> {
    let value = |(at, flag): (usize, &'a String)| match spellings.iter().find_map(|name| flag.strip_prefix(name))? {
        "" => flags.get(at + 1).map(String::as_str),
        joined => Some(joined.trim_start_matches('=')),
    };
    flags.iter().enumerate().filter_map(value).collect()
}
