"""Integers behave as in NumPy, and no rewrite changes more than rounding."""

import numpy as np
import pytest
from targets import function, on_each_target

dace = pytest.importorskip("dace")
N, M = dace.symbol("N"), dace.symbol("M")
pytestmark = [on_each_target, pytest.mark.filterwarnings("ignore")]


def elementwise(code, a, b, result):
    graph = dace.SDFG("elementwise")
    for name, dtype in (("a", a.dtype), ("b", b.dtype), ("out", np.dtype(result))):
        graph.add_array(name, [a.size], dace.typeclass(dtype.type))
    reads = {"x": dace.Memlet("a[i]"), "y": dace.Memlet("b[i]")}
    graph.add_state().add_mapped_tasklet(
        "each", {"i": f"0:{a.size}"}, reads, f"z = {code}", {"z": dace.Memlet("out[i]")}, external_edges=True
    )
    return graph


def edge_pairs(left, right):
    def edges(dtype):
        limits = np.iinfo(dtype)
        values = [limits.min, limits.max, limits.max // 3, limits.bits, limits.bits - 1, 0, 1, 7]
        return np.array(values + [-1, -7] * (limits.min < 0), dtype)

    return [side.ravel().copy() for side in np.meshgrid(edges(left), edges(right))]


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.uint64])
def test_integers_at_their_limits(target, dtype):
    x, y = edge_pairs(dtype, dtype)
    one, two = dtype(1), dtype(2)
    cases = {
        "x + y + (x - y) * (x * y) + -x": x + y + (x - y) * (x * y) + -x,
        "(x + 1 > x) + (x * x >= 0) * 2": ((x + one > x) + (x * x >= 0) * 2).astype(dtype),
        "x * 2 // 2 + x // y + py_mod(x, y) * 3": x * two // two + x // y + x % y * dtype(3),
        "(x << y) ^ (x >> y) ^ abs(x)": (x << y) ^ (x >> y) ^ abs(x),
    }
    for code, wanted in cases.items():
        out = np.zeros_like(x)
        function(elementwise(code, x, y, dtype), target)(a=x, b=y, out=out)
        assert out.tolist() == wanted.tolist(), code


@pytest.mark.parametrize(("left", "right"), [(np.int32, np.uint32), (np.uint64, np.int64)])
def test_signed_and_unsigned_are_compared_by_value(target, left, right):
    x, y = edge_pairs(left, right)
    out = np.zeros(x.size, np.int32)
    function(elementwise("(x < y) + 2 * (x == y) + 4 * (x >= y)", x, y, np.int32), target)(a=x, b=y, out=out)
    assert out.tolist() == [(a < b) + 2 * (a == b) + 4 * (a >= b) for a, b in zip(x.tolist(), y.tolist())]


def test_a_quotient_of_indices_floors(target):
    @dace.program
    def halves(out: dace.int64[N]):
        for i in range(N):
            out[i] = (i - 5) // 2

    function(halves, target)(out := np.zeros(6, np.int64))
    assert out.tolist() == [-3, -2, -2, -1, -1, 0]


@pytest.mark.parametrize("at", [0, 10])
def test_a_nan_spoils_an_extremum_only_as_in_the_order_written(target, at):
    def peaks(x: dace.float64[N], running: dace.float64[N], last: dace.float64[3]):
        running[0] = x[0]
        for i in range(1, N):
            running[i] = max(running[i - 1], x[i])
        kept = x[0]
        for j in range(1, N):
            kept = max(kept, x[j])
        since = x[0]
        for k in range(1, N):
            since = max(x[k], since)
        pairs = x[1]
        for m in range(N // 2):
            pairs = max(max(pairs, x[2 * m]), x[2 * m + 1])
        last[0] = kept
        last[1] = since
        last[2] = pairs

    x = -np.abs(np.arange(80.0) - 11)
    x[[at, 40]] = np.nan
    wanted, got = [[np.zeros(80), np.zeros(3)] for _ in range(2)]
    type(peaks)(peaks.__code__, {"N": 80})(x, *wanted)
    function(dace.program(peaks), target)(x, *got)
    np.testing.assert_array_equal(np.concatenate(got), np.concatenate(wanted))


def test_no_factor_moves_to_where_it_overflows(target):
    @dace.program
    def scaled(A: dace.float32[N, N], B: dace.float32[N, N], s: dace.float32):
        return (A * s) @ B

    @dace.program
    def weighted(A: dace.float32[N, N], B: dace.float32[N, N], w: dace.float32[N], C: dace.float32[N, N]):
        for i, j, k in dace.map[0:N, 0:N, 0:N]:
            C[i, j] += A[i, k] * B[k, j] * w[k]

    huge, tiny, out = (np.full((20, 20), value, np.float32) for value in (1e20, 1e-20, 0))
    np.testing.assert_allclose(function(scaled, target)(huge, huge.copy(), np.float32(1e-20)), 20e20, rtol=1e-5)
    function(weighted, target)(huge, tiny, huge[0].copy(), out)
    np.testing.assert_allclose(out, 20e20, rtol=1e-5)


@pytest.mark.parametrize(("first", "factors", "wanted"), [(0.0, [1e200], 0.0), (3.0, [1e200, 1e-200], 3.0)])
def test_a_product_stays_finite_if_the_running_one_does(target, first, factors, wanted):
    @dace.program
    def product(x: dace.float64[N], out: dace.float64[2]):
        total = 1.0
        for i in range(N):
            total *= x[i]
        out[0] = total
        out[1] = dace.reduce(lambda a, b: a * b, x, identity=1.0)

    function(product, target)(np.array([first] + factors * 3000), out := np.zeros(2))
    np.testing.assert_allclose(out, wanted, rtol=1e-9)


def test_half_precision_sums_do_not_stall(target):
    @dace.program
    def totals(x: dace.float16[N], A: dace.float16[2, N]):
        return np.sum(x), A @ x

    x = np.full(5000, 0.5, np.float16)
    total, rows = function(totals, target)(x, np.ones((2, 5000), np.float16))
    assert [*np.ravel(total), *rows] == [2500, 2500, 2500]


def test_a_store_under_a_condition_follows_the_one_before_it(target, monkeypatch):
    """GCC's loop distribution makes the first store a `memset` after the loop."""

    def corrected(
        t: dace.float64[N, 100], q: dace.float64[N, 100], z: dace.float64[N, 100], x: dace.float64[2, 3, 100]
    ):
        for j in range(N):
            for i in range(M):
                t[j, i] = 0.0
                q[j, i] = 0.0
                z[j, i] = 0.0
                if x[0, j, i] < 1.0:
                    q[j, i] = x[0, j, i] + 2.0
                    t[j, i] = x[0, j, i] * 3.0
                    x[1, j, i] = x[1, j, i] + x[0, j, i]
                    x[0, j, i] = 0.0

    monkeypatch.setenv("OFFLOW_STRATEGY", "threads=32")
    t, q, z = (np.ones((3, 100)) for _ in range(3))
    function(dace.program(corrected), target)(t, q, z, np.full((2, 3, 100), 0.5), M=100)
    assert (t == 1.5).all() and (q == 2.5).all() and not z.any()
