#!/usr/bin/env python3
"""Time the programs of `more_programs.py`, and compare whole arrays with the `cpu` target.

python bench/carry_over.py --save DIR                    needs DaCe; writes the graphs
python bench/carry_over.py --graphs DIR --offlow BIN     needs a GPU
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
from check import BYTES_PER_S, Wrong, compare

GPU = Lock()


def save(folder: Path) -> None:
    from more_programs import PROGRAMS

    folder.mkdir(parents=True, exist_ok=True)
    for name, (program, sizes, least_bytes) in PROGRAMS.items():
        program.to_sdfg().save(str(folder / f"{name}.sdfgz"), compress=True)
        (folder / f"{name}.json").write_text(json.dumps({"sizes": sizes, "bytes": least_bytes}))


def run(offlow: str, graph: Path, sizes: dict[str, int], outputs: Path, *flags: str) -> Any:
    definitions = [word for name, size in sizes.items() for word in ("-D", f"{name}={size}")]
    command = [offlow, "run", str(graph), *definitions, "--outputs", str(outputs), "--json", *flags]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise Wrong(done.stderr.strip()[:200])
    return json.loads(done.stdout)


def measure(offlow: str, graph: Path) -> bool:
    case = json.loads(graph.with_suffix(".json").read_text())
    with tempfile.TemporaryDirectory() as folder:
        got, want = Path(folder) / "got.npz", Path(folder) / "want.npz"
        try:
            run(offlow, graph, case["sizes"], want, "--target", "cpu")
            with GPU:
                report = run(offlow, graph, case["sizes"], got, "--target", "cuda", "--device-args", "--repeat", "5")
            for name, array in np.load(want).items():
                compare(name, np.load(got)[name], array, 1e-8)
        except Wrong as error:
            print(f"FAIL {graph.stem}: {error}", flush=True)
            return False
    ms = statistics.median(report["run_ms"][1:])
    print(
        f"{graph.stem:24}{ms:10.3f}{ms / (1e3 * case['bytes'] / BYTES_PER_S):10.2f}{report['launches']:10}", flush=True
    )
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--save", type=Path)
    parser.add_argument("--graphs", type=Path)
    parser.add_argument("--offlow", default="target/release/offlow")
    parser.add_argument("--only", default="*")
    options = parser.parse_args()
    if options.save:
        save(options.save)
    if not options.graphs:
        return 0
    print(f"{'program':24}{'ms':>10}{'x memory':>10}{'launches':>10}")
    graphs = sorted(options.graphs.glob(f"{options.only}.sdfgz"))
    with ThreadPoolExecutor(4) as pool:
        return 0 if all(list(pool.map(lambda graph: measure(options.offlow, graph), graphs))) else 1


if __name__ == "__main__":
    sys.exit(main())
