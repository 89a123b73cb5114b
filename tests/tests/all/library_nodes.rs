//! Each library node, once expanded into maps, gives what the interpreter's own code for it gives.

use offlow::{Arguments, Arrays, Generation, Graph, Scalar, Validation};
use offlow_core::expr::{Combiner, Reduction};
use offlow_core::graph::{LibraryOp::*, *};
use offlow_core::{Expr, file};
use offlow_runtime::{InterpretOptions, compare, interpret_with};
use offlow_tests::build::*;

/// Random operands, of which `S` is made symmetric and positive definite, and `mask` true in places.
fn example(op: LibraryOp, inputs: &[&str], output: &str) -> Graph {
    let floats =
        [("A", "4, 6"), ("B", "6, 5"), ("T", "3, 4, 6"), ("S", "4, 4"), ("x", "12"), ("y", "12"), ("out", "6, 6, 6")];
    let others = [
        ("mask", Scalar::Bool, "4, 6"),
        ("at", Scalar::I32, "6"),
        ("z", Scalar::C128, "2, 6"),
        ("flags", Scalar::Bool, "6"),
    ];
    let containers = floats.map(|(name, shape)| (name, Scalar::F64, shape)).into_iter().chain(others);
    let prepare = state(|flow| {
        flow.map("definite", "i=0:4, j=0:4", |flow| {
            flow.tasklet(&["a=x[i]", "b=x[j]"], "s = a * b + (4.0 if i == j else 0.0)", &["s=S[i, j]"]);
        });
        flow.map("choose", "i=0:4, j=0:6", |flow| {
            _ = flow.tasklet(&[""], "m = (i + j) % 3 != 1 or j == 2", &["m=mask[i, j]"])
        });
    });
    let work = state(|flow| _ = flow.library(op, inputs, output));
    graph(&[], containers.map(|(name, dtype, shape)| (name, container(dtype, shape))), vec![prepare, work]).into()
}

fn results(graph: &Graph) -> Arrays {
    let mut arguments = Arguments::made_up(&graph.signature(), Arrays::new(), 3).unwrap();
    interpret_with(graph.sdfg(), &mut arguments, InterpretOptions { backward_maps: true, ..Default::default() })
        .unwrap();
    arguments.into_outputs()
}

fn cases() -> Vec<(LibraryOp, Vec<&'static str>, &'static str)> {
    let (two, half) = (Expr::Int(2), Expr::float(0.5));
    let scaled = Product { alpha: two.clone(), beta: half.clone(), ..Product::default() };
    let transposed = Product { transpose_a: true, transpose_b: true, ..Product::default() };
    let reduce = |reduction, axes, identity| Reduce { combiner: Combiner::Known(reduction), axes, identity };
    let locate = |largest, axis, last_tie| ArgExtremum { largest, axis, one_based: largest, last_tie };
    let einsum = |subscripts: &str| Einsum { subscripts: subscripts.into(), alpha: two.clone(), beta: half.clone() };
    vec![
        (reduce(Reduction::Sum, Some(vec![0, 2]), Some(0.into())), vec!["_in=T[0:3, 0:4, 0:6]"], "_out=y[0:8:2]"),
        (reduce(Reduction::Max, None, None), vec!["_in=x[0:12]"], "_out=x[3]"),
        (Scan(Reduction::Sum), vec!["_in=A[0:4, 2]"], "_out=A[0:4, 2]"),
        (MatMul(Product::default()), vec!["_a=A[0:4, 0:6]", "_b=B[0:6, 0:5]"], "_c=out[1, 0:4, 1:6]+"),
        (MatMul(Product::default()), vec!["_a=A[0:4, 0]", "_b=B[0, 0:5]"], "_c=out[1, 0:4, 1:6]"),
        (MatMul(Product::default()), vec!["_a=x[0:6]", "_b=B[0:6, 0:5]"], "_c=y[0:5]"),
        (MatMul(Product::default()), vec!["_a=S[0:4, 0:4]", "_b=S[0:4, 0:4]"], "_c=S[0:4, 0:4]"),
        (Gemm(transposed), vec!["_a=B[0:6, 0:5]", "_b=A[0:4, 0:6]"], "_c=out[0:5, 2, 0:4]"),
        (Gemm(scaled.clone()), vec!["_a=A[0:4, 0:6]", "_b=B[0:6, 0:5]", "_c=T[0, 0:4, 0:5]"], "_c=out[0, 0:4, 0:5]"),
        (BatchedMatMul(Product::default()), vec!["_a=T[0:3, 0:4, 0:6]", "_b=B[0:6, 0:5]"], "_c=out[0:3, 0:4, 0:5]"),
        (Gemv(Product { transpose_a: true, ..scaled }), vec!["_A=A[0:4, 0:6]", "_x=x[0:4]", "_y=y[0:6]"], "_y=y[0:6]"),
        (Dot { conjugate: true }, vec!["_x=z[0, 0:5]", "_y=z[1, 0:5]"], "_result=z[0, 5]"),
        (Ger { alpha: two.clone() }, vec!["_x=x[0:4]", "_y=y[0:6]", "_A=A[0:4, 0:6]"], "_res=out[0, 0:4, 0:6]"),
        (Axpy { a: half.clone() }, vec!["_x=x[0:12]", "_y=y[0:12]"], "_res=y[0:12]"),
        (einsum("bij,jk->kib"), vec!["a=T[0:3, 0:4, 0:6]", "b=B[0:6, 0:5]"], "c=out[0:5, 0:4, 0:3]"),
        (einsum("ii->"), vec!["a=S[0:4, 0:4]"], "c=y[0]"),
        (Transpose, vec!["_inp=S[0:4, 0:4]"], "_out=S[0:4, 0:4]"),
        (
            TensorTranspose { axes: vec![2, 0, 1], alpha: two.clone(), beta: half.clone() },
            vec!["_inp_tensor=T[0:3, 0:4, 0:6]"],
            "_out_tensor=out[0:6, 0:3, 0:4]",
        ),
        (
            TensorDot { left_axes: vec![2], right_axes: vec![0], permutation: Some(vec![2, 0, 1]) },
            vec!["_left_tensor=T[0:3, 0:4, 0:6]", "_right_tensor=B[0:6, 0:5]"],
            "_out_tensor=out[0:5, 0:3, 0:4]",
        ),
        (Cholesky { lower: true }, vec!["_a=S[0:4, 0:4]"], "_b=out[0, 0:4, 0:4]"),
        (Cholesky { lower: false }, vec!["_a=S[0:4, 0:4]"], "_b=out[0, 0:4, 0:4]"),
        (Solve, vec!["_ain=A[0:4, 0:4]", "_bin=B[0:4, 0:5]"], "_bout=out[0, 0:4, 0:5]"),
        (Solve, vec!["_ain=A[0:4, 0:4]", "_bin=x[0:4]"], "_bout=y[0:4]"),
        (Inverse, vec!["_ain=A[0:4, 1:5]"], "_aout=out[0, 0:4, 0:4]"),
        (Fft { inverse: true, factor: half, along_last_axis: false }, vec!["_inp=z[0, 0:6]"], "_out=z[1, 0:6]"),
        (Copy, vec!["_cpy_in=A[0:4, 0:3]"], "_cpy_out=y[0:12]"),
        (Fill { value: two }, vec![], "_fill_out=A[1:3, 0:6:2]"),
        (Fill { value: 0.into() }, vec!["_fill_val=x[2]"], "_fill_out=A[1:3, 0:6:2]"),
        (Merge, vec!["_mrg_t=x[0:6]", "_mrg_f=A[0:4, 0]", "_mrg_mask=mask[0:4, 0:6]"], "_mrg_out=T[0:3, 0:4, 0:6]"),
        (Broadcast { new_axis: Some(1) }, vec!["_src=x[0:4]"], "_dst=A[0:4, 0:6]"),
        (Broadcast { new_axis: None }, vec!["_src=x[0:6]"], "_dst=A[0:4, 0:6]"),
        (Rotate { axis: 1, shift: (-8).into() }, vec!["_x=A[0:4, 0:6]"], "_out=T[0, 0:4, 0:6]"),
        (locate(true, None, false), vec!["_x=A[0:4, 0:6]"], "_idx=at[0:2]"),
        (locate(false, Some(0), false), vec!["_x=A[0:4, 0:6]", "_mask=mask[0:4, 0:6]"], "_idx=at[0:6]"),
        (locate(true, Some(1), true), vec!["_x=mask[0:4, 0:6]"], "_idx=at[0:4]"),
        (All { axis: Some(0) }, vec!["_mask=mask[0:4, 0:6]"], "_out=flags[0:6]"),
        (Any { axis: None }, vec!["_mask=mask[0:4, 0:6]"], "_out=flags[1]"),
        (Count { axis: Some(1) }, vec!["_cnt_in=mask[0:4, 0:6]"], "_cnt_out=at[0:4]"),
        (Norm2 { axis: Some(0) }, vec!["_x=A[0:4, 0:6]"], "_out=y[0:6]"),
    ]
}

#[test]
fn expansions_and_files_keep_what_each_node_computes() {
    for (op, inputs, output) in cases() {
        let graph = example(op.clone(), &inputs, output);
        let mut expanded = graph.clone();
        expanded.transform(&["expand-library-nodes".parse().unwrap()], Validation::Each).unwrap();
        assert!(!expanded.text().contains("library "), "{op:?}");
        let saved = [Generation::Dace1, Generation::Dace2].map(|generation| {
            Graph::from_bytes(file::to_json(graph.sdfg(), Some(generation)).unwrap().as_bytes()).unwrap()
        });
        assert!(!matches!(op, Scan(_)) || saved.iter().all(|saved| saved.diff(&graph).is_empty()));
        let wanted = results(&graph);
        for changed in saved.iter().chain([&expanded]) {
            compare(&results(changed), &wanted, |_| 1e-10)
                .unwrap_or_else(|mismatch| panic!("{op:?} on {inputs:?}: {mismatch}"));
        }
    }
}

#[test]
fn an_unknown_node_is_kept_and_named() {
    let mut graph = example(Unknown { classpath: "my.Timer".into() }, &["a=x[0:12]"], "b=y[0:12]");
    let reports = graph.transform(&["expand-library-nodes".parse().unwrap()], Validation::Each).unwrap();
    assert!(!reports[0].changed && reports[0].to_string().contains("`my.Timer`"));
    let options = offlow::CompileOptions { target: offlow::Target::Cpu, ..Default::default() };
    let fault = graph.emit(&options, tempfile::tempdir().unwrap().path()).err().unwrap();
    assert!(fault.fault == offlow::Fault::Unsupported && fault.message.contains("my.Timer"), "{fault}");
}
