"""The DaCe programs that `gpu_interop.py` runs. With DaCe installed, this file saves their graphs beside itself."""

import gzip
import json
from pathlib import Path

import dace
import numpy as np

N, K = (dace.symbol(name, dace.int64) for name in "NK")


@dace.program
def axpy(a: dace.float64, x: dace.float64[N], y: dace.float64[N]):
    y[:] = a * x + y


@dace.program
def algebra(
    x: dace.float64[N, K],
    b: dace.float64[N, 3],
    signal: dace.complex128[N],
    factor: dace.float64[N, N],
    solution: dace.float64[N, 3],
    spectrum: dace.complex128[N],
):
    gram = x @ x.T
    factor[:] = np.linalg.cholesky(gram)
    solution[:] = np.linalg.solve(gram, b)
    spectrum[:] = np.fft.fft(signal)


if __name__ == "__main__":
    for program in (axpy, algebra):
        sdfg = program.to_sdfg()
        sdfg.name = program.f.__name__
        folder = Path(__file__).resolve().parent
        text = json.dumps(sdfg.to_json()).replace(f"{folder}/", "")
        (folder / f"{sdfg.name}.sdfgz").write_bytes(gzip.compress(text.encode(), mtime=0))
