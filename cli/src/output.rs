//! Results go to standard output, as text or as JSON. Diagnostics go to standard error.

use crate::progress;
use offlow::{Diagnostic, Fault, Result};
use serde::Serialize;
use std::fmt::Display;
use std::io::{ErrorKind, Write};
use std::process::ExitCode;

#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

impl Output {
    /// Prints one of the two forms of a result.
    pub fn result(self, text: impl Display, data: &impl Serialize) -> Result<ExitCode> {
        let text = if self.json { to_json(data)? } else { text.to_string() };
        let text = text.trim_end();
        match if text.is_empty() { Ok(()) } else { progress::hidden(|| writeln!(std::io::stdout(), "{text}")) } {
            // A reader such as `head` may stop early.
            Err(error) if error.kind() != ErrorKind::BrokenPipe => {
                Err(Diagnostic::new(Fault::Io, format!("cannot write to standard output: {error}")))
            }
            _ => Ok(ExitCode::SUCCESS),
        }
    }
}

pub fn to_json(data: &impl Serialize) -> Result<String> {
    serde_json::to_string_pretty(data).map_err(|error| Diagnostic::new(Fault::Internal, error.to_string()))
}

pub fn note(text: impl Display) {
    // There is nowhere left to report a failure to write here.
    let _ = progress::hidden(|| writeln!(std::io::stderr(), "{text}"));
}

pub fn warnings(warnings: impl IntoIterator<Item = impl Display>) {
    warnings.into_iter().for_each(|warning| note(format_args!("warning: {warning}")));
}

pub fn error(fault: &Diagnostic) {
    note(format_args!("error[{}]: {fault}", fault.fault));
}

pub fn lines(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| format!("{item}\n")).collect()
}

/// Rows whose columns line up, each after `indent`.
pub fn table<const N: usize>(indent: &str, rows: &[[String; N]]) -> String {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: [usize; N] = std::array::from_fn(width);
    lines(rows.iter().map(|row| {
        let cells: Vec<_> = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        format!("{indent}{}", cells.join("  ").trim_end())
    }))
}
