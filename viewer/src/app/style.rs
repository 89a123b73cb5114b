//! Dresses egui in the picture's colours, and the few widgets of our own.

use crate::Theme;
use crate::theme::{Colour, Palette};
use egui::text::LayoutJob;
use egui::{Button, FontId, Frame, Label, Response, RichText, Stroke, TextFormat, TextStyle, Ui, Visuals, vec2};

/// The height of a row in a list.
pub(super) const ROW: f32 = 20.0;

pub(super) fn apply(ctx: &egui::Context, theme: Theme) {
    let palette = theme.palette();
    let (base, mut visuals) = match theme {
        Theme::Light => (egui::Theme::Light, Visuals::light()),
        Theme::Dark => (egui::Theme::Dark, Visuals::dark()),
    };
    let shade = |share| palette.paper.mixed(palette.muted, share).into();
    (visuals.panel_fill, visuals.window_fill) = (palette.paper.into(), palette.paper.into());
    visuals.window_stroke = Stroke::new(1.0, palette.border);
    visuals.extreme_bg_color = palette.background.into();
    visuals.weak_text_color = Some(palette.muted.into());
    visuals.selection.bg_fill = palette.paper.mixed(palette.accent, 0.25).into();
    visuals.selection.stroke = Stroke::new(1.0, palette.ink);
    let widgets = &mut visuals.widgets;
    widgets.noninteractive.bg_stroke = Stroke::new(1.0, palette.border.mixed(palette.paper, 0.3));
    for (widget, share) in [
        (&mut widgets.noninteractive, 0.0),
        (&mut widgets.inactive, 0.14),
        (&mut widgets.hovered, 0.24),
        (&mut widgets.active, 0.32),
        (&mut widgets.open, 0.24),
    ] {
        (widget.bg_fill, widget.weak_bg_fill, widget.corner_radius) = (shade(share), shade(share), 5.into());
        widget.fg_stroke.color = palette.ink.into();
    }
    ctx.set_theme(base);
    ctx.style_mut_of(base, |style| {
        style.visuals = visuals;
        style.spacing.button_padding = vec2(8.0, 2.0);
        style.spacing.interact_size.y = ROW;
        style.text_styles.insert(TextStyle::Monospace, FontId::monospace(11.5));
    });
}

/// A statement that should catch the eye, with more to say below it.
pub(super) fn card(ui: &mut Ui, palette: &Palette, hue: Colour, title: &str, text: &str) {
    let frame = Frame::new().fill(palette.paper.mixed(hue, 0.12).into()).stroke((1.0, palette.paper.mixed(hue, 0.5)));
    frame.corner_radius(6).inner_margin(8).show(ui, |ui| {
        ui.set_width(ui.available_width());
        ui.add(Label::new(RichText::new(title).color(hue.mixed(palette.ink, 0.3))).wrap());
        if !text.is_empty() {
            ui.add(Label::new(text).wrap());
        }
    });
    ui.add_space(4.0);
}

pub(super) fn coloured<'a>(parts: impl IntoIterator<Item = (&'a str, Colour)>) -> LayoutJob {
    let mut job = LayoutJob::default();
    for (text, colour) in parts {
        job.append(text, 0.0, TextFormat::simple(FontId::monospace(11.5), colour.into()));
    }
    job
}

/// One row of a list, which can be clicked.
pub(super) fn entry<'a>(
    ui: &mut Ui,
    is_selected: bool,
    parts: impl IntoIterator<Item = (&'a str, Colour)>,
) -> Response {
    ui.spacing_mut().button_padding.x = 4.0;
    ui.add(Button::selectable(is_selected, coloured(parts)).truncate())
}

/// A word of the legend, after a dot of its colour.
pub(super) fn key(ui: &mut Ui, hue: Colour, text: &str) {
    let (dot, _) = ui.allocate_exact_size(vec2(6.0, 10.0), egui::Sense::hover());
    ui.painter().circle_filled(dot.center() + vec2(2.0, 0.0), 4.5, hue);
    ui.label(text);
}
