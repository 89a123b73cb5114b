//! A loop pass that breaks the program is caught, and named.

use offlow::{Fault, OffloadOptions, Scalar};
use offlow_loops::ir::{Barrier, Buffer, Builtin, Element, Expr, Map, Program, Side, Stmt, Target};
use offlow_loops::{LowerOptions, OptimizeOptions, PIPELINE, Pass, Step, lower, run_steps, verify_kernel};
use offlow_tests::program::program;

fn lowered() -> Program {
    let mut sdfg = program("in A, B: float64[N]\nmap i=0:N | B[i] = 2.0 * A[i]");
    offlow_transforms::offload(&mut sdfg, &OffloadOptions { device_args: true, ..OffloadOptions::default() }).unwrap();
    lower(&sdfg, &LowerOptions::default()).unwrap()
}

/// Runs the whole pipeline and then the pass.
fn fault_of(run: fn(&mut Program, &mut offlow_loops::Context)) -> String {
    let steps = [Step::All(PIPELINE), Step::Run(Pass { name: "planted", run })];
    let options = OptimizeOptions { verify: true, ..OptimizeOptions::default() };
    let fault = run_steps(&mut lowered(), &steps, &options, &mut |_, _| Ok(())).unwrap_err();
    assert_eq!(fault.fault, Fault::Internal);
    fault.message
}

fn the_map(program: &mut Program) -> &mut Map {
    program.body.iter_mut().find_map(|stmt| if let Stmt::Map(map) = stmt { Some(map) } else { None }).unwrap()
}

fn store_instead(program: &mut Program, value: Expr) {
    let Some(Stmt::Assign(Target::Element(_), stored)) = the_map(program).body.last_mut() else { panic!("no store") };
    *stored = value;
}

#[test]
fn a_use_before_definition() {
    let fault = fault_of(|program, _| {
        let late = program.add_var("late", Scalar::F64);
        store_instead(program, late.into());
        the_map(program).body.push(Stmt::set(late, Expr::number(1, Scalar::F64)));
    });
    insta::assert_snapshot!(fault, @"the loop pass `planted` broke the program: `late` is used before it is defined");
}

#[test]
fn a_wrong_type() {
    let fault = fault_of(|program, _| store_instead(program, Expr::number(1, Scalar::F32)));
    insta::assert_snapshot!(fault, @"the loop pass `planted` broke the program: the value has the wrong type: float32 for float64, in `B[i] = 1.0f`");
}

#[test]
fn a_private_buffer_that_escapes() {
    let fault = fault_of(|program, _| {
        let buffer = program.add_buffer(Scalar::F64, Buffer::temporary("own", vec![2.into()], Side::Device));
        let clear = Stmt::store(Element { buffer, indices: vec![0.into()] }, Expr::number(0, Scalar::F64));
        the_map(program).body.extend([Stmt::Declare(buffer), clear.clone()]);
        let later = the_map(program).with(vec![], vec![clear]);
        program.body.push(Stmt::Map(later));
    });
    insta::assert_snapshot!(fault, @"the loop pass `planted` broke the program: `own` escapes its declaration, in `own[0] = 0.0`");
}

#[test]
fn a_barrier_under_a_divergent_branch() {
    let mut program = Program::default();
    let position = program.add_index("position");
    let kernel = |source: Builtin| {
        let wait = Stmt::when(Expr::from(position).less(3), vec![Stmt::Barrier(Barrier::Block)]);
        verify_kernel(&program, &[Stmt::set(position, source), wait], &[], 64, "planted")
    };
    kernel(Builtin::Block).unwrap();
    insta::assert_snapshot!(kernel(Builtin::Thread).unwrap_err().message, @"the loop pass `planted` broke the program: `barrier of the block` stands under a divergent branch");
}

#[test]
fn a_pass_can_be_skipped_unless_results_depend_on_it() {
    let run = |name: &str| {
        let options = OptimizeOptions { skip: vec![name.into()], ..OptimizeOptions::default() };
        run_steps(&mut lowered(), PIPELINE, &options, &mut |_, _| Ok(()))
    };
    let times = run("fuse").unwrap().times;
    assert!(times.contains_key("collapse") && !times.contains_key("fuse"));
    assert_eq!(run("order-sums").unwrap_err().fault, Fault::Option);
}
