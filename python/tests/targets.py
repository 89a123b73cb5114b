"""One way to call a DaCe program on every target that needs no GPU, the interpreter included."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
from conftest import command

import offlow

on_each_target = pytest.mark.parametrize("target", ["interpret", "cpu", "emulated"])


def function(source, target):
    if target != "interpret":
        return offlow.compile(source, target)

    def interpreted(*args, **kwargs):
        given = dict(zip(getattr(source, "argnames", []), args)) | kwargs
        with tempfile.TemporaryDirectory() as folder:
            graph, inputs, outputs = (Path(folder, name) for name in ("graph.sdfg", "in.npz", "out.npz"))
            offlow.load(source).save(graph)
            np.savez(inputs, **given)
            command("run", graph, "--target", target, "--inputs", inputs, "--outputs", outputs)
            results = dict(np.load(outputs))
        for name in given.keys() & results.keys():
            given[name][...] = results.pop(name)
        returned = [results[name] for name in sorted(results)]
        return returned[0] if len(returned) == 1 else returned

    return interpreted
