"""From arrays that are not yet computed to a graph that computes them. Both kinds of context come this way."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import _native
from .._compile import compile
from .._graph import Graph
from ._array import Array
from ._replay import Replays, is_worth_replaying
from ._tags import AxisRole, BlockSize, Inlined, Named, NameHint, Stored, Tags, meaning


@dataclass
class Kernel:
    """One kernel, as a context's `transform` hook sees it. The hook may change `name` and `block_size`."""

    name: str | None
    block_size: int | None
    shape: tuple[int, ...]
    #: Those of its result, and then those of the arrays that it computes on the way.
    tags: Tags
    axis_tags: tuple[Tags, ...]


Hook = Callable[[Kernel], Kernel | None]


class Trace:
    """The arrays that some results need, each after its operands."""

    def __init__(self, results: Sequence[Array]) -> None:
        self.arrays: list[Array] = []
        self.positions: dict[int, int] = {}
        # Tagged copies of one input are one argument.
        inputs: dict[Hashable, int] = {}
        stack = [(result, False) for result in reversed(results)]
        while stack:
            array, is_ready = stack.pop()
            if is_ready:
                at = len(self.arrays)
                self.positions[id(array)] = inputs.setdefault(_source(array), at) if array._operation.is_input else at
                self.arrays += [array] * (self.positions[id(array)] == at)
            elif id(array) not in self.positions:
                stack.append((array, True))
                stack.extend((operand, False) for operand in reversed(array._operands))
        self.results = tuple(self.positions[id(result)] for result in results)
        self.inputs = [array for array in self.arrays if array._operation.is_input]

    def operands(self, array: Array) -> tuple[int, ...]:
        return tuple(self.positions[id(operand)] for operand in array._operands)

    def key(self) -> Hashable:
        """All that the code depends on."""
        return self.results, *((it._operation, self.operands(it), it.tags, it.axis_tags) for it in self.arrays)


def _source(array: Array) -> Hashable:
    return id(array._operation if array._data is None or array._is_number else array._data)


def _first(kind: Any, tags: Tags) -> Any:
    return next((it for it in map(meaning, tags) if isinstance(it, kind)), None)


def _settings(array: Array) -> dict[str, Any]:
    storage = _first(Stored | Inlined, array.tags)
    on_axes = [f"axis {axis}: {tag!r}" for axis, tags in enumerate(array.axis_tags) for tag in tags]
    return {
        "name": getattr(_first(Named, array.tags), "name", None),
        "block_size": getattr(_first(BlockSize, array.tags), "threads", None),
        "stored": None if storage is None else isinstance(storage, Stored),
        "roles": [getattr(_first(AxisRole, tags), "role", None) for tags in array.axis_tags],
        "labels": [*map(repr, array.tags), *on_axes],
    }


class Program:
    """The graph of some arrays. It is compiled at its first run."""

    def __init__(self, trace: Trace, hook: Hook | None, target: str, arguments: Sequence[str] = ()) -> None:
        native, arrays = _native.Program(list(arguments)), {}
        numbers: list[int] = []
        for array in trace.arrays:
            numbers.append(
                native.push(array._operation, [numbers[at] for at in trace.operands(array)], _settings(array))
            )
            arrays[numbers[-1]] = array
        outputs = {number: at for at, number in enumerate(dict.fromkeys(numbers[at] for at in trace.results))}
        self._returned = [outputs[numbers[at]] for at in trace.results]
        #: In the order that they run. The back end may still fuse neighbours.
        self.kernels: list[Kernel] = []
        #: The tags that shaped the code, or that the hook saw.
        self.applied: set[Hashable] = set()
        retagged = {}
        for number, members in native.kernels(list(outputs)):
            array, settings = arrays[number], _settings(arrays[number])
            inner = [tag for member in members if member != number for tag in arrays[member].tags]
            tags = tuple(dict.fromkeys([*array.tags, *inner]))
            name = settings["name"] or getattr(_first(NameHint, tags), "name", None)
            kernel = Kernel(name, settings["block_size"], array.shape, tags, array.axis_tags)
            seen = [*tags, *(tag for tags in array.axis_tags for tag in tags)]
            self.applied.update(tag for tag in array.tags if isinstance(meaning(tag), Named | BlockSize | Stored))
            self.applied.update(tag for tag in tags if meaning(tag) == NameHint(name or ""))
            self.applied.update(tag for tag in inner if isinstance(meaning(tag), Inlined))
            self.applied.update(
                it
                for it in seen
                if isinstance(meaning(it), AxisRole) or (hook and not isinstance(meaning(it), Inlined))
            )
            self.kernels.append(kernel := (hook and hook(kernel)) or kernel)
            labels = [*settings["labels"], *map(repr, tags[len(array.tags) :])]
            retagged[number] = {**settings, "name": kernel.name, "block_size": kernel.block_size, "labels": labels}
        #: Its arguments are `input0`, `input1` and so on, unless they were given names.
        self.graph = Graph(native.to_graph("arrays", list(outputs), retagged))
        self._target = target
        self._function: Any = None
        self._outputs = [(arrays[number].shape, arrays[number].dtype) for number in outputs]
        self._replays: Replays | None = None

    @property
    def report(self) -> dict[str, Any] | None:
        """The launches and copies of the last run."""
        return self._function and self._function.report

    @property
    def replays(self) -> int:
        """How many of its runs were replays of a CUDA graph."""
        return self._replays.count if self._replays else 0

    def results(self, outputs: Sequence[Any]) -> list[Any]:
        """From the outputs of its graph, in which equal results are one."""
        return [outputs[at] for at in self._returned]

    def _run(self, inputs: Sequence[Any], memory: Any, is_repeated: bool) -> list[Any]:
        """`memory` is NumPy or CuPy."""
        if self._function is None:
            self._function = compile(self.graph, self._target)
            is_worth_it = memory is not np and is_worth_replaying(self._outputs)
            self._replays = Replays(memory, self._function, self._outputs) if is_worth_it else None
        if is_repeated and self._replays:
            return self.results(self._replays(*inputs))
        return self.results([*map(memory.asarray, self._function(*inputs) or ())])
