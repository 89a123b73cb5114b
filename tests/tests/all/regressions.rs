//! The smallest graph of each kind of fault that random graphs have shown.

use offlow::{Arguments, Arrays, CompileOptions, Graph, OffloadOptions, PASSES, Scalar, Target, Validation};
use offlow_core::graph::{Block, BlockKind, NodeKind};
use offlow_core::{Container, Lifetime, Sdfg};
use offlow_tests::build::*;
use offlow_tests::random::{Sample, Stage, check, check_build};

const NONE: &[&str] = &[];

fn floats(shape: &str) -> Container {
    container(Scalar::F64, shape)
}

fn over_n<'a>(containers: impl IntoIterator<Item = (&'a str, Container)>, blocks: Vec<Block>) -> Sdfg {
    graph(&["N"], containers, blocks)
}

/// Small whole numbers, with every size 7.
fn sample(sdfg: Sdfg) -> Sample {
    let sizes =
        sdfg.symbols.keys().map(|name| (name.clone(), offlow::Array::scalar(Scalar::I64, offlow::Number::Int(7))));
    let mut inputs: Arrays = Arguments::made_up(&sdfg.signature(), sizes.collect(), 0).unwrap().into_inputs();
    for array in inputs.values_mut().filter(|array| array.dtype().is_float()) {
        let mut values = array
            .values()
            .map(|value| offlow::Number::Int((value.float() * 9.0) as i64))
            .collect::<Vec<_>>()
            .into_iter();
        *array = offlow::Array::from_fn(array.dtype(), array.layout().clone(), || values.next().unwrap()).unwrap();
    }
    Sample { seed: 0, sdfg, inputs, offload: OffloadOptions::default(), strategy: None }
}

#[track_caller]
fn assert_sound(sample: &Sample, stage: Stage) {
    check(sample, stage).unwrap_or_else(|failure| panic!("{failure}"));
}

#[track_caller]
fn assert_sound_at_any_size(sdfg: Sdfg, target: Target, strategy: Option<&str>) {
    let options = CompileOptions { target, strategy: strategy.map(String::from), ..CompileOptions::default() };
    check_build(&sample(sdfg), &options).unwrap_or_else(|failure| panic!("{failure}"));
}

#[test]
fn jumps_in_a_body_that_is_unrolled() {
    let copy = state(|flow| _ = flow.tasklet(&["x=from[0]"], "y = x + 1", &["y=to[0]"]));
    let leave =
        branch(vec![("to[0] > 6", vec![branch(vec![("i > 2", vec![Block::new("leave", BlockKind::Return)])])])]);
    let double = state(|flow| _ = flow.tasklet(&["x=to[0]"], "y = 2 * x", &["y=to[0]"]));
    let inner = graph(&["i"], [("from", floats("1")), ("to", floats("1"))], vec![copy, leave, double]);
    let body = state(|flow| {
        flow.map("rows", "k=0:N", |flow| {
            flow.map("row", "i=0:16", |flow| _ = flow.nested(inner, &["i=i"], &["from=a[k, i]"], &["to=b[k, i]"]));
            flow.tasklet(&["x=b[k, 3]"], "y = x", &["y=c[k]"]);
        });
    });
    let sdfg = over_n([("a", floats("N, 16")), ("b", floats("N, 16")), ("c", floats("N"))], vec![body]);
    assert_sound_at_any_size(sdfg, Target::Emulated, Some("team=4,rows=1"));
}

#[test]
fn a_map_whose_exit_no_edge_reaches() {
    let body = state(|flow| {
        let entry = flow.map("idle", "i=0:N", |flow| _ = flow.tasklet(&["x=a[i]"], "y = x", NONE));
        let exit = flow.state.scopes().unwrap().exit(entry);
        let edge = flow.state.incoming(exit)[0].id;
        flow.state.remove_edge(edge);
    });
    let mut sample = sample(over_n([("a", floats("N"))], vec![body]));
    sample.offload.simplify = false;
    assert_sound(&sample, Stage::Run(Target::Emulated));
}

#[test]
fn short_rows_that_shift_along_a_diagonal() {
    let rows = |fill: fn(&mut Flow)| count("i", "1", "i < 19", 1, vec![state(fill)]);
    let reads_the_row_before = rows(|flow| {
        flow.map("row", "j=1:8", |flow| _ = flow.tasklet(&["x=a[i - 1, j - 1]"], "y = x", &["y=a[i, j]"]));
    });
    let writes_the_row_after = rows(|flow| {
        flow.map("row", "j=0:7", |flow| {
            flow.tasklet(&["x=c[i, j]"], "y = x; z = -x", &["y=b[i, j]", "z=b[i + 1, j + 1]"]);
        });
    });
    let arrays = ["a", "b", "c"].map(|name| (name, floats("20, 8")));
    let sdfg = graph(&[], arrays, vec![reads_the_row_before, writes_the_row_after]);
    assert_sound(&sample(sdfg), Stage::Run(Target::Cpu));
}

#[test]
fn an_empty_nested_graph_in_a_map() {
    let idle = graph(&[], [], vec![state(|_| {})]);
    let body = state(|flow| _ = flow.map("idle", "i=0:N", |flow| _ = flow.nested(idle, NONE, NONE, NONE)));
    let inline = PASSES.iter().find(|pass| pass.name == "inline").unwrap().step();
    let mut graph = Graph::from(over_n([("a", floats("N"))], vec![body]));
    graph.transform(&[inline], Validation::Each).unwrap();
    let state = graph.sdfg().body.states().next().unwrap();
    let (exit, _) = state.nodes().find(|(_, node)| matches!(node.kind, NodeKind::Exit(_))).unwrap();
    assert_eq!(state.incoming(exit).len(), 1, "the map's exit is still reached");
}

#[test]
fn swept_time_steps_whose_work_grows() {
    let step = state(|flow| {
        flow.map("fill", "i=0:N, j=0:t", |flow| _ = flow.tasklet(NONE, "y = t", &["y=a[i, j]"]));
        flow.tasklet(NONE, "y = 0", &["y=b[1, t]"]);
    });
    let sdfg = over_n([("a", floats("N, N")), ("b", floats("N, N"))], vec![count("t", "1", "t < N", 1, vec![step])]);
    assert_sound_at_any_size(sdfg, Target::Cpu, None);
}

#[test]
fn private_scratch_in_a_body_that_is_unrolled() {
    let turn = state(|flow| {
        flow.map("fill", "j=0:N", |flow| _ = flow.tasklet(&["x=row[j]"], "y = x", &["y=t[j]"]));
        flow.map("turn", "j=0:N", |flow| _ = flow.tasklet(&["x=t[N - 1 - j]"], "y = x", &["y=row[j]"]));
    });
    let containers = [("first", floats("")), ("row", floats("N")), ("t", floats("N").transient())];
    let inner = graph(&["N"], containers, vec![branch(vec![("first * first > 4", vec![turn])])]);
    let body = state(|flow| {
        flow.map("planes", "k=0:N", |flow| {
            flow.map("rows", "i=0:16", |flow| {
                flow.private("first");
                flow.tasklet(&["x=b[k, i]"], "y = x + 1", &["y=first"]);
                flow.nested(inner, &["N=N"], &["first=first", "row=a[k, i, 0:N]"], &["row=a[k, i, 0:N]"]);
            });
            flow.tasklet(&["x=a[k, 3, 0]"], "y = x", &["y=c[k]"]);
        });
    });
    let arrays = [("a", floats("N, 16, N")), ("b", floats("N, 16")), ("c", floats("N"))];
    let sdfg = over_n(arrays.into_iter().chain([("first", floats("").transient())]), vec![body]);
    assert_sound_at_any_size(sdfg, Target::Emulated, Some("team=4,rows=1"));
}

#[test]
fn a_host_element_that_a_nested_kernel_gets_as_a_scalar() {
    let leave = branch(vec![("factor < 0", vec![Block::new("leave", BlockKind::Return)])]);
    let scale = state(|flow| {
        flow.map("scale", "j=0:N", |flow| _ = flow.tasklet(&["x=row[j]", "f=factor"], "y = f * x", &["y=row[j]"]));
    });
    let inner = graph(&["N"], [("factor", floats("")), ("row", floats("N"))], vec![leave, scale]);
    let call = state(|flow| _ = flow.nested(inner, &["N=N"], &["factor=u[t]", "row=a[0:N]"], &["row=a[0:N]"]));
    let sdfg = over_n([("a", floats("N")), ("u", floats("N"))], vec![count("t", "0", "t < N", 1, vec![call])]);
    let mut sample = sample(sdfg);
    sample.offload.simplify = false;
    assert_sound(&sample, Stage::Run(Target::Emulated));
}

#[test]
fn a_persistent_container_that_becomes_private() {
    let kept = || Container { lifetime: Lifetime::Persistent, ..floats("1") };
    let double = state(|flow| _ = flow.tasklet(&["x=t[0]"], "y = 2 * x", &["y=out[0]"]));
    let inner = graph(&[], [("t", kept()), ("out", floats("1"))], vec![branch(vec![("t[0] > 2", vec![double])])]);
    let trip = state(|flow| {
        flow.tasklet(&["x=a[i]"], "y = x", &["y=t[0]"]);
        flow.map("row", "j=0:N", |flow| _ = flow.nested(inner, NONE, &["t=t[0]"], &["out=b[i, j]"]));
    });
    let containers = [("a", floats("N")), ("b", floats("N, N")), ("t", kept().transient())];
    let sdfg = over_n(containers, vec![count("i", "0", "i < N", 1, vec![trip])]);
    assert_sound(&sample(sdfg), Stage::Run(Target::Emulated));
}

#[test]
fn a_bound_from_host_memory_on_an_axis_that_moves_into_the_kernel() {
    let sum = state(|flow| _ = flow.map("sum", "i=0:N, j=0:k", |flow| _ = flow.tasklet(NONE, "y = j", &["y=a[i] +"])));
    let containers = [("a", floats("N")), ("lengths", container(Scalar::I32, "N"))];
    let sample = sample(over_n(containers, vec![assign("k", "lengths[0] % 3 + 2"), sum]));
    let offload = OffloadOptions { simplify: false, ..OffloadOptions::default() };
    let options = CompileOptions { target: Target::Emulated, strict_fp: true, offload, ..CompileOptions::default() };
    check_build(&sample, &options).unwrap_or_else(|failure| panic!("{failure}"));
}

#[test]
fn a_sum_under_a_branch_in_ragged_blocks() {
    let work = state(|flow| {
        flow.map("ragged", "j=0:i", |flow| _ = flow.tasklet(NONE, "y = 4", &["y=row[j] +"]));
        flow.map("sum", "j=0:N", |flow| _ = flow.tasklet(&["x=from[j]"], "y = x", &["y=total[0] +"]));
    });
    let containers = [("row", floats("N")), ("from", floats("N")), ("total", floats("1"))];
    let inner = graph(&["N", "i"], containers, vec![branch(vec![("i % 2 == 0", vec![work])])]);
    let body = state(|flow| {
        flow.map("blocks", "i=0:N, k=0:N", |flow| {
            flow.nested(inner, &["N=N", "i=i"], &["from=b[0:N]"], &["row=a[i, 0:N] +", "total=c[i] +"]);
        });
    });
    let sdfg = over_n([("a", floats("N, N")), ("b", floats("N")), ("c", floats("N"))], vec![body]);
    assert_sound_at_any_size(sdfg, Target::Emulated, None);
}
