"""CUDA's rules for streams, captures and toolkits, against the stand-in driver. Each scene runs in a process of its own."""

import ctypes
import json
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from conftest import Case, command, in_a_process, run
from graphs import one_tasklet

import offlow
from offlow import _arrays

DIFFUSION = Case("diffusion_2d")
PER_THREAD, ON_GPU, MANAGED = 2, 2, 13


class OnGpu:
    """An array of a library like CuPy. The stand-in driver's memory is the host's."""

    current = threading.local()

    def __init__(self, array, kind=ON_GPU):
        self.array, self.kind = array, kind

    def export(self):
        capsule, pointer_of = self.array.__dlpack__(), ctypes.pythonapi.PyCapsule_GetPointer
        pointer_of.restype, pointer_of.argtypes = ctypes.c_void_p, [ctypes.py_object, ctypes.c_char_p]
        ctypes.c_int.from_address(pointer_of(capsule, b"dltensor") + 8).value = self.kind
        return capsule


class Scene:
    """One program whose arrays are on the device, called from Python or through a library of `build`."""

    def __init__(self, library=""):
        self.driver = ctypes.CDLL("libcuda.so.1")
        ours, others = _arrays.Library(OnGpu.export, lambda gpu: OnGpu.current.stream), _arrays.library_of
        _arrays.library_of = lambda kind: ours if kind is OnGpu else others(kind)
        self.function = offlow.compile(DIFFUSION.graph, "cuda")
        self.built = library and ctypes.CDLL(library)
        if self.built:
            self.built.diffusion_2d_create.restype, self.built.diffusion_2d_error.restype = (
                ctypes.c_void_p,
                ctypes.c_char_p,
            )
            self.built.diffusion_2d_run_on.argtypes = (
                [ctypes.c_void_p] * 4 + [ctypes.c_longlong] * 2 + [ctypes.c_double]
            )
            self.state = ctypes.c_void_p(self.built.diffusion_2d_create())

    def call(self, stream, size=8, place=OnGpu):
        u, v = np.zeros((2, size, size))
        if not self.built:
            OnGpu.current.stream = stream
            self.function(0.1, OnGpu(u), place(v), STEPS=100)
        elif self.built.diffusion_2d_run_on(self.state, stream, u.ctypes.data, v.ctypes.data, size, 100, 0.1):
            raise offlow.Error(self.built.diffusion_2d_error(self.state).decode())

    def stream(self):
        self.driver.cuStreamCreate(ctypes.byref(handle := ctypes.c_ssize_t()), 1)
        return handle.value

    def count(self, what):
        return ctypes.c_int.in_dll(self.driver, f"fake_{what}").value


#: It gives kernels barriers across the grid, whose counters are memory that calls share.
RESIDENT = {"OFFLOW_STRATEGY": "resident=true,team=grid"}


@pytest.fixture(scope="module", params=["python", "library"])
def caller(request, fake_gpu, tmp_path_factory):
    """The argument of `Scene`."""
    if request.param == "python":
        return ""
    folder = tmp_path_factory.mktemp("library")
    command(
        "build", DIFFUSION.graph, "--device-args", "--arch", "sm_90", "-o", folder, OFFLOW_CXXFLAGS="-O0", **RESIDENT
    )
    return folder / "libdiffusion_2d.so"


def change_streams(library):
    scene, failures = Scene(library), []
    scene.call(0)
    waits = scene.count("host_waits")
    for stream in (scene.stream(), scene.stream(), 0, PER_THREAD):
        scene.call(stream)
    threading.excepthook = failures.append
    for _ in range(2):
        (thread := threading.Thread(target=scene.call, args=(PER_THREAD,))).start(), thread.join()
    assert not failures, failures
    assert (scene.count("host_waits"), scene.count("device_waits")) == (waits, 0)


def test_calls_on_any_streams_follow_each_other_and_the_host_never_waits(caller, fake_gpu):
    in_a_process(change_streams, caller, **RESIDENT, **fake_gpu)


def capture(library, is_warm):
    scene = Scene(library)
    side, captured, other = (scene.stream() for _ in range(3))
    if is_warm:
        scene.call(side)
    scene.driver.fake_begin_capture(captured)
    scene.call(captured), scene.call(captured)
    scene.driver.fake_end_capture(captured)
    for _ in range(2):
        assert scene.driver.fake_replay(other) >= 2
        scene.call(side)
    del scene.function
    assert (scene.count("captured_clears"), scene.count("frees")) == (0, 0)
    assert scene.driver.fake_replay(other) >= 2


@pytest.mark.parametrize("is_warm", ["yes", ""])
def test_a_captured_graph_is_ordered_with_calls_and_keeps_its_memory(caller, is_warm, fake_gpu):
    in_a_process(capture, caller, is_warm, **RESIDENT, **fake_gpu)


def capture_copies(library):
    scene = Scene(library)
    scene.driver.fake_begin_capture(stream := scene.stream())
    with pytest.raises(offlow.Error, match="cannot be captured in a CUDA graph"):
        scene.call(stream, place=np.asarray)


def test_a_call_that_copies_is_not_captured(tmp_path, fake_gpu):
    in_a_process(capture_copies, "", **fake_gpu)
    command("build", DIFFUSION.graph, "--arch", "sm_90", "-o", tmp_path, OFFLOW_CXXFLAGS="-O0")
    in_a_process(capture_copies, tmp_path / "libdiffusion_2d.so", **fake_gpu)


def copy_on_several_threads():
    scene = Scene()
    for _ in range(2):
        scene.call(PER_THREAD, size=1200, place=np.asarray)


def test_large_copies_are_ordered_with_the_per_thread_stream(fake_gpu):
    in_a_process(copy_on_several_threads, **fake_gpu)


def use_managed_memory():
    scene, (u, v) = Scene(), np.zeros((2, 8, 8))
    OnGpu.current.stream = 0
    scene.function(0.1, OnGpu(u, MANAGED), OnGpu(v, MANAGED), STEPS=1)
    assert scene.function.report["device"] == "Fake GPU 1"


def test_the_driver_says_where_managed_memory_is(fake_gpu):
    in_a_process(use_managed_memory, **fake_gpu)


def move_an_array(graph):
    Scene()
    OnGpu.current.stream = 0
    for places in [(np.asarray, OnGpu, np.asarray), (OnGpu, np.asarray, OnGpu)]:
        count = offlow.compile(graph, "cuda")
        for expected, place in enumerate(places, 1):
            count(place(result := np.array([0.0, 7.0])))
            assert result.tolist() == [expected, 7], (result, expected)


def test_a_state_is_kept_when_an_array_changes_sides(tmp_path, fake_gpu):
    graph = one_tasklet(tmp_path / "own.sdfg", "b = ++__state->count;", tasklet={"state_fields": ["int count"]})
    in_a_process(move_an_array, graph, **fake_gpu)


RUN = ["run", DIFFUSION.graph, "--target", "cuda", "--json"]


def test_the_report_counts_what_the_card_reserves_for_local_arrays(fake_gpu):
    few, many = (json.loads(command(*RUN, FAKE_GPU_LOCAL_BYTES=size, **fake_gpu)) for size in (1024, 5024))
    assert many["peak_device_bytes"] - few["peak_device_bytes"] == 4000 * 132 * 2048


def test_a_card_that_is_newer_than_nvrtc_gets_ptx(tmp_path, fake_gpu):
    command(*RUN, "--keep", tmp_path, FAKE_GPU_ARCH=990, **fake_gpu)
    assert "-arch=compute_1" in next(tmp_path.glob("*.cu.sh")).read_text()


OLD_NVRTC = """
int nvrtcGetNumSupportedArchs(int* count) { *count = 1; return 0; }
int nvrtcGetSupportedArchs(int* list) { *list = 70; return 0; }
"""


def test_an_old_card_gets_an_nvrtc_that_knows_it_or_is_not_used(tmp_path, fake_gpu):
    new = next(path for folder in sys.path for path in Path(folder).glob("nvidia/*/lib/libnvrtc.so.13")).parent
    volta = {"FAKE_GPU_ARCH": 70, "OFFLOW_CUDA_PATH": f"{new}:{tmp_path}", **fake_gpu}
    printed = command("run", DIFFUSION.graph, **volta)
    assert "no NVRTC here compiles for sm_70" in printed and "running on the CPU" in printed
    (tmp_path / "old.c").write_text(OLD_NVRTC)
    run("cc", "-shared", "-fPIC", "-o", tmp_path / "libnvrtc.so.12", tmp_path / "old.c")
    assert f"{tmp_path}/libnvrtc.so.12: undefined symbol" in command(*RUN, status=1, **volta)
