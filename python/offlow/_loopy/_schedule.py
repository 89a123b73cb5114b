"""From loopy's linearization to steps.

A subkernel with inames that are tagged `g` or `l` becomes a launch. One without becomes plain loops, for the graph
passes to parallelise. Loops may run over more than their domain; each instruction tests what is then left open.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from loopy import schedule
from loopy.kernel import data
from loopy.kernel.tools import get_hw_axis_base_for_codegen
from loopy.symbolic import aff_to_expr, get_dependencies

from .._nest import If, Launch, Loop, Step
from .._pymbolic import is_number, unsupported
from . import _domains
from ._expressions import Expressions
from ._instructions import effect, predicates
from ._variables import safe, size_text

MOST_THREADS = 1024
_UNROLLED = data.UnrollTag, data.UnrolledIlpTag, data.VectorizeTag


class Item(NamedTuple):
    """One of loopy's schedule items, with those inside it."""

    head: Any
    body: list[Any]

    def heads(self) -> Iterator[Any]:
        yield self.head
        for item in self.body:
            yield from item.heads()


class Scope(NamedTuple):
    #: The inames that have a value.
    inames: frozenset[str]
    #: What holds of them and of the parameters.
    known: Any
    is_launch: bool = False


def _nested(items: Iterator[Any]) -> list[Item]:
    found = []
    while not isinstance(head := next(items, None), schedule.EndBlockItem | None):
        found.append(Item(head, _nested(items) if isinstance(head, schedule.BeginBlockItem) else []))
    return found


class Schedule:
    def __init__(self, text: Expressions) -> None:
        self.kernel, self.text = text.kernel, text

    def steps(self) -> list[Step]:
        return self._steps(_nested(iter(self.kernel.linearization)), Scope(frozenset(), self._assumptions()))

    def _assumptions(self) -> Any:
        return _domains.plain(self.kernel.assumptions)

    def _instructions(self, item: Item) -> list[Any]:
        ids = [head.insn_id for head in item.heads() if isinstance(head, schedule.RunInstruction)]
        return [self.kernel.id_to_insn[it] for it in ids]

    def _points(self, inames: frozenset[str], kept: frozenset[str]) -> Any:
        """The domain of some inames, as those that are `kept` see it."""
        return _domains.without(_domains.plain(self.kernel.get_inames_domain(inames)), self.kernel.all_inames() - kept)

    def _steps(self, items: list[Item], scope: Scope) -> list[Step]:
        steps: list[Step] = []
        # Neighbours share a test, until one of them writes what it reads.
        shared: If | None = None
        for item in items:
            if isinstance(item.head, schedule.RunInstruction):
                shared = self._add(self.kernel.id_to_insn[item.head.insn_id], scope, steps, shared)
                continue
            shared = None
            if isinstance(item.head, schedule.Barrier):
                steps += ["barrier"] if scope.is_launch else []
            else:
                steps += (self._loop if isinstance(item.head, schedule.EnterLoop) else self._subkernel)(item, scope)
        return steps

    def _add(self, instruction: Any, scope: Scope, steps: list[Step], shared: If | None) -> If | None:
        """Adds an instruction to the steps, and returns the test that the next may share."""
        points = self._points(instruction.within_inames, instruction.within_inames)
        work = effect(instruction, self.text, scope.is_launch)
        if not work or points.intersect(scope.known).is_empty():
            return shared
        guard = _domains.guard(points, scope.known, self.text.index_name)
        condition = " and ".join([*([guard] if guard else []), *predicates(instruction, self.text)])
        if not condition:
            steps += work
            return None
        if shared is None or shared.condition != condition:
            steps.append(shared := If(condition, []))
        shared.body.extend(work)
        tested = get_dependencies(tuple(instruction.predicates)) | self.kernel.all_params()
        places = self.text.variables.places
        written = {getattr(places.get(name), "name", name) for name in instruction.assignee_var_names()}
        return None if any(getattr(places.get(name), "name", name) in written for name in tested) else shared

    def _loop(self, item: Item, scope: Scope) -> list[Step]:
        iname, kernel = item.head.iname, self.kernel
        waits = scope.is_launch and any(isinstance(head, schedule.Barrier) for head in item.heads())
        outer = scope.inames.intersection(*(instruction.within_inames for instruction in self._instructions(item)))
        if waits:
            outer = frozenset(it for it in outer if not kernel.iname_tags_of_type(it, data.LocalInameTag))
        is_unrolled = scope.is_launch and bool(kernel.iname_tags_of_type(iname, _UNROLLED))
        points = self._points(frozenset([iname]), outer | {iname})
        if is_unrolled:
            points = _domains.without(points.intersect(self._assumptions()), outer | kernel.all_params())
        bounds = _domains.bounds(points, iname, scope.known, self.text.index_name)
        if bounds is None:
            return []
        known = scope.known.intersect(bounds.around).intersect(bounds.above).intersect(bounds.below)
        body = self._steps(item.body, scope._replace(inames=scope.inames | {iname}, known=known))
        loop: list[Step] = [Loop(safe(iname), bounds.first, bounds.last, is_unrolled, body)] if body else []
        guard = _domains.guard(bounds.around, scope.known, self.text.index_name)
        return [If(guard, loop)] if guard and loop else loop

    def _subkernel(self, item: Item, scope: Scope) -> list[Step]:
        instructions, axes = self._instructions(item), dict[tuple[bool, int], list[str]]()
        for iname in sorted(set().union(*(instruction.within_inames for instruction in instructions))):
            for tag in self.kernel.iname_tags_of_type(iname, (data.GroupInameTag, data.LocalInameTag)):
                if tag.axis > 2:
                    raise unsupported(f"the tag `{tag}` of `{iname}`", "a GPU has three axes")
                axes.setdefault((isinstance(tag, data.LocalInameTag), tag.axis), []).append(iname)
        if not axes:
            return self._steps(item.body, scope)
        ids = frozenset(instruction.id for instruction in instructions)
        _, sizes = self.kernel.get_grid_sizes_for_insn_ids_as_exprs(ids, self.text.callables, return_dict=True)
        if not all(map(is_number, sizes.values())) or math.prod(sizes.values()) > MOST_THREADS:
            shape = " by ".join(str(sizes[axis]) for axis in sorted(sizes))
            raise unsupported(f"a block of {shape} threads", f"numbers must bound it, to {MOST_THREADS} in all")
        launch = Launch([], [], [int(sizes.get(axis, 1)) for axis in range(3)], [])
        inner = Scope(scope.inames.union(*axes.values()), scope.known, is_launch=True)
        for (is_local, axis), inames in sorted(axes.items(), reverse=True):
            extent, known = self._axis(inames, launch.block_size[axis] if is_local else None, scope)
            (launch.threads if is_local else launch.blocks).append(extent)
            inner = inner._replace(known=inner.known.intersect(known))
        launch.body.extend(self._steps(item.body, inner))
        self.text.hardware.clear()
        return [launch] if launch.body else []

    def _axis(self, inames: list[str], size: int | None, scope: Scope) -> tuple[tuple[str, str, str], Any]:
        """The range of a hardware axis, and what holds all along it. Each iname starts at the axis's first index."""
        starts = [aff_to_expr(get_hw_axis_base_for_codegen(self.kernel, iname)) for iname in inames]
        known, sizes, index = scope.known, [], safe(inames[0])
        for iname, start in zip(inames, starts):
            self.text.hardware[iname] = f"({index} + {size_text(start - starts[0])})" if start != starts[0] else index
            if is_number(start):
                known = _domains.between(known, iname, start, None if size is None else start + size - 1)
            points = self._points(frozenset([iname]), frozenset([iname]))
            if size is None and (bounds := _domains.bounds(points, iname, scope.known, self.text.index_name)):
                sizes.append(f"{bounds.last} + 1 - {size_text(start)}")
                known = known.intersect(bounds.below) if len(inames) == 1 else known
        count = str(size or 0) if not sizes else sizes[0] if len(sizes) == 1 else f"max({', '.join(sizes)})"
        return (index, size_text(starts[0]), count), known
