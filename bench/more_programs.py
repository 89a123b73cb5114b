"""Programs from outside the corpus, a few of each kind, for seeing whether an optimisation carries over.

Each comes with its sizes and with the bytes that it must move at the least. `carry_over.py` runs them.
"""

# DaCe writes shapes as annotations, which are not types, and a tasklet names its connectors by using them.
# ruff: noqa: F821
# mypy: disable-error-code="valid-type, name-defined, index, operator, call-overload, misc"
from collections.abc import Callable
from typing import Any

import dace
import numpy as np

N, M, K, STEPS = (dace.symbol(name, dace.int64) for name in ("N", "M", "K", "STEPS"))
real = dace.float64
PROGRAMS: dict[str, tuple[Any, dict[str, int], float]] = {}


def case(elements: float, **sizes: int) -> Callable[[Any], Any]:
    def register(function: Any) -> Any:
        PROGRAMS[function.__name__] = (dace.program(function), sizes, 8 * elements)
        return function

    return register


@case(100 * 2 * 3e7, N=30_000_000, STEPS=50)
def smoothing_1d(a: real[N], b: real[N]) -> None:
    for _ in range(STEPS):
        b[1:-1] = (a[:-2] + a[1:-1] + a[2:]) * 0.333
        a[1:-1] = (b[:-2] + b[1:-1] + b[2:]) * 0.333


@case(40 * 4 * 2e7, N=4000, M=5000, STEPS=40)
def leapfrog_wave(now: real[N, M], before: real[N, M], speed: real[N, M]) -> None:
    for _ in range(STEPS):
        around = now[:-2, 1:-1] + now[2:, 1:-1] + now[1:-1, :-2] + now[1:-1, 2:] - 4.0 * now[1:-1, 1:-1]
        after = 2.0 * now[1:-1, 1:-1] - before[1:-1, 1:-1] + 0.1 * speed[1:-1, 1:-1] * around
        before[:] = now
        now[1:-1, 1:-1] = after


@case(1500 * 4 * 1e4, N=100, M=100, STEPS=1500)
def periodic_advection(field: real[N, M], wind: real[N, M]) -> None:
    for _ in range(STEPS):
        flux = wind * field
        field[1:-1, 1:-1] -= 0.05 * (flux[1:-1, 1:-1] - flux[1:-1, :-2] + flux[1:-1, 1:-1] - flux[:-2, 1:-1])
        field[0, :] = field[-2, :]
        field[:, 0] = field[:, -2]


@case(1.5e8, N=25000, M=6000)
def both_products(a: real[N, M], p: real[M], r: real[N], q: real[N], s: real[M]) -> None:
    q[:] = a @ p
    s[:] = r @ a


@case(3 * 1e8, N=10000)
def rank_two_update(a: real[N, N], u: real[N], v: real[N], x: real[N], y: real[N], w: real[N]) -> None:
    a += np.multiply.outer(u, v) + np.multiply.outer(v, u)
    x += 0.5 * (y @ a)
    w += 1.5 * (a @ x)


@case(2 * 1.28e8, N=500, M=1000, K=256)
def normalised_channels(x: real[N, M, K], out: real[N, M, K]) -> None:
    squares = np.sum(x * x, axis=2)
    out[:] = x / np.sqrt(squares[:, :, np.newaxis] + 1e-6)


@case(2e8, N=20000, M=10000)
def column_range(table: real[N, M], spread: real[M]) -> None:
    spread[:] = np.max(table, axis=0) - np.min(table, axis=0)


@case(2 * 6e7, N=60_000_000)
def binned_peaks(position: real[N], height: real[N], peaks: real[512]) -> None:
    for i in dace.map[0:N]:
        with dace.tasklet:
            where << position[i]
            value << height[i]
            peak >> peaks(1, lambda a, b: max(a, b))[:]
            peak[int(abs(where) * 400.0) % 512] = value


@case(2 * 4e7, N=40_000_000)
def running_peak(level: real[N], peak: real[N]) -> None:
    peak[0] = level[0]
    for i in range(1, N):
        peak[i] = max(peak[i - 1], level[i])


@case(3 * 6.4e7, N=8000, M=8000)
def recursive_filter(image: real[N, M], across: real[N, M], down: real[N, M]) -> None:
    for j in range(1, M):
        across[:, j] = 0.3 * image[:, j] + 0.7 * across[:, j - 1]
    for i in range(1, N):
        down[i, :] = 0.3 * across[i, :] + 0.7 * down[i - 1, :]


@case(4 * 9e6, N=3000, K=3000)
def symmetric_rank_two_k(a: real[N, K], b: real[N, K], c: real[N, N]) -> None:
    for i in range(N):
        for j in range(i + 1):
            for k in range(K):
                c[i, j] += a[j, k] * b[i, k] + b[j, k] * a[i, k]


@case(3 * 6.25e6, N=2500)
def product_by_hand(a: real[N, N], b: real[N, N], c: real[N, N]) -> None:
    for i, j, k in dace.map[0:N, 0:N, 0:N]:
        c[i, j] += a[i, k] * b[k, j]


@case(2 * 2.25e6, N=1500)
def elimination(a: real[N, N]) -> None:
    for i in dace.map[0:N]:
        a[i, i] += 3000.0
    for k in range(N - 1):
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= np.multiply.outer(a[k + 1 :, k], a[k, k + 1 :])


@case(2 * 2.4e7, N=8000, M=3000)
def gram_schmidt(a: real[N, M], q: real[N, M], r: real[M, M]) -> None:
    for k in range(M):
        r[k, k] = np.sqrt(np.dot(a[:, k], a[:, k]))
        q[:, k] = a[:, k] / r[k, k]
        for j in range(k + 1, M):
            r[k, j] = np.dot(q[:, k], a[:, j])
            a[:, j] -= q[:, k] * r[k, j]


@case(2 * 9e6, N=3000, M=3000)
def edit_distance(cost: real[N, M], table: real[N, M]) -> None:
    for i in range(1, N):
        for j in range(1, M):
            table[i, j] = min(min(table[i - 1, j], table[i, j - 1]) + 1.0, table[i - 1, j - 1] + cost[i, j])


@case(200 * 2.5e5, N=500)
def power_iteration(a: real[N, N], x: real[N]) -> None:
    change = 1.0
    count = 0
    while change >= 0.0 and count < 200:
        y = np.abs(a) @ x
        y /= np.sqrt(np.dot(y, y))
        change = np.max(np.abs(y - x))
        x[:] = y
        count += 1


@case(2 * 1.44e8, N=12000)
def transposed(a: real[N, N], b: real[N, N]) -> None:
    b[:] = 2.0 * np.transpose(a)


@case(3 * 4e7, N=200, M=400, K=500)
def mode_product(x: real[N, M, K], basis: real[K, K]) -> None:
    for r in range(N):
        x[r, :, :] = x[r, :, :] @ basis
