//! Bad input gives one clear message and a non-zero status, and leaves no output behind.

use crate::{Desk, Ended};

#[track_caller]
pub fn assert_refused(desk: &Desk, line: &str, variables: &[(&str, &str)], status: i32, message: &str) {
    let before = desk.files();
    let Ended { status: actual, stdout, stderr } = desk.run_with(line, variables);
    assert_eq!((actual, stdout.as_str()), (Some(status), ""), "{stderr}");
    assert!(stderr.starts_with("error") && stderr.contains(message), "{stderr}");
    assert_eq!(stderr.lines().filter(|line| line.starts_with("error")).count(), 1, "{stderr}");
    assert_eq!(desk.files(), before);
}

const RUN: &str = "run graph.sdfgz --inputs in.npz --outputs out.npz --report r.json";

#[test]
fn a_missing_or_truncated_graph() {
    let desk = Desk::with("diffusion_2d");
    desk.output("convert graph.sdfgz -o plain.sdfg");
    for name in ["graph.sdfgz", "plain.sdfg"] {
        let bytes = std::fs::read(desk.path(name)).unwrap();
        std::fs::write(desk.path(name), &bytes[..bytes.len() / 2]).unwrap();
    }
    for name in ["absent.sdfg", "graph.sdfgz", "plain.sdfg"] {
        for verb in
            ["info @", "validate @", "convert @ -o out", "offload @ -o out", "emit @ -o out", "run @ --outputs out"]
        {
            assert_refused(&desk, &verb.replace('@', name), &[], 1, &format!("cannot read `{name}`"));
        }
    }
}

#[test]
fn a_missing_or_wrongly_shaped_input() {
    let desk = Desk::with("matmul_chain");
    let inputs = desk.arrays("in.npz");
    let (name, _) = inputs.iter().find(|(_, array)| array.shape().len() == 2).unwrap();
    let (mut without, mut reshaped) = (inputs.clone(), inputs.clone());
    without.shift_remove(name);
    reshaped[name] = offlow::Array::scalar(inputs[name].dtype(), offlow::Number::Int(0));
    for (arrays, message) in [(without, "is missing"), (reshaped, "has shape ()")] {
        offlow::npz::write(&desk.path("in.npz"), &arrays).unwrap();
        assert_refused(&desk, RUN, &[], 1, &format!("input `{name}` {message}"));
    }
    std::fs::remove_file(desk.path("in.npz")).unwrap();
    assert_refused(&desk, RUN, &[], 1, "in.npz");
}

#[test]
fn cuda_never_falls_back() {
    assert_refused(
        &Desk::with("diffusion_2d"),
        &format!("{RUN} --target cuda"),
        &[("CUDA_VISIBLE_DEVICES", "")],
        1,
        "GPU",
    );
}

#[test]
fn no_compiler() {
    let line = format!("{RUN} --target cpu --no-cache");
    assert_refused(&Desk::with("diffusion_2d"), &line, &[("PATH", ""), ("CXX", "")], 1, "C++ compiler");
}

#[test]
fn a_name_that_matches_nothing_gets_near_misses() {
    let desk = Desk::with("offload_levmask");
    assert_refused(&desk, "offload graph.sdfgz -o out --host-data levmsk", &[], 1, "`levmask`");
    assert_refused(&desk, "run graph.sdfgz -D NLEVS=3", &[], 1, "`NLEV`");
    assert_refused(&desk, "transform graph.sdfgz -o out --pass simplfy", &[], 2, "`simplify`");
}

#[test]
fn wrong_usage_has_status_2() {
    let desk = Desk::with("diffusion_2d");
    for (line, message) in [
        ("run graph.sdfgz --target tpu", "possible values"),
        ("run graph.sdfgz --repeat 0", "--repeat"),
        ("run graph.sdfgz -D N", "NAME=VALUE"),
        ("offload graph.sdfgz", "--output"),
        ("offload graph.sdfgz -o out --block-size 64,64", "at most 1024"),
    ] {
        assert_refused(&desk, line, &[], 2, message);
    }
}

#[test]
fn an_output_that_cannot_be_written() {
    let desk = Desk::with("diffusion_2d");
    assert_refused(&desk, "convert graph.sdfgz -o absent/out.sdfg", &[], 1, "cannot write `absent/out.sdfg`");
    assert_refused(&desk, "run graph.sdfgz --target interpret --outputs /dev/full", &[], 1, "cannot write");
}

#[test]
fn validate_lists_each_fault_with_its_place() {
    let desk = Desk::with("offload_levmask");
    desk.edited("broken.sdfg", r#""data":"levmask""#, r#""data":"absent""#);
    let ended = desk.run("validate broken.sdfg --json");
    let verdict: serde_json::Value = serde_json::from_str(&ended.stdout).unwrap();
    let faults = verdict["faults"].as_array().unwrap();
    assert_eq!((ended.status, verdict["valid"].as_bool()), (Some(1), Some(false)));
    assert!(faults.len() > 1 && faults.iter().all(|fault| fault["place"][0].is_string()), "{verdict}");
    assert_refused(&desk, "offload broken.sdfg -o out", &[], 1, "`absent`");
}
