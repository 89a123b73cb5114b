"""Loop nests that are typed and in order, as the native module reads them. Expressions are the text of tasklets."""

from __future__ import annotations

from typing import Literal, NamedTuple


class Assign(NamedTuple):
    target: str
    value: str
    is_atomic: bool = False


class Loop(NamedTuple):
    iname: str
    first: str
    last: str
    is_unrolled: bool
    body: list[Step]


class If(NamedTuple):
    condition: str
    body: list[Step]


class Launch(NamedTuple):
    #: For each axis, x last: the name of its index, the first value, and the number of values.
    blocks: list[tuple[str, str, str]]
    threads: list[tuple[str, str, str]]
    block_size: list[int]
    body: list[Step]


Step = Assign | Loop | If | Launch | Literal["barrier"]


class Variable(NamedTuple):
    name: str
    #: An argument is a ``"value"`` or an ``"array"``. A temporary is a ``"thread"``'s, a ``"block"``'s or ``"global"``.
    kind: str
    dtype: str
    #: Empty for a single value.
    shape: list[str]
    #: In elements. `None` is row-major.
    strides: list[str] | None = None


class Nest(NamedTuple):
    name: str
    arguments: list[str]
    #: Each with its type.
    symbols: list[tuple[str, str]]
    variables: list[Variable]
    #: Arrays of one axis that are compiled in, each with its type and its values.
    tables: list[tuple[str, str, list[str]]]
    steps: list[Step]
