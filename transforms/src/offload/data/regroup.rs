//! Gives each group of an access node's users an access node of its own, with the views behind it.

use offlow_core::graph::{Edge, EdgeId, Node, NodeId, State};
use offlow_core::{Container, Name, Sdfg};
use std::collections::{BTreeMap, HashMap};

pub(super) struct Regrouping<Key> {
    /// The group of each edge between work and an access node, at that node.
    pub ports: Vec<(EdgeId, NodeId, Key)>,
    /// Groups in which access nodes must be, even if no work uses them there.
    pub accesses: Vec<(NodeId, Key)>,
    /// Groups in which views must be bound besides.
    pub views: Vec<(NodeId, Key)>,
    /// Whether an edge that only orders two access nodes still does so between these groups.
    pub together: fn(&Key, &Key) -> bool,
}

/// Returns the group of each access node, old or new.
pub(super) fn regroup<Key: Copy + Ord>(
    sdfg: &Sdfg,
    state: &mut State,
    regrouping: Regrouping<Key>,
) -> Vec<(NodeId, Key)> {
    let is_view = |id: &NodeId| state[*id].data().and_then(|name| sdfg.container(name)).is_some_and(Container::is_view);
    let binding = |id: NodeId| {
        let link = state.link(state.view_binding(id)?.edge);
        let is_incoming = link.dst == id;
        Some((
            id,
            Binding {
                target: if is_incoming { link.src } else { link.dst },
                is_incoming,
                edge: link.edge.clone(),
                id: link.id,
            },
        ))
    };
    let views = state.node_ids().into_iter().filter(is_view).filter_map(binding);
    let bindings = views.filter(|(_, binding)| state[binding.target].data().is_some()).collect();
    let mut wanted: BTreeMap<(NodeId, Key), Traffic> = BTreeMap::new();
    for &(edge, access, key) in &regrouping.ports {
        let traffic = wanted.entry((access, key)).or_default();
        *(if state.link(edge).src == access { &mut traffic.is_read } else { &mut traffic.is_written }) = true;
    }
    regrouping.views.iter().for_each(|view| wanted.entry(*view).or_default().is_read = true);
    let mut groups = Groups { bindings, instances: BTreeMap::new(), keys: vec![], rebound: vec![] };
    for ((access, key), traffic) in wanted {
        groups.instance(state, access, key, traffic);
    }
    for &(access, key) in &regrouping.accesses {
        if !groups.bindings.contains_key(&access) || groups.of(access).next().is_none() {
            groups.instance(state, access, key, Traffic::default());
        }
    }
    let mut ends: BTreeMap<EdgeId, (NodeId, NodeId)> = BTreeMap::new();
    for (edge, access, key) in regrouping.ports {
        let link = state.link(edge);
        let (src, dst) = ends.entry(edge).or_insert((link.src, link.dst));
        *(if link.src == access { src } else { dst }) = groups.instances[&access][&key];
    }
    let mut added = std::mem::take(&mut groups.rebound);
    for link in state.links().into_iter().filter(|link| link.edge.memlet.is_none()) {
        let standing_for = |id: NodeId| -> Vec<_> {
            let instances: Vec<_> = groups.of(id).map(|(key, node)| (Some(key), node)).collect();
            if instances.is_empty() { vec![(None, id)] } else { instances }
        };
        for (a, src) in standing_for(link.src) {
            let kept = standing_for(link.dst)
                .into_iter()
                .filter(|(b, _)| a.zip(*b).is_none_or(|(a, b)| (regrouping.together)(&a, &b)));
            let new = kept.map(|(_, dst)| (src, dst)).filter(|ends| *ends != (link.src, link.dst));
            added.extend(new.map(|(src, dst)| (src, dst, Edge::default())));
        }
    }
    for (edge, (src, dst)) in ends {
        if (state.link(edge).src, state.link(edge).dst) != (src, dst) {
            state.reconnect(edge, src, dst);
        }
    }
    let mut replaced: Vec<_> = groups
        .bindings
        .iter()
        .filter(|(view, _)| groups.of(**view).next().is_some())
        .map(|(_, binding)| binding.id)
        .collect();
    replaced.sort();
    replaced.into_iter().for_each(|edge| _ = state.remove_edge(edge));
    added.into_iter().for_each(|(src, dst, edge)| _ = state.add_edge(src, dst, edge));
    groups.keys
}

struct Binding {
    target: NodeId,
    is_incoming: bool,
    edge: Edge,
    id: EdgeId,
}

#[derive(Clone, Copy, Default)]
struct Traffic {
    is_read: bool,
    is_written: bool,
}

struct Groups<Key> {
    bindings: HashMap<NodeId, Binding>,
    instances: BTreeMap<NodeId, BTreeMap<Key, NodeId>>,
    keys: Vec<(NodeId, Key)>,
    /// Edges to add.
    rebound: Vec<(NodeId, NodeId, Edge)>,
}

impl<Key: Copy + Ord> Groups<Key> {
    fn of(&self, access: NodeId) -> impl Iterator<Item = (Key, NodeId)> + '_ {
        self.instances.get(&access).into_iter().flatten().map(|(key, node)| (*key, *node))
    }

    /// The first group to ask keeps the node itself.
    fn instance(&mut self, state: &mut State, access: NodeId, key: Key, traffic: Traffic) -> NodeId {
        if let Some((_, known)) = self.of(access).find(|(known, _)| *known == key) {
            return known;
        }
        let node = if self.of(access).next().is_none() { access } else { duplicate(state, access) };
        self.instances.entry(access).or_default().insert(key, node);
        self.bind(state, access, node, key, traffic);
        node
    }

    /// A view that is now only read is bound by an edge that comes in, and one that is only written by one that leaves.
    fn bind(&mut self, state: &mut State, original: NodeId, node: NodeId, key: Key, traffic: Traffic) {
        self.keys.push((node, key));
        let Some(binding) = self.bindings.get(&original) else { return };
        let (viewed, mut edge) = (binding.target, binding.edge.clone());
        let turns = traffic.is_read && !traffic.is_written && !binding.is_incoming;
        let is_incoming = binding.is_incoming || turns;
        let target = if turns {
            state[node].outputs.clear();
            state[node].inputs.insert("views".into(), None);
            (edge.src_connector, edge.dst_connector) = (None, Some(Name::from("views")));
            edge.memlet.iter_mut().for_each(|memlet| memlet.data_is_source = !memlet.data_is_source);
            let target = duplicate(state, viewed);
            self.bind(state, viewed, target, key, traffic);
            target
        } else {
            self.instance(state, viewed, key, Traffic { is_read: is_incoming, is_written: !is_incoming })
        };
        self.rebound.push(if is_incoming { (target, node, edge) } else { (node, target, edge) });
    }
}

fn duplicate(state: &mut State, access: NodeId) -> NodeId {
    let node = Node { guid: Name::default(), ..state[access].clone() };
    state.add_node(node)
}
