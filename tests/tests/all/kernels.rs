//! Each optimisation applies to its kind of program at a large size, and is right at small odd sizes in the emulator.

use offlow::{Arguments, Array, Arrays, CompileOptions, Graph, Number, OffloadOptions, Scalar, Target};
use offlow_core::graph::{LibraryOp, Product};
use offlow_core::{DataType, Sdfg};
use offlow_kernels::{Choice, KernelPlan, PlanOptions, plan_kernels};
use offlow_loops::{LowerOptions, Machine, OptimizeOptions, PIPELINE, Remark, Rewrite, Team, run_steps};
use offlow_runtime::{compare, interpret};
use offlow_tests::build::{container, count, graph, state};
use offlow_tests::program::program;

const SIZES: [&str; 3] = ["N", "M", "K"];

/// What the optimiser did, and the kernels that were planned.
pub fn planned(mut sdfg: Sdfg, sizes: &[i64], machine: Machine, strategy: &str) -> (Vec<Remark>, Vec<KernelPlan>) {
    offlow_transforms::offload(&mut sdfg, &OffloadOptions { device_args: true, ..OffloadOptions::default() }).unwrap();
    let constants = SIZES.into_iter().map(Into::into).zip(sizes.iter().copied()).collect();
    let mut lowered = offlow_loops::lower(&sdfg, &LowerOptions { constants, host_only: false, machine }).unwrap();
    let planning = PlanOptions { strategies: strategy.parse().unwrap(), verify: true, ..PlanOptions::default() };
    let optimizing =
        OptimizeOptions { strategy: planning.strategies.common, verify: true, ..OptimizeOptions::default() };
    let optimized = run_steps(&mut lowered, PIPELINE, &optimizing, &mut |_, _| Ok(())).unwrap();
    (optimized.remarks, plan_kernels(&mut lowered, &planning).unwrap())
}

/// What `--explain` says of that, and the number of kernels.
fn plan(sdfg: Sdfg, sizes: &[i64]) -> (String, usize) {
    let (remarks, plans) = planned(sdfg, sizes, Machine::H100, "");
    let lines = remarks.iter().map(Remark::to_string).chain(plans.iter().map(KernelPlan::to_string));
    (lines.collect::<Vec<_>>().join("\n"), plans.len())
}

#[track_caller]
fn plans(text: &str, sizes: [i64; 3], kernels: usize, phrases: &[&str]) {
    let (notes, count) = plan(program(text), &sizes);
    assert_eq!(count, kernels, "{notes}");
    phrases.iter().for_each(|phrase| assert!(notes.contains(phrase), "no `{phrase}` in:\n{notes}"));
}

#[track_caller]
fn agrees(text: &str, sizes: [i64; 3], strategy: &str) {
    check(program(text), sizes, true, strategy);
}

#[track_caller]
pub fn check(sdfg: Sdfg, sizes: [i64; 3], are_compiled_in: bool, strategy: &str) {
    let graph = Graph::from(sdfg);
    let size = |(name, size): (&str, i64)| (name.into(), Array::scalar(Scalar::I64, Number::Int(size)));
    let given: Arrays = SIZES.into_iter().zip(sizes).map(size).collect();
    let mut actual = Arguments::made_up(&graph.signature(), given, 1).unwrap();
    let mut expected = actual.clone();
    interpret(graph.sdfg(), &mut expected).unwrap();
    let (constants, strategy) =
        (if are_compiled_in { actual.symbols().clone() } else { Default::default() }, Some(strategy.into()));
    let options = CompileOptions { target: Target::Emulated, constants, strategy, ..CompileOptions::default() };
    graph.compile(&options).unwrap().run(&mut actual, 1).unwrap();
    compare(&actual.into_outputs(), &expected.into_outputs(), |_| 1e-9).unwrap();
}

#[test]
fn a_chain_of_stencils_is_one_kernel() {
    let text = "
        in A, B: float64[N, M]
        tmp across: float64[N, M - 1]
        map i=0:N, j=0:M-1 | across[i, j] = A[i, j + 1] - A[i, j]
        map i=1:N, j=1:M-1 | B[i, j] = across[i, j] - across[i - 1, j - 1]";
    plans(text, [4000, 4000, 1], 1, &["side by side"]);
    agrees(text, [11, 37, 1], "rows=4,tile=8,threads=32");
}

#[test]
fn a_sum_over_neighbours_is_worked_out_where_two_levels_read_it() {
    let text = "
        in A, B: float64[K, N]
        in weights: float64[3, N]
        tmp divergence: float64[K, N]
        map k=0:K, i=0:N | divergence[k, i] = 0.0
        map k=0:K, i=0:N, n=0:3 | divergence[k, i] += weights[n, i] * A[k, (i + 5 * n) % N]
        map k=1:K, i=0:N | B[k, i] = B[k, i] * divergence[k, i] - divergence[k - 1, i]";
    plans(text, [300_000, 1, 80], 1, &[]);
    agrees(text, [37, 1, 5], "");
}

#[test]
fn a_dear_value_that_many_read_is_stored() {
    let text = "
        in A: float64[N]
        in B: float64[N, M]
        tmp wave: float64[N]
        map i=0:N | wave[i] = exp(sin(A[i]))
        map i=0:N, j=0:M | B[i, j] = B[i, j] * wave[i]";
    plans(text, [4000, 4000, 1], 2, &[]);
}

#[test]
fn an_update_that_reads_the_pivots_column_is_not_atomic() {
    let is_atomic = |updated: &str| {
        let text = format!("in A: float64[N, M]\nmap i=0:N, j={updated} | A[i, j] += A[i, K] * 0.5");
        let options = CompileOptions { target: Target::Cuda, ..CompileOptions::default() };
        let code = Graph::from(program(&text)).code(&options).unwrap().device;
        code.rsplit("__global__").next().unwrap().contains("atomic")
    };
    assert_eq!(["K+1:M", "0:M"].map(is_atomic), [false, true]);
}

#[test]
fn products_that_threads_share_out_are_whole() {
    let text = "
        in A: float64[N, K]
        in B: float64[M, K]
        in C: float64[N, M]
        in P: float64[3, N, K]
        in Q: float64[3, K, M]
        in R: float64[3, N, M]
        map i=0:N, k=0:K | A[i, k] = sin(A[i, k])
        map i=0:N, j=0:M, k=0:K | C[i, j] += A[i, k] * B[j, k]
        map b=0:3, i=0:N, j=0:M, k=0:K | R[b, i, j] += P[b, i, k] * Q[b, k, j]";
    let graph = Graph::from(program(text));
    let options =
        CompileOptions { target: Target::Cpu, strategy: Some("threads=32".into()), ..CompileOptions::default() };
    assert_eq!(graph.code(&options).unwrap().host.matches("{OFFLOW_GEMM").count(), 2);
    let mut compiled = graph.compile(&options).unwrap();
    for sizes in [[131, 67, 61], [45, 203, 59]] {
        let size = |(name, size): (&str, i64)| (name.into(), Array::scalar(Scalar::I64, Number::Int(size)));
        let mut actual =
            Arguments::made_up(&graph.signature(), SIZES.into_iter().zip(sizes).map(size).collect(), 1).unwrap();
        let mut expected = actual.clone();
        interpret(graph.sdfg(), &mut expected).unwrap();
        compiled.run(&mut actual, 1).unwrap();
        compare(&actual.into_outputs(), &expected.into_outputs(), |_| 1e-12).unwrap();
    }
}

const RELAXATION: &str = "
    in A, S: float64[N, M]
    in pulse: float64[K]
    tmp next: float64[N, M]
    for t in 0..K:
      map i=1:N-1, j=1:M-1 | next[i, j] = 0.25 * (A[i - 1, j] + A[i + 1, j] + A[i, j - 1] + A[i, j + 1]) + S[i, j]
      map i=1:N-1, j=1:M-1 | A[i, j] = next[i, j] + pulse[t]
      map j=0:M | A[0, j] = -A[1, j]";

#[test]
fn time_steps_share_a_pass_over_memory() {
    plans(RELAXATION, [4000, 4000, 41], 5, &["takes 2 of its steps"]);
    agrees(RELAXATION, [19, 13, 7], "steps=2,rows=3,resident=false");
}

#[test]
fn a_loop_of_small_steps_is_one_launch() {
    let wraps_around = format!("{RELAXATION}\n      map j=0:M | A[0, j] = A[N - 2, j]");
    plans(&wraps_around, [100, 100, 1000], 1, &["stays on the device", "barriers across the grid"]);
    agrees(RELAXATION, [9, 13, 9], "steps=1,team=grid,threads=32,resident=true");
}

#[test]
fn a_row_is_reduced_and_used_in_one_kernel() {
    let text = "
        in A, B: float64[N, M]
        tmp total: float64[N]
        map i=0:N | total[i] = 1.0
        map i=0:N, j=0:M | total[i] += A[i, j] * A[i, j]
        map i=0:N, j=0:M | B[i, j] = A[i, j] / total[i]";
    plans(text, [50_000, 3000, 1], 1, &["a block for each"]);
    plans(text, [500_000, 20, 1], 1, &["8 lanes for each"]);
    agrees(text, [5, 301, 1], "team=block,threads=64");
}

#[test]
fn columns_are_summed_in_chunks() {
    let text = "
        in A: float64[N, M]
        in total: float64[M]
        map i=0:N, j=0:M | total[j] += A[i, j]";
    plans(text, [50_000, 1000, 1], 1, &["split into chunks", "a thread for each"]);
    agrees(text, [23, 37, 1], "chunks=4");
}

#[test]
fn scattered_updates_meet_in_shared_memory() {
    let text = "
        in A: float64[N]
        in bins: float64[M]
        map i=0:N | bins[(7 * i) % M] += A[i]";
    plans(text, [50_000_000, 500, 1], 1, &["gathered in shared memory"]);
    agrees(text, [1001, 11, 1], "bins=true,threads=64");
}

#[test]
fn a_sweep_has_a_thread_for_each_column() {
    let text = "
        in A, X: float64[N, M]
        for k in 1..M:
          map i=0:N | X[i, k] = A[i, k] - 0.5 * X[i, k - 1]
        for k in M-2..-1 step -1:
          map i=0:N | X[i, k] = X[i, k] + 0.25 * X[i, k + 1]";
    // The second kernel is for arrays that are not aligned.
    plans(text, [400_000, 80, 1], 2, &["several levels at a time", "neighbouring elements move together"]);
    agrees(text, [5, 29, 1], "");
}

#[test]
fn a_triangle_of_sums_goes_to_the_library() {
    let text = "
        in A, B: float64[N, K]
        in C: float64[N, N]
        for i in 0..N:
          for j in 0..i+1:
            for k in 0..K:
              C[i, j] = C[i, j] + (A[i, k] * B[j, k] - B[i, k] * A[j, k])";
    plans(text, [3000, 1, 3000], 1, &["is a matrix product"]);
    agrees(text, [19, 1, 17], "");
}

#[test]
fn slices_that_add_up_to_a_product_go_to_the_library() {
    let text = "
        in A, B: float64[N, K]
        in C: float64[N, N]
        for i in 0..N:
          for k in 0..K:
            map j=0:i+1 | C[i, j] = C[i, j] + A[i, k] * B[j, k]";
    plans(text, [3000, 1, 3000], 1, &["is a reduction", "is a matrix product"]);
    agrees(text, [19, 1, 17], "");
}

#[test]
fn a_long_sum_into_few_elements_is_shared_out() {
    let rows = "
        in A: float64[N, M]
        in y: float64[M]
        for k in 0..N:
          map j=0:M | y[j] = y[j] - A[k, j] * A[k, j]";
    plans(rows, [1_000_000, 64, 1], 1, &["is a reduction", "split into chunks"]);
    agrees(rows, [41, 5, 1], "chunks=3");
    let in_place = |end: &str| {
        format!(
            "in A: float64[N, M]\nfor i in 0..N:\n for k in 0..{end}:\n  A[i, M - 1] = A[i, M - 1] + 0.01 * A[i, k]"
        )
    };
    for (end, is_reduction) in [("M - 1", true), ("M", false)] {
        assert_eq!(plan(program(&in_place(end)), &[50, 5000]).0.contains("is a reduction"), is_reduction);
        agrees(&in_place(end), [3, 41, 1], "");
    }
}

/// `X[e + shift] = X[e] @ B`, through a temporary.
pub fn products_in_a_loop(shift: i64) -> Sdfg {
    let floats = |shape| container(Scalar::F64, shape);
    let body = state(|flow| {
        flow.library(LibraryOp::MatMul(Product::default()), &["_a=X[e, 0:M, 0:K]", "_b=B[0:K, 0:K]"], "_c=t[0:M, 0:K]");
        flow.map("back", "i=0:M, j=0:K", |flow| {
            _ = flow.tasklet(&["v=t[i, j]"], "x = sin(v)", &[format!("x=X[e + {shift}, i, j]")])
        });
    });
    let data = [("X", floats("N + 1, M, K")), ("B", floats("K, K")), ("t", floats("M, K").transient())];
    graph(&SIZES, data, vec![count("e", "1", "e < N", 1, vec![body])])
}

#[test]
fn independent_products_in_a_loop_are_one_batch() {
    for (shift, is_batch) in [(0, true), (1, false)] {
        assert_eq!(plan(products_in_a_loop(shift), &[5000, 32, 32]).0.contains("as a batch"), is_batch);
        check(products_in_a_loop(shift), [6, 5, 7], true, "");
    }
}

/// As DaCe writes `argmax(B, axis=1)`, where `B` has many equal values.
pub fn places_of_maxima() -> Sdfg {
    let fields = vec![("idx".into(), Scalar::I32.into()), ("val".into(), Scalar::F64.into())];
    let best = container(DataType::Struct { name: "pair".into(), fields }, "N").transient();
    let pick = "lambda x, y: pair(val=max(x.val, y.val), idx=(y.idx if x.val < y.val else x.idx))";
    let body = state(|flow| {
        flow.map("start", "i=0:N", |flow| _ = flow.tasklet(&[""], "p = pair(val=-1.0, idx=-1)", &["p=best[i]"]));
        flow.map("search", "i=0:N, j=0:M", |flow| {
            _ = flow.tasklet(&["v=A[i, j]"], "p = pair(idx=j, val=floor(9 * v))", &[format!("p=best[i] {pick}")])
        });
        flow.map("place", "i=0:N", |flow| _ = flow.tasklet(&["p=best[i]"], "o = p.idx", &["o=at[i]"]));
    });
    graph(
        &SIZES,
        [("A", container(Scalar::F64, "N, M")), ("at", container(Scalar::I32, "N")), ("best", best)],
        vec![body],
    )
}

#[test]
fn the_first_place_of_a_maximum_is_found_in_parallel() {
    assert!(plan(places_of_maxima(), &[1, 50_000_000]).0.contains("place of an extremum"));
    check(places_of_maxima(), [3, 301, 1], true, "");
    check(places_of_maxima(), [1, 2001, 1], true, "team=grid,threads=32");
    check(places_of_maxima(), [3, 5, 1], false, "");
}

#[test]
fn bins_of_unknown_size_get_a_kernel_for_either_case() {
    let histogram = program(
        "
         in A: float64[N]
         in bins: float64[M]
         sym slot: int64
         for i in 0..N:
           slot = int(abs(A[i]) * 9973.0) % M
           bins[slot] += A[i]",
    );
    let (notes, kernels) = plan(histogram.clone(), &[]);
    assert!(kernels == 2 && notes.contains("gathered in shared memory"), "{notes}");
    check(histogram.clone(), [1001, 11, 1], false, "");
    check(histogram, [1001, 2500, 1], false, "");
}

#[test]
fn a_kernel_over_the_budget_is_cut() {
    let steps = "x = x * 0.5 + a * 0.25 - x * a * 0.125 + 0.0625 * x * x\n".repeat(2100);
    let arrays = ["A", "B"].map(|name| (name, container(Scalar::F64, "N")));
    let long = state(|flow| {
        flow.map("long", "i=0:N", |flow| _ = flow.tasklet(&["a=A[i]"], &format!("x = a\n{steps}b = x"), &["b=B[i]"]));
    });
    let sdfg = graph(&SIZES, arrays, vec![long]);
    let (notes, kernels) = plan(sdfg.clone(), &[1000]);
    assert!(kernels > 1, "{notes}");
    check(sdfg, [5, 1, 1], true, "");
}

#[test]
fn neighbouring_elements_move_together() {
    let text = "in A, B: float32[N]\nmap i=0:N | B[i] = A[i] + B[i]";
    let (_, plans) = planned(program(text), &[1 << 24], Machine::H100, "wide=true");
    assert!(plans.iter().any(|plan| plan.choices.contains(&Choice::Vectors)));
    [1024, 1027].into_iter().for_each(|length| agrees(text, [length, 1, 1], "wide=true"));
}

#[test]
fn a_strategy_can_name_one_kernel() {
    let text = "in A: float64[N]\nin B: float64[M]\nmap i=0:N | A[i] = 1.0\nmap j=0:M | B[j] = 2.0";
    let (_, plans) = planned(program(text), &[1 << 20, 1 << 21], Machine::H100, "threads=64;1:threads=96");
    assert_eq!(plans.iter().map(KernelPlan::threads).collect::<Vec<_>>(), [64, 96]);
}

const CARDS: [Machine; 3] = [Machine::L4, Machine::A100, Machine::B200];

#[test]
fn a_larger_card_splits_sums_that_fill_a_smaller_one() {
    let text = "in A: float64[N, M]\nin total: float64[M]\nmap i=0:N, j=0:M | total[j] += A[i, j]";
    let is_split =
        |columns, machine| planned(program(text), &[4000, columns], machine, "").1[0].choices.contains(&Choice::Chunks);
    let most_columns =
        CARDS.map(|machine| (1..200).map(|step| step * 4000).find(|&columns| !is_split(columns, machine)));
    assert!(most_columns.is_sorted_by(|a, b| a.is_some() && a < b), "{most_columns:?}");
}

#[test]
fn a_faster_card_keeps_larger_steps_in_one_kernel() {
    let is_resident = |side, machine| {
        let (remarks, plans) = planned(program(RELAXATION), &[side, side, 1000], machine, "steps=0");
        remarks.iter().any(|remark| remark.rewrite == Rewrite::Resident)
            && plans[0].choices.contains(&Choice::Team(Team::Grid))
    };
    let largest_side = CARDS.map(|machine| (1..40).map(|step| step * 100).find(|&side| !is_resident(side, machine)));
    assert!(largest_side.is_sorted_by(|a, b| a.is_some() && a < b), "{largest_side:?}");
}
