//! What `validate` refuses and warns of, and what the text form and `diff` show.

use offlow::{Graph, Scalar};
use offlow_core::graph::{Block, BlockKind, Edge, NodeKind};
use offlow_core::{Sdfg, Storage};
use offlow_fixtures::Fixture;
use offlow_tests::build::*;
use offlow_tests::corpus::{self, load, sweep};

fn example(blocks: Vec<Block>) -> Sdfg {
    graph(&["N", "K"], [("A", container(Scalar::F64, "N, 4")), ("B", container(Scalar::F64, "N"))], blocks)
}

fn mapped(params: &str, read: &str, write: &str) -> Block {
    state(|flow| {
        _ = flow.map("sweep", params, |flow| _ = flow.tasklet(&[format!("a={read}")], "b = a", &[format!("b={write}")]))
    })
}

fn faults(sdfg: Sdfg) -> String {
    Graph::from(sdfg)
        .validate()
        .iter()
        .map(|fault| format!("{}: {} ({})\n", fault.place, fault.message, fault.fault))
        .collect()
}

#[test]
fn the_corpus_is_valid_and_warned_of_only_where_an_order_is_open() {
    // ICON's two stores meet only if it has no levels, which nothing in the graph rules out.
    let open = ["report_order_left_open/v1", "icon_velocity_tendencies/v1"];
    sweep(corpus::all(), |fixture| {
        let graph = load(fixture)?;
        assert_eq!(graph.validate(), []);
        assert_eq!(!graph.races().is_empty(), open.contains(&fixture.to_string().as_str()), "{:?}", graph.races());
        Ok(())
    });
}

#[test]
fn every_fault_is_reported_with_its_place() {
    let dangling = state(|flow| {
        let tasklet = flow.tasklet(&["a=B[0]"], "b = a", &["b=C[0]"]);
        flow.state[tasklet].inputs.insert("spare".into(), None);
    });
    let cyclic = state(|flow| {
        let tasklet = flow.tasklet(&["a=B[0]"], "b = a", &["b=B[1]"]);
        flow.state.add_edge(tasklet, tasklet, Edge::default());
    });
    let inner = graph(&["M"], [("x", container(Scalar::F64, "M"))], vec![]);
    let unmapped = state(|flow| _ = flow.nested(inner, &[""], &["y=B[0:N]"], &[""]));
    let blocks = vec![
        mapped("i=0:N", "A[i]", "B[N]"),
        state(|flow| flow.copy("A[0, 0:4]", "B[0:3]")),
        dangling,
        cyclic,
        unmapped,
        assign("B", "A[0]"),
        Block::new("leave", BlockKind::Break),
    ];
    insta::assert_snapshot!(faults(example(blocks)), @r"
    state_0 > sweep: memlet `A[0:N]` has 1 indices, but `A` has 2 dimensions (invalid)
    state_0 > compute: memlet `A[i]` has 1 indices, but `A` has 2 dimensions (invalid)
    state_0 > compute: memlet `B[N]` is out of bounds: dimension 0 has N elements (out-of-bounds)
    state_1 > B: a copy joins `A[0, 0:4]` and `B[0:3]`, which hold 4 and 3 elements (invalid)
    state_2 > compute: input `spare` has no edge (invalid)
    state_2 > C: there is no container `C` (invalid)
    state_3: the state has a cycle (invalid)
    state_4 > call: connector `y` names no container of the nested graph (invalid)
    state_4 > call: `x` is an argument of the nested graph, but no connector supplies it (invalid)
    state_4 > call: the nested graph reads `M`, which its symbol mapping lacks (invalid)
    set_5 > state_0: control flow assigns to `B`, which is a container and not a symbol (invalid)
    set_5 > state_0: `A[0]` has 1 indices, but `A` has 2 dimensions (invalid)
    leave_6: `break` or `continue` stands outside any loop (invalid)
    ");
}

#[test]
fn a_host_tasklet_may_not_write_device_memory() {
    let mut sdfg = load(&Fixture::named("offload_levmask")).unwrap().sdfg().clone();
    sdfg.containers["levmask"].storage = Storage::GpuGlobal;
    assert!(faults(sdfg).contains("tasklet `set_levmask` runs on the host but writes `levmask`"));
}

#[test]
fn only_maps_that_surely_race_are_warned_of() {
    for (params, read, write, races) in [
        ("i=1:N", "B[i - 1]", "B[i]", true),
        ("i=0:N, j=0:4", "A[i, j]", "B[i]", true),
        ("i=0:N, j=0:4", "A[i, j]", "B[i + j]", true),
        ("i=0:N, j=0:4", "A[i, j]", "B[i]+", false),
        ("i=0:N, j=0:1", "A[i, j]", "B[i]", false),
        ("i=1:N:2", "B[i - 1]", "B[i]", false),
        ("i=0:4", "B[i + 4]", "B[i]", false),
        ("i=0:N", "B[i]", "B[i]", false),
        ("i=0:K", "B[i + N - K]", "B[i]", false),
    ] {
        let warnings = Graph::from(example(vec![mapped(params, read, write)])).races();
        assert_eq!(warnings.len(), usize::from(races), "{write} = {read} for {params}");
    }
}

#[test]
fn the_text_form_shows_meaning() {
    insta::assert_snapshot!(load(&Fixture::named("offload_levmask")).unwrap().text(), @r"
    graph offload_levmask
      array levmask: bool[NLEV] transient
      array w: float64[NLEV, NCELL]
      scalar limit: float64 transient
      symbol NCELL: int32
      symbol NLEV: int32
      loop levels (jk = 0; jk < NLEV; jk = jk + 1)
        state init
          tasklet set_levmask
            out = rem(jk, 3) != 1
            out -> levmask[jk]
          tasklet set_limit
            out = 0.65
            out -> limit[0]
      state clip
        map clip_map [k = 0:NLEV, c = 0:NCELL]
          tasklet clip
            old <- w#0[k, c]
            on <- levmask[k]
            top <- limit[0]
            fresh = min(old, top) if on else old
            fresh -> w#1[k, c]
      state damp
        map damp_map [k = 0:NLEV, c = 0:NCELL]
          tasklet damp
            old <- w#0[k, c]
            on <- levmask[k]
            top <- limit[0]
            fresh = old + 1.0 if on else old * top
            fresh -> w#1[k, c]
    ");
}

#[test]
fn diff_ignores_guids_and_shows_old_and_new_values() {
    let before = example(vec![mapped("i=0:N", "A[i, 0]", "B[i]"), assign("K", "1")]);
    let mut after = example(vec![mapped("i=1:N", "A[i, 1]", "B[i]"), assign("K", "1")]);
    after.containers["B"].storage = Storage::CpuPinned;
    for node in after.body.states_mut().into_iter().flat_map(|state| state.nodes_mut()) {
        node.guid = "new".into();
        if let NodeKind::Tasklet(tasklet) = &mut node.kind {
            tasklet.side_effects = true;
        }
    }
    let differences: Vec<_> = Graph::from(before).diff(&after.into()).iter().map(ToString::to_string).collect();
    insta::assert_snapshot!(differences.join("\n"), @r"
    graph
      - array B: float64[N]
      + array B: float64[N] CPU_Pinned
    state state_0
      - map sweep [i = 0:N]
      + map sweep [i = 1:N]
    state state_0 > map sweep
      - tasklet compute
      + tasklet compute side_effects
    state state_0 > map sweep > tasklet compute
      - a <- A[i, 0]
      + a <- A[i, 1]
    ");
}

#[test]
fn diff_sees_the_order_of_blocks() {
    let [first, second] =
        ["first", "second"].map(|label| Block { label: label.into(), ..mapped("i=0:N", "B[i]", "B[i]") });
    let ordered = |blocks: [&Block; 2]| Sdfg {
        body: offlow_core::graph::Region::sequence(blocks.map(Block::clone)),
        ..example(vec![])
    };
    assert_eq!(Graph::from(ordered([&first, &second])).diff(&ordered([&second, &first]).into()).len(), 2);
}
