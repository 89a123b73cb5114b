//! Pins, the reasons that offload gives, and the story of `levmask`.

use super::plans::{corpus_plan, map, program};
use super::{NONE, as_written, floats, offloaded, outline};
use insta::assert_snapshot;
use offlow::{Fault, Graph, OffloadOptions, Step, Validation};
use offlow_core::graph::{LibraryOp, Schedule, State};
use offlow_core::validate::validate;
use offlow_core::{Sdfg, Storage, file};
use offlow_fixtures::Fixture;
use offlow_tests::build::*;
use offlow_tests::corpus;

fn host_map(name: &str) -> OffloadOptions {
    OffloadOptions { host_maps: vec![name.into()], ..OffloadOptions::default() }
}

fn host_data(name: &str) -> OffloadOptions {
    OffloadOptions { host_data: vec![name.into()], ..OffloadOptions::default() }
}

fn load(name: &str) -> (Graph, Fixture) {
    let fixture = Fixture::named(name);
    (corpus::load(&fixture).unwrap(), fixture)
}

fn steps(passes: &[&str]) -> Vec<Step> {
    passes.iter().map(|pass| pass.parse().unwrap()).collect()
}

fn reloaded(sdfg: &Sdfg) -> Sdfg {
    file::from_bytes(file::to_json(sdfg, None).unwrap().as_bytes()).unwrap()
}

#[test]
fn a_pinned_map_in_a_time_loop_moves_only_its_own_data() {
    assert_snapshot!(corpus_plan("offload_pinned_in_time_loop", &OffloadOptions { simplify: false, ..host_map("limit_map") }), @r"
    copy table -> gpu_table
    copy u -> gpu_u
    while t < STEPS
      launch evaluate_map
      copy gpu_flux -> flux
      host limit_map
      copy limited -> gpu_limited
      launch advance_map
    copy gpu_u -> u
    ");
}

#[test]
fn host_data_keeps_its_writers_on_the_host_and_gives_kernels_a_copy() {
    assert_snapshot!(corpus_plan("offload_levmask_host_data", &OffloadOptions { simplify: false, ..host_data("levmask") }), @r"
    copy w -> gpu_w
    launch scale_map
    host fill_map
    host set_levmask
    host set_limit
    copy levmask -> gpu_levmask
    launch clip_map
    if not levmask[0]
      launch negate_map
    copy gpu_w -> w
    ");
}

#[test]
fn a_map_can_be_named_by_its_guid() {
    let (mut graph, _) = load("offload_levmask");
    let guid = graph
        .sdfg()
        .body
        .states()
        .flat_map(State::nodes)
        .find(|(_, node)| node.label() == "damp_map")
        .unwrap()
        .1
        .guid
        .clone();
    assert_eq!(graph.offload(&host_map(&guid)).unwrap().explanation.host_maps(), ["damp_map"]);
}

#[test]
fn pins_reach_into_nested_graphs() {
    for options in [host_map("top_row_map"), host_data("cells")] {
        for simplify in [true, false] {
            let (mut graph, fixture) = load("offload_nested_free_tasklets");
            let on_host =
                graph.offload(&OffloadOptions { simplify, ..options.clone() }).unwrap().explanation.host_maps();
            assert!(on_host.contains(&"top_row_map".into()) && !on_host.contains(&"add_map".into()), "{on_host:?}");
            corpus::check_interpreted(&graph, &fixture.case).unwrap();
        }
    }
}

#[test]
fn a_pin_inside_a_map_keeps_the_whole_map_on_the_host() {
    let on_host = load("offload_map_transient").0.offload(&host_map("use")).unwrap().explanation.host_maps();
    assert!(on_host.contains(&"rows".into()) && on_host.contains(&"use".into()), "{on_host:?}");
}

#[test]
fn a_library_node_can_be_pinned() {
    let dot = state(|flow| {
        _ = flow.library(LibraryOp::Dot { conjugate: false }, &["_x=a[0:8]", "_y=a[0:8]"], "_result=b[0]")
    });
    let sdfg = program(vec![map("scale", "i=0:8", "a[i]", "a[i]"), dot]);
    assert_snapshot!(outline(&offloaded(&sdfg, &OffloadOptions { simplify: false, ..host_map("Dot") }).unwrap().0), @r"
    copy a -> gpu_a
    launch scale
    copy gpu_a -> a
    host Dot
    ");
}

#[test]
fn pins_survive_saving() {
    for (options, pinned) in [(host_map("clip_map"), "clip_map"), (host_data("levmask"), "fill_map")] {
        let (mut graph, _) = load("offload_levmask_host_data");
        graph.offload(&options).unwrap();
        // New options make it place everything afresh.
        let again = offlow_transforms::offload(
            &mut reloaded(graph.sdfg()),
            &OffloadOptions { device_args: true, ..as_written() },
        );
        assert!(again.unwrap().explanation.host_maps().contains(&pinned.into()));
    }
}

#[test]
fn a_name_that_matches_nothing_lists_near_misses() {
    let fault = |options: OffloadOptions| load("offload_levmask").0.offload(&options).unwrap_err().to_string();
    assert_snapshot!(fault(host_map("clip")), @r"
    there is no map or library node `clip`
      help: did you mean `clip_map`?
    ");
    assert_snapshot!(fault(host_data("lev_mask")), @r"
    there is no container `lev_mask`
      help: did you mean `levmask`?
    ");
    assert_snapshot!(fault(OffloadOptions { device_data: vec!["W".into()], ..as_written() }), @r"
    there is no argument `W`
      help: did you mean `w`?
    ");
    assert_snapshot!(fault(OffloadOptions { exclude_copyout: vec!["levmask".into()], ..as_written() }), @"`levmask` is a transient, not an argument");
    assert_snapshot!(fault(OffloadOptions { device_data: vec!["w".into()], ..host_data("w") }), @"`w` is pinned to the host, so it cannot be device data");
}

#[test]
fn everything_has_a_reason() {
    let (mut graph, _) = load("offload_levmask");
    assert_snapshot!(graph.offload(&OffloadOptions { simplify: false, ..host_data("levmask") }).unwrap().explanation, @r"
    work
      host    tasklet `set_levmask` in levels > init: it writes `levmask`, which is pinned to the host
      host    tasklet `set_limit` in levels > init: it is scalar work, and the device would save no transfer
      device  map `clip_map` in clip: it is parallel
      device  tasklet `clip` in clip > clip_map: it is inside map `clip_map`
      device  map `damp_map` in damp: it is parallel
      device  tasklet `damp` in damp > damp_map: it is inside map `damp_map`
    data
      both    `w`: the caller holds it on the host; map `clip_map` reads it on the device
      both    `levmask`: it is pinned to the host; tasklet `set_levmask` writes it on the host; map `clip_map` reads it on the device
      host    `limit`: tasklet `set_limit` writes it on the host
    copies
      to device  `w` in copy_in: the caller passes it on the host, and map `clip_map` reads it on the device
      to device  `levmask` in copy_to_device: tasklet `set_levmask` wrote it on the host, and map `clip_map` reads it on the device
      to host    `w` in copy_to_host: map `damp_map` wrote it on the device, and the caller expects it on the host
    ");
}

#[test]
fn levmask_and_its_map_stay_on_the_host() {
    let (mut graph, fixture) = load("offload_levmask");
    graph.transform(&steps(&["wrap-free-tasklets", "force-on-host:names=levmask"]), Validation::Each).unwrap();
    let mut graph = Graph::from_bytes(file::to_json(graph.sdfg(), None).unwrap().as_bytes()).unwrap();
    graph.offload(&OffloadOptions { permissive: true, register_transients: false, ..as_written() }).unwrap();
    assert_eq!(graph.validate(), []);
    assert!(!graph.sdfg().containers["levmask"].storage.is_device());
    corpus::check_interpreted(&graph, &fixture.case).unwrap();
    assert_snapshot!(outline(graph.sdfg()), @r"
    copy w -> gpu_w
    while jk < NLEV
      host set_levmask_map
      host set_limit_map
    copy levmask -> gpu_levmask
    launch clip_map
    launch damp_map
    copy gpu_w -> w
    ");
}

#[test]
fn a_host_tasklet_that_writes_device_memory_is_refused_and_then_mended() {
    let (graph, fixture) = load("offload_levmask");
    let mut broken = graph.sdfg().clone();
    broken.containers["levmask"].storage = Storage::GpuGlobal;
    let faults = validate(&broken);
    assert_eq!(faults[0].fault, Fault::Placement);
    assert_snapshot!(faults[0].message, @"tasklet `set_levmask` runs on the host but writes `levmask`, which is in device memory (GPU_Global)");
    let mut mended = Graph::from_bytes(file::to_json(&broken, None).unwrap().as_bytes()).unwrap();
    mended.offload(&OffloadOptions::default()).unwrap();
    assert_eq!(mended.validate(), []);
    corpus::check_interpreted(&mended, &fixture.case).unwrap();
}

#[test]
fn force_on_host_can_pin_readers_and_says_when_it_finds_nothing() {
    let (mut graph, _) = load("offload_levmask");
    assert_snapshot!(graph.transform(&steps(&["force-on-host:names=levmask"]), Validation::Each).unwrap()[0], @"force-on-host: did not apply because no unpinned map or library node writes `levmask`; `wrap-free-tasklets` puts a map around free tasklets");
    graph.transform(&steps(&["force-on-host:names=levmask+limit,readers=true"]), Validation::Each).unwrap();
    assert_eq!(graph.offload(&as_written()).unwrap().explanation.host_maps(), ["clip_map", "damp_map"]);
}

#[test]
fn a_chain_of_tasklets_gets_one_map_unless_other_work_comes_between() {
    let chain = state(|flow| {
        flow.tasklet(&["x=a[0]"], "o = x", &["o=s[0]"]);
        flow.tasklet(&["x=s[0]"], "o = x\np = 2 * x", &["o=a[1]", "p=r[0]"]);
        flow.map("between", "i=0:8", |flow| _ = flow.tasklet(&["x=a[i]"], "o = x", &["o=b[i]"]));
        flow.tasklet(&["x=r[0]", "y=b[1]"], "o = x + y", &["o=grid[0, 0]"]);
    });
    let mut sdfg = program(vec![chain, state(|flow| _ = flow.tasklet(NONE, "o = 1.0", &["o=b[0]"]))]);
    sdfg.containers.insert("r".into(), floats("").transient());
    let before = super::results(&sdfg).unwrap();
    let reports =
        offlow_transforms::run_passes(&mut sdfg, &steps(&["wrap-free-tasklets"; 2]), Validation::Each).unwrap();
    offlow_runtime::compare(&super::results(&sdfg).unwrap(), &before, |_| 0.0).unwrap();
    assert_snapshot!(outline(&sdfg), @r"
    host compute_map
    host between
    host compute_map
    host compute_map
    ");
    assert_snapshot!(reports[1], @"wrap-free-tasklets: did not apply because every tasklet is inside a map");
    assert!(
        sdfg.body
            .states()
            .flat_map(State::nodes)
            .all(|(_, node)| node.schedule().is_none_or(|own| *own == Schedule::Default))
    );
}
