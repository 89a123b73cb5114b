"""Library nodes that DaCe has expanded into calls of vendors' libraries, and those that only DaCe's classes know."""

import numpy as np
import pytest

import offlow

dace = pytest.importorskip("dace", minversion="2.0.0a0")
# DaCe's expansion of an inverse for cuSOLVER takes its size to be called `n`.
n, m = dace.symbol("n"), dace.symbol("m")
RANDOM = np.random.default_rng(0)


def expanded(sdfg, implementation, calls):
    """For the GPU, unless the implementation is OpenBLAS."""
    if implementation != "OpenBLAS":
        sdfg.apply_gpu_transformations()
    while nodes := [it for it in sdfg.all_nodes_recursive() if isinstance(it[0], dace.nodes.LibraryNode)]:
        for node, state in nodes:
            node.implementation = implementation if implementation in node.implementations else node.implementation
            node.expand(state)
    code = "".join(
        node.code.as_string for node, _ in sdfg.all_nodes_recursive() if isinstance(node, dace.nodes.Tasklet)
    )
    assert all(call in code for call in calls.split())
    return offlow.compile(sdfg, "cpu" if implementation == "OpenBLAS" else "emulated")


@dace.program
def products(a: dace.float64[n, m], b: dace.float64[m, 3], x: dace.float64[m], stack: dace.float64[2, n, m]):
    return a @ b, a @ x, x @ b, np.dot(x, x), stack @ b, np.transpose(a)


@pytest.mark.parametrize(
    ("implementation", "calls"),
    [
        ("OpenBLAS", "cblas_dgemm cblas_dgemv cblas_ddot"),
        ("cuBLAS", "cublasDgemm( StridedBatched cublasDgemv cublasDdot"),
    ],
)
def test_products(implementation, calls):
    given = [RANDOM.random(shape) for shape in [(4, 5), (5, 3), 5, (2, 4, 5)]]
    for result, expected in zip(
        expanded(products.to_sdfg(), implementation, calls)(*given), products.f(*given), strict=True
    ):
        np.testing.assert_allclose(result, expected, rtol=1e-13)


def test_a_product_with_factors_adds_to_its_result():
    sdfg = dace.SDFG("update")
    state, node = sdfg.add_state(), dace.libraries.blas.Gemm("gemm", transA=True, alpha=2 + 1j, beta=0.5)
    for name, shape in {"a": (2, 3), "b": (2, 4), "c": (3, 4)}.items():
        sdfg.add_array(name, shape, dace.complex128)
        state.add_edge(state.add_read(name), None, node, f"_{name}", dace.Memlet(name))
    state.add_edge(node, "_c", state.add_write("c"), None, dace.Memlet("c"))
    a, b, c = (RANDOM.random(shape) + 1j * RANDOM.random(shape) for shape in [(2, 3), (2, 4), (3, 4)])
    expected = (2 + 1j) * a.T @ b + 0.5 * c
    expanded(sdfg, "OpenBLAS", "cblas_zgemm")(a=a, b=b, c=c)
    np.testing.assert_allclose(c, expected, rtol=1e-13)


@dace.program
def solvers(a: dace.float64[n, n], positive: dace.float64[n, n], b: dace.float64[n, n]):
    return np.linalg.solve(a, b), np.linalg.inv(a), np.linalg.cholesky(positive)


@pytest.mark.parametrize(("implementation", "calls"), [("OpenBLAS", "getri potrf"), ("cuSolverDn", "getrs potrf")])
def test_factorisations(implementation, calls):
    a, b = RANDOM.random((5, 5)), RANDOM.random((5, 5))
    given = a, a @ a.T + np.eye(5), b
    for result, expected in zip(
        expanded(solvers.to_sdfg(), implementation, calls)(*given), solvers.f(*given), strict=True
    ):
        np.testing.assert_allclose(result, expected, rtol=1e-9, atol=1e-12)


def sparse_product():
    from dace.libraries.sparse import CSRMV

    sdfg = dace.SDFG("sparse")
    state, node = sdfg.add_state(), CSRMV("csrmv", alpha=2.0)
    inputs = {"a_rows": (3, dace.int32), "a_cols": (3, dace.int32), "a_vals": (3, dace.float64), "b": (4, dace.float64)}
    for name, (length, dtype) in inputs.items():
        sdfg.add_array(name, [length], dtype)
        state.add_edge(state.add_read(name), None, node, f"_{name}", dace.Memlet(name))
    sdfg.add_array("c", [2], dace.float64)
    state.add_edge(node, "_c", state.add_write("c"), None, dace.Memlet("c"))
    return sdfg


@pytest.mark.parametrize("implementation", [None, "cuSPARSE"])
def test_a_sparse_product_is_expanded_by_its_class_or_read_back(implementation):
    sdfg, c = sparse_product(), np.full(2, np.nan)
    function = expanded(sdfg, implementation, "cusparseSpMV") if implementation else offlow.compile(sdfg, "cpu")
    rows, columns = np.array([0, 2, 3], np.int32), np.array([0, 3, 1], np.int32)
    function(a_rows=rows, a_cols=columns, a_vals=np.array([1.0, 2, 3]), b=np.array([1.0, 10, 100, 1000]), c=c)
    assert c.tolist() == [4002, 60]


def test_daces_own_reduction_for_the_gpu(monkeypatch):
    @dace.program
    def sums(a: dace.float32[40, 72]):
        return np.sum(a, axis=0), np.sum(a, axis=1)

    monkeypatch.setenv("DACE_compiler_cuda_backend", "cuda")
    a = RANDOM.integers(9, size=(40, 72)).astype(np.float32)
    for axis, result in enumerate(expanded(sums.to_sdfg(), "GPUAuto", "warpReduce")(a)):
        assert result.tolist() == a.sum(axis).tolist()
