//! Gives each item a layer, and each wire its chain of vertices.

use super::{Chain, Item, Layers, Rim, Tie, Vertex, Wire};
use crate::geometry::Point;

/// Beyond this many vertices, the longest wires go straight to their ends, over whatever lies between.
const MOST_VERTICES: usize = 200_000;

impl<'a> Layers<'a> {
    pub(super) fn new(items: &'a [&'a Item], wires: &[Wire]) -> Self {
        let ranks = ranks(items, wires);
        let vertex = |(item, rank): (&&Item, &usize)| Vertex { size: item.size, layer: 2 * rank, ..Vertex::default() };
        let mut layers =
            Self { items, vertices: items.iter().zip(&ranks).map(vertex).collect(), rows: vec![], chains: vec![] };
        let mut spans: Vec<_> = wires.iter().map(|wire| 2 * ranks[wire.from.0].abs_diff(ranks[wire.to.0])).collect();
        spans.sort_unstable();
        let mut total = 0;
        let too_long = spans.into_iter().find(|span| {
            total += span;
            total > MOST_VERTICES
        });
        wires.iter().for_each(|wire| layers.add_chain(wire, too_long.unwrap_or(usize::MAX).max(8)));
        layers
    }

    fn add_chain(&mut self, wire: &Wire, too_long: usize) {
        let points_up = self.vertices[wire.from.0].layer >= self.vertices[wire.to.0].layer;
        let (upper, lower) = if points_up { ((wire.to.0, None), (wire.from.0, None)) } else { (wire.from, wire.to) };
        let (top, bottom) = (self.vertices[upper.0].layer, self.vertices[lower.0].layer);
        // A wire from an item to itself hangs below it.
        let is_whole = top < bottom && bottom - top < too_long;
        let passed = top + 1..if is_whole { bottom } else { top + 2 };
        // The label stays by the end that does the work.
        let labelled_layer =
            if self.items[lower.0].is_round || self.items[lower.0].rim.is_some() { top + 1 } else { passed.end - 1 };
        let mut chain = Chain { vertices: vec![upper.0], ports: [upper.1, lower.1], labelled: None, points_up };
        for layer in passed {
            let size = if layer == labelled_layer { wire.label } else { Point::default() };
            chain.labelled = chain.labelled.or((layer == labelled_layer).then_some(self.vertices.len()));
            chain.vertices.push(self.vertices.len());
            self.vertices.push(Vertex { size, layer, ..Vertex::default() });
        }
        chain.vertices.extend((top < bottom).then_some(lower.0));
        for pair in chain.vertices.windows(2) {
            let (above, below) = (pair[0], pair[1]);
            if self.vertices[above].layer + 1 == self.vertices[below].layer {
                let leaves = self.fixed_offset(above, Rim::Bottom, upper.1).unwrap_or(0.0);
                let arrives = self.fixed_offset(below, Rim::Top, lower.1).unwrap_or(0.0);
                self.vertices[above].ties[1].push(Tie { other: below, own_offset: leaves, other_offset: arrives });
                self.vertices[below].ties[0].push(Tie { other: above, own_offset: arrives, other_offset: leaves });
            }
        }
        self.chains.push(chain);
    }

    /// How far a port that cannot move is from the centre of its item.
    pub(super) fn fixed_offset(&self, vertex: usize, rim: Rim, port: Option<usize>) -> Option<f32> {
        let item = self.items.get(vertex)?;
        Some(item.ports[rim as usize].fixed.get(port?)? - item.size.x / 2.0)
    }
}

/// The longest path to each item, with those that feed more than they are fed moved down to what they feed.
fn ranks(items: &[&Item], wires: &[Wire]) -> Vec<usize> {
    let mut successors = vec![vec![]; items.len()];
    wires.iter().for_each(|wire| successors[wire.from.0].push(wire.to.0));
    let order = forward_order(&successors);
    let mut position = vec![0; items.len()];
    order.iter().enumerate().for_each(|(index, &item)| position[item] = index);
    let (mut below, mut feeders) = (vec![vec![]; items.len()], vec![0; items.len()]);
    for (from, to) in wires.iter().map(|wire| (wire.from.0, wire.to.0)).filter(|(from, to)| from != to) {
        let (upper, lower) = if position[from] < position[to] { (from, to) } else { (to, from) };
        below[upper].push(lower);
        feeders[lower] += 1;
    }

    let has_rims = items.iter().any(|item| item.rim.is_some());
    let mut ranks: Vec<_> = items.iter().map(|item| usize::from(has_rims && item.rim != Some(Rim::Top))).collect();
    for &item in &order {
        below[item].iter().for_each(|&lower| ranks[lower] = ranks[lower].max(ranks[item] + 1));
    }
    let is_last = |item: &usize| items[*item].rim == Some(Rim::Bottom);
    let last = (0..items.len()).filter(|item| !is_last(item)).map(|item| ranks[item] + 1).max().unwrap_or(1);
    (0..items.len()).filter(is_last).for_each(|item| ranks[item] = last);
    for &item in order.iter().rev().filter(|&&item| items[item].rim.is_none() && below[item].len() > feeders[item]) {
        ranks[item] = below[item].iter().map(|&lower| ranks[lower] - 1).min().unwrap_or(ranks[item]);
    }
    ranks
}

/// Reverse postorder, in which only the wires that close cycles point backwards.
fn forward_order(successors: &[Vec<usize>]) -> Vec<usize> {
    let (mut order, mut is_seen) = (vec![], vec![false; successors.len()]);
    for root in 0..successors.len() {
        let mut path = vec![];
        path.extend((!std::mem::replace(&mut is_seen[root], true)).then(|| (root, successors[root].iter())));
        while let Some((item, rest)) = path.last_mut() {
            match rest.find(|&&next| !is_seen[next]) {
                Some(&next) => {
                    is_seen[next] = true;
                    path.push((next, successors[next].iter()));
                }
                None => {
                    order.push(*item);
                    path.pop();
                }
            }
        }
    }
    order.reverse();
    order
}
