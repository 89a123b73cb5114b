//! Loops over blocks whose bounds the data decide, as in weather codes.

use offlow::{Arguments, Array, Arrays, CompileOptions, Graph, Layout, Number, Scalar, Target};
use offlow_core::file;
use offlow_runtime::{InterpretOptions, compare, interpret_with};
use offlow_tests::program::program;

const BLOCKS: &str = "
    in A, B: float64[N, K, M]
    in total: float64[N]
    in first: int64[N]
    tmp s: float64
    for b in 0..N:
      start = first[b]
      end = M
      if b == N - 1:
        end = M - 9
      for k in 0..K:
        for c in start..end:
          B[b, k, c] = 2.0 * A[b, k, c]
      s[0] = 1.0
      for k in 0..K:
        for c in start..end:
          s[0] = s[0] + B[b, K - 1 - k, c]
      total[b] = s[0]
      if b > 0:
        for c in start + 1..end:
          A[b, 0, c] = B[b, 1, c - 1] + total[b]
";

#[test]
fn a_few_wide_blocks_are_spread_over_all_threads() {
    let graph = Graph::from_bytes(file::to_json(&program(BLOCKS), None).unwrap().as_bytes()).unwrap();
    for (width, is_spread) in [(70, true), (12, false)] {
        let sizes = [("N", 3), ("K", 2), ("M", width)]
            .map(|(name, size)| (name.into(), Array::scalar(Scalar::I64, Number::Int(size))));
        let (mut given, mut starts) = (Arrays::from(sizes), [5, 99, 0].into_iter().map(Number::Int));
        given.insert(
            "first".into(),
            Array::from_fn(Scalar::I64, Layout::row_major(&[3]), || starts.next().unwrap()).unwrap(),
        );
        let [mut expected, mut actual] =
            [(); 2].map(|()| Arguments::made_up(&graph.signature(), given.clone(), 1).unwrap());
        interpret_with(graph.sdfg(), &mut expected, InterpretOptions::default()).unwrap();
        let options = CompileOptions {
            target: Target::Emulated,
            constants: actual.symbols().clone(),
            ..CompileOptions::default()
        };
        let mut compiled = graph.compile(&options).unwrap();
        compiled.run(&mut actual, 1).unwrap();
        compare(&actual.into_outputs(), &expected.into_outputs(), |_| 1e-12).unwrap();
        let notes = &compiled.build().explanation;
        assert_eq!(notes.iter().any(|note| note.contains("spread over all threads")), is_spread, "{notes:#?}");
    }
}
