"""Small graphs that no front end writes."""

import json


def _code(text: str) -> dict[str, str]:
    return {"string_data": text, "language": "CPP"}


def one_tasklet(path, code, *, in_map=False, tasklet=(), **snippets):
    """Saves a graph that runs C++, which sets `b`, for the first element of `B`, or for each.

    `snippets` are the graph's `global_code`, `init_code` and `exit_code`, and `tasklet` has the like for the tasklet.
    """

    def edge(source, target, start, end, **connectors):
        subset = {"type": "Range", "ranges": [{"start": start, "end": end, "step": "1", "tile": "1"}]}
        memlet = {"type": "Memlet", "attributes": {"data": "B", "subset": subset} if start else {}}
        return {
            "type": "MultiConnectorEdge",
            "attributes": {"data": memlet},
            "src": source,
            "dst": target,
            **connectors,
        }

    own = {name: text if name == "state_fields" else _code(text) for name, text in dict(tasklet).items()}
    nodes = [("Tasklet", {"code": _code(code), "out_connectors": {"b": None}, **own}), ("AccessNode", {"data": "B"})]
    edges = [edge("0", "1", "0", "0", src_connector="b")]
    if in_map:
        whole = {"type": "Range", "ranges": [{"start": "0", "end": "N - 1", "step": "1", "tile": "1"}]}
        nodes += [
            ("MapEntry", {"params": ["i"], "range": whole}),
            ("MapExit", {"in_connectors": {"IN_b": None}, "out_connectors": {"OUT_b": None}}),
        ]
        edges = [
            edge("2", "0", None, None),
            edge("0", "3", "i", "i", src_connector="b", dst_connector="IN_b"),
            edge("3", "1", "0", "N - 1", src_connector="OUT_b"),
        ]
    listed = [
        {"type": kind, "label": "work", "id": at, "attributes": {"label": "work", **attributes}}
        for at, (kind, attributes) in enumerate(nodes)
    ]
    for node in listed[2:]:
        node.update(scope_entry=None if node["type"] == "MapEntry" else "2", scope_exit="3")
    array = {"type": "Array", "attributes": {"dtype": "float64", "shape": ["N"], "strides": ["1"], "total_size": "N"}}
    attributes = {"name": "own", "arg_names": ["B"], "_arrays": {"B": array}, "symbols": {"N": "int64"}}
    attributes |= {name: {"frame": _code(text)} for name, text in snippets.items()}
    state = {"type": "SDFGState", "label": "only", "id": 0, "nodes": listed, "edges": edges, "attributes": {}}
    graph = {"type": "SDFG", "attributes": attributes, "nodes": [state], "edges": [], "start_block": 0}
    path.write_text(json.dumps(graph | {"dace_version": "2.0.0b2"}))
    return path
