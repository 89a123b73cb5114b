"""Every operation of the array contexts, on every type and on awkward values, against NumPy.

A seeded sample of the cases runs. OFFLOW_ARRAY_CASES sets how many of each group; all of them take some minutes.
"""

import itertools
import os
import random

import numpy as np
import pytest
from offlow.arrays import EagerContext, LazyContext, _elementwise

TYPES = [np.dtype(code) for code in "?bBhHiIlLefdFD"]
COUNT = 12
NUMBERS = [
    "0",
    "1",
    "-1",
    "2",
    "3",
    "300",
    "-300",
    "2**31",
    "2**63",
    "2**64",
    "-(2**70)",
    "True",
    "0.5",
    "-2.0",
    "1e10",
    "2j",
]


def awkward(dtype):
    if dtype.kind == "b":
        return np.arange(COUNT) % 3 == 1
    if dtype.kind in "iu":
        least, most, bits = np.iinfo(dtype).min, np.iinfo(dtype).max, 8 * dtype.itemsize
        signed = [-1, -7, least] if least else [4, 9, most // 2 + 1]
        return np.array([0, 1, 2, 3, 7, bits - 1, bits, 100, most, *signed], dtype)
    if dtype.kind == "f":
        return np.array([0, -0.0, 1, -1, 0.3, -2.5, 7, 100.25, 1e-3, np.inf, -np.inf, np.nan], dtype)
    parts = [(0, 0), (2, 0), (-2, 0), (2, -0.0), (0, 2), (0, -2), (0.5, 0), (0.3, -0.4), (-3, 4), (-3, 5), (1e-5, 2e-5)]
    return np.array([complex(*it) for it in [*parts, (np.nan, 1)]], dtype)


def tame(dtype, *shape):
    values = np.random.default_rng(0).integers(0, 4, (2, *shape)) + (dtype.kind in "fc") * 0.5
    return (values[0] + 1j * values[1] if dtype.kind == "c" else values[0]).astype(dtype)


DATA = {
    **{f"x_{dtype}": awkward(dtype) for dtype in TYPES},
    **{f"column_{dtype}": awkward(dtype)[:, None] for dtype in TYPES},
    **{f"grid_{dtype}": awkward(dtype).reshape(3, 4) for dtype in TYPES},
    **{f"long_{dtype}": tame(dtype, 3, 3000) for dtype in TYPES},
    "cube": np.arange(60.0).reshape(3, 4, 5),
    "pair": np.array([2, -1]),
    "square": np.array([[0, 1], [2, 0]], np.uint8),
    "thin": np.arange(4.0).reshape(1, 4, 1),
    "empty": np.zeros((3, 0, 5)),
    "single": np.array(2.5),
}


def functions(operands):
    return [name for name in _elementwise.FORMULAS if getattr(np, name).nin == operands]


def subscripts():
    parts = ["1", "-1", ":", "1:", "::-2", "None", "...", "pair", "square", "[0, 2]"]
    return [", ".join(chosen) for count in (1, 2, 3, 4) for chosen in itertools.product(parts, repeat=count)]


def rearrangements():
    axes = [0, 1, 2, 3, -1, -3, -4]
    on_an_axis = ["np.roll(A, 1, X)", "np.roll(A, -7, X)", "np.squeeze(A, X)", "np.expand_dims(A, X)", "A.argmax(X)"]
    on_an_axis += ["np.stack([A, -A], X)", "np.concatenate([A, -A, A], X)", "np.swapaxes(A, 0, X)", "A.mean((0, X))"]
    on_an_axis += ["A.sum(X, keepdims=True)", "A.min(X)", "A.reshape(X, -1)", "np.transpose(A, (X, 0, 1))"]
    whole = """np.roll(A, 2); np.squeeze(A); A.T; A.ravel(); A.T.reshape(-1); A.reshape(2, -1, 2); A.sum(());
        np.broadcast_to(A, (2, 3, 4, 5)); np.full_like(A, 7, 'i1'); np.zeros_like(A); np.outer(A, pair); A @ A.T;
        np.dot(A, np.swapaxes(cube, 1, 2)); np.einsum('...j->...', A); np.einsum('ijk,ljk', A, cube); A.all(); A.prod();
        np.stack([A, cube]); np.concatenate([A, cube], 1); np.where(A > 1, cube, A); A[::-1, 5:1:-2]; A[:, 9:]"""
    forms = [form.replace("X", str(axis)) for form in on_an_axis for axis in axes] + ["A[A > 1]", "A[..., A[0, 0] > 1]"]
    cases = [
        *itertools.product(forms, ["cube", "thin", "empty"]),
        *itertools.product(whole.split(";"), ["cube", "thin", "empty", "single"]),
    ]
    return [form.strip().replace("A", name) for form, name in cases]


REDUCTIONS = ["sum", "prod", "min", "max", "mean", "any", "all", "argmin", "argmax"]
GROUPS = {
    "unary": [
        # NumPy's reciprocal of the integer 0 is whatever the processor makes of infinity.
        f"np.{name}(x_{dtype}{'[1:]' * (name == 'reciprocal' and dtype.kind == 'i')})"
        for name, dtype in itertools.product([*functions(1), "real", "imag"], TYPES)
    ],
    "binary": [f"np.{name}(column_{dtype}, x_{dtype})" for name in functions(2) for dtype in TYPES],
    "mixed": [
        # NumPy makes NaN of an infinity to a negative complex power, and a context 0.
        f"np.{name}(column_{a}{'[:9]' * (name == 'power' and a.kind + b.kind == 'fc')}, x_{b})"
        for name in functions(2)
        for a, b in itertools.permutations(TYPES, 2)
    ],
    "numbers": [
        form.format(name=name, x=f"x_{dtype}", number=number)
        for form in ("np.{name}({x}, {number})", "np.{name}({number}, {x})")
        for name, dtype, number in itertools.product(functions(2), TYPES, NUMBERS)
        # NumPy overflows on the way to these, where a context has the answer.
        if abs(eval(number)) < 2**63 or not (name.startswith("logical") or (name == "power" and dtype.kind == "c"))
        # To NumPy the root of minus infinity is infinite in half precision, and NaN in any other.
        if (name, dtype, number) != ("power", np.float16, "0.5")
    ],
    "choices": [
        *(f"np.where(column_{a}, x_{a}, x_{b})" for a, b in itertools.product(TYPES, TYPES)),
        *(f"np.clip(x_{dtype}, {low}, {high})" for dtype in TYPES for low, high in [(-1, 300), (1, 5), (0.5, None)]),
        *(f"np.concatenate([x_{a}, x_{b}])" for a, b in itertools.product(TYPES, TYPES)),
        *(f"x_{a}.astype('{b}')" for a, b in itertools.product(TYPES, TYPES) if a.kind in "biu" or b.kind in "bfc"),
    ],
    "reductions": [
        *(f"grid_{dtype}.{name}({axis})" for dtype in TYPES for name in REDUCTIONS for axis in (None, 0, 1)),
        *(
            f"long_{dtype}.{name}({axis})"
            for dtype in TYPES
            for name in REDUCTIONS
            if name != "prod"
            for axis in (None, 1)
        ),
        *(f"long_{a} @ long_{b}.T" for a, b in itertools.product(TYPES, TYPES)),
        *(f"np.einsum('ij,kj->ik', grid_{dtype}, grid_{dtype})" for dtype in TYPES if dtype.kind != "c"),
    ],
    "library": [
        *(f"np.{form}" for dtype in TYPES for form in [f"cumsum(grid_{dtype}, 0)", f"cumsum(x_{dtype}[:9])"]),
        *(f"np.vdot(long_{dtype}[:, :50], long_{dtype}[:, 50:100])" for dtype in TYPES),
        *(f"np.array_equal(x_{a}, x_{b})" for a, b in itertools.product(TYPES, TYPES)),
        *(f"np.round(x_{dtype}[:8], {decimals})" for dtype in TYPES[1:] for decimals in (0, 1, -1)),
        *(
            f"np.linalg.norm({name}, {order}, {axis})"
            for name in ["cube", "long_complex64", "long_int8"]
            for order in [None, 0, 1, -1, 3, "np.inf", "-np.inf", "'fro'"]
            for axis in [None, 1, (1, 0)]
        ),
    ],
    "rearrangements": rearrangements(),
    "subscripts": [f"cube[{text}]" for text in subscripts()],
}

#: Each was wrong once.
FOUND = """np.cumsum(long_int8, 1); np.cumsum(cube, 0); np.round(cube / 2); cube.reshape(5, -1, order='F');
    np.linalg.norm(cube); cube.copy(); cube[:, pair, ..., pair]; cube[pair, ..., 1, pair]; column_int64 < x_uint64; x_uint64 >= column_int8;
    x_int64 == x_uint64; x_uint8 > -1; 300 == x_int8; x_int64 < 2**64; np.clip(x_uint8, -1, 300); x_int32 * 2 // 2;
    x_int32 + 1 > x_int32; column_int32 >> x_int32; column_int64 // x_int64; long_float16.sum(); long_float16.mean(1);
    long_float16 @ long_float16.T; np.arcsin(x_complex64); grid_complex64.max(1); grid_complex128.argmin(0);
    np.squeeze(empty, 0); np.dot(thin, np.swapaxes(cube, 1, 2)); cube[..., pair, pair, 0]"""


def outcome(text, names):
    try:
        with np.errstate(all="ignore"):
            return eval(text, {"np": np, **names})
    except (TypeError, ValueError, OverflowError, IndexError) as error:
        return error


def differences(context, texts):
    names, expected = context.from_numpy(DATA), {text: outcome(text, DATA) for text in texts}
    # NumPy looks through the exponents for negative ones, and a context cannot.
    texts = [text for text in texts if "negative integer powers" not in str(expected[text])]
    results = context.to_numpy([outcome(text, names) for text in texts])
    return {text: problem for text, result in zip(texts, results) if (problem := difference(result, expected[text]))}


def difference(result, expected):
    if isinstance(result, Exception) or isinstance(expected, Exception):
        return None if isinstance(result, Exception) and isinstance(expected, Exception) else (result, expected)
    expected = np.asarray(expected)
    if (result.shape, result.dtype) != (expected.shape, expected.dtype):
        return result.shape, result.dtype, expected.shape, expected.dtype
    if expected.dtype.kind in "fc":
        close = 2 * np.finfo(expected.dtype).eps * (1 if expected.dtype == np.float16 else 200)
        with np.errstate(all="ignore"):
            agrees = np.isclose(result, expected, close, np.finfo(expected.dtype).tiny, equal_nan=True)
        if expected.dtype.kind == "c":
            # C and NumPy disagree on the parts of a complex infinity.
            agrees |= np.isinf(result) & np.isinf(expected)
    else:
        agrees = result == expected
    return None if agrees.all() else (np.argwhere(~agrees)[:3].tolist(), result[~agrees][:3], expected[~agrees][:3])


@pytest.mark.filterwarnings("ignore:Casting complex")
@pytest.mark.parametrize("group", GROUPS)
def test_a_sample_agrees(group):
    cases = random.Random(0).sample(
        GROUPS[group], min(int(os.environ.get("OFFLOW_ARRAY_CASES", "60")), len(GROUPS[group]))
    )
    for start in range(0, len(cases), 60):
        assert not differences(LazyContext("cpu"), cases[start : start + 60])


@pytest.mark.parametrize(
    "context", [lambda: LazyContext("cpu"), lambda: LazyContext("emulated"), lambda: EagerContext("cpu")]
)
def test_what_was_found_stays_right(context):
    assert not differences(context(), [text.strip() for text in FOUND.split(";")])
