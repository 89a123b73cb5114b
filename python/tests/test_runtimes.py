"""One set of checks, `runtime_checks.cpp`, on offlow's own runtime and on that of emitted projects and built libraries."""

import ctypes
import gzip
import json
import re
import shutil
import sys

import pytest
from conftest import ROOT, command, in_a_process, run

SUPPORT = ROOT / "tests/support"
#: The checks are long, and call more than their graph does.
FLAGS = "-O0 -DOFFLOW_EVERY_ROUTINE"
NO_BLAS = {"OFFLOW_BLAS": "none"}

needs_nvcc = pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not installed")
needs_gpu = pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="there is no GPU")


def call_library(path):
    library = ctypes.CDLL(path)
    library.algebra_create.restype, library.algebra_error.restype = ctypes.c_void_p, ctypes.c_char_p
    state = ctypes.c_void_p(library.algebra_create())
    # The checks read none of the arguments.
    status = library.algebra_run(state, *[None] * 8)
    print(library.algebra_error(state).decode(), file=sys.stderr)
    library.algebra_destroy(state)
    sys.exit(status)


def checker(folder, verb, target, *make):
    """A function that runs the checks in a process, and returns what was printed."""
    # This graph calls every library, so that all of them are at hand.
    graph = json.loads(gzip.decompress((ROOT / "bench/graphs/algebra.sdfgz").read_bytes()))
    side = "OFFLOW_HOST" if target == "cpu" else "OFFLOW_DEVICE"
    settings = f"#define CHECKED_SIDE {side}\n#define CHECKED_ON_GPU {int(target == 'cuda')}\n"
    code = {"global_code": settings + (SUPPORT / "runtime_checks.cpp").read_text(), "init_code": ";"}
    graph["attributes"] |= {name: {"frame": {"string_data": text, "language": "CPP"}} for name, text in code.items()}
    (folder / "checks.sdfg").write_text(json.dumps(graph))
    words = [verb, folder / "checks.sdfg", "--target", target, "-DN=64", "-DK=64"]
    if verb == "run":
        return lambda **options: command(*words, OFFLOW_CXXFLAGS=FLAGS, **options)
    command(*words, "-o", folder, OFFLOW_CXXFLAGS=FLAGS)
    if verb == "emit":
        run("make", "-C", folder, f"CXXFLAGS={FLAGS}", f"NVCCFLAGS={FLAGS}", *make)
    return lambda **options: in_a_process(call_library, folder / "libalgebra.so", **options)


def calls_of_libraries(check, **environment):
    """Runs the checks and the faults, and gives the calls that the stand-in libraries printed."""
    for fault in ("singular", "not positive definite"):
        assert f"the matrix is {fault}" in check(status=1, CHECKED_FAULT=fault, **environment)
    printed = check(**environment)
    assert re.search(r"\d{4} checks passed", printed), printed
    return re.findall(r"^(?:cu|.gemm_).*", printed, re.MULTILINE)


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    folder = tmp_path_factory.mktemp("libraries")
    run("c++", "-std=c++17", "-shared", "-fPIC", "-o", folder / "all.so", SUPPORT / "fake_libraries.cpp")
    for name in ("libcublas.so.13", "libcusolver.so.12", "libcufft.so.12"):
        (folder / name).symlink_to("all.so")
    return folder


def test_a_run_and_an_emitted_project_compute_alike_on_the_host(tmp_path_factory, libraries):
    calls = []
    for verb in ("run", "emit"):
        check = checker(tmp_path_factory.mktemp(verb), verb, "cpu")
        assert not calls_of_libraries(check, **NO_BLAS)
        calls.append(calls_of_libraries(check, OFFLOW_BLAS=libraries / "all.so"))
    assert calls[0] == calls[1]
    # The last panel of a symmetric product of 131 rows.
    assert "dgemm_ T N 3 3 2 2 2 131" in calls[0]


def test_the_emulator(tmp_path):
    assert not calls_of_libraries(checker(tmp_path, "run", "emulated"), **NO_BLAS)


def test_a_run_and_a_built_library_make_the_same_calls_on_a_gpu(tmp_path_factory, libraries, fake_gpu):
    # What the process has already is preferred to any wheel's.
    environment = {"LD_PRELOAD": libraries / "all.so", "LD_LIBRARY_PATH": f"{libraries}:{fake_gpu['LD_LIBRARY_PATH']}"}
    ran, built = (
        calls_of_libraries(checker(tmp_path_factory.mktemp(verb), verb, "cuda"), **environment)
        for verb in ("run", "build")
    )
    assert ran == built
    assert "cublasDsyrk_v2 0 1 1024 2 2 1024" in ran


@needs_nvcc
def test_an_emitted_gpu_project_links_the_libraries(tmp_path):
    checker(tmp_path, "emit", "cuda", "ARCH=sm_90")
    needed = run("readelf", "--dynamic", tmp_path / "libalgebra.so")
    assert all(f"[lib{name}.so" in needed for name in ("cublas", "cusolver", "cufft"))


@needs_gpu
@pytest.mark.parametrize("verb", ["run", "build", pytest.param("emit", marks=needs_nvcc)])
def test_a_real_gpu(tmp_path, verb):
    assert not calls_of_libraries(checker(tmp_path, verb, "cuda"))
