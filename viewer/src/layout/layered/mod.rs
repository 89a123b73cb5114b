//! Sugiyama's layered drawing of one flat graph, with ports.
//!
//! Items take the even layers. A wire gets a vertex in each layer that it passes, and one of these is as large as its
//! label, so that neither wires nor labels run over items.

mod order;
mod position;
mod rank;
mod route;

use crate::geometry::{Point, Route, point};

/// The room between parts that no wire joins.
const PART_GAP: f32 = 20.0;
/// Parts stay in one row up to this width.
const WIDEST_ROW: f32 = 1400.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Rim {
    Top,
    Bottom,
}

/// The connectors on one rim of an item.
#[derive(Clone, Debug, Default)]
pub(super) struct Ports {
    pub widths: Vec<f32>,
    /// How far each is from the left side. If this is empty, they go where their wires are shortest.
    pub fixed: Vec<f32>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Item {
    pub size: Point,
    /// The rim of the whole drawing that it must touch.
    pub rim: Option<Rim>,
    pub is_round: bool,
    /// Ports keep this far from its sides.
    pub margin: f32,
    pub ports: [Ports; 2],
}

/// Each end is an item, and perhaps a port of it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Wire {
    pub from: (usize, Option<usize>),
    pub to: (usize, Option<usize>),
    pub label: Point,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Placement {
    pub corner: Point,
    /// How far each port is from the left side, for each rim.
    pub ports: [Vec<f32>; 2],
}

#[derive(Debug, Default)]
pub(super) struct Placed {
    pub size: Point,
    pub items: Vec<Placement>,
    pub routes: Vec<Route>,
}

/// An item, or the place where a wire passes a layer. Items come first, under their own indices.
#[derive(Clone, Debug, Default)]
struct Vertex {
    size: Point,
    layer: usize,
    /// Of its centre.
    x: f32,
    /// To the layer above, and to the layer below.
    ties: [Vec<Tie>; 2],
}

#[derive(Clone, Copy, Debug)]
struct Tie {
    other: usize,
    /// From the centre of each vertex to where the wire meets it.
    own_offset: f32,
    other_offset: f32,
}

/// The vertices of a wire, from top to bottom.
#[derive(Debug)]
struct Chain {
    vertices: Vec<usize>,
    /// At its upper and at its lower end.
    ports: [Option<usize>; 2],
    labelled: Option<usize>,
    points_up: bool,
}

struct Layers<'a> {
    items: &'a [&'a Item],
    vertices: Vec<Vertex>,
    /// Each from left to right.
    rows: Vec<Vec<usize>>,
    chains: Vec<Chain>,
}

/// Lays out each connected part alone, and sets the parts in rows.
pub(super) fn arrange(items: &[Item], wires: &[Wire]) -> Placed {
    let parts = parts(items, wires);
    let mut local = vec![0; items.len()];
    parts.iter().flat_map(|(members, _)| members.iter().enumerate()).for_each(|(index, &item)| local[item] = index);
    let draw = |(members, joins): &(Vec<usize>, Vec<usize>)| {
        let items: Vec<_> = members.iter().map(|&item| &items[item]).collect();
        let renumbered =
            |Wire { from, to, label }| Wire { from: (local[from.0], from.1), to: (local[to.0], to.1), label };
        let mut layers = Layers::new(&items, &joins.iter().map(|&wire| renumbered(wires[wire])).collect::<Vec<_>>());
        layers.order();
        layers.position();
        layers.route()
    };
    let drawings: Vec<_> = parts.iter().map(draw).collect();

    let area: f32 = drawings.iter().map(|part| (part.size.x + PART_GAP) * (part.size.y + PART_GAP)).sum();
    let widest = if parts.len() <= 2 { f32::INFINITY } else { WIDEST_ROW.max((2.0 * area).sqrt()) };
    let mut whole = Placed {
        size: Point::default(),
        items: vec![Placement::default(); items.len()],
        routes: vec![Route::default(); wires.len()],
    };
    let mut corner = Point::default();
    for ((members, joins), part) in parts.into_iter().zip(drawings) {
        if corner.x > 0.0 && corner.x + part.size.x > widest {
            corner = point(0.0, whole.size.y + PART_GAP);
        }
        for (item, placement) in members.into_iter().zip(part.items) {
            whole.items[item] = Placement { corner: corner + placement.corner, ..placement };
        }
        for (wire, mut route) in joins.into_iter().zip(part.routes) {
            route.shift(corner);
            whole.routes[wire] = route;
        }
        whole.size = point(whole.size.x.max(corner.x + part.size.x), whole.size.y.max(corner.y + part.size.y));
        corner.x += part.size.x + PART_GAP;
    }
    whole
}

/// The items and wires of each connected part. Items on a rim make one part of everything.
fn parts(items: &[Item], wires: &[Wire]) -> Vec<(Vec<usize>, Vec<usize>)> {
    if items.iter().any(|item| item.rim.is_some()) {
        return vec![((0..items.len()).collect(), (0..wires.len()).collect())];
    }
    let mut joined = petgraph::unionfind::UnionFind::new(items.len());
    wires.iter().for_each(|wire| _ = joined.union(wire.from.0, wire.to.0));
    let (leaders, mut parts) = (joined.into_labeling(), indexmap::IndexMap::<_, (Vec<_>, Vec<_>)>::new());
    (0..items.len()).for_each(|item| parts.entry(leaders[item]).or_default().0.push(item));
    wires.iter().enumerate().for_each(|(index, wire)| parts[&leaders[wire.from.0]].1.push(index));
    parts.into_values().collect()
}
