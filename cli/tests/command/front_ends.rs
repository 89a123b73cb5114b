//! `analyze` and `kernel`.

use crate::Desk;
use serde_json::json;

#[test]
fn analyze_gives_numbers_formulas_and_a_roofline() {
    let desk = Desk::with("triangular_rank_k_update");
    assert!(desk.output("analyze graph.sdfgz").contains("N * (N + 1) * (3 * K + 2) / 2"));
    assert_eq!(desk.json("analyze graph.sdfgz -D N=2 -D K=1 --cost mul=0")["flops"]["most"], 6);
    let found = desk.json("analyze graph.sdfgz --inputs in.npz --roofline roof.svg --target emulated --peak-flops 10");
    assert_eq!(found["flops"], json!({ "least": 101_222, "most": 101_222, "both_arms": 101_222, "exact": 101_222 }));
    assert!(std::fs::read_to_string(desk.path("roof.svg")).unwrap().contains("<circle"));
}

#[test]
fn a_kernel_is_transformed_saved_and_run() {
    let desk = Desk::with("triangular_rank_k_update");
    let text = "{[i, j, k]: 0 <= i < N and 0 <= j <= i and 0 <= k < K}
        C[i, j] = decay * C[i, j] + sum(k, weight[k] * A[i, k] * A[j, k])";
    std::fs::write(desk.path("update.kernel"), text).unwrap();
    let line = "kernel update.kernel --split i:8 --tag i_outer:g.0,i_inner:l.0 --inputs in.npz";
    assert_eq!(desk.json(line)["launches"], json!([{ "grid": ["(N + 7) // 8"], "block": [8] }]));
    assert!(desk.output(&format!("{line} --code device")).contains("__launch_bounds__(8)"));

    desk.output(&format!("{line} -o update.sdfg --outputs out.npz --target emulated"));
    let mut expected = desk.arrays("expected.npz");
    expected.retain(|name, _| name == "C");
    offlow::shell::verify(&desk.arrays("out.npz"), &expected, None).unwrap();
    assert_eq!(desk.json("analyze update.sdfg --inputs in.npz")["flops"]["exact"], 101_222);

    let refused = desk.run("kernel update.kernel --tag i:g.0,k:g.0 --inputs in.npz");
    assert_eq!(refused.status, Some(1));
    assert!(refused.stderr.contains("--> update.kernel:2:9"), "{}", refused.stderr);
}
