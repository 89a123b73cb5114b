"""Array code with NumPy's meaning, run one operation at a time or gathered into whole programs.

>>> context = LazyContext()  # or EagerContext()
>>> x = context.from_numpy(numpy.arange(1000.0))
>>> context.to_numpy(context.tag(Named("scale"), 2 * x + 3))

Functions come from `context.np`, or from NumPy itself: `numpy.sin(x)` gives an `Array`.
"""

from ._array import Array
from ._context import Context, EagerContext, LazyContext
from ._program import Kernel, Program
from ._tags import (
    AxisRole,
    BlockSize,
    DimensionAxis,
    DofAxis,
    ElementAxis,
    FaceAxis,
    Inlined,
    LateTagWarning,
    Named,
    Stored,
    Tag,
)

__all__ = [
    "Array",
    "AxisRole",
    "BlockSize",
    "Context",
    "DimensionAxis",
    "DofAxis",
    "EagerContext",
    "ElementAxis",
    "FaceAxis",
    "Inlined",
    "Kernel",
    "LateTagWarning",
    "LazyContext",
    "Named",
    "Program",
    "Stored",
    "Tag",
]
