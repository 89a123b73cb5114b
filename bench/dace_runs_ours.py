#!/usr/bin/env python3
"""Check that DaCe 2 compiles and runs what `offlow offload` writes, with right results. Needs a GPU and nvcc.

    python bench/dace_runs_ours.py --offlow BIN [--only 'offload_*,report_*'] [--jobs 16] [--stage run]

`--stage generate` stops once DaCe has generated its code, which needs neither. `--stage host` runs the graph that
`offlow convert --dace 2` writes, on the CPU. The exit status is 0 only if every case passes.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from check import CASES, compare

TIME_LIMIT_S = 240


def write_graph(options: argparse.Namespace, folder: Path, output: Path) -> None:
    case = json.loads((folder / "case.json").read_text())
    flags = [f"--host-map={label}" for label in case.get("host_maps", [])]
    flags += [f"--host-data={name}" for name in case.get("host_data", [])]
    verb = ["convert"] if options.stage == "host" else ["offload", *flags]
    graph = folder / f"{options.graph}.sdfgz"
    done = subprocess.run([options.offlow, *verb, graph, "-o", output, "--dace", "2"], capture_output=True, check=False)
    if done.returncode:
        raise RuntimeError(done.stderr.decode())


def arguments(sdfg: Any, folder: Path) -> dict[str, Any]:
    """The case's inputs, each laid out with the strides and in the memory that the graph expects."""
    import dace

    given = {name: np.zeros_like(value) for name, value in np.load(folder / "expected.npz").items()}
    given |= np.load(folder / "inputs.npz")
    sizes = {name: int(value) for name, value in given.items() if name in sdfg.symbols}
    passed: dict[str, Any] = {}
    for name, data in sdfg.arglist().items():
        if isinstance(data, dace.data.Scalar):
            passed[name] = data.dtype.type(given[name])
            continue
        shape, strides, [total] = (
            [int(dace.symbolic.evaluate(size, sizes)) for size in sizes_of]
            for sizes_of in (data.shape, data.strides, [data.total_size])
        )
        memory, steps = np.zeros(max(total, 1), data.dtype.type), [s * data.dtype.bytes for s in strides]
        passed[name] = np.ndarray(shape, memory.dtype, memory, strides=steps)
        passed[name][...] = given[name].reshape(shape)
        if data.storage == dace.StorageType.GPU_Global:
            import cupy

            passed[name] = cupy.ndarray(shape, memory.dtype, cupy.asarray(memory).data, steps)
    return passed


def check_one(options: argparse.Namespace, folder: Path) -> None:
    import dace

    dace.Config.set("compiler", "allow_view_arguments", value=True)
    write_graph(options, folder, Path("graph.sdfg"))
    sdfg = dace.SDFG.from_file("graph.sdfg")
    if options.stage == "generate":
        dace.Config.set("compiler", "cuda", "backend", value="cuda")
        sdfg.generate_code()
        return
    compiled = sdfg.compile()
    passed = arguments(compiled.sdfg, folder)
    compiled(**passed)
    tolerance = json.loads((folder / "case.json").read_text())["tolerance"]
    for name, want in np.load(folder / "expected.npz").items():
        compare(name, passed[name].get() if hasattr(passed[name], "get") else passed[name], want, tolerance)


def check_apart(options: argparse.Namespace, folder: Path) -> bool:
    """Each case has its own process and working folder, so that a crash costs one line."""
    command = [sys.executable, str(Path(__file__).resolve()), "--one", str(folder), "--offlow", str(options.offlow)]
    command += ["--stage", options.stage, "--graph", options.graph]
    with tempfile.TemporaryDirectory() as scratch:
        try:
            done = subprocess.run(
                command, cwd=scratch, capture_output=True, text=True, timeout=TIME_LIMIT_S, check=False
            )
        except subprocess.TimeoutExpired:
            print(f"FAIL {folder.name}: over {TIME_LIMIT_S} s", flush=True)
            return False
    last_line = done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}"
    causes = re.findall(r".*(?:error:|Error:|Wrong:).*", done.stderr) or [last_line]
    print(f"FAIL {folder.name}: {causes[0][-400:]}" if done.returncode else f"ok   {folder.name}", flush=True)
    return done.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--offlow", required=True, type=lambda path: Path(path).resolve())
    parser.add_argument("--only", default="offload_*,report_*")
    parser.add_argument("--graph", default="v2", choices=["v1", "v2", "v2-raw"])
    parser.add_argument("--stage", default="run", choices=["generate", "host", "run"])
    parser.add_argument("--jobs", type=int, default=16)
    parser.add_argument("--one", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.one:
        warnings.simplefilter("ignore")
        check_one(options, options.one)
        return 0
    graphs = {graph for names in options.only.split(",") for graph in CASES.glob(f"{names}/{options.graph}.sdfgz")}
    with ThreadPoolExecutor(options.jobs) as pool:
        passed = list(pool.map(lambda graph: check_apart(options, graph.parent), sorted(graphs)))
    print(f"{sum(passed)} of {len(passed)} cases pass")
    return 0 if passed and all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
