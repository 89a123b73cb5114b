"""`ctypes` swallows what a callback raises. Here that stops the program, and is raised again by the call."""

import copy
import ctypes
from collections.abc import Callable
from typing import Any

import dace

from .._native import stop_this_call


class _Guarded(dace.callback):
    raised: list[BaseException]

    def get_trampoline(self, *arguments: Any) -> Callable[..., Any]:
        function, raised = super().get_trampoline(*arguments), self.raised
        if not callable(function):
            return function
        result_type = self.as_ctypes()._restype_
        is_number = result_type not in (None, ctypes.py_object, ctypes.c_char_p, ctypes.c_void_p)

        def guarded(*given: Any) -> Any:
            try:
                if not raised:
                    result = function(*given)
                    return result_type(result).value if is_number else result
            except BaseException as failure:  # noqa: BLE001 (the call raises it)
                raised.append(failure)
                stop_this_call()
            return 0 if is_number else None

        return guarded


def guarded(descriptor: Any, raised: list[BaseException]) -> Any:
    """The descriptor of an argument. If that is a callback, its first exception goes to `raised`."""
    if not isinstance(descriptor.dtype, dace.callback):
        return descriptor
    dtype = _Guarded(descriptor.dtype.return_types, *descriptor.dtype.input_types)
    dtype.raised, descriptor = raised, copy.copy(descriptor)
    descriptor.dtype = dtype
    return descriptor
