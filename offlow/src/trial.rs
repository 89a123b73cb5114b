//! Runs a user's command on a graph, to see whether it still fails.

use crate::{Diagnostic, Fault, Graph, Result};
use std::ffi::OsString;
use std::process::ExitStatus;
use std::time::Duration;

const PLACEHOLDER: &str = "{}";

/// A command that takes a graph's file.
pub struct Trial {
    words: Vec<OsString>,
    time_limit: Duration,
    message: String,
    folder: tempfile::TempDir,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It succeeded, or failed without the message.
    Passed,
    Failed(ExitStatus),
    TimedOut,
}

impl Trial {
    /// `{}` in `words` stands for the file. With a `message`, a failure counts only if the command prints it.
    pub fn new(words: Vec<OsString>, time_limit: Option<Duration>, message: Option<String>) -> Result<Self> {
        if !words.iter().any(|word| word.to_string_lossy().contains(PLACEHOLDER)) {
            return Err(Diagnostic::new(Fault::Option, "the command has no `{}`, so it would never see the graph"));
        }
        let folder = tempfile::tempdir()
            .map_err(|error| Diagnostic::new(Fault::Io, format!("cannot make a temporary folder: {error}")))?;
        Ok(Self {
            words,
            time_limit: time_limit.unwrap_or(Duration::MAX),
            message: message.unwrap_or_default(),
            folder,
        })
    }

    pub fn run(&self, graph: &Graph) -> Result<Verdict> {
        let file = self.folder.path().join("candidate.sdfg");
        graph.save(&file, None)?;
        let filled = |word: &OsString| {
            word.to_str().map_or_else(|| word.clone(), |text| text.replace(PLACEHOLDER, &file.to_string_lossy()).into())
        };
        Ok(match offlow_runtime::run_command(&self.words.iter().map(filled).collect::<Vec<_>>(), self.time_limit)? {
            None => Verdict::TimedOut,
            Some((status, printed)) if !status.success() && printed.contains(&self.message) => Verdict::Failed(status),
            Some(_) => Verdict::Passed,
        })
    }
}

impl std::fmt::Display for Verdict {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Passed => write!(f, "the command passes"),
            Self::Failed(status) => write!(f, "the command ends with {status}"),
            Self::TimedOut => write!(f, "the command exceeds the time limit"),
        }
    }
}
