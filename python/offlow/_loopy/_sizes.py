"""What the arrays of a call say about a kernel's integer arguments, and about the arrays that were left out."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import loopy as lp
from loopy.symbolic import get_dependencies
from pymbolic import evaluate

from .._errors import error
from ._variables import strides_of


class Layout(NamedTuple):
    shape: tuple[int, ...]
    #: In elements.
    strides: tuple[int, ...]


def row_major(shape: Sequence[int]) -> Layout:
    strides = [1]
    for extent in reversed(shape):
        strides.insert(0, strides[0] * extent)
    return Layout(tuple(shape), tuple(strides[1:]))


def _solve(equations: list[tuple[Any, int]], values: dict[str, int]) -> None:
    """Adds each name that is the one unknown of an equation, and enters it linearly."""
    while True:
        for formula, size in equations:
            if len(unknown := get_dependencies(formula) - values.keys()) == 1:
                (name,) = unknown
                at_zero, at_one = (evaluate(formula, {**values, name: value}) for value in (0, 1))
                guess = (size - at_zero) // (at_one - at_zero) if at_one != at_zero else None
                if guess is not None and evaluate(formula, {**values, name: guess}) == size:
                    values[name] = int(guess)
                    break
        else:
            return


def solved(
    arguments: Sequence[Any], given: Mapping[str, Layout], integers: Mapping[str, int]
) -> tuple[dict[str, int], dict[str, Layout]]:
    """The values of integer arguments, and the layouts of the outputs that are not `given`."""
    arrays, values = [it for it in arguments if not isinstance(it, lp.ValueArg)], dict(integers)
    extents, strides, idle = (list[tuple[Any, int]]() for _ in range(3))
    for array in (it for it in arrays if it.name in given):
        layout = given[array.name]
        if array.shape is not None and len(array.shape) != len(layout.shape) and (array.shape or layout.shape != (1,)):
            message = f"`{array.name}` has {len(layout.shape)} axes, but the kernel expects {len(array.shape)}"
            raise error("argument", message, [], None, None)
        extents += [pair for pair in zip(array.shape or (), layout.shape) if pair[0] is not None]
        for formula, stride, extent in zip(strides_of(array) or (), layout.strides, layout.shape):
            # The stride of an axis with one element says nothing, so it only settles what nothing else does.
            (strides if extent > 1 and all(layout.shape) else idle).append((formula, stride))
    _solve(extents + strides, values)
    _solve(idle, values)
    missing = {array.name: _layout(array, values) for array in arrays if array.name not in given}
    return values, missing


def _layout(array: Any, values: dict[str, int]) -> Layout:
    if array.is_input or not array.is_output:
        raise error("argument", f"the array `{array.name}` is missing", [], None, None)
    if array.shape is None or None in array.shape or get_dependencies(array.shape) - values.keys():
        message = f"the arguments do not settle the shape of `{array.name}`"
        raise error("argument", message, [], None, "pass the array, or the parameters of its shape")
    dense = row_major([max(int(evaluate(extent, values)), 0) for extent in array.shape])
    formulas = strides_of(array) or dense.strides
    _solve(list(zip(formulas, dense.strides)), values)
    return Layout(dense.shape, tuple(int(evaluate(formula, values)) for formula in formulas))
