"""`safe_call`: a call in a process of its own, whose crash is an exception here."""

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import dace


def call_apart(compiled: Any, arguments: Mapping[str, Any]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "call")
        file.write_bytes(pickle.dumps((compiled, arguments)))
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
        status = subprocess.run([sys.executable, "-m", __name__, file], env=environment, check=False).returncode
        if status != 0:
            raise RuntimeError(f"the process that ran `{compiled.sdfg.name}` ended with status {status}")
        for name, result in pickle.loads(file.read_bytes()).items():
            if dace.dtypes.is_array(result):
                arguments[name][...] = result


def _call(file: Path) -> None:
    compiled, arguments = pickle.loads(file.read_bytes())
    # An array that was unpickled may be a view of its bytes.
    dace.Config.set("compiler", "allow_view_arguments", value=True)
    compiled(**arguments)
    file.write_bytes(pickle.dumps(arguments))


if __name__ == "__main__":
    _call(Path(sys.argv[1]))
