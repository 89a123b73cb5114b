"""Faults as exceptions."""

from collections.abc import Sequence


class Error(Exception):
    """Anything that offlow refuses or fails to do."""

    #: The kind of fault, such as ``"invalid"``, ``"argument"``, ``"missing"`` or ``"run"``.
    fault: str = ""
    message: str = ""
    #: Labels from the graph's outermost block inwards. Empty if the fault has no place in a graph.
    place: tuple[str, ...] = ()
    #: That of the innermost element of the place that has one.
    guid: str | None = None
    help: str | None = None


class GraphError(Error):
    """The graph is unreadable, invalid or unsupported."""


class ArgumentError(Error, TypeError, ValueError):
    """An argument of a call is missing or does not fit. The message names it."""


_GRAPH_FAULTS = {"format", "syntax", "invalid", "placement", "out-of-bounds", "unsupported"}


def error(
    fault: str, message: str, place: Sequence[str] = (), guid: str | None = None, help: str | None = None
) -> Error:
    kind = GraphError if fault in _GRAPH_FAULTS else ArgumentError if fault == "argument" else Error
    lines = [message, f"  at {' > '.join(place)}" if place else "", f"  help: {help}" if help else ""]
    made = kind("\n".join(filter(None, lines)))
    made.fault, made.message, made.place, made.guid, made.help = fault, message, tuple(place), guid, help
    return made
