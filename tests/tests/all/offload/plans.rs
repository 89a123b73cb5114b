//! What the host does after offload. Every plan is also checked against the interpreter.

use super::{NONE, as_written, floats, offloaded, outline};
use insta::assert_snapshot;
use offlow::OffloadOptions;
use offlow_core::graph::{Block, NodeKind};
use offlow_core::{Container, Sdfg};
use offlow_fixtures::Fixture;
use offlow_tests::build::*;
use offlow_tests::corpus;

pub(super) fn corpus_plan(name: &str, options: &OffloadOptions) -> String {
    let fixture = Fixture::named(name);
    let mut graph = corpus::load(&fixture).unwrap();
    graph.offload(options).unwrap();
    corpus::check_interpreted(&graph, &fixture.case).unwrap();
    outline(graph.sdfg())
}

fn plan_with(sdfg: &Sdfg, options: &OffloadOptions) -> String {
    outline(&offloaded(sdfg, options).unwrap().0)
}

fn plan(blocks: Vec<Block>) -> String {
    plan_with(&program(blocks), &as_written())
}

pub(super) fn program(blocks: Vec<Block>) -> Sdfg {
    let arguments = ["a", "b"].map(|name| (name, floats("8")));
    graph(&[], arguments.into_iter().chain([("grid", floats("8, 8")), ("s", floats("").transient())]), blocks)
}

pub(super) fn map(label: &str, range: &str, read: &str, written: &str) -> Block {
    state(|flow| {
        _ = flow.map(label, range, |flow| {
            _ = flow.tasklet(&[format!("x={read}")], "o = 0.5 * x + 0.25", &[format!("o={written}")])
        })
    })
}

fn pinned(label: &str, read: &str, written: &str) -> Block {
    let mut region = sequence(vec![map(label, "i=0:8", read, written)]);
    for node in region.states_mut().into_iter().flat_map(|state| state.nodes_mut()) {
        if let NodeKind::MapEntry(map) = &mut node.kind {
            map.host_map = true;
        }
    }
    region.all_blocks()[0].clone()
}

fn scalar(read: &str, written: &str) -> Block {
    state(|flow| _ = flow.tasklet(&[format!("x={read}")], "o = 0.5 * x + 0.125", &[format!("o={written}")]))
}

fn steps(body: Vec<Block>) -> Block {
    count("t", "0", "t < 3", 1, body)
}

#[test]
fn a_host_loop_copies_its_elements_on_the_host() {
    let keep = state(|flow| flow.copy("a[i]", "b[k]"));
    let body = vec![branch(vec![("a[i] > 0.5", vec![keep, assign("k", "(k * k + 1) % N")])])];
    let total = state(|flow| _ = flow.tasklet(NONE, "o = k", &["o=kept[0]"]));
    let blocks = vec![assign("k", "0"), count("i", "0", "i < N", 1, body), total];
    let sdfg = graph(&["N", "k"], [("a", floats("N")), ("b", floats("N")), ("kept", floats("1"))], blocks);
    let (_, outcome) = offloaded(&sdfg, &OffloadOptions { device_args: true, ..as_written() }).unwrap();
    let explanation = outcome.explanation.to_string();
    assert!(explanation.contains("to device  `b`"), "{explanation}");
}

#[test]
fn copies_stay_outside_the_time_loop() {
    assert_snapshot!(plan(vec![steps(vec![map("smooth", "i=0:8", "a[i]", "b[i]"), map("update", "i=0:8", "b[i]", "a[i]")])]), @r"
    copy a -> gpu_a
    copy b -> gpu_b
    while t < 3
      launch smooth
      launch update
    copy gpu_a -> a
    copy gpu_b -> b
    ");
}

#[test]
fn only_an_output_that_is_partly_written_is_uploaded() {
    assert_snapshot!(plan(vec![map("all", "i=0:8", "grid[i, 0]", "a[i]"), map("some", "i=1:8", "grid[i, 1]", "b[i]")]), @r"
    copy b -> gpu_b
    copy grid -> gpu_grid
    launch all
    launch some
    copy gpu_a -> a
    copy gpu_b -> b
    ");
}

#[test]
fn a_download_for_a_rare_branch_stays_in_the_branch() {
    let output = branch(vec![("t == 1", vec![pinned("output", "a[i]", "b[i]")])]);
    assert_snapshot!(plan(vec![steps(vec![output, map("step", "i=0:8", "a[i]", "a[i]")])]), @r"
    copy a -> gpu_a
    while t < 3
      if t == 1
        copy gpu_a -> a
        host output
      launch step
    copy gpu_a -> a
    ");
}

#[test]
fn scalar_work_between_kernels_is_one_kernel_of_one_thread() {
    let body = vec![map("step", "i=0:8", "a[i]", "a[i]"), scalar("a[3]", "s[0]"), scalar("s[0]", "a[0]")];
    assert_snapshot!(plan(vec![steps(body)]), @r"
    copy a -> gpu_a
    while t < 3
      launch step
      launch state_1_map
    copy gpu_a -> a
    ");
}

#[test]
fn a_sequential_loop_between_kernels_is_one_launch() {
    let edge = count("k", "1", "k < 8", 1, vec![scalar("grid[k - 1, 0]", "grid[k, 0]")]);
    assert_snapshot!(plan(vec![steps(vec![map("step", "i=0:8, j=0:8", "grid[i, j]", "grid[i, j]"), edge])]), @r"
    copy grid -> gpu_grid
    while t < 3
      launch step
      launch for_k_1_map
    copy gpu_grid -> grid
    ");
}

#[test]
fn a_sequential_sweep_stays_on_the_host_with_its_copies_outside() {
    let rows = count("l", "1", "l < 50", 1, vec![scalar("grid[k % 8, (l - 1) % 8]", "grid[k % 8, l % 8]")]);
    let sweep = count("k", "1", "k < 50", 1, vec![rows]);
    assert_snapshot!(plan(vec![map("first", "i=0:8, j=0:8", "grid[i, j]", "grid[i, j]"), sweep]), @r"
    copy grid -> gpu_grid
    launch first
    copy gpu_grid -> grid
    while k < 50
      while l < 50
        host compute
    ");
}

#[test]
fn a_search_of_device_data_returns_only_its_result() {
    let search =
        count("k", "1", "k < 8", 1, vec![branch(vec![("grid[k, t] > grid[best, t]", vec![assign("best", "k")])])]);
    let body = vec![assign("best", "0"), search, map("scale", "j=0:8", "grid[best, j]", "grid[best, j]")];
    assert_snapshot!(plan(vec![steps(body)]), @r"
    copy grid -> gpu_grid
    while t < 3
      launch for_k_1_map
      copy gpu_best_result -> best_result
      launch scale
    copy gpu_grid -> grid
    ");
}

#[test]
fn a_short_nest_of_loops_is_no_sweep() {
    let nest = count(
        "k",
        "1",
        "k < 4",
        1,
        vec![count("l", "1", "l < 4", 1, vec![scalar("grid[k - 1, l - 1]", "grid[k, l]")])],
    );
    assert_snapshot!(plan(vec![steps(vec![map("step", "i=0:8, j=0:8", "grid[i, j]", "grid[i, j]"), nest])]), @r"
    copy grid -> gpu_grid
    while t < 3
      launch step
      launch for_k_1_map
    copy gpu_grid -> grid
    ");
}

#[test]
fn a_branch_of_scalar_work_on_device_data_needs_no_transfer() {
    let limit = branch(vec![("a[2] > 0.5", vec![scalar("a[2]", "a[1]")])]);
    assert_snapshot!(plan(vec![steps(vec![map("step", "i=0:8", "a[i]", "a[i]"), limit])]), @r"
    copy a -> gpu_a
    while t < 3
      launch step
      launch if_1_map
    copy gpu_a -> a
    ");
}

#[test]
fn scalars_that_only_the_host_writes_go_by_value() {
    assert_snapshot!(corpus_plan("offload_carried_scalar", &as_written()), @r"
    copy force -> gpu_force
    copy v -> gpu_v
    copy x -> gpu_x
    host _Mult_
    host assign_14_4
    while _ < STEPS
      launch offload_carried_scalar_program_16
      host _Add_
      host assign_18_8
      host _Mult_
      host _Add_
      host assign_19_8
      launch offload_carried_scalar_program_20
    copy gpu_v -> v
    copy gpu_x -> x
    ");
}

#[test]
fn control_flow_fetches_single_elements() {
    assert_snapshot!(corpus_plan("offload_element_on_edge", &as_written()), @r"
    copy keys -> gpu_keys
    copy x -> gpu_x
    while t < STEPS
      launch rate_map
      copy gpu_keys -> keys_element
      copy score -> score_element
      if score_element > 0.0
        launch shrink_map
      else
        launch grow_map
    copy gpu_keys -> keys
    copy gpu_x -> x
    ");
}

#[test]
fn a_guarded_read_is_not_fetched_out_of_bounds() {
    let guarded = branch(vec![("t > 0 and a[t - 1] > 0.1", vec![map("other", "i=0:8", "b[i]", "b[i]")])]);
    assert_snapshot!(plan(vec![steps(vec![map("step", "i=0:8", "a[i]", "a[i]"), guarded])]), @r"
    copy a -> gpu_a
    copy b -> gpu_b
    while t < 3
      launch step
      copy gpu_a -> a_element
      if t > 0 and a_element > 0.1
        launch other
    copy gpu_a -> a
    copy gpu_b -> b
    ");
}

#[test]
fn a_condition_reads_through_a_view_that_an_earlier_state_bound() {
    let bind = state(|flow| {
        flow.read_through("part", "a[2:5]");
        flow.map("use", "i=0:3", |flow| _ = flow.tasklet(&["x=part[i]"], "o = x + 1", &["o=b[i]"]));
    });
    let test = branch(vec![("part[1] < 0", vec![map("then", "i=0:8", "b[i]", "b[i]")])]);
    let negate =
        state(|flow| _ = flow.map("negate", "i=0:8", |flow| _ = flow.tasklet(&["x=a[i]"], "o = -x", &["o=a[i]"])));
    let mut sdfg = program(vec![bind, negate, test]);
    sdfg.containers.insert("part".into(), view(offlow::Scalar::F64, "3"));
    for device_args in [false, true] {
        offloaded(&sdfg, &OffloadOptions { device_args, ..as_written() }).unwrap();
    }
}

#[test]
fn a_map_range_is_fetched() {
    assert_snapshot!(corpus_plan("offload_dynamic_range", &as_written()), @r"
    copy a -> gpu_a
    copy seed -> gpu_seed
    launch bounds_map
    launch widths_map
    copy bounds -> bounds_element
    copy bounds -> bounds_element_0
    launch rows
    copy gpu_a -> a
    ");
}

#[test]
fn only_the_value_that_steers_a_loop_returns_to_the_host() {
    assert_snapshot!(corpus_plan("offload_reduced_loop_condition", &as_written()), @r"
    copy a -> gpu_a
    copy x -> gpu_x
    launch start_map
    copy gpu_change -> change
    while change > tol
      launch reset_map
      launch newton_map
      copy gpu_change -> change
    copy gpu_trips -> trips
    copy gpu_x -> x
    ");
}

#[test]
fn nested_graphs_are_followed() {
    assert_snapshot!(corpus_plan("offload_nested_free_tasklets", &as_written()), @r"
    copy a -> gpu_a
    copy b -> gpu_b
    launch square_map
    call boundary
      launch corners_map
      launch top_row_map
    launch add_map
    copy gpu_b -> b
    ");
}

#[test]
fn references_are_set_on_the_side_that_uses_them() {
    assert_snapshot!(corpus_plan("feature_references", &as_written()), @r"
    copy even -> gpu_even
    copy odd -> gpu_odd
    copy rows -> gpu_rows
    aim at gpu_rows -> current
    while t < STEPS
      if rem(t, 2) == 0
        aim at gpu_even -> current
      else
        aim at gpu_odd -> current
      aim at gpu_rows -> row
      launch update_map
      launch record_map
    copy gpu_even -> even
    copy gpu_odd -> odd
    copy gpu_rows -> rows
    ");
}

#[test]
fn arguments_on_the_device_are_not_copied() {
    let sdfg = program(vec![map("smooth", "i=0:8", "a[i]", "b[i]"), scalar("b[0]", "a[0]")]);
    assert_snapshot!(plan_with(&sdfg, &OffloadOptions { device_args: true, ..as_written() }), @r"
    launch smooth
    launch compute_map
    ");
    assert_snapshot!(plan_with(&sdfg, &OffloadOptions { device_data: vec!["a".into()], ..as_written() }), @r"
    launch smooth
    launch compute_map
    copy gpu_b -> b
    ");
}

#[test]
fn two_names_for_one_array_see_each_others_writes() {
    let inner = vec![
        map("write", "i=0:8", "a[i]", "a[i]"),
        pinned("edit", "b[i]", "b[i]"),
        map("again", "i=0:8", "a[i]", "a[i]"),
    ];
    let inner = graph(&[], ["a", "b"].map(|name| (name, floats("8"))), inner);
    let passed = ["a=a[0:8]", "b=a[0:8]"];
    assert_snapshot!(plan(vec![state(|flow| _ = flow.nested(inner, NONE, &passed, &passed))]), @r"
    copy a -> gpu_a
    call call
      launch write
      copy b -> host_b
      host edit
      copy host_b -> b
      launch again
    copy gpu_a -> a
    ");
}

#[test]
fn a_transient_that_starts_as_zeros_on_each_visit_still_does() {
    let mut sdfg = program(vec![steps(vec![state(|flow| {
        flow.map("sum", "i=0:8", |flow| _ = flow.tasklet(&["x=a[i]"], "o = x", &["o=bins[i % 2] +"]));
        flow.map("use", "i=0:8", |flow| _ = flow.tasklet(&["x=bins[i % 2]"], "o = 0.1 * x", &["o=a[i]"]));
        for node in flow.state.nodes_mut() {
            if let NodeKind::Access(access) = &mut node.kind {
                access.setzero = access.data == "bins";
            }
        }
    })])]);
    sdfg.containers.insert("bins".into(), Container::transient(floats("2")));
    assert_snapshot!(plan_with(&sdfg, &OffloadOptions { host_maps: vec!["use".into()], ..as_written() }), @r"
    while t < 3
      copy a -> gpu_a
      launch zero_bins
      launch sum
      copy gpu_bins -> bins
      host use
    ");
}
