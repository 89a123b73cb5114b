//! The integers that configure a graph are compiled in, for as long as the caller keeps to one value.

use offlow::{Arguments, Array, CompileOptions, Graph, Layout, Number, Scalar, Target, Value};
use offlow_tests::program::program;
use std::collections::BTreeSet;

/// `scheme` and `species` configure it, and `step` does not.
fn configurable() -> Graph {
    Graph::from(program(
        "in A: float64[N]
        in scheme: int32
        sym species, step: int64
        tmp q: float64[3, N]
        map m=0:3, i=0:N | q[m, i] = m
        if scheme == 0:
          map i=0:N | q[species, i] = q[species, i] + 10.0
        elif scheme == 1:
          map i=0:N | q[species, i] = q[species, i] + 20.0
        elif scheme != 2 and scheme != 3:
          scheme[0] = 7
        if step == 0 or scheme == 7:
          map i=0:N | A[i] = -1.0
        else:
          map i=0:N | A[i] = q[1, i]",
    ))
}

#[test]
fn a_function_compiles_again_once_for_each_switch_that_changes() {
    let options = CompileOptions { target: Target::Cpu, ..CompileOptions::default() };
    let (mut function, mut builds) = (configurable().function(&options).unwrap(), BTreeSet::new());
    let calls = [
        ([1, 1, 0], -1.0, 1),
        ([1, 1, 1], 21.0, 1),
        ([0, 1, 2], 11.0, 2),
        ([5, 1, 3], -1.0, 2),
        ([1, 1, 4], 21.0, 2),
        ([1, 2, 5], 1.0, 3),
        ([0, 0, 6], 1.0, 3),
    ];
    for ([scheme, species, step], want, programs) in calls {
        let mut a = Array::zeros(Scalar::F64, Layout::row_major(&[4])).unwrap();
        let numbers =
            [("scheme", scheme), ("species", species), ("step", step)].map(|(name, n)| (name, Value::from(n as i64)));
        function.call(numbers.into_iter().chain([("A", (&mut a).into())])).unwrap();
        builds.insert(function.report().unwrap().build_s.to_bits());
        assert_eq!((a.values().last().unwrap().float(), builds.len()), (want, programs), "in step {step}");
    }
}

#[test]
fn a_program_refuses_another_value_than_it_was_compiled_for() {
    let graph = configurable();
    let arguments = |scheme| {
        let given = [("N", 4), ("scheme", scheme), ("species", 1), ("step", 1)];
        let given = given.map(|(name, value)| (name.into(), Array::scalar(Scalar::I64, Number::Int(value))));
        Arguments::made_up(&graph.signature(), given.into_iter().collect(), 1).unwrap()
    };
    // With this scheme the graph changes its own switch.
    let (mut first, mut other) = (arguments(5), arguments(1));
    let options = CompileOptions {
        target: Target::Emulated,
        constants: graph.constants_for(&first),
        ..CompileOptions::default()
    };
    let mut program = graph.compile(&options).unwrap();
    program.run(&mut first, 1).unwrap();
    assert!(first.get("A").unwrap().values().all(|value| value.float() == -1.0));
    assert_eq!(program.run(&mut other, 1).unwrap_err().message, "`scheme` is 1, but the program was compiled for 5");
}
