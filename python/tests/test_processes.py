"""Forks, pickles and Ctrl-C. What could hang runs in a process of its own."""

import ctypes
import multiprocessing
import os
import pickle
import signal
import threading
import time

import numpy as np
import pytest
from conftest import Case, command, in_a_process

import offlow
from offlow import kernels

DIFFUSION = Case("diffusion_2d")
CHAIN = Case("matmul_chain")
FOR_EVER = 2**60


def spread(diffuse):
    """It has enough work for threads."""
    u = np.zeros((600, 600))
    u[2, 2] = 1
    diffuse(0.125, u, np.zeros_like(u), STEPS=1)
    assert u[2, 2] == 0.3125


def in_a_child(work, *arguments):
    child = multiprocessing.get_context("fork").Process(target=work, args=arguments, daemon=True)
    child.start(), child.join(60)
    assert child.exitcode == 0


def fork_after_a_call(library=None):
    diffuse = offlow.compile(DIFFUSION.graph, "cpu")
    if library:
        built = ctypes.CDLL(library)
        built.diffusion_2d_create.restype = pointer = ctypes.c_void_p
        built.diffusion_2d_run.argtypes = [pointer] * 3 + [ctypes.c_longlong] * 2 + [ctypes.c_double]
        state = built.diffusion_2d_create()

        def diffuse(rate, u, v, STEPS):
            built.diffusion_2d_run(state, u.ctypes.data, v.ctypes.data, len(u), STEPS, rate)

    for _ in range(2):
        spread(diffuse)
        in_a_child(spread, diffuse)


def test_a_forked_child_calls_what_has_run_on_threads(tmp_path):
    in_a_process(fork_after_a_call, OMP_NUM_THREADS=2)
    command("build", DIFFUSION.graph, "--target", "cpu", "-o", tmp_path)
    in_a_process(fork_after_a_call, tmp_path / "libdiffusion_2d.so", OMP_NUM_THREADS=2)


def endless_call(diffuse):
    """Starts one on another thread, and returns when it is under way."""
    u, v = np.ones((2, 5, 5))
    v[2, 2] = 0
    threading.Thread(target=diffuse, args=(0.1, u, v), kwargs={"STEPS": FOR_EVER}, daemon=True).start()
    while not v[2, 2]:
        time.sleep(0.01)


def fork_during_a_call():
    diffuse = offlow.compile(DIFFUSION.graph, "cpu")
    endless_call(diffuse)
    in_a_child(spread, diffuse)
    os._exit(0)


def test_a_child_does_not_wait_for_a_call_of_its_parents():
    in_a_process(fork_during_a_call, OMP_NUM_THREADS=2)


def fork_on_a_gpu():
    diffuse = offlow.compile(DIFFUSION.graph, "cuda")
    diffuse(**DIFFUSION.inputs())

    def refused():
        with pytest.raises(offlow.Error, match="forked after CUDA had started"):
            diffuse(**DIFFUSION.inputs())

    in_a_child(refused)


def test_a_forked_child_is_told_that_it_has_no_gpu(fake_gpu):
    in_a_process(fork_on_a_gpu, **fake_gpu)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_pool_of_processes_calls_a_function(method):
    given, chain = CHAIN.inputs(), offlow.compile(CHAIN.graph, "cpu")
    chain(**given)
    with multiprocessing.get_context(method).Pool(1) as pool:
        CHAIN.check({**given, "__return": pool.apply_async(chain, kwds=given).get(120)})


def test_a_pickle_keeps_the_target_the_constants_and_the_options():
    graph = pickle.loads(pickle.dumps(offlow.load(DIFFUSION.graph)))
    original = offlow.compile(graph, "emulated", constants={"STEPS": 5}, host_data=["u"])
    copy, given = pickle.loads(pickle.dumps(original)), DIFFUSION.inputs()
    copy(0.2, given["u"], given["v"])
    DIFFUSION.check(given)
    assert copy.target == "emulated" and copy.report["host_maps"]


def interrupted(call):
    timer = threading.Timer(1, os.kill, (os.getpid(), signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        call()


def interrupt(what):
    # A shell's background job starts with the signal ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    diffuse = offlow.compile(DIFFUSION.graph, "cuda" if what == "kernel" else "cpu")
    if what == "map":
        kernel = kernels.make_kernel("{[i,k]: 0<=i<n and 0<=k<m}", "y[i] = sum(k, sin(x[i] * k))")
        kernel = kernels.tag_inames(kernels.add_dtypes(kernel, {"m": np.int64}), "i: g.0")
        kernel("cpu", x=np.ones(4), m=1)
        interrupted(lambda: kernel("cpu", x=np.ones(4), m=FOR_EVER))
        assert kernel("cpu", x=np.ones(4), m=2).y[3] == pytest.approx(np.sin(1))
        return
    if what == "turn":
        endless_call(diffuse)
    elif what == "loop":
        spread(diffuse)
    for _ in range(2):
        interrupted(lambda: diffuse(0.1, *np.ones((2, 600, 600)), STEPS=1 if what == "kernel" else FOR_EVER))
        # As a notebook does before each cell.
        signal.signal(signal.SIGINT, signal.default_int_handler)
    if what == "loop":
        spread(diffuse)
    elif what == "turn":
        os._exit(0)


@pytest.mark.parametrize("what", ["loop", "map", "turn"])
def test_ctrl_c_stops_a_call(what):
    in_a_process(interrupt, what, OMP_NUM_THREADS=2)


def test_ctrl_c_stops_a_compiler(tmp_path):
    (tmp_path / "stuck").write_text("#!/bin/sh\nsleep 600")
    (tmp_path / "stuck").chmod(0o755)
    in_a_process(interrupt, "compiler", CXX=tmp_path / "stuck")


def test_ctrl_c_stops_the_wait_for_a_kernel(fake_gpu):
    in_a_process(interrupt, "kernel", FAKE_GPU_BUSY=1, **fake_gpu)


def keep_going():
    diffuse, signals, (u, v) = offlow.compile(DIFFUSION.graph, "cpu"), [], np.zeros((2, 5, 5))
    diffuse(0.1, u, v, STEPS=1)
    signal.signal(signal.SIGINT, lambda *_: signals.append(1))
    u[0] = v[0] = 1
    while not signals:
        threading.Timer(0.01, os.kill, (os.getpid(), signal.SIGINT)).start()
        diffuse(0.1, u, v, STEPS=10_000_000)
    time.sleep(0.1)


def test_a_handler_of_the_users_lets_the_call_finish():
    in_a_process(keep_going)
