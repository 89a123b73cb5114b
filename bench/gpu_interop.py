"""Checks on a GPU that each kind of caller gets right results with no copies, and times a repeated call.

Run it from the repository's root, with the package importable. What is not installed or not built is skipped.
"""

import argparse
import ctypes
import importlib
import statistics
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import offlow

AXPY, ALGEBRA = "bench/graphs/axpy.sdfgz", "bench/graphs/algebra.sdfgz"
DIFFUSION, CHAIN = (f"fixtures/cases/{name}/v2.sdfgz" for name in ("diffusion_2d", "matmul_chain"))
CENTRE = "the centre is 0.3125"


class Skipped(Exception):
    pass


def need(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise Skipped(f"{module} is not installed") from error


def run(*words: object) -> str:
    done = subprocess.run([str(word) for word in words], text=True, capture_output=True, check=False)
    assert done.returncode == 0, f"{words}: {done.stdout}{done.stderr}"
    return done.stdout.strip()


def command(*arguments: object) -> str:
    return run(sys.executable, "-m", "offlow", *arguments)


def host_time(call: Callable[[], object], wait: Callable[[], object]) -> str:
    """The median over batches that are too short to fill the GPU's queue."""
    batches: list[float] = []
    deadline = time.perf_counter() + 2
    while len(batches) < 30 and time.perf_counter() < deadline:
        wait()
        started = time.perf_counter()
        for _ in range(200):
            call()
        batches.append((time.perf_counter() - started) / 200)
    return f"{statistics.median(batches) * 1e6:.1f} µs a call"


def device_arrays(library: Any, to_device: Any, to_host: Any, own_stream: Any, wait: Any) -> str:
    axpy, chain = offlow.compile(AXPY, "cuda"), offlow.compile(CHAIN, "cuda")
    with own_stream:
        x, y = to_device(np.ones(1 << 25)), to_device(np.zeros(1 << 25))
        axpy(0.0, x, y)
        # If the calls were on any other stream, they would overtake the library's own work.
        for _ in range(20):
            x += 1
            axpy(1.0, x, y)
        assert (to_host(y) == sum(range(2, 22))).all()
        assert axpy.report and axpy.report["bytes_copied"] == 0, axpy.report
        # Views that are aligned only to their elements.
        axpy(-1.0, x[1:1002], y[3:1004])
        assert to_host(y[2:1005]).tolist() == [230] + [209] * 1001 + [230]
        matrices = np.random.default_rng(0).random((4, 50, 50))
        product = chain(*map(to_device, matrices))
        assert isinstance(product, type(x)) and chain.report and chain.report["bytes_copied"] == 0
        np.testing.assert_allclose(to_host(product), np.linalg.multi_dot(matrices))
    wait()
    mixed = np.zeros(16)
    x, y = to_device(np.ones(16)), to_device(np.zeros(16))
    axpy(2.0, x, mixed)
    assert (mixed == 2).all()
    return f"{library.__version__}: {host_time(lambda: axpy(2.0, x, y), wait)}"


def cupy_arrays() -> str:
    cupy = need("cupy")
    stream = cupy.cuda.Stream(non_blocking=True)
    return device_arrays(cupy, cupy.asarray, cupy.asnumpy, stream, cupy.cuda.Device().synchronize)


def torch_arrays() -> str:
    torch = need("torch")
    stream = torch.cuda.stream(torch.cuda.Stream())
    to_device, to_host = lambda it: torch.from_numpy(it).cuda(), lambda it: it.cpu().numpy()
    return device_arrays(torch, to_device, to_host, stream, torch.cuda.synchronize)


def numpy_arrays() -> str:
    on_cpu, on_gpu = offlow.compile(AXPY, "cpu"), offlow.compile(AXPY, "cuda")
    x, y = np.random.default_rng(0).random((2, 1 << 25))
    expected, seconds = 3 * x + y, []
    for _ in range(3):
        started = time.perf_counter()
        on_gpu(1.0, x, y)
        seconds.append(time.perf_counter() - started)
    np.testing.assert_allclose(y, expected, rtol=1e-14)
    assert on_gpu.report
    rate, (x, y) = on_gpu.report["bytes_copied"] / min(seconds) / 1e9, np.ones((2, 16))
    cpu, gpu = host_time(lambda: on_cpu(2.0, x, y), int), host_time(lambda: on_gpu(2.0, x, y), int)
    return f"{cpu} on the CPU, {gpu} on the GPU with its copies; large arrays move at {rate:.1f} GB/s"


def check_algebra(call: Callable[..., object], sizes: tuple[int, ...] = (5, 1100)) -> str:
    for size in sizes:
        random = np.random.default_rng(size)
        x, b, signal = random.normal(size=(size, 2 * size)), random.random((size, 3)), random.random(size) + 1j
        factor, solution, spectrum = np.empty((size, size)), np.empty((size, 3)), np.empty(size, complex)
        call(b=b, factor=factor, signal=signal, solution=solution, spectrum=spectrum, x=x, K=2 * size, N=size)
        np.testing.assert_allclose(factor, np.linalg.cholesky(x @ x.T), atol=1e-9)
        np.testing.assert_allclose(solution, np.linalg.solve(x @ x.T, b), atol=1e-9)
        np.testing.assert_allclose(spectrum, np.fft.fft(signal), atol=1e-9)
    return "products, factors, solutions and transforms are right"


def load_algebra(folder: Path) -> Callable[..., None]:
    """The arguments must come in the header's order."""
    library = ctypes.CDLL(str(folder / "libalgebra.so"))
    library.algebra_create.restype, library.algebra_error.restype = ctypes.c_void_p, ctypes.c_char_p
    state = ctypes.c_void_p(library.algebra_create())

    def call(**given: Any) -> None:
        words = [ctypes.c_int64(it if isinstance(it, int) else it.ctypes.data) for it in given.values()]
        assert library.algebra_run(state, *words) == 0, library.algebra_error(state)

    return call


def built(verb: str, graph: str, folder: Path, *flags: str) -> Path:
    command(verb, graph, "--target", "cuda", "-o", folder, *flags)
    if verb == "emit":
        run("make", "-j2", "-C", folder)
    return folder


def c_caller(verb: str, folder: Path, *flags: str) -> str:
    built(verb, DIFFUSION, folder, "--device-args", *flags)
    options = [f"-I{folder}", f"-L{folder}", "-ldiffusion_2d", "-Xlinker", f"-rpath,{folder}"]
    run("nvcc", "examples/device_pointers.cu", *options, "-o", folder / "caller")
    assert run(folder / "caller") == CENTRE
    return CENTRE


def rust_example(path: Path) -> str:
    if not path.exists():
        raise Skipped(f"{path} is not built")
    printed = run(path)
    assert printed == f"{CENTRE}, and 0 bytes were copied", printed
    return printed


def compiled_by_dace(folder: Path) -> list[Any]:
    dace, compiled = need("dace"), []
    for on_gpu in (False, True):
        sdfg = dace.SDFG.from_file(AXPY)
        sdfg.name, sdfg.build_folder = f"axpy_{on_gpu}", str(folder / f"dace_{on_gpu}")
        if on_gpu:
            sdfg.arrays["x"].storage = sdfg.arrays["y"].storage = dace.StorageType.GPU_Global
            sdfg.apply_gpu_transformations()
        compiled.append(sdfg.compile())
    return compiled


def dace_calls(compiled: "Future[list[Any]]") -> str:
    (on_cpu, on_gpu), cupy = compiled.result(), need("cupy")
    (x, y), u, v = (np.ones(16), np.ones(16)), cupy.ones(16), cupy.ones(16)
    cpu = host_time(lambda: on_cpu(a=2.0, x=x, y=y, N=16), int)
    gpu = host_time(lambda: on_gpu(a=2.0, x=u, y=v, N=16), cupy.cuda.Device().synchronize)
    return f"{need('dace').__version__}: {cpu} on the CPU, {gpu} with CuPy"


def passes(name: str, check: Callable[[], str]) -> bool:
    try:
        print(f"ok       {name}: {check()}", flush=True)
    except Skipped as reason:
        print(f"skipped  {name}: {reason}", flush=True)
    except Exception:  # noqa: BLE001 - one failure must not hide the other checks
        print(f"FAILED   {name}: {traceback.format_exc()[-1500:]}", flush=True)
        return False
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--examples", type=Path, default="target/release/examples", help="the built Rust examples")
    examples = parser.parse_args().examples
    with tempfile.TemporaryDirectory() as temporary, ThreadPoolExecutor(16) as pool:
        folder = Path(temporary)
        dace = pool.submit(compiled_by_dace, folder)
        slow: dict[str, Callable[[], str]] = {
            "C, built": lambda: c_caller("build", folder / "c"),
            "C, built for another GPU": lambda: c_caller("build", folder / "ptx", "--arch", "sm_80"),
            "C, emitted": lambda: c_caller("emit", folder / "make"),
            "libraries": lambda: check_algebra(offlow.compile(ALGEBRA, "cuda")),
            "libraries, built": lambda: check_algebra(load_algebra(built("build", ALGEBRA, folder / "built"))),
            "libraries, emitted": lambda: check_algebra(load_algebra(built("emit", ALGEBRA, folder / "emitted"))),
            "cudarc": lambda: rust_example(examples / "cudarc_buffers"),
            "cust": lambda: rust_example(examples / "cust_buffers"),
        }
        results = list(pool.map(passes, slow, slow.values()))
        # Nothing else may run while calls are timed.
        dace.exception()
        timed = {"NumPy": numpy_arrays, "CuPy": cupy_arrays, "PyTorch": torch_arrays, "DaCe": lambda: dace_calls(dace)}
        results += map(passes, timed, timed.values())
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
