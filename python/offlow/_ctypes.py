"""Addresses and members of `ctypes` objects, as DaCe's callers pass them."""

import ctypes
from typing import Any

from ._errors import error


def address(value: Any) -> int:
    """Of what a pointer, a string, a Python object or a function stands for."""
    if isinstance(value, ctypes.py_object):
        return id(value.value)
    return ctypes.cast(value, ctypes.c_void_p).value or 0


def member(structure: Any, path: str, wants_address: bool) -> Any:
    """The member at a path such as ``.mesh.cells``: a number's value or its place, or where an array lies."""
    kind: Any = type(structure)
    place = ctypes.addressof(structure)
    for name in path.split(".")[1:]:
        if issubclass(kind, ctypes._Pointer):
            kind, place = kind._type_, ctypes.c_void_p.from_address(place).value or 0
        fields = {field[0]: field[1] for field in getattr(kind, "_fields_", ())}
        if name not in fields or not place:
            raise error("argument", f"a `{kind.__name__}` does not give the member `{name}` of `{path[1:]}`")
        kind, place = fields[name], place + getattr(kind, name).offset
    if not wants_address:
        return kind.from_address(place).value
    is_pointer = issubclass(kind, ctypes._Pointer | ctypes.c_void_p | ctypes.c_char_p)
    return ctypes.c_void_p.from_address(place).value or 0 if is_pointer else place
