#!/usr/bin/env python3
"""How the time and memory of `offlow emit` grow with a graph. Needs nothing but Python.

    python bench/growth.py [--offlow BIN] [KIND ...]

Each kind of graph is made at two sizes, a factor of ten apart. The exit status is 1 if any takes over 25 times as long.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

Json = dict[str, Any]

MOST_GROWTH = 25
# Below this, a time is mostly the start of the process.
LEAST_SECONDS = 0.02


def subset(first: str, last: str) -> Json:
    return {"type": "Range", "ranges": [{"start": first, "end": last, "step": "1", "tile": "1"}]}


def state(maps: Sequence[tuple[str, str]] = (), formula: str = "x + 1") -> Json:
    """One elementwise map for each pair of a source and a destination."""
    nodes: list[Json] = []
    edges: list[Json] = []

    def node(kind: str, **attributes: Any) -> int:
        nodes.append({"type": kind, "label": f"n{len(nodes)}", "id": len(nodes), "attributes": attributes})
        return len(nodes) - 1

    def edge(ends: tuple[int, int], connectors: tuple[str | None, str | None], data: str, part: Json) -> None:
        memlet = {"type": "Memlet", "attributes": {"data": data, "subset": part}}
        named = dict(zip(("src", "dst", "src_connector", "dst_connector"), (*map(str, ends), *connectors), strict=True))
        edges.append({"type": "MultiConnectorEdge", "attributes": {"data": memlet}, **named})

    written: dict[str, int] = {}
    whole, one = subset("0", "N - 1"), subset("i", "i")
    through = {"in_connectors": {"IN_1": None}, "out_connectors": {"OUT_1": None}}
    code = {"string_data": f"y = {formula}", "language": "Python"}
    for source, destination in maps:
        start = written[source] if source in written else node("AccessNode", data=source)
        entry = node("MapEntry", params=["i"], range=whole, **through)
        tasklet = node("Tasklet", code=code, in_connectors={"x": None}, out_connectors={"y": None})
        leave = node("MapExit", **through)
        nodes[leave]["scope_entry"] = str(entry)
        written[destination] = node("AccessNode", data=destination)
        edge((start, entry), (None, "IN_1"), source, whole)
        edge((entry, tasklet), ("OUT_1", "x"), source, one)
        edge((tasklet, leave), ("y", "IN_1"), destination, one)
        edge((leave, written[destination]), ("OUT_1", None), destination, whole)
    return {"type": "SDFGState", "nodes": nodes, "edges": edges, "attributes": {}}


def graph(states: Sequence[Json], assignments: Sequence[dict[str, str]] = ()) -> Json:
    """The states in a row, with these assignments between them. Arrays named `t...` are temporaries."""
    accessed = (node["attributes"].get("data") for one in states for node in one["nodes"])
    layout = {"dtype": "float64", "shape": ["N"], "strides": ["1"], "total_size": "N"}
    arrays = {
        name: {"type": "Array", "attributes": layout | {"transient": name[0] == "t"}} for name in accessed if name
    }

    def jump(position: int) -> Json:
        data = {"type": "InterstateEdge", "attributes": {"assignments": assignments[position] if assignments else {}}}
        return {"type": "Edge", "attributes": {"data": data}, "src": str(position), "dst": str(position + 1)}

    symbols = dict.fromkeys(["N", *(name for step in assignments for name in step)], "int64")
    return {
        "type": "SDFG",
        "dace_version": "2.0.0b2",
        "attributes": {"name": "growing", "_arrays": arrays, "symbols": symbols},
        "nodes": [one | {"id": position, "label": f"s{position}"} for position, one in enumerate(states)],
        "edges": [jump(position) for position in range(len(states) - 1)],
        "start_block": 0,
    }


def symbols(count: int, step: str) -> Json:
    assignments = [{f"k{n}": step.format(f"k{n - 1}" if n else "N")} for n in range(count)]
    return graph([state()] * count + [state([("a", "b")], f"x + k{count - 1}")], assignments)


KINDS: dict[str, tuple[int, Callable[[int], Json]]] = {
    "symbols": (400, lambda count: symbols(count, "{0} + 1")),
    "symbols_used_twice": (24, lambda count: symbols(count, "{0} + {0} // 2")),
    "states": (100, lambda count: graph([state([("a", "b") if n % 2 else ("b", "a")]) for n in range(count)])),
    "maps_in_a_row": (100, lambda count: graph([state(list(pairwise(["a", *(f"t{n}" for n in range(count)), "b"])))])),
    "maps_side_by_side": (100, lambda count: graph([state([("a", f"b{n}") for n in range(count)])])),
}


def emit(offlow: str, sdfg: Json) -> tuple[float, int]:
    """Seconds of processor time, and megabytes."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "graph.sdfg"
        file.write_text(json.dumps(sdfg))
        process = subprocess.Popen([offlow, "emit", file, "-o", Path(folder) / "out"], stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("offlow failed")
    return usage.ru_utime, usage.ru_maxrss >> 10


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--offlow", default="target/release/offlow")
    parser.add_argument("kinds", nargs="*", metavar="KIND", help=", ".join(KINDS))
    options = parser.parse_args()
    worst = 0.0
    print(f"{'kind':20}{'size':>6}{'s':>7}{'MB':>6}{'size':>8}{'s':>7}{'MB':>6}{'growth':>8}")
    for kind in options.kinds or KINDS:
        size, make = KINDS[kind]
        (small_s, small_mb), (large_s, large_mb) = (emit(options.offlow, make(count)) for count in (size, 10 * size))
        growth = large_s / max(small_s, LEAST_SECONDS)
        print(f"{kind:20}{size:6}{small_s:7.2f}{small_mb:6}{10 * size:8}{large_s:7.2f}{large_mb:6}{growth:8.1f}")
        worst = max(worst, growth)
    return int(worst > MOST_GROWTH)


if __name__ == "__main__":
    sys.exit(main())
