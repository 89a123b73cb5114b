"""Where each of a kernel's arguments and temporaries lives in the graph."""

import keyword
import math
from typing import Any, NamedTuple

import loopy as lp
import numpy as np
from loopy.kernel.array import FixedStrideArrayDimTag
from loopy.symbolic import WalkMapper, get_dependencies
from pymbolic.primitives import Variable as Name

from .._nest import Variable
from .._pymbolic import Printer, literal, unsupported

_HOMES = {lp.AddressSpace.PRIVATE: "thread", lp.AddressSpace.LOCAL: "block", lp.AddressSpace.GLOBAL: "global"}


class Place(NamedTuple):
    """An array of loopy's, as a variable or a table of the graph."""

    name: str
    #: If it is reached by position: its strides, and the position of its first element.
    flat: tuple[tuple[Any, ...], Any] | None = None


def safe(name: str) -> str:
    """Tasklets are Python, and two leading underscores are reserved."""
    return f"v{name}_" if keyword.iskeyword(name) or name.startswith("__") else name


def _is_plain(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biufc" and dtype.itemsize <= (16 if dtype.kind == "c" else 8)


def components(dtype: np.dtype[Any]) -> tuple[np.dtype[Any], int]:
    """A vector, such as `float4`, gets a last axis: its type of number and its length. A number has the length 0."""
    return (dtype[0], dtype.itemsize // dtype[0].itemsize) if dtype.names else (dtype, 0)


def dtype_of(variable: Any) -> np.dtype[Any]:
    dtype = getattr(variable.dtype, "numpy_dtype", np.dtype(object))
    fields = [(kind, offset % kind.itemsize) for kind, offset, *_ in (dtype.fields or {}).values()]
    if not _is_plain(number := components(dtype)[0]) or any(field != (number, 0) for field in fields):
        help = "an element is a number, or a vector or a structure of numbers of one type"
        raise unsupported(f"the type of `{variable.name}`, {dtype},", help)
    return dtype


def _plain(variable: Any) -> np.dtype[Any]:
    if (dtype := dtype_of(variable)).names:
        raise unsupported(f"the vector `{variable.name}`, which is a value, an initializer or an alias,")
    return dtype


def strides_of(array: Any) -> tuple[Any, ...] | None:
    """In elements. An image is an array in row-major order."""
    if array.dim_tags is None or isinstance(array, lp.ImageArg):
        return None
    return tuple(tag.stride if isinstance(tag, FixedStrideArrayDimTag) else 1 for tag in array.dim_tags)


def _row_major(shape: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


class _Sizes(Printer):
    def map_variable(self, expr: Any, context: Any) -> str:
        return safe(expr.name)

    def number(self, value: Any, context: Any) -> str:
        return literal(int(value))


size_text = _Sizes()


class _LinearSubscripts(WalkMapper):
    def __init__(self) -> None:
        super().__init__()
        self.names: set[str] = set()

    def map_linear_subscript(self, expr: Any) -> None:
        self.names.add(expr.aggregate.name)
        self.rec(expr.index)


class Variables:
    def __init__(self, kernel: Any) -> None:
        self.kernel, self._fresh = kernel, kernel.get_var_name_generator()
        self.symbols: list[tuple[str, str]] = []
        self.variables: list[Variable] = []
        self.tables: list[tuple[str, str, list[str]]] = []
        self.places: dict[str, Place] = {}
        #: An array that is passed starts at its first element, so these arguments are 0.
        self.offsets: set[str] = set()
        #: The arguments of the graph, by their names in the kernel.
        self.arguments = [arg for arg in kernel.args if not getattr(arg, "_separation_info", None)]
        #: Each array that stands for several, with the axes that pick one and the name of each.
        self.separated = {arg.name: arg._separation_info for arg in kernel.args if isinstance(arg, lp.ArrayArg)}
        self.separated = {name: it for name, it in self.separated.items() if it}
        self._add_arguments()
        self._add_temporaries()

    def scalar(self, base: str, dtype: Any) -> str:
        """A new temporary of each thread."""
        self.variables.append(Variable(name := self._fresh(base), "thread", np.dtype(dtype).name, []))
        return name

    def _size(self, array: Any) -> Any:
        """A new symbol, for an extent that only the caller knows."""
        self.symbols.append((name := self._fresh(f"{safe(array.name)}_size"), "int64"))
        return Name(name)

    def _add_arguments(self) -> None:
        linear = _LinearSubscripts()
        for instruction in self.kernel.instructions:
            instruction.with_transformed_expressions(lambda expr: linear(expr) or expr)
        arrays = [arg for arg in self.arguments if not isinstance(arg, lp.ValueArg)]
        for array in arrays:
            self._add_array(array, array.shape is None or array.name in linear.names)
        layouts = [
            it for array in arrays for it in (*(array.shape or ()), *(strides_of(array) or ())) if it is not None
        ]
        layouts += [it for temporary in self.kernel.temporary_variables.values() for it in temporary.shape]
        sizes = self.kernel.all_params() | get_dependencies(tuple(layouts))
        self.arguments = [arg for arg in self.arguments if arg.name not in self.offsets]
        for value in (arg for arg in self.arguments if isinstance(arg, lp.ValueArg)):
            if value.name in sizes or dtype_of(value) in (np.int32, np.int64):
                self.symbols.append((safe(value.name), dtype_of(value).name))
            else:
                self.variables.append(Variable(safe(value.name), "value", _plain(value).name, []))

    def _add_array(self, array: Any, is_flat: bool) -> None:
        if isinstance(array.offset, str | Name):
            self.offsets.add(getattr(array.offset, "name", array.offset))
        start = 0 if isinstance(array.offset, str | Name) else array.offset or 0
        strides, name = strides_of(array), safe(array.name)
        if is_flat or start:
            self.places[array.name] = Place(name, (strides or (1,), start))
            shape, strides = [self._size(array)], None
        else:
            self.places[array.name] = Place(name)
            shape = [self._size(array) if extent is None else extent for extent in array.shape]
        self._add(name, "array", array, shape, strides)

    def _add(self, name: str, kind: str, array: Any, shape: Any, strides: Any) -> None:
        dtype, count = components(dtype_of(array))
        if count:
            shape, strides = [*shape, count], [*(count * by for by in strides or _row_major(tuple(shape))), 1]
        steps = [*map(size_text, strides)] if strides else None
        self.variables.append(Variable(name, kind, dtype.name, [*map(size_text, shape)], steps))

    def _add_temporaries(self) -> None:
        aliases: dict[tuple[str, Any], list[Any]] = {}
        bases = {temporary.base_storage for temporary in self.kernel.temporary_variables.values()}
        for name, temporary in sorted(self.kernel.temporary_variables.items()):
            if temporary.initializer is not None:
                self._add_table(temporary)
            elif temporary.base_storage:
                aliases.setdefault((temporary.base_storage, _plain(temporary)), []).append(temporary)
            elif name not in bases:
                self.places[name] = Place(safe(name))
                self._add(
                    safe(name), _HOMES[temporary.address_space], temporary, temporary.shape, strides_of(temporary)
                )
        for (base, _), group in aliases.items():
            self._add_aliases(base, group)

    def _add_table(self, temporary: Any) -> None:
        if temporary.name in self.kernel.get_written_variables():
            raise unsupported(f"writing to `{temporary.name}`, which has an initializer,")
        values, name = np.asarray(temporary.initializer, _plain(temporary)), safe(temporary.name)
        self.places[temporary.name] = Place(name, (_row_major(values.shape), 0))
        self.tables.append((name, values.dtype.name, [*map(repr, (values * 1).ravel().tolist())]))

    def _add_aliases(self, base: str, group: list[Any]) -> None:
        """Temporaries of one type in one storage share a variable. Those of other types get another."""
        names, kernel = {temporary.name for temporary in group}, self.kernel
        if names & kernel.get_read_variables() and not names & kernel.get_written_variables():
            raise unsupported(f"reading `{min(names)}` from what was written to the storage `{base}` as another type")
        name, ends = self._fresh(safe(base)), []
        for temporary in group:
            strides = strides_of(temporary) or _row_major(temporary.shape)
            start = temporary.offset or 0
            self.places[temporary.name] = Place(name, (strides, start))
            ends.append(size_text(start + 1 + sum((it - 1) * by for it, by in zip(temporary.shape, strides))))
        size = ends[0] if len(ends) == 1 else f"max({', '.join(ends)})"
        self.variables.append(Variable(name, _HOMES[group[0].address_space], dtype_of(group[0]).name, [size]))
