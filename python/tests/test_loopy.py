"""Kernels of our own, made and transformed by the real loopy."""

import numpy as np
import pytest

import offlow

lp = pytest.importorskip("loopy")
lp.set_caching_enabled(False)

LINE = "{[i]: 0<=i<n}"
RANDOM = np.random.default_rng(0)
on_both = pytest.mark.parametrize("target", ["cpu", "emulated"])


def kernel(domain, text, arguments=("...",), make=lp.make_kernel, **options):
    return make(domain, text, list(arguments), lang_version=(2018, 2), **options)


def tiled(unit, iname, size, axis=0):
    return lp.split_iname(unit, iname, size, outer_tag=f"g.{axis}", inner_tag=f"l.{axis}")


def run(unit, target="emulated", /, **given):
    return offlow.compile(unit, target)(**given)


def launches(unit, dtypes, **sizes):
    return [(it.blocks, it.block) for it in offlow.load(lp.add_dtypes(unit, dtypes)).code(sizes=sizes).launches]


def product():
    return kernel("{[i,j,k]: 0<=i<n and 0<=j<m and 0<=k<l}", "c[i,j] = sum(k, a[i,k] * b[k,j])")


@on_both
def test_a_product_with_prefetches_and_unrolling(target):
    unit = lp.split_iname(tiled(tiled(product(), "i", 8, 1), "j", 8), "k", 8, inner_tag="unr")
    for name, sweep in {"a": "i_inner, k_inner", "b": "k_inner, j_inner"}.items():
        unit = lp.add_prefetch(unit, name, sweep, fetch_outer_inames="i_outer, j_outer, k_outer", default_tag="l.auto")
    a, b = RANDOM.random((19, 21)), RANDOM.random((21, 10))
    np.testing.assert_allclose(run(unit, target, a=a, b=b).c, a @ b)
    assert launches(unit, {"a, b": float}, n=19, m=10, l=21) == [(3 * 2, [64, 1, 1])]


def test_tags_are_obeyed_and_a_kernel_without_them_is_parallelised():
    unit = kernel(LINE, "<> t = 2 * x[i]\ny[i] = t * t")
    assert launches(tiled(unit, "i", 96), {"x": float}, n=1000) == [(11, [96, 1, 1])]
    ((blocks, block),) = launches(unit, {"x": float}, n=1 << 20)
    assert blocks * block[0] >= 1 << 16
    peak = kernel(LINE, "y = max(i, x[i])")
    assert launches(peak, {"x": float}, n=1 << 20)[0][0] > 1
    assert run(peak, x=np.array([-3, np.nan, -2, np.nan])).y == -2
    assert (
        offlow.load(lp.add_dtypes(product(), {"a, b": float})).analyze(sizes={"n": 5, "m": 6, "l": 7}).flops.most == 420
    )


@on_both
def test_domains_rules_predicates_and_the_order_of_outputs(target):
    text = """
        square(v) := v * v
        z[i] = sum(j, square(x[j]))
        a[i] = x[i - 1] if i > 0 else -1
        if x[i] > 0.5
            k[i] = (i - 3) % 4 + (i - 3) // 2
        end
        <> best, <> at = argmax(p, x[p], p)
        place = at
    """
    domains = [LINE, "{[j]: 0<=j<=i and j mod 2 = 0}", "{[p]: 0<=p<n}"]
    unit, x, i = kernel(domains, text, ["z", "x", "a", "..."]), RANDOM.random(40), np.arange(40)
    found = run(unit, target, x=x)
    assert found.names == ("z", "a", "k", "place")
    np.testing.assert_allclose(found.z, np.cumsum(x * x * (i % 2 == 0)))
    np.testing.assert_array_equal(found.a, np.append(-1, x[:-1]))
    np.testing.assert_array_equal(found.k, np.where(x > 0.5, (i - 3) % 4 + (i - 3) // 2, 0))
    assert found.place == x.argmax()


@pytest.mark.parametrize("is_tagged", [True, False])
def test_a_histogram(is_tagged):
    arguments = [lp.GlobalArg("h", float, shape="m", for_atomic=True), "..."]
    unit = kernel(LINE, "h[p[i]] = h[p[i]] + 2 * w[i] - 1 {atomic}", arguments)
    p, w = RANDOM.integers(0, 5, 300), RANDOM.random(300)
    found = run(tiled(unit, "i", 32) if is_tagged else unit, h=np.zeros(5), p=p, w=w)
    np.testing.assert_allclose(found.h, np.bincount(p, 2 * w - 1))


def test_barriers_across_the_grid_and_reductions_over_threads():
    text = """
        for i
            <> t[i] = 2 * x[i] {id=a}
            ... gbarrier {id=b, dep=a}
            y[i] = t[n - 1 - i] {dep=b}
        end
    """
    unit, x = lp.set_temporary_address_space(kernel(LINE, text), "t", "global"), RANDOM.random(70)
    np.testing.assert_array_equal(run(tiled(unit, "i", 32), x=x).y, 2 * x[::-1])
    rows = lp.tag_inames(kernel("{[i,j]: 0<=i<n and 0<=j<13}", "y[i] = sum(j, x[i,j])"), "i: g.0, j: l.0")
    np.testing.assert_allclose(run(rows, x=x[:65].reshape(5, 13)).y, x[:65].reshape(5, 13).sum(1))


def test_rows_that_temporaries_bound():
    text = "<> lo = starts[i]\n<> hi = starts[i+1]\ny[i] = sum(j, entries[j] * x[columns[j]])"
    unit = kernel([LINE, "{[j]: lo<=j<hi}"], text, [lp.GlobalArg("entries, columns, x", shape=None), "..."])
    given = {"starts": [0, 2, 2, 3], "entries": [1.0, 2.0, 3.0], "columns": [0, 1, 1], "x": [10.0, 100.0]}
    assert list(run(unit, **given).y) == [210, 0, 300]


def test_callees_tables_and_layouts():
    callee = kernel("{[j]: 0<=j<3}", "out[j] = scale * row[2 - j]", make=lp.make_function, name="mirrored")
    text = "[k]: y[i,k] = mirrored([p]: x[i,p], weights[i % 2])\nz[i,c] = parts[c,i] + w[i] * lambda_"
    arguments = [
        lp.GlobalArg("w", float, shape="n", dim_tags="stride:auto", offset=lp.auto),
        lp.GlobalArg("y", float, shape="n, 3", order="F"),
        lp.GlobalArg("parts", float, shape="2, n", dim_tags="sep, c"),
        lp.TemporaryVariable(
            "weights", initializer=np.array([2.0, -0.5]), read_only=True, address_space=lp.AddressSpace.PRIVATE
        ),
        "...",
    ]
    unit = kernel([LINE, "{[k,p]: 0<=k,p<3}", "{[c]: 0<=c<2}"], text, arguments)
    unit = lp.set_options(lp.merge([lp.tag_inames(unit, "c: unr"), callee]), return_dict=True)
    x, parts = RANDOM.random((4, 3)), [RANDOM.random(4), RANDOM.random(4)]
    found = run(unit, "cpu", x=x, w=x[:, 1], parts=parts, lambda_=1.0)
    np.testing.assert_array_equal(found["y"], x[:, ::-1] * np.array([2, -0.5, 2, -0.5])[:, None])
    np.testing.assert_array_equal(found["z"], np.transpose(parts) + x[:, 1:2])
    assert found["y"].flags.f_contiguous


def test_numbers_take_the_type_that_loopy_gives_them():
    unit = kernel(LINE, "y[i] = 0.1 * x[i]\nq[i] = i / 2 - u[i]", [lp.GlobalArg("y, q", np.float32, shape="n"), "..."])
    x, u = np.float32(RANDOM.random(9)), np.full(9, 3, np.uint32)
    found = run(unit, "cpu", x=x, u=u)
    np.testing.assert_array_equal(found.y, np.float32(0.1) * x)
    np.testing.assert_array_equal(found.q, np.arange(9) / 2 - 3)


def test_vectors_and_temporaries_in_one_storage():
    pair, shared = (
        np.dtype([("x", "f8"), ("y", "f8")]),
        {"base_storage": "pool", "address_space": lp.AddressSpace.GLOBAL},
    )
    text = "a[i] = v[i].x\nb[i] = a[i] + v[i].y\n... gbarrier\nw[j] = w[j] * w[j].x + a[j] * b[j]"
    arguments = [lp.GlobalArg("v, w", pair, shape=3), *(lp.TemporaryVariable(it, float, 3, **shared) for it in "ab")]
    unit = kernel("{[i,j]: 0<=i,j<3}", text, arguments, seq_dependencies=True)
    v, w = RANDOM.random((2, 3, 2))
    expected = w * w[:, :1] + (v[:, 0] * v.sum(1))[:, None]
    run(
        lp.allocate_temporaries_for_base_storage(unit, aliased=False), "cpu", v=v.view(pair)[:, 0], w=w.view(pair)[:, 0]
    )
    np.testing.assert_allclose(w, expected)


def test_what_is_not_supported_is_named():
    pair, raw = np.dtype([("a", "f4"), ("b", "i4")]), lp.CInstruction("i", "y[i] = 1;", assignees="y[i]", id="raw")
    counter = lp.GlobalArg("y", float, shape="n", for_atomic=True)
    for unit, words in [
        (kernel(LINE, "y[i] = x[i].a", [lp.GlobalArg("x", pair, shape="n"), "..."]), "the type of `x`"),
        (kernel(LINE, [raw], [lp.GlobalArg("y", float, shape="n"), "..."]), "`raw`, a CInstruction"),
        (tiled(kernel(LINE, "y[i] = i"), "i", 2048), "a block of 2048 threads"),
        (tiled(kernel(LINE, "y[i] = 2 * y[i] + 1 {atomic}", [counter, "..."]), "i", 4), "cannot be atomic"),
        (kernel(LINE, "y[i] = x[i]"), "no type is known for `x`"),
    ]:
        with pytest.raises(offlow.Error, match=words):
            offlow.load(unit)
    copy = offlow.compile(kernel(LINE, "y[i] = x[i]"), "cpu")
    for given, words in [({"x": [1.0], "w": 1}, "no argument `w`"), ({"x": [[1.0]]}, "`x` has 2 axes")]:
        with pytest.raises(offlow.ArgumentError, match=words):
            copy(**given)
