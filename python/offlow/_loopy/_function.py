"""A kernel that is called as loopy's executors are, without the queue and the event."""

import functools
import math
import numbers
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import loopy as lp
import numpy as np
from loopy.preprocess import make_arrays_for_sep_arrays

from .._arrays import Outputs, dtype_name, library_of, new_array
from .._errors import error
from .._graph import Graph
from .._native import Function
from ._sizes import Layout, row_major, solved
from ._translation import translated, with_one_entry
from ._variables import Variables, dtype_of, safe


class Plan:
    """All that the types, layouts and integers of a call decide."""

    def __init__(self, function: Function, variables: Variables, layouts: Any, integers: Any) -> None:
        self.function, self._variables = function, variables
        for name in (name for name in variables.offsets if integers.get(name)):
            raise error("argument", f"the offset `{name}` must be 0", [], None, "pass a view that starts there")
        values, missing = solved(variables.arguments, layouts, integers)
        known = {argument.name: argument for argument in variables.arguments}
        self._integers = {safe(name): value for name, value in values.items() if name in known}
        self._flat = {name for name in known if name in variables.places and variables.places[name].flat}
        #: The type and the layout of each output that the call must make.
        self.missing = {name: (dtype_of(known[name]), layout) for name, layout in missing.items()}
        #: In loopy's order.
        self.outputs = [name for name, argument in known.items() if argument.is_output]

    def zeros(self, name: str, others: Iterable[Any]) -> Any:
        """A missing output. It is on the GPU if one of the other arrays is."""
        dtype, (shape, strides) = self.missing[name]
        if dtype.names:
            return np.zeros(shape, dtype, "C" if strides == row_major(shape).strides else "F")
        on_gpu = next((it for it in others if hasattr(it, "__cuda_array_interface__")), None)
        library, gpu = (None, None) if on_gpu is None else (library_of(on_gpu.__class__), on_gpu.__dlpack_device__()[1])
        array = new_array(library, gpu, dtype.name, list(shape), list(strides), 0)
        if on_gpu is not None:
            array[...] = 0
        return array

    def run(self, given: Mapping[str, Any]) -> None:
        """Every array must be there."""
        passed = {
            safe(name): self._passed(name, it) for name, it in given.items() if name not in self._variables.offsets
        }
        self.function(**{**passed, **self._integers})

    def _passed(self, name: str, value: Any) -> Any:
        value = _flattened(name, value) if name in self._flat else value
        if isinstance(value, np.ndarray) and value.dtype.names:
            return value[..., None].view(value.dtype[0])
        return value.reshape(1) if name in self._variables.places and not value.shape else value


class LoopyFunction:
    """Takes arguments by name, and returns the outputs in loopy's order. It compiles once for each set of types."""

    def __init__(self, source: Any, build: Callable[[Graph], Function]) -> None:
        self._unit = with_one_entry(source)
        self._kernel = make_arrays_for_sep_arrays(self._unit.default_entrypoint)
        self._separated = {arg.name: it for arg in self._kernel.args if (it := getattr(arg, "_separation_info", None))}
        self._typed = functools.cache(functools.partial(self._compiled, build))
        self._plan = functools.lru_cache(256)(self._planned)
        #: The function that took the last call, with its `report` and `explanation`.
        self.function: Function | None = None

    def __call__(self, **given: Any) -> Any:
        arguments = self._arguments(given)
        plan = self.plan({name: self._form(name, value) for name, value in arguments.items()})
        self.function = plan.function
        for name in plan.missing:
            arguments[name] = plan.zeros(name, arguments.values())
        plan.run(arguments)
        if self._kernel.options.return_dict:
            return {name: arguments[name] for name in plan.outputs}
        return Outputs.of({name: arguments[name] for name in plan.outputs})

    def plan(self, forms: Mapping[str, tuple[Any, Layout | int | None]]) -> Plan:
        """For arguments of these types, each with its layout if it is an array, or its value if it is an integer."""
        return self._plan(tuple(forms.items()))

    def takes_value(self, name: str) -> bool:
        return isinstance(self._kernel.arg_dict.get(name), lp.ValueArg | None)

    def _arguments(self, given: Mapping[str, Any]) -> dict[str, Any]:
        arguments = {name: value for name, value in given.items() if value is not None}
        for name in self._separated.keys() & arguments.keys():
            whole = arguments.pop(name)
            for position, part in self._separated[name].subarray_names.items():
                arguments[part] = whole[position[0] if len(position) == 1 else position]
        as_they_are = {name for name, it in arguments.items() if self.takes_value(name) or library_of(it.__class__)}
        return {name: value if name in as_they_are else np.asarray(value) for name, value in arguments.items()}

    def _form(self, name: str, value: Any) -> tuple[Any, Layout | int | None]:
        if not self.takes_value(name):
            return value.dtype if isinstance(value, np.ndarray) else dtype_name(value), _layout(value)
        return value_form(value)

    def _planned(self, forms: tuple[tuple[str, tuple[str, Any]], ...]) -> Plan:
        wholes = {part: name for name, it in self._separated.items() for part in it.subarray_names.values()}
        declared = self._kernel.arg_dict
        dtypes = {
            wholes.get(name, name): it for name, (it, _) in forms if name in declared and not declared[name].dtype
        }
        function, variables = self._typed(tuple(sorted(dtypes.items())))
        for name in (name for name, _ in forms if name not in variables.kernel.arg_dict):
            message = f"`{self._kernel.name}` has no argument `{name}`"
            raise error("argument", message, [], None, f"it takes {', '.join(declared)}")
        layouts, integers = ({name: it for name, (_, it) in forms if isinstance(it, kind)} for kind in (Layout, int))
        return Plan(function, variables, layouts, integers)

    def _compiled(self, build: Callable[[Graph], Function], dtypes: Any) -> tuple[Function, Variables]:
        graph, variables = translated(self._unit, {name: np.dtype(dtype) for name, dtype in dtypes})
        return build(Graph(graph)), variables

    def __repr__(self) -> str:
        return f"<offlow function of the loopy kernel {self._kernel.name}({', '.join(self._kernel.arg_dict)})>"


def value_form(value: Any) -> tuple[str, int | None]:
    """As in a kernel's text, a Python integer is an `int32` if it fits."""
    dtype = "int32" if type(value) is int and abs(value) < 2**31 else dtype_name(value)
    return dtype, int(value) if isinstance(value, numbers.Integral) else None


def _layout(array: Any) -> Layout:
    if hasattr(array, "stride"):
        return Layout(tuple(array.shape), tuple(array.stride()))
    if hasattr(array, "strides"):
        return Layout(array.shape, tuple(stride // array.dtype.itemsize for stride in array.strides))
    return row_major(array.shape)


def _flattened(name: str, array: Any) -> Any:
    """A view of its elements in the order of their addresses."""
    shape, strides = _layout(array)
    order = sorted(range(len(shape)), key=lambda axis: -strides[axis])
    dense = row_major([shape[axis] for axis in order])
    if math.prod(shape) and any(shape[axis] > 1 and strides[axis] != by for axis, by in zip(order, dense.strides)):
        raise error("argument", f"`{name}` has gaps, but the kernel reaches it by position", [], None, "pass a copy")
    return (array.permute(order) if hasattr(array, "permute") else array.transpose(order)).reshape(-1)
