"""pytato's graphs. Its releases on PyPI are too old, so these run only where it is installed from its repository."""

import numpy as np
import pytest

import offlow

pytest.importorskip("pytato.transform.lower_to_index_lambda")
pt = pytest.importorskip("pytato")
RANDOM = np.random.default_rng(0)


def expressions(xp, x, y, picks):
    return {
        "product": xp.einsum("ij,kj->ik", x, y) + 1,
        "choice": xp.where(xp.greater(x, 0.5), xp.sin(x) ** 2, -y),
        "moved": xp.concatenate([xp.roll(x, 2, 1).T, y.reshape(5, 4)[::-1]], 1)[picks],
        "padded": xp.pad(x, 2, constant_values=7),
        "peak": xp.amax(xp.stack([x, y]), axis=(0, 2)) / xp.sum(x),
        "same": x,
        "unit": xp.eye(3, k=1),
    }


@pytest.mark.parametrize("target", ["cpu", "emulated"])
def test_numpys_meaning(target):
    x, y, picks = RANDOM.random((4, 5)), RANDOM.random((4, 5)), np.array([3, -1, 0])
    arrays = expressions(pt, pt.make_placeholder("x", x.shape, float), *map(pt.make_data_wrapper, (y, picks)))
    found = offlow.compile(arrays, target)(x=x)
    for name, expected in expressions(np, x, y, picks).items():
        np.testing.assert_allclose(found[name], expected, err_msg=name, strict=True)


def test_symbolic_sizes():
    x, given = pt.make_placeholder("x", (pt.make_size_param("n"), 3), float), RANDOM.random((6, 3))
    np.testing.assert_allclose(offlow.compile(pt.sum(2 * x, 1), "cpu")(x=given), 2 * given.sum(1))
    assert offlow.load(x * x).analyze().flops.most == "3 * n"


def test_a_mask_saves_flops():
    x, mask = pt.make_data_wrapper(RANDOM.random(100)), pt.make_data_wrapper(np.arange(100) < 10)
    flops = offlow.load(pt.where(mask, x * x + x, x)).analyze().flops
    assert (flops.most, flops.exact) == (200, 20)


def test_tags_reach_the_kernels():
    x = pt.make_placeholder("x", (1000,), float)
    flux = (x * x).tagged([pt.tags.ImplStored(), pt.tags.PrefixNamed("flux")])
    assert offlow.load(pt.roll(flux, 1) + x).code().launches[0].kernel == "kernel0_flux"
