"""Checks the example kernels and the tags on a GPU, and times the discontinuous-Galerkin step against `jax.jit`.

    python bench/gpu_frontends.py [--target cuda] [--cases 512:3,384:4,64:3] [--no-jax]

It needs the `offlow` package, CuPy and JAX. A case is SQUARES:ORDER. Each time is the least of five means over 20
steps, with all arrays on the device.
"""

import argparse
import os
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from offlow import arrays, kernels

sys.path.insert(0, str(Path(__file__).parent.parent / "examples"))
import dg_wave
import loop_kernels

STEPS, ROUNDS = 20, 5

#: The blocks and the threads of each at the examples' own sizes. Threads that share a prefetch are numbered in a line.
LAUNCHES = {
    "shifted_copy": ({"n": 300}, 3, [128, 1, 1]),
    "matrix_product": ({"n": 37, "m": 50, "l": 21}, 4 * 3, [16, 16, 1]),
    "triangle": ({"n": 70}, 3, [32, 1, 1]),
    "stencil": ({"n": 34, "m": 49}, 3 * 3, [16, 16, 1]),
    "transpose": ({"n": 37, "m": 50}, 3 * 4, [256, 1, 1]),
    "guarded": ({"n": 100}, 1, [1, 1, 1]),
}


def check_kernel(name: str, target: str) -> str:
    example, (sizes, blocks, block) = getattr(loop_kernels, name)(), LAUNCHES[name]
    loop_kernels.check(example, target)
    typed = kernels.add_dtypes(example.kernel, {name: array.dtype for name, array in example.inputs.items()})
    (launch,) = typed.to_graph().code(sizes=sizes).launches
    assert (launch.blocks, launch.block, example.kernel.function.report["launches"]) == (blocks, block, 1), launch
    return f"right, with {blocks} blocks of {block}"


def check_tags(target: str) -> str:
    for context in (arrays.EagerContext(target), arrays.LazyContext(target)):
        x = np.arange(1000.0)
        tagged = context.tag([arrays.Named("scale"), arrays.BlockSize(96)], 2 * context.from_numpy(x) + 3)
        np.testing.assert_array_equal(context.to_numpy(tagged), 2 * x + 3)
        assert context.last_program
        (launch,) = context.last_program.graph.code().launches
        assert (launch.kernel, launch.blocks, launch.block) == ("kernel0_scale", 11, [96, 1, 1]), launch
    return "alike in both modes"


def milliseconds(advance: Callable[[Any], Any], state: Any, wait: Callable[[Any], Any]) -> float:
    def mean() -> float:
        started, current = time.perf_counter(), state
        for _ in range(STEPS):
            current = advance(current)
        wait(current)
        return (time.perf_counter() - started) * 1e3 / STEPS

    return min(mean() for _ in range(ROUNDS))


def time_step(case: str, target: str, with_jax: bool) -> str:
    squares, order = map(int, case.split(":"))
    on_host, dt = dg_wave.make_mesh(squares, order), dg_wave.time_step(squares, order)
    start, context = dg_wave.plane_wave(on_host, 0.0), arrays.LazyContext(target)
    mesh, state = context.from_numpy(on_host), context.from_numpy(start)
    advance, started = context.compile(lambda state: dg_wave.step(context.np, mesh, state, dt)), time.perf_counter()
    result, build_s = context.to_numpy(advance(state)), time.perf_counter() - started
    ours = milliseconds(advance, state, lambda _: context.sync())
    assert context.last_program and context.last_program.report
    launches = context.last_program.report["launches"]
    line = f"{len(on_host.x)} elements: {ours:.3f} ms, {launches} launches, first call {build_s:.1f} s"
    if not with_jax:
        np.testing.assert_allclose(result, dg_wave.step(np, on_host, start, dt), rtol=0, atol=1e-11)
        return line

    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax

    jax.config.update("jax_enable_x64", True)
    jitted = jax.jit(lambda mesh, state: dg_wave.step(jax.numpy, mesh, state, dt))
    (mesh, state), started = jax.device_put((on_host, start)), time.perf_counter()
    expected, build_s = jax.block_until_ready(jitted(mesh, state)), time.perf_counter() - started
    np.testing.assert_allclose(result, np.array(expected), rtol=0, atol=1e-11)
    theirs = milliseconds(lambda state: jitted(mesh, state), state, jax.block_until_ready)
    return f"{line}; JAX {theirs:.3f} ms, first call {build_s:.1f} s; {theirs / ours:.2f} times as fast"


def passes(label: str, check: Callable[..., str], *arguments: Any) -> bool:
    try:
        print(f"{label}: {check(*arguments)}", flush=True)
    except Exception:  # noqa: BLE001 (the other checks still run)
        print(f"{label}: FAILED\n{traceback.format_exc()}", flush=True)
        return False
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="cuda")
    parser.add_argument("--cases", default="512:3,384:4,64:3")
    parser.add_argument("--no-jax", action="store_true")
    options = parser.parse_args()
    outcomes = [passes(name, check_kernel, name, options.target) for name in LAUNCHES]
    outcomes.append(passes("tags", check_tags, options.target))
    for case in options.cases.split(","):
        outcomes.append(passes(f"wave {case}", time_step, case, options.target, not options.no_jax))
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
