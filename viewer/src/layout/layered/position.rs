//! Gives each vertex its `x`, keeping the order of its layer, so that wires are short and mostly straight.

use super::{Chain, Layers, Rim};

const ITEM_GAP: f32 = 18.0;
const WIRE_GAP: f32 = 9.0;
const ROUNDS: usize = 6;

/// Something to be set in a row.
#[derive(Clone, Copy)]
pub(super) struct Wish {
    pub x: f32,
    pub weight: f32,
    /// The least distance from the one before it.
    pub distance: f32,
}

/// The positions nearest to the wishes that keep their order and distances, by pooling neighbours that collide.
pub(super) fn grant(wishes: &[Wish]) -> Vec<f32> {
    let (mut pools, mut offsets): (Vec<(f64, f64, usize)>, _) = (vec![], vec![]);
    for wish in wishes {
        let offset = offsets.last().map_or(0.0, |last| last + f64::from(wish.distance));
        offsets.push(offset);
        let (mut start, mut weight, mut count) = (f64::from(wish.x) - offset, f64::from(wish.weight), 1);
        while let Some((other, other_weight, other_count)) = pools.pop_if(|pool| pool.0 > start) {
            start = (start * weight + other * other_weight) / (weight + other_weight);
            (weight, count) = (weight + other_weight, count + other_count);
        }
        pools.push((start, weight, count));
    }
    let starts = pools.into_iter().flat_map(|(start, _, count)| std::iter::repeat_n(start, count));
    starts.zip(offsets).map(|(start, offset)| (start + offset) as f32).collect()
}

impl Layers<'_> {
    pub(super) fn position(&mut self) {
        self.vertices.iter_mut().for_each(|vertex| vertex.x = 0.0);
        let (down, up) = (0..self.rows.len(), (0..self.rows.len()).rev());
        down.clone().for_each(|layer| self.relax(layer, [1.0, 0.0]));
        if self.rows.iter().all(|row| row.len() <= 1) {
            return;
        }
        for _ in 0..2 {
            up.clone().for_each(|layer| self.relax(layer, [0.0, 1.0]));
            down.clone().for_each(|layer| self.relax(layer, [1.0, 0.0]));
        }
        for _ in 0..ROUNDS {
            up.clone().chain(down.clone()).for_each(|layer| self.relax(layer, [1.0, 1.0]));
        }
        let mut places = vec![0; self.vertices.len()];
        self.rows.iter().flat_map(|row| row.iter().enumerate()).for_each(|(place, &vertex)| places[vertex] = place);
        let chains = std::mem::take(&mut self.chains);
        chains.iter().chain(chains.iter().rev()).for_each(|chain| self.straighten(chain, &places));
        self.chains = chains;
        (0..self.items.len())
            .filter(|&item| self.items[item].rim.is_none())
            .for_each(|item| self.centre(item, &places));
    }

    fn distance(&self, left: usize, right: usize) -> f32 {
        let is_solid = |vertex: usize| self.items.get(vertex).is_some_and(|item| item.rim.is_none());
        let gap = if is_solid(left) || is_solid(right) { ITEM_GAP } else { WIRE_GAP };
        (self.vertices[left].size.x + self.vertices[right].size.x) / 2.0 + gap
    }

    /// Moves a layer towards its neighbours above and below, which pull this hard.
    fn relax(&mut self, layer: usize, pulls: [f32; 2]) {
        let row = &self.rows[layer];
        let wish = |(place, &index): (usize, &usize)| {
            let vertex = &self.vertices[index];
            let (mut sum, mut weight) = (0.0, 1e-3);
            for (ties, pull) in vertex.ties.iter().zip(pulls) {
                for tie in ties {
                    let is_long = index.min(tie.other) >= self.items.len();
                    let pull = if is_long { 4.0 * pull } else { pull };
                    sum += pull * (self.vertices[tie.other].x + tie.other_offset - tie.own_offset - vertex.x);
                    weight += pull;
                }
            }
            let distance = place.checked_sub(1).map_or(0.0, |before| self.distance(row[before], index));
            Wish { x: vertex.x + sum / weight, weight, distance }
        };
        let granted = grant(&row.iter().enumerate().map(wish).collect::<Vec<_>>());
        row.iter().zip(granted).for_each(|(&vertex, x)| self.vertices[vertex].x = x);
    }

    /// How far left and right a vertex can go with its neighbours where they are.
    fn room(&self, vertex: usize, places: &[usize]) -> (f32, f32) {
        let (row, place) = (&self.rows[self.vertices[vertex].layer], places[vertex]);
        let bound = |other: usize, sign: f32| self.vertices[other].x + sign * self.distance(other, vertex);
        (
            place.checked_sub(1).map_or(f32::MIN, |before| bound(row[before], 1.0)),
            row.get(place + 1).map_or(f32::MAX, |&after| bound(after, -1.0)),
        )
    }

    /// Moves an item to the middle of its wires.
    fn centre(&mut self, item: usize, places: &[usize]) {
        let wishes = self.vertices[item].ties.iter().flatten().map(|tie| self.vertices[tie.other].x - tie.own_offset);
        if let (Some(least), Some(most)) = (wishes.clone().reduce(f32::min), wishes.reduce(f32::max)) {
            let (left, right) = self.room(item, places);
            self.vertices[item].x = least.midpoint(most).max(left).min(right);
        }
    }

    /// Lines up as much of a wire as has room, with the end that has fewer wires. Connectors on a rim move with it.
    fn straighten(&mut self, chain: &Chain, places: &[usize]) {
        let is_loose = |vertex: &usize| {
            self.items
                .get(*vertex)
                .is_none_or(|item| item.rim.is_some() && self.vertices[*vertex].ties.iter().flatten().count() == 1)
        };
        let (first, last) = (chain.vertices[0], chain.vertices[chain.vertices.len() - 1]);
        let end = |vertex: usize, rim: Rim, port| {
            let fixed = self.fixed_offset(vertex, rim, port);
            let fan = self.vertices[vertex].ties[rim as usize].len();
            ((is_loose(&vertex), fixed.is_none(), fan), self.vertices[vertex].x + fixed.unwrap_or(0.0))
        };
        let (upper, lower) = (end(first, Rim::Bottom, chain.ports[0]), end(last, Rim::Top, chain.ports[1]));
        let mut rest: Vec<_> = chain.vertices.iter().copied().filter(is_loose).collect();
        let mut aim = upper.1;
        if lower.0 < upper.0 {
            aim = lower.1;
            rest.reverse();
        }
        let mut rest = &rest[..];
        while !rest.is_empty() {
            let (mut low, mut high, mut count) = (f32::MIN, f32::MAX, 0);
            for &vertex in rest {
                let (left, right) = self.room(vertex, places);
                let (left, right) = (left.max(low), right.min(high));
                if left > right + 0.1 && count > 0 {
                    break;
                }
                (low, high, count) = (left, right, count + 1);
            }
            aim = aim.max(low).min(high);
            rest[..count].iter().for_each(|&vertex| self.vertices[vertex].x = aim);
            rest = &rest[count..];
        }
    }
}
