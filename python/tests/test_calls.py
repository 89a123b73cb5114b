"""Calling a compiled graph."""

import pickle
import shutil
import threading
import time
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from conftest import Case

import offlow

DIFFUSION = Case("diffusion_2d")


@pytest.fixture(scope="module")
def diffuse():
    return offlow.compile(DIFFUSION.graph, "cpu")


class Foreign:
    """An array of some other library, known only by DLPack."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


class Immutable(Foreign):
    """As JAX's arrays, it has only DLPack's old capsule, which cannot say that it is read-only."""

    def __dlpack__(self):
        return self.array.__dlpack__()


class Mutable(Immutable):
    @property
    def __array_interface__(self):
        return self.array.__array_interface__


def test_an_old_capsule_is_written_only_if_its_array_says_that_it_may_be(diffuse):
    given = DIFFUSION.inputs()
    diffuse(**{**given, "v": Mutable(given["v"])})
    DIFFUSION.check(given)
    case = Case("matmul_chain")
    frozen = {name: Immutable(it) if np.ndim(it) else it for name, it in case.inputs().items()}
    case.check({**case.inputs(), "__return": offlow.compile(case.graph, "cpu")(**frozen)})


def test_arrays_change_in_place_and_sizes_come_from_shapes(diffuse):
    given = DIFFUSION.inputs()
    assert diffuse(0.2, given["u"], v=Foreign(given["v"]), STEPS=5) is None
    DIFFUSION.check(given)


@pytest.mark.parametrize("target", ["cpu", "emulated"])
def test_results_are_returned(target):
    case = Case("matmul_chain")
    given, chain = case.inputs(), offlow.compile(case.graph, target)
    first, second = chain(**given), chain(**given)
    assert not np.shares_memory(first, second)
    case.check({**given, "__return": first})
    assert (chain.report["launches"] > 0) == (target == "emulated")


def test_calls_at_many_sizes_come_to_share_one_program():
    diffuse, builds = offlow.compile(DIFFUSION.graph, "emulated"), set()
    for size in range(5, 12):
        u = np.zeros((size, size))
        u[2, 2] = 1
        diffuse(0.125, u, np.zeros_like(u), STEPS=1)
        assert u[2, 2] == 0.3125
        builds.add(diffuse.report["build_s"])
    assert len(builds) == 5


def shifted_by_a_row(array):
    both = np.concatenate([array, array[:1]])
    return both[:-1], both[1:]


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (lambda u, v: {"u": u.astype(np.float32)}, "`u` has type float32, but the graph expects float64"),
        (lambda u, v: {"u": u.astype(">f8")}, "`u` has its bytes in another machine's order"),
        (lambda u, v: {"u": u.astype(object)}, "`u` has a type of element"),
        (lambda u, v: {"v": v[1:].copy()}, r"`v` has shape \(36, 37\), but the graph expects \(N, N\)"),
        (lambda u, v: {"v": v.ravel()}, r"`v` has shape \(1369\)"),
        (lambda u, v: {"v": v.T}, r"`v` has strides of \(8, 296\) bytes"),
        (lambda u, v: {"v": v[::-1]}, "`v` has strides"),
        (lambda u, v: {"v": read_only(v)}, "`v` is read-only"),
        (lambda u, v: {"v": Foreign(read_only(v))}, "`v` is read-only"),
        (lambda u, v: {"v": Immutable(v)}, "`v` is read-only"),
        (lambda u, v: dict(zip("uv", shifted_by_a_row(u))), "`u` and `v` overlap"),
        (lambda u, v: {"v": np.zeros(v.nbytes + 1, np.uint8)[1:].view(float).reshape(v.shape)}, "`v` is not aligned"),
        (lambda u, v: {"v": v.tolist()}, "`v` is a list, but the graph expects an array"),
        (lambda u, v: {"rate": "fast"}, "`rate` is a str, but the graph expects a number"),
        (lambda u, v: {"rate": u}, "`rate` is a ndarray"),
        (lambda u, v: {"STEPS": 1.5}, "`STEPS` is 1.5, which does not fit"),
        (lambda u, v: {"N": 36}, "`u` has shape"),
        (lambda u, v: {"steps": 1}, "(?s)no argument `steps`.*did you mean `STEPS`"),
    ],
)
def test_an_argument_that_does_not_fit_is_named_and_nothing_runs(diffuse, change, complaint):
    given = DIFFUSION.inputs()
    with pytest.raises(offlow.ArgumentError, match=complaint):
        diffuse(**{**given, **change(given["u"], given["v"])})
    assert (given["u"] == DIFFUSION.inputs()["u"]).all()


@pytest.mark.parametrize("target", ["cpu", "emulated"])
def test_one_array_for_two_arguments_gives_what_numpy_does(target):
    given = DIFFUSION.inputs()
    both, expected = given["u"], given["u"].copy()
    for _ in range(2 * given["STEPS"]):
        middle = expected[1:-1, 1:-1]
        around = expected[:-2, 1:-1] + expected[2:, 1:-1] + expected[1:-1, :-2] + expected[1:-1, 2:]
        expected[1:-1, 1:-1] = middle + given["rate"] * (around - 4 * middle)
    offlow.compile(DIFFUSION.graph, target)(**{**given, "v": both})
    np.testing.assert_allclose(both, expected, rtol=1e-12)


def test_arguments_are_given_exactly_once(diffuse):
    u, v = np.zeros((2, 4, 4))
    with pytest.raises(TypeError, match="`STEPS` is missing"):
        diffuse(0.1, u, v)
    with pytest.raises(TypeError, match="`u` was given twice"):
        diffuse(0.1, u, v, u=u, STEPS=1)
    with pytest.raises(TypeError, match="takes 3 arguments by position"):
        diffuse(0.1, u, v, 1)


def test_a_constant_may_be_left_out_but_not_contradicted():
    given, diffuse = DIFFUSION.inputs(), offlow.compile(DIFFUSION.graph, "emulated", constants={"STEPS": 5})
    diffuse(np.float64(0.2), given["u"], given["v"])
    DIFFUSION.check(given)
    with pytest.raises(offlow.ArgumentError, match="`STEPS` is 6, but the program was compiled for 5"):
        diffuse(0.2, given["u"], given["v"], STEPS=np.int32(6))


def test_other_threads_run_during_a_call(diffuse):
    given = DIFFUSION.inputs()
    diffuse(**given)
    # Heat crosses the grid only while the call runs, so a thread that sees it on its way has run meanwhile.
    u, v, seen = *np.zeros((2, 37, 37)), set()
    u[0] = v[0] = 1
    call = threading.Thread(target=diffuse, args=(1e-4, u, v), kwargs={"STEPS": 300_000})
    call.start()
    while call.is_alive():
        seen.add(u[1, 18])
        time.sleep(0.001)
    assert len(seen - {0, u[1, 18]}) > 0


def test_a_graph_is_offloaded_transformed_and_saved(tmp_path):
    graph = offlow.load(DIFFUSION.graph)
    assert graph.transform("simplify").explanation.startswith("simplify: ")
    graph.offload(device_data=["u"]).save(tmp_path / "gpu.sdfgz", dace=1)
    saved = offlow.load(tmp_path / "gpu.sdfgz")
    saved.validate()
    assert "gpu_v" in str(saved) and "gpu_u" not in str(saved)
    with pytest.raises(offlow.ArgumentError, match="`u` is on the host, but the graph takes it on the device"):
        offlow.compile(saved, "emulated")(**DIFFUSION.inputs())


def test_saving_replaces_only_the_graphs_own_file_or_one_of_offlows(tmp_path):
    theirs = Path(shutil.copy(DIFFUSION.graph, tmp_path / "theirs.sdfgz"))
    with pytest.raises(offlow.Error, match="theirs.sdfgz` is kept"):
        offlow.load(DIFFUSION.graph).save(theirs)
    assert theirs.read_bytes() == DIFFUSION.graph.read_bytes()
    offlow.load(theirs).offload().save(theirs)
    offlow.load(DIFFUSION.graph).save(theirs)
    assert "gpu_" not in str(offlow.load(theirs))


def test_a_graph_draws_itself():
    picture = ElementTree.fromstring(offlow.load(DIFFUSION.graph)._repr_svg_())
    assert picture.tag.endswith("svg") and {"u", "v"} <= set(picture.itertext())


def test_a_fault_in_a_graph_carries_its_place(tmp_path):
    offlow.load(DIFFUSION.graph).save(tmp_path / "broken.sdfg")
    text = (tmp_path / "broken.sdfg").read_text()
    (tmp_path / "broken.sdfg").write_text(
        text.replace('"data": "v"', '"data": "w"').replace('"data":"v"', '"data":"w"')
    )
    for refuse in (lambda path: offlow.load(path).validate(), offlow.compile):
        with pytest.raises(offlow.GraphError, match="`w`") as caught:
            refuse(tmp_path / "broken.sdfg")
        copy = pickle.loads(pickle.dumps(caught.value))
        assert copy.fault == "invalid" and copy.place and copy.guid


def test_wrong_options_are_errors():
    with pytest.raises(offlow.Error, match="cannot read `absent.sdfg`"):
        offlow.load("absent.sdfg")
    with pytest.raises(offlow.Error, match="no target `gpu`"):
        offlow.compile(DIFFUSION.graph, "gpu")
    with pytest.raises(TypeError, match="host_map"):
        offlow.compile(DIFFUSION.graph, host_map=["x"])
