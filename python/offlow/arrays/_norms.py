"""`context.np.linalg`."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from ._array import Array

if TYPE_CHECKING:
    from ._functions import Axes, Functions


class LinearAlgebra:
    def __init__(self, functions: Functions) -> None:
        self._np = functions

    def norm(self, x: Any, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Array:
        """NumPy's, apart from the norms of matrices that need singular values."""
        return self._np._context._as_one_operation(lambda: self._norm(self._np.asarray(x), ord, axis, keepdims))

    def _norm(self, array: Array, order: Any, axis: Axes, keepdims: bool) -> Array:
        xp, axes = self._np, tuple(range(array.ndim) if axis is None else np.atleast_1d(axis))
        sizes = abs(array if array.dtype.kind in "fc" else array.astype(float))
        if len(axes) not in (1, 2) and not (order is None and axis is None):
            raise ValueError(f"a norm of the order {order} is of a vector or of a matrix, and not of {len(axes)} axes")
        if order is None or order == (2 if len(axes) == 1 else "fro"):
            return xp.sqrt(xp.sum(sizes * sizes, axes, keepdims=keepdims))
        if len(axes) == 2 and order in (1, -1, math.inf, -math.inf):
            sizes = xp.sum(sizes, axes[abs(order) != 1], keepdims=True)
        elif len(axes) == 2 or isinstance(order, str):
            raise ValueError(f"array contexts have no norm of the order {order!r} over {len(axes)} axes")
        elif order == 0:
            return xp.sum(sizes != 0, axes, sizes.dtype, keepdims=keepdims)
        elif not math.isinf(order):
            return xp.sum(sizes**order, axes, keepdims=keepdims) ** (1 / order)
        return (xp.max if order > 0 else xp.min)(sizes, axes, keepdims=keepdims)
