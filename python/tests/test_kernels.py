"""The kernel language."""

import random
import re

import loop_kernels
import numpy as np
import pytest
from loop_kernels import tiled, values

import offlow
from offlow import kernels as lp

LINE = "{[i]: 0<=i<n}"
TARGETS = ["cpu", "emulated"]


def typed(example):
    return lp.add_dtypes(example.kernel, {name: array.dtype for name, array in example.inputs.items()})


def scheduled(kernel):
    inputs = [name for name, argument in kernel.arguments.items() if argument.is_input and argument.dtype is None]
    return lp.get_one_scheduled_kernel(lp.add_dtypes(kernel, dict.fromkeys(inputs, np.float64)))


def count(kernel, **sizes):
    return kernel.to_graph().analyze(sizes=sizes).flops.most


def test_the_whole_recipe():
    kernel = lp.preprocess_kernel(lp.infer_unknown_types(typed(loop_kernels.shifted_copy())))
    kernel = lp.get_one_scheduled_kernel(kernel)
    for line in [
        "a: float32, shape (3, n + 1), in",
        "c: float32, shape (3, n), in/out",
        "n: int32, in",
        "out: float32, shape (3, n), out",
        "i_outer: g.0",
        "i_inner: l.0",
    ]:
        assert f"  {line}\n" in str(kernel)
    assert str(kernel).count("for k") == 1
    code = lp.generate_code_v2(kernel)
    assert code.device_code().count("__global__ void __launch_bounds__(128)") == 1
    assert "launch" in code.host_code()
    assert count(kernel) == 0


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("make", loop_kernels.EXAMPLES)
def test_examples_give_right_results(make, target):
    loop_kernels.check(make(), target)


@pytest.mark.parametrize(
    ("name", "sizes", "grid", "block", "flops"),
    [
        ("shifted_copy", {"n": 300}, (3,), (128,), 0),
        ("matrix_product", {"n": 5, "m": 6, "l": 7}, (1, 1), (16, 16), 420),
        ("matrix_product", {"n": 17, "m": 33, "l": 1}, (3, 2), (16, 16), 2 * 17 * 33),
        ("triangle", {"n": 10}, (1,), (32,), 110),
        ("stencil", {"n": 10, "m": 12}, (1, 1), (16, 16), 400),
        ("stencil", {"n": 17, "m": 18}, (2, 1), (16, 16), 5 * 15 * 16),
        ("transpose", {"n": 17, "m": 33}, (2, 3), (16, 16), 0),
        ("guarded", {"n": 10}, (), (), 50),
    ],
)
def test_launches_and_counts(name, sizes, grid, block, flops):
    kernel = typed(getattr(loop_kernels, name)())
    (stated,), (real,) = kernel.launches, kernel.to_graph().code(sizes=sizes).launches
    assert (tuple(eval(extent, dict(sizes)) for extent in stated.grid), stated.block) == (grid, block)
    assert (real.blocks, np.prod(real.block)) == (np.prod(grid), np.prod(block))
    assert count(kernel, **sizes) == flops


def test_splitting_changes_no_formula():
    whole = scheduled(lp.make_kernel("{[i,j]: 0<=i<n and 0<=j<=i}", "y[i] = sum(j, t[i,j]*x[j])"))
    assert count(whole) == "n * (n + 1)"
    assert count(tiled(whole, 32, "i")) == count(lp.split_iname(lp.split_iname(whole, "i", 7), "j", 3)) == count(whole)


def test_a_prefetch_is_shared_and_has_one_barrier():
    code = typed(loop_kernels.transpose()).to_graph().code(sizes={"n": 37, "m": 50}).device_code()
    assert [code[code.index("__global__") :].count(word) for word in ("shared()", "__syncthreads")] == [1, 1]
    kernel = lp.add_prefetch(tiled(lp.make_kernel(LINE, "y[i] = x[i] + x[i+1] + x[i+2]"), 128, "i"), "x", "i_inner")
    assert "x_fetch: float64, shape (130), shared" in str(scheduled(kernel))
    assert str(scheduled(kernel)).count("lbarrier") == 1
    x = values(float, 302)
    np.testing.assert_allclose(kernel("emulated", x=x).y, x[:-2] + x[1:-1] + x[2:])


@pytest.mark.parametrize("target", TARGETS)
def test_a_product_in_tiles(target):
    example = loop_kernels.matrix_product()
    kernel = lp.split_iname(example.kernel, "k", 16)
    kernel = lp.add_prefetch(lp.add_prefetch(kernel, "a", "k_inner, i_inner"), "b", "j_inner, k_inner")
    loop_kernels.check(example._replace(kernel=kernel), target)


def test_an_empty_sum_is_still_written():
    example = loop_kernels.matrix_product(l=0)
    assert not example.kernel("emulated", **example.inputs, c=np.ones((37, 50))).c.any()


@pytest.mark.parametrize("target", TARGETS)
def test_a_barrier_across_blocks_gives_two_launches(target):
    text = "for i\n t[i] = 2*x[i] {id=a}\n ... gbarrier {id=b, dep=a}\n y[i] = t[n-1-i] {dep=b}\nend"
    kernel, x = tiled(lp.make_kernel(LINE, text), 32, "i"), values(float, 70)
    np.testing.assert_array_equal(kernel(target, x=x).y, 2 * x[::-1])
    assert len(scheduled(kernel).launches) == 2


@pytest.mark.parametrize("target", TARGETS)
def test_rows_bounded_by_temporaries(target):
    text = "<> lo = starts[i]; <> hi = starts[i+1]; y[i] = sum(j, entries[j] * x[columns[j]])"
    kernel = lp.make_kernel([LINE, "{[j]: lo<=j<hi}"], text, ["entries: [nnz]", "columns: [nnz]", "x: [m]", ...])
    given = {"starts": [0, 2, 2, 3], "entries": [1.0, 2.0, 3.0], "columns": [0, 1, 1], "x": [10.0, 100.0]}
    assert list(tiled(kernel, 2, "i")(target, **given).y) == [210, 0, 300]


@pytest.mark.parametrize("target", TARGETS)
def test_reductions_over_blocks_and_threads(target):
    x, text = values(float, 5, 70), "<> t = x[0,i] ** 2; <> s = sum(i, t); y[j] = x[0,j] / s"
    whole = tiled(tiled(lp.make_kernel("{[i,j]: 0<=i,j<n}", text, "x: [5, n]"), 32, "i"), 32, "j")
    np.testing.assert_allclose(whole(target, x=x).y, x[0] / (x[0] ** 2).sum())
    rows = lp.make_kernel("{[i,j,k]: 0<=i<n and 0<=j,k<m}", "<> top = max(j, x[i,j]); y[i] = sum(k, x[i,k] - top)")
    rows = lp.split_iname(lp.split_iname(rows, "j", 16, inner_tag="l.0"), "k", 16, inner_tag="l.0")
    rows = lp.split_iname(rows, "i", 2, outer_tag="g.0", inner_tag="l.1")
    np.testing.assert_allclose(rows(target, x=x).y, (x - x.max(1)[:, None]).sum(1))
    assert [len(scheduled(it).launches) for it in (whole, rows)] == [3, 1]


@pytest.mark.parametrize("target", TARGETS)
def test_atomic_updates(target):
    text = "h: [m]; p: int32; h[p[i]] = h[p[i]] + x[i] - 1 {atomic}; top[0] = max(x[i], top[0]) {atomic}"
    x, p = values(float, 100), np.arange(100, dtype=np.int32) % 7
    found = tiled(lp.make_kernel(LINE, text), 32, "i")(target, x=x, p=p, h=np.zeros(7), top=np.full(1, -np.inf))
    np.testing.assert_allclose([*found.h, *found.top], [*np.bincount(p, x - 1), x.max()])


@pytest.mark.parametrize("outer_tag", ["g.0", None])
def test_slabs_leave_the_bulk_without_guards(outer_tag):
    kernel = lp.make_kernel("{[i]: 3<=i<n}", "y[i] = x[i] + 1")
    kernel = lp.split_iname(kernel, "i", 8, outer_tag=outer_tag, inner_tag="l.0", slabs=(1, 1))
    for x in (values(float, 5), values(float, 12), values(float, 43)):
        np.testing.assert_array_equal(kernel("emulated", x=x).y, np.where(np.arange(len(x)) < 3, 0, x + 1))
    text = str(lp.get_one_linearized_kernel(scheduled(kernel)).to_graph())
    guarded = re.findall(r"if .*i_inner.*\n.*__in_x", text)
    assert text.count("__in_x[") == len(guarded) + 1


def test_a_temporary_with_one_writer_bounds_a_loop_with_barriers():
    text = "<> count = counts[b]; <> row[t] = x[k, t] + b; y[b, k, u] = row[31 - u]"
    domains = ["{[b,t,u]: 0<=b<n and 0<=t,u<32}", "{[k]: 0<=k<count}"]
    kernel = lp.make_kernel(domains, text, ["x: [m, 32]", "y: [n, m, 32]"])
    x, counts = values(float, 3, 32), np.array([2, 0, 3])
    expected = (x[:, ::-1] + np.arange(3)[:, None, None]) * (np.arange(3) < counts[:, None])[..., None]
    np.testing.assert_array_equal(
        lp.tag_inames(kernel, "b: g.0, t: l.0, u: l.0")("emulated", x=x, counts=counts).y, expected
    )


def test_a_reduction_waits_for_the_temporary_that_bounds_it():
    kernel = lp.make_kernel([LINE, "{[j]: 0<=j<count}"], "y[i] = i + sum(j, j); <> count = n + 1")
    assert list(tiled(kernel, 2, "i")("emulated", n=3).y) == [6, 7, 8]


def test_the_language():
    text = """
        z[i] = y[i] + twice(x[i - 1] if i > 0 else 0)  # runs second
        y[i] = x[i] ** 2 + i // 2 - (i - 3) % 4
        twice(v) := 2 * v
        peak = max(k, x[k])
        total = sum((k, j), x[k] * j) + product(j, j + 1)
    """
    x, i = values(float, 9), np.arange(9)
    kernel = lp.tag_inames(lp.make_kernel("{[i,k,j]: 0<=i,k<n and 0<=j<3}", text), {"j": "unr"})
    out, y = kernel("cpu", x=x), x**2 + i // 2 - (i - 3) % 4
    np.testing.assert_allclose(out.z, y + 2 * np.append(0, x[:-1]))
    np.testing.assert_allclose([out.peak, out.total], [x.max(), 3 * x.sum() + 6])


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        ("f[i] + d[i]", "float64"),
        ("f[i] + p[i]", "float32"),
        ("f[i] + q[i]", "float64"),
        ("p[i] / p[i]", "float64"),
        ("0.5 * p[i]", "float32"),
        ("1.0", "float32"),
        ("f[i] < 2", "bool"),
    ],
)
def test_types(value, dtype):
    kernel = lp.make_kernel(LINE, f"y[i] = {value}")
    types = {"f": "float32", "d": "float64", "p": "int32", "q": "int64"}
    kernel = lp.add_and_infer_dtypes(kernel, {name: types[name] for name in kernel.arguments if name in types})
    assert kernel.arguments["y"].dtype == dtype


@pytest.mark.parametrize(
    ("instructions", "expected"),
    [
        ("y[i] = 0.1 * i", lambda i: 0.1 * i),
        ("y[i] = d[i] + sin(i / 3 - 0.1 * i) + 0.3 * (i + 1)", lambda i: i + np.sin(i / 3 - 0.1 * i) + 0.3 * (i + 1)),
        ("y[i] = 0.1 * i if i > 1 else 0.7", lambda i: np.where(i > 1, 0.1 * i, 0.7)),
        ("y[i] = 0.1 * i == 0.3", lambda i: 0.1 * i == 0.3),
        ("<> t = 0.1 * i; <> u = t * t; y[i] = u", lambda i: (0.1 * i) ** 2),
        ("y[i] = sum(k, 0.1 * k) + i", lambda i: sum(0.1 * i) + i),
        ("<> t = 0.1 * i; y[i] = t * f[i]", lambda i: np.float32(0.1 * i) * np.float32(i)),
        ("<> t = 0.1 * f[i]; y[i] = t", lambda i: np.float32(0.1) * np.float32(i)),
    ],
)
def test_a_fraction_is_as_precise_as_what_it_meets(instructions, expected):
    kernel, i = lp.make_kernel("{[i,k]: 0<=i,k<n}", instructions, "y: float64"), np.arange(7)
    given = {name: it for name, it in {"d": i * 1.0, "f": np.float32(i), "n": 7}.items() if name in kernel.arguments}
    np.testing.assert_allclose(kernel("cpu", **given).y, expected(i), rtol=1e-14)


def test_integers_compare_by_value_whatever_their_types():
    cases = [
        "s < u",
        "u <= s",
        "u == s",
        "s != u",
        "u > -1",
        "b > -1",
        "b < 300",
        "b == 256",
        "b // 300",
        "u // 10000000000",
    ]
    given = {
        "s": np.array([-1, 0, 7]),
        "u": np.array([2**64 - 1, 0, 3], np.uint64),
        "b": np.array([0, 255, 44], np.uint8),
    }
    lines = [f"y{at}[i] = " + re.sub(r"\b([sub])\b", r"\1[i]", case) for at, case in enumerate(cases)]
    exact = {name: it.astype(object) for name, it in given.items()}
    for case, result in zip(cases, lp.make_kernel(LINE, lines)("cpu", **given), strict=True):
        assert result.tolist() == eval(case, exact).tolist(), case


def test_a_sum_of_halves_keeps_growing():
    assert lp.make_kernel(LINE, "y[0] = sum(i, x[i])")("cpu", x=np.full(5000, 0.5, np.float16)).y == 2500


def test_calls_are_typed_by_their_arrays_and_cached():
    kernel, functions = lp.make_kernel(LINE, "y[i] = 0.1 * x[i]"), []
    for x in (values(np.float32, 5), values(np.float64, 5), values(np.float32, 5)):
        np.testing.assert_array_equal(kernel("cpu", x=x).y, 0.1 * x, strict=True)
        functions.append(kernel.function)
    assert functions[0] is functions[2] is not functions[1]


def test_promises_remove_guards():
    kernel = tiled(lp.make_kernel(LINE, "y[i] = x[i]"), 128, "i")
    fixed = lp.fix_parameters(kernel, n=256)
    assert "n" not in fixed.arguments and fixed.arguments["x"].shape == ("256",)
    guards = ["if " in str(scheduled(it).to_graph()) for it in (kernel, fixed, lp.assume(kernel, "n mod 128 = 0"))]
    assert guards == [True, False, False]


def test_loop_priority():
    kernel = lp.make_kernel("{[i,k]: 0<=i,k<n}", "y[i,k] = x[k,i]")
    assert re.findall(r"for (\w)", str(scheduled(lp.prioritize_loops(kernel, "k,i")))) == ["k", "i"]


@pytest.mark.parametrize(
    "text",
    [
        "y[i+1] = y[i] + x[i]",
        "y[0] = y[0] + x[i]",
        "y[i // 2] = x[i]",
        "y[0] = y[0] + x[i] {id=a, atomic}; z[i] = y[0] {dep=a}",
        "t[i] = x[i]; y[i] = t[n-1-i]",
        "y: [m]; p: int32; y[p[i]] = x[i]",
    ],
)
def test_races_are_refused(text):
    with pytest.raises(offlow.Error) as raised:
        scheduled(tiled(lp.make_kernel(LINE, text), 32, "i"))
    assert raised.value.fault == "race" and "^" in str(raised.value)


def test_a_flattened_index_is_no_race():
    kernel = scheduled(tiled(lp.make_kernel("{[i,j]: 0<=i<n and 0<=j<m}", "y[i*m + j] = x[j]"), 8, "j", "i"))
    assert kernel.arguments["y"].shape == ("m * n",)


@pytest.mark.parametrize(
    ("text", "words", "place"),
    [
        ("y[i] = x[i]\nz[i] = (x[i] + ", "expected a value", "2:15"),
        ("y[i] = x[i-1]", "can be negative", "1:8"),
        ("y[i] = x[p[i]]", "the shape of `x`", "1:8"),
        ("y[i] = 2 * sqr(x[i])", "`sqr` is not a function", "1:12"),
        ("y[i] = 1\ny[i] = 2", "nothing orders", "2:1"),
        ("y[i] = 1 {dep=nobody}", "no instruction has the id", "1:15"),
        ("y[i] = z[i]\nz[i] = y[i]", "wait for each other", "1:1"),
        ("f(v) := f(v)\ny[i] = f(1)", "uses itself", "2:1"),
        ("y[i] = 2 * y[i] + 1 {atomic}", "cannot be atomic", "1:1"),
        ("if n > 1\ny[i] = 1", "no `end`", "1:1"),
    ],
)
def test_errors_point_into_the_text(text, words, place):
    with pytest.raises(offlow.Error, match=re.escape(words)) as raised:
        scheduled(lp.make_kernel(LINE, text))
    assert f"--> instructions:{place}\n" in str(raised.value)


def test_wrong_names_and_types():
    kernel = lp.make_kernel(LINE, "y[i] = x[i]")
    for attempt, words in [
        (lambda: lp.split_iname(kernel, "j", 4), "no iname `j`"),
        (lambda: lp.add_dtypes(kernel, {"z": float}), "no variable `z`"),
        (lambda: lp.add_dtypes(lp.add_dtypes(kernel, {"x": float}), {"x": int}), "already float64"),
        (lambda: lp.infer_unknown_types(kernel), "no type is known for `x`"),
        (lambda: scheduled(lp.tag_inames(kernel, "i: l.0")), "numbers must bound it"),
        (lambda: kernel("cpu", w=[1.0]), "no argument `w`"),
    ]:
        with pytest.raises(offlow.Error, match=words):
            attempt()


def mutants(seed, number):
    """Kernels with a few tokens changed."""
    sources = [
        "{[i,j]: 0<=i<n and 0<=j<=i}; y[i] = sum(j, t[i,j]*x[j]) + max(k(i), 2.5) {id=a}; k(v) := v % 3",
        "{[i,j]: 1<=i,j<n-1}; for i; <float32> s = u[i-1,2*j] {id=a}; if s > 1; r[i,j] = s if j < 4 else -s; end; end",
        "{[i]: 0<=i<n}; {[j]: lo<=j<hi}; v: [m]; <> lo = p[i]; <> hi = p[i+1]; p: int32; y[i] = sum(j, v[j])",
        "{[i]: 0<=i<n}; <> t[i] = x[i] {id=a}; ... gbarrier {id=b, dep=a}; y[i] = t[n-1-i] {dep=b}",
    ]
    choose, sources = random.Random(seed), [re.findall(r"\w+|<=|:=|\.\.\.|\S", source) for source in sources]
    words = [*(word for source in sources for word in source), "9223372036854775807", "é", "**", "//", "0", "not", "1j"]
    for _ in range(number):
        tokens = list(choose.choice(sources))
        for _ in range(choose.randint(1, 2)):
            at = choose.randrange(len(tokens))
            alike = [word for word in words if word[0].isalnum() == tokens[at][0].isalnum()]
            tokens[at : at + choose.choice([0, 1, 1, 1, 2])] = choose.choices(alike, k=choose.choice([0, 1, 1, 1]))
        yield " ".join(tokens)


def refused_or_valid(text):
    try:
        kernel = lp.make_kernel("", text)
        graph = scheduled(tiled(kernel, 4, "i") if len(text) % 2 else kernel).to_graph()
    except offlow.Error as fault:
        assert fault.fault != "internal", text
        return False
    assert not graph.faults(), text
    return True


def test_mangled_text_is_refused_or_gives_a_valid_graph():
    assert sum(map(refused_or_valid, mutants(0, 600))) > 10


@pytest.mark.parametrize(
    "value",
    ["(" * 50_000, "-" * 50_000 + "1", "1" + "+1" * 50_000, "x[" * 50_000, "1 if 1 else " * 50_000, "2**" * 50_000],
    ids=range(6),
)
def test_huge_expressions_are_refused(value):
    assert not refused_or_valid(f"{LINE}; y[i] = {value}")


def test_macros_that_double_are_refused():
    macros = "".join(f"f{n + 1}(v) := f{n}(v) + f{n}(v + v)\n" for n in range(60))
    assert not refused_or_valid(f"{LINE}; f0(v) := v\n{macros} y[i] = f60(i)")
