"""The two contexts. They differ only in when work is launched."""

from __future__ import annotations

import contextlib
import copy
import functools
import importlib.util
import os
import threading
import warnings
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from .._analysis import Record
from .._graph import Graph
from .._native import Operation
from . import _containers, _tags
from ._array import Array
from ._compiled import Call, Watchful
from ._functions import Functions
from ._program import Hook, Program, Trace
from ._replay import Form

#: Programs that a context keeps loaded. Those that it drops are still in the cache on disk.
MOST_PROGRAMS = 1024


class _Scope(threading.local):
    """What one thread is in the middle of."""

    #: The tags of the `tagged` blocks around it.
    tags: _tags.Tags = ()
    #: How many functions deep it is in one operation.
    depth = 0
    #: The calls so far of the function that it is tracing.
    calls: list[Call] | None = None


class Context:
    """What `EagerContext` and `LazyContext` share. Its methods also take containers of arrays.

    :param target: ``"cuda"``, ``"cpu"``, or ``"auto"`` for the GPU if there is one. Arrays stay on the GPU if CuPy is
        installed; without it they are copied for each program.
    :param transform: called with each new `Kernel`, whose name and block size it may change.
    :param strict: a tag that comes too late is an error, and not a warning.
    """

    _is_eager = False

    def __init__(self, target: str = "auto", *, transform: Hook | None = None, strict: bool = False) -> None:
        #: NumPy's functions. They are also methods of the context itself.
        self.np = Functions(self)
        #: The `Program` that ran last.
        self.last_program: Program | None = None
        self._transform, self._strict = transform, strict
        self._programs: dict[Hashable, Program] = {}
        self._pending: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()
        self._fates: dict[Hashable, str] = {}
        #: The programs whose tags are in `_fates`.
        self._reported: weakref.WeakSet[Program] = weakref.WeakSet()
        self._scope = _Scope()
        self._locks: dict[int, threading.RLock] = {}
        self.target = _resolved(target)
        has_cupy = self.target == "cuda" and importlib.util.find_spec("cupy")
        self._memory: Any = importlib.import_module("cupy") if has_cupy else np

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "np":
            raise AttributeError(name)
        return getattr(self.np, name)

    def from_numpy(self, array: Any) -> Any:
        """Copies, so the original may change afterwards."""
        leaves = _containers.leaves(array)
        is_whole = not isinstance(array, np.ndarray) and not any(isinstance(leaf, np.ndarray) for leaf in leaves)
        return self._uploaded(array) if is_whole else _containers.mapped(self._uploaded, array)

    def to_numpy(self, array: Any) -> Any:
        def read(it: Any) -> Any:
            if not isinstance(it, Array):
                return it
            return (it._data.get() if hasattr(it._data, "get") else np.array(it._data, it.dtype)).reshape(it.shape)

        return _containers.mapped(read, self.freeze(array))

    def freeze(self, array: Any) -> Any:
        """Computes it now; in lazy mode, all the arrays of a container with one program."""
        arrays = self._arrays(array)
        for group in [[it] for it in arrays] if self._is_eager else [arrays]:
            self._launch(group)
        return array

    def thaw(self, array: Any) -> Any:
        """A frozen array of any context, as one of this."""
        return _containers.mapped(lambda it: self._operand(it) if isinstance(it, Array) else it, array)

    def sync(self) -> None:
        """Launches what eager mode still holds back, and waits for the GPU."""
        with self._turn():
            self.freeze(list(self._pending.values()))
        if self._memory is not np:
            self._memory.cuda.get_current_stream().synchronize()

    def tag(self, tags: Any, array: Any) -> Any:
        """Adds one tag or several. What is computed from the array does not inherit them."""
        return _containers.mapped(functools.partial(self._tagged, _tags.listed(tags), None), array)

    def tag_axis(self, axis: int, tags: Any, array: Any) -> Any:
        """Results inherit an axis's tags wherever that axis passes into them whole."""
        return _containers.mapped(functools.partial(self._tagged, _tags.listed(tags), axis), array)

    @contextlib.contextmanager
    def tagged(self, tags: Any) -> Iterator[None]:
        """Tags every operation in the block."""
        outer, self._scope.tags = self._scope.tags, _tags.added(self._scope.tags, self._noted(_tags.listed(tags)))
        try:
            yield
        finally:
            self._scope.tags = outer

    def tag_report(self) -> dict[Hashable, str]:
        """For each tag so far, ``"applied"``, ``"unused"``, or ``"late"`` if it ever was."""
        return dict(self._fates)

    def compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """In lazy mode, the whole function becomes one program for each form of its arguments.

        Arrays and floats are its inputs. Any other argument is compiled in, as is all that it uses from outside, and it is
        traced again when one of those changes. In eager mode it is left as it is.
        """
        return function if self._is_eager else functools.wraps(function)(Watchful(self, function))

    def to_graph(self, array: Any) -> Graph:
        """The graph that would compute it. Nothing runs."""
        with self._turn():
            return self._program(Trace(_containers.leaves(array))).graph.copy()

    def analyze(self, array: Any, **options: Any) -> Record:
        """`Graph.analyze` of what is left to compute, with exact counts."""
        with self._turn():
            trace = Trace(_containers.leaves(array))
            inputs = {f"input{number}": it._data for number, it in enumerate(trace.inputs)}
            return self._program(trace).graph.analyze(inputs=inputs, **options)

    def _turn(self) -> threading.RLock:
        """A launch changes arrays that another thread may be tracing. A forked child gets a lock of its own."""
        return self._locks.setdefault(os.getpid(), threading.RLock())

    def _arrays(self, containers: Any) -> list[Array]:
        """Other leaves are passed over, unless that would leave an array out."""
        leaves = _containers.leaves(containers)
        for leaf in (it for it in leaves if not isinstance(it, Array | Context) and _containers.hides(Array, it)):
            known = "tuples, lists, dictionaries, dataclasses and arrays of objects"
            raise TypeError(f"the arrays in a {type(leaf).__name__} cannot be reached: containers are {known}")
        return [leaf for leaf in leaves if isinstance(leaf, Array)]

    def _as_result(self, array: Array) -> Array:
        """What is returned as it came in is copied, since a program's results are its own."""
        return self.np.reshape(array, array.shape) if array._operation.is_input else array

    def _call(
        self, run: Callable[[Sequence[Any]], Sequence[Any]], operands: Sequence[Array], results: Sequence[Form]
    ) -> list[Array]:
        """The results of work that is no array expression. It runs at once, unless it is being traced."""
        arrays = [Array(self, Operation.input(list(shape), dtype.name)) for shape, dtype in results]
        if self._scope.calls is not None and any(operand._is_traced for operand in operands):
            self._scope.calls.append(Call(run, operands, arrays))
            for array in arrays:
                array._is_traced = True
            return arrays
        memory = run([operand._data for operand in self.freeze(operands)])
        return [array._filled(data) for array, data in zip(arrays, memory)]

    def _holding(self, data: Any, shape: Sequence[int]) -> Array:
        array = Array(self, Operation.input(list(shape), data.dtype.name))
        array._data = data
        return array

    def _uploaded(self, value: Any) -> Array:
        host = np.asarray(value)
        data = self._memory.array(host, host.dtype.newbyteorder("="), order="C", ndmin=1)
        array = self._holding(data, host.shape)
        array._range = (int(host.min()), int(host.max())) if host.dtype.kind in "iu" and host.size else None
        return array

    def _with_axis_last(self, array: Array, axis: int) -> Array:
        """A stored array in another layout. It is made once, so that equal products stay equal."""
        if axis not in array._layouts or array._layouts[axis][0] is not array._data:
            data = self._memory.ascontiguousarray(self._memory.moveaxis(array._data, axis, -1))
            array._layouts[axis] = array._data, data
        moved = self._holding(data := array._layouts[axis][1], data.shape)
        moved.axis_tags = *array.axis_tags[:axis], *array.axis_tags[axis + 1 :], array.axis_tags[axis]
        return moved

    def _operand(self, value: Any, dtype: Any = None) -> Array:
        if isinstance(value, Array):
            return value if value.context is self else self._uploaded(value)
        if not np.isscalar(value):
            return self._uploaded(value)
        number = np.array(value, dtype)[()]
        name, kind = number.dtype.name, number.dtype.kind
        # Eager mode passes numbers by value, so that a new one needs no new code.
        if not self._is_eager and kind != "c" and (np.isfinite(number) if kind == "f" else abs(int(number)) < 2**63):
            return Array(
                self, Operation.fraction(float(number), name) if kind == "f" else Operation.integer(int(number), name)
            )
        array = Array(self, Operation.value(name))
        array._data, array._is_number = number.item(), True
        return array

    def _make(self, operation: Operation, operands: Sequence[Array]) -> Array:
        for operand in operands if self._is_eager else ():
            if not operand._is_part:
                self._launch([operand])
        array = Array(self, operation, tuple(operands))
        if any(tags for operand in operands for tags in operand.axis_tags):
            axes = list(array.axis_tags)
            for source, own, axis in operation.kept_axes():
                axes[axis] = _tags.added(
                    axes[axis], [it for it in operands[source].axis_tags[own] if not _tags.rival(axes[axis], it)]
                )
            array.axis_tags = tuple(axes)
        array._is_part = True
        return array if self._scope.depth else self._finished(array)

    def _as_one_operation(self, make: Callable[[], Array]) -> Array:
        self._scope.depth += 1
        try:
            array = make()
        finally:
            self._scope.depth -= 1
        return self._finished(array) if array._is_part and not self._scope.depth else array

    def _finished(self, array: Array) -> Array:
        array._is_part, array.tags = False, self._scope.tags
        if self._is_eager:
            with self._turn():
                self._pending[id(array)] = array
        return array

    def _noted(self, tags: _tags.Tags) -> _tags.Tags:
        for tag in tags:
            self._fates.setdefault(tag, "unused")
        return tags

    def _tagged(self, tags: _tags.Tags, axis: int | None, array: Array) -> Array:
        if not isinstance(array, Array):
            raise TypeError(f"only a context's arrays can be tagged, and not a {type(array).__name__}")
        self._noted(tags)
        if array._was_launched and not all(isinstance(tag, _tags.Stored) for tag in tags):
            self._fates.update(dict.fromkeys(tags, "late"))
            message = f"{', '.join(map(repr, tags))} came too late: the array's kernel has already run"
            if self._strict:
                raise _tags.LateTagWarning(message)
            warnings.warn(message, _tags.LateTagWarning, stacklevel=4)
        return self._with_tags(_tags.added, tags, axis, array)

    def _retagged(self, tags: _tags.Tags, axis: int | None, array: Array) -> Array:
        """For other libraries, which tag stored arrays too, and do not expect tags to be inherited."""
        return self._with_tags(_tags.replaced, self._noted(tags), axis, array) if tags else array

    def _with_tags(
        self, join: Callable[[_tags.Tags, _tags.Tags], _tags.Tags], tags: _tags.Tags, axis: int | None, array: Array
    ) -> Array:
        # In eager mode it is the one pending kernel that is edited.
        array = array if id(array) in self._pending else copy.copy(array)
        if axis is None:
            array.tags = join(array.tags, tags)
        else:
            axes = list(array.axis_tags)
            axes[axis] = join(axes[axis], tags)
            array.axis_tags = tuple(axes)
        return array

    def _program(self, trace: Trace) -> Program:
        key = trace.key()
        program = self._programs.pop(key, None) or Program(trace, self._transform, self.target)
        self._programs[key] = program
        if len(self._programs) > MOST_PROGRAMS:
            del self._programs[next(iter(self._programs))]
        return program

    def _run(self, program: Program, inputs: Sequence[Any], is_repeated: bool = False) -> list[Any]:
        if program not in self._reported:
            self._reported.add(program)
            self._fates.update({tag: "applied" for tag in program.applied if self._fates.get(tag) == "unused"})
        self.last_program = program
        return program._run(inputs, self._memory, is_repeated)

    def _launch(self, arrays: Sequence[Array]) -> None:
        if any(array._data is None for array in arrays):
            with self._turn():
                self._compute([array for array in arrays if array._data is None])

    def _compute(self, arrays: Sequence[Array]) -> None:
        if any(array._is_traced for array in arrays):
            raise TypeError("an array cannot be read while its function is being compiled: use `where` for choices")
        filled = [array for array in arrays if array.size]
        outputs = []
        if filled:
            trace = Trace(filled)
            outputs = self._run(self._program(trace), [array._data for array in trace.inputs])
        empty = [(array, self._memory.empty(array.shape, array.dtype)) for array in arrays if not array.size]
        for array, data in [*zip(filled, outputs), *empty]:
            operation = Operation.input(list(array.shape), array.dtype.name)
            array._operation, array._operands, array._was_launched, array._data = operation, (), True, data
            self._pending.pop(id(array), None)


class EagerContext(Context):
    """One kernel for each operation, launched one step late so that tags still reach it.

    An operation checks its shapes and types at once. It launches when its result is used or read, or on `sync`.
    """

    _is_eager = True


class LazyContext(Context):
    """Operations are gathered until a result is read or frozen, and then run as one program."""


@functools.cache
def _resolved(target: str) -> str:
    """What ``"auto"`` means here. A target that cannot be had raises."""
    from .. import _native
    from .._compile import compile

    return compile(Graph(_native.Program().to_graph("empty", [], {})), target).target
