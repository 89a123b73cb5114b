//! `render` and `view`.

use crate::Desk;

#[test]
fn render_follows_the_suffix_and_the_flags() {
    let desk = Desk::with("offload_pinned_in_time_loop");
    let picture = |flags: &str, name: &str| {
        desk.output(format!("render graph.sdfgz -o {name} {flags}").trim_end());
        std::fs::read_to_string(desk.path(name)).unwrap()
    };
    let kernels = |flags| picture(flags, "graph.svg").matches(">kernel<").count();
    assert_eq!(["", "--offload", "--host-map limit_map", "--offload --depth 1"].map(kernels), [0, 3, 2, 0]);
    assert!(picture("--theme dark", "graph.dot").starts_with("digraph"));

    let ended = desk.run("render graph.sdfgz -o graph.pdf");
    assert!(ended.status == Some(1) && ended.stderr.contains("`.svg`") && !desk.path("graph.pdf").exists());
}

#[cfg(target_os = "linux")]
#[test]
fn view_with_no_display_points_to_render() {
    let unset = ["DISPLAY", "WAYLAND_DISPLAY", "WAYLAND_SOCKET"].map(|name| (name, ""));
    let ended = Desk::with("row_softmax").run_with("view graph.sdfgz", &unset);
    assert!(ended.status == Some(1) && ended.stderr.contains("offlow render"), "{}", ended.stderr);
}
