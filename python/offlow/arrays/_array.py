"""The handle to an array, computed or not."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .._native import Operation
from ._tags import Tags

if TYPE_CHECKING:
    from ._context import Context


class Axis(NamedTuple):
    """The tags of an axis, as pytools would show them."""

    tags: frozenset[Any]

    def tags_of_type(self, kind: type) -> frozenset[Any]:
        return frozenset(tag for tag in self.tags if isinstance(tag, kind))


def _method(name: str, reflected: bool = False) -> Callable[..., Any]:
    def method(self: Array, *args: Any, **kwargs: Any) -> Any:
        return getattr(self.context.np, name)(*((*args, self) if reflected else (self, *args)), **kwargs)

    return method


def _operator(name: str, reflected: bool = False) -> Callable[[Any, Any], Any]:
    method, known = _method(name, reflected), int | float | complex | np.generic | np.ndarray | list | tuple
    return lambda self, other: method(self, other) if isinstance(other, Array | known) else NotImplemented


class Array:
    """An array of a context. Its values never change."""

    def __init__(self, context: Context, operation: Operation, operands: tuple[Array, ...] = ()) -> None:
        self.context = context
        self.shape = tuple(operation.shape)
        self.dtype = np.dtype(operation.dtype)
        self.tags: Tags = ()
        self.axis_tags: tuple[Tags, ...] = ((),) * len(self.shape)
        self._operation, self._operands = operation, operands
        #: Its memory, or its number, once it has one.
        self._data: Any = None
        self._was_launched = False
        #: It stands for a Python number, and so takes the precision of what it meets.
        self._is_weak = False
        #: It is passed by value.
        self._is_number = False
        #: It is one step of a larger operation, and so never has a kernel of its own in eager mode.
        self._is_part = False
        #: It depends on the arguments of a function that is being compiled.
        self._is_traced: bool = any(operand._is_traced for operand in operands)
        #: For an axis: the memory that was copied, and the copy with that axis last. Tagged copies share it.
        self._layouts: dict[int, tuple[Any, Any]] = {}
        #: The least and the greatest of integers that came from NumPy.
        self._range: tuple[int, int] | None = None

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def axes(self) -> tuple[Axis, ...]:
        return tuple(Axis(frozenset(tags)) for tags in self.axis_tags)

    def tags_of_type(self, kind: type) -> frozenset[Any]:
        return frozenset(tag for tag in self.tags if isinstance(tag, kind))

    def _with_new_tags(self, tags: Any) -> Array:
        """The name is pytools'. meshmode calls it when it unpickles an array."""
        return self.context._with_tags(lambda _, new: new, tuple(tags), None, self)

    def _emptied(self) -> Array:
        """A model for `_filled`, which keeps nothing else alive."""
        model = Array(self.context, Operation.input(list(self.shape), self.dtype.name))
        model.axis_tags, model._was_launched = self.axis_tags, True
        return model

    def _filled(self, data: Any) -> Array:
        """An input like this one that holds `data`. It takes a fraction of the time of making one anew."""
        array = object.__new__(Array)
        array.__dict__ = {**self.__dict__, "_data": data}
        return array

    def reshape(self, *shape: Any, order: str = "C") -> Array:
        return self.context.np.reshape(self, shape[0] if len(shape) == 1 else shape, order)

    def transpose(self, *axes: Any) -> Array:
        return self.context.np.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def item(self) -> Any:
        return self.context.to_numpy(self).item()

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("an array with no axes has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Array]:
        return (self[at] for at in range(len(self)))

    def __setitem__(self, subscript: Any, value: Any) -> None:
        raise TypeError("a context's arrays cannot be changed: use `where` or `concatenate` to make a new one")

    def __bool__(self) -> bool:
        return bool(self.context.to_numpy(self))

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __repr__(self) -> str:
        return f"<offlow.arrays.Array {self.dtype}{list(self.shape)}{', pending' if self._data is None else ''}>"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        return np.asarray(self.context.to_numpy(self), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        function = getattr(self.context.np, ufunc.__name__, None)
        return function(*inputs) if function and method == "__call__" and not kwargs else NotImplemented

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        spaces = {"numpy": self.context.np, "numpy.linalg": self.context.np.linalg}
        own = getattr(spaces.get(function.__module__), function.__name__, None)
        return own(*args, **kwargs) if own else NotImplemented

    T, real, imag = property(_method("transpose")), property(_method("real")), property(_method("imag"))
    sum, prod, mean, min, max = map(_method, ["sum", "prod", "mean", "min", "max"])
    any, all, argmin, argmax, dot = map(_method, ["any", "all", "argmin", "argmax", "dot"])
    astype, ravel, squeeze, conj, clip = map(_method, ["astype", "ravel", "squeeze", "conjugate", "clip"])
    copy, flatten, conjugate, cumsum, round = map(_method, ["copy", "ravel", "conjugate", "cumsum", "round"])
    __getitem__ = _method("_subscripted")
    __neg__, __pos__, __abs__, __invert__ = map(_method, ["negative", "positive", "absolute", "invert"])
    __lt__, __le__, __gt__, __ge__ = map(_operator, ["less", "less_equal", "greater", "greater_equal"])
    __eq__, __ne__ = map(_operator, ["equal", "not_equal"])
    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _operator("floor_divide", True)
    __mod__, __rmod__ = _operator("remainder"), _operator("remainder", True)
    __pow__, __rpow__ = _operator("power"), _operator("power", True)
    __matmul__, __rmatmul__ = _operator("matmul"), _operator("matmul", True)
    __and__ = __rand__ = _operator("bitwise_and")
    __or__ = __ror__ = _operator("bitwise_or")
    __xor__ = __rxor__ = _operator("bitwise_xor")
    __lshift__, __rlshift__ = _operator("left_shift"), _operator("left_shift", True)
    __rshift__, __rrshift__ = _operator("right_shift"), _operator("right_shift", True)
