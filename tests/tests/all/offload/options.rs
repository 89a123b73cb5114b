//! The options that DaCe's users know.

use super::plans::{map, program};
use super::{as_written, outline};
use insta::assert_snapshot;
use offlow::{Fault, OffloadOptions, Step, Validation};
use offlow_core::graph::{LibraryOp, Map, NodeKind, Schedule, State};
use offlow_core::validate::validate;
use offlow_core::{Sdfg, Storage};
use offlow_fixtures::Fixture;
use offlow_tests::build::state;
use offlow_tests::corpus;
use offlow_transforms::offload;

fn map_transient(options: &OffloadOptions) -> Sdfg {
    let mut graph = corpus::load(&Fixture::named("offload_map_transient")).unwrap();
    graph.offload(options).unwrap();
    graph.sdfg().clone()
}

fn find_map(sdfg: &Sdfg, label: &str) -> Map {
    let maps = sdfg.body.states().flat_map(State::nodes).find_map(|(_, node)| match &node.kind {
        NodeKind::MapEntry(map) if map.label == label => Some(map.clone()),
        _ => None,
    });
    maps.unwrap()
}

#[test]
fn every_combination_gives_a_valid_graph() {
    let fixture = Fixture::named("offload_map_transient");
    let original = corpus::load(&fixture).unwrap();
    for choice in 0..256 {
        let [simplify, register_transients, sequential_innermaps, permissive, device_args, no_in, no_out, sized] =
            std::array::from_fn(|bit| choice >> bit & 1 == 1);
        let options = OffloadOptions {
            simplify,
            register_transients,
            sequential_innermaps,
            permissive,
            device_args,
            exclude_copyin: Vec::from_iter(no_in.then(|| "a".into())),
            exclude_copyout: Vec::from_iter(no_out.then(|| "b".into())),
            block_size: sized.then_some([64, 2, 1]),
            validation: [Validation::Each, Validation::End, Validation::Never][choice % 3],
            ..OffloadOptions::default()
        };
        let mut graph = original.clone();
        graph.offload(&options).unwrap();
        assert_eq!(graph.validate(), [], "{options:?}");
        if !no_in && !no_out {
            corpus::check_interpreted(&graph, &fixture.case).unwrap();
        }
    }
}

#[test]
fn what_is_inside_kernels_can_keep_its_defaults() {
    let inside = |sdfg: Sdfg| (sdfg.containers["row"].storage.clone(), find_map(&sdfg, "fill").schedule);
    assert_eq!(inside(map_transient(&as_written())), (Storage::Register, Schedule::Sequential));
    let options = OffloadOptions { register_transients: false, sequential_innermaps: false, ..as_written() };
    assert_eq!(inside(map_transient(&options)), (Storage::Default, Schedule::Default));
}

#[test]
fn the_block_size_goes_on_kernels_and_must_be_possible() {
    let sdfg = map_transient(&OffloadOptions { block_size: Some([64, 2, 1]), ..as_written() });
    assert_eq!((find_map(&sdfg, "rows").block_size, find_map(&sdfg, "fill").block_size), (Some([64, 2, 1]), None));
    for block_size in [[0, 1, 1], [64, 32, 1], [1, 1, 128], [u32::MAX; 3]].map(Some) {
        let fault =
            offload(&mut program(vec![state(|_| {})]), &OffloadOptions { block_size, ..as_written() }).unwrap_err();
        assert_eq!(fault.fault, Fault::Option);
    }
}

#[test]
fn excluded_copies_are_left_out() {
    let options =
        OffloadOptions { exclude_copyin: vec!["a".into()], exclude_copyout: vec!["b".into()], ..as_written() };
    assert_snapshot!(outline(&map_transient(&options)), @r"
    copy b -> gpu_b
    launch rows
    ");
}

#[test]
fn an_unknown_library_node_is_an_error_unless_offload_is_permissive() {
    let unknown = LibraryOp::Unknown { classpath: "weather.Radiation".into() };
    let sdfg = program(vec![
        map("scale", "i=0:8", "a[i]", "a[i]"),
        state(|flow| _ = flow.library(unknown, &["_in=a[0:8]"], "_out=b[0:8]")),
    ]);
    assert_snapshot!(offload(&mut sdfg.clone(), &as_written()).unwrap_err(), @r"
    cannot offload library node `Unknown` (`weather.Radiation`): its meaning is unknown
      at state_1 > Unknown
      help: `--permissive` leaves it on the host
    ");
    let mut lenient = sdfg;
    let outcome = offload(&mut lenient, &OffloadOptions { permissive: true, ..as_written() }).unwrap();
    assert_snapshot!(outcome.warnings().next().unwrap(), @"library node `Unknown` (`weather.Radiation`) stays on the host: its meaning is unknown");
    assert_snapshot!(outline(&lenient), @r"
    copy a -> gpu_a
    launch scale
    copy gpu_a -> a
    host Unknown
    ");
}

#[test]
fn the_steps_run_alone_give_what_offload_gives() {
    let original = corpus::load(&Fixture::named("offload_nested_free_tasklets")).unwrap();
    let transformed = |passes: &[&str]| {
        let mut graph = original.clone();
        graph
            .transform(&passes.iter().map(|pass| pass.parse().unwrap()).collect::<Vec<Step>>(), Validation::Each)
            .unwrap();
        assert_eq!(validate(graph.sdfg()), []);
        graph.text()
    };
    assert_eq!(transformed(&["place-work", "merge-kernels", "place-data"]), transformed(&["offload:simplify=false"]));
}
