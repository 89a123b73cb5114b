//! `run --verify`, `run --check-bounds`, `cutout` and `reduce`.

use crate::Desk;

/// The map reads one element too far.
fn overrun() -> Desk {
    let desk = Desk::with("feature_integer_operators");
    desk.edited("overrun.sdfg", r#""start":"$i","end":"$i""#, r#""start":"1 + $i","end":"1 + $i""#);
    desk
}

#[test]
fn check_bounds_names_the_memlet_and_the_index() {
    let ended = overrun().run("run overrun.sdfg --target cpu --inputs in.npz --check-bounds");
    assert_eq!(ended.status, Some(1));
    assert!(ended.stderr.contains("memlet `a[i + 1]` reaches `a[45]`"), "{}", ended.stderr);
}

#[test]
fn verify_names_the_array_that_differs() {
    let desk = Desk::with("offload_partial_write");
    let line = "run graph.sdfgz --target emulated --inputs in.npz --verify";
    assert!(desk.run(line).stderr.contains("the results agree"));
    let arguments = desk.json("info graph.sdfgz")["arguments"].clone();
    let array = |written| {
        let mut arrays = arguments.as_array().unwrap().iter().filter(|argument| argument["shape"].is_array());
        arrays.find(|argument| argument["written"] == written).unwrap()["name"].as_str().unwrap()
    };
    // Without its copy, the kernels read memory that holds nothing.
    let ended = desk.run(&format!("{line} --exclude-copyin {} --outputs out.npz", array(false)));
    assert_eq!(ended.status, Some(1));
    assert!(
        ended.stderr.contains("disagree with the unoptimised graph: `") && ended.stderr.contains("first at ["),
        "{}",
        ended.stderr
    );
    assert!(!desk.path("out.npz").exists());
}

#[test]
fn a_cutout_starts_from_what_the_graph_had_computed() {
    let desk = Desk::with("feature_structure");
    desk.output("cutout graph.sdfgz use_map -o use.sdfg --inputs in.npz");
    assert_eq!(desk.json("info use.sdfg")["counts"]["maps"], 1);
    desk.output("run use.sdfg --target cpu --inputs use.npz --outputs out.npz");
    let mut expected = desk.arrays("expected.npz");
    expected.retain(|name, _| name == "b");
    offlow::shell::verify(&desk.arrays("out.npz"), &expected, None).unwrap();

    desk.output("cutout graph.sdfgz fill -o fill.sdfg");
    assert_eq!(desk.json("info fill.sdfg")["counts"]["maps"], 3);
    assert!(desk.run("cutout graph.sdfgz use_mop -o x.sdfg").stderr.contains("`use_map`"));
    assert!(
        desk.run("cutout graph.sdfgz use_map -o in.sdfg --inputs in.npz").stderr.contains("would replace `in.npz`")
    );
}

#[test]
fn a_cutout_from_inside_a_kernel_is_valid() {
    let desk = Desk::with("feature_gpu_scheduled");
    desk.output("cutout graph.sdfgz store -o store.sdfg --inputs in.npz");
    assert_eq!(desk.output("validate store.sdfg"), "valid\n");
    desk.output("run store.sdfg --inputs store.npz --target interpret");
}

#[test]
fn reduce_keeps_only_what_fails() {
    let desk = Desk::with("feature_structure");
    desk.edited("calls.sdfg", "i % 4", "no_such_function(i)");
    desk.output("reduce calls.sdfg -o small.sdfg --message no_such_function -- offlow run {} --target interpret");
    let counts = desk.json("info small.sdfg")["counts"].clone();
    assert_eq!([&counts["states"], &counts["maps"], &counts["tasklets"]], [1, 1, 1]);
    assert!(desk.run("run small.sdfg --target interpret").stderr.contains("no_such_function"));
}

#[test]
fn reduce_can_keep_a_time_limit_exceeded_and_refuses_a_command_that_passes() {
    let desk = Desk::with("feature_structure");
    std::fs::write(desk.path("slow.sh"), "if grep -q owner_map \"$1\"; then sleep 600; fi").unwrap();
    desk.output("cutout graph.sdfgz fill -o fill.sdfg");
    desk.output("reduce fill.sdfg -o small.sdfg --time-limit 1 -- sh slow.sh {}");
    assert_eq!(desk.json("info small.sdfg")["counts"]["maps"], 1);
    assert!(desk.run("reduce graph.sdfgz -o none.sdfg -- true {}").stderr.contains("does not fail"));
    assert!(desk.run("reduce graph.sdfgz -o none.sdfg -- false").stderr.contains("has no `{}`"));
}
