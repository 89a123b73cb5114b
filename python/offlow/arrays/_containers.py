"""Tuples, lists, dictionaries and dataclasses of arrays, nested in any way."""

import dataclasses
from collections.abc import Callable, Hashable
from typing import Any


def _parts(value: Any) -> dict[Any, Any] | None:
    if isinstance(value, tuple | list):
        return dict(enumerate(value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.init}
    return value if isinstance(value, dict) else None


def mapped(function: Callable[[Any], Any], value: Any) -> Any:
    """The same containers, with `function` applied to each leaf."""
    parts = _parts(value)
    if parts is None:
        return function(value)
    parts = {key: mapped(function, part) for key, part in parts.items()}
    if isinstance(value, tuple | list):
        return getattr(value, "_make", type(value))(parts.values())
    return parts if isinstance(value, dict) else dataclasses.replace(value, **parts)


def leaves(value: Any) -> list[Any]:
    parts = _parts(value)
    return [value] if parts is None else [leaf for part in parts.values() for leaf in leaves(part)]


def outline(describe: Callable[[Any], Hashable], value: Any) -> Hashable:
    """Equal for values whose containers are alike, and whose leaves have equal descriptions."""
    parts = _parts(value)
    if parts is None:
        return describe(value)
    return type(value), *((key, outline(describe, part)) for key, part in parts.items())
