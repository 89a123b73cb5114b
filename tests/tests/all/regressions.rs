//! The smallest graph of each kind of fault that random graphs have shown.

use offlow::{Arguments, Arrays, OffloadOptions, Scalar, Target};
use offlow_core::graph::{Block, BlockKind};
use offlow_core::{Container, Sdfg};
use offlow_tests::build::*;
use offlow_tests::random::{Sample, Stage, check};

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

#[test]
fn jumps_in_a_body_that_is_unrolled() {
    let leave = branch(vec![("i % 2 == 0", vec![Block::new("leave", BlockKind::Return)])]);
    let add = state(|flow| _ = flow.tasklet(NONE, "y = i", &["y=s[0] +"]));
    let inner = graph(&["i"], [("s", floats("1"))], vec![leave, add]);
    let body = state(|flow| {
        flow.map("rows", "k=0:N", |flow| {
            flow.map("row", "i=0:6", |flow| _ = flow.nested(inner, &["i=i"], NONE, &["s=a[k] +"]));
            flow.tasklet(NONE, "y = k", &["y=b[k]"]);
        });
    });
    let sample = sample(over_n([("a", floats("N")), ("b", floats("N"))], vec![body]));
    assert_sound(&Sample { strategy: Some("team=4,rows=1"), ..sample }, Stage::Run(Target::Emulated));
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
