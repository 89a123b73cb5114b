"""Loop kernels, written as text and transformed step by step. Each transformation returns a new kernel.

>>> kernel = make_kernel("{[i]: 0 <= i < n}", "y[i] = 2 * x[i]")
>>> kernel = split_iname(kernel, "i", 128, outer_tag="g.0", inner_tag="l.0")
>>> (y,) = kernel(x=numpy.arange(1000.0))
"""

import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from . import _native
from ._analysis import Code
from ._arrays import Outputs, dtype_name
from ._compile import compile
from ._errors import error
from ._graph import Graph

__all__ = [
    "Argument",
    "Code",
    "GlobalArg",
    "Kernel",
    "Launch",
    "Outputs",
    "ValueArg",
    "add_and_infer_dtypes",
    "add_dtypes",
    "add_prefetch",
    "assume",
    "fix_parameters",
    "generate_code_v2",
    "get_one_linearized_kernel",
    "get_one_scheduled_kernel",
    "infer_unknown_types",
    "make_kernel",
    "preprocess_kernel",
    "prioritize_loops",
    "split_iname",
    "tag_inames",
]

#: One piece of text, or several.
Texts = str | Iterable[str]


class Argument(NamedTuple):
    name: str
    dtype: np.dtype[Any] | None
    #: Formulas in the parameters. `None` for a number that is passed by value.
    shape: tuple[str, ...] | None
    is_input: bool
    is_output: bool


class Launch(NamedTuple):
    """Sizes along x, y and z, as far as the tags go. With no tags there is one thread."""

    grid: tuple[str, ...]
    block: tuple[int, ...]


class Kernel:
    """`make_kernel` makes one. Printing it shows its arguments, domain, tags and schedule."""

    def __init__(self, native: _native.Kernel) -> None:
        self._native = native
        self.name = native.name()
        #: By name, in sorted order.
        self.arguments = {
            name: Argument(name, np.dtype(dtype) if dtype else None, None if shape is None else tuple(shape), *uses)
            for name, dtype, shape, *uses in native.arguments()
        }
        #: The tag of each iname.
        self.inames = dict(native.inames())
        #: The function that took the last call, with its `report`.
        self.function: Any = None
        self._compiled: dict[Any, tuple[Kernel, Any]] = {}

    @property
    def launches(self) -> list[Launch]:
        """One, and another for each `... gbarrier`."""
        return [Launch(tuple(grid), tuple(block)) for grid, block in self._native.grids()]

    def to_graph(self) -> Graph:
        return Graph(self._native.to_graph())

    def __call__(self, target: str = "auto", /, **given: Any) -> Outputs:
        """Runs on NumPy, CuPy or PyTorch arrays, which supply the types that it lacks. It compiles once for each set.

        Parameters are solved from shapes. Outputs are written in place; those left out start as zeros.
        `target` may also be a keyword, unless the kernel has an argument of that name.
        """
        if "target" not in self.arguments:
            target = given.pop("target", target)
        for name in given.keys() - self.arguments.keys():
            raise error(
                "argument", f"`{self.name}` has no argument `{name}`", [], None, f"it takes {', '.join(self.arguments)}"
            )
        given = {name: _laid_out(self.arguments[name], value) for name, value in given.items()}
        types = {name: dtype_name(value) for name, value in given.items() if self.arguments[name].dtype is None}
        key = (target, *sorted(types.items()))
        if key not in self._compiled:
            typed = get_one_scheduled_kernel(add_dtypes(self, types))
            self._compiled[key] = typed, compile(typed.to_graph(), target)
        typed, function = self._compiled[key]
        self.function = function

        arrays = {name: value for name, value in given.items() if self.arguments[name].shape is not None}
        integers = {name: int(value) for name, value in given.items() if isinstance(value, numbers.Integral)}
        for name, shape in typed._native.missing_outputs({name: it.shape for name, it in arrays.items()}, integers):
            arrays[name] = _zeros(shape, typed.arguments[name].dtype, arrays.values())
        function(**{**given, **{name: it if it.shape else it.reshape(1) for name, it in arrays.items()}})
        return Outputs.of({name: arrays[name] for name, argument in self.arguments.items() if argument.is_output})

    def __str__(self) -> str:
        return self._native.text()

    def __repr__(self) -> str:
        return f"<offlow.kernels.Kernel {self.name}({', '.join(self.arguments)})>"


def _laid_out(argument: Argument, value: Any) -> Any:
    """What is only read may be a list, or a NumPy array in any layout."""
    is_numpy = isinstance(value, np.ndarray) or not hasattr(value, "__dlpack__")
    if argument.shape is None or (hasattr(value, "__dlpack__") and (argument.is_output or not is_numpy)):
        return value
    return np.asarray(value, order="C")


def _zeros(shape: Sequence[int], dtype: Any, others: Iterable[Any]) -> Any:
    """On the GPU, if another of the arrays is."""
    for other in others:
        if getattr(other, "is_cuda", False):
            import torch

            return other.new_zeros(shape, dtype=getattr(torch, dtype.name))
        if type(other).__module__.startswith("cupy"):
            import cupy

            return cupy.zeros(shape, dtype)
    return np.zeros(shape, dtype)


def _joined(texts: Texts, separator: str) -> str:
    return texts if isinstance(texts, str) else separator.join(texts)


def GlobalArg(name: str, dtype: Any = None, shape: str | int | Sequence[str | int] | None = None) -> str:
    """The declaration of an array, for `make_kernel`. What is `None` is inferred."""
    extents = [shape] if isinstance(shape, str | int) else shape
    return ValueArg(name, dtype) + ("" if extents is None else f"[{', '.join(map(str, extents))}]")


def ValueArg(name: str, dtype: Any = None) -> str:
    """The declaration of a number, for `make_kernel`."""
    return f"{name}: {'auto' if dtype is None else np.dtype(dtype).name}"


def make_kernel(
    domain: Texts,
    instructions: Texts,
    arguments: str | Iterable[Any] = (),
    *,
    name: str = "kernel",
    assumptions: str = "",
) -> Kernel:
    """Parses a kernel, and infers its arguments and their shapes.

    :param arguments: declarations such as ``"x: float64[m]"``, for what cannot be inferred. The rest is, with or
        without a closing ``...``.
    """
    declared = [arguments] if isinstance(arguments, str) else [it for it in arguments if it not in (..., "...")]
    texts = (_joined(part, "\n") for part in (domain, instructions, declared))
    return Kernel(_native.Kernel(name, next(texts), next(texts), next(texts), assumptions))


def add_dtypes(kernel: Kernel, dtypes: Mapping[str, Any]) -> Kernel:
    """A key may list several names, as in ``{"a, b": numpy.float32}``."""
    return Kernel(kernel._native.add_dtypes([(names, np.dtype(dtype).name) for names, dtype in dtypes.items()]))


def infer_unknown_types(kernel: Kernel, expect_completion: bool = True) -> Kernel:
    """An input with no type is always an error."""
    return Kernel(kernel._native.infer_unknown_types())


def add_and_infer_dtypes(kernel: Kernel, dtypes: Mapping[str, Any]) -> Kernel:
    return infer_unknown_types(add_dtypes(kernel, dtypes))


def split_iname(
    kernel: Kernel,
    iname: str,
    inner_length: int,
    *,
    outer_tag: str | None = None,
    inner_tag: str | None = None,
    slabs: tuple[int, int] = (0, 0),
) -> Kernel:
    """``i`` becomes ``i_inner + inner_length * i_outer``.

    :param slabs: how many tiles at the start and at the end get code of their own. The rest then need no guard there.
    """
    return Kernel(kernel._native.split_iname(iname, inner_length, (outer_tag or "for", inner_tag or "for"), slabs))


def tag_inames(kernel: Kernel, tags: str | Mapping[str, str | None] | Iterable[tuple[str, str | None]]) -> Kernel:
    """``g.N`` is a block's index, ``l.N`` a thread's, and ``unr`` unrolls. Text is like ``"i: g.0, j: l.0"``."""
    text = tags if isinstance(tags, str) else ",".join(f"{name}:{tag or 'for'}" for name, tag in dict(tags).items())
    return Kernel(kernel._native.tag_inames(text))


def prioritize_loops(kernel: Kernel, inames: Texts) -> Kernel:
    """The preferred nesting of serial loops, outermost first."""
    return Kernel(kernel._native.prioritize_loops(_joined(inames, ",")))


def add_prefetch(kernel: Kernel, array: str, sweep_inames: Texts = (), *, default_tag: str = "l.auto") -> Kernel:
    """Copies the box of `array` that the inames sweep into ``ARRAY_fetch``. Tag the inames first."""
    if default_tag != "l.auto":
        raise error("option", f"a prefetch cannot have the tag `{default_tag}`", [], None, "only `l.auto` is known")
    return Kernel(kernel._native.add_prefetch(array, _joined(sweep_inames, ",")))


def fix_parameters(kernel: Kernel, /, **values: int) -> Kernel:
    return Kernel(kernel._native.fix_parameters(values))


def assume(kernel: Kernel, assumptions: str) -> Kernel:
    """A promise such as ``"n mod 128 = 0 and n >= 1"``. It removes guards, and is not checked."""
    return Kernel(kernel._native.assume(assumptions))


def preprocess_kernel(kernel: Kernel) -> Kernel:
    """Infers types, and lowers reductions to loops."""
    return Kernel(kernel._native.preprocess())


def get_one_scheduled_kernel(kernel: Kernel) -> Kernel:
    """Nests the loops, orders the instructions and adds barriers. A race is refused."""
    return Kernel(kernel._native.scheduled())


def get_one_linearized_kernel(kernel: Kernel, callables_table: Any = None) -> Kernel:
    """`get_one_scheduled_kernel`, by its name in today's loopy. There are no callables to look up."""
    return get_one_scheduled_kernel(kernel)


def generate_code_v2(kernel: Kernel, target: str = "cuda") -> Code:
    """The kernel is preprocessed and scheduled if it has not been. `target` is ``"cuda"`` or ``"cpu"``."""
    return kernel.to_graph().code(target)
