"""Contexts for the `arraycontext` package, and so for meshmode and grudge. It must be installed.

>>> actx = LazyArrayContext()  # or EagerArrayContext()
>>> dcoll = grudge.make_discretization_collection(actx, mesh, order=3)
>>> rhs = actx.compile(rhs)
"""

from ._context import EagerArrayContext, LazyArrayContext

__all__ = ["EagerArrayContext", "LazyArrayContext"]
