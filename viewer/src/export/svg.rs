//! SVG, in which labels stay text.

use crate::draw::{DASH, Pen, Shape, Surface};
use crate::geometry::{Point, Route};
use crate::theme::Colour;
use crate::{Layout, Scene, Theme};
use std::fmt::{self, Display, Write};

/// Fonts whose characters have the width that the layout assumes.
const FONTS: &str = "Hack, 'DejaVu Sans Mono', Menlo, 'Liberation Mono', monospace";

pub(super) fn write(scene: &Scene, layout: &Layout, theme: Theme) -> String {
    let page = super::page(layout);
    let (Point { x, y }, width, height) = (page.min, page.size().x.ceil(), page.size().y.ceil());
    let mut svg = Svg(format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{height}\" viewBox=\"{x} {y} {width} {height}\" \
         font-family=\"{FONTS}\" stroke-linejoin=\"round\" xml:space=\"preserve\">\n<title>{}</title>\n",
        Escaped(&scene[0].caption[0])
    ));
    svg.shape(Shape::Box(page.grown(1.0), 0.0), Some(theme.palette().background), None);
    super::paint(scene, layout, theme, 1.0, &mut svg);
    svg.0 + "</svg>\n"
}

struct Svg(String);

struct Escaped<'a>(&'a str);

impl Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| match c {
            '<' => f.write_str("&lt;"),
            '>' => f.write_str("&gt;"),
            '&' => f.write_str("&amp;"),
            '\u{fffe}' | '\u{ffff}' => f.write_char(char::REPLACEMENT_CHARACTER),
            _ => f.write_char(c),
        })
    }
}

struct Pair(Point);

impl Display for Pair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.1},{:.1} ", self.0.x, self.0.y)
    }
}

impl Svg {
    fn put(&mut self, text: impl Display) {
        _ = write!(self.0, "{text}");
    }

    /// Ends the tag of a shape.
    fn style(&mut self, fill: Option<Colour>, outline: Option<Pen>) {
        self.put(format_args!(" fill=\"{}\"", fill.map_or("none".into(), |colour| colour.to_string())));
        if let Some(Pen { colour, width, is_dashed }) = outline {
            self.put(format_args!(" stroke=\"{colour}\" stroke-width=\"{width}\""));
            if is_dashed {
                self.put(format_args!(" stroke-dasharray=\"{} {}\"", DASH[0], DASH[1]));
            }
        }
        self.put("/>\n");
    }
}

impl Surface for Svg {
    fn shape(&mut self, shape: Shape, fill: Option<Colour>, outline: Option<Pen>) {
        match shape {
            Shape::Box(frame, radius) => {
                let (Point { x, y }, Point { x: width, y: height }) = (frame.min, frame.size());
                self.put(format_args!(
                    r#"<rect x="{x:.1}" y="{y:.1}" width="{width:.1}" height="{height:.1}" rx="{radius}""#
                ));
            }
            Shape::Ellipse(frame) => {
                let (Point { x, y }, Point { x: rx, y: ry }) = (frame.centre(), frame.size() * 0.5);
                self.put(format_args!(r#"<ellipse cx="{x:.1}" cy="{y:.1}" rx="{rx:.1}" ry="{ry:.1}""#));
            }
            Shape::Polygon(corners) => {
                self.put("<polygon points=\"");
                corners.iter().for_each(|&corner| self.put(Pair(corner)));
                self.put('"');
            }
        }
        self.style(fill, outline);
    }

    fn route(&mut self, route: &Route, pen: Pen) {
        self.put(format_args!("<path d=\"M{}", Pair(route.knots[0])));
        for [from, leave, arrive, to] in route.curves() {
            match from.x == to.x {
                true => self.put(format_args!("L{}", Pair(to))),
                false => self.put(format_args!("C{}{}{}", Pair(leave), Pair(arrive), Pair(to))),
            }
        }
        self.put('"');
        self.style(None, Some(pen));
    }

    fn text(&mut self, Point { x, y }: Point, text: &str, size: f32, colour: Colour) {
        let (baseline, text) = (y + super::BASELINE * size, Escaped(text));
        self.put(format_args!(
            "<text x=\"{x:.1}\" y=\"{baseline:.1}\" font-size=\"{size}\" fill=\"{colour}\">{text}</text>\n"
        ));
    }
}
