//! Points, boxes and curves. `y` grows downwards.

use std::ops::{Add, Mul, Sub};

/// A place, an offset or a size.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Point {
    pub x: f32,
    pub y: f32,
}

pub(crate) const fn point(x: f32, y: f32) -> Point {
    Point { x, y }
}

impl Add for Point {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        point(self.x + other.x, self.y + other.y)
    }
}

impl Sub for Point {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        point(self.x - other.x, self.y - other.y)
    }
}

impl Mul<f32> for Point {
    type Output = Self;
    fn mul(self, factor: f32) -> Self {
        point(self.x * factor, self.y * factor)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Rect {
    pub min: Point,
    pub max: Point,
}

impl Rect {
    pub fn at(min: Point, size: Point) -> Self {
        Self { min, max: min + size }
    }

    pub fn around(centre: Point, size: Point) -> Self {
        Self::at(centre - size * 0.5, size)
    }

    pub fn size(self) -> Point {
        self.max - self.min
    }

    pub fn centre(self) -> Point {
        (self.min + self.max) * 0.5
    }

    #[must_use]
    pub fn grown(self, margin: f32) -> Self {
        Self { min: self.min - point(margin, margin), max: self.max + point(margin, margin) }
    }

    #[must_use]
    pub fn including(self, Point { x, y }: Point) -> Self {
        Self { min: point(self.min.x.min(x), self.min.y.min(y)), max: point(self.max.x.max(x), self.max.y.max(y)) }
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.min.x < other.max.x && other.min.x < self.max.x && self.min.y < other.max.y && other.min.y < self.max.y
    }

    pub fn holds(self, inner: Self) -> bool {
        self.including(inner.min).including(inner.max) == self
    }
}

/// The way of an edge, from its source to its arrowhead. It passes every knot vertically.
#[derive(Clone, Debug, Default)]
pub(crate) struct Route {
    pub knots: Vec<Point>,
    /// The centre of its label.
    pub label: Point,
}

/// How far a route swings out to turn around between two knots at one height.
pub(crate) const TURN: f32 = 22.0;

impl Route {
    pub fn shift(&mut self, offset: Point) {
        self.knots.iter_mut().chain([&mut self.label]).for_each(|knot| *knot = *knot + offset);
    }

    /// Cubic Bézier curves.
    pub fn curves(&self) -> impl Iterator<Item = [Point; 4]> + '_ {
        self.knots.windows(2).scan(1.0, |heading: &mut f32, pair| {
            let (from, to) = (pair[0], pair[1]);
            let rise = to.y - from.y;
            let (leave, arrive) =
                if rise == 0.0 { (*heading * TURN, *heading * TURN) } else { (rise / 2.0, -rise / 2.0) };
            *heading = -arrive.signum();
            Some([from, from + point(0.0, leave), to + point(0.0, arrive), to])
        })
    }
}
