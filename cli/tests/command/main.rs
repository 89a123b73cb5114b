//! The `offlow` command, run as a user runs it.

mod debugging;
mod errors;
mod files;
mod front_ends;
mod pictures;
mod verbs;

use offlow_fixtures::Fixture;
use serde_json::Value;
use std::path::PathBuf;
use std::process::Command;

const OFFLOW: &str = env!("CARGO_BIN_EXE_offlow");

/// A folder to work in. It starts with a case's `graph.sdfgz`, `in.npz` and `expected.npz`.
struct Desk(tempfile::TempDir);

struct Ended {
    status: Option<i32>,
    stdout: String,
    stderr: String,
}

impl Desk {
    fn with(case: &str) -> Self {
        let (desk, fixture) = (Self(tempfile::tempdir().unwrap()), Fixture::named(case));
        let files = [
            ("graph.sdfgz", fixture.graph()),
            ("in.npz", fixture.case.inputs()),
            ("expected.npz", fixture.case.expected()),
        ];
        files.iter().for_each(|(name, source)| _ = std::fs::copy(source, desk.path(name)).unwrap());
        desk
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn files(&self) -> Vec<String> {
        let mut names: Vec<_> =
            self.0.path().read_dir().unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// Words are split at spaces, and `offlow` among them is the command under test.
    fn run_with(&self, line: &str, variables: &[(&str, &str)]) -> Ended {
        let words = line.split(' ').map(|word| if word == "offlow" && !line.starts_with(word) { OFFLOW } else { word });
        let mut command = Command::new(OFFLOW);
        command
            .args(words)
            .current_dir(self.0.path())
            .env("OFFLOW_CACHE_DIR", concat!(env!("CARGO_TARGET_TMPDIR"), "/cache"));
        let output = command.envs(variables.iter().copied()).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Ended { status: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }

    fn run(&self, line: &str) -> Ended {
        self.run_with(line, &[])
    }

    /// The standard output of a command that must succeed.
    #[track_caller]
    fn output(&self, line: &str) -> String {
        let ended = self.run(line);
        assert_eq!(ended.status, Some(0), "{line}: {}", ended.stderr);
        ended.stdout
    }

    #[track_caller]
    fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.output(&line.replacen(' ', " --json ", 1))).unwrap()
    }

    fn arrays(&self, name: &str) -> offlow::Arrays {
        offlow::npz::read(&self.path(name)).unwrap()
    }

    #[track_caller]
    fn assert_expected(&self, outputs: &str) {
        offlow::shell::verify(&self.arrays(outputs), &self.arrays("expected.npz"), None).unwrap();
    }

    /// Saves the graph with some text of its JSON replaced.
    fn edited(&self, name: &str, old: &str, new: &str) {
        self.output(&format!("convert graph.sdfgz -o {name}"));
        let text = std::fs::read_to_string(self.path(name)).unwrap();
        assert!(text.contains(old), "the graph does not hold `{old}`");
        std::fs::write(self.path(name), text.replace(old, new)).unwrap();
    }
}
