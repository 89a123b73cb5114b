"""Cost analysis."""

from pathlib import Path

import numpy as np
import pytest

import offlow
from offlow import kernels

CASES = Path(__file__).parents[2] / "fixtures" / "cases"


def analysis(case, variant="v2", **options):
    return offlow.load(CASES / case / f"{variant}.sdfgz").analyze(CASES / case / "inputs.npz", **options)


@pytest.mark.parametrize("variant", ["v1", "v2"])
@pytest.mark.parametrize(
    ("case", "flops", "formula", "depth"),
    [
        ("diffusion_2d", 85_750, "14 * STEPS * (N - 2) ** 2", "12 * STEPS"),
        ("triangular_rank_k_update", 101_222, "N * (N + 1) * (3 * K + 2) / 2", "N * (N + 1) * (3 * K + 2) / 2"),
        ("limited_horizontal_diffusion", 23_772, "NZ * (16 * NX * NY - 51 * NX - 51 * NY + 172)", 11),
        ("scaled_matmul_update", 121_175, "M * (K + 2 * K * N + 2 * N)", "ceil(log2(K)) + 3"),
    ],
)
def test_counts_known_from_the_source(case, variant, flops, formula, depth):
    found = analysis(case, variant)
    assert found.flops == dict.fromkeys(["least", "most", "both_arms", "exact"], flops)
    assert (found.formulas.flops.most, found.formulas.depth) == (formula, depth)


def test_a_loop_that_the_data_bounds():
    found, inputs = analysis("csr_matvec"), np.load(CASES / "csr_matvec" / "inputs.npz")
    entries = max(array.size for array in inputs.values())
    assert found.flops.exact == 2 * entries
    assert "trips_" in found.flops.most and "trips_" in found.notes[0]


@pytest.mark.parametrize("case", ["julia_escape_time", "feature_break_continue_return", "feature_goto"])
def test_generations_agree_on_exact_counts(case):
    assert analysis(case, "v1").flops.exact == analysis(case, "v2").flops.exact > 0


def test_arms_types_bytes_and_tables():
    kernel = kernels.make_kernel("{[i]: 0<=i<n}", "y[i] = 2*x[i] + 1 if x[i] > 0 else x[i] / (k[i] + 1)")
    graph = kernels.add_dtypes(kernel, {"x": "float32", "k": "int32"}).to_graph()
    inputs = {"x": np.float32([1, 1, 1, -1]), "k": np.int32([1] * 4), "y": np.float32([0] * 4)}
    found = graph.analyze(inputs)
    assert found.flops == {"least": 4, "most": 8, "both_arms": 12, "exact": 7}
    assert (found.integer_operations.exact, found.bytes_read.exact, found.bytes_written.exact) == (1, 36, 16)
    assert graph.analyze(costs={"div": 10}).flops == {
        "least": "2 * n",
        "most": "10 * n",
        "both_arms": "12 * n",
        "exact": None,
    }
    with pytest.raises(offlow.Error, match=r"(?s)`cast` at kernel.*`compare` at.*`div` at.*`mul` at"):
        graph.analyze(table={"+": 1})


def test_cpp_needs_a_cost():
    with pytest.raises(offlow.Error, match=r"(?s)`horner` at .*`mix` at "):
        analysis("feature_cpp_tasklets")
    assert analysis("feature_cpp_tasklets", costs={"horner": 6, "mix": 0}).flops.exact > 0
