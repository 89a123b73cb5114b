#!/usr/bin/env python3
"""Time loading, saving and emitting CUDA source for large graphs, with peak memory. Use a release build.

    python bench/large_graphs.py --offlow BIN GRAPH...
    python bench/large_graphs.py --offlow BIN --times 10 GRAPH

With `--times`, the graph is also repeated that many times in a row, and each stage is timed on both.
Prints a Markdown table. Each time is the best of `--repeat` whole runs of the command.
"""

import argparse
import gzip
import json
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


def repeated(graph: Path, times: int, path: Path) -> Path:
    """Saves a graph that runs the whole of a gzipped one so many times, each in a region of its own."""
    sdfg = json.loads(gzip.decompress(graph.read_bytes()))
    body = {key: sdfg.get(key) for key in ("nodes", "edges", "start_block")}
    jump = {"data": {"type": "InterstateEdge", "attributes": {}}}
    sdfg["nodes"] = [{"type": "ControlFlowRegion", "label": f"part_{n}", "id": n, **body} for n in range(times)]
    sdfg["edges"] = [{"type": "Edge", "attributes": jump, "src": str(n - 1), "dst": str(n)} for n in range(1, times)]
    path.write_text(json.dumps(sdfg | {"start_block": 0}))
    return path


def stages(offlow: str, graph: Path, repeat: int, folder: Path) -> dict[str, str]:
    """A cell for each verb, and for each stage of `emit`."""
    emit = ["emit", "--target", "cuda", "-o", str(folder / "source")]
    verbs = [["info"], ["validate"], ["analyze"], ["convert", "-o", f"{folder}/out.sdfg"]]
    verbs += [["render", "-o", f"{folder}/out.svg"], ["offload", "-o", f"{folder}/out.sdfg"], emit]
    cells = {f"`{verb[0]}`": cell([offlow, *verb, graph], repeat) for verb in verbs}
    timings = subprocess.run([offlow, *emit, graph, "--timings"], capture_output=True, text=True, check=True).stderr
    lines = [line.strip().partition(" ms  ") for line in timings.splitlines()]
    return cells | {stage: f"{float(ms) / 1e3:.2f} s" for ms, _, stage in lines if stage}


def print_growth(offlow: str, graph: Path, times: int, repeat: int) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        one, many = (stages(offlow, repeated(graph, n, folder / "in.sdfg"), repeat, folder) for n in (1, times))
    print(f"| Stage | `{graph.stem}` | {times} times that |\n|---|---|---|")
    for stage, figure in one.items():
        print(f"| {stage} | {figure} | {many[stage]} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--offlow", required=True)
    parser.add_argument("--repeat", type=int, default=3)
    parser.add_argument("--times", type=int)
    parser.add_argument("graphs", nargs="+", type=Path)
    options = parser.parse_args()
    if options.times:
        for graph in options.graphs:
            print_growth(options.offlow, graph, options.times, options.repeat)
        return
    print("| Graph | `info` | `convert` | `emit --target cuda` |\n|---|---|---|---|")
    for graph in options.graphs:
        with tempfile.TemporaryDirectory() as folder:
            verbs = [["info"], ["convert", "-o", f"{folder}/out.sdfg"], ["emit", "--target", "cuda", "-o", folder]]
            cells = [cell([options.offlow, *verb, graph], options.repeat) for verb in verbs]
        print(f"| `{graph.stem}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
