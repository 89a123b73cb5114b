"""Random programs as a scientist would write them: NumPy slices, loops and maps, as source text.

Each means the same to Python and to DaCe's front ends, so the constructs that those translate wrongly are left out:
NumPy's `maximum` and `max` of data with NaN, and `%` of negative numbers in DaCe 1. Numbers are small multiples of
powers of two, so that sums come out alike in any order.
"""

import random
import re
from collections.abc import Callable
from dataclasses import dataclass

#: The type and the shape of each array that a program may use.
ARRAYS = {
    **dict.fromkeys("abc", ("float64", "N")),
    **dict.fromkeys("ABC", ("float64", "N, M")),
    **dict.fromkeys("ST", ("float64", "N, N")),
    **dict.fromkeys("fg", ("float32", "N")),
    **dict.fromkeys("pq", ("int32", "N")),
    **dict.fromkeys("uv", ("int64", "N")),
    "w": ("uint64", "N"),
    "at": ("int64", "N"),
    "reals": ("float64", "4"),
    "counts": ("int64", "4"),
}


@dataclass
class Program:
    name: str
    arguments: list[str]
    body: str

    def for_dace(self) -> str:
        parameters = ", ".join(f"{name}: dace.{ARRAYS[name][0]}[{ARRAYS[name][1]}]" for name in self.arguments)
        head = 'import dace\nimport numpy as np\n\nN, M = (dace.symbol(name, dace.int64) for name in "NM")\n\n\n'
        return f"{head}@dace.program\ndef {self.name}({parameters}):\n{self.body}\n"

    def for_python(self) -> str:
        body = re.sub(r"dace\.map\[(.*):(.*)\]", r"range(\1, \2)", self.body)
        return f"def {self.name}({', '.join(self.arguments)}):\n{body}\n"


def program(seed: int, generation: int) -> Program:
    writer = Writer(seed, generation)
    lines = [line for _ in range(writer.dice.randint(1, 3)) for line in writer.piece()]
    body = "\n".join(indented(lines))
    used = set(re.findall(r"\w+", body))
    # Each size must be the extent of some argument.
    used |= {"A"} if "M" in used else {"a"}
    return Program(f"random_{seed}", [name for name in ARRAYS if name in used], body)


def indented(lines: list[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def nest(headers: list[str], body: list[str]) -> list[str]:
    for header in reversed(headers):
        body = [f"{header}:", *indented(body)]
    return body


class Writer:
    def __init__(self, seed: int, generation: int) -> None:
        self.dice, self.generation, self.names = random.Random(seed), generation, 0

    def piece(self) -> list[str]:
        kinds: list[Callable[[], list[str]]] = [
            self.slices, self.integers, self.integers, self.index_arithmetic, self.reduction, self.product,
            self.inner_maps, self.inner_maps, self.accumulation, self.recurrence, self.search, self.packing,
            self.scatter, self.sweep, self.elimination, self.contraction, self.time_loop, self.columns,
        ]  # fmt: skip
        return self.dice.choice(kinds)()

    def pick(self, *choices: str) -> str:
        return self.dice.choice(choices)

    def chance(self, percent: int) -> bool:
        return self.dice.randrange(100) < percent

    def fresh(self, *stems: str) -> list[str]:
        self.names += 1
        return [f"{stem}{self.names}" for stem in stems]

    def shuffled(self, names: str) -> list[str]:
        return self.dice.sample(names, len(names))

    def factor(self) -> str:
        return self.pick("0.5", "2.0", "-1.0", "0.25", "3.0")

    def real(self, operands: list[str], depth: int = 2, scalar: bool = False) -> str:
        if depth == 0 or self.chance(20):
            return self.pick(*operands)
        a, b = (self.real(operands, depth - 1, scalar) for _ in range(2))
        forms = [f"({a} + {b})", f"({a} - {b})", f"({a} * {b})", f"({self.factor()} * {a})", f"({a} / 4.0)", f"(-{a})"]
        if scalar:
            forms += [f"abs({a})", f"({a} if {b} > 0.5 else {b})"]
        else:
            forms += [f"np.abs({a})", f"np.where({b} > 0.5, {a}, {b})"]
        return self.pick(*forms)

    def whole(self, operands: list[str], depth: int = 2) -> str:
        if depth == 0 or self.chance(15):
            return self.pick(*operands)
        a, b = (self.whole(operands, depth - 1) for _ in range(2))
        operators = ["+", "-", "*", "*", "//", "&", "|", "^", "<<", ">>"] + ["%"] * (self.generation == 2)
        return self.pick(f"({a} {self.pick(*operators)} {b})", f"({a} {self.pick(*operators)} {b})", f"(-{a})")

    def over(self, variable: str, start: str, end: str) -> str:
        """A loop in either direction."""
        if self.chance(70):
            return f"for {variable} in range({start}, {end})"
        return f"for {variable} in range({end} - 1, {start} - 1, -1)"

    def guarded(self, condition: str, body: list[str]) -> list[str]:
        return nest([f"if {condition}"], body) if self.chance(30) else body

    def slices(self) -> list[str]:
        if self.chance(50):
            names, parts = (
                self.pick("abc", "abc", "fg"),
                self.dice.choice([["1:-1", ":-2", "2:"], ["1:", ":-1"], [":"]]),
            )
        else:
            names, parts = "ABC", self.dice.choice([["1:, :", ":-1, :"], ["1:-1, 1:", "2:, :-1", ":-2, 1:"], [":, :"]])
        operands = [f"{name}[{self.pick(*parts)}]" for name in names * 2]
        value = f"{self.real(operands)} + {self.pick(*operands)}"
        return [f"{self.pick(*operands)} {self.pick('=', '=', '+=', '*=')} {value}"]

    def integers(self) -> list[str]:
        names = self.pick("pq", "uv")
        if self.chance(25):
            a, b = self.whole([*names], 1), self.pick("w", *names, f"{names[0]} + {names[1]}")
            return [f"{self.pick(*names)}[:] = np.where({a} {self.pick('<', '>=', '==')} {b}, {names[0]}, {names[1]})"]
        if self.chance(50):
            return [f"{self.pick(*names)}[:] = {self.whole([*names])}"]
        (i,) = self.fresh("i")
        value = self.whole([f"{name}[{i}]" for name in names])
        return nest([f"for {i} in range(N)"], [f"{self.pick(*names)}[{i}] = {value}"])

    def index_arithmetic(self) -> list[str]:
        (i,) = self.fresh("i")
        shifted = f"({self.pick('', '2 * ', '-')}{i} - {self.dice.randint(0, 9)})"
        value = self.pick(f"{shifted} // {self.pick('2', '3', '-4')}", f"u[({i} + 3) % N]", f"v[{i} // 2] + {shifted}")
        return nest([f"for {i} in range(N)"], [f"{self.pick('u', 'v')}[{i}] = {value}"])

    def reduction(self) -> list[str]:
        matrix = self.real([*"ABC"], 1)
        return [
            self.pick(
                f"{self.pick(*'abc')}[:] = np.sum({matrix}, axis=1)",
                f"{self.pick(*'ABC')}[0, :] = np.sum({matrix}, axis=0)",
                f"reals[0] = np.sum({self.real([*'abc'], 1)})",
                f"reals[1] = np.dot({self.pick(*'abc')}, {self.pick(*'abc')})",
                f"counts[0] = np.sum({self.whole([*'uv'], 1)})",
                f"counts[1] = np.{self.pick('max', 'min')}({self.pick(*'uv')})",
            )
        ]

    def product(self) -> list[str]:
        x, y, z = self.shuffled("ABC")
        return [
            self.pick(
                f"{x}[:] = ({self.factor()} * S) @ {y}",
                f"{x}[:] = {self.factor()} * (T @ {y}) + {self.pick('0.0', '2.0')} * {x}",
                f"S[:] = {x} @ {z}.T",
                f"{self.pick(*'ab')}[:] = {self.pick(*'ST')} @ c",
                f"{x}[0, :] = c @ {y}",
            )
        ]

    def inner_maps(self) -> list[str]:
        i, j, k, s = self.fresh(*"ijks")
        x, y, z = (self.pick(*"ABC") for _ in range(3))
        start, cut = self.dice.randint(0, 5), self.dice.randint(0, 5)
        steps = [
            nest([f"for {j} in dace.map[{start}:M]"], [f"{x}[{i}, {j}] = {x}[{i}, {j}] * a[{i}] + {j}"]),
            nest([f"for {k} in dace.map[0:M - {cut}]"], [f"{y}[{i}, {k}] = {z}[{i}, {k}] - b[{i}]"]),
            nest([f"for {j} in dace.map[1:M]"], [f"{z}[{i}, {j}] = {z}[{i}, {j} - 1] * 0.5 + {y}[{i}, {j}]"]),
            [f"{s} = 0.0", *nest([f"for {k} in dace.map[0:M]"], [f"{s} = {s} + {x}[{i}, {k}]"]), f"c[{i}] = {s}"],
            [f"{self.pick(*'abc')}[{i}] = {y}[{i}, {start}] + 1.0"],
            [f"{x}[{i}, {cut}] = {self.pick(*'abc')}[{i}]"],
        ]
        chosen = self.dice.sample(steps, self.dice.randint(2, 3))
        return nest([f"for {i} in dace.map[0:N]"], [line for step in chosen for line in step])

    def accumulation(self) -> list[str]:
        i, s = self.fresh("i", "s")
        if self.chance(25):
            line = self.pick(
                f"{s} = {s} * 31 + u[{i}]", f"{s} += u[{i}] * v[{i}]", f"{s} = {s} ^ u[{i}]", f"{s} *= u[{i}]"
            )
            return [f"{s} = v[0]", *nest([self.over(i, "0", "N")], [line]), f"counts[2] = {s}"]
        x, y = (f"{name}[{i}]" for name in self.shuffled("abc")[:2])
        best = self.pick("min", "max")
        step = self.dice.choice([
            [f"{s} += {self.real([x, y], 1, scalar=True)}"], [f"{s} = {s} - {x}"], [f"{s} *= {x}"],
            [f"{s} = {best}({s}, {x})"], [f"{s} = {best}({x}, {s})"], [f"{s} = {best}({best}({s}, {x}), {y})"],
            nest([f"if {x} > {s}"], [f"{s} = {x}"]),
        ])  # fmt: skip
        return [f"{s} = c[1]", *nest([self.over(i, "0", "N")], self.guarded(f"{y} > 0.0", step)), f"reals[2] = {s}"]

    def recurrence(self) -> list[str]:
        i, s = self.fresh("i", "s")
        y, x, z = self.shuffled("abc")
        header, before = self.dice.choice([(f"for {i} in range(2, N)", "-"), (f"for {i} in range(N - 3, -1, -1)", "+")])
        in_scalar = self.chance(40)
        last, term = s if in_scalar else f"{y}[{i} {before} 1]", f"{x}[{i}]"
        value = self.pick(
            f"{last} + {term}", f"{self.pick('0.5', '-1.0')} * {last} + {term}", f"{term} - {last}",
            f"max({last}, {term})", f"min({term}, {last})", f"{last} * {term}", f"{z}[{i}] * {last} + {term}",
            f"{last} - {y}[{i} {before} 2] + {term}",
        )  # fmt: skip
        step = [f"{s} = {value}", f"{y}[{i}] = {s}"] if in_scalar else [f"{y}[{i}] = {value}"]
        step += [f"{z}[{i}] = {y}[{i}] * 2.0"] * self.chance(30)
        return [f"{s} = {y}[0]"] * in_scalar + nest([header], step)

    def search(self) -> list[str]:
        i, best, place = self.fresh("i", "best", "place")
        x = self.pick(*"abc")
        found = nest(
            [f"if {x}[{i}] {self.pick('>', '<', '>=', '<=')} {best}"], [f"{best} = {x}[{i}]", f"{place} = {i}"]
        )
        loop = nest([self.over(i, "1", "N")], found)
        return [f"{best} = {x}[0]", f"{place} = 0", *loop, f"reals[3] = {best}", f"counts[3] = {place}"]

    def packing(self) -> list[str]:
        i, count = self.fresh("i", "count")
        x, y, _ = self.shuffled("abc")
        keep = [f"{y}[{count}] = {x}[{i}]", *[f"u[{count}] = {i}"] * self.chance(50), f"{count} += 1"]
        return [f"{count} = 0", *nest([self.over(i, "0", "N"), f"if {x}[{i}] > 0.0"], keep), f"counts[2] = {count}"]

    def scatter(self) -> list[str]:
        (i,) = self.fresh("i")
        x, y, z = self.shuffled(self.pick("abc", "abc", "uvu"))
        step = self.pick(f"{y}[at[{i}]] = {x}[{i}]", f"{y}[at[{i}]] += {x}[{i}]", f"{y}[{i}] = {x}[at[{i}]]")
        return nest([self.over(i, "0", "N")], self.guarded(f"{z}[{i}] > 0", [step]))

    def sweep(self) -> list[str]:
        i, j, s = self.fresh(*"ijs")
        x, y, _ = self.shuffled("ABC")
        near = [f"{x}[{i} + {self.dice.randint(-1, 1)}, {j} + {self.dice.randint(-1, 1)}]" for _ in range(2)]
        loops = self.dice.sample([self.over(i, "1", "N - 1"), self.over(j, "1", "M - 1")], 2)
        step = [f"{x}[{i}, {j}] = 0.5 * ({near[0]} - {near[1]}) + {y}[{i}, {j}]"]
        if self.chance(60):
            return nest(loops, step)
        return [f"{s} = 0.0", *nest(loops, [*step, f"{s} += abs({x}[{i}, {j}])"]), f"reals[1] = {s}"]

    def elimination(self) -> list[str]:
        """Triangular nests, on small multiples so that the numbers stay in range."""
        i, j, k = self.fresh(*"ijk")
        rows = f"for {i} in range(N)"
        if self.chance(40):
            solve = nest([f"for {j} in range({i})"], [f"a[{i}] -= 0.03125 * S[{i}, {j}] * a[{j}]"])
            return nest([rows], [*solve, f"a[{i}] = a[{i}] * 0.5"])
        if self.chance(50):
            step = f"S[{i}, {j}] = min(S[{i}, {j}], abs(S[{i}, {k}]) + abs(S[{k}, {j}]))"
            return nest([f"for {k} in range(N)", rows, f"for {j} in range(N)"], [step])
        update = [f"S[{i}, {j}] -= 0.00390625 * S[{i}, {k}] * S[{k}, {j}]"]
        lower = nest([f"for {j} in range({i})"], [*nest([f"for {k} in range({j})"], update), f"S[{i}, {j}] *= 0.5"])
        return nest([rows], lower + nest([f"for {j} in range({i}, N)", f"for {k} in range({i})"], update))

    def contraction(self) -> list[str]:
        i, j, k = self.fresh(*"ijk")
        x, y, _ = self.shuffled("ABC")
        left, right = self.pick(f"S[{i}, {k}]", f"T[{k}, {i}]"), f"{y}[{k}, {j}]"
        term = self.pick(f"{left} * {right}", f"2.0 * {left} * {right}", f"{left} * {right} * a[{k}]")
        loops = [f"for {i} in range(N)", f"for {j} in range(M)", f"for {k} in range({self.pick('N', 'N', f'{i} + 1')})"]
        if self.chance(50):
            loops[1:] = loops[:0:-1]
        return nest(loops, [f"{x}[{i}, {j}] += {term}"])

    def time_loop(self) -> list[str]:
        (t,) = self.fresh("t")
        x, y, z = self.shuffled("ABC")
        smooth = f"0.25 * ({x}[:-2, 1:-1] + {x}[2:, 1:-1] + {x}[1:-1, :-2] + {x}[1:-1, 2:])"
        if self.chance(40):
            smooth = f"np.where({z}[1:-1, 1:-1] > 0.0, {smooth}, {x}[1:-1, 1:-1])"
        step = [f"{y}[1:-1, 1:-1] = {smooth}", f"{x}[1:-1, 1:-1] = {y}[1:-1, 1:-1]"]
        step += [f"{x}[3, 4] += 1.0"] * self.chance(30) + [f"a[{t}] = {x}[5, 2]"] * self.chance(30)
        return nest([f"for {t} in range({self.dice.randint(2, 12)})"], step)

    def columns(self) -> list[str]:
        i, k, s = self.fresh(*"iks")
        x, y, z = self.shuffled("ABC")
        down = [f"{s} = 0.5 * {x}[{k} - 1, {i}] + {y}[{k}, {i}]", f"{x}[{k}, {i}] = {s}"]
        down += self.guarded(f"{s} > 1.0", [f"{z}[{k}, {i}] = {s} - {z}[{k} - 1, {i}]"])
        up = [f"{y}[{k}, {i}] = {x}[{k}, {i}] - 0.5 * {y}[{k} + 1, {i}]"]
        across = f"for {i} in range(M)"
        return nest([f"for {k} in range(1, N)", across], down) + nest([f"for {k} in range(N - 2, -1, -1)", across], up)
