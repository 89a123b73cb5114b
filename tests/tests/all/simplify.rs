//! `simplify`, `raise-control-flow`, `inline` and `specialize`.

use offlow::{Fault, Validation};
use offlow_core::graph::{Block, BlockKind, Jump, NodeKind, Region, State};
use offlow_core::{Scalar, Sdfg};
use offlow_fixtures::Case;
use offlow_runtime::Random;
use offlow_tests::build::{container, count, expr, graph, state, view};
use offlow_tests::corpus::{check_interpreted, load};
use offlow_tests::program::{checked, nesting, program, reasons};

const SIZES: &[&str] = &["N=N", "M=M", "K=K"];

fn tasklets(sdfg: &Sdfg) -> usize {
    sdfg.body.states().flat_map(State::nodes).filter(|(_, node)| matches!(node.kind, NodeKind::Tasklet(_))).count()
}

fn transients(sdfg: &Sdfg) -> Vec<&str> {
    sdfg.containers.iter().filter(|(_, container)| container.transient).map(|(name, _)| name.as_str()).collect()
}

#[test]
fn temporaries_fold_into_their_reader_and_keep_their_types() {
    let text = "in x: float64[2]\ntmp whole: int32\ntmp half, unread: float64\nwhole[0] = 9 * x[0]\nunread[0] = 1\nk = x[1] + 1\nhalf[0] = whole[0] / 2\nx[0] = half[0] * k";
    let (sdfg, _) = checked(&program(text), "simplify");
    assert_eq!((tasklets(&sdfg), sdfg.body.blocks.node_count(), transients(&sdfg)), (1, 1, vec![]));
}

#[test]
fn a_read_does_not_move_past_a_write() {
    let (sdfg, _) =
        checked(&program("in x: float64[2]\ntmp t: float64\nt[0] = x[0]\nx[0] = x[1]\nx[1] = t[0]"), "simplify");
    assert_eq!(transients(&sdfg), ["t"]);
}

#[test]
fn a_value_carried_round_a_loop_survives_the_merging_of_its_states() {
    let text =
        "in x: float64[N]\ntmp a: float64[2]\nfor i in 0..N:\n if 1 > 2:\n  a[0] = 0\n a[i % 2] = i\n x[i] = a[0]";
    assert_eq!(checked(&program(text), "simplify").0.body.states().count(), 1);
}

#[test]
fn symbols_with_one_value_are_replaced() {
    let text = "in x: float64[N]\nin n: int32\nsym past, last: int64\nsym limit: int32\npast = N + 1\nlast = past - 1\nlimit = n + 1\nfor i in 0..min(last, limit):\n x[i] = last";
    let (sdfg, _) = checked(&program(text), "simplify");
    assert_eq!(sdfg.assigned_symbols().iter().collect::<Vec<_>>(), ["i", "n_value"]);
}

#[test]
fn old_state_machines_get_the_loops_of_their_newer_twins() {
    for case in ["cholesky_by_columns", "gauss_seidel_poisson", "julia_escape_time", "feature_break_continue_return"] {
        let [old, new] = ["v1", "v2"].map(|variant| {
            let fixture = Case::named(case).variant(variant);
            let mut graph = load(&fixture).unwrap();
            graph.transform(&["raise-control-flow".parse().unwrap()], Validation::Each).unwrap();
            check_interpreted(&graph, &fixture.case).unwrap();
            nesting(graph.sdfg()).replace("for count", "while")
        });
        assert_eq!(old, new);
    }
}

#[test]
fn random_jumps_keep_their_results() {
    let (mut with_loops, mut with_jumps) = (0, 0);
    for seed in 0..120 {
        let mut random = Random::new(seed);
        let mut below = |count: usize| (random.bits() % count as u64) as usize;
        let mut sdfg = program("in x: int64[1]\nsym fuel: int64\nx[0] = 0");
        let work = |number: usize| {
            let code = format!("o = (3 * a + {number}) % 1009");
            Block {
                label: format!("work_{number}").into(),
                ..state(|flow| _ = flow.tasklet(&["a=x[0]"], &code, &["o=x[0]"]))
            }
        };
        let mut region = Region::sequence([Block::new("start", BlockKind::State(State::default()))]);
        let ids: Vec<_> = (0..3 + below(5)).map(|number| region.blocks.add_node(work(number))).collect();
        let jump = |condition: &str, fuel: &str| Jump {
            condition: expr(condition),
            assignments: vec![("fuel".into(), expr(fuel))],
            ..Jump::default()
        };
        region.blocks.add_edge(region.start.unwrap(), ids[0], jump("True", "5 * N"));
        for (position, pair) in ids.windows(2).enumerate() {
            let other = below(ids.len());
            let condition = format!("x[0] % 3 {} and fuel > 0", ["== 0", "!= 1"][usize::from(other <= position)]);
            if below(3) > 0 {
                region.blocks.add_edge(pair[0], ids[other], jump(&condition, "fuel - 1"));
                region.blocks.add_edge(
                    pair[0],
                    pair[1],
                    Jump { condition: expr(&format!("not ({condition})")), ..Jump::default() },
                );
            } else {
                region.blocks.add_edge(pair[0], pair[1], Jump::default());
            }
        }
        sdfg.body = region;
        let (raised, reports) = checked(&sdfg, "raise-control-flow simplify loop-to-map");
        with_loops += usize::from(!nesting(&raised).is_empty());
        with_jumps += usize::from(reasons(&reports).contains("some jumps"));
    }
    assert!(with_loops > 60 && (1..60).contains(&with_jumps), "{with_loops} with loops, {with_jumps} with jumps");
}

fn floats(shape: &str) -> offlow_core::Container {
    container(Scalar::F64, shape)
}

#[test]
fn inlining_moves_subscripts_and_keeps_names_apart() {
    let inner = program(
        "in a: float64[M]\nin first: float64\ntmp t: float64\nt[0] = 0\nfor i in 0..M:\n if a[i] > first:\n  t[0] = t[0] + a[i] + N\n a[i] = t[0]",
    );
    let call = state(|flow| {
        flow.tasklet(&["v=A[i, 0]"], "o = v / 2", &["o=t"]);
        flow.nested(inner, &["N=i", "M=M", "K=K"], &["a=A[i, 0:M]", "first=t"], &["a=A[i, 0:M]"]);
        flow.tasklet(&["v=A[i, 0]"], "o = v + 1", &["o=A[i, 0]"]);
    });
    let data = [("A", floats("N, M")), ("t", floats("").transient())];
    let (sdfg, _) = checked(&graph(&["N", "M", "K"], data, vec![count("i", "0", "i < N", 1, vec![call])]), "inline");
    assert_eq!((nesting(&sdfg).as_str(), sdfg.nested().count()), ("for i { for i_1 }", 0));
}

#[test]
fn inlining_sees_through_views() {
    let inner = program("in a, b: float64[M]\nmap j=0:M | b[j] = a[M - 1 - j]");
    let call = state(|flow| {
        flow.read_through("line", "A[N, 0:M]");
        flow.nested(inner, SIZES, &["a=line[0:M]"], &["b=A[0, 0:M]"]);
    });
    let (sdfg, _) = checked(
        &graph(&["N", "M", "K"], [("A", floats("N + 1, M")), ("line", view(Scalar::F64, "M"))], vec![call]),
        "inline",
    );
    assert_eq!((sdfg.nested().count(), transients(&sdfg)), (0, vec![]));
}

#[test]
fn a_view_of_a_whole_array_is_that_array() {
    let body = state(|flow| {
        flow.read_through("all", "x[0:N]");
        flow.tasklet(&["v=all[i]"], "o = 2 * v", &["o=x[i]"]);
    });
    let data = [("x", floats("N")), ("all", view(Scalar::F64, "N"))];
    let (sdfg, _) = checked(&graph(&["N"], data, vec![count("i", "0", "i < N", 1, vec![body])]), "simplify");
    assert!(transients(&sdfg).is_empty());
}

#[test]
fn what_cannot_be_inlined_says_why() {
    let flat = program("in a: float64[N * M]\nmap j=0:N * M | a[j] = j");
    let call = state(|flow| _ = flow.nested(flat, SIZES, &[] as &[&str], &["a=A[0:N, 0:M]"]));
    let (_, reports) = checked(&graph(&["N", "M", "K"], [("A", floats("N, M"))], vec![call]), "inline");
    assert!(reasons(&reports).contains("does not match the dimensions of `A`"));
    let (_, reports) =
        checked(&program("in x: float64[N]\nfor i in 0..N:\n if i > 1:\n  x[i] = 1"), "loop-to-map inline");
    assert!(reasons(&reports).contains("has control flow"));
}

#[test]
fn specializing_removes_arguments() {
    let fixture = Case::named("triangular_rank_k_update").variant("v2");
    let mut graph = load(&fixture).unwrap();
    let inputs = offlow::npz::read(&fixture.case.inputs()).unwrap();
    let [size, decay] = [inputs["weight"].shape()[0] as f64, inputs["decay"].only_value().unwrap().float()];
    let steps =
        ["loop-to-map".into(), format!("specialize:K={size},decay={decay}")].map(|step: String| step.parse().unwrap());
    graph.transform(&steps, Validation::Each).unwrap();
    assert!(!graph.text().contains('K') && graph.sdfg().containers["decay"].transient, "{}", graph.text());
    check_interpreted(&graph, &fixture.case).unwrap();
}

#[test]
fn specializing_refuses_what_does_not_fit() {
    for (values, message) in [
        ("n=1", "no symbol or scalar argument `n`"),
        ("N=1.5", "not a value of type int64"),
        ("small=300", "of type int8"),
        ("s=1", "changes it"),
    ] {
        let mut sdfg = program("in x: float64[N]\nin small: int8\nin s: float64\ns[0] = 1\nx[0] = small[0] + s[0]");
        let step = format!("specialize:{values}").parse().unwrap();
        let fault = offlow_transforms::run_passes(&mut sdfg, &[step], Validation::Each).unwrap_err();
        assert!(fault.fault == Fault::Option && fault.message.contains(message), "{fault}");
    }
}
