import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]


class Case:
    """One program of the corpus."""

    def __init__(self, name):
        self.folder = ROOT / "fixtures/cases" / name
        self.graph = self.folder / "v2.sdfgz"

    def inputs(self):
        return {
            name: value.copy("K") if value.ndim else value[()]
            for name, value in np.load(self.folder / "inputs.npz").items()
        }

    def check(self, results):
        for name, expected in np.load(self.folder / "expected.npz").items():
            np.testing.assert_allclose(results[name], expected, rtol=1e-9, atol=1e-11, err_msg=name)


def run(*words, status=0, **environment):
    """Runs a program from the repository's root, and returns all that it printed."""
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), **{k: str(v) for k, v in environment.items()}}
    done = subprocess.run(
        [str(word) for word in words],
        cwd=ROOT,
        env=environment,
        text=True,
        capture_output=True,
        check=False,
        timeout=200,
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def in_a_process(function, *arguments, **options):
    """Calls a function of a test module in a new process, with text for arguments."""
    call = f"import sys; from {function.__module__} import *; {function.__name__}(*sys.argv[1:])"
    return run(sys.executable, "-c", call, *arguments, **options)


COMMAND = [sys.executable, "-m", "offlow"]


def command(*arguments, **options):
    return run(*COMMAND, *arguments, **options)


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    os.environ.setdefault("OFFLOW_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="session")
def fake_gpu(tmp_path_factory):
    """The environment of a process that sees two GPUs whose kernels do nothing."""
    if not importlib.util.find_spec("nvidia"):
        pytest.skip("NVRTC is not installed")
    folder = tmp_path_factory.mktemp("driver")
    run("cc", "-shared", "-fPIC", "-o", folder / "libcuda.so.1", ROOT / "tests/support/fake_driver.c")
    # A toolkit's stub, which must never be taken for the driver.
    (folder / "stub.c").write_text("int cuInit(void) { return 34; }\nint cuDriverGetVersion(void) { return 34; }\n")
    run("cc", "-shared", "-fPIC", "-o", folder / "libcuda.so", folder / "stub.c")
    return {"LD_LIBRARY_PATH": folder}
