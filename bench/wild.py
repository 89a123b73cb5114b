#!/usr/bin/env python3
"""Run four public graphs on a target, check the results, and print launches and times.

    python bench/wild.py --offlow BIN --target cuda [--sizes small,large] [--only icon,cloudsc]

At the small size the reference is the interpreter. At the large size, which the two weather codes have, it is the `cpu`
target, and the arguments are on the device. `--against dace` takes DaCe 2's CPU build for the reference instead, and
needs a Python that has it. The exit status is 0 only if every result is right.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import wild_inputs
from check import Wrong, compare
from wild_inputs import Inputs, Size, Summary

WILD = Path(__file__).resolve().parents[2] / "shared" / "wild"


@dataclass(frozen=True)
class Case:
    make: Callable[[Summary, Size, np.random.Generator], Inputs]
    tolerance: float
    sizes: dict[str, Size]


CASES = {
    "icon_velocity_soa": Case(wild_inputs.icon, 1e-10, {"small": Size(70, 90, 64), "large": Size(65536, 90, 256)}),
    "cloudsc_simplified": Case(wild_inputs.cloudsc, 1e-9, {"small": Size(11, 20), "large": Size(65536, 137)}),
    "cosmo_hdiff_2021": Case(wild_inputs.horizontal_diffusion, 1e-5, {"small": Size(400, 3)}),
    "bert_encoder_2021": Case(wild_inputs.encoder, 1e-4, {"small": Size(7, 5)}),
}


def offlow(options: argparse.Namespace, *arguments: Any) -> str:
    done = subprocess.run([options.offlow, *arguments], capture_output=True, text=True, check=False)
    if done.returncode:
        raise Wrong(f"exit status {done.returncode}: {done.stderr.strip()[:600]}")
    return done.stdout


def run(options: argparse.Namespace, graph: Path, folder: Path, target: str, *flags: str) -> tuple[Any, dict[str, Any]]:
    outputs, report = folder / f"{target}.npz", folder / "report.json"
    files = ["--inputs", folder / "inputs.npz", "--outputs", outputs, "--report", report]
    offlow(options, "run", graph, "--target", target, *files, *flags)
    return np.load(outputs), json.loads(report.read_text())


def run_in_dace(graph: Path, inputs: Inputs, folder: Path) -> Inputs:
    import dace
    from dace.sdfg.dealias import convert_legacy_nested_sdfgs

    sdfg = dace.SDFG.from_file(str(graph))
    convert_legacy_nested_sdfgs(sdfg)
    sdfg.build_folder = str(folder / "dace")
    order = {name: "F" if array.strides[0] == 1 else "C" for name, array in sdfg.arrays.items()}
    values = {name: value.copy(order[name]) if value.ndim else value[()] for name, value in inputs.items()}
    sdfg.compile()(**values)
    return values


def check(options: argparse.Namespace, name: str, size: Size, is_large: bool) -> str:
    graph, case = options.wild / f"{name}.sdfgz", CASES[name]
    summary = json.loads(offlow(options, "info", "--json", graph))
    inputs = case.make(summary, size, np.random.default_rng(1))
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        np.savez(folder / "inputs.npz", **inputs)
        repeats = ["--repeat", "3"] if is_large else []
        flags = ["--device-args", *repeats] if is_large else []
        got, report = run(options, graph, folder, options.target, *flags, *options.extra)
        if options.against == "dace":
            want, reference = run_in_dace(graph, inputs, folder), "DaCe"
        else:
            want, theirs = run(options, graph, folder, "cpu" if is_large else "interpret", *repeats)
            reference = f"{theirs['target']} ({statistics.median(theirs['run_ms']):.0f} ms)"
        for written in (argument["name"] for argument in summary["arguments"] if argument["written"]):
            wanted = want[written]
            if not np.isfinite(wanted).all():
                raise Wrong(f"the reference's {written} is not finite")
            compare(written, got[written], wanted, case.tolerance)
    return (
        f"agrees with {reference}; {statistics.median(report['run_ms']):.3f} ms, {report['launches']} launches, "
        f"{report['array_copies']} array and {report['scalar_copies']} scalar copies, built in {report['build_s']:.2f} s"
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--offlow", default="target/release/offlow")
    parser.add_argument("--target", default="cuda", choices=["cpu", "cuda", "emulated"])
    parser.add_argument("--wild", type=Path, default=WILD, help="the folder of the graphs")
    parser.add_argument("--only", default="", help="beginnings of names, with commas between")
    parser.add_argument("--sizes", default="small,large")
    parser.add_argument("--size", help="COLUMNS,LEVELS[,BLOCK], in place of the one that --sizes names")
    parser.add_argument("--against", choices=["offlow", "dace"], default="offlow")
    parser.add_argument("extra", nargs="*", help="more flags for `offlow run`, after --")
    options = parser.parse_args()
    failed = 0
    for label in options.sizes.split(","):
        for name, case in CASES.items():
            if label not in case.sizes or not name.startswith(tuple(options.only.split(","))):
                continue
            size = Size(*map(int, options.size.split(","))) if options.size else case.sizes[label]
            try:
                outcome = check(options, name, size, label == "large")
            except Wrong as error:
                outcome, failed = f"FAIL {error}", failed + 1
            print(f"{name}, {size.columns} columns, {size.levels} levels: {outcome}", flush=True)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
