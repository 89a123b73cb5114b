//! What each loop pass does, as a snapshot of the program before and after it. The code that results is also run.

use crate::kernels::{check, places_of_maxima, products_in_a_loop};
use offlow::OffloadOptions;
use offlow_core::data::Lifetime;
use offlow_core::{Container, ContainerKind, Scalar, Sdfg};
use offlow_loops::{LowerOptions, OptimizeOptions, PIPELINE, lower, optional_passes, run_steps};
use offlow_tests::build::{container, expr, graph, state};
use offlow_tests::program::program;

const SNAPSHOTS: &str = "loop_passes";

const SIZES: [i64; 3] = [19, 18, 17];

enum Sizes {
    Symbolic,
    CompiledIn,
}

/// The run that is compared with the interpreter has been through the same passes as the snapshot.
#[track_caller]
fn shows_on(pass: &str, strategy: &str, sizes: Sizes, sdfg: Sdfg) {
    let are_compiled_in = matches!(sizes, Sizes::CompiledIn);
    check(sdfg.clone(), SIZES, are_compiled_in, strategy);
    has_snapshot(pass, strategy, are_compiled_in, sdfg);
}

#[track_caller]
fn has_snapshot(pass: &str, strategy: &str, are_compiled_in: bool, mut sdfg: Sdfg) {
    let constants = ["N".into(), "M".into(), "K".into()].into_iter().zip(SIZES).filter(|_| are_compiled_in).collect();
    offlow_transforms::offload(&mut sdfg, &OffloadOptions { device_args: true, ..OffloadOptions::default() }).unwrap();
    let mut lowered = lower(&sdfg, &LowerOptions { constants, ..LowerOptions::default() }).unwrap();
    let (mut before, mut change) = (lowered.to_string(), None);
    let options = OptimizeOptions { strategy: strategy.parse().unwrap(), ..OptimizeOptions::default() };
    run_steps(&mut lowered, PIPELINE, &options, &mut |name, program| {
        let after = program.to_string();
        if name == pass && after != before {
            change.get_or_insert(format!("{before}\n=>\n\n{after}"));
        }
        before = after;
        Ok(())
    })
    .unwrap();
    let change = change.unwrap_or_else(|| panic!("`{pass}` left the program alone:\n{before}"));
    insta::with_settings!({ snapshot_path => SNAPSHOTS, prepend_module_to_snapshot => false, omit_expression => true }, {
        insta::assert_snapshot!(pass, change);
    });
}

#[track_caller]
fn shows(pass: &str, strategy: &str, text: &str) {
    shows_on(pass, strategy, Sizes::Symbolic, program(text));
}

#[test]
fn every_pass_has_a_snapshot() {
    let folder = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/all").join(SNAPSHOTS);
    let mut missing = optional_passes(PIPELINE);
    missing.retain(|pass| !folder.join(format!("{pass}.snap")).exists());
    assert_eq!(missing, [""; 0]);
}

#[test]
fn batch_products() {
    shows_on("batch-products", "", Sizes::CompiledIn, products_in_a_loop(0));
}

/// A row that is long enough to share out, which the usual sizes are not.
const LINES: &str = "
    in A: float64[40, 40]
    tmp s: float64
    for k in 0..40:
      for j in k+1..40:
        s[0] = 0.0
        for i in 0..40:
          s[0] = s[0] + 0.01 * A[i, k] * A[i, j]
        for i in 0..40:
          A[i, j] = A[i, j] - s[0] * A[i, k]";

#[test]
fn transposes() {
    shows("transposes", "gather=false", LINES);
}

#[test]
fn lines() {
    shows("lines", "panel=5,gather=false", LINES);
}

#[test]
fn find_extrema() {
    shows_on("find-extrema", "", Sizes::Symbolic, places_of_maxima());
}

/// The interpreter has no MPI, so it is `test_ranks.py` that runs this graph.
#[test]
fn overlap() {
    let path = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../fixtures/ranks/stencil.v2.sdfgz");
    has_snapshot("overlap", "", false, offlow_core::file::load(&path).unwrap());
}

#[test]
fn promote_scalars() {
    let text = "
        in A, B: float64[N]
        tmp s: float64
        for i in 0..N:
          s[0] = A[i] + 1.0
          B[i] = s[0] * s[0]";
    shows("promote-scalars", "", text);
}

#[test]
fn forward() {
    let text = "
        in A, B: float64[N]
        sym k: int64
        for i in 0..N-1:
          k = i + 1
          B[k] = A[k]";
    shows("forward", "", text);
}

#[test]
fn dead_code() {
    let text = "
        in A, B: float64[N]
        map i=0:N | B[i] = A[i]";
    shows("dead-code", "", text);
}

#[test]
fn inline_values() {
    let text = "
        in A, B: float64[N]
        tmp s: float64
        for i in 0..N:
          s[0] = 2.0 * A[i]
          B[i] = s[0] + 1.0";
    shows("inline-values", "", text);
}

#[test]
fn order_sums() {
    let text = "
        in A: float64[N, M]
        in y: float64[N]
        map i=0:N, k=0:M | y[i] *= A[i, k]";
    shows("order-sums", "", text);
}

#[test]
fn collapse() {
    let text = "
        in A, B: float64[N, M]
        map j=0:M | map i=0:N | B[i, j] = A[i, j]";
    shows("collapse", "", text);
}

#[test]
fn hoist() {
    let text = "
        in A: float64[N]
        in B: float64[N]
        sym r: float64
        for t in 0..K:
          r = sqrt(1.0 * M)
          map i=1:N | B[i] = A[i - 1] / r
          map i=1:N | A[i] = B[i - 1] + r";
    shows("hoist", "", text);
}

#[test]
fn distribute() {
    let text = "
        in A, B: float64[N, M]
        for b in 0..N:
          map i=0:M | A[b, i] = 2.0 * A[b, i]
          map i=0:M | B[b, i] = A[b, M - 1 - i]";
    shows("distribute", "split=true", text);
}

#[test]
fn recompute_copies() {
    let text = "
        in A: float64[N, M]
        in B: float64[M, N]
        tmp t: float64[M, N]
        map i=0:N, j=0:M | t[j, i] = A[i, j]
        map j=0:M, i=0:N | B[j, i] = t[j, i] * t[0, i]";
    shows("recompute-copies", "", text);
}

#[test]
fn accumulate() {
    let text = "
        in A: float64[N, 4]
        in y: float64[N]
        map i=0:N, k=0:4 | y[i] += A[i, k]";
    shows("accumulate", "", text);
}

#[test]
fn find_products() {
    let text = "
        in A: float64[N, K]
        in B: float64[K, M]
        in C: float64[N, M]
        map i=0:N, j=0:M, k=0:K | C[i, j] += A[i, k] * B[k, j]";
    shows("find-products", "", text);
}

#[test]
fn fold_copies() {
    let text = "
        in A: float64[N, K]
        in B: float64[K, M]
        in C: float64[N, M]
        map i=0:N, j=0:M, k=0:K | C[i, j] += A[i, k] * B[k, j]";
    shows_on("fold-copies", "", Sizes::CompiledIn, program(text));
}

#[test]
fn fold_factors() {
    let text = "
        in A: float64[N, K]
        in B: float64[K, M]
        in C: float64[N, M]
        map i=0:N, j=0:M, k=0:K | C[i, j] += 2.0 * A[i, k] * B[k, j]";
    shows_on("fold-factors", "", Sizes::CompiledIn, program(text));
}

#[test]
fn fuse_results() {
    let text = "
        in A, B: float64[N]
        tmp t: float64[N]
        map i=0:N | t[i] = sin(A[i])
        map j=0:N | B[j] = 2.0 * t[j]";
    shows("fuse-results", "", text);
}

#[test]
fn fuse() {
    let text = "
        in A, B, C: float64[N]
        map i=0:N | B[i] = A[i] + 1.0
        map j=0:N | C[j] = 2.0 * A[j]";
    shows("fuse", "", text);
}

#[test]
fn fuse_rows() {
    let text = "
        in A, B: float64[N, M]
        in total: float64[N]
        map i=0:N, j=0:M | total[i] += A[i, j]
        map i=0:N, j=0:M | B[i, j] = A[i, j] / total[i]";
    shows("fuse-rows", "", text);
}

#[test]
fn recompute() {
    let text = "
        in A, B: float64[N]
        tmp d: float64[N]
        map i=0:N-1 | d[i] = A[i + 1] - A[i]
        map i=1:N-1 | B[i] = d[i] - d[i - 1]";
    shows("recompute", "", text);
}

#[test]
fn sink() {
    let text = "
        in A: float64[N, M, K]
        for k in 1..N:
          map i=0:M, j=1:K | A[k, i, j] = A[k - 1, i, j] + A[k - 1, i, j - 1]";
    shows("sink", "", text);
}

#[test]
fn privatise() {
    let text = "
        in A: float64[N, 4]
        in y: float64[N]
        tmp t: float64[N, 4]
        for i in 0..N:
          t[i, 0] = y[i]
          for k in 1..4:
            t[i, k] = sin(t[i, k - 1]) + A[i, k]
        map i=0:N | y[i] = t[i, i % 4]";
    shows("privatise", "", text);
}

#[test]
fn loop_sums() {
    let text = "
        in A: float64[N, M]
        in y: float64[M]
        for k in 0..N:
          map j=0:M | y[j] = y[j] - A[k, j]";
    shows("loop-sums", "", text);
}

#[test]
fn clear_atomics() {
    let text = "
        in A, B: float64[N]
        map i=0:N | B[i] += A[i]";
    shows("clear-atomics", "", text);
}

#[test]
fn parallelise() {
    let text = "
        in A: float64[N, M]
        for i in 1..N:
          for j in 1..M:
            A[i, j] = A[i - 1, j] * A[i, j - 1]";
    shows("parallelise", "", text);
}

#[test]
fn resolve_aliases() {
    let grid = Container { kind: ContainerKind::View, ..container(Scalar::F64, "N - 1, 2").transient() };
    let halve = state(|flow| {
        flow.read_through("grid", "flat[0:2 * N - 2]");
        flow.map("halve", "i=0:N - 1", |flow| _ = flow.tasklet(&["a=grid[i, 1]"], "b = a / 2", &["b=B[i]"]));
    });
    let containers = [("flat", container(Scalar::F64, "2 * N")), ("B", container(Scalar::F64, "N")), ("grid", grid)];
    let mut sdfg = graph(&["N", "M", "K"], containers, vec![halve]);
    // With a stride that may not be 1, lowering cannot embed it.
    sdfg.containers["grid"].strides = vec![expr("min(M, 2)"), 1.into()];
    shows_on("resolve-aliases", "", Sizes::Symbolic, sdfg);
}

#[test]
fn panels() {
    let text = "
        in L: float64[N, N]
        in x: float64[N]
        tmp s: float64
        for j in 0..N:
          s[0] = 0.0
          map k=0:j | s[0] += L[j, k] * x[k]
          x[j] = sin(s[0])";
    shows("panels", "panel=4", text);
}

#[test]
fn unswitch() {
    let text = "
        in A, B: float64[M, N]
        tmp s: float64
        for i in 0..N:
          for k in 1..M:
            if i < K:
              s[0] = sin(A[k - 1, i])
            B[k, i] = B[k - 1, i]
            if i < K:
              A[k, i] = s[0] * A[k, i] + s[0]
            if i < K:
              B[k, i] = s[0] * B[k, i] + cos(s[0]) * exp(A[k, i] - s[0]) / (1.0 + s[0] * s[0])";
    shows("unswitch", "", text);
}

#[test]
fn rebase() {
    let text = "
        in S: float64[N, N]
        in x: float64[N]
        map i=0:N | map j=0:N-i | S[i, i + j] += x[i + j]";
    shows("rebase", "", text);
}

#[test]
fn margins() {
    let text = "
        in A: float64[N, M]
        in rows: float64[N]
        in columns: float64[M]
        map i=0:N, j=0:M | rows[i] += A[i, j]
        map i=0:N, j=0:M | columns[j] += A[i, j]";
    shows("margins", "", text);
}

#[test]
fn small_grids() {
    let text = "
        in U, V: float64[N, M]
        for t in 0..K:
          map i=1:N, j=0:M | V[i, j] = sin(U[i - 1, j])
          map i=1:N, j=0:M | U[i, j] = V[i - 1, j]";
    shows("small-grids", "", text);
}

#[test]
fn lay_out() {
    let text = "
        in A: float64[M, N]
        tmp T: float64[N, M]
        map i=0:N, k=0:M | T[i, k] = sin(A[k, i])
        map i=0:N, k=0:M | A[k, i] = T[N - 1 - i, k]";
    shows("lay-out", "", text);
}

#[test]
fn fuse_levels() {
    let text = "
        in A, B: float64[M, N]
        tmp T: float64[M, N]
        tmp s: float64
        map k=0:M, i=0:N | T[k, i] = sin(A[k, i]) * exp(A[k, i])
        for i in 0..N:
          s[0] = 0.0
          for k in 1..M:
            s[0] = sin(s[0]) + T[k - 1, i] * T[k, i]
            A[k, i] = s[0]
        map k=0:M, i=0:N | B[k, i] = A[k, i] + T[k, i]";
    shows("fuse-levels", "", text);
}

#[test]
fn time_steps() {
    let text = "
        in U: float64[N]
        tmp V: float64[N]
        for t in 0..K:
          map i=1:N-1 | V[i] = U[i - 1] + U[i + 1]
          map i=1:N-1 | U[i] = V[i]";
    shows("time-steps", "steps=1", text);
}

#[test]
fn gather() {
    let text = "
        in A, B: float64[8]
        map i=0:8 | A[i] = 2.0 * A[i]
        map i=0:8 | B[i] = A[7 - i]";
    shows("gather", "", text);
}

#[test]
fn registers() {
    let text = "
        in A: float64[N, M]
        in y: float64[N]
        for i in 0..N:
          for k in 0..M:
            y[i] = sin(y[i]) + A[i, k]";
    shows("registers", "", text);
}

#[test]
fn cut_oversized() {
    let text = "
        in A, B, C: float64[N]
        tmp s: float64
        for i in 0..N:
          s[0] = sin(A[i])
          B[i] = s[0] * s[0]
          C[i] = exp(s[0]) * cos(s[0] + 1.0) / tanh(s[0] + 3.0) - log(2.0 + s[0]) * sqrt(5.0 - s[0]) + erf(s[0] * 0.5)";
    shows("cut-oversized", "split=true", text);
}

#[test]
fn keep_resident() {
    let text = "
        in U, V: float64[N]
        for t in 0..K:
          map i=1:N-1 | V[i] = U[i - 1] * U[i + 1]
          map i=1:N-1 | U[i] = V[i]";
    shows("keep-resident", "steps=0,resident=true", text);
}

#[test]
fn spread_blocks() {
    let text = "
        in A: float64[N, M]
        in count: int64[N]
        sym n: int64
        for b in 0..N:
          n = min(count[b], M)
          map i=0:n | A[b, i] = 0.0";
    shows("spread-blocks", "split=true", text);
}

#[test]
fn short_whiles() {
    let text = "
        in x: float64[N]
        sym n: int64
        n = 1
        while n < 9:
          x[n] = 2.0 * x[n + 1]
          n = 3 * n";
    shows("short-whiles", "", text);
}

#[test]
fn scratch() {
    let mut sdfg = program(
        "
        in x, y: float64[N]
        tmp t: float64[N]
        map i=0:N | t[i] = sin(x[i])
        map i=0:N | y[i] = t[N - 1 - i]",
    );
    sdfg.containers["t"].lifetime = Lifetime::Persistent;
    shows_on("scratch", "", Sizes::Symbolic, sdfg);
}

#[test]
fn last_store() {
    let text = "
        in x, y: float64[N]
        for i in 0..N:
          y[i] = 2.0 * x[i]
          if i == 0:
            y[i] = 1.0";
    shows("last-store", "", text);
}

#[test]
fn join_pieces() {
    let text = "
        in A, B: float64[N, M]
        tmp T: float64[N, M]
        map i=0:N, k=1:M | T[i, k] = A[i, k - 1] + A[i, k]
        map i=0:N | T[i, 0] = A[i, 0]
        map i=0:N, k=0:M | B[i, k] = 2.0 * T[i, k]";
    shows("join-pieces", "", text);
}

#[test]
fn thin_products() {
    let text = "
        in L: float64[N, K]
        in R: float64[K, M]
        in A: float64[N, M]
        tmp T: float64[N, M]
        map i=0:N, j=0:M | T[i, j] = 0.0
        map i=0:N, j=0:M, k=0:K | T[i, j] += L[i, k] * R[k, j]
        map i=0:N, j=0:M | A[i, j] = sin(T[i, j])";
    shows("thin-products", "patch=2", text);
}

#[test]
fn pivots() {
    let text = "
        in L: float64[N, N]
        in x: float64[N]
        for k in 0..N:
          x[k] = sin(x[k])
          map i=k+1:N | x[i] = x[i] - L[i, k] * x[k]";
    shows("pivots", "panel=4", text);
}

#[test]
fn tiled_fronts() {
    let text = "
        in A: float64[N, M]
        for i in 1..N:
          for j in 1..M:
            A[i, j] = sin(A[i - 1, j] + A[i, j - 1])";
    shows("tiled-fronts", "wave=4,parallel=true", text);
}

#[test]
fn ghost_zones() {
    let text = "
        in U: float64[N]
        tmp V: float64[N]
        for t in 0..K:
          map i=1:N-1 | V[i] = U[i - 1] * U[i + 1]
          map i=1:N-1 | U[i] = V[i]";
    shows("ghost-zones", "ghosts=2", text);
}

#[test]
fn carry() {
    let text = "
        in A: float64[N, M]
        for k in 1..M:
          map i=0:N | A[i, k] = sin(A[i, k - 1] + A[i, k] + 1.0)";
    shows("carry", "", text);
}

#[test]
fn inverse_roots() {
    let text = "
        in x, y, z: float64[N]
        map i=0:N | y[i] = y[i] / (x[i] * sqrt(x[i])) + y[i] / sqrt(x[i])
        map i=0:N | z[i] = z[i] ** -1.5";
    shows("inverse-roots", "", text);
}
