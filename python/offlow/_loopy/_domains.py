"""Loop bounds and guards, from isl's sets. Every name is a parameter here, so that isl lines sets up by name."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import islpy as isl

from .._pymbolic import literal, unsupported

PARAMETER = isl.dim_type.param
#: Gives the text for a name.
Namer = Callable[[str], str]

_OPERATORS = {
    **dict.fromkeys(["and_", "and_then"], "({} and {})"),
    **dict.fromkeys(["or_", "or_else"], "({} or {})"),
    **dict.fromkeys(["div", "fdiv_q", "pdiv_q"], "({} // {})"),
    **dict.fromkeys(["pdiv_r", "zdiv_r"], "py_mod({}, {})"),
    **dict.fromkeys(["cond", "select"], "({1} if {0} else {2})"),
    **{name: f"({{}} {sign} {{}})" for name, sign in {"add": "+", "sub": "-", "mul": "*", "eq": "=="}.items()},
    **{name: f"({{}} {sign} {{}})" for name, sign in {"le": "<=", "lt": "<", "ge": ">=", "gt": ">"}.items()},
    "minus": "(-{})",
}
_TEMPLATES = {getattr(isl.ast_expr_op_type, name): template for name, template in _OPERATORS.items()}


def plain(domain: Any) -> Any:
    """One of loopy's sets, which in its later releases wrap isl's."""
    points = domain.as_isl() if hasattr(domain, "as_isl") else domain
    points = isl.Set.from_basic_set(points) if isinstance(points, isl.BasicSet) else points
    if points.is_params():
        return points
    return points.move_dims(
        PARAMETER, points.dim(PARAMETER), isl.dim_type.set, 0, points.dim(isl.dim_type.set)
    ).params()


def without(points: Any, names: Collection[str]) -> Any:
    for at in reversed(range(points.dim(PARAMETER))):
        if points.get_dim_name(PARAMETER, at) in names:
            points = points.project_out(PARAMETER, at, 1)
    return points


def between(known: Any, name: str, first: int, last: int | None) -> Any:
    """What is known, and that a name lies in this range."""
    bounds = f"x >= {first}" + ("" if last is None else f" and x <= {last}")
    return known.intersect(isl.Set(f"[x] -> {{ : {bounds} }}", known.get_ctx()).set_dim_name(PARAMETER, 0, name))


def guard(points: Any, known: Any, namer: Namer) -> str | None:
    """The test for being among the points, where `known` does not imply it."""
    rest = points.gist(known).compute_divs().coalesce()
    if rest.plain_is_universe():
        return None
    return _text(isl.AstBuild.from_context(isl.Set.universe(rest.get_space())).expr_from_set(rest), namer)


def _text(expr: Any, namer: Namer) -> str:
    if expr.get_type() == isl.ast_expr_type.id:
        return namer(expr.get_id().get_name())
    if expr.get_type() == isl.ast_expr_type.int:
        return literal(expr.get_val().to_python())
    operator, operands = expr.get_op_type(), [_text(expr.get_op_arg(at), namer) for at in range(expr.get_op_n_arg())]
    if operator in (isl.ast_expr_op_type.min, isl.ast_expr_op_type.max):
        return _extreme("min" if operator == isl.ast_expr_op_type.min else "max", operands)
    return _TEMPLATES[operator].format(*operands)


def _extreme(function: str, values: list[str]) -> str:
    return values[0] if len(values) == 1 else f"{function}({', '.join(values)})"


class Bounds(NamedTuple):
    """A range that holds every value of an iname, and perhaps more."""

    first: str
    last: str
    #: What holds from `first` on, and up to `last`.
    above: Any
    below: Any
    #: What must hold of the other names, for there to be any value.
    around: Any


def bounds(points: Any, iname: str, known: Any, namer: Namer) -> Bounds | None:
    """`None` if the iname has no value."""
    if points.intersect(known).is_empty():
        return None
    loose = points.remove_divs().coalesce()
    loose = loose if loose.n_basic_set() == 1 else isl.Set.from_basic_set(loose.polyhedral_hull())
    hull = loose.gist(known).remove_divs().simple_hull().remove_redundancies()
    limits: dict[int, list[str]] = {1: [], -1: []}
    facts = dict.fromkeys([1, -1, 0], isl.Set.universe(hull.get_space()))
    for constraint in hull.get_constraints():
        for aff in [constraint.get_aff(), *[constraint.get_aff().neg()] * constraint.is_equality()]:
            names = [aff.get_dim_name(PARAMETER, at) for at in range(aff.dim(PARAMETER))]
            factors = {name: aff.get_coefficient_val(PARAMETER, at).to_python() for at, name in enumerate(names)}
            slope = factors.pop(iname, 0)
            side = (slope > 0) - (slope < 0)
            facts[side] = facts[side].intersect(isl.PwAff.from_aff(aff).nonneg_set())
            if side:
                terms = [f"{literal(-side * by)} * {namer(name)}" for name, by in factors.items() if by]
                constant = -side * aff.get_constant_val().to_python() + max(slope - 1, 0)
                limits[side].append(f"({' + '.join([*terms, literal(constant)])}) // {abs(slope)}")
    if not limits[1] or not limits[-1]:
        raise unsupported(f"the iname `{iname}`, which has no {'upper' if limits[1] else 'lower'} bound,")
    return Bounds(_extreme("max", limits[1]), _extreme("min", limits[-1]), facts[1], facts[-1], facts[0])
