"""Transients whose memory the caller supplies. To offlow they are arguments, which lie one after another there."""

from collections.abc import Iterator, Mapping
from typing import Any

import dace

from .._errors import error


class Workspaces:
    def __init__(self, sdfg: Any) -> None:
        def is_external(it: Any) -> bool:
            return it.transient and it.lifetime == dace.AllocationLifetime.External and type(it) is dace.data.Array

        self.arrays = {name: it for name, it in sdfg.arrays.items() if is_external(it)}
        self._given: dict[Any, Any] = {}

    def _places(self, symbols: Mapping[str, int]) -> Iterator[tuple[str, Any, int, int]]:
        """Each array, with its storage, its start and its end."""
        ends: dict[Any, int] = {}
        for name, array in self.arrays.items():
            storage = dace.StorageType.CPU_Heap if array.storage == dace.StorageType.Default else array.storage
            start = ends.get(storage, 0)
            ends[storage] = start + int(dace.symbolic.evaluate(array.total_size, dict(symbols))) * array.dtype.bytes
            yield name, storage, start, ends[storage]

    def sizes(self, symbols: Mapping[str, int]) -> dict[Any, int]:
        return {storage: end for _, storage, _, end in self._places(symbols)}

    def give(self, storage: Any, memory: Any) -> None:
        self._given[storage] = memory

    def addresses(self, symbols: Mapping[str, int]) -> dict[str, int]:
        found = {}
        for name, storage, start, end in self._places(symbols):
            if storage not in self._given or getattr(self._given[storage], "nbytes", end) < end:
                message = f"`{name}` needs a workspace of {self.sizes(symbols)[storage]} bytes in {storage.name}"
                raise error("argument", message, help="call `initialize`, and then `set_workspace`")
            found[name] = dace.dtypes.array_interface_ptr(self._given[storage], storage) + start
        return found
