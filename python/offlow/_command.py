"""The `offlow` command, which the native module holds."""

import os
import sys
from typing import NoReturn

from . import _native

# Kernels are compiled in a child process. It loads the native module and nothing else, so that it starts quickly.
_BARE = (
    "import sys; sys.path.append(sys.argv.pop(1)); import _native; sys.exit(_native.main(['offlow', *sys.argv[1:]]))"
)


def configure() -> None:
    command = [sys.executable, "-I", "-S", "-c", _BARE, os.path.dirname(_native.__file__)]
    # Where Python is embedded in another program, that program is not the one to start.
    is_python = os.path.basename(sys.executable or "").startswith("python")
    _native.configure(command if is_python else [], [folder for folder in sys.path if os.path.isabs(folder)])


def main() -> NoReturn:
    sys.exit(_native.main(["offlow", *sys.argv[1:]]))
