#!/usr/bin/env python3
"""Check and time the JAX port of each program: what a user gets by rewriting it for XLA.

    python time_jax.py [--bench] jax_ports/NAME.py ... > jax.jsonl

A port defines `program`, which takes the case's arguments and symbols by name and returns a
dictionary of the arrays that it changed or made. Symbols are compile-time constants.
Each port is checked at the test size; with --bench it is also checked and timed at the bench size.
"""

import argparse
import functools
import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import check
import jax
import numpy as np

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_default_matmul_precision", "highest")


def compiled(
    port: ModuleType, args: dict[str, Any], symbols: dict[str, int]
) -> tuple[Callable[..., Any], dict[str, Any]]:
    """The port built for these sizes, free to overwrite its arguments, and those arguments on the device."""
    program = functools.partial(port.program, **symbols)
    values = {k: jax.device_put(v) for k, v in args.items() if k not in symbols}
    return jax.jit(lambda given: program(**given), donate_argnums=0).lower(values).compile(), values


def median_ms(function: Callable[..., Any], values: dict[str, Any]) -> tuple[float, dict[str, Any]]:
    """Median wall time of a call, each on fresh copies of the arguments, and the last call's results."""
    times: list[float] = []
    while len(times) < 11 and sum(times) < (3.0 if len(times) < 2 else 1.0):
        fresh = jax.block_until_ready({k: v.copy() for k, v in values.items()})
        start = time.perf_counter()
        results = jax.block_until_ready(function(fresh))
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times[1:] or times), results


def measure(path: Path, bench: bool, row: dict[str, Any]) -> None:
    port = check.load_module(path)
    folder = check.CASES / path.stem
    case = json.loads((folder / "case.json").read_text())
    args = dict(np.load(folder / "inputs.npz"))
    function, values = compiled(port, args, case["sizes"]["test"])
    got = {**args, **function(values)}
    for name, want in np.load(folder / "expected.npz").items():
        check.compare(name, np.asarray(got[name]), want, case["tolerance"])
    if bench:
        args = check.bench_arguments(folder)
        start = time.perf_counter()
        function, values = compiled(port, args, case["sizes"]["bench"])
        row["build_s"] = time.perf_counter() - start
        row["ms"], results = median_ms(function, values)
        check.compare_samples({**args, **results}, folder, case)
    row["right"] = True


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bench", action="store_true")
    parser.add_argument("ports", nargs="+", type=lambda p: Path(p).resolve())
    options = parser.parse_args()
    for path in options.ports:
        row = {"case": path.stem, "pipeline": "jax", "right": False}
        try:
            measure(path, options.bench, row)
        except Exception as error:
            row["error"] = f"{type(error).__name__}: {error}"[:300]
        print(json.dumps(row), flush=True)
