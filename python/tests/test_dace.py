"""Beside the real DaCe, of either generation."""

import ctypes
import re
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from conftest import ROOT, Case, command, run

import offlow

dace = pytest.importorskip("dace")
N, M = dace.symbol("N"), dace.symbol("M")
WEIGHTS = np.array([1.0, 10.0, 100.0])


@pytest.fixture(autouse=True)
def build_elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@dace.program
def smooth(field: dace.float64[N, M], rate: dace.float64):
    field[1:-1, :] += rate * (field[2:, :] - field[:-2, :])
    return np.sum(field, axis=1), field * 2


def test_a_program_gives_what_dace_gives():
    theirs = np.random.default_rng(0).random((7, 5))
    ours = theirs.copy()
    for expected, result in zip(
        [*smooth(theirs, 0.25), theirs], [*offlow.compile(smooth, "cpu")(ours, 0.25), ours], strict=True
    ):
        np.testing.assert_allclose(result, expected, rtol=1e-14)


def test_a_program_may_have_defaults_outside_arrays_and_no_annotations():
    @dace.program
    def weigh(x, shift=1.0):
        return x * WEIGHTS + shift

    weigh = offlow.compile(weigh, "cpu")
    assert weigh(np.ones(3)).tolist() == [2, 11, 101]
    assert weigh(np.ones((2, 3), np.float32), shift=0.5).tolist() == [[1.5, 10.5, 100.5]] * 2
    assert weigh.target == "cpu"


def test_gpu_transformations_give_a_valid_sdfg_and_keep_pins():
    def kernels(sdfg):
        maps = [node for node, _ in sdfg.all_nodes_recursive() if isinstance(node, dace.nodes.MapEntry)]
        return maps, [node for node in maps if node.map.schedule == dace.ScheduleType.GPU_Device]

    sdfg = smooth.to_sdfg()
    offloaded = offlow.apply_gpu_transformations(sdfg, validate_all=True)
    offloaded.validate()
    maps, before = kernels(sdfg)
    assert kernels(offloaded)[1] and not before
    assert not kernels(offlow.apply_gpu_transformations(sdfg, host_maps=maps))[1]
    field = np.ones((4, 3))
    assert offlow.compile(offloaded, "emulated")(field, 1.0)[0].tolist() == [3] * 4


def test_dace_loads_and_calls_our_library(tmp_path):
    from dace.sdfg.utils import load_precompiled_sdfg

    for name in ("diffusion_2d", "matmul_chain"):
        case = Case(name)
        command("build", case.graph, "--target", "cpu", "-o", tmp_path / name)
        given = case.inputs()
        returned = load_precompiled_sdfg(str(tmp_path / name))(**given)
        case.check({**given, "__return": returned})


def test_entry_points_take_daces_arguments_in_daces_order(tmp_path):
    generation = "v1" if dace.__version__.startswith("1") else "v2"
    names = ("diffusion_2d", "csr_matvec", "row_softmax", "feature_nested_symbols", "feature_views", "feature_dtypes")
    for graph in filter(
        lambda path: path.exists(), (ROOT / f"fixtures/cases/{name}/{generation}.sdfgz" for name in names)
    ):
        sdfg = dace.SDFG.from_file(str(graph))
        command("emit", graph, "--target", "cpu", "-o", tmp_path)
        declared = re.search(
            r"__program_\w+\(void\* state,(.*?)\);", (tmp_path / f"{sdfg.name}.h").read_text(), re.DOTALL
        )
        sdfg.expand_library_nodes()
        assert [argument.split()[-1].strip("_") for argument in declared[1].split(",")] == [
            name.strip("_") for name in sdfg.arglist()
        ], graph


def test_structures_are_taken_apart(tmp_path):
    inner = dace.data.Structure({"shift": dace.data.Scalar(dace.int32), "weights": dace.float64[4]}, name="Inner")
    outer = dace.data.Structure({"unused": dace.float32[2], "inner": inner, "values": dace.float64[4]}, name="Outer")
    sdfg = dace.SDFG("weigh")
    sdfg.add_datadesc("patch", outer)
    reads = {"w": dace.Memlet("patch.inner.weights[i]"), "s": dace.Memlet("patch.inner.shift[0]")}
    writes = {"v": dace.Memlet("patch.values[i]")}
    sdfg.add_state().add_mapped_tasklet("weigh", {"i": "0:4"}, reads, "v = 2 * w + s", writes, external_edges=True)
    weights, values = np.arange(4.0), np.zeros(4)
    offlow.compile(sdfg, "cpu")(patch={"inner": SimpleNamespace(shift=1, weights=weights), "values": values})
    assert values.tolist() == [1, 3, 5, 7]

    sdfg.save(str(tmp_path / "weigh.sdfg"))
    command("build", tmp_path / "weigh.sdfg", "--target", "cpu", "-o", tmp_path)
    # These layouts are DaCe's own.
    as_c = [structure.dtype.base_type.as_ctypes() for structure in (inner, outer)]
    held = as_c[0](shift=5, weights=weights.ctypes.data)
    nested = ctypes.cast(ctypes.pointer(held), dict(as_c[1]._fields_)["inner"])
    library = ctypes.CDLL(str(tmp_path / "libweigh.so"))
    library.weigh_create.restype = ctypes.c_void_p
    patch = as_c[1](inner=nested, values=values.ctypes.data)
    assert library.weigh_run(ctypes.c_void_p(library.weigh_create()), ctypes.byref(patch)) == 0
    assert values.tolist() == [5, 7, 9, 11]
    run("cc", "-fsyntax-only", "-Wall", "-Werror", "-xc", "-include", tmp_path / "weigh.h", "/dev/null")
    if shutil.which("gfortran"):
        run("gfortran", "-std=f2008", "-fsyntax-only", "-J", tmp_path, tmp_path / "weigh.f90")
