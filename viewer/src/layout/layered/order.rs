//! Orders each layer for few crossings, by sweeps that move every vertex to the mean of its neighbours.

use super::{Layers, Tie};

const MOST_SWEEPS: usize = 10;

impl Layers<'_> {
    pub(super) fn order(&mut self) {
        self.order_depth_first();
        let mut best = (self.crossings(), self.rows.clone());
        for sweep in 0..MOST_SWEEPS {
            if best.0 == 0 {
                break;
            }
            self.sweep(sweep % 2);
            let crossings = self.crossings();
            if crossings < best.0 {
                best = (crossings, self.rows.clone());
            }
        }
        self.rows = best.1;
    }

    /// A tree drawn in this order has no crossings. Until they are positioned, vertices keep their index in `x`.
    fn order_depth_first(&mut self) {
        self.rows = vec![vec![]; self.vertices.iter().map(|vertex| vertex.layer + 1).max().unwrap_or(0)];
        let mut is_seen = vec![false; self.vertices.len()];
        let mut waiting: Vec<_> =
            (0..self.items.len()).rev().filter(|&item| self.vertices[item].ties[0].is_empty()).collect();
        while let Some(index) = waiting.pop() {
            if !std::mem::replace(&mut is_seen[index], true) {
                let vertex = &mut self.vertices[index];
                vertex.x = self.rows[vertex.layer].len() as f32;
                self.rows[vertex.layer].push(index);
                waiting.extend(vertex.ties[1].iter().rev().map(|tie| tie.other));
            }
        }
    }

    /// Where in its layer a wire meets a vertex. Fixed ports count as fractions.
    fn slot(&self, vertex: usize, offset: f32) -> f32 {
        self.vertices[vertex].x + offset / self.vertices[vertex].size.x.max(1.0)
    }

    /// Sorts each layer by its ties on one side: 0 is above.
    fn sweep(&mut self, side: usize) {
        for step in 1..self.rows.len() {
            let layer = if side == 0 { step } else { self.rows.len() - 1 - step };
            let mean = |ties: &[Tie]| {
                ties.iter().map(|tie| self.slot(tie.other, tie.other_offset)).sum::<f32>() / ties.len() as f32
            };
            let tied = self.rows[layer].iter().map(|&vertex| (vertex, &self.vertices[vertex].ties[side]));
            let mut tied: Vec<_> =
                tied.filter(|(_, ties)| !ties.is_empty()).map(|(vertex, ties)| (mean(ties), vertex)).collect();
            tied.sort_by(|a, b| a.0.total_cmp(&b.0));
            // Vertices with no ties on this side keep their places.
            let places = self.rows[layer].iter_mut().filter(|vertex| !self.vertices[**vertex].ties[side].is_empty());
            places.zip(tied).for_each(|(place, (_, vertex))| *place = vertex);
            self.rows[layer].iter().enumerate().for_each(|(index, &vertex)| self.vertices[vertex].x = index as f32);
        }
    }

    fn crossings(&self) -> usize {
        let below = |row: &Vec<usize>| {
            let ties =
                row.iter().flat_map(|&vertex| self.vertices[vertex].ties[1].iter().map(move |tie| (vertex, tie)));
            let mut ends: Vec<_> = ties
                .map(|(vertex, tie)| (self.slot(vertex, tie.own_offset), self.slot(tie.other, tie.other_offset)))
                .collect();
            ends.sort_by(|a, b| a.0.total_cmp(&b.0).then(a.1.total_cmp(&b.1)));
            inversions(&mut ends.into_iter().map(|(_, lower)| lower).collect::<Vec<_>>())
        };
        self.rows.iter().map(below).sum()
    }
}

/// Counts the pairs that are out of order, and leaves the values sorted.
fn inversions(values: &mut [f32]) -> usize {
    if values.is_sorted() {
        return 0;
    }
    let (left, right) = values.split_at_mut(values.len() / 2);
    let within = inversions(left) + inversions(right);
    let across: usize = right.iter().map(|value| left.len() - left.partition_point(|other| other <= value)).sum();
    values.sort_by(f32::total_cmp);
    within + across
}
