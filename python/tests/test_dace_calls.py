"""A `@dace.program` sees, at each call, what Python would: its arguments, globals, attributes and outside arrays."""

import enum
import multiprocessing
import pickle
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest

import offlow

dace = pytest.importorskip("dace")
N = dace.symbol("N")
ONES = np.ones(2)
DT, W, KIND, STEPS = 1.0, np.ones(2), dace.float64, [1.0]
SETTINGS = {"scale": 1.0, "calls": 0}


@pytest.fixture
def assign(monkeypatch):
    return lambda **values: [monkeypatch.setitem(globals(), name, value) for name, value in values.items()]


@pytest.fixture
def parses(monkeypatch):
    """Grows by one each time that DaCe is asked for a graph."""
    kind, made = dace.frontend.python.parser.DaceProgram, []
    monkeypatch.setattr(
        kind, "__sdfg__", lambda *args, parse=kind.__sdfg__, **kwargs: made.append(1) or parse(*args, **kwargs)
    )
    return made


def compiled(function):
    return offlow.compile(dace.program(function), "cpu")


def test_a_program_with_nothing_that_can_change_is_a_plain_function():
    @compiled
    def double(a: dace.float64[N]):
        return np.add(a, a)

    assert isinstance(double, offlow.Function) and double(ONES).tolist() == [2, 2]


def test_an_argument_overrides_its_default():
    @compiled
    def scaled(x: dace.float64[2], by: dace.float64 = 1.5, twice: dace.bool_ = False, *, save: dace.float64 = 0.0):
        y = x * by + save
        if twice:
            y *= 2
        return y

    calls = [scaled(ONES), scaled(ONES, 3.0), scaled(ONES, twice=True), scaled(ONES, 4.0, True, save=1.0), scaled(ONES)]
    assert [it[0] for it in calls] == [1.5, 3, 3, 10, 1.5]


def test_a_default_with_the_name_of_a_symbol():
    @compiled
    def shifted(x: dace.float64[2], by: dace.float64 = 1.0, N: dace.int64 = 1):
        return x * by + N

    assert shifted(ONES, N=5)[0] == 6


def test_an_optional_array_and_a_default_one():
    weights = np.ones(2)

    @compiled
    def weigh(x: dace.float64[2], bias: dace.float64[2] = None, w=weights):
        y = x * w
        if bias is not None:
            y += bias
        return y

    assert [weigh(ONES)[0], weigh(ONES, ONES)[0], weigh(ONES, None, 3 * ONES)[0]] == [1, 2, 3]
    weights[:] = 7
    assert weigh(ONES)[0] == 7


def test_starred_arguments():
    @compiled
    def total(x, *more, **named):
        return x + more[0] * more[1] + named["shift"]

    assert total(ONES, 2 * ONES, 3 * ONES, shift=ONES)[0] == 8


def test_globals_are_read_at_each_call(assign, parses):
    @compiled
    def step(a: dace.float64[2]):
        return a * DT + W

    results = [step(ONES)[0]]
    for changes in ({"W": 3 * ONES}, {"DT": 5.0}, {"DT": 1.0}):
        assign(**changes)
        results.append(step(ONES)[0])
    assert results == [2, 4, 8, 4] and len(parses) == 2
    assign(W=np.full(2, 2, np.int32))
    assert step(ONES)[0] == 3


def test_zeros_of_either_sign_are_different_constants(assign):
    @compiled
    def inverse(a: dace.float64[2]):
        return a / (a * DT)

    with np.errstate(divide="ignore"):
        assert [assign(DT=zero) and inverse(ONES)[0] for zero in (0.0, -0.0)] == [np.inf, -np.inf]


def test_outside_arrays_may_be_written_swapped_and_shared(assign):
    u, v = np.zeros(2), np.zeros(2)

    @compiled
    def step():
        u[:] = v + 1

    for _ in range(3):
        step()
        u, v = v, u
    assert (u[0], v[0]) == (2, 3)
    u = v
    step()
    assert v[0] == 4

    @compiled
    def bump():
        W += 1  # noqa: F823, F841 (to DaCe, it is the global)

    for start in (0.0, 5.0):
        assign(W=np.full(2, start))
        bump()
        assert W[0] == start + 1


def test_types_lists_and_entries_from_outside(assign, parses):
    @compiled
    def walk(a: dace.float64[2]):
        b = np.zeros(2, dtype=KIND)
        for size in STEPS:
            b += a * size * SETTINGS["scale"]
        return b

    assign(STEPS=[1.0], SETTINGS=dict(SETTINGS))
    assert walk(ONES)[0] == 1
    traced = len(parses)
    SETTINGS["calls"] += 1
    assert walk(ONES)[0] == 1 and len(parses) == traced
    STEPS.append(2.0)
    assert walk(ONES)[0] == 3
    SETTINGS["scale"] = 2.0
    assign(KIND=dace.float32)
    assert walk(ONES)[0] == 6 and walk(ONES).dtype == np.float32


@dace.program
def inner(a: dace.float64[2]):
    return a * DT + W


def test_what_a_called_function_uses_counts_too(assign):
    model = SimpleNamespace(gain=1.0)

    @compiled
    def outer(a: dace.float64[2]):
        return inner(a) * model.gain

    assert outer(ONES)[0] == 2
    assign(DT=3.0, W=2 * ONES)
    assert outer(ONES)[0] == 5
    model.gain = 10.0
    assert outer(ONES)[0] == 50

    @dace.program
    def other(a: dace.float64[2]):
        return -a

    assign(inner=other)
    assert outer(ONES)[0] == -10


class Mode(enum.Enum):
    ADD, MULTIPLY = range(2)


class Model:
    def __init__(self, w, gain=1.0):
        self.w, self.gain, self.calls = np.full((2, 2), w), gain, 0

    @property
    def row(self):
        return self.w[0] + 1

    def scaled(self, a):
        return a * self.gain

    @dace.method
    def apply(self, a: dace.float64[2]):
        return self.scaled(a) * self.w[0]


def test_each_object_gets_its_own_arrays_and_attributes(parses):
    @compiled
    def apply(a: dace.float64[2], model: dace.compiletime):
        return a * model.w[0] * model.gain

    first, second = Model(2.0), Model(7.0)
    assert [apply(ONES, model)[0] for model in (first, second, first)] == [2, 7, 2]
    first.calls, first.w = 1, np.full((2, 2), 3.0)
    assert apply(ONES, first)[0] == 3 and len(parses) == 1
    first.gain = 2.0
    assert [apply(ONES, model)[0] for model in (first, second)] == [6, 7]


def test_properties_and_views_are_made_again():
    @compiled
    def by_row(a: dace.float64[2], model: dace.compiletime):
        return a * model.row

    @compiled
    def by_view(a: dace.float64[2], model: dace.compiletime):
        return a + model.w.T[0]

    for apply in (by_row, by_view):
        first, second = Model(2.0), Model(7.0)
        assert [apply(ONES, model)[0] for model in (first, second, first)] == [3, 8, 3]
        first.w[:] = 0
        assert apply(ONES, first)[0] == 1


def test_a_method_follows_its_object():
    model = Model(2.0)
    apply = offlow.compile(model.apply, "cpu")
    assert apply(ONES)[0] == 2
    model.gain, model.w = 3.0, np.full((2, 2), 5.0)
    assert apply(ONES)[0] == 15 == pickle.loads(pickle.dumps(apply))(ONES)[0]


def first_weight():
    return float(W[0])


def test_constants_that_dace_computes(assign):
    @dace.program(constant_functions=True)
    def first(a: dace.float64[2], mode: dace.compiletime):
        if dace.inline(mode == Mode.ADD):
            return a + first_weight()
        else:
            return a * first_weight()

    first = offlow.compile(first, "cpu")
    assign(W=np.full(2, 3.0))
    assert [first(ONES, mode)[0] for mode in Mode] == [4, 3]
    W[0] = 5
    assert first(ONES, Mode.ADD)[0] == 6


def test_two_threads_get_their_own_programs():
    @compiled
    def scale(a: dace.float64[2], k: dace.compiletime):
        return a * k

    results = {2: set(), 3: set()}
    threads = [
        threading.Thread(target=lambda k=k: results[k].update(scale(ONES, k)[0] for _ in range(3000))) for k in results
    ]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    sys.setswitchinterval(interval)
    assert results == {2: {2}, 3: {3}}


@dace.program
def weighted(a, shift=0.0):
    return a * W + shift


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_pool_of_processes_calls_a_program(method):
    with multiprocessing.get_context(method).Pool(1) as pool:
        assert pool.apply_async(offlow.compile(weighted, "cpu"), (3 * ONES, 1.0)).get(120).tolist() == [4, 4]


def test_a_local_program_that_depends_on_its_surroundings_is_not_pickled():
    with pytest.raises(pickle.PicklingError, match="define it in a module"):

        @compiled
        def local(a):
            return a * DT

        pickle.dumps(local)
