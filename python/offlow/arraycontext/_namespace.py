"""`actx.np`: the functions of `offlow.arrays`, spread over containers."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from arraycontext import (
    NotAnArrayContainerError,
    rec_map_reduce_array_container,
    rec_multimap_array_container,
    rec_multimap_reduce_array_container,
    serialize_container,
)
from arraycontext.fake_numpy import BaseFakeNumpyNamespace

from ..arrays import Array, Context


class Namespace(BaseFakeNumpyNamespace):
    _array_context: Any

    @property
    def _arrays(self) -> Context:
        return self._array_context.arrays

    def _on_leaves(self, name: str, **options: Any) -> Callable[..., Any]:
        """Numbers alone are left to NumPy."""
        own = getattr(self._arrays.np, name)

        def apply(*leaves: Any) -> Any:
            is_ours = any(isinstance(leaf, Array | np.ndarray) for leaf in leaves)
            return (own if is_ours else getattr(np, name))(*leaves, **options)

        return apply

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_") or not hasattr(self._arrays.np, name):
            raise AttributeError(f"array contexts have no function `{name}`")
        return lambda *args, **options: rec_multimap_array_container(self._on_leaves(name, **options), *args)

    def zeros(self, shape: Any, dtype: Any) -> Array:
        return self._arrays.np.zeros(shape, dtype)

    def ones(self, shape: Any, dtype: Any) -> Array:
        return self._arrays.np.ones(shape, dtype)

    def _full_like_array(self, ary: Array, fill_value: Any) -> Array:
        return self._arrays.np.full_like(ary, fill_value)

    def arange(self, *args: Any, **kwargs: Any) -> Array:
        return self._arrays.np.arange(*args, **kwargs)

    def linspace(self, *args: Any, **kwargs: Any) -> Any:
        made = np.linspace(*args, **kwargs)
        upload = self._arrays.from_numpy
        return (upload(made[0]), made[1]) if isinstance(made, tuple) else upload(made)

    def conj(self, x: Any, /) -> Any:
        return rec_multimap_array_container(self._on_leaves("conjugate"), x)

    def _joined(self, name: str, arrays: Sequence[Any], axis: int) -> Any:
        join = getattr(self._arrays.np, name)
        return rec_multimap_array_container(lambda *leaves: join(leaves, axis), *arrays)

    def stack(self, arrays: Sequence[Any], /, axis: int = 0) -> Any:
        return self._joined("stack", arrays, axis)

    def concatenate(self, arrays: Sequence[Any], /, axis: int = 0) -> Any:
        return self._joined("concatenate", arrays, axis)

    def _folded(self, name: str) -> Callable[[Sequence[Any]], Any]:
        return functools.partial(functools.reduce, self._on_leaves(name))

    def sum(self, a: Any, /, axis: Any = None, dtype: Any = None) -> Any:
        return rec_map_reduce_array_container(sum, self._on_leaves("sum", axis=axis, dtype=dtype), a)

    def min(self, a: Any, /, axis: Any = None) -> Any:
        return rec_map_reduce_array_container(self._folded("minimum"), self._on_leaves("min", axis=axis), a)

    def max(self, a: Any, /, axis: Any = None) -> Any:
        return rec_map_reduce_array_container(self._folded("maximum"), self._on_leaves("max", axis=axis), a)

    amin, amax = min, max

    def any(self, a: Any, /) -> Any:
        return rec_map_reduce_array_container(self._folded("logical_or"), self._on_leaves("any"), a)

    def all(self, a: Any, /) -> Any:
        return rec_map_reduce_array_container(self._folded("logical_and"), self._on_leaves("all"), a)

    def vdot(self, a: Any, b: Any, /) -> Any:
        return rec_multimap_reduce_array_container(sum, self._on_leaves("vdot"), a, b)

    def array_equal(self, a: Any, b: Any, /) -> Any:
        known = functools.partial(self._arrays.np.full, ())
        if type(a) is not type(b):
            return known(False)
        try:
            left, right = dict(serialize_container(a)), dict(serialize_container(b))
        except NotAnArrayContainerError:
            return self._on_leaves("array_equal")(a, b)
        if list(left) != list(right):
            return known(False)
        return self._folded("logical_and")([*map(self.array_equal, left.values(), right.values())] or [known(True)])
