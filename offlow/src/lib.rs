//! Load a dataflow graph, offload it, compile it and call it.
