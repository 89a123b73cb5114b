//! Gives ports their places and layers their heights, folds a tall drawing into columns, and traces the wires.

use super::position::{Wish, grant};
use super::{Chain, Layers, Placed, Placement, Rim};
use crate::geometry::{Point, Route, TURN, point};

/// The room between layers, which grows with how far wires travel sideways in it.
const LEAST_GAP: f32 = 7.0;
const GREATEST_GAP: f32 = 90.0;
/// Room for an arrowhead.
const ARROW: f32 = 8.0;
const LOOSE_PORT: f32 = 9.0;
/// A drawing up to this height is never folded.
const TALL: f32 = 1100.0;
/// The width that folding aims at, for a height of 1.
const ASPECT: f32 = 1.2;
const GUTTER: f32 = 44.0;

/// Where a layer ends up.
#[derive(Clone, Copy, Default)]
struct Band {
    top: f32,
    height: f32,
    column: usize,
    shift: f32,
    /// The right side of its column.
    right: f32,
}

impl Layers<'_> {
    pub(super) fn route(&self) -> Placed {
        let mut items = vec![Placement::default(); self.items.len()];
        let ends = self.place_ports(&mut items);
        let mut bands = self.stack(&ends);
        let size = self.fold(&mut bands);
        for (placement, vertex) in items.iter_mut().zip(&self.vertices) {
            let band = bands[vertex.layer];
            let share = match vertex.ties.each_ref().map(Vec::is_empty) {
                [true, false] => 1.0,
                [_, true] => 0.0,
                _ => 0.5,
            };
            placement.corner =
                point(vertex.x - vertex.size.x / 2.0 + band.shift, band.top + share * (band.height - vertex.size.y));
        }
        let routes =
            self.chains.iter().zip(ends).map(|(chain, ends)| self.trace(chain, ends, &bands, &items)).collect();
        Placed { size, items, routes }
    }

    /// Returns the `x` at which each chain meets its upper and its lower end.
    fn place_ports(&self, placements: &mut [Placement]) -> Vec<[f32; 2]> {
        let mut arrivals = vec![[vec![], vec![]]; self.items.len()];
        let mut ends = vec![];
        for (index, Chain { vertices, .. }) in self.chains.iter().enumerate() {
            let last = vertices.len() - 1;
            arrivals[vertices[0]][Rim::Bottom as usize].push((index, self.vertices[vertices[1]].x));
            if let Some(arrivals) = arrivals.get_mut(vertices[last]) {
                arrivals[Rim::Top as usize].push((index, self.vertices[vertices[last - 1]].x));
            }
            ends.push([vertices[0], vertices[last]].map(|vertex| self.vertices[vertex].x));
        }
        for (index, item) in self.items.iter().enumerate() {
            let left = self.vertices[index].x - item.size.x / 2.0;
            for (rim, ports) in item.ports.iter().enumerate() {
                let (end, named) = (1 - rim, ports.widths.len());
                // A wire with no port gets one of its own.
                let mut slots: Vec<_> = ports.widths.iter().map(|&width| (item.size.x / 2.0, width)).collect();
                let mut used = vec![];
                for &(chain, x) in &arrivals[index][rim] {
                    let slot = self.chains[chain].ports[end].unwrap_or(slots.len());
                    slots.resize(slots.len().max(slot + 1), (0.0, LOOSE_PORT));
                    slots[slot].0 = x - left;
                    used.push((chain, slot));
                }
                let mut offsets = if item.rim.is_some() {
                    vec![item.size.x / 2.0; slots.len()]
                } else {
                    let free = spread(&slots[ports.fixed.len()..], item.margin, item.size.x - item.margin);
                    ports.fixed.iter().copied().chain(free).collect()
                };
                used.into_iter().for_each(|(chain, slot)| ends[chain][end] = left + offsets[slot]);
                offsets.truncate(named);
                placements[index].ports[rim] = offsets;
            }
        }
        ends
    }

    /// The `x` at which a chain passes each of its vertices.
    fn track<'a>(&'a self, chain: &'a Chain, ends: [f32; 2]) -> impl Iterator<Item = (usize, f32)> + 'a {
        chain.vertices.iter().enumerate().map(move |(index, &vertex)| match vertex < self.items.len() {
            true => (vertex, ends[index.min(1)]),
            false => (vertex, self.vertices[vertex].x),
        })
    }

    fn stack(&self, ends: &[[f32; 2]]) -> Vec<Band> {
        let (mut travel, mut has_upward_arrow) = (vec![0.0_f32; self.rows.len()], vec![false; self.rows.len()]);
        for (chain, &ends) in self.chains.iter().zip(ends) {
            has_upward_arrow[self.vertices[chain.vertices[0]].layer] |= chain.points_up;
            for ((above, from), (_, to)) in self.track(chain, ends).zip(self.track(chain, ends).skip(1)) {
                let layer = self.vertices[above].layer;
                travel[layer] = travel[layer].max((to - from).abs());
            }
        }
        let mut top = 0.0;
        let band = |(layer, row): (usize, &Vec<usize>)| {
            let height = row.iter().map(|&vertex| self.vertices[vertex].size.y).fold(0.0, f32::max);
            let band = Band { top, height, ..Band::default() };
            let arrow = if layer % 2 == 1 || has_upward_arrow[layer] { ARROW } else { 0.0 };
            top += height + arrow + (LEAST_GAP + 2.2 * travel[layer].sqrt()).min(GREATEST_GAP);
            band
        };
        self.rows.iter().enumerate().map(band).collect()
    }

    /// The left and the right side of some layers.
    fn extent(&self, layers: std::ops::Range<usize>) -> (f32, f32) {
        let vertices = self.rows[layers].iter().flatten().map(|&vertex| &self.vertices[vertex]);
        vertices.fold((f32::MAX, f32::MIN), |(left, right), vertex| {
            (left.min(vertex.x - vertex.size.x / 2.0), right.max(vertex.x + vertex.size.x / 2.0))
        })
    }

    /// The first layer of each column. A column can end only where a single wire leads on.
    fn columns(&self, bands: &[Band]) -> Vec<usize> {
        let bottom = |layer: usize| bands[layer].top + bands[layer].height;
        let height = bottom(bands.len() - 1);
        if height <= TALL || self.items.iter().any(|item| item.rim.is_some()) {
            return vec![0];
        }
        let mut can_start: Vec<_> =
            (0..bands.len()).map(|layer| layer % 2 == 0 && layer > 0 && self.rows[layer - 1].len() == 1).collect();
        for chain in self.chains.iter().filter(|chain| chain.points_up) {
            chain
                .vertices
                .iter()
                .for_each(|&vertex| can_start[self.vertices[vertex].layer] &= vertex == chain.vertices[0]);
        }
        let cuts: Vec<_> = (0..bands.len()).filter(|&layer| can_start[layer]).chain([bands.len()]).collect();
        let cut_at = |most: f32| {
            let mut starts = vec![0];
            for pair in cuts.windows(2) {
                let is_over = bottom(pair[1] - 1) - bands[starts[starts.len() - 1]].top > most;
                starts.extend(is_over.then_some(pair[0]));
            }
            starts
        };
        // The best folding is the one that looks largest in a window, by enough to pay for its turns.
        let cost = |starts: &Vec<usize>| {
            let size = spans(starts, bands.len()).fold(Point::default(), |size, layers| {
                let (left, right) = self.extent(layers.clone());
                point(size.x + right - left + GUTTER, size.y.max(bottom(layers.end - 1) - bands[layers.start].top))
            });
            (size.x / ASPECT).max(size.y) * if starts.len() > 1 { 1.3 } else { 1.0 }
        };
        let heights =
            std::iter::successors(Some(height + 1.0), |most| Some(most * 0.88).filter(|&most| most > 0.6 * TALL));
        let foldings = heights.map(cut_at).map(|starts| (cost(&starts), starts));
        foldings.min_by(|a, b| a.0.total_cmp(&b.0)).map_or(vec![0], |(_, starts)| starts)
    }

    /// Sets the columns side by side. Returns the size of the drawing.
    fn fold(&self, bands: &mut [Band]) -> Point {
        let starts = self.columns(bands);
        let room = if starts.len() > 1 { TURN + ARROW } else { 0.0 };
        let mut size = point(-GUTTER, 0.0);
        for (column, layers) in spans(&starts, bands.len()).enumerate() {
            let ((left, right), top) = (self.extent(layers.clone()), bands[layers.start].top);
            let shift = size.x + GUTTER - left;
            for band in &mut bands[layers] {
                *band = Band { top: band.top - top + room, column, shift, right: right + shift, ..*band };
                size = point(band.right, size.y.max(band.top + band.height + room));
            }
        }
        size
    }

    fn trace(&self, chain: &Chain, ends: [f32; 2], bands: &[Band], placements: &[Placement]) -> Route {
        let mut route = Route::default();
        let mut before: Option<Band> = None;
        for (index, x) in self.track(chain, ends) {
            let (vertex, knots) = (&self.vertices[index], &mut route.knots);
            let band = bands[vertex.layer];
            let (x, bottom) = (x + band.shift, band.top + band.height);
            if let Some(before) = before.filter(|before| before.column != band.column) {
                let gutter = before.right + GUTTER / 2.0;
                knots.extend([point(gutter, before.top + before.height), point(gutter, band.top - ARROW)]);
            }
            let passes = match self.items.get(index) {
                None => [band.top, bottom],
                Some(item) => {
                    let (corner, half) = (placements[index].corner, item.size * 0.5);
                    let across = if item.is_round { (x - corner.x - half.x) / half.x } else { 0.0 };
                    let (middle, reach) = (corner.y + half.y, half.y * (1.0 - across * across).max(0.0).sqrt());
                    if before.is_none() {
                        [middle + reach, bottom + if chain.points_up { ARROW } else { 0.0 }]
                    } else {
                        [band.top - ARROW, middle - reach]
                    }
                }
            };
            passes.into_iter().for_each(|y| extend(knots, point(x, y)));
            if chain.labelled == Some(index) {
                route.label = point(x, band.top + band.height / 2.0);
            }
            before = Some(band);
        }
        if chain.points_up {
            route.knots.reverse();
        }
        route
    }
}

/// Adds a knot, or lengthens the last stretch if that is straight.
fn extend(knots: &mut Vec<Point>, knot: Point) {
    let is_in_line = |other: &Point| (other.x - knot.x).abs() < 0.3;
    match &mut knots[..] {
        [.., last] if is_in_line(last) && (last.y - knot.y).abs() < 0.3 => {}
        [.., before, last] if is_in_line(before) && is_in_line(last) => last.y = knot.y,
        _ => knots.push(knot),
    }
}

fn spans(starts: &[usize], end: usize) -> impl Iterator<Item = std::ops::Range<usize>> {
    starts.iter().zip(starts[1..].iter().copied().chain([end])).map(|(&start, end)| start..end)
}

/// Places things, each with a wish and a width, between two bounds. They shrink if they do not fit.
fn spread(slots: &[(f32, f32)], low: f32, high: f32) -> Vec<f32> {
    let mut order: Vec<_> = (0..slots.len()).collect();
    order.sort_by(|&a, &b| slots[a].0.total_cmp(&slots[b].0));
    let total: f32 = slots.iter().map(|(_, width)| width).sum();
    let scale = ((high - low) / total).clamp(0.0, 1.0);
    let mut before = 0.0;
    let wish = |&slot: &usize| {
        let (x, width) = (slots[slot].0, slots[slot].1 * scale);
        Wish { x: x.max(low).min(high), weight: 1.0, distance: (std::mem::replace(&mut before, width) + width) / 2.0 }
    };
    let granted = grant(&order.iter().map(wish).collect::<Vec<_>>());
    let (mut places, mut used) = (vec![0.0; slots.len()], 0.0);
    for (slot, x) in order.into_iter().zip(granted) {
        let width = slots[slot].1 * scale;
        places[slot] = x.min(high - (total * scale - used) + width / 2.0).max(low + used + width / 2.0);
        used += width;
    }
    places
}
