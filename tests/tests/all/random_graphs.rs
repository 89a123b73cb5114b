//! A seeded, quick run of what `offlow-fuzz` does at length, and proof that it notices faults.

use offlow::{Graph, OffloadOptions, Target};
use offlow_core::expr::Code;
use offlow_core::graph::{Block, BlockKind, Map, Node, NodeKind, Region, State, Tasklet};
use offlow_core::{Expr, Range, Scalar, Sdfg, Storage};
use offlow_tests::build::{container, sequence, state};
use offlow_tests::random::{Failure, Sample, Stage, check, check_pipeline};
use offlow_transforms::{Notes, Options, Pass};

fn assert_sound(samples: impl Iterator<Item = Sample>, stage: Stage) {
    let failure =
        |sample: Sample| check(&sample, stage).err().map(|failure| format!("seed {}: {failure}", sample.seed));
    let failures: Vec<_> = samples.filter_map(failure).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

fn batches(seeds: std::ops::Range<u64>) -> impl Iterator<Item = Sample> {
    seeds.step_by(3).map(|first| Sample::batch(&[first, first + 1, first + 2].map(Sample::new)))
}

#[test]
fn through_every_pass() {
    assert_sound((0..80).map(Sample::new), Stage::Passes);
}

#[test]
fn on_the_cpu() {
    assert_sound(batches(100..130), Stage::Run(Target::Cpu));
}

#[test]
fn on_the_cpu_with_sanitizers() {
    let mut fuzzer = std::process::Command::new(env!("CARGO_BIN_EXE_offlow-fuzz"));
    let output = fuzzer.args("cpu 16 --from 300 --batch 4 --jobs 1 --sanitize".split(' ')).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
}

#[test]
fn on_the_emulator() {
    assert_sound(batches(200..245), Stage::Run(Target::Emulated));
}

#[test]
fn of_plain_loops() {
    let batch = |first: u64| Sample::batch(&[first, first + 1, first + 2].map(Sample::of_loops));
    assert_sound((0..36).step_by(3).map(batch), Stage::Run(Target::Emulated));
    assert_sound((36..54).step_by(3).map(batch), Stage::Run(Target::Cpu));
}

/// Whether a faulty pass shows as a wrong result in one of 200 graphs.
fn is_caught(run: fn(&mut Sdfg, &Options, &mut Notes) -> offlow::Result<bool>) -> bool {
    let steps = [Pass { name: "faulty", summary: "", options: &[], run }.step()];
    let shows = |failure: Failure| failure.culprit == "faulty" && failure.message.contains("differs");
    (0..200).any(|seed| check_pipeline(&Sample::new(seed), &steps).is_err_and(shows))
}

/// Offloads, and then drops the first copy to the device.
fn offload_without_a_copy(sdfg: &mut Sdfg) -> bool {
    offlow_transforms::offload(sdfg, &OffloadOptions::default()).unwrap();
    let containers = sdfg.containers.clone();
    let storage = |state: &State, id| state[id].data().map(|name| containers[name].storage == Storage::GpuGlobal);
    sdfg.body.states_mut().into_iter().any(|state| {
        let upload = state
            .links()
            .into_iter()
            .find(|link| (storage(state, link.src), storage(state, link.dst)) == (Some(false), Some(true)));
        upload.map(|link| link.id).is_some_and(|edge| state.edge_mut(edge).memlet.take().is_some())
    })
}

#[test]
fn a_dropped_copy_is_caught() {
    assert!(is_caught(|sdfg, _, _| Ok(offload_without_a_copy(sdfg))));
}

/// Turns each loop around one tasklet into a map, as loop-to-map would if its dependence test always said "none".
fn parallelise_blindly(region: &mut Region) -> bool {
    let mut changed = false;
    for block in region.blocks.nodes_mut() {
        let BlockKind::Loop(repeated) = &block.kind else { continue };
        let ([only], Expr::Binary(offlow_core::expr::BinaryOp::Lt, _, end)) =
            (&repeated.body.all_blocks()[..], &repeated.condition)
        else {
            continue;
        };
        let (Some(mut state), (variable, start)) = (only.state().cloned(), repeated.init[0].clone()) else { continue };
        let work: Vec<_> = state.node_ids().into_iter().filter(|&id| state[id].data().is_none()).collect();
        let ([tasklet], true) = (&work[..], repeated.update[0].1 == Expr::Name(variable.clone()) + 1.into()) else {
            continue;
        };
        let range = Range::inclusive(start, (**end).clone() - 1.into());
        let entry =
            state.add_node(Node::new(NodeKind::MapEntry(Map { params: vec![(variable, range)], ..Map::default() })));
        let exit = state.add_node(Node::new(NodeKind::Exit(entry)));
        let links = state.incoming(*tasklet).into_iter().chain(state.outgoing(*tasklet));
        for (id, src, dst) in links.map(|link| (link.id, link.src, link.dst)).collect::<Vec<_>>() {
            let (mut first, border) = (state.remove_edge(id).unwrap(), if dst == *tasklet { entry } else { exit });
            let (mut second, [inward, outward]) = (
                first.clone(),
                ["IN", "OUT"].map(|side| offlow::Name::from(format!("{side}_{}", state[border].inputs.len()))),
            );
            state[border].inputs.insert(inward.clone(), None);
            state[border].outputs.insert(outward.clone(), None);
            (first.dst_connector, second.src_connector) = (Some(inward), Some(outward));
            state.add_edge(src, border, first);
            state.add_edge(border, dst, second);
        }
        state.add_edge(entry, *tasklet, Default::default());
        (block.kind, changed) = (BlockKind::State(state), true);
    }
    changed
}

#[test]
fn a_broken_dependence_test_is_caught() {
    assert!(is_caught(|sdfg, _, _| Ok(parallelise_blindly(&mut sdfg.body))));
}

/// A graph's own device code stands before the kernels, provided that some kernel holds C++.
fn without_barriers(sample: &Sample) -> Sample {
    let mut broken = sample.clone();
    let sdfg = &mut broken.sdfg;
    sdfg.snippets.global.insert("cuda".into(), "#define __syncthreads()".into());
    sdfg.containers.insert("__return".into(), container(Scalar::I32, "N"));
    let tasklet = NodeKind::Tasklet(Tasklet::new("cpp", Code::Cpp("out = 1;".into())));
    let cpp = state(|flow| _ = flow.map("cpp", "i=0:N", |flow| _ = flow.node(tasklet, &[""; 0], &["out=__return[i]"])));
    sdfg.body = sequence(vec![cpp, Block::new("rest", BlockKind::Region(std::mem::take(&mut sdfg.body)))]);
    broken
}

#[test]
fn dropped_barriers_are_caught() {
    let (stage, folder) = (Stage::Run(Target::Emulated), tempfile::tempdir().unwrap());
    let has_barriers = |sample: &Sample| {
        let options = sample.options(Target::Cuda).unwrap();
        let build = Graph::from(sample.sdfg.clone()).emit(&options, folder.path()).unwrap();
        let kernels = build.files.iter().find(|file| file.ends_with("random_kernels.cu")).map(std::fs::read_to_string);
        kernels.is_some_and(|text| {
            text.unwrap().split("__global__").skip(1).any(|kernel| kernel.contains("__syncthreads"))
        })
    };
    let shows = |sample: &Sample| {
        check(&without_barriers(sample), stage).is_err_and(|failure| failure.message.contains("differs"))
            && check(sample, stage).is_ok()
    };
    let in_blocks =
        |seed| Sample { strategy: Some("team=block,threads=64,gather=true,resident=true"), ..Sample::new(seed) };
    assert!((0..60).map(in_blocks).filter(has_barriers).any(|sample| shows(&sample)));
}
