"""When a program's launches are captured and replayed. A stand-in for CuPy runs the graphs on the host."""

import contextlib
import types

import numpy as np
import pytest
from offlow._errors import Error, error
from offlow.arrays import _replay


class Device:
    """Its blocks are handed round as those of CuPy's pool are: a call's results take the place of those before last."""

    def __init__(self, refusal=None):
        self.refusal = refusal
        self.memory, self.calls, self.recording, self.captures = np.zeros(1 << 12, np.uint8), 0, None, 0
        self.cuda = types.SimpleNamespace(alloc=self.alloc, Stream=lambda non_blocking: contextlib.nullcontext(self))
        device = self

        class Array:
            def __init__(self, shape, dtype, pointer):
                self.data, self.values = pointer, np.ndarray(shape, dtype, device.memory, pointer.ptr)

        self.ndarray = Array

    def alloc(self, size):
        self.calls += 1
        return Pointer(self.calls % 2 * size)

    def begin_capture(self):
        self.recording, self.captures = [], self.captures + 1

    def end_capture(self):
        work, self.recording = self.recording, None
        return types.SimpleNamespace(launch=lambda: [step() for step in work])

    def advance(self, x, dt, **outputs):
        def kernels():
            outputs["__return_0"].values[:], outputs["__return_1"].values[:] = x.values + dt, x.values.sum()

        if self.refusal and self.recording is not None:
            raise error(self.refusal, "refused", [], None, None)
        kernels() if self.recording is None else self.recording.append(kernels)


class Pointer(int):
    ptr = property(int)

    def __add__(self, offset):
        return Pointer(self.ptr + offset)


def stepped(device, steps):
    replays = _replay.Replays(device, device.advance, [((3,), np.dtype(float)), ((), np.dtype(float))])
    x = device.ndarray((3,), float, Pointer(2048))
    for dt in steps:
        x, total = replays(x, dt)
    np.testing.assert_array_equal([*x.values, *total.values], [sum(steps)] * 3 + [3 * sum(steps[:-1])])
    return replays.count, device.captures


@pytest.mark.parametrize(
    ("steps", "replays", "captures"), [([1.0] * 20, 17, 2), ([1.0, 2.0, 4.0] * 10, 23, 6), ([*range(20)], 0, 0)]
)
def test_only_calls_that_repeat_are_captured(steps, replays, captures):
    assert stepped(Device(), steps) == (replays, captures)


def test_a_program_that_cannot_be_captured_is_launched():
    assert stepped(Device(refusal="unsupported"), [1.0] * 9) == (0, 1)
    broken = Device(refusal="run")
    with pytest.raises(Error, match="refused"):
        stepped(broken, [1.0] * 9)
    assert broken.recording is None
