//! Questions about a state: its scopes, its order, its memlet paths and what its views point at.

use super::{Digraph, Edge, EdgeId, LibraryOp, Link, Node, NodeId, NodeKind};
use crate::{Container, Diagnostic, Name, Result, Sdfg, Subset};
use std::collections::{BTreeMap, BTreeSet, HashMap};

/// An acyclic dataflow graph. Any topological order is a legal execution.
pub type State = Digraph<Node, Edge>;

/// How the nodes of a state nest. An entry and its exit both belong to the scope around them.
#[derive(Clone, Debug, Default)]
pub struct Scopes {
    parents: HashMap<NodeId, NodeId>,
    exits: HashMap<NodeId, NodeId>,
    members: HashMap<Option<NodeId>, Vec<NodeId>>,
}

impl Scopes {
    /// The entry of the innermost scope that holds this node.
    pub fn parent(&self, node: NodeId) -> Option<NodeId> {
        self.parents.get(&node).copied()
    }

    /// The entries around this node, innermost first.
    pub fn ancestors(&self, node: NodeId) -> impl Iterator<Item = NodeId> + '_ {
        std::iter::successors(self.parent(node), |&entry| self.parent(entry))
    }

    pub fn exit(&self, entry: NodeId) -> NodeId {
        self.exits[&entry]
    }

    /// The nodes directly in a scope (`None` is the top level), in an order in which they can run.
    /// An entry stands for its whole scope, and exits are left out.
    pub fn members(&self, scope: Option<NodeId>) -> &[NodeId] {
        self.members.get(&scope).map_or(&[], Vec::as_slice)
    }

    /// Every node strictly between this entry and its exit.
    pub fn inside(&self, entry: NodeId) -> Vec<NodeId> {
        let mut nodes = vec![];
        for &node in self.members(Some(entry)) {
            nodes.push(node);
            if let Some(&exit) = self.exits.get(&node) {
                nodes.extend(self.inside(node));
                nodes.push(exit);
            }
        }
        nodes
    }
}

/// What one access node of a view points at: the first element of `region` in the container of `target`.
#[derive(Clone, Debug, PartialEq)]
pub struct ViewBinding {
    /// The edge at the view that defines it. It moves no data.
    pub edge: EdgeId,
    /// An access node, perhaps of another view, and perhaps outside the view's scope.
    pub target: NodeId,
    /// `None` if the file leaves it out, which means the whole container.
    pub region: Option<Subset>,
}

impl State {
    /// Fails if the state has a cycle, or its scopes are not properly paired and nested.
    pub fn scopes(&self) -> Result<Scopes> {
        let order = self.topological_order().ok_or_else(|| Diagnostic::invalid("the state has a cycle"))?;
        let fault = |id: NodeId, message: &str| Diagnostic::invalid(message).within(self.label(id), &self[id].guid);
        let mut scopes = Scopes::default();
        for &id in &order {
            let around = |before: NodeId| if self[before].is_entry() { Some(before) } else { scopes.parent(before) };
            let mut candidates: BTreeSet<_> = self.predecessors(id).map(around).collect();
            let parent = if let NodeKind::Exit(entry) = self[id].kind {
                if !self.contains(entry) || !self[entry].is_entry() || scopes.exits.insert(entry, id).is_some() {
                    return Err(fault(id, "this exit has no entry of its own"));
                }
                scopes.parent(entry)
            } else if candidates.len() > 1 {
                return Err(fault(id, "edges reach this node from different scopes"));
            } else {
                candidates.pop_first().flatten()
            };
            scopes.parents.extend(parent.map(|parent| (id, parent)));
        }
        if let Some(&open) = order.iter().find(|&&id| self[id].is_entry() && !scopes.exits.contains_key(&id)) {
            return Err(fault(open, "this scope has no exit"));
        }
        // Ordering a scope by its exit puts it after all that feeds it, and before all that it feeds.
        // An exit that no edge reaches may come before its entry, which then stands in for it.
        let mut half_seen = BTreeSet::new();
        for &id in &order {
            let member = if let NodeKind::Exit(entry) = self[id].kind { entry } else { id };
            if self[member].is_entry() && half_seen.insert(member) {
                continue;
            }
            let parent = scopes.parent(member);
            scopes.members.entry(parent).or_default().push(member);
        }
        Ok(scopes)
    }

    /// A node's label; for an exit, that of its entry.
    pub fn label(&self, id: NodeId) -> &str {
        match self[id].kind {
            NodeKind::Exit(entry) if self.contains(entry) => self[entry].label(),
            _ => self[id].label(),
        }
    }

    /// The edges that lead into this one through an entry or an exit. Only an exit can have several.
    pub fn edges_before(&self, id: EdgeId) -> Vec<Link<'_, Node, Edge>> {
        let link = self.link(id);
        let Some(name) = self.passage(link.src, &link.edge.src_connector, "OUT_") else { return vec![] };
        let mut links = self.incoming(link.src);
        links.retain(|before| self.passage(link.src, &before.edge.dst_connector, "IN_") == Some(name));
        links
    }

    /// The edges that continue this one through an entry or an exit.
    pub fn edges_after(&self, id: EdgeId) -> Vec<Link<'_, Node, Edge>> {
        let link = self.link(id);
        let Some(name) = self.passage(link.dst, &link.edge.dst_connector, "IN_") else { return vec![] };
        let mut links = self.outgoing(link.dst);
        links.retain(|after| self.passage(link.dst, &after.edge.src_connector, "OUT_") == Some(name));
        links
    }

    /// Whether an edge only summarises others, which continue it inside a scope.
    pub fn is_summary(&self, link: Link<'_, Node, Edge>) -> bool {
        let enters = self[link.dst].is_entry() && self.passage(link.dst, &link.edge.dst_connector, "IN_").is_some();
        enters || self[link.src].is_exit()
    }

    /// The first edge of the path that this edge lies on.
    pub fn path_start(&self, id: EdgeId) -> Link<'_, Node, Edge> {
        self.edges_before(id).first().map_or_else(|| self.link(id), |before| self.path_start(before.id))
    }

    /// The last edge of the path that this edge lies on.
    pub fn path_end(&self, id: EdgeId) -> Link<'_, Node, Edge> {
        self.edges_after(id).first().map_or_else(|| self.link(id), |after| self.path_end(after.id))
    }

    /// The edge that binds this access node of a view, or `None` if the graph does not say.
    pub fn view_binding(&self, view: NodeId) -> Option<ViewBinding> {
        let name = self[view].data()?;
        let carrying = |mut links: Vec<_>| {
            links.retain(|link: &Link<'_, Node, Edge>| link.edge.memlet.is_some());
            links
        };
        let (incoming, outgoing) = (carrying(self.incoming(view)), carrying(self.outgoing(view)));
        let source = |link: &Link<'_, Node, Edge>| self.path_start(link.id).src;
        let destination = |link: &Link<'_, Node, Edge>| self.path_end(link.id).dst;
        let is_views = |connector: &Option<Name>| connector.as_deref() == Some("views");
        let marked_in = incoming.iter().find(|link| is_views(&link.edge.dst_connector));
        let marked_out = outgoing.iter().find(|link| is_views(&link.edge.src_connector));
        let (link, is_incoming) = match (incoming.as_slice(), outgoing.as_slice()) {
            ([before], [after]) => {
                let names_view = |link: &Link<'_, Node, Edge>| link.edge.memlet.iter().any(|m| m.data == *name);
                // The first criterion that tells the two edges apart decides.
                let criteria = [
                    (self[source(before)].data().is_some(), self[destination(after)].data().is_some()),
                    (marked_in.is_some(), marked_in.is_none() && marked_out.is_some()),
                    (!names_view(before), !names_view(after)),
                    (self[before.src].is_entry(), !self[before.src].is_entry() && self[after.dst].is_exit()),
                ];
                let is_incoming = criteria.iter().find(|(a, b)| a != b).is_none_or(|(a, _)| *a);
                (if is_incoming { before } else { after }, is_incoming)
            }
            ([before], _) if marked_out.is_none() || marked_in.is_some() => (before, true),
            (_, [after]) if marked_in.is_none() => (after, false),
            _ => marked_in.map(|link| (link, true)).or(marked_out.map(|link| (link, false)))?,
        };
        let target = if is_incoming { source(link) } else { destination(link) };
        let (viewed, memlet) = (self[target].data()?, link.edge.memlet.as_ref()?);
        let region = if is_incoming { memlet.ends(viewed, name).0 } else { memlet.ends(name, viewed).1 };
        Some(ViewBinding { edge: link.id, target, region: region.cloned() })
    }

    /// Whether the node is an access node of a view, and this edge binds it.
    pub fn binds_view(&self, edge: EdgeId, node: NodeId, sdfg: &Sdfg) -> bool {
        self[node].data().and_then(|name| sdfg.container(name)).is_some_and(Container::is_view)
            && self.view_binding(node).is_some_and(|binding| binding.edge == edge)
    }

    /// Renames a node's input or output, on the node and on its edges.
    pub fn rename_connector(&mut self, id: NodeId, old: &str, new: &str) {
        let node = &mut self[id];
        for connectors in [&mut node.inputs, &mut node.outputs] {
            if let Some((position, _, dtype)) = connectors.shift_remove_full(old) {
                connectors.insert_before(position, new.into(), dtype);
            }
        }
        let links = self.incoming(id).into_iter().chain(self.outgoing(id));
        for (edge, is_input) in links.map(|link| (link.id, link.dst == id)).collect::<Vec<_>>() {
            let edge = self.edge_mut(edge);
            let connector = if is_input { &mut edge.dst_connector } else { &mut edge.src_connector };
            if connector.as_deref() == Some(old) {
                *connector = Some(new.into());
            }
        }
    }

    /// The access nodes of each container.
    pub fn accesses(&self) -> BTreeMap<&Name, Vec<NodeId>> {
        let mut accesses: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (id, node) in self.nodes() {
            if let Some(data) = node.data() {
                accesses.entry(data).or_default().push(id);
            }
        }
        accesses
    }

    /// Whether the node is a Fourier transform that could go along more than one axis of its input.
    pub fn has_open_axis(&self, id: NodeId) -> bool {
        let NodeKind::Library(library) = &self[id].kind else { return false };
        let mut inputs = self.incoming(id).into_iter().filter_map(|link| link.edge.memlet.as_ref());
        matches!(library.op, LibraryOp::Fft { along_last_axis: false, .. })
            && inputs.any(|memlet| memlet.subset.0.iter().filter(|range| !range.is_point()).count() > 1)
    }

    pub fn refuse_open_axis(&self, id: NodeId) -> Result<()> {
        if !self.has_open_axis(id) {
            return Ok(());
        }
        Err(Diagnostic::unsupported("the graph does not say along which axis this Fourier transform goes")
            .help("name it with the pass `fft-axis:axis=N`: `offlow transform -p`, or `Graph.transform` in Python"))
    }

    fn passage<'a>(&self, node: NodeId, connector: &'a Option<Name>, prefix: &str) -> Option<&'a str> {
        connector.as_deref().filter(|_| self[node].is_entry() || self[node].is_exit())?.strip_prefix(prefix)
    }
}
