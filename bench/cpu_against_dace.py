#!/usr/bin/env python3
"""Time offlow's CPU back end beside DaCe's `auto_optimize`, on this machine. Run it under DaCe 2.

    python bench/cpu_against_dace.py --build            # DaCe's builds, which are slow, and are kept in --folder
    python bench/cpu_against_dace.py [--only 'row_*']   # the timings

Each time is a median over calls, with the inputs restored before each. DaCe's is the better of a build with symbolic
sizes and one with constant sizes. Its outputs and offlow's must agree in every element; where they do not, the NumPy
reference says who is wrong. A case that DaCe gets wrong, or cannot run in time, is left out of the mean.
Both use the BLAS and the OMP_NUM_THREADS that they find.
"""

import argparse
import json
import multiprocessing
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import dace
import numpy as np
from dace.codegen.compiler import load_precompiled_sdfg
from dace.transformation.auto.auto_optimize import auto_optimize

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "fixtures"))

import make

warnings.simplefilter("ignore")

PIPELINES = ("symbolic", "specialized")
# The arrays are larger than a processor's caches, and a call takes well under a second on a few cores.
SIZES = {
    "all_pairs_shortest_path": {"N": 700},
    "batched_matmul": {"BATCH": 40, "M": 160, "N": 180, "K": 200},
    "cholesky_by_columns": {"N": 900},
    "cloud_microphysics": {"NLEV": 137, "NCOL": 4096},
    "conjugate_gradient": {"N": 2500},
    "correlation_from_samples": {"SAMPLES": 10000, "VARIABLES": 400},
    "csr_matvec": {"ROWS": 300000, "COLS": 280000, "NNZ": 6000000},
    "diffusion_2d": {"N": 2000, "STEPS": 10},
    "forward_substitution": {"N": 4000},
    "gauss_seidel_poisson": {"NY": 1800, "NX": 2000, "SWEEPS": 4},
    "heat_3d_seven_point": {"NX": 160, "NY": 180, "NZ": 200, "STEPS": 6},
    "icon_velocity_tendencies": {"NPROMA": 2048, "NLEV": 90, "NBC": 4, "NBE": 6, "NBV": 2},
    "image_convolution_2d": {"H": 1400, "W": 1600, "KH": 15, "KW": 13},
    "julia_escape_time": {"H": 600, "W": 900, "LIMIT": 500},
    "layer_norm_mlp": {"TOKENS": 3000, "WIDTH": 384, "HIDDEN": 1536},
    "limited_horizontal_diffusion": {"NZ": 40, "NY": 450, "NX": 500},
    "matmul_chain": {"P": 750, "Q": 850, "R": 950, "S": 900, "T": 800},
    "maxwell_fdtd_2d": {"NX": 1800, "NY": 2200, "STEPS": 10},
    "nbody_forces": {"N": 4000},
    "normal_equations_matvec": {"M": 6000, "N": 3000},
    "quasi_newton_update": {"N": 4000},
    "robust_log_likelihood": {"N": 4000000},
    "row_softmax": {"ROWS": 6000, "COLS": 3000},
    "running_checksum": {"N": 6000000},
    "scaled_matmul_update": {"M": 1200, "N": 1300, "K": 1100},
    "shallow_water_basin": {"NY": 96, "NX": 120, "STEPS": 2000},
    "triangular_rank_k_update": {"N": 900, "K": 750},
    "tridiagonal_columns": {"NX": 200, "NY": 250, "NZ": 80},
    "weighted_histogram": {"N": 10000000, "BINS": 1000},
}

Arrays = dict[str, Any]


def graph_of(case: str) -> Path:
    return ROOT / "fixtures" / "cases" / case / "v2.sdfgz"


def build(case: str, pipeline: str, folder: Path) -> None:
    sdfg = dace.SDFG.from_file(str(graph_of(case)))
    auto_optimize(sdfg, dace.DeviceType.CPU, symbols=SIZES[case] if pipeline == "specialized" else None)
    sdfg.build_folder = str(folder)
    sdfg.compile()


def time_dace(folder: Path, inputs: Path, outputs: Path, repeat: int) -> None:
    compiled = load_precompiled_sdfg(str(folder))
    given = {name: value for name, value in np.load(inputs).items() if name in compiled.sdfg.arglist()}
    passed = {name: value.copy(order="K") if value.ndim else value[()] for name, value in given.items()}
    call = compiled.construct_arguments(**passed)
    times: list[float] = []
    while len(times) <= repeat and sum(times) < 1.5:
        for name, value in given.items():
            if value.ndim and not name.startswith("__return"):
                passed[name][...] = value
        start = time.perf_counter()
        compiled.fast_call(*call)
        times.append(time.perf_counter() - start)
    np.savez(outputs, **passed, milliseconds=1e3 * statistics.median(times[1:] or times))


def apart(step: Callable[..., None], *arguments: object, timeout: float) -> bool:
    """Runs a step in its own process, so that a crash of DaCe's costs one row."""
    process = multiprocessing.get_context("forkserver").Process(target=step, args=arguments)
    process.start()
    process.join(timeout)
    process.kill()
    return process.exitcode == 0


def built(case: str, pipeline: str, root: Path) -> Path | None:
    folder, outcome = root / case / pipeline, root / case / f"{pipeline}.json"
    if not outcome.exists() or json.loads(outcome.read_text())["sizes"] != SIZES[case]:
        folder.mkdir(parents=True, exist_ok=True)
        succeeded = apart(build, case, pipeline, folder, timeout=900)
        outcome.write_text(json.dumps({"sizes": SIZES[case], "built": succeeded}))
    return folder if json.loads(outcome.read_text())["built"] else None


def measure(case: str, options: argparse.Namespace, scratch: Path) -> tuple[float | None, float | None]:
    """Offlow's time and DaCe's, each only if its outputs are right."""
    program = make.load_program(ROOT / "fixtures" / "programs" / f"{case}.py")
    arguments = {**program.inputs(np.random.default_rng(7), **SIZES[case]), **SIZES[case]}
    inputs, outputs, report = scratch / "in.npz", scratch / "out.npz", scratch / "report.json"
    np.savez(inputs, **arguments)
    command = [options.offlow, "run", graph_of(case), "--target", "cpu", "--inputs", inputs, "--outputs", outputs]
    subprocess.run([*command, "--report", report, "--repeat", str(options.repeat + 1)], check=True, capture_output=True)
    ours: Arrays = dict(np.load(outputs))
    our_time = statistics.median(json.loads(report.read_text())["run_ms"][1:])
    np.savez(inputs, **{**{name: np.zeros_like(value) for name, value in ours.items()}, **arguments})
    tolerance = max(10 * getattr(program, "TOLERANCE", 0), 1e-7)
    times = []
    for pipeline in PIPELINES:
        folder = built(case, pipeline, options.folder)
        if folder and apart(time_dace, folder, inputs, outputs, options.repeat, timeout=20):
            theirs = np.load(outputs)
            times += [] if make.mismatches(theirs, ours, tolerance) else [float(theirs["milliseconds"])]
    if not times and make.mismatches(ours, make.expected(program, arguments), tolerance):
        return None, None
    return our_time, min(times, default=None)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--offlow", default=ROOT / "target" / "release" / "offlow")
    parser.add_argument("--folder", type=Path, default=ROOT / "target" / "dace-cpu")
    parser.add_argument("--only", default="*", help="case names, as globs with commas between")
    parser.add_argument("--repeat", type=int, default=7)
    parser.add_argument("--build", action="store_true", help="only make DaCe's builds")
    parser.add_argument("--jobs", type=int, default=1, help="builds to make side by side")
    options = parser.parse_args()
    multiprocessing.set_forkserver_preload([auto_optimize.__module__])
    cases = [case for case in SIZES if any(fnmatch(case, glob) for glob in options.only.split(","))]
    if options.build:
        jobs = [(case, pipeline) for case in cases for pipeline in PIPELINES]
        with ThreadPoolExecutor(options.jobs) as pool:
            for job, made in zip(jobs, pool.map(lambda job: built(job[0], job[1], options.folder), jobs), strict=True):
                print(*job, "built" if made else "FAILED", flush=True)
        return 0
    ratios, wrong = [], 0
    print(f"{'case':30}{'offlow ms':>11}{'DaCe ms':>11}{'speed-up':>10}")
    for case in cases:
        with tempfile.TemporaryDirectory() as scratch:
            ours, theirs = measure(case, options, Path(scratch))
        if ours is None:
            wrong += 1
            print(f"{case:30}{'WRONG':>11}", flush=True)
        elif theirs is None:
            print(f"{case:30}{ours:11.2f}{'-':>11}", flush=True)
        else:
            ratios.append(theirs / ours)
            print(f"{case:30}{ours:11.2f}{theirs:11.2f}{theirs / ours:10.2f}", flush=True)
    if ratios:
        mean, least = statistics.geometric_mean(ratios), min(ratios)
        print(f"speed-up over DaCe on {len(ratios)} cases: geometric mean {mean:.2f}, least {least:.2f}")
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
