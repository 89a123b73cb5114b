//! The search field, over the hits or else the tree of boxes.

use super::pane::{Shown, Target};
use super::{App, style};
use crate::{Id, Kind};
use egui::{Key, ScrollArea, Sense, TextEdit, Ui, vec2};

#[derive(Default)]
pub(super) struct Search {
    pub query: String,
    pub hits: Vec<Id>,
    pub wants_focus: bool,
}

impl App {
    pub(super) fn search_again(&mut self) {
        let Some(shown) = self.pane().shown.clone() else { return };
        self.search.hits = shown.version.scene.search(&self.search.query);
        self.light();
    }

    pub(super) fn outline(&mut self, ui: &mut Ui, shown: &Shown) {
        let field = TextEdit::singleline(&mut self.search.query).hint_text("Search name, type, code or guid");
        let field = ui.add(field.desired_width(f32::INFINITY).margin(vec2(6.0, 4.0)));
        if field.changed() {
            self.search_again();
        }
        let (entered, backwards) = ui.input(|input| (input.key_pressed(Key::Enter), input.modifiers.shift));
        let entered = entered && field.lost_focus();
        if entered && !self.search.hits.is_empty() {
            let (hits, selection) = (&self.search.hits, self.panes[self.active].selection);
            let at = hits.iter().position(|&hit| selection == Some(Target::Element(hit)));
            let next = hits[at.map_or(0, |at| at + if backwards { hits.len() - 1 } else { 1 }) % hits.len()];
            self.pane().reveal(ui.ctx(), Target::Element(next));
        }
        if std::mem::take(&mut self.search.wants_focus) || entered {
            field.request_focus();
        }

        let is_searching = !self.search.query.trim().is_empty();
        let count = if is_searching { self.search.hits.len() } else { shown.rows.len() };
        if is_searching {
            ui.weak(format!("{count} found"));
        }
        ui.spacing_mut().item_spacing = vec2(2.0, 0.0);
        ScrollArea::vertical().auto_shrink(false).show_rows(ui, style::ROW, count, |ui, rows| {
            for row in rows {
                let (id, depth) = if is_searching {
                    (self.search.hits[row], None)
                } else {
                    (shown.rows[row].0, Some(shown.rows[row].1))
                };
                ui.push_id(id, |ui| ui.horizontal(|ui| self.outline_row(ui, shown, id, depth)));
            }
        });
    }

    fn outline_row(&mut self, ui: &mut Ui, shown: &Shown, id: Id, depth: Option<usize>) {
        let (element, palette) = (&shown.version.scene[id], self.theme.palette());
        if let Some(depth) = depth {
            ui.add_space(9.0 * depth.min(12) as f32);
            let (_, toggle) = ui.allocate_exact_size(vec2(12.0, style::ROW), Sense::click());
            if !element.children.is_empty() {
                let is_open = shown.layout.spots[id].is_open;
                let label = || format!("{} {}", if is_open { "Collapse" } else { "Expand" }, element.name);
                toggle.widget_info(|| egui::WidgetInfo::labeled(egui::accesskit::Role::Button, true, label()));
                let icon =
                    toggle.clone().with_new_rect(egui::Rect::from_center_size(toggle.rect.center(), vec2(7.0, 7.0)));
                egui::collapsing_header::paint_default_icon(ui, f32::from(is_open), &icon);
                if toggle.clicked() {
                    self.pane().toggle(ui.ctx(), id);
                }
            }
        }
        let (kind, name) = match element.kind {
            Kind::Loop | Kind::Arm => element.caption[0]
                .split_once(' ')
                .map_or((element.caption[0].clone(), ""), |(keyword, rest)| (keyword.into(), rest)),
            kind => (kind.to_string().split(' ').next().unwrap_or_default().into(), &*element.name),
        };
        let hue = match element.kind {
            _ if element.on_device => palette.device,
            Kind::Data | Kind::Map | Kind::Tasklet | Kind::Library | Kind::Nested => palette.host,
            _ => palette.muted,
        };
        let is_selected = self.pane().selection == Some(Target::Element(id));
        if style::entry(ui, is_selected, [(&*format!("{kind} "), hue), (name, palette.ink)]).clicked() {
            self.pane().reveal(ui.ctx(), Target::Element(id));
        }
    }
}
