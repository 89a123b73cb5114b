"""Blurs an image many times, with its rows split over MPI ranks: mpiexec -n 2 python examples/mpi_stencil.py

Each rank gets the GPU that its rank on its machine picks, or the CPU if there is none. The ranks share one cache, so
one of them compiles and the others wait for it.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
from mpi4py import MPI

import offlow

GRAPH = Path(__file__).parent.parent / "fixtures/cases/image_convolution_2d/v2.sdfgz"
ROWS, COLUMNS, STEPS = 120, 90, 20
KERNEL = np.array([[0.05, 0.1, 0.05], [0.15, 0.3, 0.1], [0.05, 0.15, 0.05]])

blur = offlow.compile(GRAPH)


def relax(strip: np.ndarray, world: Any) -> np.ndarray:
    """Blurs this rank's rows. A frame around them holds the neighbours' edge rows, or zeros at the image's border."""
    above = world.rank - 1 if world.rank > 0 else MPI.PROC_NULL
    below = world.rank + 1 if world.rank + 1 < world.size else MPI.PROC_NULL
    framed, blurred = np.pad(strip, 1), np.empty_like(strip)
    for _ in range(STEPS):
        world.Sendrecv(framed[1], dest=above, recvbuf=framed[-1], source=below)
        world.Sendrecv(framed[-2], dest=below, recvbuf=framed[0], source=above)
        blur(framed, KERNEL, blurred)
        framed[1:-1, 1:-1] = blurred
    return blurred


def main() -> None:
    world: Any = MPI.COMM_WORLD
    image = np.random.default_rng(0).random((ROWS, COLUMNS))
    strips = world.gather(relax(np.array_split(image, world.size)[world.rank], world))
    reports = world.gather(blur.report)
    if world.rank == 0:
        for rank, report in enumerate(reports):
            print(
                f"rank {rank} ran on {report['device']}, and {'used the cache' if report['cache_hit'] else 'compiled'}"
            )
        difference = np.abs(np.concatenate(strips) - relax(image, MPI.COMM_SELF)).max()
        print(f"the largest difference from one process is {difference:g}")
        sys.exit(0 if difference < 1e-12 else 1)


if __name__ == "__main__":
    main()
