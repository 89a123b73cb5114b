//! How a graph records what is pinned to the host.

use offlow_core::Container;
use offlow_core::graph::{Node, NodeKind};

/// DaCe ignores attributes that begin with `_meta`.
pub(super) const HOST_DATA: &str = "_meta_host_data";

pub(super) fn is_host_data(container: &Container) -> bool {
    container.extra.get(HOST_DATA).is_some()
}

/// Whether a container is `whole`, or a member of the structure of that name.
pub(super) fn is_within(name: &str, whole: &str) -> bool {
    name.strip_prefix(whole).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

pub(super) fn is_pinned(node: &Node) -> bool {
    match &node.kind {
        NodeKind::MapEntry(map) => map.host_map,
        NodeKind::Library(library) => library.host_map,
        _ => false,
    }
}
