"""Six loop kernels, each with its transformations, inputs and NumPy reference.

python examples/loop_kernels.py [TARGET]
"""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from offlow import kernels as lp


class Example(NamedTuple):
    kernel: lp.Kernel
    inputs: dict[str, Any]
    expected: dict[str, Any]


def tiled(kernel: lp.Kernel, size: int, *inames: str) -> lp.Kernel:
    """Lays each iname over the blocks and threads of one axis, x first."""
    for axis, iname in enumerate(inames):
        kernel = lp.split_iname(kernel, iname, size, outer_tag=f"g.{axis}", inner_tag=f"l.{axis}")
    return kernel


def values(dtype: Any, *shape: int) -> np.ndarray[Any, Any]:
    return np.random.default_rng(sum(shape)).uniform(-2, 2, shape).astype(dtype)


def shifted_copy(n: int = 300) -> Example:
    kernel = lp.make_kernel("{ [i,k]: 0<=i<n and 0<=k<3 }", "c[k,i] = a[k, i + 1]\nout[k,i] = c[k,i]")
    a = values(np.float32, 3, n + 1)
    return Example(tiled(kernel, 128, "i"), {"a": a}, {"c": a[:, 1:], "out": a[:, 1:]})


def matrix_product(n: int = 37, m: int = 50, l: int = 21) -> Example:
    kernel = lp.make_kernel("{[i,j,k]: 0<=i<n and 0<=j<m and 0<=k<l}", "c[i,j] = sum(k, a[i,k]*b[k,j])")
    a, b = values(np.float32, n, l), values(np.float64, l, m)
    return Example(tiled(kernel, 16, "j", "i"), {"a": a, "b": b}, {"c": a @ b})


def triangle(n: int = 70) -> Example:
    kernel = lp.make_kernel("{[i,j]: 0<=i<n and 0<=j<=i}", "y[i] = sum(j, t[i,j]*x[j])")
    t, x = values(np.float64, n, n), values(np.float64, n)
    return Example(tiled(kernel, 32, "i"), {"t": t, "x": x}, {"y": np.tril(t) @ x})


def stencil(n: int = 34, m: int = 49) -> Example:
    kernel = lp.make_kernel(
        "{[i,j]: 1<=i<n-1 and 1<=j<m-1}", "r[i,j] = u[i-1,j] + u[i+1,j] + u[i,j-1] + u[i,j+1] - 4*u[i,j]"
    )
    u, r = values(np.float32, n, m), np.zeros((n - 1, m - 1), np.float32)
    r[1:, 1:] = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1]
    return Example(tiled(kernel, 16, "j", "i"), {"u": u}, {"r": r})


def transpose(n: int = 37, m: int = 50) -> Example:
    kernel = tiled(lp.make_kernel("{[i,j]: 0<=i<n and 0<=j<m}", "b[j,i] = a[i,j]"), 16, "i", "j")
    a = values(np.float32, n, m)
    return Example(lp.add_prefetch(kernel, "a", "i_inner, j_inner"), {"a": a}, {"b": a.T})


def guarded(n: int = 100) -> Example:
    instructions = """
        <> s = 2*x[i] + w[i] {id=first}
        y[i] = s*s {id=second, dep=first}
        if s > 1
            y[i] = y[i] + sqrt(s) {dep=second}
        end
    """
    x, w = values(np.float32, n), values(np.int32, n)
    s = 2 * x + w.astype(np.float32)
    y = s * s + np.where(s > 1, np.sqrt(np.abs(s)), 0)
    return Example(lp.make_kernel("{[i]: 0<=i<n}", instructions), {"x": x, "w": w}, {"y": y})


EXAMPLES: list[Callable[[], Example]] = [shifted_copy, matrix_product, triangle, stencil, transpose, guarded]


def check(example: Example, target: str) -> None:
    outputs = example.kernel(target, **example.inputs)
    for name, expected in example.expected.items():
        tolerance = 100 * float(np.finfo(expected.dtype).eps)
        np.testing.assert_allclose(outputs[name], expected, rtol=tolerance, atol=tolerance, strict=True)


if __name__ == "__main__":
    for make in EXAMPLES:
        example = make()
        check(example, sys.argv[1] if len(sys.argv) > 1 else "auto")
        typed = lp.add_dtypes(example.kernel, {name: array.dtype for name, array in example.inputs.items()})
        print(lp.get_one_scheduled_kernel(typed), end="\n\n")
