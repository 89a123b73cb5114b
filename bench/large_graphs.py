#!/usr/bin/env python3
"""Time loading, saving and emitting CUDA source for large graphs, with peak memory. Use a release build.

    python bench/large_graphs.py --offlow BIN GRAPH...

Prints a Markdown table. Each time is the best of `--repeat` whole runs of the command.
"""

import argparse
import os
import subprocess
import tempfile
import time
from pathlib import Path


def measure(command: list[str | Path]) -> tuple[float, int] | None:
    """Wall seconds and peak resident bytes, or None if the command fails."""
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    return None if process.returncode else (time.perf_counter() - start, usage.ru_maxrss * 1024)


def cell(command: list[str | Path], repeat: int) -> str:
    runs = [measure(command) for _ in range(repeat)]
    if None in runs:
        return "refused"
    seconds, peak = min(run for run in runs if run)
    return f"{seconds:.2f} s, {peak / 1e6:.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--offlow", required=True)
    parser.add_argument("--repeat", type=int, default=3)
    parser.add_argument("graphs", nargs="+", type=Path)
    options = parser.parse_args()
    print("| Graph | `info` | `convert` | `emit --target cuda` |\n|---|---|---|---|")
    for graph in options.graphs:
        with tempfile.TemporaryDirectory() as folder:
            verbs = [["info"], ["convert", "-o", f"{folder}/out.sdfg"], ["emit", "--target", "cuda", "-o", folder]]
            cells = [cell([options.offlow, *verb, graph], options.repeat) for verb in verbs]
        print(f"| `{graph.stem}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
