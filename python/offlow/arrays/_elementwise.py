"""NumPy's universal functions, each as a formula in its operands `a` and `b`. NumPy itself decides the types."""

from collections.abc import Sequence
from typing import Any

import numpy as np

_SAME_NAME = "sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh floor ceil trunc signbit sign"


def _nearest(value: str) -> str:
    """Halves go to the even neighbour, whereas `round` takes them away from zero."""
    return f"(2 * round({value} / 2) if abs({value} - trunc({value})) == 0.5 else round({value}))"


FORMULAS = {
    **{name: f"{name}(a)" for name in _SAME_NAME.split()},
    **{f"arc{name}": f"a{name}(a)" for name in ["sin", "cos", "tan", "sinh", "cosh", "tanh"]},
    **{name: f"{name}(a, b)" for name in ["hypot", "copysign", "fmin", "fmax"]},
    "arctan2": "atan2(a, b)",
    "rint": _nearest("a"),
    **dict.fromkeys(["deg2rad", "radians"], "deg2rad(a)"),
    **dict.fromkeys(["rad2deg", "degrees"], "rad2deg(a)"),
    "logaddexp": "a + 0.6931471805599453 if a == b else max(a, b) + log1p(exp(-abs(a - b)))",
    "logaddexp2": "a + 1 if a == b else max(a, b) + log1p(exp2(-abs(a - b))) * 1.4426950408889634",
    "add": "a + b",
    "subtract": "a - b",
    "multiply": "a * b",
    "divide": "a / b",
    "floor_divide": "a // b",
    "remainder": "a % b",
    "power": "a ** b",
    "negative": "-a",
    "positive": "a",
    "absolute": "abs(a)",
    "fabs": "abs(a)",
    "square": "a * a",
    "reciprocal": "1 / a",
    "conjugate": "a",
    "isnan": "a != a",
    "isinf": "isinf(abs(a))",
    "isfinite": "isfinite(abs(a))",
    "minimum": "a if a < b or a != a else b",
    "maximum": "a if a > b or a != a else b",
    "less": "a < b",
    "less_equal": "a <= b",
    "greater": "a > b",
    "greater_equal": "a >= b",
    "equal": "a == b",
    "not_equal": "a != b",
    "logical_and": "a != 0 and b != 0",
    "logical_or": "a != 0 or b != 0",
    "logical_xor": "(a != 0) != (b != 0)",
    "logical_not": "a == 0",
    "bitwise_and": "a & b",
    "bitwise_or": "a | b",
    "bitwise_xor": "a ^ b",
    "invert": "~a",
    "left_shift": "a << b",
    "right_shift": "a >> b",
}

_ON_INTEGERS = {
    "reciprocal": "a if a == 1 or a == -1 else 0",
    "minimum": "min(a, b)",
    "maximum": "max(a, b)",
    "fmin": "min(a, b)",
    "fmax": "max(a, b)",
    **dict.fromkeys(["floor", "ceil", "trunc"], "a"),
}


def _ordered(strict: str, order: str) -> str:
    """Complex numbers are ordered by their real parts, and then by their imaginary parts."""
    has_no_nan = "imag(a) == imag(a) and imag(b) == imag(b)"
    return f"(real(a) {strict} real(b) and {has_no_nan} or real(a) == real(b) and imag(a) {order} imag(b))"


_ON_COMPLEX = {
    "conjugate": "conj(a)",
    "rint": f"complex({_nearest('real(a)')}, {_nearest('imag(a)')})",
    "isinf": "isinf(a)",
    "isfinite": "isfinite(a)",
    "less": _ordered("<", "<"),
    "less_equal": _ordered("<", "<="),
    "greater": _ordered(">", ">"),
    "greater_equal": _ordered(">", ">="),
    "minimum": f"a if a != a or {_ordered('<', '<=')} else b",
    "maximum": f"a if a != a or {_ordered('>', '>=')} else b",
    "fmin": f"a if b != b or {_ordered('<', '<=')} else b",
    "fmax": f"a if b != b or {_ordered('>', '>=')} else b",
}
_BY_KIND = {
    "i": _ON_INTEGERS,
    "u": {**_ON_INTEGERS, "absolute": "a"},
    "b": {**_ON_INTEGERS, "invert": "not a"},
    "c": _ON_COMPLEX,
    "f": {},
}

COMPARISONS = {"less", "less_equal", "greater", "greater_equal", "equal", "not_equal"}

#: Other names of the same functions.
ALIASES = {"abs": "absolute", "true_divide": "divide", "mod": "remainder", "pow": "power", "conj": "conjugate"}
ALIASES |= {f"a{name}": f"arc{name}" for name in ["sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2"]}


def formula(name: str, types: Sequence[np.dtype[Any]]) -> str:
    kinds = "".join(dtype.kind for dtype in types)
    if name in COMPARISONS and kinds in ("iu", "ui"):
        # No type holds both, but a negative number is below any that is unsigned.
        signed, below = ("a", (0, 1)) if kinds == "iu" else ("b", (1, 0))
        as_unsigned = FORMULAS[name].replace(signed, f"uint64({signed})")
        return f"{getattr(np, name)(*below)} if {signed} < 0 else {as_unsigned}"
    return _BY_KIND[kinds[0]].get(name, FORMULAS[name])
