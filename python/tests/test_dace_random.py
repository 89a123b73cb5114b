"""A seeded, quick run of the random programs that plain Python judges."""

import pytest

dace = pytest.importorskip("dace")


@pytest.mark.parametrize("seed", range(25))
def test_a_random_program_agrees_with_python(seed, tmp_path):
    from random_programs import GENERATION, faults

    assert faults(1000 * GENERATION + seed, ["cpu", "emulated"], tmp_path) == []
