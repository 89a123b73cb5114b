//! Divisions that are taken another way than by the compiler give what IEEE 754 asks for.

use offlow::{Arguments, Array, CompileOptions, Graph, Number, Scalar, Target};
use offlow_runtime::Layout;
use offlow_tests::program::program;

const COLUMNS: usize = 8;

/// Each of the format's corners, and numbers with many digits from all over its range, with both signs.
fn operands() -> Vec<f64> {
    let corners = [0.0, 5e-324, 3e-310, f64::MIN_POSITIVE, 0.5, 1.0, 3.0, 49.0, f64::MAX, f64::INFINITY, f64::NAN];
    let spread = (-30..=30).map(|step| 10_f64.powi(10 * step) * (2.0 + f64::from(step).sin()));
    corners.into_iter().chain(spread).flat_map(|value| [value, -value]).collect()
}

fn divide_all_pairs(target: Target) {
    let operands = operands();
    let pairs: Vec<_> = operands.iter().flat_map(|a| operands.iter().map(|b| [*a, *b])).collect();
    let array = |side: usize| {
        let mut values = pairs.iter().map(|pair| Number::Float(pair[side]));
        Array::from_fn(Scalar::F64, Layout::row_major(&[pairs.len() / COLUMNS, COLUMNS]), || values.next().unwrap())
    };
    let maps = (0..COLUMNS).map(|k| format!("map i=0:N | A[i, {k}] = A[i, {k}] / B[i, {k}]\n")).collect::<String>();
    let graph = Graph::from(program(&format!("in A, B: float64[N, {COLUMNS}]\n{maps}")));
    let given = [("A".into(), array(0).unwrap()), ("B".into(), array(1).unwrap())].into_iter().collect();
    let mut arguments = Arguments::made_up(&graph.signature(), given, 1).unwrap();
    let options = CompileOptions { target, ..CompileOptions::default() };
    let code = |strict_fp| graph.code(&CompileOptions { target: Target::Cuda, strict_fp, ..options.clone() }).unwrap();
    assert_eq!([false, true].map(|strict_fp| code(strict_fp).device.contains("offlow::quotient(")), [true, false]);
    graph.compile(&options).unwrap().run(&mut arguments, 1).unwrap();
    for ([a, b], got) in pairs.into_iter().zip(arguments.get("A").unwrap().values()) {
        let (got, want) = (got.float(), a / b);
        let is_tiny = a.abs().min(want.abs()) < 1e-290 && a != 0.0;
        let is_near = got.to_bits().abs_diff(want.to_bits()) <= u64::from(is_tiny);
        assert!(is_near || (got.is_nan() && want.is_nan()), "{a:e} / {b:e} gave {got:e}, and not {want:e}");
    }
}

#[test]
fn in_the_emulator() {
    divide_all_pairs(Target::Emulated);
}

#[test]
#[ignore = "needs a GPU"]
fn on_the_gpu() {
    divide_all_pairs(Target::Cuda);
}

#[test]
fn a_substitution_in_panels_divides_by_numbers_whose_inverse_is_out_of_range() {
    let text = "in x, d: float64[N]\nin S: float64[N, N]\nfor k in 0..N:\n  x[k] = x[k] / d[k]\n  map i=k+1:N | x[i] = x[i] - S[i, k] * x[k]";
    let pairs = [
        [6e-310, 3e-310],
        [1.5e-323, 5e-324],
        [0.0, 5e-324],
        [1e-30, -1e-320],
        [f64::MAX, f64::MAX],
        [7.0, 1e-200],
        [3.0, f64::INFINITY],
        [1.0, 3.0],
    ];
    let array = |side: usize| {
        let mut values = pairs.iter().map(|pair| Number::Float(pair[side]));
        Array::from_fn(Scalar::F64, Layout::row_major(&[pairs.len()]), || values.next().unwrap()).unwrap()
    };
    let zeros = Array::zeros(Scalar::F64, Layout::row_major(&[pairs.len(); 2])).unwrap();
    let graph = Graph::from(program(text));
    let given = [("x".into(), array(0)), ("d".into(), array(1)), ("S".into(), zeros)].into_iter().collect();
    let mut arguments = Arguments::made_up(&graph.signature(), given, 1).unwrap();
    let options =
        CompileOptions { target: Target::Emulated, strategy: Some("panel=4".into()), ..CompileOptions::default() };
    let mut program = graph.compile(&options).unwrap();
    assert!(program.build().explanation.iter().any(|line| line.contains("in panels")));
    program.run(&mut arguments, 1).unwrap();
    for ([a, b], got) in pairs.into_iter().zip(arguments.get("x").unwrap().values()) {
        assert!(got.float().to_bits().abs_diff((a / b).to_bits()) <= 1, "{a:e} / {b:e} gave {got:?}");
    }
}
