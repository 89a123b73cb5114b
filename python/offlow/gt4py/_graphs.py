"""What both of GT4Py's front ends do to a graph before offlow reads it."""

import json
from typing import Any


def as_text(saved: dict[str, Any]) -> str:
    """GT4Py makes its temporaries persistent only to allocate them once. offlow does that for any, and can fuse those
    away that need not outlive a call."""
    saved = json.loads(json.dumps(saved), object_hook=_for_one_call)
    # GT4Py's own back end compiles what was saved, too.
    saved["attributes"]["_meta_assignments_as_written"] = True
    return json.dumps(saved)


def _for_one_call(attributes: dict[str, Any]) -> dict[str, Any]:
    if attributes.get("lifetime") in ("Persistent", "External"):
        attributes["lifetime"] = "SDFG"
    return attributes
