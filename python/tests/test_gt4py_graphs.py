"""Graphs as GT4Py saves them, with neither GT4Py nor DaCe at hand."""

import numpy as np
import pytest
from conftest import ROOT, command

import offlow

GRAPHS = ROOT / "fixtures/gt4py"


def check(name, results):
    for array, expected in np.load(GRAPHS / name / "expected.npz").items():
        tolerance = 1e-6 if expected.dtype == np.float32 else 1e-12
        np.testing.assert_allclose(results[array], expected, rtol=tolerance, atol=tolerance, err_msg=array)


@pytest.mark.parametrize(
    ("name", "target"),
    [
        ("chrono", "cpu"),
        ("cli_strides", "cpu"),
        ("floor", "cpu"),
        ("floor", "interpret"),
        ("gpu_init_code", "emulated"),
        ("skip_values", "cpu"),
        ("skip_values", "interpret"),
        ("unused_symbols", "cpu"),
    ],
)
def test_a_graph_runs_from_its_file(name, target, tmp_path):
    graph, inputs, outputs = GRAPHS / name / "graph.sdfgz", GRAPHS / name / "inputs.npz", tmp_path / "out.npz"
    command("run", graph, "--inputs", inputs, "--outputs", outputs, "--target", target)
    check(name, np.load(outputs))


def test_made_up_strides_do_not_overlap():
    assert "results agree" in command("run", GRAPHS / "made_up_strides/graph.sdfgz", "--verify", "--target", "cpu")


def test_two_tracers_of_one_array_share_no_element():
    inputs = np.load(GRAPHS / "two_tracers/inputs.npz")
    tracers = np.stack([inputs["coeff"], inputs["out"]], axis=-1)
    diffuse = offlow.compile(GRAPHS / "two_tracers/graph.sdfgz", "cpu")
    diffuse(inp=inputs["inp"], coeff=tracers[..., 0], out=tracers[..., 1])
    check("two_tracers", {**inputs, "coeff": tracers[..., 0], "out": tracers[..., 1]})
    np.testing.assert_array_equal(tracers[..., 0], inputs["coeff"])

    with pytest.raises(offlow.ArgumentError, match="`inp` and `out` overlap"):
        diffuse(inp=(both := inputs["inp"]), coeff=inputs["coeff"], out=both[2:-2, 2:-2])


def test_one_array_serves_twice_where_each_element_is_read_before_it_is_written():
    inputs = np.load(GRAPHS / "two_tracers/inputs.npz")
    both = inputs["coeff"]
    offlow.compile(GRAPHS / "two_tracers/graph.sdfgz", "cpu")(inp=inputs["inp"], coeff=both, out=both)
    np.testing.assert_allclose(both, np.load(GRAPHS / "two_tracers/expected.npz")["out"], rtol=1e-12, atol=1e-12)
