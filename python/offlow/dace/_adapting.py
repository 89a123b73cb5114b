"""Makes a graph's arguments those that DaCe's callers pass."""

import copy
from collections.abc import Collection, Iterator
from typing import Any

import dace


def _is_passed_by_address(name: str, it: Any) -> bool:
    is_elsewhere = it.storage == dace.StorageType.GPU_Global or name.startswith("__return")
    return isinstance(it, dace.data.Scalar) and not it.transient and is_elsewhere


def _stale_ends(sdfg: Any) -> Iterator[tuple[Any, int]]:
    """DaCe's transformations can leave a nested graph's own symbol in the memlet outside it, where DaCe never reads it."""
    in_layouts = {str(symbol) for array in sdfg.arrays.values() for symbol in array.free_symbols}
    stale = sdfg.free_symbols - sdfg.used_symbols(all_symbols=False) - in_layouts
    for state in sdfg.states() if stale else ():
        for edge in state.edges():
            if isinstance(edge.src, dace.nodes.NestedSDFG) or isinstance(edge.dst, dace.nodes.NestedSDFG):
                for axis, (_, end, _) in enumerate(edge.data.subset or ()):
                    if not stale.isdisjoint(map(str, dace.symbolic.symlist(end))):
                        yield edge.data, axis


def adapted(sdfg: Any, workspaces: Collection[str]) -> Any:
    """The graph itself, or a copy in which workspaces, and the scalars that DaCe passes by address, are arrays."""
    scalars = {name: it for name, it in sdfg.arrays.items() if _is_passed_by_address(name, it)}
    if not (scalars or workspaces or any(_stale_ends(sdfg))):
        return sdfg
    sdfg = copy.deepcopy(sdfg)
    for name, scalar in scalars.items():
        sdfg.arrays[name] = dace.data.Array(scalar.dtype, [1], storage=scalar.storage)
    for name in workspaces:
        sdfg.arrays[name].transient, sdfg.arrays[name].lifetime = False, dace.AllocationLifetime.Scope
    for memlet, axis in list(_stale_ends(sdfg)):
        (start, _, step), array = memlet.subset[axis], sdfg.arrays[memlet.data]
        memlet.subset[axis] = start, array.shape[axis] - array.offset[axis] - 1, step
    return sdfg
