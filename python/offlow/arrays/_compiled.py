"""Functions of arrays, traced once for each form of their arguments."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .._native import Operation
from .._surroundings import Snapshot, Surroundings
from . import _containers
from ._array import Array
from ._program import Trace

if TYPE_CHECKING:
    from ._context import Context

#: Takes the values so far, and gives new ones.
Stage = Callable[[list[Any]], Sequence[Any]]


class Call(NamedTuple):
    """Work that is no array expression, such as a loopy kernel. The programs of a trace run before and after it."""

    #: From the memory of the operands to that of the results.
    run: Callable[[Sequence[Any]], Sequence[Any]]
    operands: Sequence[Array]
    results: Sequence[Array]


class Compiled:
    """Arrays and `numbers` are inputs. Other arguments are compiled in."""

    numbers: tuple[type, ...] = float, np.floating

    def __init__(self, context: Context, function: Callable[..., Any]) -> None:
        self._context, self._function = context, function
        self._traces: dict[Hashable, Traced] = {}

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        context = self._context
        leaves: list[Any] = []
        values: list[Any] = []
        constants: list[Any] = []
        forms: list[Any] = []
        outline = _containers.outline((args, kwargs) if kwargs else args, leaves)
        for at, leaf in enumerate(leaves):
            if isinstance(leaf, Array | np.ndarray):
                leaf = leaves[at] = context._operand(leaf)
                if leaf._is_traced:
                    return self._function(*args, **kwargs)
                forms.append((leaf.shape, leaf.dtype, leaf.axis_tags, leaf._is_number, leaf._is_weak))
                values.append(leaf._data)
            else:
                forms.append(type(leaf))
                (values if self._is_input(leaf) else constants).append(leaf)
        if any(value is None for value in values):
            context.freeze([leaf for leaf in leaves if isinstance(leaf, Array)])
            return self._again(leaves, args, kwargs)
        traces, described = self._known(constants)
        form = outline, described, context._scope.tags, *forms
        if (traced := traces.get(form)) is None:
            traced = traces[form] = self._traced(leaves, args, kwargs)
        return traced(values)

    def _is_input(self, leaf: Any) -> bool:
        return isinstance(leaf, (Array, *self.numbers)) and not isinstance(leaf, bool)

    def _again(self, leaves: list[Any], args: Any, kwargs: Any) -> Any:
        args, kwargs = _refilled(leaves, (args, kwargs))
        return self(*args, **kwargs)

    def _known(self, constants: list[Any]) -> tuple[dict[Hashable, Traced], Hashable]:
        """The traces that still hold, and what tells these constants from others."""
        return self._traces, tuple(constants)

    def _traced(self, leaves: list[Any], args: Any, kwargs: Any) -> Traced:
        standins = {at: self._stand_in(leaf) for at, leaf in enumerate(leaves) if self._is_input(leaf)}
        args, kwargs = _refilled([standins.get(at, leaf) for at, leaf in enumerate(leaves)], (args, kwargs))
        scope, calls = self._context._scope, list[Call]()
        outer, scope.calls = scope.calls, calls
        try:
            returned = self._function(*args, **kwargs)
        finally:
            scope.calls = outer
        return Traced(self._context, list(standins.values()), calls, returned)

    def _stand_in(self, leaf: Any) -> Array:
        if isinstance(leaf, Array):
            name = leaf.dtype.name
            array = Array(
                self._context, Operation.value(name) if leaf._is_number else Operation.input([*leaf.shape], name)
            )
            array.axis_tags, array._is_weak, array._is_number = leaf.axis_tags, leaf._is_weak, leaf._is_number
        else:
            array = Array(self._context, Operation.value(np.asarray(leaf).dtype.name))
            array._is_weak, array._is_number = not isinstance(leaf, np.generic), True
        array._is_traced = True
        return array


class Watchful(Compiled):
    """It is also traced again when something changes that the function uses from outside."""

    def __init__(self, context: Context, function: Callable[..., Any]) -> None:
        super().__init__(context, function)
        self._surroundings = Surroundings(copies_arrays=True)
        self._snapshot: Snapshot | None = None

    def _known(self, constants: list[Any]) -> tuple[dict[Hashable, Traced], Hashable]:
        now, before = self._surroundings.snapshot([self._function]), self._snapshot
        if now is not before:
            self._snapshot, self._traces = now, self._traces if before and now.key == before.key else {}
        return self._traces, self._surroundings.describe(constants) if constants else ()

    def _traced(self, leaves: list[Any], args: Any, kwargs: Any) -> Traced:
        traced = super()._traced(leaves, args, kwargs)
        # What tracing itself changes, such as a log, is no reason to trace again.
        self._snapshot = self._surroundings.snapshot([self._function])
        return traced


def _refilled(leaves: list[Any], containers: Any) -> Any:
    remaining = iter(leaves)
    return _containers.mapped(lambda _: next(remaining), containers)


class Traced:
    """One trace, ready to run."""

    def __init__(self, context: Context, inputs: list[Array], calls: list[Call], returned: Any) -> None:
        self._context = context
        # A tagged copy of an array shares its operation, so that is what tells them apart.
        self._standins = [*inputs, *(result for call in calls for result in call.results)]
        self._positions = {id(array._operation): at for at, array in enumerate(self._standins)}
        self._stages = [self._call(call) for call in calls]
        self._last = self._program(context._arrays(returned))
        self._returned = _containers.mapped(lambda it: it._emptied() if isinstance(it, Array) else it, returned)

    def __call__(self, values: list[Any]) -> Any:
        for stage in self._stages:
            values += stage(values)
        outputs = iter(self._last(values))
        return _containers.mapped(lambda it: it._filled(next(outputs)) if type(it) is Array else it, self._returned)

    def _source(self, array: Array) -> tuple[int | None, Any]:
        """The position of an input among the values, or else its own data."""
        if array._is_traced and id(array._operation) not in self._positions:
            raise TypeError("a compiled function uses an argument of the function around it: pass that to it")
        return self._positions.get(id(array._operation)), array._data

    def _program(self, arrays: Sequence[Array]) -> Stage:
        context = self._context
        with context._turn():
            trace = Trace([*map(context._as_result, arrays)])
            program = context._program(trace)
        sources = [*map(self._source, trace.inputs)]
        return lambda values: context._run(program, [own if at is None else values[at] for at, own in sources], True)

    def _call(self, call: Call) -> Stage:
        computed = [it for it in call.operands if not it._operation.is_input]
        compute = self._program(computed) if computed else lambda values: []
        sources = [self._source(it) if it._operation.is_input else None for it in call.operands]

        def stage(values: list[Any]) -> Sequence[Any]:
            new = iter(compute(values))
            return call.run([next(new) if it is None else it[1] if it[0] is None else values[it[0]] for it in sources])

        return stage
