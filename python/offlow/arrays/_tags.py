"""What can be said about an array, or about one of its axes."""

import functools
import re
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Any, ClassVar


class LateTagWarning(UserWarning):
    """A tag came after its array's kernel had run."""


class Tag:
    """Derive from it for tags of your own. Two are equal if they have one class and equal attributes."""

    #: An array, or an axis, has at most one tag of each family.
    family: ClassVar[str | None] = None

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash((type(self), *vars(self).items()))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, vars(self).values()))})"


@dataclass(frozen=True)
class Named(Tag):
    """The array gets a kernel of its own, with this in its name."""

    family = "name"
    name: str

    def __post_init__(self) -> None:
        _check_name(self.name)


@dataclass(frozen=True)
class NameHint(Tag):
    """What the name tags of other libraries mean: the kernel that computes the array has this in its name."""

    name: str


@dataclass(frozen=True)
class BlockSize(Tag):
    """The array gets a kernel of its own, with so many threads in a block."""

    family = "block size"
    threads: int

    def __post_init__(self) -> None:
        if not 1 <= self.threads <= 1024:
            raise ValueError(f"a block has 1 to 1024 threads, and not {self.threads}")


class Stored(Tag):
    """The array is computed once, by a map of its own."""

    family = "storage"


class Inlined(Tag):
    """The array is computed anew at each use, unless it is read or is an operand in eager mode."""

    family = "storage"


@dataclass(frozen=True)
class AxisRole(Tag):
    """What an axis counts. It names the loop over that axis."""

    family = "role"
    role: str

    def __post_init__(self) -> None:
        _check_name(self.role)


def ElementAxis() -> AxisRole:
    return AxisRole("element")


def DofAxis() -> AxisRole:
    return AxisRole("dof")


def FaceAxis() -> AxisRole:
    return AxisRole("face")


def DimensionAxis() -> AxisRole:
    return AxisRole("dimension")


def _check_name(name: str) -> None:
    if not re.fullmatch("[A-Za-z][A-Za-z0-9_]*", name):
        raise ValueError(f"{name!r} cannot be a name in generated code")


Tags = tuple[Hashable, ...]


def listed(tags: Any) -> Tags:
    """One tag or several. A class, or a function such as `ElementAxis`, stands for what calling it gives."""
    several = tags if isinstance(tags, list | tuple | set | frozenset) else [] if tags is None else [tags]
    made = tuple(tag() if callable(tag) and not isinstance(tag, Tag) else tag for tag in several)
    hash(made)
    return made


def _hint(name: str) -> NameHint:
    return NameHint(re.sub("^[^A-Za-z]+|[^A-Za-z0-9_]", "", name) or "array")


#: The tags of other libraries, by package and class. Those packages are never imported.
_MEANINGS: dict[str, Callable[[Any], Tag]] = {
    "arraycontext.NameHint": lambda tag: _hint(tag.name),
    "pytato.Named": lambda tag: _hint(tag.name),
    "pytato.PrefixNamed": lambda tag: _hint(tag.prefix),
    "pytato.ImplStored": lambda _: Stored(),
    "pytato.ImplInlined": lambda _: Inlined(),
    "meshmode.DiscretizationElementAxisTag": lambda _: ElementAxis(),
    "meshmode.DiscretizationDOFAxisTag": lambda _: DofAxis(),
    "meshmode.DiscretizationFlattenedDOFAxisTag": lambda _: DofAxis(),
    "meshmode.DiscretizationFaceAxisTag": lambda _: FaceAxis(),
    "meshmode.DiscretizationDimAxisTag": lambda _: DimensionAxis(),
}


def _qualified(kind: type) -> str:
    return f"{kind.__module__.partition('.')[0]}.{kind.__name__}"


@functools.cache
def _foreign(kind: type) -> tuple[Callable[[Any], Tag] | None, type | None]:
    """What tags of a class mean, and their family: for pytools, the class that derives from `UniqueTag`."""
    meanings = (_MEANINGS[name] for name in map(_qualified, kind.__mro__) if name in _MEANINGS)
    families = (it for it in kind.__mro__ if "pytools.UniqueTag" in map(_qualified, it.__bases__))
    return next(meanings, None), next(families, None)


def meaning(tag: Any) -> Any:
    """The tag of ours that another library's stands for. Any other tag stands for itself."""
    translate, _ = _foreign(tag.__class__)
    return translate(tag) if translate else tag


def _family(tag: Any) -> Hashable:
    return _foreign(tag.__class__)[1] or getattr(tag, "family", None)


def rival(tags: Tags, tag: Hashable) -> Hashable | None:
    family = _family(tag)
    return next((it for it in tags if family and it != tag and _family(it) == family), None)


def replaced(tags: Tags, new: Tags) -> Tags:
    """As `added`, but a new tag takes the place of an old one of its family. Sets have no order, so these get one."""
    return added(tuple(tag for tag in tags if not rival(new, tag)), sorted(new, key=repr))


def added(tags: Tags, new: Iterable[Hashable]) -> Tags:
    for tag in new:
        if other := rival(tags, tag):
            raise ValueError(f"{tag!r} cannot join {other!r}: there is room for one tag of their family")
        tags = tags if tag in tags else (*tags, tag)
    return tags
