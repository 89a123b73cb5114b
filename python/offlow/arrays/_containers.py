"""Containers of arrays, nested in any way: tuples, lists, dictionaries, dataclasses, NumPy's arrays of objects, and
whatever is registered with the `arraycontext` package.
"""

import dataclasses
import functools
import sys
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np


class _Kind(NamedTuple):
    #: Gives the keys and the parts, or `None` if this one is no container after all.
    split: Callable[[Any], tuple[Hashable, Iterable[Any]] | None]
    #: From a container, its keys and new parts.
    join: Callable[[Any, Any, list[Any]], Any]


def _object_array(shape: tuple[int, ...], parts: Iterable[Any]) -> np.ndarray[Any, Any]:
    return np.fromiter(parts, object).reshape(shape)


def _registered(package: Any) -> _Kind:
    def split(value: Any) -> tuple[Hashable, Iterable[Any]]:
        parts = dict(package.serialize_container(value))
        return tuple(parts), parts.values()

    return _Kind(split, lambda value, keys, parts: package.deserialize_container(value, list(zip(keys, parts))))


@functools.lru_cache(1024)
def _kind(kind: type) -> _Kind | None:
    if issubclass(kind, np.ndarray):
        return _Kind(
            lambda value: (value.shape, value.flat) if value.dtype == object else None,
            lambda _, shape, parts: _object_array(shape, parts),
        )
    if (package := sys.modules.get("arraycontext")) and package.is_array_container_type(kind):
        return _registered(package)
    if issubclass(kind, tuple | list):
        make = getattr(kind, "_make", kind)
        return _Kind(lambda value: (None, value), lambda _, keys, parts: make(parts))
    if issubclass(kind, dict):
        return _Kind(lambda value: (tuple(value), value.values()), lambda _, keys, parts: dict(zip(keys, parts)))
    if not dataclasses.is_dataclass(kind):
        return None
    names = [field.name for field in dataclasses.fields(kind) if field.init]
    return _Kind(
        lambda value: (None, [getattr(value, name) for name in names]),
        lambda value, _, parts: dataclasses.replace(value, **dict(zip(names, parts))),
    )


def mapped(function: Callable[[Any], Any], value: Any) -> Any:
    """The same containers, with `function` applied to each leaf."""
    kind = _kind(value.__class__)
    if kind is None or (split := kind.split(value)) is None:
        return function(value)
    return kind.join(value, split[0], [mapped(function, part) for part in split[1]])


def outline(value: Any, found: list[Any]) -> Hashable:
    """Equal for values whose containers are alike. The leaves are added to `found`."""
    kind = _kind(value.__class__)
    if kind is None or (split := kind.split(value)) is None:
        found.append(value)
        return None
    return value.__class__, split[0], *[outline(part, found) for part in split[1]]


def leaves(value: Any) -> list[Any]:
    found: list[Any] = []
    outline(value, found)
    return found


def hides(wanted: type, leaf: Any, depth: int = 3) -> bool:
    """Whether something that is no container that we know holds an object of this type all the same."""
    if isinstance(leaf, wanted):
        return True
    if depth == 0 or isinstance(leaf, str | bytes | range | type | np.ndarray) or callable(leaf):
        return False
    if isinstance(leaf, Collection):
        parts = list(leaf.values() if isinstance(leaf, Mapping) else leaf)
    else:
        names = [*getattr(leaf, "__dict__", ()), *getattr(leaf, "__slots__", ())]
        parts = [getattr(leaf, name, None) for name in names if not name.startswith("_")]
    return any(hides(wanted, part, depth - 1) for part in leaves(parts))
