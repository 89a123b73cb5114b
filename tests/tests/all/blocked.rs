//! Blocked algorithms and tiles: each applies to its kind of program however that is spelt, and is right in the emulator at
//! sizes that leave every tile ragged.

use crate::kernels::{check, planned};
use offlow::{Arguments, Array, CompileOptions, Graph, Number, Scalar, Target};
use offlow_core::Sdfg;
use offlow_core::data::Lifetime;
use offlow_loops::Machine;
use offlow_runtime::{compare, interpret};
use offlow_tests::program::program;

const DECLARATIONS: &str = "
in x, y: float64[N]
in A, B, C: float64[N, M]
in S, P: float64[N, N]
in L: float64[N, K]
in R: float64[K, M]
in F: float64[N, M, K]
in notes: float64[K]
tmp s, r: float64
tmp U, V: float64[N, M]
tmp T: float64[N, N]
";

pub fn declared(text: &str) -> Sdfg {
    let mut sdfg = program(&format!("{DECLARATIONS}{text}"));
    sdfg.containers.retain(|name, _| text.contains(&format!("{name}[")));
    sdfg
}

pub fn explained(sdfg: Sdfg, sizes: &[i64], strategy: &str) -> String {
    let (remarks, plans) = planned(sdfg, sizes, Machine::H100, strategy);
    remarks.iter().map(ToString::to_string).chain(plans.iter().map(ToString::to_string)).collect::<Vec<_>>().join("\n")
}

/// The phrase is said of each program at the `large` sizes. With the strategy forced, the results are checked at the
/// `small` ones, which are compiled in for every other program, unless that loses the phrase.
#[track_caller]
pub fn all_say(phrase: &str, [large, small]: [[i64; 3]; 2], strategy: &str, programs: &[&str]) {
    for (text, is_even) in programs.iter().zip([true, false].into_iter().cycle()) {
        let notes = explained(declared(text), &large, "");
        assert!(notes.contains(phrase), "{text}\n{notes}");
        let applies = |are_known: &bool| {
            explained(declared(text), if *are_known { &small } else { &[] }, strategy).contains(phrase)
        };
        let are_compiled_in =
            [is_even, !is_even].into_iter().find(applies).unwrap_or_else(|| panic!("not forced:\n{text}"));
        check(declared(text), small, are_compiled_in, strategy);
    }
}

#[test]
fn updates_from_a_pivot_run_in_panels() {
    let programs = [
        "for k in 0..N:\n  map i=0:N, j=0:N | T[i, j] = min(S[i, j], S[i, k] + S[k, j])\n  map i=0:N, j=0:N | S[i, j] = T[i, j]",
        "for k in 0..N:\n  map i=k+1:N | S[i, k] = sin(S[i, k] + S[k, k])\n  map i=k+1:N, j=k+1:N | S[i, j] = S[i, j] - 0.1 * S[i, k] * S[k, j]",
        "for k in N-1..-1 step -1:\n  x[k] = x[k] / (2.0 + S[k, k])\n  map i=0:k | x[i] = x[i] - 0.1 * S[i, k] * x[k]",
        "for k in 0..N:\n  S[k, k] = cos(S[k, k])\n  map i=k+1:N | S[i, k] = S[i, k] * S[k, k]\n  map i=k+1:N | map j=k+1:i+1 | S[i, j] = S[i, j] - 0.1 * S[i, k] * S[j, k]",
        "for k in 0..N:\n  map j=0:M | A[k, j] = sin(A[k, j])\n  map i=k+1:N, j=0:M | A[i, j] = A[i, j] - 0.1 * S[i, k] * A[k, j]",
        "for k in 1..N:\n  y[k] = sin(y[k] + y[k - 1])\n  map i=k+1:N | y[i] = 0.5 * y[i] + x[i - k] * y[k]",
        "for k in 0..N:\n  for i in 0..N:\n    for j in 0..N:\n      if S[i, k] + S[k, j] < S[i, j]:\n        S[i, j] = S[i, k] + S[k, j]\n        P[i, j] = P[k, j]",
    ];
    all_say("in panels", [[1500, 700, 1], [23, 13, 1]], "panel=6,patch=2,parallel=true", &programs);
}

#[test]
fn growing_sums_run_in_panels() {
    let programs = [
        "for j in 0..N:\n  s[0] = x[j]\n  for k in 0..j:\n    s[0] = s[0] - 0.1 * S[j, k] * y[k]\n  y[j] = s[0] / (2.0 + S[j, j])",
        "for j in N-1..-1 step -1:\n  s[0] = 0.0\n  map k=j+1:N | s[0] += S[j, k] * y[k]\n  y[j] = sin(x[j] - s[0])",
        "for j in 0..N:\n  s[0] = 9.0\n  map k=0:j | s[0] += S[j, k] * S[j, k]\n  S[j, j] = sqrt(s[0])\n  for i in j+1..N:\n    r[0] = 0.0\n    map k=0:j | r[0] += S[i, k] * S[j, k]\n    S[i, j] = (S[i, j] - r[0]) / S[j, j]",
        "for i in 0..N:\n  for j in 0..i:\n    r[0] = 0.0\n    map k=0:j | r[0] += S[i, k] * S[j, k]\n    S[i, j] = (S[i, j] - r[0]) / S[j, j]\n  s[0] = 9.0\n  map k=0:i | s[0] += S[i, k] * S[i, k]\n  S[i, i] = sqrt(s[0])",
        "for j in 0..N:\n  s[0] = 0.0\n  map k=3:j | s[0] += x[j - k] * y[k]\n  y[j] = cos(s[0])",
    ];
    all_say("in panels", [[1500, 1, 1], [23, 1, 1]], "panel=4,parallel=true", &programs);
}

#[test]
fn a_term_that_later_steps_change_is_not_summed_ahead() {
    let text = "for j in 1..N:\n  s[0] = 0.0\n  map k=0:j | s[0] += S[j, k] * y[k]\n  y[j] = sin(s[0])\n  map k=0:j | y[k] = 0.9 * y[k]";
    assert!(!explained(declared(text), &[1500], "").contains("in panels"));
    check(declared(text), [23, 1, 1], true, "panel=4");
}

#[test]
fn fronts_run_in_tiles() {
    let programs = [
        "for i in 1..N:\n  for j in 1..M:\n    A[i, j] = x[i] + min(A[i - 1, j - 1], min(A[i - 1, j], A[i, j - 1]))",
        "for j in 1..M:\n  for i in N-2..-1 step -1:\n    A[i, j] = sin(A[i + 1, j] + A[i, j - 1] + B[i, j])",
        "for t in 0..K:\n  for i in 1..N-1:\n    for j in 1..M-1:\n      A[i, j] = 0.2 * (A[i - 1, j + 1] + A[i + 1, j - 1] + A[i, j - 1] + A[i + 1, j + 1])",
        "for t in 0..K:\n  for i in 1..N-1:\n    A[i, 0] = A[i, 1]\n    for j in 1..M-1:\n      s[0] = 0.3 * (A[i - 1, j] + A[i + 1, j] + A[i, j - 1])\n      notes[t] = notes[t] + s[0]\n      A[i, j] = s[0]",
    ];
    all_say("run in tiles", [[1500, 1200, 20], [14, 17, 6]], "wave=4,parallel=true", &programs);
    let box_of_three = "for i in 1..N:\n  for j in 1..M:\n    for k in 1..K:\n      F[i, j, k] = sin(F[i - 1, j, k] + F[i, j - 1, k] + F[i, j, k - 1])";
    all_say("run in tiles", [[200, 220, 240], [8, 7, 9]], "wave=3,parallel=true", &[box_of_three]);
}

#[test]
fn small_grids_take_several_steps_on_overlapping_tiles() {
    let smooth = "for t in 0..K:\n  map i=1:N-1, j=1:M-1 | U[i, j] = A[i - 1, j] + A[i + 1, j] + A[i, j - 1] + C[i, j] * A[i, j + 1]\n  map i=1:N-1, j=1:M-1 | A[i, j] = 0.25 * U[i, j]";
    let walls = "\n  map j=0:M | A[0, j] = A[1, j]\n  map j=0:M | A[N - 1, j] = -A[N - 3, j]\n  map i=0:N | A[i, M - 1] = A[i, M - 2] + notes[t]";
    let programs = [
        &format!("{smooth}{walls}"),
        &format!("{smooth}{walls}\n  A[5, 6] = A[7, 4]"),
        smooth,
        "for t in 0..K:\n  map i=2:N, j=0:M | B[i, j] = B[i, j] - 0.5 * (A[i, j] - A[i - 2, j])\n  map i=0:N, j=0:M-1 | A[i, j] = (A[i, j] if C[i, j] > 0.8 else A[i, j] - 0.1 * (B[i, j + 1] - B[i, j]))",
    ];
    all_say("tiles that overlap", [[100, 120, 1000], [21, 16, 7]], "ghosts=3", &programs);
}

#[test]
fn a_grid_that_wraps_around_is_not_cut_into_tiles() {
    let text =
        "for t in 0..K:\n  map i=1:N-1 | y[i] = x[i - 1] * x[i + 1]\n  map i=1:N-1 | x[i] = y[i]\n  x[0] = x[N - 2]";
    assert!(!explained(declared(text), &[3000, 1, 1000], "").contains("tiles that overlap"));
}

#[test]
fn work_like_a_product_takes_its_operands_through_shared_memory() {
    let programs = [
        "for i in 0..N:\n  for j in 0..M:\n    s[0] = 0.0\n    for k in 0..K:\n      s[0] = s[0] + abs(L[i, k] - R[k, j])\n    A[i, j] = exp(-s[0])",
        "for i in 0..N:\n  for j in 0..N:\n    s[0] = S[i, j]\n    for k in 1..K:\n      s[0] = max(s[0], min(L[i, k - 1], L[j, k] + notes[k]))\n    S[i, j] = s[0]",
        "map i=0:N, j=0:M | U[i, j] = 0.0\nmap i=0:N, j=0:M, k=0:K | U[i, j] += L[i, k] * R[k, j]\nmap i=0:N, j=0:M | A[i, j] = max(U[i, j] + x[i], 9.0)",
    ];
    all_say("operands pass through shared memory", [[5000, 4000, 40], [37, 35, 41]], "patch=2", &programs);
}

#[test]
fn a_solver_keeps_its_columns_in_shared_memory() {
    let solve = |result: &str| {
        format!(
            "map i=0:N | U[i, 0] = A[i, 0]\nmap i=0:N | {result}[i, 0] = B[i, 0]
for k in 1..M:\n  map i=0:N | U[i, k] = A[i, k] / (3.0 - U[i, k - 1])\n  map i=0:N | {result}[i, k] = B[i, k] - U[i, k] * {result}[i, k - 1]
for k in M-2..-1 step -1:\n  map i=0:N | {result}[i, k] = {result}[i, k] - U[i, k] * {result}[i, k + 1]"
        )
    };
    let programs = [solve("C"), solve("C"), solve("B")];
    all_say(
        "stay in shared memory",
        [[400_000, 80, 1], [37, 42, 1]],
        "columns=2",
        &programs.each_ref().map(String::as_str),
    );
}

/// A request for memory past an array's end costs the card far more than a load.
#[test]
fn a_solver_asks_for_each_input_of_its_next_run_once() {
    let graph = Graph::from(program(
        "in a, b, c, d, x: float64[M, N]
        tmp u, v: float64[M, N]
        map i=0:N | u[0, i] = c[0, i]
        map i=0:N | v[0, i] = d[0, i]
        for k in 1..M:
          map i=0:N | u[k, i] = c[k, i] / (b[k, i] - a[k, i] * u[k - 1, i])
          map i=0:N | v[k, i] = (d[k, i] - a[k, i] * v[k - 1, i]) / (b[k, i] - a[k, i] * u[k - 1, i])
        map i=0:N | x[M - 1, i] = v[M - 1, i]
        for k in M-2..-1 step -1:
          map i=0:N | x[k, i] = v[k, i] - u[k, i] * x[k + 1, i]",
    ));
    let constants = [("N".into(), 400_000), ("M".into(), 80)].into();
    let code = graph.code(&CompileOptions { target: Target::Cuda, constants, ..CompileOptions::default() }).unwrap();
    assert_eq!(code.device.matches("offlow::prefetch(&gpu_b[").count(), 8, "{}", code.device);
}

#[test]
fn a_matrix_that_is_summed_both_ways_is_read_once() {
    let text = "map i=0:N | x[i] = 0.0\nmap i=0:N, k=0:K | x[i] += L[i, k] * R[k, 0]\nmap i=0:N, k=0:K | notes[k] += L[i, k] * x[i]";
    all_say("a row is read once", [[24_000, 1, 5000], [70, 1, 150]], "team=block,bins=true,gather=false", &[text]);
}

#[test]
fn a_persistent_array_is_scratch_only_if_each_call_writes_what_it_reads() {
    let remembers = |text: &str| {
        let mut sdfg = declared(text);
        sdfg.containers["U"].lifetime = Lifetime::Persistent;
        offlow_loops::remembers_data(&sdfg)
    };
    let read = "\nmap i=0:N, k=0:M | A[i, k] = U[i, k]";
    assert!(!remembers(&format!("map i=0:N, k=0:M | U[i, k] = B[i, k]{read}")));
    assert!(!remembers(&format!(
        "map i=0:N | U[i, 0] = x[i]\nfor k in 1..M:\n  map i=0:N | U[i, k] = 2.0 * U[i, k - 1]{read}"
    )));
    for partly in [
        "map i=0:N, k=1:M | U[i, k] = B[i, k]",
        "map i=0:N, k=0:M | U[i, k] += B[i, k]",
        "if K > 3:\n  map i=0:N, k=0:M | U[i, k] = B[i, k]",
        "for t in 0..K:\n  map i=0:N, k=0:M | U[i, k] = B[i, k]",
        "map i=0:N | U[i, 0] = x[i]\nfor k in 1..M:\n  map i=0:N | U[i, k] = 2.0 * U[i, k]",
        "map i=0:N | U[i, 0] = x[i]\nmap i=0:N, k=2:M | U[i, k] = B[i, k]",
    ] {
        assert!(remembers(&format!("{partly}{read}")), "{partly}");
    }
}

#[test]
fn heavy_levels_prefetch() {
    let terms: Vec<_> = (1..90).map(|term| format!("sin({term}.5 * B[i, k] + C[i, k - 1])")).collect();
    let text = format!("for k in 1..M:\n  map i=0:N | A[i, k] = cos(A[i, k - 1]) + {}", terms.join(" + "));
    all_say("prefetches", [[60_000, 90, 1], [5, 12, 1]], "", &[&text]);
}

#[test]
fn a_recurrence_on_the_host_is_regrouped_without_harm() {
    let graph = Graph::from(declared(
        "for i in 1..N:\n  y[i] = sin(y[i])\n  x[i] = x[i] - y[i] * (0.25 * (x[i] - x[i - 1] + y[i]) - 1.0)",
    ));
    let size = Array::scalar(Scalar::I64, Number::Int(50));
    let mut actual = Arguments::made_up(&graph.signature(), [("N".into(), size)].into_iter().collect(), 1).unwrap();
    let mut expected = actual.clone();
    interpret(graph.sdfg(), &mut expected).unwrap();
    let options =
        CompileOptions { target: Target::Cpu, strategy: Some("parallel=false".into()), ..CompileOptions::default() };
    assert!(graph.code(&options).unwrap().host.contains("* x_last + "));
    graph.compile(&options).unwrap().run(&mut actual, 1).unwrap();
    compare(&actual.into_outputs(), &expected.into_outputs(), |_| 1e-12).unwrap();
}

#[test]
fn threads_sweep_planes_in_lockstep() {
    let graph = Graph::from(program(
        "in F: float64[N, M, K]
        tmp G: float64[N, M, K]
        for t in 0..7:
          map i=1:N-1, j=1:M-1, k=0:K | G[i, j, k] = F[i - 1, j, k] + F[i + 1, j - 1, k] - F[i, j + 1, k]
          map i=1:N-1, j=1:M-1, k=0:K | F[i, j, k] = sin(G[i, j, k])
          map j=0:M, k=0:K | F[0, j, k] = F[1, j, k]
          F[N - 1, 2, 1] = F[N - 2, 3, 0]",
    ));
    let size = |(name, size): (&str, i64)| (name.into(), Array::scalar(Scalar::I64, Number::Int(size)));
    for sizes in [[("N", 41), ("M", 53), ("K", 5)], [("N", 3), ("M", 4), ("K", 2)]] {
        let mut actual = Arguments::made_up(&graph.signature(), sizes.map(size).into_iter().collect(), 1).unwrap();
        let mut expected = actual.clone();
        interpret(graph.sdfg(), &mut expected).unwrap();
        let options = CompileOptions { target: Target::Cpu, ..CompileOptions::default() };
        let host = graph.code(&options).unwrap().host;
        assert!(host.contains(" together = ") && !host.contains(" bands = "), "{host}");
        graph.compile(&options).unwrap().run(&mut actual, 1).unwrap();
        compare(&actual.into_outputs(), &expected.into_outputs(), |_| 1e-12).unwrap();
    }
}
