"""The interface of `arraycontext.ArrayContext`, over a context of `offlow.arrays`."""

import copy
import functools
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from arraycontext import ArrayContext, rec_map_array_container, with_array_context

from .. import arrays
from ..arrays import Array
from ..arrays._compiled import Compiled
from ..arrays._program import Hook
from ..arrays._tags import listed
from ._namespace import Namespace


class _Compiled(Compiled):
    """As in the package's other lazy contexts, every number is an input, and closures are read only once."""

    numbers = int, float, complex, np.number


def _leafwise(function: Callable[[Any], Any], expected: type, container: Any) -> Any:
    """Numbers stay as they are."""

    def checked(leaf: Any) -> Any:
        if not isinstance(leaf, expected) and not np.isscalar(leaf):
            raise TypeError(f"expected {expected.__module__}.{expected.__name__}, and not {type(leaf).__name__}")
        return function(leaf) if isinstance(leaf, expected) else leaf

    return rec_map_array_container(checked, container)


class _Context(ArrayContext):
    """
    :param target: ``"cuda"``, ``"cpu"``, or ``"auto"`` for the GPU if there is one.
    :param transform: called with each new `offlow.arrays.Kernel`, whose name and block size it may change.
    """

    array_types = (Array,)
    permits_inplace_modification = False
    supports_nonscalar_broadcasting = True
    permits_advanced_indexing = True
    _kind: ClassVar[type[arrays.Context]]

    def __init__(self, target: str = "auto", *, transform: Hook | None = None) -> None:
        #: The context that owns the arrays, with `sync`, `analyze`, `last_program` and `tag_report`.
        self.arrays = self._kind(target, transform=transform)
        self._kernels: dict[Any, Any] = {}
        super().__init__()

    def _get_fake_numpy_namespace(self) -> Namespace:
        return Namespace(self)

    def clone(self) -> "_Context":
        """It shares the compiled code, and takes frozen arrays with no copy."""
        other = copy.copy(self)
        other.np = other._get_fake_numpy_namespace()
        # What the libraries have memoised on this context refers to it.
        for name in [name for name in vars(other) if "memoize" in name]:
            delattr(other, name)
        return other

    def from_numpy(self, array: Any) -> Any:
        return with_array_context(_leafwise(self.arrays.from_numpy, np.ndarray, array), self)

    def to_numpy(self, array: Any) -> Any:
        return _leafwise(self.arrays.to_numpy, Array, self.freeze(array))

    def freeze(self, array: Any) -> Any:
        self.arrays.freeze(_leafwise(lambda leaf: leaf, Array, array))
        return with_array_context(array, None)

    def thaw(self, array: Any) -> Any:
        return with_array_context(_leafwise(self.arrays.thaw, Array, array), self)

    def tag(self, tags: Any, array: Any) -> Any:
        return _leafwise(functools.partial(self.arrays._retagged, listed(tags), None), Array, array)

    def tag_axis(self, iaxis: int, tags: Any, array: Any) -> Any:
        return _leafwise(functools.partial(self.arrays._retagged, listed(tags), iaxis), Array, array)

    def einsum(self, spec: str, *args: Any, arg_names: Any = None, tagged: Any = ()) -> Array:
        return self.tag(tagged, self.arrays.np.einsum(spec, *args))

    def transform_loopy_program(self, t_unit: Any) -> Any:
        """Sees each kernel of `call_loopy` once. offlow parallelises one that is left without hardware tags."""
        return t_unit

    def call_loopy(self, t_unit: Any, **kwargs: Any) -> dict[str, Array]:
        from ._loopy import Kernel

        if t_unit not in self._kernels:
            self._kernels[t_unit] = Kernel(self.arrays, self.transform_loopy_program(t_unit))
        return self._kernels[t_unit](kwargs)


class EagerArrayContext(_Context):
    """One kernel for each operation, launched one step late so that tags still reach it."""

    _kind = arrays.EagerContext


class LazyArrayContext(_Context):
    """Operations are gathered until a result is frozen or read, and then run as one program."""

    _kind = arrays.LazyContext

    def compile(self, f: Callable[..., Any]) -> Callable[..., Any]:
        return _Compiled(self.arrays, f)
