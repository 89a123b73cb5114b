//! The passes that reshape maps. Every result is also run against the original.

use offlow::{Fault, Validation};
use offlow_core::Sdfg;
use offlow_tests::program::{checked, nesting, program, reasons};

const DATA: &str = "
    in x, y: float64[N]
    in A, B: float64[N, M]
    tmp t: float64[N]
";

#[track_caller]
fn check(text: &str, passes: &str, expected: &str, reason: &str) -> Sdfg {
    let (sdfg, reports) = checked(&program(&format!("{DATA}{text}")), passes);
    assert_eq!(nesting(&sdfg), expected, "{}", reasons(&reports));
    assert!(reasons(&reports).contains(reason), "{}", reasons(&reports));
    sdfg
}

#[test]
fn a_chain_fuses_and_its_temporary_goes() {
    let chain = "map i=0:N | t[i] = 2 * x[i]\nmap j=0:N | t[j] = t[j] + y[j]\nmap k=0:N | y[k] = t[k] * x[k]";
    assert!(!check(chain, "map-fusion", "map i", "").containers.contains_key("t"));
}

#[test]
fn results_that_others_need_are_still_stored() {
    check("map i=0:N | y[i] = 2 * x[i]\nmap j=0:N | x[j] = y[j] + 1", "map-fusion", "map i", "");
    let read_later = "map i=0:N | t[i] = x[i]\nmap j=0:N | y[j] = t[j]\nif N > 1:\n A[0, 0] = t[1]";
    assert!(check(read_later, "map-fusion", "map i", "").containers.contains_key("t"));
}

#[test]
fn maps_that_need_other_points_stay_apart() {
    let apart = |second: &str, reason| {
        check(&format!("map i=0:N | t[i] = x[i]\n{second}"), "map-fusion", "map i; map j", reason)
    };
    apart("map j=0:N | y[j] = t[N - 1 - j]", "other points of the first do in `t`");
    apart("map j=0:N | x[N - 1 - j] = t[j]", "other points of the first do in `x`");
    apart("map j=1:N | y[j] = t[j]", "ranges");
    check("map i=0:N | y[i] += x[i]\nmap j=0:N | x[j] = y[j]", "map-fusion", "map i; map j", "plainly set");
}

#[test]
fn perfect_nests_collapse() {
    check("map i=0:N | map j=0:M | map k=0:K | A[i, j] += B[i, j] * k", "map-collapse", "map i,j,k", "");
    check("map i=0:N | map j=0:M | A[i, j] = 1", "map-collapse", "map i,j", "");
    check("map i=0:N | map j=0:i | y[i] += x[j]", "map-collapse", "map i { map j }", "on which the range");
    check("for i in 0..N:\n for j in 0..M:\n  A[i, j] = B[i, j] + i", "loop-to-map inline map-collapse", "map i,j", "");
}

#[test]
fn interchange_swaps_a_nest_or_reorders_parameters() {
    check("map i=0:N | map j=0:M | A[i, j] = B[i, j] + i", "map-interchange:map=A_i", "map j { map i }", "");
    let three = "map i=0:N, j=0:M, k=0:K | A[i, j] += k";
    check(three, "map-interchange", "map k,j,i", "");
    check(three, "map-interchange:order=j+k+i", "map j,k,i", "");
    check(three, "map-interchange:order=j+i", "map i,j,k", "has the parameters i+j+k");
}

#[test]
fn tiles_cover_each_point_once() {
    check(
        "map i=1:N:2, j=0:M | A[i, j] += B[i, j] + x[i]",
        "map-tiling:sizes=2+4",
        "map tile_i,tile_j { map i,j }",
        "",
    );
    check("map i=0:N | y[i] = i", "map-tiling:sizes=3", "map tile_i { map i }", "");
}

#[test]
fn wrong_options_are_errors() {
    for (step, message) in [("map-tiling:map=y_j", "there is no map `y_j`"), ("map-tiling:sizes=0", "size 0")] {
        let mut sdfg = program(&format!("{DATA}map i=0:N | y[i] = i"));
        let fault = offlow_transforms::run_passes(&mut sdfg, &[step.parse().unwrap()], Validation::Each).unwrap_err();
        assert!(fault.fault == Fault::Option && fault.message.contains(message), "{fault}");
    }
}
