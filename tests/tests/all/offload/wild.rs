//! Graphs from public repositories, where they are present.

use offlow::{CompileOptions, Graph, OffloadOptions, Target};
use offlow_tests::wild;

/// Each with a word of the reason why there can be no code for it.
const REFUSED: [(&str, &str); 3] =
    [("gpu_double_buffering", "`pipe`"), ("gpu_tiled_matmul", "MemoryMovementNode"), ("gt4py_invalid", "connector")];

#[test]
#[ignore = "needs ../shared/wild"]
fn public_graphs_reach_cuda_source_or_are_refused_with_the_cause() {
    // The larger ones take a debug build too long.
    let most_bytes = if std::env::var_os("OFFLOW_TEST_ALL").is_some() { u64::MAX } else { 100_000 };
    for path in wild::files(most_bytes) {
        let name = path.file_stem().unwrap().to_string_lossy();
        let (mut graph, folder) = (Graph::load(&path).unwrap(), tempfile::tempdir().unwrap());
        let options = CompileOptions { target: Target::Cuda, ..CompileOptions::default() };
        let outcome = graph.offload(&OffloadOptions::default()).and_then(|_| graph.emit(&options, folder.path()));
        match (outcome, REFUSED.iter().find(|(refused, _)| *refused == name)) {
            (Ok(_), _) => assert_eq!(graph.validate(), [], "{name}"),
            (Err(fault), Some((_, cause))) => assert!(fault.message.contains(cause), "{name}: {fault}"),
            (Err(fault), None) => panic!("{name}: {fault}"),
        }
    }
}
