//! PNG, at twice the layout's size unless that would be too large to open.

use crate::draw::{DASH, Pen, Shape, Surface};
use crate::geometry::{Point, Rect, Route};
use crate::layout::measure::ADVANCE;
use crate::theme::Colour;
use crate::{Layout, Scene, Theme};
use offlow_core::{Diagnostic, Fault, Result};
use skrifa::instance::{LocationRef, Size};
use skrifa::outline::{DrawSettings, OutlinePen};
use skrifa::{FontRef, MetadataProvider};
use std::collections::HashMap;
use vello_cpu::color::OpaqueColor;
use vello_cpu::kurbo::{self, Affine, BezPath, Shape as _};
use vello_cpu::{Pixmap, RenderContext, Resources};

const MOST_PIXELS: f32 = 40e6;
const LONGEST_SIDE: f32 = 16_000.0;
const TOLERANCE: f64 = 0.05;

pub(super) fn write(scene: &Scene, layout: &Layout, theme: Theme) -> Result<Vec<u8>> {
    let failed =
        |error: &dyn std::error::Error| Diagnostic::new(Fault::Internal, format!("cannot make a PNG file: {error}"));
    let (page, size) = (super::page(layout), super::page(layout).size());
    let scale = (MOST_PIXELS / (size.x * size.y)).sqrt().min(LONGEST_SIDE / size.x.max(size.y)).min(2.0);
    let [width, height] = [size.x, size.y].map(|side| (side * scale).ceil() as u16);
    let mut raster = Raster {
        context: RenderContext::new(width, height),
        font: FontRef::new(epaint_default_fonts::HACK_REGULAR).map_err(|error| failed(&error))?,
        glyphs: HashMap::new(),
    };
    raster.context.set_transform(Affine::scale(scale.into()) * Affine::translate(-to_kurbo(page.min).to_vec2()));
    raster.shape(Shape::Box(page.grown(2.0 / scale), 0.0), Some(theme.palette().background), None);
    super::paint(scene, layout, theme, scale, &mut raster);
    let mut pixels = Pixmap::new(width, height);
    raster.context.flush();
    raster.context.render(&mut pixels, &mut Resources::new());

    let mut bytes = vec![];
    let mut encoder = png::Encoder::new(&mut bytes, width.into(), height.into());
    encoder.set_color(png::ColorType::Rgba);
    encoder.set_compression(png::Compression::Fast);
    // By this, `offlow render` knows a picture that it may replace.
    encoder.add_text_chunk("Software".into(), "offlow".into()).map_err(|error| failed(&error))?;
    let written = encoder.write_header().and_then(|mut writer| writer.write_image_data(pixels.data_as_u8_slice()));
    written.map(|()| bytes).map_err(|error| failed(&error))
}

struct Raster {
    context: RenderContext,
    font: FontRef<'static>,
    /// For a font of size 1.
    glyphs: HashMap<char, BezPath>,
}

fn to_kurbo(point: Point) -> kurbo::Point {
    kurbo::Point::new(point.x.into(), point.y.into())
}

impl Raster {
    fn path(&mut self, path: &BezPath, fill: Option<Colour>, outline: Option<Pen>) {
        let paint = |Colour([red, green, blue])| OpaqueColor::from_rgb8(red, green, blue);
        if let Some(fill) = fill {
            self.context.set_paint(paint(fill));
            self.context.fill_path(path);
        }
        if let Some(Pen { colour, width, is_dashed }) = outline {
            let dashes = DASH.iter().filter(|_| is_dashed).map(|&length| f64::from(length));
            self.context
                .set_stroke(kurbo::Stroke::new(width.into()).with_caps(kurbo::Cap::Butt).with_dashes(0.0, dashes));
            self.context.set_paint(paint(colour));
            self.context.stroke_path(path);
        }
    }
}

impl Surface for Raster {
    fn shape(&mut self, shape: Shape, fill: Option<Colour>, outline: Option<Pen>) {
        let rect = |frame: Rect| kurbo::Rect::from_points(to_kurbo(frame.min), to_kurbo(frame.max));
        let path = match shape {
            Shape::Box(frame, radius) => rect(frame).to_rounded_rect(f64::from(radius)).to_path(TOLERANCE),
            Shape::Ellipse(frame) => rect(frame).to_ellipse().to_path(TOLERANCE),
            Shape::Polygon(corners) => {
                let mut path = BezPath::new();
                path.move_to(to_kurbo(corners[0]));
                corners[1..].iter().for_each(|&corner| path.line_to(to_kurbo(corner)));
                path.close_path();
                path
            }
        };
        self.path(&path, fill, outline);
    }

    fn route(&mut self, route: &Route, pen: Pen) {
        let mut path = BezPath::new();
        path.move_to(to_kurbo(route.knots[0]));
        route
            .curves()
            .map(|curve| curve.map(to_kurbo))
            .for_each(|[_, leave, arrive, to]| path.curve_to(leave, arrive, to));
        self.path(&path, None, Some(pen));
    }

    fn text(&mut self, start: Point, text: &str, size: f32, colour: Colour) {
        let mut path = BezPath::new();
        for (column, character) in text.chars().enumerate() {
            let origin = start + Point { x: column as f32 * ADVANCE, y: super::BASELINE } * size;
            let place = Affine::translate(to_kurbo(origin).to_vec2()) * Affine::scale(size.into());
            let glyph = self.glyphs.entry(character).or_insert_with(|| glyph(&self.font, character));
            path.extend(glyph.elements().iter().map(|&element| place * element));
        }
        self.path(&path, Some(colour), None);
    }
}

fn glyph(font: &FontRef, character: char) -> BezPath {
    const SIZE: f32 = 1024.0;
    let mut tracer = Tracer(BezPath::new());
    if let Some(outline) = font.outline_glyphs().get(font.charmap().map(character).unwrap_or_default()) {
        // A glyph that cannot be traced stays blank.
        _ = outline.draw(DrawSettings::unhinted(Size::new(SIZE), LocationRef::default()), &mut tracer);
    }
    Affine::FLIP_Y.then_scale((1.0 / SIZE).into()) * tracer.0
}

struct Tracer(BezPath);

impl OutlinePen for Tracer {
    fn move_to(&mut self, x: f32, y: f32) {
        self.0.move_to((x, y));
    }

    fn line_to(&mut self, x: f32, y: f32) {
        self.0.line_to((x, y));
    }

    fn quad_to(&mut self, cx: f32, cy: f32, x: f32, y: f32) {
        self.0.quad_to((cx, cy), (x, y));
    }

    fn curve_to(&mut self, cx0: f32, cy0: f32, cx1: f32, cy1: f32, x: f32, y: f32) {
        self.0.curve_to((cx0, cy0), (cx1, cy1), (x, y));
    }

    fn close(&mut self) {
        self.0.close_path();
    }
}
