"""What one of loopy's instructions does at one point of its domain."""

from typing import Any

import loopy as lp
from loopy.library.reduction import ArgExtOp, SegmentedOp
from loopy.symbolic import get_dependencies
from pymbolic.primitives import Call

from .._nest import Assign, If, Step
from .._pymbolic import unsupported
from ._expressions import Expressions


def predicates(instruction: Any, text: Expressions) -> list[str]:
    """loopy keeps them in no order. Those that read fewer arrays go first, since they may protect the others."""
    arrays = text.variables.places.keys()
    return [it for _, it in sorted((len(get_dependencies(it) & arrays), text(it)) for it in instruction.predicates)]


def effect(instruction: Any, text: Expressions, is_parallel: bool) -> list[Step]:
    if isinstance(instruction, lp.NoOpInstruction | lp.BarrierInstruction):
        return []
    if extremum := _running_extremum(instruction, text):
        return [extremum]
    if isinstance(instruction, lp.Assignment):
        (written,) = instruction.assignee_var_names()
        is_update = any(isinstance(it, lp.AtomicUpdate) and it.var_name == written for it in instruction.atomicity)
        return _assigned(instruction.assignee, instruction.expression, text, is_update and is_parallel)
    if not isinstance(instruction, lp.CallInstruction):
        raise unsupported(f"the instruction `{instruction.id}`, a {type(instruction).__name__},")
    name, targets = text.function(instruction.expression).name, instruction.assignees
    if name == "make_tuple":
        pairs = zip(targets, instruction.expression.parameters, strict=True)
        return [step for target, value in pairs for step in _assigned(target, value, text)]
    if isinstance(name, ArgExtOp | SegmentedOp):
        return _combined(name, targets, instruction.expression.parameters, text)
    if len(targets) != 1:
        raise unsupported(f"the function `{name}`")
    return _assigned(targets[0], instruction.expression, text)


def _running_extremum(instruction: Any, text: Expressions) -> Assign | None:
    """A total that starts at an infinity is never NaN, so `fmax` of it is the `max` that the passes know as an update."""
    target, call = getattr(instruction, "assignee", None), getattr(instruction, "expression", None)
    if not isinstance(call, Call) or call.parameters[:1] != (target,) or instruction.atomicity:
        return None
    name, (written,) = text.function(call).name, instruction.assignee_var_names()
    others = [text.kernel.id_to_insn[it] for it in text.kernel.writer_map()[written] - {instruction.id}]
    starts = [get_dependencies(it.expression) if isinstance(it, lp.Assignment) else None for it in others]
    is_total = written in text.kernel.temporary_variables and all(it in ({"INFINITY"}, {"HUGE_VAL"}) for it in starts)
    if name not in ("min", "max") or not is_total:
        return None
    dtype = text.dtype(target)
    return Assign(text(target), f"{name}({text(target)}, {text.converted(call.parameters[1], dtype, dtype)})")


def _assigned(target: Any, value: Any, text: Expressions, is_atomic: bool = False) -> list[Step]:
    dtype, reads, writes = text.dtype(target), list[Step](), list[Step]()
    positions: list[int | None] = [*text.components(target)]
    for position in positions or [None]:
        with text.component(position):
            stored = text(value, dtype)
            if position is not None:
                # One component may be computed from another of the same vector.
                reads.append(Assign(held := text.variables.scalar("component", dtype), stored))
                stored = held
            for condition, element in text.choices(target):
                step = Assign(element, stored, is_atomic)
                writes.append(If(condition, [step]) if condition else step)
    return reads + writes


def _combined(function: Any, targets: Any, operands: Any, text: Expressions) -> list[Step]:
    """One step of a reduction of pairs: a value with its index, or with the flag that starts a segment."""
    dtypes = [text.dtype(target) for target in targets] * 2
    names = value, tag, new_value, new_tag = [text.variables.scalar("operand", dtype) for dtype in dtypes]
    steps: list[Step] = [Assign(name, text(it, dtype)) for name, it, dtype in zip(names, operands, dtypes)]
    operation = function.reduction_op
    if isinstance(function, ArgExtOp):
        is_better = f"{new_value} {operation.update_comparison} {value}"
        return [
            *steps,
            Assign(text(targets[0]), f"{new_value} if {is_better} else {value}"),
            Assign(text(targets[1]), f"{new_tag} if {is_better} else {tag}"),
        ]
    return [
        *steps,
        Assign(text(targets[0]), f"{new_value} if {new_tag} else {operation.op % (value, new_value)}"),
        Assign(text(targets[1]), f"{tag} | {new_tag}"),
    ]
