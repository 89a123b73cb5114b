"""The back ends for the real GT4Py."""

import numpy as np
import pytest

pytest.importorskip("gt4py")

import dace
import gt4py.next as gtx
import offlow.dace
import offlow.gt4py
from gt4py import storage
from gt4py.cartesian import config, gtscript
from gt4py.cartesian.gtscript import FORWARD, IJ, PARALLEL, Field, computation, interval
from gt4py.next import neighbor_sum
from gt4py.next.program_processors.runners.dace import run_dace_cpu_noopt

RANDOM = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def build_elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(config.cache_settings, "root_path", str(tmp_path))
    monkeypatch.setattr(gtx.config, "BUILD_JOBS", 0)


def smooth_and_add_up(
    field: Field[float], weight: Field[IJ, float], out: Field[float], unused: Field[float], rate: float
):
    with computation(PARALLEL), interval(...):
        slope = field[1, 0, 0] - field[-1, 0, 0]
        out = field + rate * weight * (slope[0, 1, 0] + slope)
    with computation(FORWARD), interval(1, None):
        out += out[0, 0, -1]


def expected_of(field, weight, rate):
    """For an origin of (2, 1, 1) in `field`, and a domain of (4, 3, 5)."""
    slope = field[3:7, 1:5, 1:6] - field[1:5, 1:5, 1:6]
    return np.cumsum(field[2:6, 1:4, 1:6] + rate * weight[..., None] * (slope[:, 1:] + slope[:, :-1]), axis=2)


@pytest.mark.parametrize("options", [{}, {"target": "emulated"}])
def test_a_cartesian_stencil_keeps_to_its_origins_and_domain(options):
    stencil = gtscript.stencil("offlow:cpu", smooth_and_add_up, **options)
    field, weight = storage.from_array(RANDOM.random((9, 6, 7)), backend="offlow:cpu"), RANDOM.random((4, 3))
    out = storage.full((6, 5, 5), 7.0, backend="offlow:cpu")
    origin = {"field": (2, 1, 1), "weight": (0, 0), "out": (1, 1, 0), "unused": (0, 0, 0)}
    stencil(field, weight, out, None, 0.5, origin=origin, domain=(4, 3, 5))
    np.testing.assert_allclose(out[1:5, 1:4], expected_of(field, weight, 0.5), rtol=1e-13)
    out[1:5, 1:4] = 7
    assert (out == 7).all()

    # The same form of call again, and then with an origin changed in place.
    for origin["out"] in [(1, 1, 0), (2, 0, 0)]:
        stencil(field, weight, out, None, 2.0, origin=origin, domain=(4, 3, 5))
        i, j, _ = origin["out"]
        np.testing.assert_allclose(out[i : i + 4, j : j + 3], expected_of(field, weight, 2.0), rtol=1e-13)


def scale(field: Field[float], out: Field[float]):
    with computation(PARALLEL), interval(...):
        out = 3 * field  # noqa: F841 (it is the stencil's result)


def test_a_stencil_works_in_place_and_inside_a_dace_program():
    stencil, field = gtscript.stencil("offlow:cpu", scale), storage.ones((3, 3, 3), backend="offlow:cpu")
    stencil(field, field)
    assert (field == 3).all()

    frozen = stencil.freeze(origin={"field": (0, 0, 0), "out": (0, 0, 0)}, domain=(2, 3, 3))

    @dace.program
    def orchestrated(field, out):
        frozen(field=field, out=out)
        out += 1

    with offlow.dace.enable("cpu"):
        orchestrated(np.ones((3, 3, 3)), out := np.zeros((3, 3, 3)))
    assert out[:, 0, 0].tolist() == [4, 4, 1]


Vertex, Edge = gtx.Dimension("Vertex"), gtx.Dimension("Edge")
K, Around = gtx.Dimension("K", gtx.DimensionKind.VERTICAL), gtx.Dimension("V2E", gtx.DimensionKind.LOCAL)
V2E = gtx.FieldOffset("V2E", source=Edge, target=(Vertex, Around))
OnEdges, OnVertices = gtx.Field[gtx.Dims[Edge, K], float], gtx.Field[gtx.Dims[Vertex, K], float]


@gtx.scan_operator(axis=K, forward=True, init=0.0)
def running(total: float, term: float) -> float:
    return total + term


@gtx.field_operator
def circulation(flow: OnEdges, rate: float) -> tuple[OnVertices, OnVertices]:
    around = rate * neighbor_sum(flow(V2E), axis=Around)
    return around, running(around)


@pytest.mark.parametrize(
    "backend", [offlow.gt4py.run_cpu, offlow.gt4py.from_dace(run_dace_cpu_noopt, "emulated")], ids=["cpu", "emulated"]
)
def test_a_field_operator_skips_missing_neighbours(backend):
    table, flow = np.array([[0, 1, 2], [3, -1, 1], [-1, 4, -1]], np.int32), RANDOM.random((5, 4))
    tables = {"V2E": gtx.as_connectivity([Vertex, Around], Edge, table, skip_value=-1, allocator=backend)}
    out = tuple(gtx.zeros({Vertex: 3, K: (1, 4)}, allocator=backend) for _ in range(2))
    circulation.with_backend(backend)(
        gtx.as_field([Edge, K], flow, allocator=backend), 2.0, out=out, offset_provider=tables
    )
    around = 2 * np.where(table[..., None] < 0, 0, flow[table]).sum(axis=1)[:, 1:]
    np.testing.assert_allclose(out[0].asnumpy(), around, rtol=1e-13)
    np.testing.assert_allclose(out[1].asnumpy(), around.cumsum(axis=1), rtol=1e-13)
