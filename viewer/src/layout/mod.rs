//! Where everything goes. Each box is laid out alone, innermost first, and is then one item to the box around it.
//!
//! Siblings never overlap, and children lie inside their parent.

mod layered;
pub(crate) mod measure;

use crate::geometry::{Point, Rect, Route, TURN, point};
use crate::scene::{End, Id, Kind, Scene};
use layered::{Item, Ports, Rim, Wire};
use measure::{ENTRY, EXIT, HEADER, PADDING, PORT, SLANT};

#[derive(Clone, Debug, Default)]
pub(crate) struct Spot {
    pub frame: Rect,
    pub is_shown: bool,
    pub is_open: bool,
    /// How far each connector is from the left side.
    pub inputs: Vec<f32>,
    pub outputs: Vec<f32>,
}

#[derive(Clone, Debug, Default)]
pub struct Layout {
    pub(crate) spots: Vec<Spot>,
    pub(crate) routes: Vec<Route>,
    /// Around each route and its label.
    pub(crate) reaches: Vec<Rect>,
}

impl Layout {
    pub fn new(scene: &Scene, is_closed: impl Fn(Id) -> bool) -> Self {
        let mut layout = Self {
            spots: vec![Spot::default(); scene.elements.len()],
            routes: vec![Route::default(); scene.links.len()],
            reaches: vec![Rect::default(); scene.links.len()],
        };
        let mut shown = vec![];
        for (id, element) in scene.elements.iter().enumerate() {
            if element.parent.is_none_or(|parent| layout.spots[parent].is_open) {
                layout.spots[id].is_shown = true;
                layout.spots[id].is_open = !element.children.is_empty() && (id == 0 || !is_closed(id));
                shown.push(id);
            }
        }
        for &id in shown.iter().rev() {
            let size = if layout.spots[id].is_open { layout.fill(scene, id) } else { scene[id].closed_size(id) };
            layout.spots[id].frame.max = size;
        }
        shown.retain(|&id| layout.spots[id].is_open);
        shown.into_iter().for_each(|id| layout.settle(scene, id));
        layout
    }

    /// `None` if a closed box hides the element.
    pub fn frame(&self, id: Id) -> Option<Rect> {
        self.spots[id].is_shown.then_some(self.spots[id].frame)
    }

    pub fn bounds(&self) -> Rect {
        self.spots[0].frame
    }

    /// Places the contents of a box, from its own corner. Returns its size.
    fn fill(&mut self, scene: &Scene, id: Id) -> Point {
        let element = &scene[id];
        let mut items: Vec<_> = element.children.iter().map(|&child| self.item(scene, child)).collect();
        // Inside a map, each connector of the entry and of the exit is an item that stays on the rim.
        let is_map = element.kind == Kind::Map;
        let first_gates = [items.len(), items.len() + element.inputs.len()];
        let gate = |rim| Item { size: point(PORT, 0.0), rim: Some(rim), ..Item::default() };
        if is_map {
            items.extend(element.inputs.iter().map(|_| gate(Rim::Top)));
            items.extend(element.outputs.iter().map(|_| gate(Rim::Bottom)));
        }
        let mut end = |End { element: at, port }, rim| match (element.children.binary_search(&at), port) {
            (Ok(child), _) => (child, port),
            (Err(_), Some(port)) => (first_gates[rim as usize] + port, None),
            (Err(_), None) => {
                items.push(gate(rim));
                (items.len() - 1, None)
            }
        };
        let links = element.links.iter().map(|&link| &scene.links[link]);
        let wires: Vec<_> = links
            .map(|link| Wire {
                from: end(link.from, Rim::Top),
                to: end(link.to, Rim::Bottom),
                label: measure::label(link),
            })
            .collect();
        let placed = layered::arrange(&items, &wires);

        let [above, below] = element.connector_rows();
        let (side, top, bottom) =
            if is_map { (SLANT, ENTRY, EXIT) } else { (PADDING, above + HEADER + 6.0, below + PADDING) };
        let width = element.closed_size(id).x.max(placed.size.x + 2.0 * side);
        let origin = point((width - placed.size.x) / 2.0, top);
        if is_map {
            let at = |gate: &layered::Placement| origin.x + gate.corner.x + PORT / 2.0;
            self.spots[id].inputs = placed.items[first_gates[0]..first_gates[1]].iter().map(at).collect();
            self.spots[id].outputs = placed.items[first_gates[1]..][..element.outputs.len()].iter().map(at).collect();
        }
        for (&child, placement) in element.children.iter().zip(placed.items) {
            let spot = &mut self.spots[child];
            spot.frame = Rect::at(origin + placement.corner, spot.frame.size());
            [spot.inputs, spot.outputs] = placement.ports;
        }
        for (&link, mut route) in element.links.iter().zip(placed.routes) {
            route.shift(origin);
            self.routes[link] = route;
        }
        point(width, top + placed.size.y + bottom)
    }

    fn item(&self, scene: &Scene, id: Id) -> Item {
        let (element, spot) = (&scene[id], &self.spots[id]);
        let ports = |names, fixed: &Vec<f32>| Ports { widths: element.port_widths(names), fixed: fixed.clone() };
        let (size, is_round) = (spot.frame.size(), element.kind == Kind::Data);
        let ports = [ports(&element.inputs, &spot.inputs), ports(&element.outputs, &spot.outputs)];
        Item { size, rim: None, is_round, margin: if is_round { size.x * 0.22 } else { SLANT }, ports }
    }

    /// Moves the contents of a box to where the box has ended up.
    fn settle(&mut self, scene: &Scene, id: Id) {
        let corner = self.spots[id].frame.min;
        for &child in &scene[id].children {
            let frame = &mut self.spots[child].frame;
            *frame = Rect::at(corner + frame.min, frame.size());
        }
        for &link in &scene[id].links {
            let route = &mut self.routes[link];
            route.shift(corner);
            let label = Rect::around(route.label, measure::label(&scene.links[link]));
            self.reaches[link] = route.knots.iter().fold(label, |reach, &knot| reach.including(knot)).grown(TURN);
        }
    }
}
