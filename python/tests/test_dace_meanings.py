"""Graphs that mean more under DaCe's code generator than their nodes and memlets say."""

import math

import numpy as np
import pytest
from conftest import command
from targets import function, on_each_target

import offlow

dace = pytest.importorskip("dace")
N, M = dace.symbol("N"), dace.symbol("M")
Memlet, Schedule = dace.Memlet, dace.ScheduleType
IS_DACE2 = dace.__version__.startswith("2.")


def graph_with(**arrays):
    graph = dace.SDFG("meaning")
    for name, (shape, dtype) in arrays.items():
        graph.add_array(name, [shape], dtype, transient=name.startswith("tmp"))
    return graph, graph.add_state()


def warnings_of(graph, tmp_path):
    graph.save(str(tmp_path / "graph.sdfg"))
    return command("validate", tmp_path / "graph.sdfg")


@on_each_target
def test_unordered_work_runs_in_daces_order(target, tmp_path):
    graph, state = graph_with(a=(40, dace.float64), b=(40, dace.float64), c=(40, dace.float64))
    source = state.add_read("a")
    for label, part, code, to in (("scale", "5:40", "y = 2 * x", "a"), ("read", "0:35", "y = x + 1", "b")):
        state.add_mapped_tasklet(
            label, {"i": part}, {"x": Memlet("a[i]")}, code, {"y": Memlet(f"{to}[i]")},
            input_nodes={"a": source}, external_edges=True,
        )  # fmt: skip
    state.add_nedge(state.add_read("b"), state.add_write("c"), Memlet("b[0:40]"))
    a, b, c = np.ones(40), np.zeros(40), np.zeros(40)
    function(graph, target)(a=a, b=b, c=c)
    assert b.tolist() == c.tolist() == [2] * 5 + [3] * 30 + [0] * 5
    assert "no edge orders `scale_map` and `read_map`" in warnings_of(graph, tmp_path)


def test_work_on_different_elements_needs_no_order(tmp_path):
    graph, state = graph_with(a=(40, dace.float64))
    for part in ("0:40:2", "1:40:2"):
        state.add_mapped_tasklet("fill", {"i": part}, {}, "y = i", {"y": Memlet("a[i]")}, external_edges=True)
    assert warnings_of(graph, tmp_path) == "valid\n"


@on_each_target
def test_inner_maps_run_in_sequence(target):
    @dace.program
    def rows(A: dace.float64[N, M], totals: dace.float64[N]):
        for i in dace.map[0:N]:
            for j in dace.map[1:M]:
                A[i, j] = A[i, j - 1] + A[i, j]
            total = 0.0
            for k in dace.map[0:M]:
                total = total + A[i, k]
            totals[i] = total

    A, totals = np.ones((3, 200)), np.zeros(3)
    function(rows, target)(A, totals)
    assert (A == np.arange(1, 201)).all() and (totals == 100 * 201).all()


@on_each_target
def test_a_sequential_map_keeps_its_order(target):
    graph, state = graph_with(a=(70, dace.int64))
    reads, writes = {"x": Memlet("a[i - 1]")}, {"y": Memlet("a[i]")}
    state.add_mapped_tasklet(
        "count", {"i": "1:70"}, reads, "y = x + 1", writes, Schedule.Sequential, external_edges=True
    )
    function(graph, target)(a=(a := np.zeros(70, np.int64)))
    assert a.tolist() == list(range(70))


@on_each_target
def test_the_jump_that_dace_takes_is_taken(target, tmp_path):
    graph, start = graph_with(out=(1, dace.int64))
    graph.add_symbol("n", dace.int64)
    for value, condition in enumerate([None, "n > 0", "n > 1"]):
        state = graph.add_state()
        write = state.add_tasklet("write", {}, {"y"}, f"y = {value}")
        state.add_edge(write, "y", state.add_write("out"), None, Memlet("out[0]"))
        graph.add_edge(start, state, dace.InterstateEdge(condition))
    function(graph, target)(out=(out := np.full(1, -1)), n=5)
    assert out[0] == (1 if IS_DACE2 else 0)
    assert "two jumps" in warnings_of(graph, tmp_path)


@on_each_target
def test_a_stream_drains_past_its_memlet(target):
    graph, state = graph_with(out=(9, dace.int32))
    graph.add_stream("queue", dace.int32, transient=True)
    queue, push = state.add_access("queue"), {"y": Memlet("queue[0]", dynamic=True)}
    state.add_mapped_tasklet(
        "push", {"i": "0:4"}, {}, "y = 7", push, external_edges=True, output_nodes={"queue": queue}
    )
    state.add_nedge(queue, state.add_write("out"), Memlet("out[2]"))
    function(graph, target)(out=(out := np.ones(9, np.int32)))
    assert out.tolist() == [1, 1, 7, 7, 7, 7, 1, 1, 1]


@on_each_target
def test_each_thread_of_a_persistent_map_runs_its_body(target):
    graph, state = graph_with(out=(5, dace.int64))
    graph.add_symbol("__omp_num_threads", dace.int32)
    _, entry, _ = state.add_mapped_tasklet(
        "team", {"t": "0:1"}, {}, "y = __omp_num_threads", {"y": Memlet("out[t]")}, Schedule.CPU_Persistent,
        external_edges=True,
    )  # fmt: skip
    entry.map.omp_num_threads = 3
    function(graph, target)(out=(out := np.zeros(5, np.int64)))
    assert out.tolist() == [3, 3, 3, 0, 0]


def kernel_of_blocks(state):
    return state.add_map("blocks", {"b": "0:2"}, Schedule.GPU_Device), state.add_map("threads", {"t": "0:32"})


@on_each_target
def test_a_located_tasklet_runs_in_its_threads_alone(target):
    graph, state = graph_with(out=(64, dace.int64))
    (blocks, end), (threads, done) = kernel_of_blocks(state)
    mark = state.add_tasklet("mark", {}, {"y"}, "y = 1", location={"gpu_thread": "4", "gpu_block": "1"})
    state.add_memlet_path(blocks, threads, mark, memlet=Memlet())
    state.add_memlet_path(mark, done, end, state.add_write("out"), src_conn="y", memlet=Memlet("out[32 * b + t]"))
    function(graph, target)(out=(out := np.zeros(64, np.int64)))
    assert np.flatnonzero(out).tolist() == [36]


@on_each_target
def test_a_block_reduction_takes_the_inputs_of_all_threads(target):
    graph, state = graph_with(a=(64, dace.int64), out=(64, dace.int64), tmp=(1, dace.int64))
    (blocks, end), (threads, done) = kernel_of_blocks(state)
    reduce, total = state.add_reduce("lambda x, y: x + y", None, 0), state.add_access("tmp")
    reduce.implementation = "CUDA (block)"
    state.add_memlet_path(state.add_read("a"), blocks, threads, reduce, memlet=Memlet("a[32 * b + t]"))
    state.add_nedge(reduce, total, Memlet("tmp[0]"))
    state.add_memlet_path(total, done, end, state.add_write("out"), memlet=Memlet("out[32 * b + t]"))
    function(graph, target)(a=np.arange(64), out=(out := np.zeros(64, np.int64)))
    assert out.tolist() == [sum(range(32))] * 32 + [sum(range(32, 64))] * 32


@on_each_target
def test_a_vector_that_is_added_to_a_number_gives_all_its_lanes(target):
    four = dace.vector(dace.float32, 4)
    graph, state = graph_with(a=(1, four), out=(4, dace.float32))
    double = state.add_tasklet("double", {"x"}, {"y": four}, "y = x + x")
    state.add_edge(state.add_read("a"), None, double, "x", Memlet("a[0]"))
    state.add_edge(double, "y", state.add_write("out"), None, Memlet("out[0]", wcr="lambda x, y: x + y"))
    function(graph, target)(a=np.float32([[1, 2, 3, 4]]), out=(out := np.ones(4, np.float32)))
    assert out.tolist() == [21, 1, 1, 1]


@on_each_target
def test_a_chained_assignment_fetches_the_value_before_the_update(target):
    graph, state = graph_with(counter=(2, dace.int64), tickets=(50, dace.int64))
    writes = {"c": Memlet("counter[0:2]", wcr="lambda x, y: x + y", dynamic=True), "t": Memlet("tickets[i]")}
    state.add_mapped_tasklet("draw", {"i": "0:50"}, {}, "t = c[1] = 1", writes, external_edges=True)
    counter, tickets = np.array([0, 5]), np.zeros(50, np.int64)
    function(graph, target)(counter=counter, tickets=tickets)
    assert counter.tolist() == [0, 55] and sorted(tickets) == list(range(5, 55))


@on_each_target
def test_assigning_one_array_connector_to_another_moves_no_data(target):
    graph, state = graph_with(a=(4, dace.float64), b=(4, dace.float64))
    aim = state.add_tasklet("aim", {"x"}, {"y"}, "y = x")
    state.add_edge(state.add_read("a"), None, aim, "x", Memlet("a[0:4]"))
    state.add_edge(aim, "y", state.add_write("b"), None, Memlet("b[0:4]"))
    function(graph, target)(a=np.ones(4), b=(b := np.full(4, 3.0)))
    assert (b == 3).all()


@pytest.mark.skipif(not IS_DACE2, reason="DaCe 1 cannot parse the program")
def test_a_subscript_keeps_its_rounding_or_the_graph_is_refused():
    @dace.program
    def pick(a: dace.float64[4], x: dace.float64[1]):
        return a[math.ceil(x[0])]

    arguments = np.arange(4.0), np.array([1.2])
    assert offlow.compile(pick.to_sdfg(simplify=False), "cpu")(*arguments) == 2
    with pytest.raises(offlow.Error, match="is a subscript of `a`"):
        offlow.compile(pick, "cpu")(*arguments)


def test_a_symbol_keeps_its_rounding_or_the_graph_is_refused(tmp_path):
    @dace.program
    def rounded(x: dace.float64):
        return math.ceil(x)

    assert offlow.compile(rounded, "cpu")(0.7) == 1
    offlow.load(rounded).save(tmp_path / "kept.sdfg")
    assert offlow.compile(tmp_path / "kept.sdfg", "cpu")(0.7) == 1
    rounded.to_sdfg().save(str(tmp_path / "saved.sdfg"))
    if IS_DACE2:
        with pytest.raises(offlow.Error, match="drops a `floor` or `ceil`"):
            offlow.compile(tmp_path / "saved.sdfg", "cpu")(0.7)
    else:
        assert offlow.compile(tmp_path / "saved.sdfg", "cpu")(0.7) == 1


@on_each_target
def test_the_axis_of_a_transform_is_named_and_never_guessed(target):
    @dace.program
    def spectrum(x: dace.complex128[4, 6]):
        return np.fft.fft(x, axis=0)

    x = np.arange(24.0).reshape(4, 6) ** 2 + 0j
    with pytest.raises(offlow.Error, match="along which axis"):
        offlow.compile(spectrum, "cpu")(x)
    for axis in (0, -1):
        graph = offlow.load(spectrum).transform(f"fft-axis:axis={axis}")
        np.testing.assert_allclose(function(graph, target)(x=x), np.fft.fft(x, axis=axis), atol=1e-9)
