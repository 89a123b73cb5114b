"""Runs a script or a module with `offlow.dace.enable` in force, there and in every Python process that it starts."""

import argparse
import os
import sys
from pathlib import Path

from . import TARGETS

parser = argparse.ArgumentParser("python -m offlow.dace", description=__doc__, allow_abbrev=False)
parser.usage = "%(prog)s [--target TARGET] (SCRIPT | -m MODULE) [ARGUMENT ...]"
parser.add_argument("--target", choices=TARGETS, default="auto", help="by default the GPU, if there is one")
parser.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="a module, and its arguments")
parser.add_argument("script", nargs=argparse.REMAINDER, help="a script, and its arguments")
given = parser.parse_args()
if not (given.module or given.script):
    parser.error("name a script, or a module with -m")

folders = [str(Path(__file__).with_name("_startup")), os.environ.get("PYTHONPATH")]
os.environ.update(PYTHONPATH=os.pathsep.join(filter(None, folders)), OFFLOW_DACE_TARGET=given.target)
os.execv(sys.executable, [sys.executable, *(["-m", *given.module] if given.module else []), *given.script])
