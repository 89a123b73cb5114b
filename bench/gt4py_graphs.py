#!/usr/bin/env python3
"""Times the graphs in `graphs/gt4py` on a GPU, and compares their results with the `cpu` target's. Needs CuPy.

    python bench/gt4py_graphs.py [--only 'cart_*']

GT4Py 1.1.12 made them from the sources beside them: `*_gpu` and `*_gpu_opt` as it hands them to DaCe, and `*_noopt` before its
own optimiser. A time is the median of 20 calls. That of a call runs until the device is idle; that of its kernels leaves
out the host. The rate counts each argument's bytes once, so an array that is read and written lowers it.
"""

import argparse
import gzip
import json
import re
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import cupy
import numpy as np

import offlow

GRAPHS = Path(__file__).parent / "graphs" / "gt4py"
# One tile of FV3's C384, and ICON's R2B6.
SIDE, LEVELS, CELLS = 384, 80, 327_680
EXTENTS = {"Cell": CELLS, "Edge": CELLS * 3 // 2, "Vertex": CELLS // 2 + 2, "K": LEVELS}
BY_INITIAL = {name[0]: extent for name, extent in EXTENTS.items()}
SCALARS = {"dtr": 0.15, "tol": 1e-7, "__I": SIDE, "__J": SIDE, "__K": LEVELS}
SCALARS |= {f"n{initial.lower()}": extent for initial, extent in BY_INITIAL.items()}
# GT4Py's timer is off, and its result stays on the host.
CONSTANTS, TIMER = {"gt_metrics_level": 0}, "gt_compute_time"


def symbol(name: str) -> float | None:
    if bound := re.search(r"_(Cell|Edge|Vertex|K)_range_([01])$", name):
        return EXTENTS[bound[1]] * int(bound[2])
    if table := re.match(r"__gt_conn_(.).*_source_size", name):
        return BY_INITIAL[table[1]]
    return SCALARS.get(name)


def made_up(name: str, shape: list[int], dtype: str, random: np.random.Generator) -> np.ndarray:
    if name.startswith("gt_conn_"):
        # Neighbours lie near by, as on a well-ordered mesh. Twelve vertices have only five.
        count = BY_INITIAL[name[-1]]
        table = (np.arange(shape[0])[:, None] * count // shape[0] + random.integers(-64, 64, shape)) % count
        if name.endswith("V2E"):
            table[:12, 5] = -1
        return table.astype(dtype)
    values = random.integers(0, 3, shape) if "int" in dtype else random.random(shape)
    # A strong vertical wind would make the solver singular.
    return (values * 0.1 if name == "w" else values).astype(dtype)


def arguments(path: Path) -> dict[str, Any]:
    graph, random = json.loads(gzip.decompress(path.read_bytes()))["attributes"], np.random.default_rng(0)
    given: dict[str, Any] = {name: symbol(name) for name in graph["symbols"] if symbol(name) is not None}
    names = given | {"Max": max, "Min": min, "symbol": lambda size, **_: size, "dace": np}
    for name, container in graph["_arrays"].items():
        described = container["attributes"]
        if described.get("transient"):
            continue
        if container["type"] == "Scalar":
            given[name] = SCALARS[name]
        else:
            shape = [int(eval(extent.replace("$", ""), names)) for extent in described["shape"]]
            given[name] = made_up(name, shape, described.get("dtype", "int32"), random)
    return given


def placed(given: dict[str, Any], library: Any) -> dict[str, Any]:
    """In GT4Py's layout for a GPU: the first axis is contiguous, and padded to a multiple of 32."""

    def field(array: np.ndarray) -> Any:
        padded = library.zeros((-(-len(array) // 32) * 32, *array.shape[1:]), array.dtype, order="F")
        padded[: len(array)] = library.asarray(array)
        return padded[: len(array)]

    return given | {name: field(value) for name, value in given.items() if np.ndim(value) and name != TIMER}


def measure(path: Path) -> bool:
    given = arguments(path)
    fields = [name for name, value in given.items() if np.ndim(value) and name != TIMER]
    want, got, start = placed(given, np), placed(given, cupy), placed(given, cupy)
    offlow.compile(path, "cpu", constants=CONSTANTS)(**want)
    function = offlow.compile(path, "cuda", constants=CONSTANTS)
    function(**got)
    if not all(cupy.allclose(got[name], cupy.asarray(want[name]), 1e-6, 1e-9, equal_nan=True) for name in fields):
        print(f"{path.stem:26}WRONG", flush=True)
        return False

    def restore() -> None:
        for name in fields:
            got[name][...] = start[name]

    calls, kernels, wait = [], [], cupy.cuda.Device().synchronize
    for _ in range(20):
        restore()
        wait()
        began = time.perf_counter()
        function(**got)
        wait()
        calls.append(1e3 * (time.perf_counter() - began))
        # The copies keep the device busy while the host makes the call.
        before, after = cupy.cuda.Event(), cupy.cuda.Event()
        restore()
        before.record()
        function(**got)
        after.record()
        wait()
        kernels.append(cupy.cuda.get_elapsed_time(before, after))
    megabytes = sum(given[name].nbytes for name in fields) / 1e6
    medians = map(statistics.median, (calls, kernels))
    print(f"{path.stem:26}" + "".join(f"{ms:12.3f}{megabytes / ms:8.0f}" for ms in medians), flush=True)
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", default="*")
    only = parser.parse_args().only
    print(f"{'graph':26}{'call, ms':>12}{'GB/s':>8}{'kernels, ms':>12}{'GB/s':>8}")
    right = [measure(path) for path in sorted(GRAPHS.glob(f"{only}.sdfgz"))]
    return 0 if all(right) else 1


if __name__ == "__main__":
    sys.exit(main())
