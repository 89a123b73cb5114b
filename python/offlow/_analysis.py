"""What a graph costs, and the code that it gives."""

import os
from collections.abc import Mapping
from typing import Any

from . import _native


class Record(dict[str, Any]):
    """A dictionary whose keys are also attributes, so that `costs["flops"]["exact"]` is `costs.flops.exact`."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]


def _records(data: Any) -> Any:
    if isinstance(data, dict):
        return Record({key: _records(value) for key, value in data.items()})
    return [_records(item) for item in data] if isinstance(data, list) else data


def analyze(
    graph: _native.Graph,
    sizes: Mapping[str, int],
    inputs: Mapping[str, Any] | str | os.PathLike[str] | None,
    costs: Mapping[str, int] | None,
    table: Mapping[str, int] | None,
) -> Record:
    import numpy as np

    def packed(value: Any) -> tuple[str, tuple[int, ...], bytes]:
        array = np.asarray(value.get() if hasattr(value, "__cuda_array_interface__") else value)
        return array.dtype.name, array.shape, array.astype(array.dtype.newbyteorder("="), copy=False).tobytes()

    if isinstance(inputs, str | os.PathLike):
        with np.load(inputs) as file:
            inputs = dict(file)
    arrays = None if inputs is None else {name: packed(value) for name, value in {**inputs, **sizes}.items()}
    prices = {**(table or {}), **(costs or {})}
    return _records(_native.analyze(graph, dict(sizes), arrays, prices, table is not None))


class Code:
    """Generated source. Making it needs no compiler and no GPU."""

    def __init__(self, graph: _native.Graph, target: str, sizes: Mapping[str, int], device_args: bool) -> None:
        self._code = _records(_native.code(graph, target, dict(sizes), device_args))
        #: For each kernel: its name as `kernel`, its `block`, and the number of `blocks` if the sizes are known.
        self.launches: list[Record] = self._code.build.launches

    def device_code(self) -> str:
        """The CUDA kernels. For the CPU, the work is in the host's code, and so this is that."""
        return self._code.device or self._code.host

    def host_code(self) -> str:
        """The C++ that allocates, copies and launches."""
        return self._code.host
