"""DaCe takes an array's address and trusts the rest. offlow may copy all that the graph declares, so it looks first."""

import ctypes
import warnings
from typing import Any, NamedTuple

import numpy as np

from .._errors import error


class Padded(NamedTuple):
    """A buffer that is shorter than the graph declares, and the copy that stands in for it during a call."""

    address: int
    length: int
    copy: np.ndarray
    written: bool

    def before(self) -> int:
        ctypes.memmove(self.copy.ctypes.data, self.address, self.length)
        return self.copy.ctypes.data

    def after(self) -> None:
        if self.written:
            ctypes.memmove(self.address, self.copy.ctypes.data, self.length)


def shape_of(array: Any) -> tuple[int, ...]:
    for protocol in ("__array_interface__", "__cuda_array_interface__"):
        if not hasattr(array, "shape") and hasattr(array, protocol):
            return tuple(getattr(array, protocol)["shape"])
    array = getattr(array, "ndarray", array)
    return tuple(getattr(array, "shape", ()))


def _end(array: Any) -> int | None:
    """The address behind the memory that an array on the host belongs to, if it says."""
    if isinstance(array, ctypes.Array):
        return ctypes.addressof(array) + ctypes.sizeof(array)
    if not hasattr(array, "__array_interface__"):
        return None
    array = np.asarray(array)
    while isinstance(array.base, np.ndarray):
        array = array.base
    steps = sum((extent - 1) * stride for extent, stride in zip(array.shape, array.strides) if stride > 0)
    return array.ctypes.data + (steps + array.itemsize if array.size else 0)


def examined(name: str, array: Any, address: int, span: int, written: bool) -> Padded | None:
    """Checks an array that the graph takes on the host, and that must have `span` bytes."""
    if getattr(array, "is_cuda", False):
        raise error("argument", f"`{name}` is on a GPU, but the graph takes it on the host")
    if written and getattr(array, "__array_interface__", {"data": (0, False)})["data"][1]:
        raise error("argument", f"`{name}` is read-only, but the graph writes it")
    end = _end(array)
    if end is None or address + span <= end:
        return None
    length = max(0, end - address)
    warnings.warn(f"`{name}` has {length} bytes, but the graph declares {span}. The rest count as zeros", stacklevel=2)
    return Padded(address, length, np.zeros(span, np.uint8), written)
