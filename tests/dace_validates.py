"""Loads and validates graphs with the DaCe that this Python has. Prints each refusal, and fails if there is one."""

import contextlib
import os
import sys
import tempfile
import warnings

import dace


def refusal(path: str) -> str | None:
    # DaCe turns what it cannot read into a warning and a placeholder.
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            dace.SDFG.from_file(path).validate()
            error = None
        except Exception as raised:
            error = f"{type(raised).__name__}: {getattr(raised, 'message', raised)}"
    unread = (str(warning.message) for warning in caught if "Failed to deserialize" in str(warning.message))
    return next(unread, error)


def main() -> int:
    paths = [os.path.abspath(path) for path in sys.argv[1:]]
    refused = 0
    # DaCe saves each invalid graph under the working folder.
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for path in paths:
            if reason := refusal(path):
                print(f"{path}: {reason}", flush=True)
                refused += 1
    print(f"DaCe {dace.__version__} accepts {len(paths) - refused} of {len(paths)} graphs")
    return 1 if refused else 0


if __name__ == "__main__":
    sys.exit(main())
