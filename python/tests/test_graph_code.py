"""A graph's own C++: its state, and the headers that it includes."""

import ctypes
import json

import numpy as np
import pytest
from conftest import command, run
from graphs import one_tasklet

import offlow

SAYS = {"init_code": 'count = 10; fputs("init\\n", stderr);', "exit_code": 'fprintf(stderr, "exit %d\\n", count);'}
FIELDS = {
    "state_fields": ["int count;"],
    "code_init": '__state->count = 10; fputs("init\\n", stderr);',
    "code_exit": 'fprintf(stderr, "exit %d\\n", __state->count);',
}


@pytest.fixture(params=["graph", "tasklet"])
def counter(request, tmp_path):
    if request.param == "graph":
        return one_tasklet(tmp_path / "own.sdfg", "b = ++count;", global_code="static int count;", **SAYS)
    return one_tasklet(tmp_path / "own.sdfg", "b = ++__state->count;", tasklet=FIELDS)


def counted(function, size=1):
    function(result := np.zeros(size))
    return result[0]


@pytest.mark.parametrize("target", ["cpu", "emulated"])
def test_each_function_has_a_state_that_starts_and_ends_once(counter, target, capfd):
    first, second = offlow.compile(counter, target), offlow.compile(counter, target)
    assert [counted(first), counted(first, 5), counted(second), counted(first, 9)] == [11, 12, 11, 13]
    assert capfd.readouterr().err == "init\ninit\n"
    del first
    assert capfd.readouterr().err == "exit 13\n"
    del second
    assert capfd.readouterr().err == "exit 11\n"


def test_repeated_runs_share_a_state_and_give_the_first_result(counter, tmp_path):
    flags = ["--target", "cpu", "--repeat", 3, "--outputs", tmp_path / "out.npz"]
    assert command("run", counter, *flags) == "init\nexit 13\n"
    assert np.load(tmp_path / "out.npz")["B"][0] == 11


def test_the_interpreter_starts_and_ends_a_state(counter, tmp_path):
    assert command("run", counter, "--target", "interpret", "--outputs", tmp_path / "out.npz") == "init\nexit 11\n"
    assert np.load(tmp_path / "out.npz")["B"][0] == 11


@pytest.mark.parametrize("verb", ["build", "emit"])
def test_each_state_of_a_library_has_its_own_fields(tmp_path, verb, capfd):
    graph = one_tasklet(tmp_path / "own.sdfg", "b = ++__state->count;", tasklet=FIELDS)
    command(verb, graph, "--target", "cpu", "-o", tmp_path)
    if verb == "emit":
        run("make", "-C", tmp_path, "CXXFLAGS=-O0")
    library = ctypes.CDLL(str(tmp_path / "libown.so"))
    library.own_create.restype = ctypes.c_void_p
    first, second = (ctypes.c_void_p(library.own_create()) for _ in range(2))

    def on(state):
        return lambda result: library.own_run(state, ctypes.c_void_p(result.ctypes.data), ctypes.c_longlong(1))

    assert [counted(on(state)) for state in (first, first, second, first)] == [11, 12, 11, 13]
    library.own_destroy(first), library.own_destroy(second)
    assert capfd.readouterr().err == "init\ninit\nexit 13\nexit 11\n"


@pytest.mark.parametrize("include", ['"physics.h"', "<physics.h>", "HEADER"])
def test_an_edited_header_is_compiled_again(tmp_path, include):
    graph = one_tasklet(
        tmp_path / "own.sdfg", "b = rate();", global_code=f'#define HEADER "physics.h"\n#include {include}'
    )
    (tmp_path / "physics.h").write_text('#include "rate.h"\ninline double rate() { assert(RATE); return RATE; }')
    seen = []
    for rate in (1, 1, 2):
        (tmp_path / "rate.h").write_text(f"#define RATE {rate}")
        report = json.loads(command("run", graph, "--target", "cpu", "--json", OFFLOW_CXXFLAGS=f"-I{tmp_path}"))
        seen.append((report["outputs"][0]["max"], report["cache_hit"]))
    assert seen[1:] == [(1, True), (2, False)]


@pytest.mark.parametrize("is_included", [True, False])
def test_an_edited_header_of_a_kernel_is_compiled_again(tmp_path, fake_gpu, is_included):
    line = '#include "physics.h"\n' * is_included + "__device__ double rate();"
    graph = one_tasklet(tmp_path / "own.sdfg", "b = rate();", in_map=True, global_code=line)
    (tmp_path / "physics.h").write_text('#include "rate.h"\n__device__ double rate() { return RATE; }')
    flags = f"-I {tmp_path}" + " --pre-include=physics.h" * (not is_included)
    seen = []
    for rate in (1, 1, 2):
        (tmp_path / "rate.h").write_text(f"#define RATE {rate}")
        report = json.loads(command("run", graph, "--target", "cuda", "--json", OFFLOW_NVRTCFLAGS=flags, **fake_gpu))
        seen.append((report["launches"], report["cache_hit"]))
    assert seen[1:] == [(1, True), (1, False)]
