//! The cheapest set of arcs that separates a source from a sink.

use petgraph::Direction;
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::EdgeRef;

pub(super) type Cost = u128;

/// Above any sum of real costs, and far enough below overflow to be summed itself.
pub(super) const FORBIDDEN: Cost = 1 << 110;

pub(super) struct Network(DiGraph<(), Cost>);

/// Which of several equally cheap cuts to take.
#[derive(Clone, Copy)]
pub(super) enum Tie {
    NearSource,
    NearSink,
}

impl Network {
    pub const SOURCE: usize = 0;
    pub const SINK: usize = 1;

    pub fn new() -> Self {
        let mut network = Self(DiGraph::new());
        network.add_node();
        network.add_node();
        network
    }

    pub fn add_node(&mut self) -> usize {
        self.0.add_node(()).index()
    }

    /// `cost` is paid if `from` ends up with the source and `to` with the sink.
    pub fn add_arc(&mut self, from: usize, to: usize, cost: Cost) {
        if from != to {
            self.0.add_edge(NodeIndex::new(from), NodeIndex::new(to), cost);
        }
    }

    /// For each node, whether a minimum cut leaves it with the source.
    pub fn cut(&self, tie: Tie) -> Vec<bool> {
        let (source, sink) = (NodeIndex::new(Self::SOURCE), NodeIndex::new(Self::SINK));
        let (_, flows) = petgraph::algo::dinics(&self.0, source, sink);
        let (start, ahead) = match tie {
            Tie::NearSource => (source, Direction::Outgoing),
            Tie::NearSink => (sink, Direction::Incoming),
        };
        let mut reached = vec![false; self.0.node_count()];
        let mut pending = vec![start];
        while let Some(node) = pending.pop() {
            if !std::mem::replace(&mut reached[node.index()], true) {
                let spare = self.0.edges_directed(node, ahead).filter(|arc| flows[arc.id().index()] < *arc.weight());
                let used = self.0.edges_directed(node, ahead.opposite()).filter(|arc| flows[arc.id().index()] > 0);
                pending.extend(
                    spare.chain(used).map(|arc| if arc.source() == node { arc.target() } else { arc.source() }),
                );
            }
        }
        reached.into_iter().map(|reached| reached == (start == source)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cheapest_arc_is_cut_and_ties_go_the_way_asked() {
        let mut network = Network::new();
        let [a, b, c] = [(); 3].map(|()| network.add_node());
        for (from, to, cost) in [(Network::SOURCE, a, FORBIDDEN), (a, b, 2), (b, c, 2), (c, Network::SINK, 5)] {
            network.add_arc(from, to, cost);
        }
        assert_eq!(network.cut(Tie::NearSource)[a..], [true, false, false]);
        assert_eq!(network.cut(Tie::NearSink)[a..], [true, true, false]);
    }
}
