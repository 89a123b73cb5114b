//! The memory that a kernel's iterations have to themselves.

use offlow::{Arguments, Array, Arrays, Code, CompileOptions, Graph, Number, Report, Scalar, Target};
use offlow_core::Sdfg;
use offlow_runtime::{compare, interpret};
use offlow_tests::build::{container, graph, state};
use offlow_tests::program::program;

/// Runs `row` for each row `x` of a matrix. It also has `n`, which is that row's element of an array of integers.
fn for_each_row(row: &str) -> Sdfg {
    let inner = program(&format!("in x: float64[M]\nin n: int64[1]\n{row}"));
    let call = state(|flow| {
        flow.map("rows", "i=0:N", |flow| {
            flow.nested(inner, &["N=N", "M=M", "K=K"], &["x=X[i, 0:M]", "n=lengths[i]"], &["x=X[i, 0:M]"]);
        });
    });
    let lengths = container(Scalar::I64, "N");
    graph(&["N", "M", "K"], [("X", container(Scalar::F64, "N, M")), ("lengths", lengths)], vec![call])
}

fn code(sdfg: &Sdfg) -> Code {
    let options = CompileOptions { target: Target::Cuda, strategy: Some("team=thread".into()), ..Default::default() };
    Graph::from(sdfg.clone()).code(&options).unwrap()
}

#[track_caller]
fn agrees(sdfg: &Sdfg, strategy: &str) -> Report {
    let graph = Graph::from(sdfg.clone());
    let size = |(name, size): (&str, i64)| (name.into(), Array::scalar(Scalar::I64, Number::Int(size)));
    let given: Arrays = [("N", 70), ("M", 9), ("K", 3)].map(size).into();
    let mut actual = Arguments::made_up(&graph.signature(), given, 1).unwrap();
    let mut expected = actual.clone();
    interpret(sdfg, &mut expected).unwrap();
    let options = CompileOptions { target: Target::Emulated, strategy: Some(strategy.into()), ..Default::default() };
    let report = graph.compile(&options).unwrap().run(&mut actual, 1).unwrap();
    compare(&actual.into_outputs(), &expected.into_outputs(), |_| 1e-9).unwrap();
    report
}

const SIZED_BY_DATA: &str = "
    sym len: int64
    tmp t: float64[len]
    x[0] = x[0] + 1
    len = 2 + n[0] * n[0]
    map j=0:len | t[j] = x[j % M] * j
    map j=0:M | x[j] = x[j] + t[len - 1 - j % len]";

#[test]
fn a_length_from_the_data_is_found_by_a_second_launch() {
    let sdfg = for_each_row(SIZED_BY_DATA);
    assert!(!code(&sdfg).device.contains("malloc"));
    for strategy in ["team=thread", "team=4", "team=block", "team=grid"] {
        // The first attempt has changed `x` by the time that it gives up: a copy, an attempt, a copy back, an attempt.
        assert_eq!(agrees(&sdfg, strategy).launches, 4, "{strategy}");
    }
}

#[test]
fn a_length_from_a_symbol_needs_only_one() {
    let sdfg = for_each_row(&SIZED_BY_DATA.replace("n[0] * n[0]", "K"));
    assert_eq!(agrees(&sdfg, "team=thread").launches, 1);
}

#[test]
fn lengths_may_grow_with_what_the_kernel_computes() {
    let sdfg = for_each_row(
        "sym len: int64
        tmp t: float64[len]
        tmp count: int64[1]
        count[0] = 1 + n[0] * n[0]
        for round in 0..4:
          len = count[0]
          map j=0:len | t[j] = x[j % M] + round
          x[round] = t[len - 1] + t[0]
          count[0] = 3 * count[0]",
    );
    for strategy in ["team=thread", "team=block", "team=grid"] {
        assert!(agrees(&sdfg, strategy).launches > 4, "{strategy}");
    }
}

#[test]
fn the_limit_on_local_arrays_is_on_their_sum() {
    let columns = |count: usize| {
        let column = |at| {
            format!(
                "tmp t{at}: float64[600]\nt{at}[0] = x[{at}]\nfor k in 1..600:\n  t{at}[k] = 0.5 * t{at}[k - 1] + x[k % M]\n"
            )
        };
        let sum: String = (0..count).map(|at| format!(" + t{at}[599 - k]")).collect();
        for_each_row(&format!("{}for k in 0..M:\n  x[k] = x[0]{sum}", (0..count).map(column).collect::<String>()))
    };
    let local_arrays = |sdfg: &Sdfg| code(sdfg).device.matches("[600];").count();
    assert_eq!([1, 3].map(|count| local_arrays(&columns(count))), [1, 0]);
    agrees(&columns(3), "team=thread,threads=32");
}

#[test]
fn each_state_has_its_own_counter_for_barriers_across_the_grid() {
    let steps = "
        in A, B: float64[N]
        for t in 0..K:
          map i=1:N-1 | B[i] = A[i - 1] + A[i + 1]
          map i=1:N-1 | A[i] = B[i - 1] * B[i + 1]";
    let options = CompileOptions { target: Target::Cuda, strategy: Some("resident=true".into()), ..Default::default() };
    let Code { host, device, .. } = Graph::from(program(steps)).code(&options).unwrap();
    assert!(device.contains("unsigned* arrivals) {\n    ") && device.contains("offlow::sync_grid(arrivals);"));
    assert!(host.contains("unsigned* arrivals = offlow::reserve<unsigned>(") && !device.contains("unsigned arrivals"));
}
