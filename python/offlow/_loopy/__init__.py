"""loopy's kernels. loopy types, preprocesses and orders them; what would then be its code generator is here.

This package imports loopy, so it is itself imported only once a kernel has come.
"""

from ._function import LoopyFunction
from ._translation import translated

__all__ = ["LoopyFunction", "translated"]
