"""Sends random programs through the DaCe that is installed and then through offlow, and lets plain Python judge.

    python tests/random_programs.py 500 --from 1000 --targets cpu,emulated

It shares nothing with offlow, so it also finds the mistakes that the interpreter would agree with.
"""

import argparse
import copy
import importlib.util
import os
import random
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import dace
import numpy as np
from program_text import ARRAYS, Program, program

import offlow

Arrays = dict[str, np.ndarray]
GENERATION = int(dace.__version__[0])
#: Small programs reach most kinds of kernel only when those are forced.
STRATEGIES = [
    "",
    "",
    "team=thread",
    "team=4,rows=2",
    "team=block,threads=64",
    "team=grid,threads=64,resident=true",
    "chunks=3,steps=2,threads=32",
]


def inputs(text: Program, sizes: dict[str, int], seed: int) -> Arrays:
    """Small numbers. In about half of the programs some of them are NaN, infinite, zero or at their type's limits."""
    generator = np.random.default_rng(seed)
    is_hostile = generator.random() < 0.5

    def array(name: str) -> np.ndarray:
        dtype, shape = np.dtype(ARRAYS[name][0]), np.atleast_1d(eval(ARRAYS[name][1], dict(sizes)))
        if name == "at":
            return generator.integers(0, sizes["N"], shape)
        values = generator.integers(0 if dtype.kind == "u" else -4, 5, shape).astype(dtype)
        extremes: list[Any] = [np.nan, np.inf, -np.inf, 0.0, -0.0]
        if dtype.kind != "f":
            limits = np.iinfo(dtype)
            extremes = [limits.min, limits.max, limits.max // 3, limits.bits - 1, limits.bits, 40, 0]
        if is_hostile:
            count = generator.integers(0, 3 if dtype.kind == "f" else values.size)
            values.flat[generator.integers(0, values.size, count)] = generator.choice(np.array(extremes, dtype), count)
        return values

    return {name: array(name) for name in text.arguments}


def difference(got: Arrays, wanted: Arrays) -> str | None:
    for name, values in wanted.items():
        if values.dtype.kind == "f":
            scale, tolerance = np.abs(values[np.isfinite(values)]).max(initial=1), 1e4 * np.finfo(values.dtype).eps
            agrees = np.isclose(got[name], values, rtol=0, atol=tolerance * scale, equal_nan=True)
        else:
            agrees = got[name] == values
        if not agrees.all():
            at = tuple(int(index) for index in np.argwhere(~agrees)[0])
            return f"{name}{list(at)} is {got[name][at]} and should be {values[at]}"
    return None


def traced(text: Program, folder: Path, simplify: bool) -> Any:
    """DaCe reads a program from its file."""
    path = folder / f"{text.name}.py"
    path.write_text(text.for_dace())
    spec = importlib.util.spec_from_file_location(text.name, path)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return getattr(module, text.name).to_sdfg(simplify=simplify)


@contextmanager
def strategy(choices: str) -> Iterator[None]:
    os.environ["OFFLOW_STRATEGY"] = choices
    try:
        yield
    finally:
        del os.environ["OFFLOW_STRATEGY"]


class BeyondDace(Exception):
    """DaCe's own front end fails on the program, or loses its meaning."""


def is_misordered_alike(sdfg: Any, path: Path, given: Arrays, got: Arrays, sizes: dict[str, int]) -> bool:
    """Whether DaCe 1 dropped an edge, and its own code then runs the work in the same wrong order as offlow's."""
    validated = subprocess.run([sys.executable, "-m", "offlow", "validate", path], capture_output=True, check=False)
    if b"no edge orders" not in validated.stderr:
        return False
    theirs = copy.deepcopy(given)
    sdfg.build_folder = str(path.with_suffix(""))
    sdfg(**theirs, **{name: size for name, size in sizes.items() if name in sdfg.symbols})
    return difference(got, theirs) is None


def faults(seed: int, targets: list[str], folder: Path) -> list[str]:
    text, dice = program(seed, GENERATION), random.Random(seed)
    sizes = {"N": dice.randint(17, 36), "M": dice.randint(17, 24)}
    given = inputs(text, sizes, seed)
    wanted = copy.deepcopy(given)
    names: dict[str, Any] = {"np": np, **sizes}
    exec(text.for_python(), names)  # noqa: S102  The text is ours, and plain Python is the judge.
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        names[text.name](**wanted)
        try:
            sdfg = traced(text, folder, simplify=dice.random() < 0.8)
        except Exception as error:
            raise BeyondDace(repr(error)) from error
    graph, found = offlow.load(sdfg), []
    for target in targets:
        got, forced = copy.deepcopy(given), dice.choice(STRATEGIES)
        try:
            with strategy(forced):
                offlow.compile(graph, target)(**got)
            fault = difference(got, wanted)
        except offlow.Error as error:
            fault = str(error)
        if fault:
            path = folder / f"{text.name}.sdfg"
            sdfg.save(str(path))
            np.savez(path.with_suffix(".npz"), **given)  # type: ignore[arg-type]
            if is_misordered_alike(sdfg, path, given, got, sizes):
                raise BeyondDace(fault)
            found.append(f"seed {seed} on {target} {forced}: {fault}\n{text.body}")
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int)
    parser.add_argument("--from", dest="first", type=int, default=0, help="the first seed")
    parser.add_argument("--targets", default="cpu,emulated")
    parser.add_argument(
        "--save", type=Path, help="a folder for the programs, and the graphs and inputs of those that fail"
    )
    options = parser.parse_args()
    outcomes = {"agree": 0, "fail": 0, "are beyond DaCe": 0}
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.save or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        for seed in range(options.first, options.first + options.count):
            try:
                found = faults(seed, options.targets.split(","), folder)
            except BeyondDace as error:
                print(f"seed {seed} is beyond DaCe: {error}"[:120], flush=True)
                outcomes["are beyond DaCe"] += 1
                continue
            outcomes["fail" if found else "agree"] += 1
            print(*found[:1], end="\n" if found else "", flush=True)
    print(", ".join(f"{count} {outcome}" for outcome, count in outcomes.items()))
    return int(outcomes["fail"] > 0)


if __name__ == "__main__":
    sys.exit(main())
