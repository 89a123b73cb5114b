"""The two calls that take the place of DaCe's own."""

import inspect
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any

from ._graph import Source, load, offload_options
from ._native import Function


def compile(
    source: Source, target: str = "auto", *, constants: Mapping[str, int] | None = None, **options: Any
) -> "Function | TracedFunction":
    """Makes a callable of a path, a graph, a `dace.SDFG` or a `@dace.program`.

    It is called as DaCe's would be: arguments go by position or by name, symbols are solved from shapes, arrays are
    changed in place, and results are returned. CuPy and PyTorch arrays are used where they are, on the current stream.
    Code is made at the first call, when sizes and devices are known.

    :param target: ``"cuda"``, ``"cpu"``, or ``"auto"`` for the GPU if there is one.
    :param constants: values of symbols, to be compiled in.
    :param options: those of `Graph.offload`.
    """
    offload = offload_options(**options)

    def build(graph: Source) -> Function:
        return load(graph)._native.compile(target, offload, dict(constants or {}))

    if not hasattr(source, "__sdfg_closure__") or not hasattr(source, "to_sdfg"):
        return build(source)
    traced = TracedFunction(source, build)
    return traced.plain() or traced


class TracedFunction:
    """A `@dace.program` that has defaults, uses arrays from outside, or takes its types from its arguments."""

    def __init__(self, program: Any, build: Callable[[Source], Function]) -> None:
        import dace

        self._program, self._build = program, build
        parameters = inspect.signature(program.f).parameters
        self._defaults = {name: it.default for name, it in parameters.items() if it.default is not it.empty}
        self._constant = set(program.constant_args)
        #: The arguments on which the graph depends.
        self._open = [
            name
            for name in program.argnames
            if name not in parameters
            or not isinstance(parameters[name].annotation, dace.data.Data | dace.dtypes.typeclass)
        ]
        self._functions: dict[Hashable, tuple[Function, set[str]]] = {}
        self._last = None if self._open else self._function_for({})[0]

    def plain(self) -> Function | None:
        """The one function that all calls go to, if they need nothing added."""
        return None if self._defaults or self._open or self._program.__sdfg_closure__() else self._last

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        names = self._program.argnames
        if len(args) > len(names) or not kwargs.keys().isdisjoint(names[: len(args)]):
            raise TypeError(f"`{self._program.name}` takes the arguments {', '.join(names)}, each once")
        given = {**self._defaults, **dict(zip(names, args)), **kwargs}
        self._last, taken = self._function_for(given)
        outside = {name: value for name, value in self._program.__sdfg_closure__().items() if name in taken}
        # What the graph has compiled in is no argument of it.
        return self._last(**outside, **{name: it for name, it in given.items() if name in taken or name not in names})

    def __getattr__(self, name: str) -> Any:
        """`target`, `report` and `explanation` are those of the function that took the last call."""
        if name not in ("target", "report", "explanation"):
            raise AttributeError(name)
        return getattr(self._last, name, None)

    def _function_for(self, given: Mapping[str, Any]) -> tuple[Function, set[str]]:
        key = tuple(self._key(name, given.get(name)) for name in self._open)
        if key not in self._functions:
            arguments = {name: value for name, value in given.items() if name in self._program.argnames}
            sdfg = self._program.to_sdfg(**arguments)
            self._functions[key] = self._build(sdfg), {*sdfg.arrays, *sdfg.symbols}
        return self._functions[key]

    def _key(self, name: str, value: Any) -> tuple[object, ...]:
        if name in self._constant:
            return type(value), value if isinstance(value, Hashable) else repr(value)
        strides = value.stride() if hasattr(value, "stride") else getattr(value, "strides", None)
        return type(value), *(str(getattr(value, it, None)) for it in ("dtype", "shape", "device")), strides


def apply_gpu_transformations(
    sdfg: Source,
    *,
    validate: bool = True,
    validate_all: bool = False,
    permissive: bool = False,
    sequential_innermaps: bool = True,
    register_transients: bool = True,
    simplify: bool = True,
    host_maps: Iterable[Any] | None = None,
    host_data: Iterable[str] | None = None,
) -> Any:
    """Returns a new `dace.SDFG` that runs on the GPU, and leaves `sdfg` as it is. The keywords are DaCe's."""
    graph = load(sdfg).offload(
        validation="each" if validate_all else "end" if validate else "never",
        permissive=permissive,
        sequential_innermaps=sequential_innermaps,
        register_transients=register_transients,
        simplify=simplify,
        host_maps=host_maps,
        host_data=host_data,
    )
    return graph.to_dace()
