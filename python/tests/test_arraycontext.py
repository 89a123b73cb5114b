"""The contexts for the `arraycontext` package. Its release on PyPI is too old, so these run only where it is installed
from its repository.
"""

from dataclasses import dataclass

import numpy as np
import pytest
from offlow.arrays import BlockSize

pytest.importorskip("arraycontext.typing")
package = pytest.importorskip("arraycontext")
contexts = pytest.importorskip("offlow.arraycontext")
tags = pytest.importorskip("pytools.tag")
both_modes = pytest.mark.parametrize("mode", [contexts.EagerArrayContext, contexts.LazyArrayContext])


@package.dataclass_array_container
@dataclass(frozen=True)
class State:
    name: str
    mass: package.Array
    momentum: np.ndarray

    __array_ufunc__ = None


@both_modes
def test_containers_pass_through_a_compiled_function_with_a_loopy_call(mode):
    actx, x = mode("cpu"), np.arange(5.0)
    unit = package.make_loopy_program("{[i]: 0<=i<n}", "y[i] = scale * x[n - 1 - i]")

    def rates(t, state):
        mirrored = actx.call_loopy(unit, x=state.mass + 1, scale=t)["y"]
        return State(state.name, mirrored * mirrored, actx.np.sin(state.momentum) * t)

    state, compiled = actx.from_numpy(State("air", x, np.fromiter([x, -x], object))), actx.compile(rates)
    for t in (0.5, 3.0):
        found = actx.to_numpy(compiled(t, actx.freeze_thaw(state)))
        np.testing.assert_allclose(found.mass, (t * (x + 1)[::-1]) ** 2)
        np.testing.assert_allclose(np.stack(found.momentum), t * np.sin([x, -x]))
        assert found.name == "air"


@both_modes
def test_tags_reach_the_kernel(mode):
    @dataclass(frozen=True)
    class Wide(tags.Tag):
        pass

    def transform(kernel):
        kernel.block_size = 512 if Wide() in kernel.axis_tags[0] else kernel.block_size

    actx = mode("cpu", transform=transform)
    x = actx.tag_axis(0, Wide(), actx.from_numpy(np.arange(2000.0)))
    actx.freeze(actx.tag([package.metadata.NameHint("flux"), BlockSize(64)], 2 * x + 3))
    (launch,) = actx.arrays.last_program.graph.code().launches
    assert (launch.kernel, launch.block) == ("kernel0_flux", [512, 1, 1])
