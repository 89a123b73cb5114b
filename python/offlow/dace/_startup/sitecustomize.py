"""`python -m offlow.dace` puts this folder on the path, so that each process throws the switch as it imports DaCe."""

import importlib.machinery
import importlib.util
import os
import sys
from types import ModuleType
from typing import Any


class _AfterDace:
    def find_spec(self, name: str, *_: Any) -> importlib.machinery.ModuleSpec | None:
        if name != "dace":
            return None
        others = (finder.find_spec(name, None) for finder in sys.meta_path if not isinstance(finder, _AfterDace))
        spec: Any = next(filter(None, others), None)
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_and_enable(module: ModuleType) -> None:
                execute(module)
                importlib.import_module("offlow.dace").enable(os.environ.get("OFFLOW_DACE_TARGET", "auto"))

            spec.loader.exec_module = execute_and_enable
        return spec


def _run_the_hidden_one() -> None:
    folders = [folder for folder in sys.path if os.path.abspath(folder) != os.path.dirname(os.path.abspath(__file__))]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", folders)
    if spec is not None and spec.loader is not None:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


sys.meta_path.insert(0, _AfterDace())
_run_the_hidden_one()
