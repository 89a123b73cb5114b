"""A loopy kernel on a context's arrays, which it may not change."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._compile import compile
from .._loopy._function import Plan, value_form
from .._loopy._sizes import row_major
from ..arrays import Array, Context


class Kernel:
    def __init__(self, context: Context, unit: Any) -> None:
        self._context, self._function = context, compile(unit, context.target)

    def __call__(self, given: Mapping[str, Any]) -> dict[str, Array]:
        numbers = {name: it for name, it in given.items() if np.isscalar(it) and self._function.takes_value(name)}
        arrays = {name: self._context.np.asarray(it) for name, it in given.items() if name not in numbers}
        forms: dict[str, Any] = {name: value_form(value) for name, value in numbers.items()}
        for name, array in arrays.items():
            forms[name] = array.dtype.name, None if self._function.takes_value(name) else row_major(array.shape)
        plan = self._function.plan(forms)
        results = {name: (it.shape, it.dtype) for name, it in arrays.items() if name in plan.outputs}
        results |= {name: (layout.shape, dtype) for name, (dtype, layout) in plan.missing.items()}

        def run(memory: Sequence[Any]) -> list[Any]:
            outputs = self._run(plan, {**numbers, **dict(zip(arrays, memory))}, arrays)
            return [outputs[name] for name in results]

        made = dict(zip(results, self._context._call(run, list(arrays.values()), list(results.values()))))
        return {name: made[name] for name in plan.outputs}

    def _run(self, plan: Plan, arguments: dict[str, Any], arrays: Mapping[str, Array]) -> dict[str, Any]:
        memory = self._context._memory
        for name, array in arrays.items():
            if not self._function.takes_value(name):
                data = memory.asarray(arguments[name], array.dtype).reshape(array.shape or 1)
                arguments[name] = data.copy() if name in plan.outputs else data
        for name in plan.missing:
            arguments[name] = plan.zeros(name, [memory.empty(0)])
        plan.run(arguments)
        return {name: memory.ascontiguousarray(arguments[name]) for name in plan.outputs}
