#!/usr/bin/env python3
"""Measure DaCe 2 on a CUDA GPU over the corpus: the peer's side of the benchmark. Needs CuPy and nvcc.

    python time_dace.py [--jobs 10] programs/NAME.py ... > dace.jsonl

Prints one JSON line for each program and pipeline:
  plain        apply_gpu_transformations with the case's pins; checked at the test size
  auto         auto_optimize with arrays on the device; checked at the test size, timed at the bench size
  specialized  the same with the bench sizes as constants; timed only
Builds run side by side. A lock keeps each check and timing alone on the GPU.
"""

import argparse
import fcntl
import json
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import ModuleType
from typing import Any

import dace
import numpy as np
from dace.transformation.auto.auto_optimize import auto_optimize

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "fixtures"))

import make

TIME_LIMIT_S = 500
GPU_LIMIT_S = 20


def transform(sdfg: dace.SDFG, module: ModuleType, pipeline: str) -> None:
    if pipeline == "plain":
        pins = getattr(module, "OFFLOAD", {})
        maps = [n for n, _ in sdfg.all_nodes_recursive() if isinstance(n, dace.nodes.MapEntry)]
        pinned = [n.guid for n in maps if n.map.label in pins.get("host_maps", [])]
        sdfg.apply_gpu_transformations(host_maps=pinned or None, host_data=pins.get("host_data"))
    else:
        symbols = module.SIZES["bench"] if pipeline == "specialized" else None
        auto_optimize(sdfg, dace.DeviceType.GPU, symbols=symbols, use_gpu_storage=True)


def placed(sdfg: dace.SDFG, args: dict[str, Any]) -> dict[str, Any]:
    """The arguments that the graph takes, each array in the memory that the graph expects."""
    import cupy

    def place(name: str, value: Any) -> Any:
        on_device = name in sdfg.arrays and sdfg.arrays[name].storage == dace.StorageType.GPU_Global
        if on_device:
            return cupy.asarray(value, order="K")
        return value.copy(order="K") if isinstance(value, np.ndarray) else value  # DaCe refuses NumPy views.

    return {k: place(k, v) for k, v in args.items() if k in sdfg.arglist()}


def is_right(compiled: Any, module: ModuleType) -> bool:
    import cupy

    args = make.arguments(module, "test")
    want = make.expected(module, args)
    args.update({k: np.zeros_like(v) for k, v in want.items() if k not in args})
    passed = placed(compiled.sdfg, args)
    compiled(**passed)
    got = {k: cupy.asnumpy(v) for k, v in {**args, **passed}.items()}
    return not make.mismatches(got, want, max(getattr(module, "TOLERANCE", 0), 1e-8))


def median_ms(compiled: Any, args: dict[str, Any]) -> float:
    """Median wall time of a call and a device synchronisation, with the inputs restored before each."""
    import cupy

    passed = placed(compiled.sdfg, args)
    fresh = {k: v.copy(order="K") for k, v in passed.items() if isinstance(v, cupy.ndarray)}
    compiled.clear_return_values()
    call = compiled.construct_arguments(**passed)
    times: list[float] = []
    while len(times) < 11 and sum(times) < (3.0 if len(times) < 2 else 1.0):
        for name, value in fresh.items():
            passed[name][...] = value
        cupy.cuda.Device().synchronize()
        start = time.perf_counter()
        compiled.fast_call(*call)
        cupy.cuda.Device().synchronize()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times[1:] or times)


def measure(path: Path, pipeline: str, lock: str) -> dict[str, Any]:
    module = make.load_program(path)
    row: dict[str, Any] = {"stage": "transform"}
    try:
        start = time.perf_counter()
        sdfg = dace.SDFG.from_file(str(path.parent.parent / "cases" / path.stem / "v2.sdfgz"))
        transform(sdfg, module, pipeline)
        row.update(stage="compile", transform_s=time.perf_counter() - start)
        with tempfile.TemporaryDirectory() as sdfg.build_folder:
            compiled = sdfg.compile()
            row.update(stage="run", build_s=time.perf_counter() - start)
            args = make.arguments(module, "bench") if pipeline != "plain" else None
            with open(lock) as gpu:
                fcntl.flock(gpu, fcntl.LOCK_EX)
                signal.alarm(GPU_LIMIT_S)
                if pipeline != "specialized":
                    row["right"] = is_right(compiled, module)
                    compiled.finalize()
                if args:
                    row["ms"] = median_ms(compiled, args)
                signal.alarm(0)
        row["stage"] = "done"
    except Exception as error:
        compiler_line = re.search(r".*error:.*", str(error))
        text = compiler_line[0] if compiler_line else str(error)
        row["error"] = re.sub(r"\S*/", "", f"{type(error).__name__}: {text}")[:200]
    return row


def measure_apart(path: Path, pipeline: str, lock: str) -> None:
    """Each measurement has its own process, so that a crash costs one row."""
    command = [sys.executable, __file__, "--one", pipeline, "--lock", lock, str(path)]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=TIME_LIMIT_S, check=False)
        rows = [line[4:] for line in done.stdout.splitlines() if line.startswith("ROW ")]
        stage = f"over {GPU_LIMIT_S} s on the GPU" if done.returncode == -signal.SIGALRM else "crash"
        row = json.loads(rows[0]) if rows else {"stage": stage}
    except subprocess.TimeoutExpired:
        row = {"stage": "timeout"}
    print(json.dumps({"case": path.stem, "pipeline": pipeline, **row}), flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=10)
    parser.add_argument("--pipelines", default="plain,auto,specialized")
    parser.add_argument("--one", help=argparse.SUPPRESS)
    parser.add_argument("--lock", help=argparse.SUPPRESS)
    parser.add_argument("programs", nargs="+", type=lambda p: Path(p).resolve())
    options = parser.parse_args()
    if options.one:
        print("ROW", json.dumps(measure(options.programs[0], options.one, options.lock)), flush=True)
        sys.exit()
    with tempfile.NamedTemporaryFile() as lock, ThreadPoolExecutor(options.jobs) as pool:
        for program in options.programs:
            timed = "bench" in make.load_program(program).SIZES
            for pipeline in options.pipelines.split(","):
                if timed or pipeline == "plain":
                    pool.submit(measure_apart, program, pipeline, lock.name)
