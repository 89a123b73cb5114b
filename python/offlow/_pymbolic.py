"""Prints pymbolic's expressions, which loopy and pytato both use, as the text of tasklets."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ._errors import Error, error


def unsupported(what: str, help: str | None = None) -> Error:
    return error("unsupported", f"{what} is not supported", [], None, help)


def is_number(expr: Any) -> bool:
    return isinstance(expr, int | float | complex | np.generic)


def literal(value: Any) -> str:
    """A NumPy scalar keeps its type. A Python integer is an `int32` if it fits, and a float is a `float64`."""
    if isinstance(value, bool | np.bool_):
        return str(bool(value))
    if isinstance(value, np.generic):
        return f"{value.dtype.name}({literal(value.item())})"
    if isinstance(value, complex):
        return f"({literal(value.real)} + {literal(value.imag)} * 1j)"
    if isinstance(value, int) and not -(2**31) < value < 2**31:
        return f"(-int64({-value - 1}) - 1)" if value < 0 else f"int64({value})" if value < 2**63 else str(value)
    text = repr(abs(value)) if math.isfinite(value) else f"math.{abs(value)}"
    return f"(-{text})" if math.copysign(1, value) < 0 else text


def _chain(operator: str) -> Callable[[Any, Any, Any], str]:
    return lambda self, expr, context: f"({f' {operator} '.join(self(it, context) for it in expr.children)})"


class Printer:
    """The operators whose meaning is plain. `context` is whatever a subclass needs to type its literals."""

    def __call__(self, expr: Any, context: Any = None) -> str:
        if is_number(expr):
            return self.number(expr, context)
        method = getattr(self, getattr(expr, "mapper_method", ""), None)
        if method is None:
            raise unsupported(f"the expression `{expr}`, a {type(expr).__name__},")
        return method(expr, context)

    def number(self, value: Any, context: Any) -> str:
        return literal(value)

    def may_negate(self, factor: Any, context: Any) -> bool:
        """Whether ``-factor`` has the value of ``-1 * factor``."""
        return True

    def _negated(self, expr: Any, context: Any) -> str | None:
        """pymbolic has no subtraction: it adds a product with -1."""
        if getattr(expr, "mapper_method", "") != "map_product" or len(expr.children) < 2:
            return None
        sign, *factors = expr.children
        if type(sign) is not int or sign != -1 or not self.may_negate(factors[0], context):
            return None
        return f"({' * '.join(self(factor, context) for factor in factors)})"

    def map_sum(self, expr: Any, context: Any) -> str:
        text = self(expr.children[0], context)
        for term in expr.children[1:]:
            negated = self._negated(term, context)
            text += f" - {negated}" if negated else f" + {self(term, context)}"
        return f"({text})"

    def map_product(self, expr: Any, context: Any) -> str:
        negated = self._negated(expr, context)
        return f"(-{negated})" if negated else _chain("*")(self, expr, context)

    map_bitwise_and, map_bitwise_or, map_bitwise_xor = _chain("&"), _chain("|"), _chain("^")
    map_logical_and, map_logical_or = _chain("and"), _chain("or")

    def map_logical_not(self, expr: Any, context: Any) -> str:
        return f"(not {self(expr.child, context)})"

    def map_bitwise_not(self, expr: Any, context: Any) -> str:
        return f"(~{self(expr.child, context)})"

    def map_left_shift(self, expr: Any, context: Any) -> str:
        return f"({self(expr.shiftee, context)} << {self(expr.shift, context)})"

    def map_right_shift(self, expr: Any, context: Any) -> str:
        return f"({self(expr.shiftee, context)} >> {self(expr.shift, context)})"

    def map_floor_div(self, expr: Any, context: Any) -> str:
        return f"({self(expr.numerator)} // {self(expr.denominator)})"

    def map_remainder(self, expr: Any, context: Any) -> str:
        return f"py_mod({self(expr.numerator)}, {self(expr.denominator)})"

    def map_comparison(self, expr: Any, context: Any) -> str:
        return f"({self(expr.left, context)} {expr.operator} {self(expr.right, context)})"

    def map_if(self, expr: Any, context: Any) -> str:
        return f"({self(expr.then, context)} if {self(expr.condition)} else {self(expr.else_, context)})"

    def map_min(self, expr: Any, context: Any) -> str:
        return f"min({', '.join(self(it, context) for it in expr.children)})"

    def map_max(self, expr: Any, context: Any) -> str:
        return f"max({', '.join(self(it, context) for it in expr.children)})"

    def map_nan(self, expr: Any, context: Any) -> str:
        return self(expr.data_type(math.nan) if expr.data_type else math.nan, context)

    def map_common_subexpression(self, expr: Any, context: Any) -> str:
        return self(expr.child, context)
