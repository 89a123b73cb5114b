//! Which loops become maps, and why the others stay. Every result is also run against the original, both ways round.

use offlow::{Arguments, Array, Fault, Graph, Number, Validation};
use offlow_core::Scalar;
use offlow_fixtures::Case;
use offlow_runtime::{InterpretOptions, compare, interpret_with};
use offlow_tests::build::{container, count, graph, state, view};
use offlow_tests::corpus::{check_interpreted, load};
use offlow_tests::program::{checked, nesting, program, reasons};
use std::path::PathBuf;

pub const FOR_A_GPU: &str = "simplify loop-to-map:columns=true,scans=true,wavefronts=true";

const DATA: &str = "
    in x, y: float64[N]
    in A, B: float64[N, M]
    in out: float64[1]
    in where: int32[N]
    in mode: int32
    tmp s, t: float64
    tmp row: float64[M]
";

#[track_caller]
fn check(text: &str, expected: &str) -> String {
    let (sdfg, reports) = checked(&program(&format!("{DATA}{text}")), FOR_A_GPU);
    assert_eq!(nesting(&sdfg), expected, "{}", reasons(&reports));
    reasons(&reports)
}

#[track_caller]
fn stays(text: &str, expected: &str, reason: &str) {
    let given = check(text, expected);
    assert!(given.contains(reason), "{given}");
}

#[test]
fn independent_trips_in_any_direction_and_stride() {
    check("for i in 0..N:\n y[i] = 2 * x[i]", "map i");
    check("for i in N - 1..-1 step -3:\n y[i] = x[i] + i", "map i");
    check("for i in 1..N step 2:\n y[i] = y[i - 1]", "map i");
    check("for i in 0..N // 2:\n y[i] = y[N - 1 - i]", "map i");
    check("i = 0\nwhile i < N:\n y[i] = x[i]\n i = i + 1\nout[0] = i", "map i");
    check("for i in 0..N:\n if x[i] < 0.5:\n  continue\n y[i] = 1", "map i");
}

#[test]
fn dependences_keep_a_loop() {
    stays("for i in 1..N:\n y[i] = 0.5 * y[i - 1] + 1", "for i", "an element of `y`");
    stays("for i in 1..N:\n y[i - 1] = y[i]", "for i", "an element of `y`");
    stays("for i in 0..N:\n k = where[i] % N\n y[k] = x[i]", "for i", "an element of `y`");
    stays("for i in 0..N:\n if x[i] > 0.8:\n  break\n y[i] = 1", "for i", "may end early");
    stays("k = N\nfor i in 0..k:\n y[i] = 1\n k = k - 1", "for i", "not known when it starts");
}

#[test]
fn triangles_guards_and_flat_indices() {
    let square = "in S: float64[N, N]\nin flat: float64[N * M]\n";
    check(&format!("{square}for i in 0..N:\n for j in 0..i:\n  S[i, j] = S[j, i]"), "map i { map j }");
    check(&format!("{square}for i in 0..N:\n for j in 0..M:\n  flat[i * M + j] = A[i, j]"), "map i { map j }");
    let eliminate = "for k in 0..N:\n for i in 0..N:\n  if i != k:\n   y[i] = y[i] - 0.1 * y[k]";
    check(eliminate, "for k { map i }");
}

#[test]
fn temporaries_are_private_if_each_trip_writes_them_first() {
    check("for i in 0..N:\n if x[i] > 0.5:\n  s[0] = 1\n else:\n  s[0] = 2\n y[i] = s[0]", "map i");
    check("for i in 0..N:\n k = where[i] % N\n y[i] = x[k]", "map i");
    let correlated = "for i in 0..N:\n if x[i] > 0.5:\n  s[0] = i\n out[0] += 1\n if x[i] > 0.5:\n  y[i] = s[0]";
    check(correlated, "map i");
    stays("s[0] = 0\nfor i in 0..N:\n if x[i] > 0.5:\n  s[0] = i\n y[i] = s[0]", "for i", "may read the `s`");
}

#[test]
fn scratch_arrays_are_private_if_every_element_read_was_written() {
    let sweep = |first: usize| {
        format!(
            "for i in 0..N:\n row[0] = x[i]\n for j in {first}..M:\n  row[j] = 0.5 * row[j - 1] + A[i, j]\n for j in 0..M:\n  B[i, j] = row[M - 1 - j]"
        )
    };
    check(&sweep(1), "map i { for j; map j }");
    let with_gap = format!("map j=0:M | row[j] = 0\n{}", sweep(2).replace("row[0] = x[i]", "row[0] = row[M - 1]"));
    stays(&with_gap, "map j; for i { for j; map j }", "may read the `row`");
}

#[test]
fn last_values_survive() {
    check("s[0] = 0\nfor i in 1..N:\n s[0] = x[i]\n y[i] = s[0] * s[0]\nout[0] = s[0]", "map i");
    check("for i in 2..N step 2:\n y[i] = 1\nout[0] = i", "map i");
    stays("s[0] = 0\nfor i in 0..N:\n if x[i] > 0.5:\n  s[0] = i\nout[0] = s[0]", "for i", "needed afterwards");
    let next_trip =
        "s[0] = 0\nfor k in 0..K:\n out[0] = 2 * out[0] + s[0]\n for i in 0..N:\n  if x[i] > 0.5:\n   s[0] = i";
    check(next_trip, "for k { for i }");
}

#[test]
fn reductions() {
    check("s[0] = 0\nfor i in 0..N:\n t[0] = s[0] - x[i]\n s[0] = t[0] + 1\nout[0] = s[0]", "map i");
    check("for i in 0..N:\n for j in 0..M:\n  out[0] = max(out[0], A[i, j])", "map i { map j }");
    check("for i in 0..N:\n k = where[i] % N\n y[k] = y[k] + x[i]", "map i");
    check("n = 0\nfor i in 0..N:\n if x[i] > 0.5:\n  n = n + where[i]\nout[0] = n", "map i");
    stays("for i in 0..N:\n out[0] = x[i] - out[0]", "for i", "`out`");
    stays("for i in 0..N:\n out[0] = out[0] + x[i]\n out[0] = out[0] * x[i]", "for i", "`out`");
    stays("for i in 0..N:\n where[0] = where[0] + (x[i] - 0.5) * 9", "for i", "`where`");
    stays("for k in 0..K:\n map i=0:N, j=0:M | A[i, j] += B[i, j] * k", "for k { map i,j }", "many elements");
}

#[test]
fn an_extremum_may_be_written_as_a_test() {
    check("for i in 0..N:\n if x[i] > out[0]:\n  out[0] = x[i]", "map i");
    check(
        "low = 9.0\nfor i in 0..N:\n s[0] = x[i] * y[i]\n less = s < low\n if less == 1:\n  low = s\nout[0] = low",
        "map i",
    );
    stays("for i in 0..N:\n if x[i] > out[0]:\n  out[0] = y[i]", "for i", "`out`");
}

#[test]
fn stores_of_one_literal_need_no_order() {
    check("found = 0\nfor i in 0..N:\n if x[i] > 0.7:\n  found = 1\nout[0] = found", "map i");
    check("for i in 0..N:\n k = where[i] % N\n y[k] = -1", "map i");
    stays("for i in 0..N:\n unset = 1\n y[i] = 2\nif N > 1:\n unset = 2\nout[0] = unset", "for i", "`unset`");
    check("for i in 0..N:\n if x[i] > 0.5:\n  out[0] = 1\n if x[i] < 0.3:\n  out[0] = 2", "for i");
}

#[test]
fn an_update_through_a_temporary_shows_beside_a_map() {
    check("for i in 0..N:\n map j=0:M | B[i, j] = 1; t[0] = out[0] + B[i, 0]; out[0] = t[0]", "map i { map j }");
}

#[test]
fn a_loop_is_split_at_the_trip_that_the_others_read() {
    let paths = "in S: float64[N, N]\nfor k in 0..N:\n for i in 0..N:\n  for j in 0..N:\n   S[i, j] = min(S[i, j], S[i, k] + S[k, j] - 0.2)";
    check(paths, "for k { map i { map j; map j }; map j; map j; map i { map j; map j } }");
    check("for i in 0..N:\n y[i] = y[i] / y[0]", "map i");
}

#[test]
fn strict_order_keeps_floating_point_sums_only() {
    let text = format!("{DATA}for i in 0..N:\n out[0] += x[i]\nfor j in 1..N:\n where[0] = where[0] + j");
    let (sdfg, reports) = checked(&program(&text), "loop-to-map:reorder=false");
    assert_eq!(nesting(&sdfg), "for i; map j");
    assert!(reasons(&reports).contains("must be kept"));
}

#[test]
fn accesses_are_followed_through_views_and_nested_graphs() {
    let floats = |shape| container(Scalar::F64, shape);
    let through = |read: &str, written: &str| {
        let inner = program("in a, b: float64[M]\nmap j=0:M | b[j] = a[j] + 1");
        let body = state(|flow| {
            flow.read_through("line", read);
            flow.nested(inner, &["N=N", "M=M", "K=K"], &["a=line[0:M]"], &[format!("b={written}")]);
        });
        let data = [("A", floats("2 * N, M")), ("line", view(Scalar::F64, "M"))];
        nesting(
            &checked(&graph(&["N", "M", "K"], data, vec![count("i", "0", "i < N", 1, vec![body])]), "loop-to-map").0,
        )
    };
    assert_eq!(through("A[i, 0:M]", "A[N + i, 0:M]"), "map i { map j }");
    assert_eq!(through("A[i, 0:M]", "A[i + 1, 0:M]"), "for i { map j }");
}

#[test]
fn two_connectors_on_one_array_are_not_independent() {
    let inner = program("in a, b: float64[N]\nfor i in 0..N:\n b[i] = 2 * a[i]");
    let call = state(|flow| _ = flow.nested(inner, &["N=N", "M=N", "K=N"], &["a=x[0:N]"], &["b=x[1:N + 1]"]));
    let (sdfg, reports) = checked(&graph(&["N"], [("x", container(Scalar::F64, "N + 1"))], vec![call]), FOR_A_GPU);
    assert_eq!(nesting(&sdfg), "for i");
    assert!(reasons(&reports).contains("may be the same memory"));
}

#[test]
fn levels_go_inside_columns() {
    let physics = "for k in 1..N:\n map j=0:M | row[j] = 0\n for j in 2..M + 1:\n  s[0] = A[k - 1, j - 1]\n  row[j - 1] = s[0] * s[0]\n if k > 1:\n  for j in 0..M:\n   A[k, j] = row[j] + j";
    check(physics, "map column { for k }");
    stays("for k in 1..N:\n for j in 1..M:\n  A[k, j] = A[k - 1, j - 1]", "for k { map j }", "cannot go by columns");
    let last_column = "s[0] = 0\nfor k in 1..N:\n for j in 0..M:\n  s[0] = A[k - 1, j]\n  B[k, j] = s[0]\n for j in 0..M:\n  A[k, j] = s[0]";
    stays(last_column, "for k { map j; map j }", "one column may read the `s`");
}

#[test]
fn columns_do_not_repeat_a_long_loop() {
    let text = "for i in 0..N:\n s[0] = 0\n for k in 0..M:\n  s[0] = s[0] + A[i, k]\n for j in 0..M:\n  B[0, j] = 0.5 * B[0, j] + s[0]";
    stays(text, "for i { map k; map j }", "every column would repeat");
}

#[test]
fn trips_that_add_to_one_line_are_parallel() {
    let text = "for i in 0..N:\n y[i] = 0\n for j in 0..M:\n  B[0, j] = B[0, j] + A[i, j]\n  y[i] = y[i] + A[i, j]";
    check(text, "map i { map j }");
}

#[test]
fn an_index_that_is_read_twice_is_one_index() {
    check("for i in 0..N:\n k = where[i]\n l = where[i]\n big[l] = big[k] + x[i]\nin big: float64[1000]", "map i");
    let changed =
        "for i in 0..N:\n k = where[i]\n where[i] = 0\n l = where[i]\n big[l] = big[k] + 1\nin big: float64[1000]";
    check(changed, "for i");
}

#[test]
fn a_switch_that_may_leave_a_stale_value_is_tested_first() {
    let text = "s[0] = 0\nfor k in 1..N:\n for j in 0..M:\n  if mode == 1:\n   s[0] = A[k - 1, j]\n  elif mode == 5:\n   s[0] = 2\n  B[k, j] = s[0]\n for j in 0..M:\n  s[0] = B[k, j] + j\n  A[k, j] = s[0] * s[0]";
    stays(text, "map column { for k }; for k { for j; for j }", "if `mode == 1 or mode == 5`");
}

#[test]
fn running_sums_become_scans() {
    check("for i in 1..N:\n y[i] = y[i - 1] + 2 * x[i]", "map i; scan");
    check("for i in 0..N - 1:\n A[i + 1, 0] = max(A[i, 0], A[i + 1, 0])", "map i; scan");
    check("s[0] = 3\nfor i in 1..N:\n s[0] = s[0] - x[i]\n y[i] = s[0]\nout[0] = s[0]", "map i; scan");
    check("s[0] = 3\nfor i in 0..N:\n y[i] = s[0]\n s[0] += x[i] * i\nout[0] = s[0]", "map i; scan");
    check(
        "sym n, m: int32\nn = 1\nfor i in 1..N:\n m = where[i]\n n = n + m\n where[i] = n\nout[0] = n",
        "map i; scan",
    );
    check("s[0] = 3\nfor i in 0..N:\n y[i] = s[0]\n s[0] = s[0] + y[i]", "for i");
    check("for i in 2..N:\n y[i] = y[i - 1] + y[i - 2]", "for i");
}

#[test]
fn sweeps_become_wavefronts() {
    check("for i in 1..N:\n for j in 1..M:\n  A[i, j] = 0.3 * A[i - 1, j] + 0.4 * A[i, j - 1]", "for front { map i }");
    let backwards =
        "for i in N - 2..-1 step -1:\n for j in 1..M - 1:\n  A[i, j] = 0.3 * A[i + 1, j + 1] + 0.4 * A[i, j - 1]";
    check(backwards, "for front { map i }");
    check("for i in 1..N:\n for j in 1..M:\n  A[i, j] = 0.3 * A[i - 1, M - 1] + 0.4 * A[i, j - 1]", "for i { for j }");
}

#[test]
fn the_benchmarks_show_the_same_parallelism_in_every_form() {
    let expected = [
        ("triangular_rank_k_update", "map i { map j { map k } }"),
        ("cholesky_by_columns", "for j { dot; map i { dot } }"),
        ("csr_matvec", "map row { map entry }"),
        ("gauss_seidel_poisson", "for front { map _ { map i } }"),
        ("running_checksum", "map i; scan"),
        ("icon_velocity_tendencies", "map rb"),
    ];
    let steps: Vec<_> = FOR_A_GPU.split(' ').map(|step| step.parse().unwrap()).collect();
    for (name, ending) in expected {
        for fixture in Case::named(name).fixtures() {
            let mut graph = load(&fixture).unwrap();
            graph.transform(&steps, Validation::Each).unwrap();
            assert!(nesting(graph.sdfg()).ends_with(ending), "{fixture}: {}", nesting(graph.sdfg()));
            check_interpreted(&graph, &fixture.case).unwrap();
        }
    }
}

#[test]
#[ignore = "needs ../shared/wild"]
fn the_public_graphs_of_the_cloud_scheme_go_by_columns() {
    let is_whole_scheme =
        |path: &PathBuf| path.file_name().is_some_and(|name| name.to_string_lossy().starts_with("cloudsc_s"));
    let steps: Vec<_> = FOR_A_GPU.split(' ').map(|step| step.parse().unwrap()).collect();
    let paths: Vec<_> = offlow_tests::wild::files(u64::MAX).into_iter().filter(is_whole_scheme).collect();
    assert!(!paths.is_empty(), "the cloud scheme is not among the public graphs");
    for path in paths {
        let original = Graph::load(&path).unwrap();
        let mut parallel = original.clone();
        parallel.transform(&steps, Validation::Each).unwrap();
        assert!(nesting(parallel.sdfg()).matches("map column { for").count() >= 2, "{}", nesting(parallel.sdfg()));
        let [expected, actual] = [&original, &parallel].map(|graph| {
            let sizes =
                [("klon", 6), ("kidia", 2), ("kfdia", 5), ("klev", 5), ("kfldx", 1), ("nclv", 5), ("ncldtop", 2)];
            let species = ["ncldql", "ncldqi", "ncldqr", "ncldqs", "ncldqv"].into_iter().zip(1..);
            let given = sizes
                .into_iter()
                .chain(species)
                .map(|(name, value)| (name.into(), Array::scalar(Scalar::I32, Number::Int(value))));
            let mut arguments = Arguments::made_up(&graph.signature(), given.collect(), 1).unwrap();
            interpret_with(
                graph.sdfg(),
                &mut arguments,
                InterpretOptions { backward_maps: true, ..InterpretOptions::default() },
            )
            .unwrap();
            arguments.into_outputs()
        });
        let finite = expected["tendency_loc_t"].values().filter(|value| value.float().is_finite()).count();
        assert!(finite > 20, "only {finite} tendencies are numbers");
        compare(&actual, &expected, |_| 1e-12).unwrap();
    }
}

#[test]
fn a_bad_option_is_refused() {
    let step = "loop-to-map:shortest=few".parse().unwrap();
    let outcome = offlow_transforms::run_passes(&mut program("in x: int32[1]\nx[0] = 1"), &[step], Validation::Each);
    assert_eq!(outcome.unwrap_err().fault, Fault::Option);
}
