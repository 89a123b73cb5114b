//! What the corpus does not show of the interpreter: its checks, and the rarer constructs. Values are worked out by hand.

use offlow::{Arguments, Array, Arrays, Fault, Number, Result, Scalar};
use offlow_core::expr::{Code, Reduction};
use offlow_core::graph::*;
use offlow_core::{Container, ContainerKind, DataType, Expr, Sdfg};
use offlow_runtime::{InterpretOptions, Layout, interpret_with};
use offlow_tests::build::*;

const NONE: &[&str] = &[];

fn floats(shape: &str) -> Container {
    container(Scalar::F64, shape)
}

/// Arrays that are not given hold 1, 2, 3 and so on. Returns `out`.
fn run_with(sdfg: &Sdfg, given: &[(&str, &[f64])], options: InterpretOptions) -> Result<Vec<f64>> {
    let mut inputs = Arrays::new();
    for (name, container) in sdfg.containers.iter().filter(|(_, container)| !container.transient) {
        let shape: Vec<_> = container.shape.iter().map(|extent| extent.as_int().unwrap() as usize).collect();
        let listed = given.iter().find(|(own, _)| own == name).map_or(&[][..], |(_, values)| values);
        let mut values = listed.iter().copied().chain((1..).map(f64::from)).map(Number::Float);
        let array =
            Array::from_fn(container.dtype.scalar().unwrap(), Layout::row_major(&shape), || values.next().unwrap());
        inputs.insert(name.clone(), array?);
    }
    let mut arguments = Arguments::bind(&sdfg.signature(), inputs)?;
    interpret_with(sdfg, &mut arguments, options)?;
    Ok(arguments.get("out").unwrap().values().map(|value| (value.float() * 1e9).round() / 1e9).collect())
}

fn run(sdfg: &Sdfg) -> Result<Vec<f64>> {
    run_with(sdfg, &[], InterpretOptions::default())
}

fn one_state<'a>(containers: impl IntoIterator<Item = (&'a str, Container)>, fill: impl FnOnce(&mut Flow)) -> Sdfg {
    graph(&[], containers, vec![state(fill)])
}

fn shift(read: &str, code: &str) -> Sdfg {
    one_state([("A", floats("2, 3")), ("out", floats("3"))], |flow| {
        flow.map("shift", "i=0:3", |flow| _ = flow.tasklet(&[read], code, &["o=out[i]"]));
    })
}

#[test]
fn an_index_out_of_bounds_is_named_with_its_memlet_and_place() {
    let fault = run(&shift("a=A[0, i + 1]", "o = a")).unwrap_err();
    assert_eq!(fault.fault, Fault::OutOfBounds);
    assert_eq!(
        fault.to_string(),
        "memlet `A[0, i + 1]` reaches `A[0, 3]`, but dimension 1 runs from 0 to 2\n  at state_0 > shift > compute"
    );
}

#[test]
fn subscripts_and_copies_are_checked_too() {
    assert!(run(&shift("a=A[1, 0:3]", "o = a[i - 1]")).unwrap_err().message.contains("`A[1, -1]`"));
    let copy = one_state([("A", floats("3")), ("out", floats("3"))], |flow| flow.copy("A[1:4]", "out[0:3]"));
    assert!(run(&copy).unwrap_err().message.contains("memlet `A[1:4]` reaches `A[3]`"));
}

#[test]
fn a_dynamic_input_may_lie_out_of_bounds_until_it_is_used() {
    assert_eq!(run(&shift("a=A[0, i + 1]?", "o = a if i < 2 else 0")).unwrap(), [2.0, 3.0, 0.0]);
    assert!(run(&shift("a=A[0, i + 1]?", "o = a")).is_err());
}

#[test]
fn a_transient_starts_as_nan() {
    let sdfg = one_state([("t", floats("1").transient()), ("out", floats("1"))], |flow| flow.copy("t[0]", "out[0]"));
    assert!(run(&sdfg).unwrap()[0].is_nan());
}

#[test]
fn backward_maps_show_iterations_that_depend_on_each_other() {
    let sdfg = one_state([("out", floats("3"))], |flow| {
        flow.map("race", "i=1:3", |flow| _ = flow.tasklet(&["a=out[i - 1]"], "o = a", &["o=out[i]"]));
    });
    let backward = InterpretOptions { backward_maps: true, ..InterpretOptions::default() };
    assert_eq!(run(&sdfg).unwrap(), [1.0, 1.0, 1.0]);
    assert_eq!(run_with(&sdfg, &[], backward).unwrap(), [1.0, 1.0, 2.0]);
}

#[test]
fn an_endless_loop_meets_the_repeat_limit() {
    let sdfg = graph(&[], [("out", floats("1"))], vec![count("t", "0", "True", 1, vec![state(|_| {})])]);
    let limited = InterpretOptions { repeat_limit: Some(100), ..InterpretOptions::default() };
    assert!(run_with(&sdfg, &[], limited).unwrap_err().message.contains("over 100 times"));
}

#[test]
fn an_overlapping_copy_reads_before_it_writes() {
    assert_eq!(
        run(&one_state([("out", floats("4"))], |flow| flow.copy("out[0:3]", "out[1:4]"))).unwrap(),
        [1.0, 1.0, 2.0, 3.0]
    );
}

#[test]
fn structs_combine_by_a_custom_function() {
    let pair = DataType::Struct {
        name: "pair".into(),
        fields: vec![("at".into(), Scalar::I32.into()), ("value".into(), Scalar::F64.into())],
    };
    let sdfg =
        one_state([("A", floats("4")), ("best", container(pair, "").transient()), ("out", floats("2"))], |flow| {
            flow.tasklet(NONE, "o = pair(at=-1, value=0.0)", &["o=best"]);
            flow.map("search", "i=0:4", |flow| {
                flow.tasklet(
                    &["a=A[i]"],
                    "o = pair(at=i, value=a)",
                    &["o=best[0] lambda x, y: x if x.value > y.value else y"],
                );
            });
            flow.tasklet(&["b=best"], "p = b.at\nq = b.value", &["p=out[0]", "q=out[1]"]);
        });
    assert_eq!(run_with(&sdfg, &[("A", &[1.0, 7.0, 9.0, 2.0])], InterpretOptions::default()).unwrap(), [2.0, 9.0]);
}

#[test]
fn a_consume_scope_also_takes_what_it_pushes() {
    let stream = Container { kind: ContainerKind::Stream { buffer_size: 8.into() }, ..floats("1").transient() };
    let sdfg = one_state([("A", floats("2")), ("queue", stream), ("out", floats("1"))], |flow| {
        flow.copy("A[0:2]", "queue[0]");
        let entry = flow.map("count_down", "worker=0:1", |flow| {
            flow.tasklet(
                &["n=queue[0]?"],
                "total = n\nif n > 1:\n  next = n - 1",
                &["total=out[0] +", "next=queue[0]?"],
            );
        });
        let (label, worker, schedule) = ("count_down".into(), "worker".into(), Schedule::Default);
        let consume = Consume { label, worker, workers: 1.into(), condition: None, chunk_size: 1, schedule };
        flow.state[entry].kind = NodeKind::ConsumeEntry(Box::new(consume));
        flow.state.rename_connector(entry, "IN_1", "IN_stream");
        flow.state.rename_connector(entry, "OUT_1", "OUT_stream");
    });
    assert_eq!(run(&sdfg).unwrap(), [1.0 + 1.0 + (2.0 + 1.0)]);
}

#[test]
fn a_cpp_tasklet_sees_values_pointers_and_global_code() {
    let mut sdfg = one_state([("A", floats("3")), ("out", floats("3"))], |flow| {
        let tasklet = Tasklet::new("cpp", Code::Cpp("o = twice(all[2 - i]) + one;".into()));
        flow.map("each", "i=0:3", |flow| {
            _ = flow.node(NodeKind::Tasklet(tasklet), &["all=A[0:3]", "one=A[i]"], &["o=out[i]"])
        });
    });
    sdfg.snippets.global.insert("frame".into(), "double twice(double x) { return 2 * x; }".into());
    assert_eq!(run(&sdfg).unwrap(), [7.0, 6.0, 5.0]);
}

/// Each input is a connector, a shape and its values. The output starts as 1, 2, 3 and so on.
#[track_caller]
fn check_library(op: LibraryOp, inputs: &[(&str, &str, &[f64])], (output, shape): (&str, &str), expected: &[f64]) {
    let wire = |connector: &str, name: &str, shape| format!("{connector}={name}[{}]", floats(shape).whole());
    let names: Vec<_> = inputs.iter().map(|(connector, ..)| format!("in{connector}")).collect();
    let named = || names.iter().map(String::as_str).zip(inputs);
    let containers = named().map(|(name, (_, shape, _))| (name, floats(shape))).chain([("out", floats(shape))]);
    let wires: Vec<_> = named().map(|(name, (connector, shape, _))| wire(connector, name, shape)).collect();
    let sdfg = one_state(containers, |flow| _ = flow.library(op, &wires, &wire(output, "out", shape)));
    let given: Vec<_> = named().map(|(name, (.., values))| (name, *values)).collect();
    assert_eq!(run_with(&sdfg, &given, InterpretOptions::default()).unwrap(), expected);
}

#[test]
fn products() {
    use LibraryOp::*;
    let scaled = Product { alpha: 2.into(), beta: 10.into(), transpose_a: true, transpose_b: false };
    let (column, row) = (("_a", "2, 1", &[][..]), ("_b", "1, 3", &[][..]));
    check_library(MatMul(Product::default()), &[column, row], ("_c", "2, 3"), &[1.0, 2.0, 3.0, 2.0, 4.0, 6.0]);
    check_library(Gemv(scaled), &[("_A", "3, 2", &[]), ("_x", "3", &[])], ("_y", "2"), &[54.0, 76.0]);
    check_library(
        Ger { alpha: 2.into() },
        &[("_x", "2", &[]), ("_y", "2", &[]), ("_A", "2, 2", &[])],
        ("_res", "2, 2"),
        &[3.0, 6.0, 7.0, 12.0],
    );
    check_library(Axpy { a: 3.into() }, &[("_x", "2", &[]), ("_y", "2", &[5.0, 7.0])], ("_res", "2"), &[8.0, 13.0]);
    let dot = TensorDot { left_axes: vec![0], right_axes: vec![1], permutation: Some(vec![1, 0]) };
    check_library(
        dot,
        &[("_left_tensor", "2, 2", &[]), ("_right_tensor", "2, 2", &[])],
        ("_out_tensor", "2, 2"),
        &[7.0, 10.0, 15.0, 22.0],
    );
}

#[test]
fn factorisations() {
    use LibraryOp::*;
    check_library(
        Cholesky { lower: false },
        &[("_a", "2, 2", &[4.0, 2.0, 2.0, 10.0])],
        ("_b", "2, 2"),
        &[2.0, 1.0, 0.0, 3.0],
    );
    check_library(
        Solve,
        &[("_ain", "2, 2", &[0.0, 2.0, 1.0, 1.0]), ("_bin", "2", &[4.0, 5.0])],
        ("_bout", "2"),
        &[3.0, 2.0],
    );
    check_library(Inverse, &[("_ain", "2, 2", &[])], ("_aout", "2, 2"), &[-2.0, 1.0, 1.5, -0.5]);
    check_library(
        Fft { inverse: false, factor: Expr::float(0.5), along_last_axis: false },
        &[("_inp", "4", &[])],
        ("_out", "4"),
        &[5.0, -1.0, -1.0, -1.0],
    );
}

#[test]
fn operations_along_a_dimension() {
    use LibraryOp::*;
    let values = &[3.0, 0.0, 4.0, 4.0, 4.0, 1.0][..];
    let search = |axis, last_tie| ArgExtremum { largest: true, axis, one_based: true, last_tie };
    check_library(search(Some(1), true), &[("_x", "2, 3", values)], ("_idx", "2"), &[3.0, 2.0]);
    check_library(search(None, false), &[("_x", "2, 3", values)], ("_idx", "2"), &[1.0, 3.0]);
    check_library(
        Rotate { axis: 1, shift: (-1).into() },
        &[("_x", "2, 3", &[])],
        ("_out", "2, 3"),
        &[3.0, 1.0, 2.0, 6.0, 4.0, 5.0],
    );
    check_library(Broadcast { new_axis: Some(1) }, &[("_src", "2", &[])], ("_dst", "2, 2"), &[1.0, 1.0, 2.0, 2.0]);
    check_library(All { axis: Some(0) }, &[("_mask", "2, 3", values)], ("_out", "3"), &[1.0, 0.0, 1.0]);
    check_library(Count { axis: None }, &[("_cnt_in", "2, 3", values)], ("_cnt_out", "1"), &[5.0]);
    check_library(Norm2 { axis: None }, &[("_x", "3", values)], ("_out", "1"), &[5.0]);
    check_library(Scan(Reduction::Sum), &[("_in", "3", &[])], ("_out", "3"), &[1.0, 3.0, 6.0]);
    check_library(Fill { value: 9.into() }, &[], ("_fill_out", "2"), &[9.0, 9.0]);
}
