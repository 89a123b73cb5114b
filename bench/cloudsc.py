#!/usr/bin/env python3
"""Checks a graph of ECMWF's cloud scheme against the results of ECMWF's Fortran, and times it. Needs only NumPy.

    python bench/cloudsc.py GRAPH DATA [--offlow BIN] [--target cuda] [--columns 163840] [-- EXTRA FLAGS]

DATA holds `inputs.npz` and `reference.npz`: the 100 columns of ecmwf-ifs/dwarf-p-cloudsc, in C order with the columns
last. More columns repeat those. The error is the largest over the outputs, relative to each output's largest value.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

SPECIES = {"nclv": 5, "ncldql": 1, "ncldqi": 2, "ncldqr": 3, "ncldqs": 4, "ncldqv": 5}
LEVELS, GIVEN_COLUMNS = 137, 100


def plain(name: str) -> str:
    """The name of a constant without the Fortran module that it comes from."""
    for module in ("ydcst_", "ydthf_", "yrecldp_"):
        name = name.removeprefix(module)
    return name


def laid_out(array: np.ndarray, shape: list[str], columns: int) -> np.ndarray:
    """With as many columns as asked for, and with its axes in the graph's order."""
    if "klon" not in shape:
        return array
    repeated = np.take(array, np.arange(columns) % GIVEN_COLUMNS, axis=-1)
    return repeated.T if shape[0] == "klon" else repeated


def arguments(described: list[dict[str, Any]], data: Path, columns: int) -> dict[str, np.ndarray]:
    """Arrays that are only written start as zeros."""
    sizes = SPECIES | {"kidia": 1, "kfdia": columns, "klon": columns, "klev": LEVELS, "kfldx": 1}
    known = {plain(name): value for name, value in np.load(data / "inputs.npz").items()} | sizes

    def value(name: str, dtype: str, shape: list[str]) -> np.ndarray:
        if plain(name) in known:
            return laid_out(np.asarray(known[plain(name)], dtype), shape, columns)
        terms = (extent.split("+") for extent in shape)
        return np.zeros([sum(sizes.get(term.strip()) or int(term) for term in extent) for extent in terms], dtype)

    return {one["name"]: value(one["name"], one["dtype"], one.get("shape") or []) for one in described}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("graph", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--offlow", default="target/release/offlow")
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--columns", type=int, default=GIVEN_COLUMNS)
    parser.add_argument("--tolerance", type=float, default=1e-12)
    parser.add_argument("extra", nargs="*", help="more flags for `offlow run`, after --")
    options = parser.parse_intermixed_args()
    info = json.loads(subprocess.check_output([options.offlow, "info", "--json", options.graph]))
    shapes = {one["name"]: one.get("shape") or [] for one in info["arguments"]}

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        given: dict[str, Any] = arguments(info["arguments"] + info["symbols"], options.data, options.columns)
        np.savez(folder / "in.npz", **given)
        command = [options.offlow, "run", options.graph, "--target", options.target, "--inputs", folder / "in.npz"]
        command += ["--outputs", folder / "out.npz", "--report", folder / "report.json", *options.extra]
        command += ["--device-args", "--repeat", "7"] if options.target == "cuda" else []
        subprocess.run(command, check=True, env=os.environ | {"OFFLOW_CACHE_DIR": str(folder / "cache")})
        report, results = json.loads((folder / "report.json").read_text()), np.load(folder / "out.npz")
        errors = {
            name: np.abs(results[name] - laid_out(want, shapes[name], options.columns)).max()
            / (np.abs(want).max() or 1)
            for name, want in np.load(options.data / "reference.npz").items()
        }

    worst = max(errors, key=lambda name: np.nan_to_num(errors[name], nan=np.inf))
    milliseconds = statistics.median(report["run_ms"][1:] or report["run_ms"])
    print(f"{milliseconds:.2f} ms, {report['launches']} launches, built in {report['build_s']:.2f} s")
    print(f"error {errors[worst]:.1e}, in {worst}")
    return int(not errors[worst] <= options.tolerance)


if __name__ == "__main__":
    sys.exit(main())
