//! Paints with egui. Shapes of a few pixels go straight into one mesh, which is what keeps a far view fast.

use crate::draw::{DASH, Pen, Shape, Surface};
use crate::geometry::{Point, Rect, Route, point};
use crate::theme::Colour;
use egui::epaint::{EllipseShape, RectShape};
use egui::{Align2, Color32, FontId, Mesh, Pos2, Stroke, StrokeKind};

/// Longer lines, in pixels, are drawn solid: most of their dashes would be out of view.
const LONGEST_DASHED: f32 = 12_000.0;
/// In pixels.
const THINNEST: f32 = 0.6;
/// Below this zoom, outlines and links are a pixel wide and are not smoothed.
const FAR: f32 = 0.25;
const OCTAGON: [(f32, f32); 8] =
    [(1.0, 0.0), (0.7, 0.7), (0.0, 1.0), (-0.7, 0.7), (-1.0, 0.0), (-0.7, -0.7), (0.0, -1.0), (0.7, -0.7)];

impl From<Colour> for Color32 {
    fn from(Colour([red, green, blue]): Colour) -> Self {
        Self::from_rgb(red, green, blue)
    }
}

/// Maps the layout to a part of the screen.
#[derive(Clone, Copy, Debug)]
pub(super) struct Lens {
    pub screen: egui::Rect,
    pub centre: Point,
    pub zoom: f32,
}

impl Lens {
    pub fn fitting(screen: egui::Rect, frame: Rect, margin: f32) -> Self {
        let (room, size) = (screen.size() - egui::Vec2::splat(2.0 * margin), frame.size());
        Self { screen, centre: frame.centre(), zoom: (room.x / size.x).min(room.y / size.y).clamp(1e-5, 1.3) }
    }

    pub fn position(self, at: Point) -> Pos2 {
        let Point { x, y } = (at - self.centre) * self.zoom;
        self.screen.center() + egui::vec2(x, y)
    }

    pub fn rect(self, frame: Rect) -> egui::Rect {
        egui::Rect::from_min_max(self.position(frame.min), self.position(frame.max))
    }

    pub fn point(self, position: Pos2) -> Point {
        let offset = (position - self.screen.center()) / self.zoom;
        self.centre + point(offset.x, offset.y)
    }

    pub fn view(self) -> Rect {
        Rect { min: self.point(self.screen.min), max: self.point(self.screen.max) }
    }

    /// A route as straight pieces, as many as its size on the screen needs.
    pub fn flattened(self, route: &Route) -> Vec<Pos2> {
        let mut points = vec![self.position(route.knots[0])];
        for [from, leave, arrive, to] in route.curves() {
            let bend = (to.x - from.x).abs() * self.zoom;
            let pieces = (if self.zoom < FAR { 0.7 } else { 1.5 } * bend.sqrt()).clamp(1.0, 24.0) as usize;
            points.extend((1..=pieces).map(|piece| {
                let (t, s) = (piece as f32 / pieces as f32, 1.0 - piece as f32 / pieces as f32);
                self.position(
                    from + (leave - from) * (3.0 * s * s * t)
                        + (arrive - from) * (3.0 * s * t * t)
                        + (to - from) * (t * t * t),
                )
            }));
        }
        points.dedup();
        points
    }
}

pub(super) struct Screen<'a> {
    painter: &'a egui::Painter,
    lens: Lens,
    shapes: Vec<egui::Shape>,
    specks: Mesh,
}

impl<'a> Screen<'a> {
    pub fn new(painter: &'a egui::Painter, lens: Lens) -> Self {
        Self { painter, lens, shapes: vec![], specks: Mesh::default() }
    }

    pub fn finish(mut self) {
        self.push(egui::Shape::Noop);
        self.painter.extend(self.shapes);
    }

    fn push(&mut self, shape: impl Into<egui::Shape>) {
        if !self.specks.is_empty() {
            self.shapes.push(std::mem::take(&mut self.specks).into());
        }
        self.shapes.push(shape.into());
    }

    /// A small convex shape in one colour, between those of its inside and its outline.
    fn patch(&mut self, corners: &[Point], fill: Color32, stroke: Stroke) {
        let (first, colour) = (self.specks.vertices.len() as u32, fill.lerp_to_gamma(stroke.color, 0.5));
        corners.iter().for_each(|&corner| self.specks.colored_vertex(self.lens.position(corner), colour));
        (2..corners.len() as u32).for_each(|last| self.specks.add_triangle(first, first + last - 1, first + last));
    }

    fn stroke(&self, pen: Pen, least_width: f32) -> Stroke {
        Stroke::new((pen.width * self.lens.zoom).max(least_width), pen.colour)
    }

    fn line(&mut self, points: Vec<Pos2>, pen: Pen, least_width: f32) {
        let length = || points.windows(2).map(|pair| pair[0].distance(pair[1])).sum::<f32>();
        if pen.is_dashed && self.lens.zoom > 0.35 && length() < LONGEST_DASHED {
            let [dash, gap] = DASH.map(|length| length * self.lens.zoom);
            self.push(egui::Shape::dashed_line(&points, self.stroke(pen, least_width), dash, gap));
        } else {
            self.push(egui::Shape::line(points, self.stroke(pen, least_width)));
        }
    }
}

impl Surface for Screen<'_> {
    fn shape(&mut self, shape: Shape, fill: Option<Colour>, outline: Option<Pen>) {
        let (lens, fill) = (self.lens, fill.map_or(Color32::TRANSPARENT, Color32::from));
        let stroke = outline.map_or(Stroke::NONE, |pen| self.stroke(pen, THINNEST));
        match (shape, outline) {
            (Shape::Box(frame, 0.0), None) => {
                let rect = lens.rect(frame);
                self.specks.add_colored_rect(
                    egui::Rect::from_center_size(rect.center(), rect.size().max(egui::Vec2::ONE)),
                    fill,
                );
            }
            (Shape::Box(frame, _), Some(pen)) if lens.zoom < FAR && pen.width < 2.0 && fill.is_opaque() => {
                let rect = lens.rect(frame);
                self.specks.add_colored_rect(rect.expand(0.5), fill.lerp_to_gamma(stroke.color, THINNEST));
                self.specks.add_colored_rect(rect.shrink(0.5), fill);
            }
            (Shape::Box(frame, _), Some(pen)) if pen.is_dashed && lens.zoom > 0.35 => {
                let rect = lens.rect(frame);
                self.push(RectShape::filled(rect, 0.0, fill));
                self.line(
                    vec![rect.left_top(), rect.right_top(), rect.right_bottom(), rect.left_bottom(), rect.left_top()],
                    pen,
                    THINNEST,
                );
            }
            (Shape::Box(frame, radius), _) => {
                let radius = (radius * lens.zoom).min(100.0);
                let rect = RectShape::new(
                    lens.rect(frame),
                    if radius < 2.0 { 0.0 } else { radius },
                    fill,
                    stroke,
                    StrokeKind::Middle,
                );
                self.push(rect.with_round_to_pixels(false));
            }
            (Shape::Ellipse(frame), _) if lens.zoom < FAR && fill.is_opaque() => {
                let half = frame.size() * 0.5;
                self.patch(&OCTAGON.map(|(x, y)| frame.centre() + point(x * half.x, y * half.y)), fill, stroke);
            }
            (Shape::Ellipse(frame), _) => {
                let rect = lens.rect(frame);
                self.push(EllipseShape { stroke, ..EllipseShape::filled(rect.center(), rect.size() / 2.0, fill) });
            }
            (Shape::Polygon(corners), Some(_)) if lens.zoom < FAR => self.patch(corners, fill, stroke),
            (Shape::Polygon(corners), _) => {
                self.push(egui::Shape::convex_polygon(
                    corners.iter().map(|&corner| lens.position(corner)).collect(),
                    fill,
                    stroke,
                ));
            }
        }
    }

    fn route(&mut self, route: &Route, pen: Pen) {
        // Far links are faint, so that they do not hide the nodes.
        let points = self.lens.flattened(route);
        if pen.width * self.lens.zoom >= FAR {
            return self.line(points, pen, THINNEST);
        }
        let colour = Color32::from(pen.colour).gamma_multiply(THINNEST * (self.lens.zoom / FAR).max(0.5));
        for piece in points.windows(2) {
            let (across, first) = (0.5 * (piece[1] - piece[0]).normalized().rot90(), self.specks.vertices.len() as u32);
            piece
                .iter()
                .flat_map(|&end| [end - across, end + across])
                .for_each(|at| self.specks.colored_vertex(at, colour));
            self.specks.indices.extend([0, 1, 2, 1, 2, 3].map(|corner| first + corner));
        }
    }

    fn text(&mut self, start: Point, text: &str, size: f32, colour: Colour) {
        // Few sizes keep the cache of glyphs small while zooming.
        let font = FontId::monospace((size * self.lens.zoom * 4.0).floor() / 4.0);
        let galley = self.painter.layout_no_wrap(text.into(), font, colour.into());
        let corner = Align2::LEFT_CENTER.anchor_size(self.lens.position(start), galley.size()).min;
        self.push(egui::Shape::galley(corner, galley, colour.into()));
    }
}
