"""Unchanged DaCe programs under `offlow.dace`."""

import ctypes
import sys
import threading

import numpy as np
import offlow.dace
import pytest
from conftest import run

import offlow

dace = pytest.importorskip("dace")
N = dace.symbol("N")
only_dace_2 = pytest.mark.skipif(dace.__version__.startswith("1."), reason="once is enough, or DaCe 1 lacks it")
pytestmark = pytest.mark.filterwarnings("ignore:.*callback", "ignore:Cannot infer return type")


@pytest.fixture(autouse=True)
def switch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with offlow.dace.enable("cpu") as switch:
        yield switch
    assert not list(tmp_path.rglob("*.so")), "DaCe compiled something"


@dace.program
def bump(x: dace.int32[N], out: dace.int32[N]):
    out[:] = x + 1


@dace.program
def doubled(x: dace.float64[N]):
    return 2 * x


def test_programs_graphs_and_compiled_graphs_all_go_through_offlow(switch):
    assert doubled(np.arange(3.0)).tolist() == [0, 2, 4]
    assert doubled.to_sdfg()(x=np.ones(3), N=3).tolist() == [2, 2, 2]
    compiled = doubled.compile()
    assert isinstance(compiled, dace.codegen.compiled_sdfg.CompiledSDFG) and compiled.function.target == "cpu"

    used = []
    with dace.hooks.on_compiled_sdfg_call(before=lambda compiled, _: used.append(compiled.function.target)):
        with offlow.dace.enable("emulated"):
            assert doubled(np.arange(3.0)).tolist() == [0, 2, 4]
        doubled(np.arange(3.0))
    assert used == ["emulated", "cpu"]
    switch.disable()
    assert dace.SDFG.compile.__module__ == "dace.sdfg.sdfg"


def test_arguments_follow_daces_rules():
    compiled, out = bump.compile(), np.zeros(6, np.int32)
    compiled(x=[0, 1, 2, 3], out=out, N=4, unknown=1.5)
    assert out.tolist() == [1, 2, 3, 4, 0, 0]
    compiled(out, out, N=4)
    assert out.tolist() == [2, 3, 4, 5, 0, 0]
    with pytest.warns(UserWarning, match="`out` has 8 bytes, but the graph declares 16"):
        compiled(out, short := np.zeros(2, np.int32), N=4)
    assert short.tolist() == [3, 4]
    short.flags.writeable = False
    with pytest.raises(offlow.ArgumentError, match="`out` is read-only"):
        compiled(out, short, N=2)


@only_dace_2
def test_the_fast_call_takes_new_addresses_and_a_safe_call_returns_its_arrays():
    compiled, x = bump.compile(), np.arange(4, dtype=np.int32)
    first, second = np.zeros_like(x), np.zeros_like(x)
    passed, for_init = compiled.construct_arguments(x, first, N=4)
    compiled.fast_call([ctypes.c_void_p(second.ctypes.data), *passed[1:]], for_init)
    assert (first.tolist(), second.tolist()) == ([0] * 4, [1, 2, 3, 4])
    compiled.safe_call(second, first, N=4)
    assert first.tolist() == [2, 3, 4, 5]


@only_dace_2
def test_none_is_no_array():
    @dace.program
    def either(first: dace.float64[2], second: dace.float64[2], out: dace.float64[2]):
        if first is None:
            out[:] = second
        else:
            out[:] = first

    out, one, two = np.zeros(2), np.ones(2), np.full(2, 2.0)
    with offlow.dace.enable("emulated"):
        assert [(either(first, two, out), out[0])[1] for first in (None, one)] == [2, 1]


@only_dace_2
def test_external_transients_lie_in_the_workspace():
    @dace.program
    def through(a: dace.float64[N]):
        held = dace.ndarray([N], dace.float64, lifetime=dace.AllocationLifetime.External)
        held[:] = a + 1
        a[:] = 2 * held

    compiled, a, workspace = through.compile(), np.ones(5), np.zeros(5)
    compiled.initialize(a, N=5)
    assert compiled.get_workspace_sizes() == {dace.StorageType.CPU_Heap: 40}
    with pytest.raises(offlow.ArgumentError, match="needs a workspace of 40 bytes"):
        compiled(a, N=5)
    compiled.set_workspace(dace.StorageType.CPU_Heap, workspace)
    compiled(a, N=5)
    assert (a[0], workspace[0]) == (4, 2)


SEEN = []


def dace_inhibitor(function):
    """DaCe calls back a function that has a decorator."""
    return function


@dace_inhibitor
def record(label, values):
    SEEN.append((label, values.sum()))
    if values[0] > 2:
        raise ZeroDivisionError(label)


@dace.program
def watched(a: dace.float64[N], steps: dace.int64):
    for _ in range(steps):
        a += 1
        record("step", a)


@pytest.mark.parametrize("target", ["cpu", pytest.param("emulated", marks=only_dace_2)])
def test_callbacks_run_in_order_and_their_exceptions_stop_the_program(target):
    SEEN.clear()
    with offlow.dace.enable(target):
        watched(np.zeros(4), 2)
        assert SEEN == [("step", 4), ("step", 8)]

        def fail():
            with pytest.raises(ZeroDivisionError, match="step"):
                watched(np.zeros(4), 10**12)
            SEEN.append("raised")

        fail()
        (thread := threading.Thread(target=fail)).start()
        thread.join()
    assert SEEN[2:] == [("step", 4), ("step", 8), ("step", 12), "raised"] * 2


@only_dace_2
def test_compile_takes_callbacks_too(switch, capsys):
    @dace.program
    def chatty(out: dace.float64[N]):
        print("hello")
        out[:] = 1

    switch.disable()
    offlow.compile(chatty, "cpu")(out := np.zeros(2))
    assert out.tolist() == [1, 1] and capsys.readouterr().out == "hello\n"
    with pytest.warns(UserWarning, match="does not hold the constants"):
        offlow.compile(chatty.to_sdfg(), "cpu")(out)


@only_dace_2
def test_the_command_reaches_the_processes_that_a_script_starts(tmp_path):
    (tmp_path / "child.py").write_text(
        "import dace\ng = dace.SDFG('idle')\ng.add_state()\nprint(g.compile().function.target)"
    )
    (tmp_path / "parent.py").write_text("import subprocess, sys\nsubprocess.run([sys.executable, *sys.argv[1:]])")
    words = ["--target", "emulated", tmp_path / "parent.py", tmp_path / "child.py"]
    assert run(sys.executable, "-m", "offlow.dace", *words) == "emulated\n"
    assert run(sys.executable, "-m", "offlow.dace", "-m", "calendar", 2024, 2).split()[0] == "February"
