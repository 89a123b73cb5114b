//! A directed multigraph with typed ids and a reproducible order.

use petgraph::Direction;
use petgraph::stable_graph::{EdgeIndex, NodeIndex, StableDiGraph};
use petgraph::visit::EdgeRef;
use std::cmp::{Ordering, Reverse};
use std::collections::BinaryHeap;
use std::marker::PhantomData;
use std::ops::{Index, IndexMut};

/// Names a `T` within one graph. The id of a removed element may be given out again.
pub struct Id<T>(u32, PhantomData<fn() -> T>);

impl<T> Id<T> {
    fn new(index: usize) -> Self {
        Self(index as u32, PhantomData)
    }

    pub fn index(self) -> usize {
        self.0 as usize
    }

    fn node(self) -> NodeIndex {
        NodeIndex::new(self.index())
    }

    fn edge(self) -> EdgeIndex {
        EdgeIndex::new(self.index())
    }
}

impl<T> Clone for Id<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Id<T> {}

impl<T> PartialEq for Id<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<T> Eq for Id<T> {}

impl<T> PartialOrd for Id<T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<T> Ord for Id<T> {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.cmp(&other.0)
    }
}

impl<T> std::hash::Hash for Id<T> {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

impl<T> std::fmt::Debug for Id<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "#{}", self.0)
    }
}

/// An edge with its ends.
pub struct Link<'a, N, E> {
    pub id: Id<E>,
    pub src: Id<N>,
    pub dst: Id<N>,
    pub edge: &'a E,
}

impl<N, E> Clone for Link<'_, N, E> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<N, E> Copy for Link<'_, N, E> {}

/// Nodes are listed by id, and edges in the order in which they were added.
#[derive(Clone, Debug)]
pub struct Digraph<N, E> {
    graph: StableDiGraph<N, (u64, E)>,
    edges_added: u64,
}

impl<N, E> Default for Digraph<N, E> {
    fn default() -> Self {
        Self { graph: StableDiGraph::default(), edges_added: 0 }
    }
}

impl<N: PartialEq, E: PartialEq> PartialEq for Digraph<N, E> {
    fn eq(&self, other: &Self) -> bool {
        let parts = |link: Link<'_, N, E>| (link.src, link.dst);
        self.nodes().eq(other.nodes())
            && self.graph.edge_count() == other.graph.edge_count()
            && self.links().into_iter().zip(other.links()).all(|(a, b)| parts(a) == parts(b) && a.edge == b.edge)
    }
}

impl<N, E> Digraph<N, E> {
    pub fn add_node(&mut self, node: N) -> Id<N> {
        Id::new(self.graph.add_node(node).index())
    }

    pub fn add_edge(&mut self, src: Id<N>, dst: Id<N>, edge: E) -> Id<E> {
        self.edges_added += 1;
        Id::new(self.graph.add_edge(src.node(), dst.node(), (self.edges_added, edge)).index())
    }

    /// Removes the node's edges too.
    pub fn remove_node(&mut self, id: Id<N>) -> Option<N> {
        self.graph.remove_node(id.node())
    }

    pub fn remove_edge(&mut self, id: Id<E>) -> Option<E> {
        self.graph.remove_edge(id.edge()).map(|(_, edge)| edge)
    }

    /// Gives an edge new ends. It keeps its place in the order of edges.
    pub fn reconnect(&mut self, id: Id<E>, src: Id<N>, dst: Id<N>) -> Id<E> {
        let edge = self.graph.remove_edge(id.edge()).expect("the edge is in this graph");
        Id::new(self.graph.add_edge(src.node(), dst.node(), edge).index())
    }

    pub fn contains(&self, id: Id<N>) -> bool {
        self.graph.contains_node(id.node())
    }

    pub fn node_count(&self) -> usize {
        self.graph.node_count()
    }

    pub fn edge_count(&self) -> usize {
        self.graph.edge_count()
    }

    pub fn node_ids(&self) -> Vec<Id<N>> {
        self.nodes().map(|(id, _)| id).collect()
    }

    pub fn nodes(&self) -> impl Iterator<Item = (Id<N>, &N)> {
        self.graph.node_indices().map(|index| (Id::new(index.index()), &self.graph[index]))
    }

    pub fn nodes_mut(&mut self) -> impl Iterator<Item = &mut N> {
        self.graph.node_weights_mut()
    }

    pub fn edges_mut(&mut self) -> impl Iterator<Item = &mut E> {
        self.graph.edge_weights_mut().map(|(_, edge)| edge)
    }

    pub fn edge_mut(&mut self, id: Id<E>) -> &mut E {
        &mut self.graph[id.edge()].1
    }

    pub fn link(&self, id: Id<E>) -> Link<'_, N, E> {
        let (src, dst) = self.graph.edge_endpoints(id.edge()).expect("the edge is in this graph");
        Link { id, src: Id::new(src.index()), dst: Id::new(dst.index()), edge: &self.graph[id.edge()].1 }
    }

    pub fn links(&self) -> Vec<Link<'_, N, E>> {
        self.in_order(self.graph.edge_indices())
    }

    pub fn incoming(&self, id: Id<N>) -> Vec<Link<'_, N, E>> {
        self.in_order(self.graph.edges_directed(id.node(), Direction::Incoming).map(|edge| edge.id()))
    }

    pub fn outgoing(&self, id: Id<N>) -> Vec<Link<'_, N, E>> {
        self.in_order(self.graph.edges_directed(id.node(), Direction::Outgoing).map(|edge| edge.id()))
    }

    pub fn predecessors(&self, id: Id<N>) -> impl Iterator<Item = Id<N>> + '_ {
        self.graph.neighbors_directed(id.node(), Direction::Incoming).map(|index| Id::new(index.index()))
    }

    pub fn successors(&self, id: Id<N>) -> impl Iterator<Item = Id<N>> + '_ {
        self.graph.neighbors_directed(id.node(), Direction::Outgoing).map(|index| Id::new(index.index()))
    }

    /// The topological order that takes the lowest ready id first, or `None` if there is a cycle.
    pub fn topological_order(&self) -> Option<Vec<Id<N>>> {
        let ids = self.node_ids();
        let mut waiting = vec![0; ids.last().map_or(0, |last| last.index() + 1)];
        ids.iter().for_each(|&id| waiting[id.index()] = self.predecessors(id).count());
        let mut ready: BinaryHeap<_> =
            ids.iter().filter(|id| waiting[id.index()] == 0).map(|&id| Reverse(id)).collect();
        let mut order = Vec::with_capacity(ids.len());
        while let Some(Reverse(id)) = ready.pop() {
            order.push(id);
            for next in self.successors(id) {
                waiting[next.index()] -= 1;
                if waiting[next.index()] == 0 {
                    ready.push(Reverse(next));
                }
            }
        }
        (order.len() == ids.len()).then_some(order)
    }

    fn in_order(&self, edges: impl Iterator<Item = EdgeIndex>) -> Vec<Link<'_, N, E>> {
        let mut links: Vec<_> = edges.map(|index| self.link(Id::new(index.index()))).collect();
        links.sort_unstable_by_key(|link| self.graph[link.id.edge()].0);
        links
    }
}

impl<N, E> Index<Id<N>> for Digraph<N, E> {
    type Output = N;

    fn index(&self, id: Id<N>) -> &N {
        &self.graph[id.node()]
    }
}

impl<N, E> IndexMut<Id<N>> for Digraph<N, E> {
    fn index_mut(&mut self, id: Id<N>) -> &mut N {
        &mut self.graph[id.node()]
    }
}
