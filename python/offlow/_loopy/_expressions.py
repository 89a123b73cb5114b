"""loopy's expressions, with the types that its C code gives them.

As there, a Python number takes the type of its *context*: that of the assignment, the call or the comparison around it.
"""

import contextlib
import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from loopy.kernel.array import VectorArrayDimTag
from loopy.type_inference import TypeReader
from pymbolic.primitives import Sum

from .._pymbolic import Printer, is_number, literal, unsupported
from ._variables import Variables, components, safe, size_text, strides_of

#: Those that a tasklet knows by the same name, and `clamp`.
_NAMES = """abs fabs sqrt rsqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan atan2 sinh cosh tanh asinh
    acosh atanh erf erfc hypot floor ceil trunc fmin fmax min max fma pow isnan isinf real imag conj clamp"""
_FUNCTIONS = frozenset(_NAMES.split())
_MATHS = {"PI": math.pi, "PI_2": math.pi / 2, "PI_4": math.pi / 4, "1_PI": 1 / math.pi, "2_PI": 2 / math.pi}
_MATHS |= {"E": math.e, "LN2": math.log(2), "LN10": math.log(10), "SQRT2": math.sqrt(2), "SQRT1_2": math.sqrt(0.5)}
_INTEGERS: dict[str, Any] = {"INT": np.int32, "UINT": np.uint32, "LONG": np.int64, "ULONG": np.uint64}
_FLOATS: dict[str, Any] = {"FLT": np.finfo(np.float32), "DBL": np.finfo(np.float64)}
#: The names that C's headers define.
_CONSTANTS: dict[str, Any] = {
    "INFINITY": np.float32("inf"),
    "HUGE_VAL": np.float64("inf"),
    "NAN": np.float32("nan"),
    **{f"M_{name}": np.float64(value) for name, value in _MATHS.items()},
    **{f"M_{name}_F": np.float32(value) for name, value in _MATHS.items()},
    **{f"{name}_MAX": kind(np.iinfo(kind).max) for name, kind in _INTEGERS.items()},
    **{f"{name}_MIN": kind(np.iinfo(kind).min) for name, kind in _INTEGERS.items()},
    **{f"{name}_MAX": limits.max for name, limits in _FLOATS.items()},
    **{f"{name}_MIN": limits.tiny for name, limits in _FLOATS.items()},
    **{f"{name}_EPSILON": limits.eps for name, limits in _FLOATS.items()},
}


def _is_fractional(dtype: Any) -> bool:
    return dtype is not None and dtype.kind in "fc"


class Expressions(Printer):
    def __init__(self, variables: Variables, callables: Any) -> None:
        self.kernel, self.variables, self.callables = variables.kernel, variables, callables
        self._types = TypeReader(self.kernel, callables)
        #: The text for each iname that is laid over a hardware axis.
        self.hardware: dict[str, str] = {}
        #: The component of vectors that is being printed.
        self._component: int | None = None

    def dtype(self, expr: Any) -> np.dtype[Any]:
        """That of its components, for a vector."""
        return components(self._types(expr).numpy_dtype)[0]

    def components(self, expr: Any) -> list[int]:
        """The positions of its components. A number has none."""
        dtype = self._types(expr).numpy_dtype
        names = [name for name in dtype.names or () if not name.startswith("padding")]
        return [dtype.fields[name][1] // dtype[0].itemsize for name in names]

    @contextlib.contextmanager
    def component(self, position: int | None) -> Iterator[None]:
        outer, self._component = self._component, position
        yield
        self._component = outer

    def _of_component(self, position: int, expr: Any, context: Any) -> str:
        with self.component(position):
            return self(expr, context)

    def converted(self, expr: Any, dtype: np.dtype[Any], context: Any) -> str:
        text = self(expr, context)
        return text if self.dtype(expr) == dtype else f"{dtype.name}({text})"

    def index_name(self, name: str) -> str:
        """A name in a bound, where nothing may wrap."""
        text, variable = self._name(name), self.kernel.arg_dict.get(name) or self.kernel.temporary_variables.get(name)
        return f"int64({text})" if variable and variable.dtype.numpy_dtype.kind != "i" else text

    def _name(self, name: str) -> str:
        if name in self.variables.places:
            return self.element(name, ())
        if name in self.variables.offsets:
            return "0"
        if name in self.kernel.all_inames() or name in self.kernel.arg_dict:
            return self.hardware.get(name, safe(name))
        if name not in _CONSTANTS:
            raise unsupported(f"the name `{name}`, which only the target's own code defines,")
        return literal(_CONSTANTS[name])

    def element(self, name: str, indices: tuple[Any, ...], is_linear: bool = False) -> str:
        place, subscripts = self.variables.places[name], [*map(self, indices)]
        if place.flat:
            strides, start = place.flat
            terms = [f"{index} * {size_text(by)}" for index, by in zip(subscripts, (1,) if is_linear else strides)]
            subscripts = [" + ".join([*terms, size_text(start)])]
        if self.kernel.get_var_descriptor(name).dtype.numpy_dtype.names:
            if self._component is None:
                raise unsupported(f"using the vector `{name}` as a number")
            subscripts.append(str(self._component))
        return f"{place.name}[{', '.join(subscripts)}]" if subscripts else place.name

    def choices(self, expr: Any) -> list[tuple[str | None, str]]:
        """The elements that an access may mean, each with its condition. Only axes tagged `sep` give several."""
        separation = self.variables.separated.get(getattr(getattr(expr, "aggregate", None), "name", ""))
        if separation is None:
            return [(None, self(expr))]
        picks = [self(it) for axis, it in enumerate(expr.index_tuple) if axis in separation.sep_axis_indices_set]
        rest = tuple(it for axis, it in enumerate(expr.index_tuple) if axis not in separation.sep_axis_indices_set)
        return [
            (" and ".join(f"{pick} == {at}" for pick, at in zip(picks, position)), self.element(name, rest))
            for position, name in sorted(separation.subarray_names.items())
        ]

    def number(self, value: Any, context: Any) -> str:
        if isinstance(value, np.generic | bool):
            return literal(value)
        if isinstance(value, complex):
            return literal(np.complex64(value) if context in (np.float32, np.complex64) else value)
        if _is_fractional(context):
            return literal(float(value) if np.finfo(context).bits == 64 else np.float32(value))
        return literal(int(value) if context is not None and value % 1 == 0 else value)

    def may_negate(self, factor: Any, context: Any) -> bool:
        return not _is_fractional(context) or _is_fractional(self.dtype(factor))

    def map_floor_div(self, expr: Any, context: Any) -> str:
        return f"({self._whole(expr.numerator)} // {self._whole(expr.denominator)})"

    def map_remainder(self, expr: Any, context: Any) -> str:
        return f"py_mod({self._whole(expr.numerator)}, {self._whole(expr.denominator)})"

    def map_right_shift(self, expr: Any, context: Any) -> str:
        return f"({self._whole(expr.shiftee)} >> {self(expr.shift)})"

    def _whole(self, expr: Any) -> str:
        """Indices have 64 bits here, so unsigned arithmetic on them must be wrapped before its upper bits matter."""
        return f"uint32({self(expr)})" if self.dtype(expr) == np.uint32 else self(expr)

    def map_variable(self, expr: Any, context: Any) -> str:
        return self._name(expr.name)

    map_tagged_variable = map_variable

    def map_subscript(self, expr: Any, context: Any) -> str:
        if expr.aggregate.name not in self.variables.separated:
            return self.element(expr.aggregate.name, expr.index_tuple)
        *others, (_, last) = self.choices(expr)
        return f"({''.join(f'{element} if {condition} else ' for condition, element in others)}{last})"

    def map_linear_subscript(self, expr: Any, context: Any) -> str:
        return self.element(expr.aggregate.name, (expr.index,), is_linear=True)

    def map_lookup(self, expr: Any, context: Any) -> str:
        dtype, offset, *_ = self._types(expr.aggregate).numpy_dtype.fields[expr.name]
        return self._of_component(offset // dtype.itemsize, expr.aggregate, context)

    def map_quotient(self, expr: Any, context: Any) -> str:
        sides = [self(expr.numerator, context), self(expr.denominator, context)]
        if _is_fractional(context) and not any(
            map(_is_fractional, map(self.dtype, (expr.numerator, expr.denominator)))
        ):
            sides = [f"{np.finfo(context).dtype.name}({side})" for side in sides]
        return f"({sides[0]} / {sides[1]})"

    def map_power(self, expr: Any, context: Any) -> str:
        dtype, exponent = self.dtype(expr), expr.exponent
        if is_number(exponent) and exponent in (1, 2):
            return f"({self(expr.base, context)} ** {int(exponent.real)})"
        is_plain = is_number(exponent) and exponent in (0.5, *range(-64, 65))
        power = literal(float(exponent.real)) if is_plain else self(exponent, dtype)
        return f"{dtype.name}({self.converted(expr.base, dtype, dtype)} ** {power})"

    def map_comparison(self, expr: Any, context: Any) -> str:
        if self.components(expr.left) or self.components(expr.right):
            raise unsupported(f"the comparison of vectors `{expr}`")
        return super().map_comparison(expr, self.dtype(Sum((expr.left, expr.right))))

    def map_if(self, expr: Any, context: Any) -> str:
        then, otherwise = (self.converted(arm, self.dtype(expr), context) for arm in (expr.then, expr.else_))
        return f"({then} if {self(expr.condition)} else {otherwise})"

    def map_type_cast(self, expr: Any, context: Any) -> str:
        return f"{expr.type.numpy_dtype.name}({self(expr.child, context)})"

    def function(self, call: Any) -> Any:
        """One that loopy itself defines."""
        function = self.callables[call.function.name]
        if not type(function).__module__.startswith("loopy."):
            raise unsupported(f"the function `{function.name}`, which only the target's own code defines,")
        return function

    def map_call(self, expr: Any, context: Any) -> str:
        function = self.function(expr)
        if function.name in ("indexof", "indexof_vec"):
            return self._position(function.name, *expr.parameters)
        if function.name == "dot":
            factors = [
                [self._of_component(at, it, None) for it in expr.parameters]
                for at in self.components(expr.parameters[0])
            ]
            return f"({' + '.join(map(' * '.join, factors))})"
        if re.fullmatch(r"make_[a-z]+\d+", str(function.name)) and self._component is not None:
            return self(expr.parameters[self._component], self.dtype(expr))
        if function.name not in _FUNCTIONS:
            raise unsupported(f"the function `{function.name}`")
        dtypes = [components(function.arg_id_to_dtype[at].numpy_dtype)[0] for at in range(len(expr.parameters))]
        arguments = [self.converted(it, dtype, dtype) for it, dtype in zip(expr.parameters, dtypes)]
        extrema = {name: "f" * (dtypes[0].kind == "f") + name for name in ("min", "max")}
        if function.name == "clamp":
            return "{min}({max}({}, {}), {})".format(*arguments, **extrema)
        return f"{extrema.get(function.name, function.name)}({', '.join(arguments)})"

    def _position(self, function: str, access: Any) -> str:
        """`indexof` counts whole vectors along an axis that is tagged `vec`, and `indexof_vec` their components."""
        array, within, terms = self.kernel.get_var_descriptor(access.aggregate.name), "", ["0"]
        length = array.vector_size(self.kernel.target)
        for axis, (index, stride) in enumerate(zip(access.index_tuple, strides_of(array) or (1,))):
            if array.dim_tags and isinstance(array.dim_tags[axis], VectorArrayDimTag):
                within = f" * {array.shape[axis]} + {self(index)}" if function == "indexof_vec" else ""
            else:
                terms.append(f"{self(index)} * ({size_text(stride)} // {length})")
        return f"(({' + '.join(terms)}){within})"
