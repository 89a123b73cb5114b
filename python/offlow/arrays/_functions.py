"""NumPy's functions, for the arrays of one context."""

from __future__ import annotations

import builtins
import functools
import math
import operator
import string
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np

from .._native import Operation
from . import _elementwise
from ._array import Array
from ._norms import LinearAlgebra

if TYPE_CHECKING:
    from ._context import Context

Method = TypeVar("Method", bound=Callable[..., Array])
Axes = int | Sequence[int] | None
LETTERS = string.ascii_letters
#: Elements that a cumulative sum adds up directly. It then goes on with the totals of such runs.
RUN = 16
#: The most elements of a matrix that is worth keeping in a second layout.
SMALL_MATRIX = 1 << 14
_OPERATORS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "power": operator.pow,
}


def _one_operation(method: Method) -> Method:
    """However many steps it takes, it is one kernel in eager mode and one target for tags."""

    @functools.wraps(method)
    def whole(self: Functions, *args: Any, **kwargs: Any) -> Array:
        return self._context._as_one_operation(lambda: method(self, *args, **kwargs))

    return cast(Method, whole)


def _kind(value: Any) -> Any:
    """A type for NumPy's promotion. Python's numbers have no precision of their own."""
    if isinstance(value, Array):
        return type(value.dtype.type().item()) if value._is_weak else value.dtype
    return type(value) if type(value) in (int, float, complex) else np.asarray(value).dtype


def _common_type(*values: Any) -> np.dtype[Any]:
    return np.result_type(*(kind(0) if isinstance(kind, type) else kind for kind in map(_kind, values)))


def _is_beyond(number: Any, other: Any) -> bool:
    """Whether a Python integer is outside the range of the integers that it meets."""
    dtype = np.dtype(_kind(other))
    return type(number) is int and dtype.kind in "iu" and not np.iinfo(dtype).min <= number <= np.iinfo(dtype).max


def _check_product(left: Array, right: Array) -> None:
    if not left.ndim or not right.ndim or left.shape[-1] != right.shape[-min(2, right.ndim)]:
        raise ValueError(f"arrays of the shapes {left.shape} and {right.shape} have no matrix product")


def _axes(axes: Axes, rank: int) -> list[int]:
    given = range(rank) if axes is None else [operator.index(axis) for axis in np.atleast_1d(axes)]
    for axis in given:
        if not -rank <= axis < rank:
            raise np.exceptions.AxisError(axis, rank)
    if len({axis % rank for axis in given}) != len(given):
        raise ValueError("an axis is given twice")
    return [axis % rank for axis in given]


def _is_row_major(order: str) -> bool:
    """Arrays are kept in row-major order, so that is also what ``"A"`` and ``"K"`` mean."""
    if order.upper() not in ("C", "F", "A", "K"):
        raise ValueError(f"there is no order {order!r}")
    return order.upper() != "F"


def _shape(shape: Any) -> list[int]:
    return [operator.index(extent) for extent in (shape if isinstance(shape, Iterable) else [shape])]


class Functions:
    """`context.np`. Besides these methods it has NumPy's universal functions, such as `sin` and `maximum`."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self.linalg = LinearAlgebra(self)

    def __getattr__(self, name: str) -> Callable[..., Array]:
        name = _elementwise.ALIASES.get(name, name)
        if name not in _elementwise.FORMULAS:
            raise AttributeError(f"array contexts have no function `{name}`")
        return functools.partial(self._universal, getattr(np, name))

    def asarray(self, value: Any, dtype: Any = None) -> Array:
        array = self._context._operand(value, dtype)
        return array if dtype is None else self.astype(array, dtype)

    def _formula(self, formula: str, operands: Sequence[Any], types: Sequence[Any], dtype: Any) -> Array:
        arrays = [self._context._operand(operand, own) for operand, own in zip(operands, types)]
        typed = [(array._operation, np.dtype(own).name) for array, own in zip(arrays, types)]
        return self._context._make(Operation.elementwise(formula, typed, np.dtype(dtype).name), arrays)

    def _universal(self, ufunc: np.ufunc, *operands: Any) -> Any:
        for at, operand in enumerate(operands):
            if isinstance(operand, np.ndarray) and operand.dtype == object:
                # Its elements may be containers, which have operators but take no part in NumPy's functions.
                apply = _OPERATORS.get(ufunc.__name__, ufunc)
                each = (apply(*operands[:at], it, *operands[at + 1 :]) for it in operand.flat)
                return np.fromiter(each, object).reshape(operand.shape)
        if ufunc.__name__ in _elementwise.COMPARISONS:
            for number, other in (operands, operands[::-1]):
                if _is_beyond(number, other):
                    outcome = ufunc(*(it if it is number else np.zeros((), _kind(it)) for it in operands))
                    return self.full(self.asarray(other).shape, outcome)
        kinds = [_kind(operand) for operand in operands]
        *types, dtype = ufunc.resolve_dtypes((*kinds, None))
        formula = _elementwise.formula(ufunc.__name__, types)
        if ufunc is np.power and kinds[1] in (int, float) and not isinstance(operands[1], Array):
            if types[0].kind in "iub" and operands[1] < 0:
                raise ValueError("integers cannot be raised to negative powers")
            if operands[1] in (-2, -1, 0.5, *range(1, 9)):
                formula, operands = f"a ** {operands[1]}", operands[:1]
        result = self._formula(formula, operands, types, dtype)
        result._is_weak = dtype.kind in "ifc" and builtins.all(isinstance(kind, type) for kind in kinds)
        return result

    def where(self, condition: Any, chosen: Any, otherwise: Any) -> Array:
        """What only one arm needs is computed only where that arm is chosen."""
        dtype = _common_type(chosen, otherwise)
        return self._formula("b if a else c", [condition, chosen, otherwise], [bool, dtype, dtype], dtype)

    def astype(self, array: Array, dtype: Any) -> Array:
        return array if array.dtype == dtype and not array._is_weak else self._formula("a", [array], [dtype], dtype)

    def real(self, array: Array) -> Array:
        dtype = np.zeros(0, array.dtype).real.dtype
        return array if dtype == array.dtype else self._formula("real(a)", [array], [array.dtype], dtype)

    def imag(self, array: Array) -> Array:
        dtype = np.zeros(0, array.dtype).real.dtype
        return (
            self.zeros_like(array) if dtype == array.dtype else self._formula("imag(a)", [array], [array.dtype], dtype)
        )

    @_one_operation
    def clip(self, array: Array, low: Any, high: Any) -> Array:
        array = self.asarray(array)
        # A bound that no element can pass need not fit their type.
        if low is not None and not (_is_beyond(low, array) and low < 0):
            array = self.maximum(array, low)
        return array if high is None or (_is_beyond(high, array) and high > 0) else self.minimum(array, high)

    @_one_operation
    def round(self, array: Any, decimals: int = 0) -> Array:
        array = self.asarray(array)
        if array.dtype.kind == "c":
            parts = [self.round(part, decimals) for part in (array.real, array.imag)]
            return self._formula("complex(a, b)", parts, [parts[0].dtype] * 2, array.dtype)
        if array.dtype.kind in "iu" and decimals >= 0:
            return array
        if not decimals:
            return self.rint(array)
        scale = 10.0 ** abs(decimals)
        return self.astype(
            self.rint(array * scale) / scale if decimals > 0 else self.rint(array / scale) * scale, array.dtype
        )

    around = round

    def full(self, shape: Any, value: Any, dtype: Any = None) -> Array:
        return self.broadcast_to(self.asarray(value, dtype), shape)

    def zeros(self, shape: Any, dtype: Any = float) -> Array:
        return self.full(shape, 0, dtype)

    def ones(self, shape: Any, dtype: Any = float) -> Array:
        return self.full(shape, 1, dtype)

    def full_like(self, array: Array, value: Any, dtype: Any = None) -> Array:
        return self.full(array.shape, value, array.dtype if dtype is None else dtype)

    def zeros_like(self, array: Array, dtype: Any = None) -> Array:
        return self.full_like(array, 0, dtype)

    def ones_like(self, array: Array, dtype: Any = None) -> Array:
        return self.full_like(array, 1, dtype)

    def arange(self, *args: Any, **kwargs: Any) -> Array:
        return self._context.from_numpy(np.arange(*args, **kwargs))

    def broadcast_to(self, array: Any, shape: Any) -> Array:
        array = self.asarray(array)
        return self._context._make(array._operation.broadcast(_shape(shape)), [array])

    @_one_operation
    def reshape(self, array: Array, shape: Any, order: str = "C") -> Array:
        extents = _shape(shape)
        if not _is_row_major(order):
            return self.transpose(self.reshape(self.transpose(array), extents[::-1]))
        if extents.count(-1) == 1 and 0 not in extents:
            extents[extents.index(-1)] = array.size // -math.prod(extents)
        result = self._context._make(array._operation.reshape(extents), [array])
        result._range = array._range
        return result

    def ravel(self, array: Array, order: str = "C") -> Array:
        return self.reshape(array, array.size, order)

    def copy(self, array: Any, order: str = "K") -> Array:
        """Arrays never change, so it is the same array."""
        return self.asarray(array)

    def shape(self, array: Array) -> tuple[int, ...]:
        return array.shape

    def ndim(self, array: Array) -> int:
        return array.ndim

    def size(self, array: Array, axis: int | None = None) -> int:
        return array.size if axis is None else array.shape[axis]

    def expand_dims(self, array: Array, axis: int) -> Array:
        (at,) = _axes(axis, array.ndim + 1)
        return self.reshape(array, (*array.shape[:at], 1, *array.shape[at:]))

    def squeeze(self, array: Array, axis: Axes = None) -> Array:
        dropped = [at for at in _axes(axis, array.ndim) if axis is not None or array.shape[at] == 1]
        if builtins.any(array.shape[at] != 1 for at in dropped):
            raise ValueError(f"the axes {axis} cannot be squeezed out of the shape {array.shape}")
        return self.reshape(array, [extent for at, extent in enumerate(array.shape) if at not in dropped])

    @_one_operation
    def _contracted(self, operands: Sequence[tuple[Array, str]], result: str, reduction: str, dtype: Any) -> Array:
        labelled = [(array._operation, letters) for array, letters in operands]
        # A total in half precision would soon stop growing.
        is_reduced = not set(result).issuperset("".join(letters for _, letters in operands))
        wide = np.float32 if dtype == np.float16 and is_reduced else dtype
        operation = Operation.einsum(labelled, result, reduction, np.dtype(wide).name)
        return self.astype(self._context._make(operation, [array for array, _ in operands]), dtype)

    def transpose(self, array: Array, axes: Axes = None) -> Array:
        order = _axes(axes, array.ndim)[:: -1 if axes is None else 1]
        if len(order) != array.ndim:
            raise ValueError(f"the axes {axes} do not match an array with {array.ndim}")
        return self._contracted(
            [(array, LETTERS[: array.ndim])], "".join(LETTERS[at] for at in order), "sum", array.dtype
        )

    def swapaxes(self, array: Array, one: int, other: int) -> Array:
        order = list(range(array.ndim))
        order[one], order[other] = order[other], order[one]
        return self.transpose(array, order)

    def concatenate(self, arrays: Iterable[Any], axis: int = 0) -> Array:
        pieces = [self.asarray(array) for array in arrays]
        if not pieces:
            raise ValueError("there are no arrays to join")
        (along,), dtype = _axes(axis, pieces[0].ndim), _common_type(*pieces)
        return self._context._make(Operation.concatenate([it._operation for it in pieces], along, dtype.name), pieces)

    @_one_operation
    def stack(self, arrays: Iterable[Any], axis: int = 0) -> Array:
        pieces = [self.asarray(array) for array in arrays]
        return self.concatenate([self.expand_dims(piece, axis) for piece in pieces], axis)

    @_one_operation
    def roll(self, array: Array, shift: int, axis: int | None = None) -> Array:
        if axis is None:
            return self.reshape(self.roll(self.ravel(array), shift, 0), array.shape)
        (at,) = _axes(axis, array.ndim)
        before, cut = (slice(None),) * at, -shift % (array.shape[at] or 1)
        return self.concatenate([array[(*before, slice(cut, None))], array[(*before, slice(cut))]], at)

    def _subscripted(self, array: Array, subscript: Any) -> Array:
        parts: list[Any] = []
        for part in subscript if isinstance(subscript, tuple) else (subscript,):
            part = np.asarray(part, None if len(part) else int) if isinstance(part, list | tuple) else part
            part = np.asarray(part) if isinstance(part, bool | np.bool_) else part
            if isinstance(part, Array | np.ndarray) and part.dtype == bool:
                if not part.ndim:
                    raise IndexError("a single truth value cannot be a subscript")
                parts.extend(map(_Mask, np.nonzero(np.asarray(part)), part.shape))
            else:
                parts.append(part)
        gaps = [at for at, part in enumerate(parts) if part is Ellipsis]
        spare = array.ndim - builtins.sum(part is not None and part is not Ellipsis for part in parts)
        if spare < 0 or len(gaps) > 1:
            raise IndexError(f"too many subscripts for an array of the shape {array.shape}")
        at = gaps[0] if gaps else len(parts)
        parts[at : at + 1] = [slice(None)] * spare
        extents, operands = iter(array.shape), [array]
        selectors = [None if part is None else self._selector(part, next(extents), operands) for part in parts]
        if gaps and not spare:
            # An ellipsis parts the index arrays around it, even if it stands for no axis.
            selectors.insert(at, ...)
        return self._context._make(array._operation.select(selectors), operands)

    def _selector(self, part: Any, extent: int, operands: list[Array]) -> Any:
        if isinstance(part, slice):
            chosen = range(extent)[part]
            return chosen.start, chosen.step, len(chosen)
        if isinstance(part, _Mask):
            if part.extent != extent:
                raise IndexError(f"a mask of {part.extent} elements does not fit an axis of {extent}")
            part = part.indices
        if isinstance(part, Array | np.ndarray):
            operands.append(self.asarray(part))
            if part.dtype.kind not in "iu":
                raise IndexError(f"an array of {part.dtype} cannot be a subscript")
            known = operands[-1]._range
        else:
            known = (operator.index(part),) * 2
        for index in known or ():
            if not -extent <= index < extent:
                raise IndexError(f"the index {index} is out of bounds for an axis of {extent} elements")
        if isinstance(part, Array | np.ndarray):
            return operands[-1]._operation, known is not None and known[0] >= 0
        return operator.index(part) % extent

    def einsum(self, subscripts: str, *operands: Any, optimize: Any = False) -> Array:
        arrays = [self.asarray(operand) for operand in operands]
        given, arrow, result = subscripts.replace(" ", "").partition("->")
        if len(given.split(",")) != len(arrays) or set(subscripts) - set(LETTERS + ",.-> "):
            raise ValueError(f"the subscripts {subscripts!r} do not fit {len(arrays)} operands")
        spare = "".join(letter for letter in LETTERS if letter not in subscripts)
        hidden = [array.ndim - len(own) + 3 if "..." in own else 0 for array, own in zip(arrays, given.split(","))]
        labels = [own.replace("...", spare[:count][::-1]) for own, count in zip(given.split(","), hidden)]
        if not arrow:
            result = "..." + "".join(sorted(it for it in given if it in LETTERS and given.count(it) == 1))
        result = result.replace("...", spare[: builtins.max(hidden)][::-1])
        largest = builtins.max(array.size for array in arrays)
        factors = [self._along(result[-1:], array, own, largest) for array, own in zip(arrays, labels)]
        return self._contracted(factors, result, "sum", _common_type(*arrays))

    def _along(self, last: str, array: Array, letters: str, largest: int) -> tuple[Array, str]:
        """Neighbouring threads differ in the result's last axis. A small stored matrix is kept with that axis last too,
        so that they read it from one cache line.
        """
        is_small = array._data is not None and array.size <= builtins.min(SMALL_MATRIX, largest // 4)
        if not is_small or len(letters) != array.ndim or letters[:-1].count(last or "?") != 1 or letters[-1] == last:
            return array, letters
        return self._context._with_axis_last(array, letters.index(last)), letters.replace(last, "") + last

    def matmul(self, left: Any, right: Any) -> Array:
        left, right = self.asarray(left), self.asarray(right)
        _check_product(left, right)
        row, column = "i" * (left.ndim > 1), "j" * (right.ndim > 1)
        return self.einsum(f"...{row}k,...k{column}->...{row}{column}", left, right)

    def dot(self, left: Any, right: Any) -> Array:
        left, right = self.asarray(left), self.asarray(right)
        if not left.ndim or not right.ndim:
            return left * right
        _check_product(left, right)
        stacked = string.ascii_uppercase[: builtins.max(right.ndim - 2, 0)]
        return self.einsum(f"...k,{stacked}kj->...{stacked}j", left, right) if stacked else self.matmul(left, right)

    def outer(self, left: Array, right: Array) -> Array:
        return self.einsum("i,j->ij", self.ravel(left), self.ravel(right))

    @_one_operation
    def vdot(self, left: Any, right: Any) -> Array:
        left, right = self.ravel(self.asarray(left)), self.ravel(self.asarray(right))
        return self.dot(self.conjugate(left) if left.dtype.kind == "c" else left, right)

    @_one_operation
    def array_equal(self, left: Any, right: Any, equal_nan: bool = False) -> Array:
        left, right = self.asarray(left), self.asarray(right)
        if left.shape != right.shape:
            return self.full((), False)
        return self.all((left == right) | (self.isnan(left) & self.isnan(right)) if equal_nan else left == right)

    @_one_operation
    def cumsum(self, array: Array, axis: int | None = None, dtype: Any = None) -> Array:
        array, (at,) = (self.ravel(array), [0]) if axis is None or not array.ndim else (array, _axes(axis, array.ndim))
        array = self.astype(array, np.zeros(1, array.dtype).cumsum(dtype=dtype).dtype)
        return self.swapaxes(self._running_totals(self.swapaxes(array, at, -1)), at, -1) if array.size else array

    def _running_totals(self, array: Array) -> Array:
        """Along the last axis."""
        *outer, count = array.shape
        if count <= RUN:
            terms = self.where(np.tri(count, dtype=bool), array[..., None, :], array.dtype.type(0))
            return self.sum(terms, -1, array.dtype)
        padded = self.concatenate([array, self.zeros((*outer, -count % RUN), array.dtype)], -1)
        runs = self.reshape(padded, (*outer, -1, RUN))
        earlier = self._running_totals(self.sum(runs[..., :-1, :], -1, array.dtype))
        starts = self.concatenate([self.zeros((*outer, 1), array.dtype), earlier], -1)
        return self.reshape(starts[..., None] + self._running_totals(runs), (*outer, -1))[..., :count]

    @_one_operation
    def _reduced(self, reduction: str, array: Array, axis: Axes, dtype: Any, keepdims: bool) -> Array:
        axes, letters = _axes(axis, array.ndim), LETTERS[: array.ndim]
        if reduction in ("min", "max") and builtins.any(array.shape[at] == 0 for at in axes):
            raise ValueError(f"an empty array has no {reduction}")
        if not array.size:
            shape = [1 if at in axes else extent for at, extent in enumerate(array.shape) if keepdims or at not in axes]
            return self.full(shape, reduction in ("product", "and"), dtype)
        if reduction in ("min", "max") and array.dtype.kind == "c":
            # The one extreme element, with zeros in the place of the others.
            order = np.arange(array.size).reshape(array.shape)
            first = self.min(
                self.where(self._is_extreme(reduction, array, axes), order, array.size), axes, keepdims=True
            )
            return self.sum(self.where(first == order, array, 0), axes, keepdims=keepdims)
        kept = "".join(letter for at, letter in enumerate(letters) if at not in axes)
        result = self._contracted([(array, letters)], kept, reduction, dtype)
        if reduction in ("min", "max") and array.dtype.kind == "f":
            result = self.where(self.any(self.isnan(array), axes), math.nan, result)
        return (
            self.reshape(result, [1 if at in axes else it for at, it in enumerate(array.shape)]) if keepdims else result
        )

    def sum(self, array: Array, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
        return self._reduced("sum", array, axis, np.zeros(1, array.dtype).sum(dtype=dtype).dtype, keepdims)

    def prod(self, array: Array, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
        return self._reduced("product", array, axis, np.zeros(1, array.dtype).prod(dtype=dtype).dtype, keepdims)

    def min(self, array: Array, axis: Axes = None, *, keepdims: bool = False) -> Array:
        return self._reduced("and" if array.dtype == bool else "min", array, axis, array.dtype, keepdims)

    def max(self, array: Array, axis: Axes = None, *, keepdims: bool = False) -> Array:
        return self._reduced("or" if array.dtype == bool else "max", array, axis, array.dtype, keepdims)

    amin, amax = min, max

    def any(self, array: Array, axis: Axes = None, *, keepdims: bool = False) -> Array:
        return self._reduced("or", array, axis, bool, keepdims)

    def all(self, array: Array, axis: Axes = None, *, keepdims: bool = False) -> Array:
        return self._reduced("and", array, axis, bool, keepdims)

    @_one_operation
    def mean(self, array: Array, axis: Axes = None, *, keepdims: bool = False) -> Array:
        dtype = np.zeros(1, array.dtype).mean().dtype
        total = self.sum(array, axis, np.promote_types(dtype, np.float32), keepdims=keepdims)
        return self.astype(total / math.prod(array.shape[at] for at in _axes(axis, array.ndim)), dtype)

    def _is_extreme(self, reduction: str, array: Array, axes: Axes) -> Array:
        """Where the least or the greatest elements are along these axes. NaN counts as either."""
        extreme = functools.partial(getattr(self, reduction), axis=axes, keepdims=True)
        if array.dtype.kind != "c":
            return (array == extreme(array)) | self.isnan(array)
        real, imaginary = self.where(self.isnan(array), math.nan, array.real), array.imag
        leads = real == extreme(real)
        among_those = self.where(leads, imaginary, math.inf if reduction == "min" else -math.inf)
        return (leads & (imaginary == extreme(among_those))) | self.isnan(array)

    @_one_operation
    def _position(self, reduction: str, array: Array, axis: int | None) -> Array:
        array, (at,) = (self.ravel(array), [0]) if axis is None else (array, _axes(axis, array.ndim))
        positions = np.arange(array.shape[at]).reshape(-1, *[1] * (array.ndim - at - 1))
        return self.min(self.where(self._is_extreme(reduction, array, at), positions, array.shape[at]), at)

    def argmin(self, array: Array, axis: int | None = None) -> Array:
        return self._position("min", array, axis)

    def argmax(self, array: Array, axis: int | None = None) -> Array:
        return self._position("max", array, axis)


class _Mask:
    """The indices that a mask picks along one of its axes."""

    def __init__(self, indices: np.ndarray[Any, Any], extent: int) -> None:
        self.indices, self.extent = indices, extent
