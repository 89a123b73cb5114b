"""NumPy's universal functions, each as a formula in its operands `a` and `b`. NumPy itself decides the types."""

from typing import Any

import numpy as np

_SAME_NAME = "sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh floor ceil trunc signbit sign"

FORMULAS = {
    **{name: f"{name}(a)" for name in _SAME_NAME.split()},
    **{f"arc{name}": f"a{name}(a)" for name in ["sin", "cos", "tan", "sinh", "cosh", "tanh"]},
    **{name: f"{name}(a, b)" for name in ["hypot", "copysign", "fmin", "fmax"]},
    "arctan2": "atan2(a, b)",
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
    "floor_divide": "a // b if b != 0 else 0",
    "remainder": "a % b if b != 0 else 0",
    "reciprocal": "a if a == 1 or a == -1 else 0",
    "minimum": "min(a, b)",
    "maximum": "max(a, b)",
    "fmin": "min(a, b)",
    "fmax": "max(a, b)",
    **dict.fromkeys(["floor", "ceil", "trunc"], "a"),
}
_BY_KIND = {
    "i": _ON_INTEGERS,
    "u": {**_ON_INTEGERS, "absolute": "a"},
    "b": {**_ON_INTEGERS, "invert": "not a"},
    "c": {"conjugate": "conj(a)"},
    "f": {},
}

#: Other names of the same functions.
ALIASES = {"abs": "absolute", "true_divide": "divide", "mod": "remainder", "pow": "power", "conj": "conjugate"}


def formula(name: str, dtype: np.dtype[Any]) -> str:
    return _BY_KIND[dtype.kind].get(name, FORMULAS[name])
