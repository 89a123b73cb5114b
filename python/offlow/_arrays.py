"""What differs between array libraries. The native module asks once for each type of array."""

import functools
import math
import operator
import sys
from collections.abc import Callable
from typing import Any, NamedTuple


class Library(NamedTuple):
    #: Gives a capsule of NumPy's or DLPack's that describes an array, with no copy and no wait.
    export: Callable[[Any], object]
    #: Gives the current stream on a GPU. With `None`, a call waits for the GPU before and after.
    stream: Callable[[int], int | None] = lambda gpu: None
    #: Makes an array on a GPU, from the arguments of `new_array` after the first.
    new: Callable[[int, str, list[int], list[int], int], Any] | None = None
    #: Says whether an array may be written. It is asked only about DLPack's old capsules, which cannot tell.
    is_writable: Callable[[Any], bool] = lambda array: True


def _export_dlpack(array: Any) -> object:
    try:
        return array.__dlpack__(max_version=(1, 0))
    except TypeError:
        return array.__dlpack__()


def _says_writable(array: Any) -> bool:
    """An array that does not say so by some other protocol may be immutable, as JAX's and TensorFlow's are."""
    for protocol in ("__cuda_array_interface__", "__array_interface__"):
        if isinstance(data := getattr(array, protocol, {}).get("data"), tuple):
            return not data[1]
    try:
        return not memoryview(array).readonly
    except (TypeError, BufferError):
        return False


_NUMPY = Library(operator.attrgetter("__array_struct__"))
_DLPACK = Library(_export_dlpack, is_writable=_says_writable)


@functools.cache
def _torch() -> Library:
    import torch
    from torch.utils.dlpack import to_dlpack

    # `Tensor.__dlpack__` and `torch.cuda.current_stream` each cost more than all the rest of a call.
    def export(tensor: Any) -> object:
        if tensor.is_conj() or tensor.is_neg():
            raise BufferError("it is a lazily conjugated or negated view")
        return to_dlpack(tensor)

    def new(gpu: int, dtype: str, shape: list[int], strides: list[int], capacity: int) -> Any:
        return torch.empty_strided(shape, strides, dtype=getattr(torch, dtype), device=gpu)

    quick_stream = getattr(torch._C, "_cuda_getCurrentRawStream", None)
    return Library(export, quick_stream or (lambda gpu: torch.cuda.current_stream(gpu).cuda_stream), new)


@functools.cache
def _cupy() -> Library:
    import cupy

    def new(gpu: int, dtype: str, shape: list[int], strides: list[int], capacity: int) -> Any:
        with cupy.cuda.Device(gpu):
            memory = cupy.empty(capacity, dtype)
            return cupy.ndarray(shape, dtype, memory.data, tuple(stride * memory.itemsize for stride in strides))

    return Library(lambda array: array.__dlpack__(stream=-1), lambda gpu: cupy.cuda.get_current_stream(gpu).ptr, new)


@functools.lru_cache(1024)
def library_of(kind: type) -> Library | None:
    """`None` if objects of this type are no arrays."""

    def is_a(module: str, name: str) -> bool:
        return module in sys.modules and issubclass(kind, getattr(sys.modules[module], name))

    if is_a("numpy.ma", "MaskedArray"):
        return None
    if is_a("numpy", "ndarray"):
        return _NUMPY
    if is_a("torch", "Tensor"):
        return _torch()
    if is_a("cupy", "ndarray"):
        return _cupy()
    return _DLPACK if hasattr(kind, "__dlpack__") else None


def layout(value: Any) -> tuple[Any, ...]:
    """All that DaCe reads of an array or a number to describe it."""
    strides = value.stride() if hasattr(value, "stride") else getattr(value, "strides", None)
    dtype, shape = getattr(value, "dtype", None), getattr(value, "shape", None)
    return type(value), dtype, shape, strides


def new_array(
    library: Library | None, gpu: int | None, dtype: str, shape: list[int], strides: list[int], capacity: int
) -> Any:
    """An array for a result: the library's on that GPU if it can make one, else NumPy's. Sizes count elements."""
    reach = 1 + sum((extent - 1) * stride for extent, stride in zip(shape, strides)) if math.prod(shape) else 0
    if library is not None and library.new is not None and gpu is not None:
        return library.new(gpu, dtype, shape, strides, max(capacity, reach))
    import numpy

    memory = numpy.zeros(max(capacity, reach), dtype)
    return numpy.ndarray(shape, dtype, memory, strides=[stride * memory.itemsize for stride in strides])


def dtype_name(value: Any) -> str:
    import numpy

    return str(value.dtype if hasattr(value, "dtype") else numpy.asarray(value).dtype).removeprefix("torch.")


class Outputs(tuple[Any, ...]):
    """The arrays that a kernel wrote. They can also be had by name, as items or as attributes."""

    names: tuple[str, ...] = ()

    @classmethod
    def of(cls, arrays: dict[str, Any]) -> "Outputs":
        outputs = cls(arrays.values())
        outputs.names = tuple(arrays)
        return outputs

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            return dict(zip(self.names, self))[key]
        return super().__getitem__(key)

    def __getattr__(self, name: str) -> Any:
        if name not in self.names:
            raise AttributeError(name)
        return self[name]
