"""pytato's graphs of arrays.

With sizes that are numbers, each node becomes an array of `offlow.arrays`, whose planner decides what is stored.
Symbolic sizes, loopy calls and sparse products need general loops, so such a graph goes through pytato's own lowering.
"""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import loopy as lp
import numpy as np
import pytato as pt
from pytato.target import BoundProgram
from pytato.target.loopy import LoopyTarget
from pytato.transform.lower_to_index_lambda import to_index_lambda

from ._errors import error
from ._graph import Graph
from ._loopy import LoopyFunction, translated
from ._native import Function, Operation
from ._pymbolic import Printer, is_number, literal, unsupported
from .arrays import Array, LazyContext
from .arrays._program import Program, Trace

#: The name of the result, where there is only one.
_ONLY = "result"
_REDUCTIONS = {"Sum": "sum", "Product": "product", "Min": "min", "Max": "max", "All": "and", "Any": "or"}


class _NeedsLoops(Exception):
    pass


class _Formula(Printer):
    """An index lambda, in the terms of `Operation.indexed`."""

    def __init__(self, node: Any, is_einsum: bool) -> None:
        self._operands = {name: f"in{at}" for at, name in enumerate(node.bindings)}
        self._indices = {f"_{axis}": f"_{axis}" for axis in range(node.ndim)}
        self._widened = np.dtype(node.dtype).name if is_einsum else ""
        self._precision = np.result_type(np.float16, *(it.dtype for it in node.bindings.values()), node.dtype)
        self.reduction: tuple[str, list[int]] | None = None
        expr = node.expr
        if getattr(expr, "mapper_method", "") == "map_reduce":
            if not all(is_number(end) for ends in expr.bounds.values() for end in ends):
                raise _NeedsLoops
            for axis, (name, (first, _)) in enumerate(expr.bounds.items(), node.ndim):
                self._indices[name] = f"(_{axis} + {literal(int(first))})" if first else f"_{axis}"
            extents = [max(int(end - first), 0) for first, end in expr.bounds.values()]
            kind = type(expr.op).__name__.removesuffix("ReductionOperation")
            if kind not in _REDUCTIONS:
                raise unsupported(f"the reduction {type(expr.op).__name__}")
            self.reduction, expr = (_REDUCTIONS[kind], extents), expr.inner_expr
        self.text = self(expr)

    def number(self, value: Any, context: Any) -> str:
        """As in NumPy, a Python float has the precision of what it meets."""
        is_single = type(value) is float and np.finfo(self._precision).bits < 64
        return literal(np.float32(value) if is_single else int(value) if context == "index" else value)

    def map_variable(self, expr: Any, context: Any) -> str:
        return self._indices.get(expr.name) or self._element(self._operands[expr.name])

    def map_subscript(self, expr: Any, context: Any) -> str:
        subscripts = ", ".join(self(index, "index") for index in expr.index_tuple)
        return self._element(self._operands[expr.aggregate.name] + (subscripts and f"[{subscripts}]"))

    def _element(self, text: str) -> str:
        return f"{self._widened}({text})"

    def map_quotient(self, expr: Any, context: Any) -> str:
        return f"({self(expr.numerator)} / {self(expr.denominator)})"

    def map_power(self, expr: Any, context: Any) -> str:
        is_plain = is_number(expr.exponent) and expr.exponent in (0.5, *range(-2, 9))
        return f"({self(expr.base)} ** {literal(float(expr.exponent.real)) if is_plain else self(expr.exponent)})"

    def map_type_cast(self, expr: Any, context: Any) -> str:
        return f"{expr.dtype.name}({self(expr.inner_expr)})"

    def map_call(self, expr: Any, context: Any) -> str:
        if expr.function.name == "pytato.zero":
            return "0"
        if not expr.function.name.startswith("pytato.c99."):
            raise unsupported(f"the function `{expr.function.name}`")
        return f"{expr.function.name.rpartition('.')[2]}({', '.join(map(self, expr.parameters))})"

    def map_reduce(self, expr: Any, context: Any) -> str:
        raise _NeedsLoops


class _Conversion:
    def __init__(self, outputs: Any) -> None:
        self._context = LazyContext("cpu")
        self._arrays: dict[int, Array] = {}
        #: Each node that was met, with the form that it is converted from. This keeps their identities apart.
        self._lowered: dict[int, tuple[Any, Any]] = {}
        self._inputs: dict[str, Array] = {}
        #: The data that the graph wraps, by the name of its argument.
        self.bound: dict[str, Any] = {}
        self.results = {name: self._converted(outputs[name].expr) for name in outputs}
        trace = Trace([self._context._as_result(array) for array in self.results.values()])
        names = {id(array._operation): name for name, array in self._inputs.items()}
        self.arguments = {(name := names[id(it._operation)]): self._inputs[name] for it in trace.inputs}
        self.program = Program(trace, None, "cpu", list(self.arguments))

    def _converted(self, root: Any) -> Array:
        stack = [root]
        while stack:
            operands = list(self._operands(node := stack[-1]))
            if waiting := [it for it in operands if id(it) not in self._arrays]:
                stack += waiting
            elif id(stack.pop()) not in self._arrays:
                array = self._array(node, [self._arrays[id(it)] for it in operands])
                array = self._context._retagged(tuple(node.tags), None, array)
                for axis, described in enumerate(node.axes):
                    array = self._context._retagged(tuple(described.tags), axis, array)
                self._arrays[id(node)] = array
        return self._arrays[id(root)]

    def _operands(self, node: Any) -> Iterator[Any]:
        if isinstance(node, pt.loopy.LoopyCallResult | pt.SizeParam) or not all(map(is_number, node.shape)):
            raise _NeedsLoops
        if isinstance(node, pt.Concatenate | pt.Stack):
            yield from node.arrays
        elif isinstance(node, pt.NamedArray):
            yield node.expr
        elif isinstance(node, pt.DistributedRecv | pt.DistributedSendRefHolder):
            raise unsupported(f"the node {type(node).__name__}", "partition the graph first, and compile each part")
        elif not isinstance(node, pt.InputArgumentBase):
            if id(node) not in self._lowered:
                self._lowered[id(node)] = node, to_index_lambda(node)
            yield from self._lowered[id(node)][1].bindings.values()

    def _array(self, node: Any, operands: list[Array]) -> Array:
        if isinstance(node, pt.InputArgumentBase):
            return self._input(node)
        if isinstance(node, pt.NamedArray):
            return operands[0]
        if isinstance(node, pt.Concatenate | pt.Stack):
            join = self._context.np.stack if isinstance(node, pt.Stack) else self._context.np.concatenate
            return join(operands, node.axis)
        formula = _Formula(self._lowered[id(node)][1], isinstance(node, pt.Einsum))
        operations = [operand._operation for operand in operands]
        operation = Operation.indexed(
            formula.text, operations, list(node.shape), np.dtype(node.dtype).name, formula.reduction
        )
        return self._context._make(operation, operands)

    def _input(self, node: Any) -> Array:
        if isinstance(node, pt.DataWrapper):
            self.bound[name := f"_pt_data{len(self.bound)}"] = _readable(node.data)
        else:
            name = node.name
        if name not in self._inputs:
            self._inputs[name] = Array(self._context, Operation.input(list(node.shape), np.dtype(node.dtype).name))
        return self._inputs[name]


def _readable(data: Any) -> Any:
    """PyOpenCL's arrays are fetched."""
    return data if hasattr(data, "__dlpack__") else data.get()


def _as_argument(value: Any, array: Array) -> Any:
    """In row-major order, and with one axis if it has none."""
    if isinstance(value, np.ndarray) or not hasattr(value, "__dlpack__"):
        value = np.asarray(value, None if isinstance(value, np.ndarray) else array.dtype, order="C")
    return value if array.shape else value.reshape(1)


class _Target(LoopyTarget):
    """That of the graph's own loopy kernels, or else the C target, which needs no OpenCL."""

    def __init__(self, outputs: Any) -> None:
        calls = [it for it in pt.transform.DependencyMapper()(outputs) if isinstance(it, pt.loopy.LoopyCallResult)]
        self._target = calls[0]._container.translation_unit.target if calls else lp.CTarget()

    def get_loopy_target(self) -> Any:
        return self._target

    def bind_program(self, program: Any, bound_arguments: Mapping[str, Any]) -> Any:
        return BoundProgram(program, {name: _readable(it) for name, it in bound_arguments.items()}, self)


def _named(source: Any) -> Any:
    arrays = {_ONLY: source} if isinstance(source, pt.Array) else dict(source)
    outputs = source if isinstance(source, pt.DictOfNamedArrays) else pt.make_dict_of_named_arrays(arrays)
    outputs = pt.transform.deduplicate(outputs)
    return pt.inline_calls(pt.tag_all_calls_to_be_inlined(outputs))


def _as_loops(outputs: Any) -> Any:
    # Without this, pytato repeats a shared node at each of its uses.
    outputs = pt.transform.deduplicate(pt.materialize_with_mpms(outputs))
    return pt.generate_loopy(outputs, target=_Target(outputs), options=lp.Options(return_dict=True))


class BoundGraph(Graph):
    """A graph that came with the data of some arguments."""

    def __init__(self, graph: Graph, bound: dict[str, Any], is_closed: bool) -> None:
        super().__init__(graph._native)
        self.bound, self._is_closed = bound, is_closed

    def copy(self) -> "BoundGraph":
        return BoundGraph(super().copy(), self.bound, self._is_closed)

    def analyze(self, inputs: Any = None, **options: Any) -> Any:
        """As `Graph.analyze`. `bound` adds to the inputs, and is enough for exact counts if there are no others."""
        if isinstance(inputs, Mapping) or (inputs is None and self._is_closed):
            inputs = {**self.bound, **(inputs or {})}
        return super().analyze(inputs, **options)


def loaded(source: Any) -> BoundGraph:
    outputs = _named(source)
    is_closed = all(isinstance(it, pt.DataWrapper) for it in pt.transform.InputGatherer()(outputs))
    try:
        conversion = _Conversion(outputs)
    except _NeedsLoops:
        loops = _as_loops(outputs)
        return BoundGraph(Graph(translated(loops.program).graph), dict(loops.bound_arguments), is_closed)
    return BoundGraph(conversion.program.graph, conversion.bound, is_closed)


def compiled(source: Any, build: Callable[[Graph], Function]) -> Callable[..., Any]:
    """It takes the placeholders by name. It returns the one array, or a dictionary of the named ones."""
    outputs = _named(source)
    try:
        conversion = _Conversion(outputs)
        run = functools.partial(_run, conversion, build(conversion.program.graph))
    except _NeedsLoops:
        loops = _as_loops(outputs)
        run = functools.partial(LoopyFunction(loops.program, build), **loops.bound_arguments)
    return (lambda **given: run(**given)[_ONLY]) if isinstance(source, pt.Array) else run


def _run(conversion: _Conversion, function: Function, /, **given: Any) -> dict[str, Any]:
    given, arguments = {**conversion.bound, **given}, conversion.arguments
    for name in given.keys() - arguments.keys() - conversion.bound.keys():
        raise error("argument", f"the graph has no placeholder `{name}`", [], None, None)
    outputs = function(**{name: _as_argument(given[name], it) for name, it in arguments.items() if name in given})
    results = zip(conversion.results.items(), conversion.program.results(outputs))
    return {name: data.reshape(array.shape) for (name, array), data in results}
