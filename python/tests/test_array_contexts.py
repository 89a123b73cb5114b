"""Array contexts, against NumPy."""

import collections
import concurrent.futures
import sys
import types

import dg_wave
import numpy as np
import pytest
from offlow.arrays import (
    BlockSize,
    DofAxis,
    EagerContext,
    ElementAxis,
    Inlined,
    LateTagWarning,
    LazyContext,
    Named,
    Stored,
    Tag,
)

both_modes = pytest.mark.parametrize("mode", [EagerContext, LazyContext])
RANDOM = np.random.default_rng(0)
DATA = {
    "a": RANDOM.uniform(-2, 2, (4, 6)),
    "b": RANDOM.uniform(1, 2, 6).astype(np.float32),
    "c": RANDOM.uniform(-2, 2, (3, 4, 5)),
    "long": RANDOM.uniform(-2, 2, (3, 70)),
    "k": np.array([[3, -1, 0], [2, 2, -4]], np.int32),
    "small": np.array([100, -7, 0], np.int8),
    "holes": np.array([1.0, np.nan, -np.inf]),
    "z": np.array([1 + 2j, -3j]),
}
EXPRESSIONS = {
    "arithmetic": """2 * a + b; a / b - 3; b * 0.1; k * b[:3]; k / 2; k // 3; k % 3; k // (k - 2); a % 0.7; a // b; -k; ~k;
        a ** 2; b ** 0.5; b ** a; k ** 2; 2 ** abs(k); small + small; k & 6 | 1; k << 2; (a > 0) & (a < 1); ~(a > 0);
        (a > 0) + (a > 1); z * z + 1j; abs(z); z.conj().imag; a.astype(np.int32); np.float32(2) * b""",
    "functions": """np.sin(a) + np.exp(b); np.sqrt(abs(k)); np.arctan2(a, b); np.floor(a); np.sign(k); np.where(a > 0, a, 0);
        np.where(k, 1.5, k); np.maximum(holes, 0); np.minimum(0, holes); np.isnan(holes); np.isfinite(holes); a == a[0];
        np.clip(a, -1, 1); np.logical_xor(k, a[:2, :3] > 0); np.zeros_like(k) + 1""",
    "reductions": """a.sum(); c.sum((0, 2)); long.sum(1); long.sum(); long.max(-1, keepdims=True); b.prod(); k.min(0); k.sum();
        holes.max(); (long > 1.9).any(1); (a > -2).all(); (long > 0).sum(); c.mean(1); long.argmax(1); a.argmin();
        a[:0].sum(0); a - a.max(1, keepdims=True); a @ b; a.T @ a; long @ long.T; c @ c[0].T; np.einsum('ii', a[:, :4]);
        np.einsum('ijk,jl,l->ki', c, a, b); np.einsum('...k,...k', c, c[0]); np.outer(b, b)""",
    "rearrangements": """a[1]; a[-1, 2]; a[1:, ::-2]; c[..., None, 1]; a[k]; a[:, k]; c[[0, 2], :, [1, 3]]; c[:, k, 1];
        c[1, :, k]; b[k + 1]; a[3:1]; a.reshape(3, -1); c.reshape(6, 1, 10)[2:]; c.T; c.transpose(1, 2, 0).ravel();
        np.stack([a, 2 * a, a + b], 1); np.stack([a, -a])[1]; np.concatenate([b, a[0], holes, b[:0], b[:1]]);
        np.roll(a, 2, 1); np.broadcast_to(b, (2, 6)); a[a > 0]; c[:1].squeeze()""",
}


def check(context, texts):
    names = {"np": np, **context.from_numpy(DATA)}
    results = context.to_numpy([eval(text, names) for text in texts])
    for text, result in zip(texts, results):
        with np.errstate(all="ignore"):
            expected = np.asarray(eval(text, {"np": np, **DATA}))
        assert (result.shape, result.dtype) == (expected.shape, expected.dtype), text
        np.testing.assert_allclose(result, expected, rtol=1e-6, atol=1e-12, err_msg=text)


@pytest.mark.parametrize("target", ["cpu", "emulated"])
@pytest.mark.parametrize("group", EXPRESSIONS)
def test_numpys_meaning(group, target):
    check(LazyContext(target), [text.strip() for text in EXPRESSIONS[group].split(";")])


def test_eager_mode_has_the_same_meaning():
    check(EagerContext("cpu"), ["b * 0.1", "a[k]", "np.stack([a, a])", "long.max(1)", "a[3:1]"])


@both_modes
def test_mistakes_raise_on_their_own_line(mode):
    context = mode("cpu")
    a, k = context.from_numpy(DATA["a"]), context.from_numpy(DATA["k"])
    for kind, attempt in [
        (ValueError, lambda: a + k),
        (ValueError, lambda: a.reshape(5, 5)),
        (ValueError, lambda: a @ a),
        (ValueError, lambda: a.sum(2)),
        (IndexError, lambda: a[4]),
        (IndexError, lambda: k[k]),
        (TypeError, lambda: a & a),
    ]:
        with pytest.raises(kind):
            attempt()
    assert context.last_program is None


@both_modes
def test_tags_reach_the_kernel(mode):
    context, x = mode("emulated"), np.arange(1000.0)
    result = context.tag(BlockSize(96), context.tag(Named("scale"), 2 * context.from_numpy(x) + 3))
    np.testing.assert_array_equal(context.to_numpy(result), 2 * x + 3)
    (launch,) = context.last_program.graph.code().launches
    assert (launch.kernel, launch.blocks, launch.block) == ("kernel0_scale", 11, [96, 1, 1])
    with pytest.warns(LateTagWarning):
        context.tag("mine", result)
    context.tag("idle", result + 1)
    assert context.tag_report() == {
        Named("scale"): "applied",
        BlockSize(96): "applied",
        "mine": "late",
        "idle": "unused",
    }


def test_eager_mode_is_one_step_late():
    seen, x = [], np.ones(3)
    context = EagerContext("cpu", transform=seen.append, strict=True)
    uploaded = context.from_numpy(x)
    x[:] = 0
    with context.tagged(Named("both")):
        doubled = 2 * uploaded
        assert not seen
        result = doubled + 3
    assert len(seen) == 1
    context.sync()
    assert [kernel.name for kernel in seen] == ["both", "both"] and list(context.to_numpy(result)) == [5, 5, 5]
    with pytest.raises(LateTagWarning):
        context.tag(BlockSize(32), doubled)


@both_modes
def test_one_hook_sees_own_tags_and_axis_roles(mode):
    class Wide(Tag):
        pass

    def transform(kernel):
        if Wide() in kernel.tags and kernel.axis_tags == ((DofAxis(),), (ElementAxis(),)):
            kernel.block_size = 512

    context = mode("cpu", transform=transform)
    a = context.tag_axis(0, ElementAxis, context.tag_axis(1, DofAxis, context.from_numpy(DATA["a"])))
    assert (a[1:].axis_tags, a.sum(0).axis_tags, a.ravel().axis_tags) == (((), (DofAxis(),)), ((DofAxis(),),), ((),))
    graph = context.to_graph(context.tag(Wide(), a.T))
    assert graph.code().launches[0].block == [512, 1, 1]


def test_no_container_is_passed_over():
    context = LazyContext("cpu")
    pair = context.from_numpy(np.fromiter([np.ones(2), np.zeros(3)], object))
    doubled = context.to_numpy({"pair": context.from_numpy(np.array(2.0)) * pair, "note": "kept"})
    assert [it.tolist() for it in doubled["pair"]] == [[2, 2], [0, 0, 0]] and doubled["note"] == "kept"
    for hiding in (types.SimpleNamespace(field=pair[0] + 1), collections.deque([pair])):
        with pytest.raises(TypeError, match=f"the arrays in a {type(hiding).__name__} cannot be reached"):
            context.freeze([hiding])


def test_a_small_matrix_is_read_along_the_result():
    context, matrix, field = LazyContext("cpu"), RANDOM.random((3, 4, 5)), RANDOM.random((100, 5))
    stored = context.from_numpy(matrix)
    products = [context.einsum("rij,ej->ei", stored, context.from_numpy(it)) for it in (field, -field)]
    assert str(context.to_graph(products)).count("float64[3, 5, 4]") == 1
    np.testing.assert_allclose(context.to_numpy(products), [field @ matrix.sum(0).T, -field @ matrix.sum(0).T])


def test_stored_and_inlined():
    context = LazyContext("cpu")
    t = 2 * context.from_numpy(np.ones(100)) + 3
    stored, inlined = (context.tag(tag, t) for tag in (Stored, Inlined))
    assert context.analyze(inlined * inlined[::-1]).flops.exact == 500
    analysis = context.analyze(stored * stored[::-1])
    (kept,) = analysis.intermediates
    assert (analysis.flops.exact, kept.stored.flops, kept.recomputed.flops) == (300, 200, 400)
    with pytest.raises(ValueError, match="family"):
        context.tag(Inlined, stored)


def test_a_mask_saves_work():
    context = LazyContext("cpu")
    f, faces, mask = context.from_numpy((np.ones(64), np.arange(1536) // 24, np.arange(1536) % 24 == 0))
    flops = context.analyze(context.where(mask, (2 * f + 3)[faces], 0)).flops
    assert flops == {"least": 0, "most": 3072, "both_arms": 3072, "exact": 128}


def test_shared_subexpressions_give_code_of_linear_size():
    context, y = LazyContext("cpu"), np.linspace(-1, 0.2, 100)

    def iterated(y, times):
        e = y
        for _ in range(times):
            e = e * e + y
        return e

    short, long = (iterated(context.from_numpy(y), times) for times in (100, 1000))
    assert len(context.to_graph(long).code("cpu").host_code()) < 11 * len(
        context.to_graph(short).code("cpu").host_code()
    )
    assert context.analyze(long).flops.exact == 200_000
    np.testing.assert_allclose(context.to_numpy(long), iterated(y, 1000), atol=1e-9)


def test_compile_traces_once_for_each_form():
    context, traces = LazyContext("cpu"), []

    @context.compile
    def update(state, rate, power=2):
        traces.append(power)
        return {"same": state["x"], "moved": state["x"] ** power * (rate / 2)}

    x = DATA["b"]
    for rate in (0.5, 3.0):
        result = context.to_numpy(update({"x": context.from_numpy(x)}, rate))
        np.testing.assert_allclose(result["moved"], x**2 * (rate / 2), rtol=1e-6, strict=True)
        np.testing.assert_array_equal(result["same"], x)
    assert traces == [2]
    with pytest.raises(TypeError, match="being compiled"):
        context.compile(lambda x: float(x.sum()))(x)


def test_a_named_tuple_outside_is_no_reason_to_trace_again(capsys):
    context = LazyContext("cpu")
    fields = context.from_numpy(dg_wave.State(*np.ones((3, 4))))
    add = context.compile(lambda x: print("traced") or x + fields.u)
    assert context.to_numpy(add(add(add(fields.v)))).tolist() == [4] * 4
    assert capsys.readouterr().out == "traced\n"


def test_compile_sees_what_has_changed_outside():
    context, settings, weights = LazyContext("cpu"), types.SimpleNamespace(scale=2), np.ones(3)
    step = context.compile(lambda x, model: x * settings.scale * weights + model.offset)
    model = types.SimpleNamespace(offset=1)

    def check():
        expected = np.arange(3.0) * settings.scale * weights + model.offset
        np.testing.assert_array_equal(context.to_numpy(step(np.arange(3.0), model)), expected)

    check()
    settings.scale = 5
    check()
    weights[1] = 7
    check()
    model.offset = -3
    check()


@pytest.mark.parametrize("mode", [EagerContext, LazyContext])
def test_threads_share_a_context_and_its_arrays(mode):
    context = mode("cpu")
    x = context.from_numpy(np.arange(8.0))
    shared = [(x + 1) * 2 - x for _ in range(200)]

    def totals(factor):
        return [float((it * context.from_numpy(factor)).sum() + context.to_numpy(it)[0]) for it in shared]

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with concurrent.futures.ThreadPoolExecutor(4) as pool:
            results = list(pool.map(totals, [1.0, 2.0, 3.0, 4.0]))
    finally:
        sys.setswitchinterval(interval)
    assert results == [[44.0 * factor + 2] * 200 for factor in (1, 2, 3, 4)]


@pytest.mark.parametrize("target", ["cpu", "emulated"])
def test_the_wave_example(target):
    context, on_host, dt = LazyContext(target), dg_wave.make_mesh(6, 3), dg_wave.time_step(6, 3)
    mesh, expected = context.from_numpy(on_host), dg_wave.plane_wave(on_host, 0.0)
    advance, state = context.compile(lambda state: dg_wave.step(context.np, mesh, state, dt)), expected
    for _ in range(10):
        state, expected = advance(state), dg_wave.step(np, on_host, expected, dt)
    np.testing.assert_allclose(context.to_numpy(state), expected, atol=1e-12)
    np.testing.assert_allclose(expected, dg_wave.plane_wave(on_host, 10 * dt), atol=0.02)
