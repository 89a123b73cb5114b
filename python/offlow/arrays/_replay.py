"""Replays the launches of a small program as one CUDA graph.

A graph holds addresses and numbers, so it serves only calls that repeat them. In a time loop they do repeat, since
CuPy's pool hands the same few blocks round. All the results of a call lie in one block, which keeps that cycle short.
"""

import itertools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from .._errors import Error

#: With larger results, the kernels hide the cost of launching them.
MOST_BYTES = 32 << 20
#: A call is captured if it repeats one of so many before it. Twice as many graphs are kept, so no cycle evicts itself.
REMEMBERED = 128
_ALIGNMENT = 256

Form = tuple[tuple[int, ...], np.dtype[Any]]


def _padded_bytes(form: Form) -> int:
    return -(-math.prod(form[0]) * form[1].itemsize // _ALIGNMENT) * _ALIGNMENT


def is_worth_replaying(outputs: Sequence[Form]) -> bool:
    sizes = [*map(_padded_bytes, outputs)]
    return all(sizes) and 0 < sum(sizes) <= MOST_BYTES


class Replays:
    """Calls `function`, whose results have these shapes and types."""

    def __init__(self, cupy: Any, function: Callable[..., Any], outputs: Sequence[Form]) -> None:
        self._cupy, self._function = cupy, function
        *starts, self._bytes = itertools.accumulate(map(_padded_bytes, outputs), initial=0)
        self._outputs = [(shape or (1,), dtype, start) for (shape, dtype), start in zip(outputs, starts)]
        self._recent: dict[Hashable, None] = {}
        self._graphs: dict[Hashable, Any] = {}
        self._can_be_captured = True
        #: How many calls were replays.
        self.count = 0

    def __call__(self, *inputs: Any) -> list[Any]:
        array, block = self._cupy.ndarray, self._cupy.cuda.alloc(self._bytes)
        outputs = [array(shape, dtype, block + start) for shape, dtype, start in self._outputs]
        key = block.ptr, *[it.data.ptr if type(it) is array else repr(it) for it in inputs]
        graph = self._graphs.get(key)
        if graph is None and key in self._recent and self._can_be_captured:
            graph = self._captured(key, inputs, outputs)
        if graph is None:
            _remember(self._recent, key, None, REMEMBERED)
            self._launch(inputs, outputs)
        else:
            graph.launch()
            self.count += 1
        return outputs

    def _launch(self, inputs: Sequence[Any], outputs: list[Any]) -> None:
        self._function(*inputs, **{f"__return_{at}": output for at, output in enumerate(outputs)})

    def _captured(self, key: Hashable, inputs: Sequence[Any], outputs: list[Any]) -> Any:
        """`None` for a program that needs the host on its way."""
        with self._cupy.cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            try:
                self._launch(inputs, outputs)
            except Error as fault:
                self._can_be_captured = False
                if fault.fault != "unsupported":
                    raise
            finally:
                graph = stream.end_capture()
        if not self._can_be_captured:
            return None
        _remember(self._graphs, key, graph, 2 * REMEMBERED)
        return graph


def _remember(table: dict[Hashable, Any], key: Hashable, value: Any, most: int) -> None:
    table[key] = value
    if len(table) > most:
        table.pop(next(iter(table)), None)
