"""Takes a translation unit through loopy's own stages, and then to a graph."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import loopy as lp
from loopy.check import pre_codegen_checks
from loopy.symbolic import get_dependencies, pw_aff_to_expr

from .. import _native
from .._errors import error
from .._nest import Nest
from .._pymbolic import unsupported
from ._expressions import Expressions
from ._schedule import Schedule
from ._variables import Variables, safe


class Translation(NamedTuple):
    graph: _native.Graph
    variables: Variables


def with_one_entry(source: Any) -> Any:
    unit = lp.make_program(source) if isinstance(source, lp.LoopKernel) else source
    kernels = [name for name, it in unit.callables_table.items() if isinstance(it, lp.CallableKernel)]
    entries = sorted(unit.entrypoints or kernels)
    if len(entries) != 1:
        message = f"the translation unit has {len(entries)} kernels that could be called: {', '.join(entries)}"
        raise error("option", message, [], None, "pick one with `with_entrypoints`")
    return unit.with_entrypoints(entries[0])


def translated(source: Any, dtypes: Mapping[str, Any] | None = None) -> Translation:
    """`dtypes` are those of arguments that have none."""
    unit = with_one_entry(source)
    if dtypes:
        unit = unit.with_kernel(lp.add_dtypes(unit.default_entrypoint, dict(dtypes)))
    if unit.state < lp.KernelState.PREPROCESSED:
        unit = lp.preprocess_program(_typed(unit))
    unit = _inlined(lp.infer_unknown_types(unit, expect_completion=True))
    if unit.state < lp.KernelState.LINEARIZED:
        unit = lp.linearize(unit)
    pre_codegen_checks(unit)
    variables = Variables(kernel := unit.default_entrypoint)
    steps = Schedule(Expressions(variables, unit.callables_table)).steps()
    arguments = [safe(argument.name) for argument in variables.arguments]
    nest = Nest(kernel.name, arguments, variables.symbols, variables.variables, variables.tables, steps)
    return Translation(_native.graph_of_nest(nest), variables)


def _typed(unit: Any) -> Any:
    unit = lp.infer_unknown_types(unit)
    kernel = unit.default_entrypoint
    shapes = [extent for arg in kernel.args if isinstance(getattr(arg, "shape", None), tuple) for extent in arg.shape]
    sizes = get_dependencies(tuple(extent for extent in shapes if extent is not None))
    if open_sizes := [arg.name for arg in kernel.args if arg.dtype is None and arg.name in sizes]:
        return _typed(unit.with_kernel(lp.add_dtypes(kernel, dict.fromkeys(open_sizes, kernel.index_dtype))))
    untyped = [arg.name for arg in kernel.args if arg.dtype is None and arg.name in kernel.get_read_variables()]
    if names := [name for name in untyped if name not in kernel.get_written_variables()] or untyped:
        message = f"no type is known for {', '.join(f'`{name}`' for name in names)}"
        raise error("argument", message, [], None, "give types with `loopy.add_dtypes`, or pass the arguments")
    return unit


def _inlined(unit: Any) -> Any:
    """With every callee in the place of its calls. That undoes a linearization."""
    while calls := [it for it in unit.default_entrypoint.instructions if _calls_a_kernel(it, unit)]:
        kernel, name = unit.default_entrypoint, calls[0].expression.function.name
        for call in calls:
            _check_slices_start_at_zero(call, kernel)
        unit = unit.with_kernel(kernel.copy(state=lp.KernelState.PREPROCESSED, linearization=None))
        try:
            unit = lp.inline_callable_kernel(unit, name)
        except lp.LoopyError as fault:
            raise unsupported(f"the call of `{name}`, which loopy cannot inline,") from fault
    return unit


def _calls_a_kernel(instruction: Any, unit: Any) -> bool:
    is_call = isinstance(instruction, lp.CallInstruction)
    return is_call and isinstance(unit.callables_table[instruction.expression.function.name], lp.CallableKernel)


def _check_slices_start_at_zero(call: Any, kernel: Any) -> None:
    """loopy's inlining takes that for granted."""
    for argument in (*call.assignees, *call.expression.parameters):
        for iname in getattr(argument, "swept_inames", ()):
            if pw_aff_to_expr(kernel.get_iname_bounds(iname.name).lower_bound_pw_aff) != 0:
                raise unsupported(f"passing `{argument}`, in which `{iname}` does not start at 0,")
