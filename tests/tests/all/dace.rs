//! Real DaCe loads and validates what offlow writes.
//!
//! `OFFLOW_DACE1_PYTHON` and `OFFLOW_DACE2_PYTHON` name interpreters that have each generation.

use offlow::Generation;
use offlow_tests::corpus::{self, load, sweep};
use std::process::Command;

fn accepts(generation: Generation, variable: &str) {
    let python = std::env::var_os(variable).unwrap_or_else(|| panic!("{variable} names no interpreter"));
    let folder = tempfile::tempdir().unwrap();
    sweep(corpus::spread(4, generation as usize), |fixture| {
        let mut graph = load(fixture)?;
        let path = |stage| folder.path().join(format!("{}-{}-{stage}.sdfg", fixture.case.name, fixture.variant));
        if graph.sdfg().generation != generation {
            return Ok(graph.save(&path("converted"), Some(generation))?);
        }
        graph.offload(&corpus::pins(&fixture.case))?;
        Ok(graph.save(&path("offloaded"), None)?)
    });
    let files = folder.path().read_dir().unwrap().map(|entry| entry.unwrap().path());
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/dace_validates.py");
    let done = Command::new(python).arg(script).args(files).output().unwrap();
    let [verdict, errors] = [&done.stdout, &done.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(done.status.success(), "{verdict}{errors}");
    print!("{verdict}");
}

#[test]
#[ignore = "needs DaCe 1"]
fn dace_1_accepts_offloaded_and_converted_graphs() {
    accepts(Generation::Dace1, "OFFLOW_DACE1_PYTHON");
}

#[test]
#[ignore = "needs DaCe 2"]
fn dace_2_accepts_offloaded_and_converted_graphs() {
    accepts(Generation::Dace2, "OFFLOW_DACE2_PYTHON");
}
