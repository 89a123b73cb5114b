"""offlow as a back end of GT4Py.

Importing this registers ``offlow:gpu`` and ``offlow:cpu`` for `gt4py.cartesian`. For `gt4py.next` it offers `run_gpu`
and `run_cpu`, and `from_dace`, which takes a DaCe back end with options of your own.
"""

import importlib
from typing import TYPE_CHECKING, Any

from . import _cartesian  # noqa: F401 (it registers the back ends)

if TYPE_CHECKING:
    from ._next import from_dace, run_cpu, run_gpu

__all__ = ["from_dace", "run_cpu", "run_gpu"]


def __getattr__(name: str) -> Any:
    """`gt4py.next` takes seconds to import, and users of `gt4py.cartesian` have no need of it."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module("._next", __name__), name)
